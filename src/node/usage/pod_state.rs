//! All that the meter knows of one pod, and from when to when each of its containers holds GPUs.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::census::{ContainerFacts, PodFacts};
use crate::gpu::{Booking, DeviceId};

/// Kubelet frees a pod's GPUs a moment after its containers end. An end that we learn of later is put back to this.
const RELEASE_TIME: SignedDuration = SignedDuration::from_secs(3);

/// When each device was handed out, of those whose holder is not known yet.
pub(super) type HandedOut = HashMap<DeviceId, Timestamp>;

#[derive(Default)]
pub(super) struct PodState {
    pub facts: Option<PodFacts>,
    pub bookings: Vec<Booking>,
    /// It is remembered for as long, or its old booking would be taken for that of a new grant.
    pub is_in_checkpoint: bool,
    /// When we handed its devices out. Absent for a pod from before this process.
    pub granted: Option<Timestamp>,
    /// When it was first seen to have ended or gone.
    pub ended: Option<Timestamp>,
    /// Since when the census has lacked it.
    pub missing: Option<Timestamp>,
    /// The containers that have or have had a holding.
    pub opened: BTreeSet<String>,
    /// Those holdings ended with the node. A pod with a claim gets its GPUs again, and so new holdings.
    pub is_from_earlier_boot: bool,
}

impl PodState {
    /// Takes these devices off the list of those whose holder is not known.
    pub fn claim_grants<'a>(&mut self, devices: impl IntoIterator<Item = &'a DeviceId>, handed_out: &mut HandedOut) {
        for at in devices.into_iter().filter_map(|device| handed_out.remove(device)) {
            self.granted.get_or_insert(at);
            if std::mem::take(&mut self.is_from_earlier_boot) {
                self.opened.clear();
            }
        }
    }

    pub fn devices_of(&self, container: &ContainerFacts) -> BTreeSet<DeviceId> {
        let own = self.bookings.iter().filter(|booking| booking.container == container.name);
        own.flat_map(|booking| &booking.devices).chain(&container.devices).cloned().collect()
    }

    pub fn has_any_of(&self, devices: &[DeviceId]) -> bool {
        self.bookings.iter().flat_map(|booking| &booking.devices).any(|device| devices.contains(device))
    }

    fn have_a_device_in_common(&self, one: &ContainerFacts, other: &ContainerFacts) -> bool {
        !self.devices_of(one).is_disjoint(&self.devices_of(other))
    }

    /// When a container got its devices, if it has them yet: with its pod, or from an init container before it.
    pub fn start_of(&self, facts: &PodFacts, position: usize, now: Timestamp) -> Option<Timestamp> {
        let container = &facts.containers[position];
        let mut earlier = facts.containers[..position].iter().rev();
        match earlier.find(|earlier| earlier.is_init && self.have_a_device_in_common(earlier, container)) {
            Some(init) => Some(released(init.handed_on()?, now)),
            None if facts.uid.is_none() => self.granted.or(Some(now)),
            None => self.granted.or(facts.admitted),
        }
    }

    /// When a container gave its devices up, if it has: to a later container, or with its pod.
    pub fn end_of(&self, facts: &PodFacts, position: usize, now: Timestamp) -> Option<Timestamp> {
        let container = &facts.containers[position];
        let mut later = facts.containers[position + 1..].iter();
        match container.handed_on() {
            Some(finished) if later.any(|later| self.have_a_device_in_common(later, container)) => {
                Some(released(finished, now))
            }
            _ => self.ended.map(|ended| facts.finished().map_or(ended, |finished| released(finished, ended))),
        }
    }
}

/// `finished` is cut to a whole second, so the moment at which we learn of it is the better figure unless that is late.
fn released(finished: Timestamp, learnt: Timestamp) -> Timestamp {
    finished.min(learnt - RELEASE_TIME) + RELEASE_TIME
}
