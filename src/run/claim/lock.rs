//! The kernel's locks on bytes of a file. The bytes need not exist, and nothing here waits.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, c_int};

/// Locks of the two kinds conflict with each other.
#[derive(Clone, Copy)]
pub enum Owner {
    /// Others can learn its ID. The lock lasts across `exec`, and ends when the process closes any copy of the file.
    Process,
    /// The lock lasts until the last process that has inherited the descriptor closes it.
    Descriptor,
}

/// A lock that somebody else has.
pub struct Found {
    pub bytes: Range<i64>,
    /// `None` if a descriptor owns it, or a process of another container.
    pub pid: Option<u32>,
}

/// Returns false if somebody else has a lock on one of them.
pub fn exclusive(file: &OwnedFd, bytes: Range<i64>, owner: Owner) -> io::Result<bool> {
    set(file, libc::F_WRLCK, bytes, owner)
}

/// Returns false if somebody else has an exclusive lock on one of them. The file may be a folder.
pub fn shared(file: &OwnedFd, bytes: Range<i64>, owner: Owner) -> io::Result<bool> {
    set(file, libc::F_RDLCK, bytes, owner)
}

/// Any one lock on those bytes that this descriptor does not own.
pub fn find(file: &OwnedFd, bytes: Range<i64>) -> io::Result<Option<Found>> {
    // To the kernel, no bytes would mean all the rest.
    if bytes.is_empty() {
        return Ok(None);
    }
    let mut lock = describe(libc::F_WRLCK, bytes);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    if c_int::from(lock.l_type) == libc::F_UNLCK {
        return Ok(None);
    }
    let end = if lock.l_len == 0 { i64::MAX } else { lock.l_start.saturating_add(lock.l_len) };
    Ok(Some(Found { bytes: lock.l_start..end, pid: lock.l_pid.try_into().ok().filter(|pid| *pid != 0) }))
}

fn set(file: &OwnedFd, kind: c_int, bytes: Range<i64>, owner: Owner) -> io::Result<bool> {
    let lock = describe(kind, bytes);
    let command = match owner {
        Owner::Process => FcntlArg::F_SETLK(&lock),
        Owner::Descriptor => FcntlArg::F_OFD_SETLK(&lock),
    };
    match fcntl(file, command) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(cause) => Err(cause.into()),
    }
}

fn describe(kind: c_int, bytes: Range<i64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    }
}
