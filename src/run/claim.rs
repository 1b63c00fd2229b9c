//! A queue for GPUs, made of POSIX locks: they last across `exec`, and end with the process however it ends.
//!
//! Each GPU has a lock for holding it and a lock for being next. A claim first takes the second
//! kind for all its GPUs, in one order, so claims cannot deadlock. It then keeps each GPU that
//! comes free while later claims wait behind it, so a large claim cannot starve.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, Mode, OFlags, fcntl_lock};
use rustix::io::{Errno, FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use crate::gpus::Gpu;

pub const HELD_VARIABLE: &str = "GPUSLOT_CLAIMED";
const NEXT: &str = ".next";
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// Closing a lock's file drops the lock, and scripts reuse low descriptors as they please.
const LOWEST_DESCRIPTOR: i32 = 100;

pub enum Failure {
    TimedOut(String),
    Other(String),
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

/// The names of a GPU's locks. The driver hides the UUID of a GPU that is asleep, so its address is one too.
fn keys(gpu: &Gpu) -> Vec<String> {
    // CUDA takes the start of a UUID for the whole.
    let uuid = gpu.uuid.iter().map(|uuid| uuid.get(..12).filter(|_| uuid.starts_with("GPU-")).unwrap_or(uuid));
    let known = uuid.chain(gpu.pci.as_deref()).map(|key| key.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    let mut keys: Vec<_> = known.collect();
    if keys.is_empty() {
        keys.push(format!("index-{}", gpu.name));
    }
    // A claim inside a claim has locks of its own, or it would wait for its parent.
    let inherited = std::env::var(HELD_VARIABLE).unwrap_or_default();
    for key in &mut keys {
        while inherited.split(',').any(|held| held == key) {
            key.push('+');
        }
    }
    keys
}

/// What the command must find in [`HELD_VARIABLE`].
pub fn held_with(gpus: &[&Gpu]) -> String {
    let own = gpus.iter().flat_map(|gpu| keys(gpu));
    Vec::from_iter(std::env::var(HELD_VARIABLE).into_iter().chain(own)).join(",")
}

/// Opens a lock file that every user can open too, whoever made it.
fn open(path: &Path) -> io::Result<OwnedFd> {
    // In a sticky folder, asking to create another user's file is refused even if it exists.
    let existing = || rustix::fs::open(path, OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    let file = match existing() {
        Err(Errno::NOENT) => {
            // Made under another name, so that nobody finds it before its mode is right.
            let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            File::set_permissions(draft.as_file(), Permissions::from_mode(0o666))?;
            let _ = draft.persist_noclobber(path);
            existing()?
        }
        other => other?,
    };
    Ok(fcntl_dupfd_cloexec(&file, LOWEST_DESCRIPTOR)?)
}

fn try_lock(file: &OwnedFd) -> io::Result<bool> {
    match fcntl_lock(file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

struct Wait {
    began: Instant,
    timeout: Option<Duration>,
    announcement: Option<String>,
}

impl Wait {
    fn announce(&mut self) {
        self.announcement.take().iter().for_each(|text| eprintln!("gpuslot-run: {text}"));
    }

    fn pause(&mut self) -> io::Result<()> {
        if self.timeout.is_some_and(|timeout| self.began.elapsed() >= timeout) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.announce();
        std::thread::sleep(LOOK_EVERY);
        Ok(())
    }

    /// Waits in the kernel, which wakes claims in about the order in which they came.
    fn lock(&mut self, file: OwnedFd) -> io::Result<OwnedFd> {
        if try_lock(&file)? {
            return Ok(file);
        }
        let (sender, locked) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(fcntl_lock(&file, FlockOperation::LockExclusive).map(|()| file)));
        // A claim that is only passing through holds this lock for a moment, which is no news.
        let outcome = locked.recv_timeout(LOOK_EVERY * 10).or_else(|_| {
            self.announce();
            locked.recv_timeout(
                self.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(self.began.elapsed())),
            )
        });
        Ok(outcome.map_err(|_| io::ErrorKind::TimedOut)??)
    }
}

pub fn claim<'a>(
    gpus: &'a [Gpu],
    count: usize,
    folder: &Path,
    timeout: Option<Duration>,
) -> Result<Vec<&'a Gpu>, Failure> {
    if count > gpus.len() {
        return Err(format!("--claim={count} can never be met: there are {} GPUs here", gpus.len()).into());
    }
    let announcement = Some(format!("waiting for {count} of {} GPUs to be free", gpus.len()));
    let held = take(gpus, count, folder, &mut Wait { began: Instant::now(), timeout, announcement });
    held.map_err(|error| match error.kind() {
        io::ErrorKind::TimedOut => {
            Failure::TimedOut(format!("{count} of {} GPUs did not come free in time", gpus.len()))
        }
        _ => Failure::Other(format!(
            "cannot keep locks in {folder:?}: {error}; name a folder that all users can write with --lock-dir"
        )),
    })
}

fn take<'a>(gpus: &'a [Gpu], count: usize, folder: &Path, wait: &mut Wait) -> io::Result<Vec<&'a Gpu>> {
    if !folder.is_dir() {
        fs::create_dir_all(folder)?;
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o1777));
    }
    let try_locks = |gpu: &Gpu, kind: &str| {
        let files =
            keys(gpu).iter().map(|key| open(&folder.join(format!("{key}{kind}")))).collect::<io::Result<Vec<_>>>()?;
        let all_locked = files.iter().try_fold(true, |so_far, file| io::Result::Ok(so_far && try_lock(file)?))?;
        io::Result::Ok(all_locked.then_some(files))
    };
    let gather = |held: &mut BTreeMap<_, _>, is_next: bool| {
        for (position, gpu) in gpus.iter().enumerate() {
            if held.len() < count
                && !held.contains_key(&position)
                && let Some(_turn) = if is_next { Some(Vec::new()) } else { try_locks(gpu, NEXT)? }
            {
                held.extend(try_locks(gpu, "")?.map(|files| (position, files)));
            }
        }
        io::Result::Ok(held.len() == count)
    };
    // GPUs that nobody holds or waits for need no queue.
    let mut held = BTreeMap::new();
    if !gather(&mut held, false)? {
        held.clear();
        let mut all_keys: Vec<_> = gpus.iter().flat_map(keys).collect();
        all_keys.sort();
        let turns = all_keys.iter().map(|key| wait.lock(open(&folder.join(format!("{key}{NEXT}")))?));
        let _next_in_line = turns.collect::<io::Result<Vec<_>>>()?;
        while !gather(&mut held, true)? {
            wait.pause()?;
        }
    }
    let claimed = held.keys().map(|position| &gpus[*position]).collect();
    for file in held.into_values().flatten() {
        fcntl_setfd(&file, FdFlags::empty())?;
        let _kept_for_the_command = file.into_raw_fd();
    }
    Ok(claimed)
}
