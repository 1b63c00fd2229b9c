//! The folder on the host for the fault file, the usage records and `gpuslot-run`, which somebody may delete under us.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How often its files are looked for.
pub const CHECK_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct StateFolder {
    /// On the host, and also where the pod has it mounted.
    pub path: PathBuf,
    /// The same path from the root of the host's first process, which unlike our view of the host can be written.
    from_host_root: PathBuf,
}

impl StateFolder {
    pub fn new(path: &Path, host_root: &Path) -> Self {
        let from_host_root = host_root.join("proc/1/root").join(path.strip_prefix("/").unwrap_or(path));
        Self { path: path.into(), from_host_root }
    }

    /// Where to write now. A mount goes on showing a folder that was deleted, and nothing can be made in that.
    pub fn current(&self) -> &Path {
        let is_deleted = self.path.metadata().is_ok_and(|folder| folder.nlink() == 0);
        if is_deleted { &self.from_host_root } else { &self.path }
    }
}
