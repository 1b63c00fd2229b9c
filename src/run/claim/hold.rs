//! Holding a GPU: a lock on the file of each of its keys, which the command and its children inherit.
//!
//! The first release locks those files whole, so the two exclude each other.

use std::io;
use std::ops::Range;
use std::os::fd::{IntoRawFd, OwnedFd};

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use super::folder::Folder;
use super::keys::Key;
use super::lock::{self, Owner};
use super::marks::Marks;

/// Whoever has this byte has the GPU.
const HELD_BYTE: Range<i64> = 0..1;
/// The command's own process locks this one, only so that a waiter can name it.
const NAME_BYTE: Range<i64> = 1..2;
/// Scripts reuse low descriptors as they please, which would drop a lock.
const MIN_DESCRIPTOR: i32 = 100;
/// Under a low `ulimit -n`. A POSIX shell leaves scripts only those below it.
const FALLBACK_MIN_DESCRIPTOR: i32 = 10;

/// Dropping it frees the GPU.
pub struct Hold(Vec<OwnedFd>);

pub struct Holder {
    /// `None` if the command has ended and left children, the files were removed, or it is in another container.
    pub pid: Option<u32>,
}

/// It locks nothing, so a waiter that is stopped here keeps no GPU from others.
pub fn holder(folder: &Folder, keys: &[Key]) -> io::Result<Option<Holder>> {
    for key in keys {
        let file = folder.open(&key.to_string())?;
        if lock::find(&file, HELD_BYTE)?.is_some() {
            let pid = lock::find(&file, NAME_BYTE)?.and_then(|found| found.pid);
            return Ok(Some(Holder { pid }));
        }
    }
    let is_marked = Marks::open(folder, keys)?.has_another();
    Ok(is_marked.then_some(Holder { pid: None }))
}

impl Hold {
    /// Locks the GPU under each of its keys, or under none.
    pub fn take(folder: &Folder, keys: &[Key]) -> io::Result<Option<Self>> {
        let mut descriptors = Vec::new();
        for key in keys {
            let file = inheritable(folder.open(&key.to_string())?)?;
            if !lock::exclusive(&file, HELD_BYTE, Owner::Descriptor)? {
                return Ok(None);
            }
            lock::exclusive(&file, NAME_BYTE, Owner::Process)?;
            touch(&file);
            descriptors.push(file);
        }
        let marks = Marks::open(folder, keys)?;
        // Set before the look, so that of two claims at least one sees the other.
        marks.set();
        if marks.has_another() {
            return Ok(None);
        }
        for descriptor in marks.into_descriptors() {
            descriptors.push(inheritable(descriptor)?);
        }
        Ok(Some(Self(descriptors)))
    }

    /// Leaves the descriptors open for the command.
    pub fn keep(self) {
        for descriptor in self.0 {
            let _never_closed = descriptor.into_raw_fd();
        }
    }
}

fn inheritable(file: OwnedFd) -> io::Result<OwnedFd> {
    let copy = fcntl_dupfd_cloexec(&file, MIN_DESCRIPTOR);
    let copy = copy.or_else(|_| fcntl_dupfd_cloexec(&file, FALLBACK_MIN_DESCRIPTOR))?;
    fcntl_setfd(&copy, FdFlags::empty())?;
    Ok(copy)
}

/// Cleaners go by a file's age, and locking it does not make it younger.
fn touch(file: &OwnedFd) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    // The marks do without it.
    let _ = futimens(file, &Timestamps { last_access: now, last_modification: now });
}
