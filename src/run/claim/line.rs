//! The order in which waiting claims are served. It decides only whose turn it is, and never who has a GPU.
//!
//! A waiter draws a number, and shows a ticket with it in the line of each GPU that it could use. A line is a file, and a
//! ticket is a lock on it, so a waiter that dies leaves at once. One that is stopped cannot let go of a lock, so a ticket
//! also expires unless it is renewed: the lock's start gives the number, and its length the time of expiry.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime};

use super::folder::Folder;
use super::keys::Key;
use super::lock::{self, Found, Owner};
use super::process::Process;

const MIN_RENEWAL_PERIOD: Duration = Duration::from_secs(1);
/// A renewal makes the kernel go through the whole line, so those far back in a long one renew less often.
const RENEWAL_PERIOD_PER_PLACE: Duration = Duration::from_millis(100);
const MAX_RENEWAL_PERIOD: Duration = Duration::from_secs(10);
/// How late a renewal may be on a busy machine. A stopped waiter holds up others for this and one period.
const GRACE: Duration = Duration::from_secs(2);
/// Room for the longest lock, which has a byte for each tenth of a second since 1970.
const BYTES_PER_NUMBER: i64 = 1 << 36;
/// As many as fit in a file. They begin at 0 again whenever the lines are empty.
const NUMBER_COUNT: i64 = 1 << 26;

/// One claim's view of the lines of its GPUs. Dropping it leaves them.
pub struct Line<'a> {
    folder: &'a Folder,
    files: BTreeMap<&'a Key, OwnedFd>,
    /// `None` until it joins, and so is behind everyone.
    ticket: Option<Ticket>,
}

#[derive(Clone, Copy)]
struct Ticket {
    number: i64,
    renewal_time: Instant,
}

/// A waiter that came earlier.
pub struct Ahead {
    pub pid: Option<u32>,
    /// About how many places.
    pub by: u32,
}

impl<'a> Line<'a> {
    pub fn open(folder: &'a Folder, keys: impl Iterator<Item = &'a Key>) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        for key in keys {
            files.insert(key, open_file(folder, key)?);
        }
        Ok(Self { folder, files, ticket: None })
    }

    /// Joins at the end, or keeps its place. It must be called again after [`Self::time_to_renewal`].
    pub fn stand(&mut self, places_back: u32) -> io::Result<()> {
        if !self.time_to_renewal().is_zero() {
            return Ok(());
        }
        let number = match self.ticket {
            Some(ticket) => ticket.number,
            None => self.draw_number()?,
        };
        let period = (RENEWAL_PERIOD_PER_PLACE * places_back).clamp(MIN_RENEWAL_PERIOD, MAX_RENEWAL_PERIOD);
        self.ticket = Some(Ticket { number, renewal_time: Instant::now() + period });
        let start = number * BYTES_PER_NUMBER;
        let bytes = start..start + length_for(SystemTime::now() + period + GRACE);
        for (key, file) in &mut self.files {
            let was_removed = rustix::fs::fstat(&file)?.st_nlink == 0;
            if was_removed {
                *file = open_file(self.folder, key)?;
            }
            // The kernel joins this to the shorter lock that is there.
            lock::shared(file, bytes.clone(), Owner::Process)?;
        }
        Ok(())
    }

    pub fn time_to_renewal(&self) -> Duration {
        self.ticket.map_or(Duration::ZERO, |ticket| ticket.renewal_time.saturating_duration_since(Instant::now()))
    }

    /// Somebody whose turn for the GPU with these keys comes first.
    pub fn ahead(&self, keys: &[Key]) -> io::Result<Option<Ahead>> {
        let own_number = self.ticket.map_or(NUMBER_COUNT, |ticket| ticket.number);
        for key in keys {
            if let Some(ticket) = valid_ticket(&self.files[key], bytes_of(0..own_number))? {
                let by = (own_number - number_of(&ticket)).try_into().unwrap_or_default();
                return Ok(Some(Ahead { pid: ticket.pid, by }));
            }
        }
        for key in keys {
            if let Some(waiter) = self.waiter_of_first_release(key)? {
                return Ok(Some(waiter));
            }
        }
        Ok(None)
    }

    /// That release knows nothing of the line, and locks a file of its own to be next. It goes first.
    fn waiter_of_first_release(&self, key: &Key) -> io::Result<Option<Ahead>> {
        let Some(file) = self.folder.open_if_present(&format!("{key}.next"))? else {
            return Ok(None);
        };
        let Some(Found { pid, .. }) = lock::find(&file, 0..1)? else {
            return Ok(None);
        };
        let is_stopped = pid.and_then(Process::read).is_some_and(|process| process.is_stopped);
        Ok((!is_stopped).then_some(Ahead { pid, by: 1 }))
    }

    /// The one after the last. Expired tickets count, so that a stopped waiter is ahead again when it goes on.
    ///
    /// Claims that come together may draw the same number, and then neither waits for the other.
    fn draw_number(&self) -> io::Result<i64> {
        let mut next = 0;
        for file in self.files.values() {
            while let Some(ticket) = lock::find(file, bytes_of(next..NUMBER_COUNT))? {
                next = NUMBER_COUNT.min(number_of(&ticket) + 1);
            }
        }
        Ok(next.min(NUMBER_COUNT - 1))
    }
}

fn open_file(folder: &Folder, key: &Key) -> io::Result<OwnedFd> {
    folder.open(&format!("{key}.line"))
}

/// Any one among those bytes. In practice the kernel gives the one that came first.
fn valid_ticket(file: &OwnedFd, bytes: Range<i64>) -> io::Result<Option<Found>> {
    let least_length = length_for(SystemTime::now());
    let mut unsearched = vec![bytes];
    while let Some(bytes) = unsearched.pop() {
        let Some(ticket) = lock::find(file, bytes.clone())? else {
            continue;
        };
        if ticket.bytes.end - ticket.bytes.start > least_length {
            return Ok(Some(ticket));
        }
        unsearched.push(ticket.bytes.end..bytes.end);
        unsearched.push(bytes.start..ticket.bytes.start);
    }
    Ok(None)
}

fn bytes_of(numbers: Range<i64>) -> Range<i64> {
    numbers.start * BYTES_PER_NUMBER..numbers.end * BYTES_PER_NUMBER
}

/// By its end, so that a search from the next number on cannot find the same lock again.
fn number_of(ticket: &Found) -> i64 {
    (ticket.bytes.end - 1) / BYTES_PER_NUMBER
}

/// By the one clock that is the same in every container. If it jumps, a claim may get ahead of its turn.
fn length_for(expiry: SystemTime) -> i64 {
    let tenths = expiry.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() / 100;
    tenths.try_into().unwrap_or(i64::MAX).clamp(1, BYTES_PER_NUMBER)
}
