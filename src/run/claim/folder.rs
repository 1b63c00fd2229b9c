//! The folder of lock files, which every user of a machine shares. It may be removed at any moment.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::process::umask;

/// Each try but the first follows a removal of what had just been made.
const MAX_TRIES: usize = 20;

pub struct Folder {
    /// With no links in it, so that all claims agree on its name and its parent.
    pub path: PathBuf,
}

impl Folder {
    /// Makes it first if need be.
    pub fn at(path: &Path) -> io::Result<Self> {
        let path = making_if_missing(|| path.canonicalize(), || make_folder(path))?;
        Ok(Self { path })
    }

    /// Makes the file first if need be.
    pub fn open(&self, name: &str) -> io::Result<OwnedFd> {
        let file = self.path.join(name);
        making_if_missing(|| open_existing(&file), || self.make_file(&file))
    }

    pub fn open_if_present(&self, name: &str) -> io::Result<Option<OwnedFd>> {
        match open_existing(&self.path.join(name)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    fn make_file(&self, file: &Path) -> io::Result<()> {
        make_folder(&self.path)?;
        // Made under another name, so that nobody finds it before its mode is right.
        let draft = tempfile::NamedTempFile::new_in(&self.path)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o666))?;
        draft.persist_noclobber(file)?;
        Ok(())
    }
}

fn making_if_missing<T>(find: impl Fn() -> io::Result<T>, make: impl Fn() -> io::Result<()>) -> io::Result<T> {
    for _ in 0..MAX_TRIES {
        match find() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            other => return other,
        }
        match make() {
            // Another claim was first, or a cleaner was quicker.
            Err(cause) if matches!(cause.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound) => {}
            other => other?,
        }
    }
    find()
}

/// With no `O_CREAT`: in a sticky folder, that is refused for another user's file even if it exists.
fn open_existing(file: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(file, OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

/// As `/tmp` is: anyone may add a file, and only its owner remove it. Anyone may pass through the folders above.
fn make_folder(path: &Path) -> io::Result<()> {
    // To mend the mode afterwards would refuse another user who came in between.
    let callers_mask = umask(Mode::empty());
    let make = |path: &Path, mode: u32| DirBuilder::new().recursive(true).mode(mode).create(path);
    let made = make(path.parent().unwrap_or(path), 0o755).and_then(|()| make(path, 0o1777));
    umask(callers_mask);
    made
}
