//! Changes to a container, in the shape of CDI 0.5.0. A CDI spec has them as they are, and Allocate converts them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const READ_ONLY_OPTIONS: [&str; 5] = ["ro", "nosuid", "nodev", "rbind", "rprivate"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerEdits {
    /// Each is `NAME=value`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_nodes: Vec<DeviceNode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Hook>,
}

/// It has no device numbers, so the runtime reads them afresh. That of `nvidia-uvm` changes from load to load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceNode {
    pub path: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_path: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    pub host_path: PathBuf,
    pub container_path: PathBuf,
    #[serde(default)]
    pub options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    hook_name: String,
    path: PathBuf,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<String>,
}

impl DeviceNode {
    /// `dev_root` is the folder on the host that has `dev`.
    pub fn new(dev_root: &Path, path: &str) -> Self {
        Self { path: path.into(), host_path: Some(dev_root.join(path.trim_start_matches('/'))) }
    }

    pub fn host_path(&self) -> &Path {
        self.host_path.as_ref().unwrap_or(&self.path)
    }
}

impl Hook {
    pub fn at_creation(path: PathBuf, args: Vec<String>) -> Self {
        Self { hook_name: "createRuntime".into(), path, args, env: Vec::new() }
    }
}

impl Mount {
    pub fn read_only(host_path: impl Into<PathBuf>, container_path: impl Into<PathBuf>) -> Self {
        Self {
            host_path: host_path.into(),
            container_path: container_path.into(),
            options: READ_ONLY_OPTIONS.map(Into::into).into(),
        }
    }

    pub fn is_read_only(&self) -> bool {
        self.options.iter().any(|option| option == "ro")
    }
}

impl ContainerEdits {
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.env.push(format!("{name}={value}"));
    }

    /// The variables, by name and value.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.env.iter().filter_map(|entry| entry.split_once('='))
    }

    /// The host's files that they name. A container fails to start if one is missing.
    pub fn host_paths(&self) -> impl Iterator<Item = &Path> {
        let nodes = self.device_nodes.iter().map(DeviceNode::host_path);
        let mounts = self.mounts.iter().map(|mount| mount.host_path.as_path());
        let hooks = self.hooks.iter().map(|hook| hook.path.as_path());
        // The source of a mount such as a tmpfs is no path.
        nodes.chain(mounts).chain(hooks).filter(|path| path.is_absolute())
    }
}
