//! Which container holds which device.

use std::collections::{BTreeSet, HashMap};

use super::selection::PodSelection;
use crate::api::gpu_node::Holder;
use crate::gpu::{DeviceId, ListedPod, Mib};

/// One device, held by one container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allocation {
    pub device: DeviceId,
    /// As kubelet booked it. It may be a name that we no longer offer.
    pub resource: String,
    pub holder: Holder,
    /// Known only with the API server.
    pub pod_uid: Option<String>,
    /// The memory that its claim has, if that is not all of the GPU's.
    pub share: Option<Mib>,
}

/// All of the node's allocations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocations {
    /// Sorted.
    pub all: Vec<Allocation>,
    /// False while some pod may hold a GPU that is not listed here.
    pub is_complete: bool,
    /// Some pod has been placed on the node, and kubelet has not admitted it yet, or may still need its claim prepared.
    pub is_admitting: bool,
    /// The node's pods by UID, if the API server tells us of them.
    pub pods: Option<HashMap<String, PodSummary>>,
    /// Of those that depend on the Node's labels, sorted by pod.
    pub selections: Vec<PodSelection>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodSummary {
    /// As `<namespace>/<name>`.
    pub name: String,
    /// It may use a GPU that no allocation shows.
    pub is_unaccounted: bool,
}

impl Allocations {
    /// Kubelet's list alone does not tell of claims or of init containers.
    pub fn are_all_known(&self) -> bool {
        self.pods.is_some() && self.is_complete
    }

    /// From kubelet's list alone.
    pub fn listed(pods: &[ListedPod]) -> Self {
        // Kubelet lists a device once for each of its NUMA nodes.
        let mut all = BTreeSet::new();
        for pod in pods {
            for assignment in &pod.assignments {
                let holder = Holder {
                    namespace: pod.namespace.clone(),
                    pod: pod.name.clone(),
                    container: assignment.container.clone(),
                    ..Holder::default()
                };
                let (device, resource) = (assignment.device.clone(), assignment.resource.clone());
                all.insert(Allocation { device, resource, holder, pod_uid: None, share: None });
            }
        }
        Self { all: all.into_iter().collect(), is_complete: true, ..Self::default() }
    }
}
