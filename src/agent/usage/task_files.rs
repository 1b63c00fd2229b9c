//! The file in which each container reads its own usage. It has a folder to itself, which only that container mounts.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::Serialize;
use tracing::warn;

use crate::api::usage::Task;
use crate::node::usage::{FILE_NAME, Holding};

/// Kubelet books a folder within moments of its making, if ever.
const BOOKING_TIME: Duration = Duration::from_secs(60);

pub struct TaskFiles {
    /// Absent where containers get no file.
    root: Option<PathBuf>,
    is_failing: bool,
}

impl TaskFiles {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root, is_failing: false }
    }

    /// Each container reaches its own folder by its mount, so no other user of the host needs to get in.
    pub fn make_root(&self) {
        let Some(root) = &self.root else {
            return;
        };
        let made = fs::create_dir_all(root).and_then(|()| fs::set_permissions(root, fs::Permissions::from_mode(0o700)));
        if let Err(cause) = made {
            warn!(%cause, ?root, "cannot make the folder for GPUSLOT_USAGE_FILE");
        }
    }

    pub fn write_record(&mut self, holding: &Holding, record: &Task) {
        for folder in holding.usage_folders() {
            self.write(folder, record);
        }
    }

    /// A folder that is not one of ours is left alone, whatever kubelet's checkpoint says.
    pub fn write(&mut self, folder: &Path, figures: &impl Serialize) {
        if self.root.is_none() || folder.parent() != self.root.as_deref() {
            return;
        }
        let outcome = replace(folder, figures);
        if let (Err(cause), false) = (&outcome, self.is_failing) {
            warn!(%cause, ?folder, "cannot write a container's GPUSLOT_USAGE_FILE");
        }
        self.is_failing = outcome.is_err();
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        let entries = self.root.iter().flat_map(fs::read_dir).flatten().flatten();
        entries.map(|entry| entry.path()).collect()
    }

    pub fn remove_all_but(&self, in_use: &BTreeSet<PathBuf>) {
        for folder in self.folders().into_iter().filter(|folder| !in_use.contains(folder)) {
            let changed = folder.metadata().and_then(|folder| folder.modified());
            if changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|age| age > BOOKING_TIME)) {
                // Never the whole tree, so that a wrong --usage-dir costs nobody else a file.
                let _ = fs::remove_file(folder.join(FILE_NAME));
                let _ = fs::remove_file(draft_in(&folder));
                let _ = fs::remove_dir(folder);
            }
        }
    }
}

fn draft_in(folder: &Path) -> PathBuf {
    folder.join(format!(".{FILE_NAME}"))
}

/// It does not wait for the disk: the chart's folder is in memory, and the file is written again in a few seconds.
fn replace(folder: &Path, figures: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(figures)?;
    line.push(b'\n');
    fs::create_dir_all(folder)?;
    fs::write(draft_in(folder), line)?;
    fs::rename(draft_in(folder), folder.join(FILE_NAME))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_an_old_folder_that_no_container_has_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let mut files = TaskFiles::new(Some(root.path().into()));
        let [over, booked, new, foreign] = ["over", "booked", "new", "foreign"].map(|name| root.path().join(name));
        for folder in [&over, &booked, &new, &foreign] {
            files.write(folder, &1);
        }
        fs::write(foreign.join("notes"), "").unwrap();
        for folder in [&over, &booked, &foreign] {
            fs::File::open(folder).unwrap().set_modified(SystemTime::now() - 2 * BOOKING_TIME).unwrap();
        }
        files.remove_all_but(&[booked.clone()].into());
        assert_eq!(BTreeSet::from_iter(files.folders()), [booked, new, foreign].into());
    }

    #[test]
    fn nothing_is_written_outside_the_root() {
        let [root, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        TaskFiles::new(Some(root.path().into())).write(other.path(), &1);
        assert_eq!(other.path().read_dir().unwrap().count(), 0);
    }
}
