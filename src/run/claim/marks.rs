//! What keeps a GPU held when its lock files are removed.
//!
//! A holder also locks one byte of the folder itself for each key, and one of the folder's parent. The first outlasts
//! the files, and the second the folder. A folder takes only shared locks, so these refuse nobody: a claim looks for them.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::Hasher;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::Path;

use fnv::FnvHasher;
use rustix::fs::{FlockOperation, flock};

use super::folder::Folder;
use super::keys::Key;
use super::lock::{self, Owner};

/// Of one GPU. A folder that may not be read, or takes no locks, goes unmarked.
pub struct Marks {
    in_folder: Option<Place>,
    in_parent: Option<Place>,
}

struct Place {
    folder: OwnedFd,
    bytes: Vec<i64>,
}

/// A number for the key within `scope`. Releases share these, so they never change.
pub fn number_of(scope: &OsStr, key: &Key) -> i64 {
    let mut hasher = FnvHasher::default();
    hasher.write(scope.as_encoded_bytes());
    hasher.write(format!("/{key}").as_bytes());
    // A lock's start and end must both be positive.
    (hasher.finish() >> 2).cast_signed()
}

impl Marks {
    pub fn open(folder: &Folder, keys: &[Key]) -> io::Result<Self> {
        // Containers may know the folder by other names, but in its parent the name sets it apart from other folders.
        let in_folder = Place::open(&folder.path, OsStr::new(""), keys)?;
        let in_parent = match (folder.path.parent(), folder.path.file_name()) {
            (Some(parent), Some(name)) => Place::open(parent, name, keys)?,
            _ => None,
        };
        Ok(Self { in_folder, in_parent })
    }

    pub fn set(&self) {
        for (folder, byte) in self.each() {
            let _ = lock::shared(folder, byte, Owner::Descriptor);
        }
        if let Some(place) = &self.in_folder {
            // systemd-tmpfiles passes over a folder with this kind of lock, which spares the first release's files too.
            let _ = flock(&place.folder, FlockOperation::NonBlockingLockShared);
        }
    }

    pub fn has_another(&self) -> bool {
        self.each().any(|(folder, byte)| matches!(lock::find(folder, byte), Ok(Some(_))))
    }

    pub fn into_descriptors(self) -> impl Iterator<Item = OwnedFd> {
        self.in_folder.into_iter().chain(self.in_parent).map(|place| place.folder)
    }

    fn each(&self) -> impl Iterator<Item = (&OwnedFd, Range<i64>)> {
        let places = self.in_folder.iter().chain(&self.in_parent);
        places.flat_map(|place| place.bytes.iter().map(|byte| (&place.folder, *byte..byte + 1)))
    }
}

impl Place {
    fn open(path: &Path, scope: &OsStr, keys: &[Key]) -> io::Result<Option<Self>> {
        let bytes = keys.iter().map(|key| number_of(scope, key)).collect();
        match File::open(path) {
            Ok(folder) => Ok(Some(Self { folder: folder.into(), bytes })),
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => Ok(None),
            Err(cause) => Err(cause),
        }
    }
}
