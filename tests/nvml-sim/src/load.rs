//! What runs on a GPU over time, and the readings that follow from it. Times are in Unix milliseconds.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::machine::*;
use crate::plays;
use crate::session::machine;

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

pub(crate) fn boot_ms() -> u64 {
    let mut uptime = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut uptime) };
    now_ms() - (uptime.tv_sec * 1000 + uptime.tv_nsec / 1_000_000) as u64
}

pub(crate) struct Load {
    /// The part that belongs to no process.
    base_percent: u32,
    /// Also those that have ended, or are yet to start.
    processes: Vec<Process>,
}

impl Load {
    pub(crate) fn on(gpu: &Gpu) -> Result<Self, u32> {
        let mut processes = gpu.processes.clone();
        if machine()?.plays_loads {
            processes.extend(plays::on(gpu));
        }
        Ok(Self { base_percent: gpu.utilization, processes })
    }

    pub(crate) fn running_at(&self, ms: u64) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(move |process| process.window.as_ref().is_none_or(|window| window.contains(&ms)))
    }

    /// A slice does not see the processes of the others.
    pub(crate) fn running_in(&self, slice: Option<&Slice>) -> impl Iterator<Item = &Process> {
        let is_seen = move |process: &&Process| {
            slice.zip(process.gpu_instance).is_none_or(|(slice, instance)| slice.gpu_instance == instance)
        };
        self.running_at(now_ms()).filter(is_seen)
    }

    pub(crate) fn percent_at(&self, ms: u64) -> u32 {
        let of_processes: u32 = self.running_at(ms).map(|process| process.utilization).sum();
        (self.base_percent + of_processes).min(100)
    }

    pub(crate) fn watts_at(&self, ms: u64) -> u32 {
        60 + 3 * self.percent_at(ms)
    }

    pub(crate) fn millijoules_between(&self, from: u64, until: u64) -> u64 {
        let windows = self.processes.iter().filter_map(|process| process.window.as_ref());
        let changes = windows.flat_map(|window| [window.start, window.end]).filter(|ms| (from..until).contains(ms));
        let mut steps: Vec<u64> = changes.chain([from, until]).collect();
        steps.sort_unstable();
        steps.windows(2).map(|step| u64::from(self.watts_at(step[0])) * (step[1] - step[0])).sum()
    }
}
