//! Joins the API server's pods with kubelet's assignments, and says when kubelet must be asked again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kube::ResourceExt;

use super::allocations::{Allocation, Allocations, PodSummary};
use super::selection::PodSelection;
use crate::api::gpu_node::Holder;
use crate::gpu::{Assignment, Checkpoint, ListedPod, ResourceName};
use crate::k8s::MIRROR_ANNOTATION;
use crate::k8s::pod::Pod;

/// The node's pods and their devices. Its maps go by the pod's UID.
#[derive(Default)]
pub struct PodIndex {
    pods: HashMap<String, Pod>,
    /// A pod's devices never change, so each pod is asked about once.
    known: HashMap<String, Vec<Assignment>>,
    /// Pods that kubelet was asked about and did not list.
    missed: BTreeSet<String>,
    /// What kubelet listed before we registered. It stands in until each pod is known.
    at_start: Vec<ListedPod>,
    /// Every name that we have offered, since a pod keeps its GPUs when a name goes.
    gpu_resources: BTreeSet<ResourceName>,
    /// Whether the node is in DRA mode, or has ever been.
    reads_claims: bool,
    /// What each pod has by its claims. That never changes either.
    claimed: HashMap<String, Vec<Assignment>>,
}

fn uid(pod: &Pod) -> String {
    pod.metadata.uid.clone().unwrap_or_default()
}

/// Kubelet has taken the pod on, and so has given it its devices.
fn is_admitted(pod: &Pod) -> bool {
    pod.status.start_time.is_some()
}

fn assignments_in<'a>(listed: &'a [ListedPod], pod: &Pod) -> &'a [Assignment] {
    let is_same = |listed: &&ListedPod| {
        pod.metadata.name.as_ref() == Some(&listed.name) && pod.metadata.namespace.as_ref() == Some(&listed.namespace)
    };
    listed.iter().find(is_same).map_or(&[], |listed| &listed.assignments)
}

/// Each device once. One that an init container hands on counts for the container that keeps it.
fn recorded(checkpoint: &Checkpoint, pod: &Pod) -> Vec<Assignment> {
    let mut by_device = BTreeMap::new();
    let kubelets_uid = pod.annotations().get(MIRROR_ANNOTATION).cloned().unwrap_or_else(|| uid(pod));
    for assignment in checkpoint.get(&kubelets_uid).into_iter().flatten() {
        let is_init = pod.init_containers().any(|container| container.name == assignment.container);
        if !is_init || !by_device.contains_key(&assignment.device) {
            by_device.insert(&assignment.device, assignment.clone());
        }
    }
    by_device.into_values().collect()
}

fn allocation(pod: &Pod, assignment: &Assignment) -> Allocation {
    let holder = Holder {
        namespace: pod.metadata.namespace.clone().unwrap_or_default(),
        pod: pod.metadata.name.clone().unwrap_or_default(),
        container: assignment.container.clone(),
        task: pod.task().cloned(),
        since: pod.status.start_time.clone(),
        ..Holder::default()
    };
    Allocation {
        device: assignment.device.clone(),
        resource: assignment.resource.clone(),
        holder,
        pod_uid: Some(uid(pod)),
        share: assignment.share,
    }
}

impl PodIndex {
    pub fn new(at_start: Vec<ListedPod>) -> Self {
        Self { at_start, ..Self::default() }
    }

    pub fn add_resources(&mut self, resources: BTreeSet<ResourceName>) {
        self.gpu_resources.extend(resources);
    }

    pub fn set_reads_claims(&mut self, reads_claims: bool) {
        self.reads_claims = reads_claims;
    }

    /// Those whose claims have not been looked at.
    pub fn pods_with_unread_claims(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(|pod| self.has_unread_claims(pod))
    }

    pub fn learn_claims(&mut self, pod: &Pod, assignments: Vec<Assignment>) {
        self.claimed.insert(uid(pod), assignments);
    }

    fn has_unread_claims(&self, pod: &Pod) -> bool {
        let has_claims = self.reads_claims && !pod.spec.resource_claims.is_empty();
        has_claims && !pod.has_ended() && !self.claimed.contains_key(&uid(pod))
    }

    /// Takes a whole new list of pods. The checkpoint finds GPUs under names that only an earlier plugin offered.
    pub fn replace(&mut self, pods: Vec<Pod>, checkpoint: &Checkpoint) {
        for pod in pods.iter().filter(|pod| is_admitted(pod)) {
            let assignments = recorded(checkpoint, pod);
            if !assignments.is_empty() {
                self.known.insert(uid(pod), assignments);
            }
        }
        self.pods = pods.into_iter().map(|pod| (uid(&pod), pod)).collect();
        self.forget_what_is_over();
    }

    /// Returns whether the pod has just come or may just have been admitted.
    pub fn insert(&mut self, pod: Pod) -> bool {
        let earlier = self.pods.insert(uid(&pod), pod);
        self.forget_what_is_over();
        earlier.is_none_or(|earlier| !is_admitted(&earlier))
    }

    pub fn remove(&mut self, pod: &Pod) {
        self.pods.remove(&uid(pod));
        self.forget_what_is_over();
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values()
    }

    /// Whether some pod asks for GPUs, and we do not know which it got.
    pub fn has_unknown_pods(&self) -> bool {
        self.pods.values().any(|pod| self.is_unknown(pod))
    }

    /// Whether kubelet may be allocating devices, ours or another plugin's, or has yet to have a claim prepared.
    pub fn is_admitting(&self) -> bool {
        let has_gpus_by_claim = |pod: &Pod| self.claimed.get(&uid(pod)).is_some_and(|claimed| !claimed.is_empty());
        let is_on_its_way = |pod: &Pod| !is_admitted(pod) || (has_gpus_by_claim(pod) && !pod.has_started());
        self.pods
            .values()
            .any(|pod| is_on_its_way(pod) && !pod.has_ended() && pod.metadata.deletion_timestamp.is_none())
    }

    /// Kubelet writes its checkpoint before it tells that it has admitted a pod.
    pub fn learn_from_checkpoint(&mut self, checkpoint: &Checkpoint) {
        self.learn(|pod| recorded(checkpoint, pod));
    }

    /// It lacks the GPUs of init containers.
    pub fn learn_from_list(&mut self, listed: &[ListedPod]) {
        self.learn(|pod| assignments_in(listed, pod).to_vec());
    }

    fn learn(&mut self, assignments_of: impl Fn(&Pod) -> Vec<Assignment>) {
        for (uid, pod) in &self.pods {
            // One that is deleted before it is admitted never gets its devices.
            let may_get_devices = !is_admitted(pod) && pod.metadata.deletion_timestamp.is_none();
            if !self.is_unknown(pod) || may_get_devices {
                continue;
            }
            let assignments = assignments_of(pod);
            if assignments.is_empty() {
                self.missed.insert(uid.clone());
            } else {
                self.known.insert(uid.clone(), assignments);
            }
        }
        self.forget_what_is_over();
    }

    pub fn allocations(&self) -> Allocations {
        let mut all = BTreeSet::new();
        let mut is_complete = true;
        let mut summaries = HashMap::new();
        for (uid, pod) in &self.pods {
            let is_unknown = self.is_unknown(pod);
            let is_unaccounted = is_unknown || self.has_unread_claims(pod) || self.may_run_gpu_init_container(pod);
            summaries.insert(uid.clone(), PodSummary { name: pod.full_name(), is_unaccounted });
            if (is_unknown && !self.missed.contains(uid)) || self.has_unread_claims(pod) {
                is_complete = false;
            }
            if !pod.has_ended() {
                let assignments = self.known.get(uid).map_or(assignments_in(&self.at_start, pod), Vec::as_slice);
                let claimed = self.claimed.get(uid).into_iter().flatten();
                all.extend(assignments.iter().chain(claimed).map(|assignment| allocation(pod, assignment)));
            }
        }
        let mut selections = Vec::from_iter(self.pods.values().filter_map(PodSelection::of));
        selections.sort_by(|a, b| a.pod.cmp(&b.pod));
        Allocations {
            selections,
            all: all.into_iter().collect(),
            is_complete,
            is_admitting: self.is_admitting(),
            pods: Some(summaries),
        }
    }

    fn is_unknown(&self, pod: &Pod) -> bool {
        if pod.has_ended() || self.known.contains_key(&uid(pod)) {
            return false;
        }
        let asks_for_gpus = self.gpu_resources.iter().any(|resource| pod.requested(resource) > 0.0);
        asks_for_gpus || !assignments_in(&self.at_start, pod).is_empty()
    }

    /// Only the checkpoint shows an init container's GPUs, and it may be unreadable.
    fn may_run_gpu_init_container(&self, pod: &Pod) -> bool {
        let mut requested = pod.init_containers().flat_map(|container| container.resources.requests.keys());
        !pod.has_ended() && requested.any(|name| self.gpu_resources.contains(name.as_str()))
    }

    fn forget_what_is_over(&mut self) {
        let is_live = |uid: &String| self.pods.get(uid).is_some_and(|pod| !pod.has_ended());
        self.known.retain(|uid, _| is_live(uid));
        self.claimed.retain(|uid, _| is_live(uid));
        self.missed.retain(is_live);
        // A later pod of the same name must not be taken for one of these.
        if !self.has_unknown_pods() {
            self.at_start.clear();
        }
    }
}
