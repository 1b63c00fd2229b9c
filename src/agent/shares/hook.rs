//! The hook's files on the node, and what the hook asks of us.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::net::UnixListener;

use crate::agent::launcher;
use crate::agent::state_folder::StateFolder;
use crate::daemon::atomic_file;
use crate::node::caps::{CAP_KIND, Cap, HOOK_PROGRAM, HOOK_SOCKET};

const FOLDER: &str = "hook";

/// Nothing here is ever removed, since kubelet names the same CDI device again when a container restarts.
pub struct HookFiles {
    pub state_folder: StateFolder,
    pub cdi_dir: PathBuf,
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub cap: Cap,
    /// Below the root of the cgroup file system.
    pub cgroup: PathBuf,
}

impl HookFiles {
    pub fn is_installed(&self) -> bool {
        [HOOK_PROGRAM, HOOK_SOCKET].iter().all(|name| self.state_folder.current().join(FOLDER).join(name).exists())
    }

    /// A hook that cannot run would fail every container, so it is tried first.
    pub fn install(&self) -> Result<UnixListener> {
        let folder = self.state_folder.current().join(FOLDER);
        let (program, socket) = (folder.join(HOOK_PROGRAM), folder.join(HOOK_SOCKET));
        launcher::copy_to(&program).with_context(|| format!("{} cannot be written", program.display()))?;
        // Whoever reaches the socket can limit any cgroup.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        let status = Command::new(&program).status().with_context(|| format!("{} cannot be run", program.display()))?;
        ensure!(status.success(), "{} fails with {status}", program.display());
        let _ = fs::remove_file(&socket);
        UnixListener::bind(&socket).with_context(|| format!("{} cannot be made", socket.display()))
    }

    pub fn folder_on_host(&self) -> PathBuf {
        self.state_folder.path.join(FOLDER)
    }

    pub fn write_spec(&self, cap: &Cap) -> Result<()> {
        let hook = cap.hook(&self.folder_on_host());
        let device = json!({"name": cap.cdi_name(), "containerEdits": {"hooks": [hook]}});
        let spec = json!({"cdiVersion": "0.5.0", "kind": CAP_KIND, "devices": [device]}).to_string();
        let path = self.cdi_dir.join(format!("gpuslot.io-cap-{}.json", cap.cdi_name()));
        if fs::read_to_string(&path).is_ok_and(|present| present == spec) {
            return Ok(());
        }
        atomic_file::write(&path, spec.as_bytes()).with_context(|| format!("{} cannot be written", path.display()))
    }
}

impl Request {
    /// From `GPU MIB CGROUP`.
    pub fn parse(line: &str) -> Result<Self> {
        let [gpu, mib, cgroup] = Vec::from_iter(line.trim_end_matches('\n').splitn(3, ' '))[..] else {
            anyhow::bail!("the hook's request is not complete");
        };
        let cgroup = Path::new(cgroup.trim_start_matches('/'));
        // A limit on the root would hold for the whole node.
        let is_below_root = cgroup.components().all(|part| matches!(part, Component::Normal(_))) && cgroup != "";
        ensure!(is_below_root, "the container has no cgroup of version 2 of its own");
        Ok(Self { cap: Cap { gpu: gpu.into(), size: mib.parse()? }, cgroup: cgroup.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Mib;

    #[test]
    fn only_a_cgroup_below_the_root_is_limited() {
        let expected = Request { cap: Cap { gpu: "GPU-a".into(), size: Mib(20389) }, cgroup: "kubepods/a b".into() };
        assert_eq!(Request::parse("GPU-a 20389 /kubepods/a b\n").unwrap(), expected);
        for cgroup in ["", "/", "/../system.slice", "/a/.."] {
            let cause = Request::parse(&format!("GPU-a 1 {cgroup}\n")).unwrap_err();
            assert!(cause.to_string().contains("no cgroup of version 2"), "{cgroup}: {cause}");
        }
    }
}
