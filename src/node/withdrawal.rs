//! The scheduler hears of fewer GPUs before kubelet does.
//!
//! Kubelet refuses a pod for which it has no healthy device, and that frees the pod's place for the next one. So a
//! device that is taken away first stops counting on the Node, and stays healthy for the pods that are on their way.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::allocations::Allocations;
use super::listing::{Counts, Listing};
use crate::gpu::ResourceName;
use crate::k8s::node::Node;

/// For the scheduler to see a new count, and for a pod that it had just placed to reach the node.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// The API server may be away. A plugin that is stopped must be done within its pod's 10 s of grace.
const MAX_WAIT: Duration = Duration::from_secs(6);
/// A report that kubelet was just making may still count devices under a name that has gone.
const LATE_REPORT_TIME: Duration = Duration::from_secs(5);

/// The Node, as the scheduler sees it.
pub struct ShownNode {
    pub node: Node,
    /// When its `allocatable` last changed.
    pub counted_at: Instant,
}

#[derive(Default)]
pub struct Withdrawal {
    listing: Listing,
    waiting_since: Option<Instant>,
    /// When each name that has just gone was last listed.
    former_names: BTreeMap<ResourceName, Instant>,
}

impl ShownNode {
    pub fn after(earlier: Option<Self>, node: Node, now: Instant) -> Self {
        let with_same_counts = earlier.filter(|earlier| earlier.node.status.allocatable == node.status.allocatable);
        Self { node, counted_at: with_same_counts.map_or(now, |earlier| earlier.counted_at) }
    }

    fn has_settled_at(&self, counts: &Counts, now: Instant) -> bool {
        overstated(counts, &self.node).is_empty() && now - self.counted_at >= SETTLING_TIME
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
        let interim = self.listing.on_the_way_to(&wanted);
        let is_more_going = interim.going_count() > self.listing.going_count();
        let waiting_since = self.waiting_since.filter(|_| !is_more_going).unwrap_or(now);
        // A GPU whose holder is not known yet would be offered again under its new ID.
        let are_pods_in = !pods.is_admitting && (pods.is_complete || !interim.loses_ids_in(&wanted));
        let is_safe = shown.is_none_or(|shown| shown.has_settled_at(&interim.counts(), now) && are_pods_in);
        let must_wait = interim.going_count() > 0 && !is_safe && now - waiting_since < MAX_WAIT;

        self.former_names.extend(self.listing.resources().into_iter().map(|resource| (resource, now)));
        self.former_names.retain(|_, last_listed| now - *last_listed < LATE_REPORT_TIME);
        self.waiting_since = must_wait.then_some(waiting_since);
        self.listing = if must_wait { interim } else { wanted };
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting_since.is_some()
    }

    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// The most that the Node may show.
    pub fn counts(&self) -> Counts {
        let mut counts: Counts = self.former_names.keys().map(|resource| (resource.clone(), 0)).collect();
        counts.extend(self.listing.counts());
        counts
    }
}
