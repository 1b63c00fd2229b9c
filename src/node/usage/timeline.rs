//! What one GPU has done lately, and which part of that is one container's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};

use crate::gpu::{Process, Sample, Xid};
use crate::k8s::cgroup::Cgroup;

/// A holder that is learnt later than this loses its first samples.
const KEPT_FOR: SignedDuration = SignedDuration::from_secs(120);
/// A sample may arrive after a later one, or after a later Xid.
const OUT_OF_ORDER: SignedDuration = SignedDuration::from_secs(2);
/// A task can raise thousands of one Xid.
const SAME_XID_WITHIN: SignedDuration = SignedDuration::from_secs(1);

/// By process ID. A process that had gone before it could be looked up is not here.
pub type Owners = BTreeMap<u32, Cgroup>;

/// The oldest first.
#[derive(Default)]
pub(super) struct Timeline {
    pub intervals: VecDeque<Interval>,
    pub xids: VecDeque<Raised>,
}

#[derive(Clone, Default)]
pub(super) struct Interval {
    pub sample: Sample,
    owners: Owners,
}

pub(super) struct Raised {
    pub at: Timestamp,
    pub xid: Xid,
    /// The last look at the GPU before it.
    pub last_look: Interval,
}

/// How one container's processes on one device are told from others.
pub(super) struct Claim {
    /// Absent without the API server. Every process is then taken for the holder's, unless the device is shared.
    pub pod_uid: Option<String>,
    pub container_ids: BTreeSet<String>,
    pub is_alone_in_pod: bool,
    pub is_shared: bool,
    pub is_slice: bool,
    pub gpu_instance: Option<u32>,
}

/// A container's part in an interval.
#[derive(Default)]
pub(super) struct Part {
    pub utilization: Option<f64>,
    pub memory_mib: Option<u64>,
    pub energy_joules: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Whose {
    Own,
    Anothers,
    Unknown,
}

impl Timeline {
    pub fn add_sample(&mut self, sample: Sample, owners: Owners) {
        self.keep_only_recent(sample.to);
        self.intervals.push_back(Interval { sample, owners });
    }

    pub fn add_xid(&mut self, xid: Xid, now: Timestamp) {
        self.keep_only_recent(now);
        let mut recent = self.xids.iter().rev().take_while(|raised| raised.at > now - SAME_XID_WITHIN);
        if !recent.any(|raised| raised.xid == xid) {
            let last_look = self.intervals.back().cloned().unwrap_or_default();
            self.xids.push_back(Raised { at: now, xid, last_look });
        }
    }

    /// What lies ahead is from before the clock was put back, and would be taken for a later task's.
    fn keep_only_recent(&mut self, now: Timestamp) {
        let was_put_back = self.intervals.back().is_some_and(|last| last.sample.to > now + OUT_OF_ORDER);
        let latest = if was_put_back { now } else { now + OUT_OF_ORDER };
        let recent = now - KEPT_FOR..=latest;
        self.intervals.retain(|interval| recent.contains(&interval.sample.to));
        self.xids.retain(|raised| recent.contains(&raised.at));
    }
}

impl Claim {
    fn whose(&self, pid: u32, interval: &Interval) -> Whose {
        let (Some(cgroup), Some(uid)) = (interval.owners.get(&pid), self.pod_uid.as_deref()) else {
            return if self.is_shared { Whose::Unknown } else { Whose::Own };
        };
        // Under gVisor the process on the GPU is the sandbox's, so only the pod is known.
        let is_pod_enough = self.is_alone_in_pod || !self.is_shared;
        let is_of_pod = cgroup.pod_uid.as_deref() == Some(uid);
        let is_of_container = cgroup.container_ids.iter().any(|id| self.container_ids.contains(id));
        if is_of_container || (is_of_pod && is_pod_enough) { Whose::Own } else { Whose::Anothers }
    }

    /// Whether a process may turn out to be the container's, once kubelet has reported the container's ID.
    pub fn awaits_id(&self, interval: &Interval) -> bool {
        let may_be_own = |(pid, cgroup): (&u32, &Cgroup)| {
            let may_be_of_pod = cgroup.pod_uid.is_none() || cgroup.pod_uid == self.pod_uid;
            may_be_of_pod && !cgroup.container_ids.is_empty() && self.whose(*pid, interval) == Whose::Anothers
        };
        self.container_ids.is_empty() && interval.owners.iter().any(may_be_own)
    }

    pub fn covers(&self, gpu_instance: Option<u32>) -> bool {
        self.gpu_instance.zip(gpu_instance).is_none_or(|(own, other)| own == other)
    }

    fn processes<'a>(&'a self, interval: &'a Interval) -> impl Iterator<Item = (&'a Process, Whose)> {
        let on_device = interval.sample.processes.iter().flatten().filter(|process| self.covers(process.gpu_instance));
        on_device.map(|process| (process, self.whose(process.pid, interval)))
    }

    pub fn has(&self, whose: Whose, interval: &Interval) -> bool {
        self.processes(interval).any(|(_, found)| found == whose)
    }

    pub fn part(&self, interval: &Interval) -> Part {
        let memory_mib = self.memory_mib(interval);
        match (self.is_slice, self.is_shared) {
            (true, _) => Part { memory_mib, ..Part::default() },
            (false, true) => Part { memory_mib, utilization: self.shared_utilization(interval), energy_joules: None },
            (false, false) => {
                let Sample { utilization, energy_joules, .. } = interval.sample;
                Part { memory_mib, utilization, energy_joules }
            }
        }
    }

    fn memory_mib(&self, interval: &Interval) -> Option<u64> {
        interval.sample.processes.as_ref()?;
        if self.has(Whose::Unknown, interval) && !self.has(Whose::Own, interval) {
            return None;
        }
        let own = self.processes(interval).filter(|(_, whose)| *whose == Whose::Own);
        own.map(|(process, _)| process.memory_mib).sum()
    }

    fn shared_utilization(&self, interval: &Interval) -> Option<f64> {
        let whole = interval.sample.utilization?;
        if whole == 0.0 {
            return Some(0.0);
        }
        let weights = &interval.sample.weights;
        let weight_of = |whose| -> u32 {
            weights.iter().filter(|(pid, _)| self.whose(**pid, interval) == whose).map(|(_, weight)| weight).sum()
        };
        let all: u32 = weights.values().sum();
        let own = weight_of(Whose::Own);
        if all > 0 {
            let may_be_own = own == 0 && weight_of(Whose::Unknown) > 0;
            return (!may_be_own).then(|| whole * f64::from(own) / f64::from(all));
        }
        // NVML does not divide the load, which leaves no doubt only if all the processes are one side's.
        match [Whose::Own, Whose::Anothers, Whose::Unknown].map(|whose| self.has(whose, interval)) {
            [true, false, false] => Some(whole),
            [false, true, false] => Some(0.0),
            _ => None,
        }
    }
}
