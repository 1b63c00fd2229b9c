//! One container, from when it gets its GPUs until its record is complete.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::census::{ContainerFacts, PodFacts};
use super::tally::Tally;
use super::timeline::{Claim, Interval, Raised, Timeline, Whose};
use super::totals::Sums;
use crate::api::usage::Task;
use crate::gpu::{Card, DeviceId, Gpu, Share, Uuid};

/// Kubelet reports a container's ID a second or two after it has started.
const ID_TIME: SignedDuration = SignedDuration::from_secs(15);
/// For a container's last sample and its exit code. A GPU that is out gives no sample, and a deleted pod no code.
const LAST_NEWS_TIME: SignedDuration = SignedDuration::from_secs(3);
/// A GPU is said to be unused only if this much of its time was measured.
const WELL_MEASURED: f64 = 0.8;

/// Where a device's samples are found, and what it is.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    pub gpu: Gpu,
    pub gpu_instance: Option<u32>,
    pub card: Card,
    pub is_shared: bool,
}

#[derive(Default)]
pub struct ThisNode {
    pub name: String,
    pub boot_id: String,
}

/// It is stored while it runs, so a field may be added but never changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    /// Its pod's key in the census.
    pub(super) pod_key: String,
    /// All but the figures, which follow from the tallies.
    pub(super) task: Task,
    pub(super) container_ids: BTreeSet<String>,
    pub(super) is_alone_in_pod: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    share: Option<Share>,
    /// It has been seen with more memory than its share.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_overrun: bool,
    pub(super) usage_folders: BTreeSet<PathBuf>,
    pub(super) tallies: BTreeMap<Uuid, Tally>,
    /// Of the node, when it began.
    pub(super) boot_id: String,
    /// When its pod was last known to be there.
    pub(super) seen: Timestamp,
    /// What the metrics have of it.
    pub(super) counted: Sums,
}

fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

fn to_the_millisecond(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

impl Holding {
    /// It has no devices yet.
    pub(super) fn new(
        pod_key: &str,
        pod: &PodFacts,
        container: &ContainerFacts,
        node: &ThisNode,
        start: Timestamp,
    ) -> Self {
        let task = Task {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            container: container.name.clone(),
            pod_uid: pod.uid.clone(),
            node: node.name.clone(),
            workflow: pod.origin.workflow.clone(),
            run: pod.origin.run.clone(),
            process: pod.origin.process.clone(),
            start: to_the_millisecond(start),
            ..Task::default()
        };
        Self {
            pod_key: pod_key.into(),
            task,
            container_ids: BTreeSet::new(),
            is_alone_in_pod: pod.containers.len() == 1,
            share: container.share,
            has_overrun: false,
            usage_folders: BTreeSet::new(),
            tallies: BTreeMap::new(),
            boot_id: node.boot_id.clone(),
            seen: start,
            counted: Sums::default(),
        }
    }

    pub(super) fn add_devices(&mut self, devices: &BTreeSet<DeviceId>) {
        for device in devices {
            self.task.shared |= device.replica.is_some();
            if !self.tallies.contains_key(&device.uuid) {
                self.tallies.insert(device.uuid.clone(), Tally::beginning_at(self.task.start));
                self.task.gpus.push(device.uuid.clone());
            }
        }
    }

    /// Only the first end counts.
    pub(super) fn end_at(&mut self, end: Timestamp) {
        self.task.end.get_or_insert(to_the_millisecond(end).max(self.task.start));
    }

    pub fn is_recorded_as(&self, task: &Task) -> bool {
        self.task.identity() == task.identity()
    }

    pub(super) fn describe(&mut self, Place { card, gpu, .. }: &Place) {
        if let Some(share) = self.share {
            self.task.share_mib = gpu.size_of(share).map(|mib| mib.0);
        }
        self.task.model = card.model.clone();
        self.task.r#type = card.type_name();
        self.task.memory_mib = card.memory_mib.map(|mib| mib.0);
    }

    fn claim(&self, device: &Uuid, place: &Place) -> Claim {
        Claim {
            pod_uid: self.task.pod_uid.clone(),
            container_ids: self.container_ids.clone(),
            is_alone_in_pod: self.is_alone_in_pod,
            is_shared: self.task.shared,
            is_slice: place.gpu.uuid != *device,
            gpu_instance: place.gpu_instance,
        }
    }

    fn must_wait(&self, claim: &Claim, interval: &Interval, now: Timestamp) -> bool {
        self.task.end.is_none() && interval.sample.to > now - ID_TIME && claim.awaits_id(interval)
    }

    /// Counts the samples that are new on the timeline of one of its devices.
    pub(super) fn take_samples(&mut self, device: &Uuid, place: &Place, timeline: &Timeline, now: Timestamp) {
        let claim = self.claim(device, place);
        let Some(mut tally) = self.tallies.get(device).cloned() else {
            return;
        };
        let counted_until = tally.until;
        let new = timeline.intervals.iter().filter(|interval| interval.sample.to > counted_until);
        for interval in new.take_while(|interval| !self.must_wait(&claim, interval, now)) {
            tally.add(&claim.part(interval), interval.sample.from, interval.sample.to, self.task.end);
        }
        self.tallies.insert(device.clone(), tally);
    }

    /// `company_since` is when the first of the device's other holders got it.
    pub(super) fn take_xids(
        &mut self,
        device: &Uuid,
        place: &Place,
        timeline: &Timeline,
        company_since: Option<Timestamp>,
        now: Timestamp,
    ) {
        let claim = self.claim(device, place);
        let has_failed = self.task.exit_code.is_some_and(|code| code != 0);
        for Raised { at, xid, last_look } in &timeline.xids {
            let is_in_its_time = self.task.start <= *at && self.task.end.is_none_or(|end| *at <= end);
            let is_listed = self.task.xids.contains(&xid.code) || self.task.shared_xids.contains(&xid.code);
            if !is_in_its_time || is_listed || !claim.covers(xid.gpu_instance) || self.must_wait(&claim, last_look, now)
            {
                continue;
            }
            // Another holder's process may have come since the last look.
            let had_company = company_since.is_some_and(|since| since <= *at) || claim.has(Whose::Anothers, last_look);
            if !claim.is_shared || !had_company {
                self.task.xids.push(xid.code);
            } else if has_failed || claim.has(Whose::Own, last_look) {
                self.task.shared_xids.push(xid.code);
            }
        }
    }

    /// Whether it had more than its share at the last sample.
    pub fn is_over_share(&self) -> bool {
        let is_over = |share| self.tallies.values().any(|tally| tally.memory_mib > Some(share));
        self.task.end.is_none() && self.task.share_mib.is_some_and(is_over)
    }

    /// Returns whether this is the first time that it is found to have had more than its share.
    pub(super) fn note_overrun(&mut self) -> bool {
        let peak = self.tallies.values().filter_map(Tally::peak_memory_mib).max();
        let is_new = !self.has_overrun && peak.zip(self.task.share_mib).is_some_and(|(peak, share)| peak > share);
        self.has_overrun |= is_new;
        is_new
    }

    pub(super) fn is_complete(&self, now: Timestamp) -> bool {
        let has_all = |end| self.task.exit_code.is_some() && self.tallies.values().all(|tally| tally.until >= end);
        self.task.end.is_some_and(|end| has_all(end) || now - LAST_NEWS_TIME >= end)
    }

    pub(super) fn held_seconds(&self) -> f64 {
        self.task.end.unwrap_or(self.seen).duration_since(self.task.start).as_secs_f64().max(0.0)
    }

    /// With a window that is under way left out of the idle time, which could otherwise fall.
    pub(super) fn sums(&self) -> Sums {
        let gpu_seconds = self.held_seconds() * self.tallies.len() as f64;
        let sum = |figure: fn(&Tally) -> f64| self.tallies.values().map(figure).sum::<f64>();
        let measured = sum(|tally| tally.measured_seconds);
        // The end may be learnt late, while the API server is away. What was measured after it is taken to be idle.
        let surplus = (measured - gpu_seconds).max(0.0);
        let if_measured = |figure: f64| (measured > surplus).then_some(figure);
        Sums {
            gpu_seconds: Some(gpu_seconds),
            measured_seconds: if_measured(measured - surplus),
            busy_seconds: if_measured(sum(|tally| tally.busy_seconds).min(measured - surplus)),
            idle_seconds: if_measured((sum(|tally| tally.idle_seconds) - surplus).max(0.0)),
            energy_joules: self.tallies.values().map(|tally| tally.energy_joules).sum(),
            tasks: Some(0.0),
        }
    }

    pub(super) fn close_windows(&mut self) {
        for tally in self.tallies.values_mut() {
            tally.close_window();
        }
    }

    /// As a running task's, even while its last sample is awaited. So a record that has an end never changes.
    pub fn record_so_far(&self) -> Task {
        Task { end: None, exit_code: None, ..self.record() }
    }

    pub fn record(&self) -> Task {
        let mut closed = self.clone();
        closed.close_windows();
        let sums = closed.sums();
        let is_well_measured = |tally: &Tally| tally.measured_seconds > WELL_MEASURED * self.held_seconds();
        let unused = self.tallies.values().filter(|tally| tally.busy_seconds == 0.0).count() as u32;
        let peaks = Vec::from_iter(self.tallies.values().map(Tally::peak_memory_mib));
        let peak = peaks.iter().copied().max().flatten();
        Task {
            gpu_seconds: rounded(sums.gpu_seconds.unwrap_or(0.0)),
            measured_seconds: sums.measured_seconds.map(rounded),
            mean_utilization: sums.busy_seconds.zip(sums.measured_seconds).map(|(busy, all)| rounded(busy / all)),
            idle_seconds: sums.idle_seconds.map(rounded),
            unused_gpus: self.tallies.values().all(is_well_measured).then_some(unused),
            peak_memory_mib: peak.filter(|peak| *peak > 0 || !peaks.contains(&None)),
            energy_joules: sums.energy_joules.map(f64::round),
            ..closed.task
        }
    }

    pub fn usage_folders(&self) -> &BTreeSet<PathBuf> {
        &self.usage_folders
    }
}
