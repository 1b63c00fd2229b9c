//! Telling a stray process from one that has every right to be on its GPU.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::allocations::{Allocations, PodSummary};
use super::host::{HostProcess, Processes};
use crate::api::gpu_node::StrayProcess;
use crate::gpu::{Process, Uuid};

/// Two polls in a row, so that a process that merely looks at a GPU does not withdraw it. They need not find the same one.
const SEEN_FOR: Duration = Duration::from_secs(3);
/// Between an allocation and our learning its holder.
const LEARNING_TIME: Duration = Duration::from_secs(10);
/// For the processes of a pod that has ended to free their memory and go.
const FINISHING_TIME: Duration = Duration::from_secs(60);
/// The kernel keeps this many bytes of a process's name.
const NAME_LENGTH: usize = 15;
const MAX_STRAYS_SHOWN: usize = 8;

#[derive(Default)]
pub struct Occupancy {
    /// By GPU or slice, then by process ID.
    suspects: HashMap<Uuid, BTreeMap<u32, Suspect>>,
    /// When each pod, by UID, was last seen to hold a GPU.
    former_holders: HashMap<String, Instant>,
}

/// A process that may have no claim to its device.
struct Suspect {
    first_seen: Instant,
    /// Since when each poll has found a process that is no holder's. `None` while this one may be the holder's.
    unclaimed_since: Option<Instant>,
    is_stray: bool,
    process: StrayProcess,
}

/// What a process is judged by.
pub struct Evidence<'a> {
    pub processes: &'a Processes,
    pub allocations: &'a Allocations,
    pub ignored_names: &'a [String],
    pub hides_names: bool,
    pub now: Instant,
}

impl Evidence<'_> {
    fn is_ignored(&self, process: &HostProcess) -> bool {
        let Some(name) = &process.name else {
            return false;
        };
        self.ignored_names.iter().any(|ignored| ignored.trim().bytes().take(NAME_LENGTH).eq(name.bytes()))
    }

    fn pod(&self, process: &HostProcess) -> Option<&PodSummary> {
        self.allocations.pods.as_ref()?.get(process.pod_uid.as_ref()?)
    }

    fn describe(&self, pid: u32, memory_mib: Option<u64>, process: &HostProcess) -> StrayProcess {
        if self.hides_names {
            return StrayProcess { pid, memory_mib, name: None, pod: None, pod_uid: process.pod_uid.clone() };
        }
        let pod = self.pod(process).map(|pod| pod.name.clone());
        StrayProcess { pid, memory_mib, name: process.name.clone(), pod, pod_uid: None }
    }

    fn was_handed_out_since(&self, device: &Uuid, moment: Instant) -> bool {
        self.processes.handed_out.get(device).is_some_and(|handed_out| *handed_out > moment)
    }

    /// False while the device may have a holder that we have not learnt of yet.
    fn is_surely_unheld(&self, device: &Uuid) -> bool {
        let handed_out = self.processes.handed_out.get(device);
        self.allocations.is_complete && handed_out.is_none_or(|at| self.now - *at > LEARNING_TIME)
    }
}

impl Suspect {
    fn judge(&mut self, unclaimed_since: Option<Instant>, is_sure: bool, now: Instant) {
        let since = unclaimed_since.unwrap_or(now);
        self.unclaimed_since = Some(since);
        self.is_stray |= is_sure && now - since >= SEEN_FOR;
    }

    fn acquit(&mut self) {
        self.unclaimed_since = None;
        self.is_stray = false;
    }

    /// Each change is a write to the API server, so a small change of memory is let pass.
    fn update(&mut self, latest: StrayProcess) {
        let is_about_the_same = match (self.process.memory_mib, latest.memory_mib) {
            (Some(shown), Some(real)) => shown.abs_diff(real) <= shown / 4,
            _ => false,
        };
        if !is_about_the_same {
            self.process = latest;
        }
    }
}

impl Occupancy {
    /// Call this with the allocations as they stood until now.
    pub fn remember_holders(&mut self, allocations: &Allocations, now: Instant) {
        self.former_holders.retain(|_, last| now - *last < FINISHING_TIME);
        for uid in allocations.all.iter().filter_map(|allocation| allocation.pod_uid.clone()) {
            self.former_holders.insert(uid, now);
        }
    }

    /// Takes all the processes that one poll found on a GPU or a slice.
    pub fn observe<'a>(&mut self, device: &Uuid, found: impl Iterator<Item = &'a Process>, evidence: &Evidence) {
        let mut earlier = self.suspects.remove(device).unwrap_or_default();
        let allocation = evidence.allocations.all.iter().find(|allocation| allocation.device.uuid == *device);
        // Holders of replicas come and go, so nothing shows that a process is none of theirs.
        if allocation.is_some_and(|allocation| allocation.device.replica.is_some()) {
            return;
        }
        let busy_since = earlier.values().filter_map(|suspect| suspect.unclaimed_since).min();
        let mut suspects = BTreeMap::new();
        for &Process { pid, memory_mib, .. } in found {
            // It is missing only while /proc cannot be read, and may then be anybody's.
            let Some(on_host) = evidence.processes.by_pid.get(&pid) else {
                continue;
            };
            if evidence.is_ignored(on_host) || self.is_excused(on_host, evidence) {
                continue;
            }
            let process = evidence.describe(pid, memory_mib, on_host);
            let new =
                Suspect { first_seen: evidence.now, unclaimed_since: None, is_stray: false, process: process.clone() };
            let mut suspect = earlier.remove(&pid).unwrap_or(new);
            suspect.update(process);
            if allocation.is_none() {
                suspect.judge(busy_since, evidence.is_surely_unheld(device), evidence.now);
            } else if evidence.was_handed_out_since(device, suspect.first_seen) {
                // Under a queue a GPU is never free for two polls, but a process that outlasts its holder shows.
                suspect.judge(suspect.unclaimed_since, true, evidence.now);
            } else {
                suspect.acquit();
            }
            suspects.insert(pid, suspect);
        }
        self.suspects.insert(device.clone(), suspects);
    }

    /// Whether it belongs to a pod that may hold the device unknown to us, or has just let go of it.
    fn is_excused(&self, process: &HostProcess, evidence: &Evidence) -> bool {
        let Some(uid) = &process.pod_uid else {
            return false;
        };
        if evidence.allocations.pods.is_none() || evidence.pod(process).is_some_and(|pod| pod.is_unaccounted) {
            return true;
        }
        let holds_another = evidence.allocations.all.iter().any(|allocation| allocation.pod_uid.as_ref() == Some(uid));
        let held_lately = self.former_holders.get(uid).is_some_and(|last| evidence.now - *last < FINISHING_TIME);
        held_lately && !holds_another
    }

    pub fn strays(&self, device: &Uuid) -> Vec<StrayProcess> {
        let suspects = self.suspects.get(device).into_iter().flat_map(BTreeMap::values);
        let strays = suspects.filter(|suspect| suspect.is_stray).take(MAX_STRAYS_SHOWN);
        strays.map(|suspect| suspect.process.clone()).collect()
    }
}
