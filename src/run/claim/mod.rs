//! A queue for GPUs, made of the kernel's locks, which end with their processes however those end.
//!
//! A claim takes all its GPUs at once or none, so claims cannot deadlock and a waiter holds nothing. It may take a GPU
//! only if no earlier waiter could use that one, so a large claim cannot starve.

mod folder;
mod heirs;
mod hold;
mod keys;
mod line;
mod lock;
mod marks;
mod process;
mod wait;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use crate::gpus::Gpu;
use folder::Folder;
use heirs::Heirs;
use hold::Hold;
use keys::{Key, keys_of};
use line::Line;
use wait::Wait;

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("--claim={count} can never be met: there are {total} GPUs here")]
    TooMany { count: usize, total: usize },
    #[error("{count} of {total} GPUs did not come free in time{obstacles}")]
    TimedOut { count: usize, total: usize, obstacles: String },
    #[error("cannot keep locks in {folder:?}: {cause}; name a folder that all users can write with --lock-dir")]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("cannot open a lock for each GPU: too many open files; raise `ulimit -n`")]
    OutOfDescriptors,
}

/// What a claim has got. The GPUs are held until this process and all its children have ended.
pub struct Claimed<'a> {
    /// In the order in which they were offered.
    pub gpus: Vec<&'a Gpu>,
    /// The command must be given these.
    pub variables: [(&'static str, String); 2],
}

/// A GPU that the claim could use.
struct Candidate<'a> {
    gpu: &'a Gpu,
    keys: Vec<Key>,
}

/// A claim on its way to `count` of the candidates.
struct Claim<'a, 'gpu> {
    candidates: &'a [Candidate<'gpu>],
    count: usize,
    folder: &'a Folder,
    line: Line<'a>,
    heirs: Heirs,
}

/// What one look at the GPUs finds.
struct Look<'a, 'gpu> {
    /// Nobody holds these, and nobody is ahead for them.
    free: Vec<&'a Candidate<'gpu>>,
    /// In the line where the claim is furthest forward.
    places_back: u32,
}

enum Outcome<'gpu> {
    Met(Claimed<'gpu>),
    TimedOut { obstacles: String },
}

/// Waits until `count` of `gpus` are free, and takes them.
pub fn claim<'gpu>(
    gpus: &'gpu [Gpu],
    count: usize,
    folder: &Path,
    timeout: Option<Duration>,
) -> Result<Claimed<'gpu>, ClaimError> {
    let candidates = candidates(gpus);
    let total = candidates.len();
    if count > total {
        return Err(ClaimError::TooMany { count, total });
    }
    match queue(&candidates, count, folder, Wait::new(timeout)) {
        Ok(Outcome::Met(claimed)) => Ok(claimed),
        Ok(Outcome::TimedOut { obstacles }) => Err(ClaimError::TimedOut { count, total, obstacles }),
        Err(cause) if Errno::from_io_error(&cause) == Some(Errno::MFILE) => Err(ClaimError::OutOfDescriptors),
        Err(cause) => Err(ClaimError::Folder { folder: folder.into(), cause }),
    }
}

/// A GPU that the caller has listed under two names counts once.
fn candidates(gpus: &[Gpu]) -> Vec<Candidate<'_>> {
    let mut candidates: Vec<Candidate> = Vec::new();
    for gpu in gpus {
        let keys = keys_of(gpu);
        if !candidates.iter().flat_map(|earlier| &earlier.keys).any(|key| keys.contains(key)) {
            candidates.push(Candidate { gpu, keys });
        }
    }
    candidates
}

fn queue<'gpu>(
    candidates: &[Candidate<'gpu>],
    count: usize,
    folder: &Path,
    mut wait: Wait,
) -> io::Result<Outcome<'gpu>> {
    let folder = &Folder::at(folder)?;
    let line = Line::open(folder, candidates.iter().flat_map(|candidate| &candidate.keys))?;
    let mut claim = Claim { candidates, count, folder, line, heirs: Heirs::default() };
    // The first look is from behind everyone, so that a claim which need not wait holds up nobody.
    if let Some(claimed) = claim.take(&claim.look()?.free)? {
        return Ok(Outcome::Met(claimed));
    }
    claim.line.stand(0)?;
    loop {
        let is_last_look = wait.time_left().is_zero();
        let look = claim.look()?;
        if let Some(claimed) = claim.take(&look.free)? {
            return Ok(Outcome::Met(claimed));
        }
        if is_last_look {
            return Ok(Outcome::TimedOut { obstacles: claim.obstacles()? });
        }
        if wait.is_time_to_speak() {
            wait.say(format!("waiting for {count} of {} GPUs to be free{}", candidates.len(), claim.obstacles()?));
        }
        wait.pause(look.places_back, claim.line.time_to_renewal());
        claim.line.stand(look.places_back)?;
    }
}

impl<'a, 'gpu> Claim<'a, 'gpu> {
    fn look(&self) -> io::Result<Look<'a, 'gpu>> {
        let mut look = Look { free: Vec::new(), places_back: u32::MAX };
        for candidate in self.candidates {
            if let Some(ahead) = self.line.ahead(&candidate.keys)? {
                look.places_back = look.places_back.min(ahead.by);
                continue;
            }
            look.places_back = 0;
            let is_free = hold::holder(self.folder, &candidate.keys)?.is_none() && self.heir_of(candidate).is_none();
            // This process may have been stopped since it looked at the line, and an earlier waiter may be back.
            if is_free && self.line.ahead(&candidate.keys)?.is_none() {
                look.free.push(candidate);
            }
        }
        Ok(look)
    }

    /// Takes `count` of them, or none.
    fn take(&mut self, free: &[&Candidate<'gpu>]) -> io::Result<Option<Claimed<'gpu>>> {
        let mut untried = free.iter().copied();
        let mut held = Vec::new();
        while held.len() < self.count {
            let missing = self.count - held.len();
            if untried.len() < missing {
                return Ok(None);
            }
            for candidate in untried.by_ref().take(missing) {
                held.extend(Hold::take(self.folder, &candidate.keys)?.map(|hold| (candidate, hold)));
            }
            // Only now can no other command start children on these GPUs.
            self.heirs = Heirs::search();
            held.retain(|(candidate, _)| self.heir_of(candidate).is_none());
        }
        let (taken, holds): (Vec<_>, Vec<_>) = held.into_iter().unzip();
        holds.into_iter().for_each(Hold::keep);
        Ok(Some(self.claimed(&taken)))
    }

    fn claimed(&self, taken: &[&Candidate<'gpu>]) -> Claimed<'gpu> {
        let keys = || taken.iter().flat_map(|candidate| &candidate.keys);
        Claimed {
            gpus: taken.iter().map(|candidate| candidate.gpu).collect(),
            variables: [
                (keys::HELD_VARIABLE, keys::held_with(keys())),
                (heirs::VARIABLE, heirs::ids_with(self.folder, keys())),
            ],
        }
    }

    fn heir_of(&self, candidate: &Candidate) -> Option<u32> {
        self.heirs.of(self.folder, &candidate.keys)
    }

    /// A line for each process that is in the way, with its GPUs. Each line begins with a line break.
    fn obstacles(&mut self) -> io::Result<String> {
        let mut gpus_by_obstacle: Vec<(String, Vec<&str>)> = Vec::new();
        for candidate in self.candidates {
            let Some(obstacle) = self.obstacle(candidate)? else {
                continue;
            };
            match gpus_by_obstacle.iter_mut().find(|(known, _)| *known == obstacle) {
                Some((_, gpus)) => gpus.push(&candidate.gpu.name),
                None => gpus_by_obstacle.push((obstacle, vec![&candidate.gpu.name])),
            }
        }
        Ok(gpus_by_obstacle.iter().map(|(obstacle, gpus)| format!("\n  GPU {}: {obstacle}", gpus.join(","))).collect())
    }

    fn obstacle(&mut self, candidate: &Candidate) -> io::Result<Option<String>> {
        let holder = hold::holder(self.folder, &candidate.keys)?;
        let command = holder.as_ref().and_then(|holder| holder.pid);
        if holder.is_some() && command.is_none() && self.heir_of(candidate).is_none() {
            self.heirs = Heirs::search();
        }
        if let Some(pid) = command.or_else(|| self.heir_of(candidate)) {
            return Ok(Some(format!("held by {}", process::describe(pid))));
        }
        if holder.is_some() {
            let file = self.folder.path.join(candidate.keys[0].to_string());
            return Ok(Some(format!("held by a process that is hidden from here; root can run `fuser -v {file:?}`")));
        }
        Ok(self.line.ahead(&candidate.keys)?.map(|ahead| {
            let waiter = ahead.pid.map_or("a process of another container".into(), process::describe);
            format!("kept for {waiter}, which is ahead in the queue")
        }))
    }
}
