//! NVIDIA's Container Toolkit on the host: where it is, how its runtime is set up, and the spec that it generates.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::runtime::Runtime;
use super::spec::Spec;
use crate::node::delivery::Needs;
use crate::nvidia::child::{Program, Work};
use crate::nvidia::host::{Host, resolve_in};
use crate::nvidia::run_once;

/// Where the GPU Operator, the toolkit's packages, Talos, Flatcar and GKE put it.
const FOLDERS: [&str; 5] =
    ["/usr/local/nvidia/toolkit", "/usr/bin", "/usr/local/bin", "/opt/bin", "/home/kubernetes/bin/nvidia/toolkit"];
const CTK: &str = "nvidia-ctk";
const RUNTIME_PROGRAMS: [&str; 2] = ["nvidia-container-runtime", "nvidia-container-runtime-hook"];
/// The GPU Operator keeps it beside the programs.
const OWN_CONFIG: &str = ".config/nvidia-container-runtime/config.toml";
const SYSTEM_CONFIG: &str = "/etc/nvidia-container-runtime/config.toml";
/// NVIDIA's runtime makes the devices of this kind as they are asked for, with no spec.
const GENERATED_KIND: &str = "runtime.nvidia.com/gpu";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Toolkit {
    pub ctk: Option<Ctk>,
    /// How NVIDIA's runtime is set up, if it is on the node.
    pub runtime: Option<RuntimeConfig>,
    /// Why its config cannot be read.
    pub config_error: Option<String>,
}

/// `nvidia-ctk`, with paths as the host has them.
#[derive(Clone, Debug, PartialEq)]
pub struct Ctk {
    path: PathBuf,
    /// The program that its specs name for their hooks.
    hook: PathBuf,
    /// Tells an upgraded toolkit from the one before.
    modified: Option<SystemTime>,
}

/// The default relies on nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuntimeConfig {
    /// In `cdi` mode, the kind under which it looks up the IDs of `NVIDIA_VISIBLE_DEVICES`. A container fails to
    /// start if no spec has them.
    pub cdi_kind: Option<String>,
    /// Whether it heeds that variable in a container that is not privileged.
    pub heeds_variable: bool,
}

impl Toolkit {
    pub fn find(host: &Host, runtime: Option<&Runtime>) -> Self {
        let handler = runtime.and_then(|runtime| runtime.nvidia.as_ref());
        let handlers_folder =
            handler.and_then(|handler| handler.program.parent()).filter(|folder| folder.is_absolute());
        let folders: Vec<&Path> = handlers_folder.into_iter().chain(FOLDERS.map(Path::new)).collect();
        let folder_with = |name: &str| folders.iter().copied().find(|folder| host.has(folder.join(name)));
        let runtime_folder = RUNTIME_PROGRAMS.into_iter().find_map(folder_with);
        let has_runtime = handler.is_some() || runtime_folder.is_some();
        let config = has_runtime.then(|| RuntimeConfig::read(host, runtime_folder));
        Self {
            ctk: folder_with(CTK).map(|folder| Ctk::in_folder(host, folder)),
            config_error: config.clone().and_then(Result::err),
            runtime: config.map(Result::unwrap_or_default),
        }
    }
}

impl RuntimeConfig {
    fn read(host: &Host, folder: Option<&Path>) -> Result<Self, String> {
        let candidates = folder.map(|folder| folder.join(OWN_CONFIG)).into_iter().chain([SYSTEM_CONFIG.into()]);
        for path in candidates {
            if let Some(file) = resolve_in(&host.root, &path) {
                let config =
                    fs::read_to_string(file).map_err(|error| error.to_string()).and_then(|text| Self::parse(&text));
                return config.map_err(|cause| format!("{} cannot be read ({cause})", path.display()));
            }
        }
        Self::parse("")
    }

    fn parse(text: &str) -> Result<Self, String> {
        let config: Value = toml::from_str(text).map_err(|error| error.message().to_owned())?;
        let runtime = &config["nvidia-container-runtime"];
        let kind = runtime["modes"]["cdi"]["default-kind"].as_str().unwrap_or("nvidia.com/gpu");
        Ok(Self {
            cdi_kind: (runtime["mode"] == "cdi" && kind != GENERATED_KIND).then(|| kind.into()),
            heeds_variable: config["accept-nvidia-visible-devices-envvar-when-unprivileged"] != false,
        })
    }
}

impl Ctk {
    fn in_folder(host: &Host, folder: &Path) -> Self {
        let (path, hook) = (folder.join(CTK), folder.join("nvidia-cdi-hook"));
        let modified = resolve_in(&host.root, &path).and_then(|file| file.metadata().ok()?.modified().ok());
        // Before version 1.16 the hooks were part of nvidia-ctk.
        let hook = if host.has(&hook) { hook } else { path.clone() };
        Self { path, hook, modified }
    }

    /// The spec covers the watched GPUs. The others stay closed.
    pub async fn generate(&self, host: &Host, needs: &Needs, dev_root: &Path) -> Result<Spec> {
        let driver_root = needs.installation.on_host.as_deref().context("the driver is not on the host")?;
        // Flags that old versions have too.
        let mut arguments =
            ["cdi", "generate", "--format=json", "--device-name-strategy=uuid"].map(String::from).to_vec();
        arguments.push(format!("--driver-root={}", driver_root.display()));
        arguments.push(format!("--nvidia-ctk-path={}", self.hook.display()));
        if dev_root != driver_root {
            arguments.push(format!("--dev-root={}", dev_root.display()));
        }
        let program = Program { root: host.root.clone(), path: self.path.clone(), arguments };
        let failed = || format!("`{} cdi generate` failed", self.path.display());
        let printed = run_once(host, &needs.hidden, Work::Run(program)).await.with_context(failed)?;
        let spec =
            Spec::parse(&String::from_utf8_lossy(&printed)).map_err(|cause| anyhow!(cause)).with_context(failed)?;
        let libcuda = format!("libcuda.so.{}", needs.driver_version);
        let has_libcuda = spec.container_edits.mounts.iter().any(|mount| mount.host_path.ends_with(&libcuda));
        ensure!(has_libcuda, "{} does not find {libcuda}", self.path.display());
        Ok(spec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtimes_config_says_where_it_looks_ids_up_and_whether_it_heeds_the_variable() {
        let operators = "\u{feff}[nvidia-container-runtime]\r\n  mode = \"cdi\"\r\n  [nvidia-container-runtime.modes.cdi]\r\n    default-kind = \"management.nvidia.com/gpu\"\r\n";
        for (text, cdi_kind, heeds_variable) in [
            ("", None, true),
            (operators, Some("management.nvidia.com/gpu"), true),
            (&operators.replace("\"cdi\"", "\"auto\""), None, true),
            (&operators.replace("management", "runtime"), None, true),
            ("nvidia-container-runtime.mode = 'cdi'", Some("nvidia.com/gpu"), true),
            ("accept-nvidia-visible-devices-envvar-when-unprivileged = false", None, false),
        ] {
            assert_eq!(
                RuntimeConfig::parse(text).unwrap(),
                RuntimeConfig { cdi_kind: cdi_kind.map(Into::into), heeds_variable }
            );
        }
    }
}
