//! The scheduler hears of fewer GPUs before kubelet does.
//!
//! Kubelet refuses a pod for which it has no healthy device, and that frees the pod's place for the next one. So a
//! device that is taken away first stops counting on the Node, and stays healthy for the pods that are on their way.
//! Kubelet may be making a report just as it is told. If the Node then shows the old count, the device is healthy again,
//! most often before the pods arrive, and the wait begins anew.
//!
//! A device that would harm a task is given to no pod. But the pod that wants it is refused only once the Node shows
//! the lower count, or the scheduler would send another in its place.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::allocations::Allocations;
use super::device::Standing;
use super::listing::{Counts, Listing};
use crate::gpu::Uuid;
use crate::k8s::node::Node;

/// For the scheduler to see a new count, and for a pod that it had just placed to reach the node.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// The API server may be away. A plugin that is stopped must be done within its pod's 10 s of grace.
const MAX_WAIT: Duration = Duration::from_secs(6);
/// For a report that kubelet had begun before it was told to show on the Node.
const LATE_REPORT_TIME: Duration = Duration::from_secs(1);
/// A refusal that waits holds up kubelet's admission of every pod, so this is short.
pub const MAX_FAILING_TIME: Duration = Duration::from_secs(1);

/// The Node, as the scheduler sees it.
pub struct ShownNode {
    pub node: Node,
    /// When its `allocatable` last changed.
    pub counted_at: Instant,
}

#[derive(Default)]
pub struct Withdrawal {
    listing: Listing,
    /// Absent while no device is going.
    wait: Option<Wait>,
    /// The devices that are `Standing::Failing`, and since when.
    failing: BTreeMap<Uuid, Instant>,
    /// How often the Node has shown the old count after kubelet was told.
    late_reports: u32,
}

#[derive(Clone, Copy)]
struct Wait {
    began: Instant,
    /// Since when kubelet has had the devices as unhealthy.
    told_at: Option<Instant>,
}

impl ShownNode {
    pub fn after(earlier: Option<Self>, node: Node, now: Instant) -> Self {
        let with_same_counts = earlier.filter(|earlier| earlier.node.status.allocatable == node.status.allocatable);
        Self { node, counted_at: with_same_counts.map_or(now, |earlier| earlier.counted_at) }
    }
}

/// Those of the counts of which the Node shows more.
pub fn overstated(counts: &Counts, node: &Node) -> Counts {
    let mut overstated = counts.clone();
    overstated.retain(|resource, count| f64::from(*count) < node.allocatable(resource));
    overstated
}

impl Withdrawal {
    /// Moves the listing towards `wanted`. Without `shown`, no scheduler counts on us and nothing is waited for.
    pub fn advance(&mut self, wanted: Listing, shown: Option<&ShownNode>, pods: &Allocations, now: Instant) {
        for device in &self.listing().devices {
            if device.standing.is_healthy() && wanted.harm_of(device).is_some() {
                self.failing.entry(device.uuid().clone()).or_insert(now);
            }
        }
        self.move_listing(wanted, shown, pods, now);
        let is_overstated = shown.is_some_and(|shown| !overstated(&self.counts(), &shown.node).is_empty());
        self.failing.retain(|_, since| is_overstated && now - *since < MAX_FAILING_TIME);
    }

    fn move_listing(&mut self, wanted: Listing, shown: Option<&ShownNode>, pods: &Allocations, now: Instant) {
        let interim = self.listing.on_the_way_to(&wanted);
        let Some(shown) = shown.filter(|_| interim.going_count() > 0) else {
            (self.listing, self.wait) = (wanted, None);
            return;
        };
        let is_more_going = interim.going_count() > self.listing.going_count();
        let mut wait = self.wait.filter(|_| !is_more_going).unwrap_or(Wait { began: now, told_at: None });

        // A GPU whose holder is not known yet would be offered again under its new ID.
        let are_pods_in = !pods.is_admitting && (pods.is_complete || !interim.loses_ids_in(&wanted));
        // Claims have no count. Their devices leave the slice as the wait begins, and their pods need us until they start.
        let counted_at = if interim.is_for_claims() { wait.began } else { shown.counted_at };
        let shows_old_count = !overstated(&interim.counts(), &shown.node).is_empty();
        if shows_old_count && wait.told_at.is_some() {
            self.late_reports += 1;
        }
        if shows_old_count || (interim.is_for_claims() && !are_pods_in) {
            wait.told_at = None;
        } else if are_pods_in && now - counted_at >= SETTLING_TIME {
            wait.told_at.get_or_insert(now);
        }

        let is_over = wait.told_at.is_some_and(|at| now - at >= LATE_REPORT_TIME) || now - wait.began >= MAX_WAIT;
        (self.listing, self.wait) = if is_over { (wanted, None) } else { (interim, Some(wait)) };
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some() || !self.failing.is_empty()
    }

    pub fn late_reports(&self) -> u32 {
        self.late_reports
    }

    /// As kubelet is to have it now.
    pub fn listing(&self) -> Listing {
        let mut listing = self.listing.clone();
        if self.wait.is_some_and(|wait| wait.told_at.is_some()) {
            for device in listing.devices.iter_mut().filter(|device| device.standing == Standing::Going) {
                device.standing = Standing::Withheld;
            }
        }
        for device in listing.devices.iter_mut().filter(|device| device.harm().is_some()) {
            if self.failing.contains_key(device.uuid()) {
                device.standing = Standing::Failing;
            }
        }
        listing
    }

    /// The most that the Node may show.
    pub fn counts(&self) -> Counts {
        self.listing.counts()
    }
}
