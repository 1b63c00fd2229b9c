//! How the driver is made to keep a container to its share. The node says which shares it has (`CapNeeds`), and the
//! agent answers with what it has arranged (`Caps`).

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::cdi::Hook;
use crate::gpu::{Mib, Uuid};

/// The kind of the CDI devices that are only a hook.
pub const CAP_KIND: &str = "gpuslot.io/cap";
pub const HOOK_PROGRAM: &str = "gpuslot-hook";
pub const HOOK_SOCKET: &str = "socket";

/// A limit on one container's memory on one GPU.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cap {
    pub gpu: Uuid,
    pub size: Mib,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CapNeeds {
    /// The boot and the load of the driver.
    pub epoch: String,
    pub nvml: PathBuf,
    /// The minor numbers of the GPUs that no program of ours may open.
    pub hidden: BTreeSet<u32>,
    /// The container runtime runs the hooks of CDI devices.
    pub has_cdi: bool,
    /// Of the GPUs that are cut and are not hidden. It is never empty.
    pub caps: BTreeSet<Cap>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Caps {
    /// All that have been asked for. A share is offered only once it is known how it will be limited.
    pub answered: BTreeSet<Cap>,
    /// Each of them has a CDI device.
    pub have_hooks: bool,
    /// On the host. It has the hook's program and its socket.
    pub hook_folder: PathBuf,
    /// Why there are no hooks, or why the last one failed.
    pub failure: Option<String>,
}

impl Cap {
    pub fn cdi_name(&self) -> String {
        format!("{}-{}", self.gpu, self.size)
    }

    /// It runs once the container has its cgroup, and before its program starts.
    pub fn hook(&self, folder: &Path) -> Hook {
        let socket = folder.join(HOOK_SOCKET).to_string_lossy().into_owned();
        let args = vec![HOOK_PROGRAM.into(), socket, self.gpu.to_string(), self.size.to_string()];
        Hook::at_creation(folder.join(HOOK_PROGRAM), args)
    }
}

impl Caps {
    pub fn are_in_force(&self) -> bool {
        self.have_hooks && self.failure.is_none()
    }
}
