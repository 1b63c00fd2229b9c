//! The node's pods that may hold GPUs, as far as their usage depends on them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::dra::is_claimed;
use crate::gpu::{DeviceId, Share};
use crate::k8s::pod::{Container, Pod};
use crate::k8s::workflow::Origin;
use crate::node::allocations::{Allocation, Allocations};

/// By the pod's UID, or by `<namespace>/<name>` without the API server. A pod that is not here has gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census(pub(super) BTreeMap<String, PodFacts>);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PodFacts {
    pub uid: Option<String>,
    pub namespace: String,
    pub name: String,
    pub origin: Origin,
    pub admitted: Option<Timestamp>,
    pub has_ended: bool,
    /// In the order in which they start.
    pub containers: Vec<ContainerFacts>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ContainerFacts {
    pub name: String,
    /// It ends before the next container starts.
    pub is_init: bool,
    pub share: Option<Share>,
    /// The runtime's IDs of its present run and of the one before.
    pub ids: BTreeSet<String>,
    /// Of its latest run that has ended.
    pub exit_code: Option<i32>,
    /// Absent while it runs or waits.
    pub finished: Option<Timestamp>,
    /// As kubelet lists them. That leaves out a pod that was gone before kubelet could be asked.
    pub devices: BTreeSet<DeviceId>,
}

impl Census {
    pub fn of_pods<'a>(pods: impl Iterator<Item = &'a Pod>, allocations: &Allocations) -> Self {
        let facts = pods.filter(|pod| asks_for_devices(pod)).filter_map(|pod| Some((pod.uid()?, PodFacts::of(pod))));
        let mut census = Self(facts.collect());
        // A claim counts only once it has been prepared, which its booking tells.
        for allocation in allocations.all.iter().filter(|allocation| !is_claimed(&allocation.resource)) {
            if let Some(pod) = allocation.pod_uid.as_ref().and_then(|uid| census.0.get_mut(uid)) {
                pod.add(allocation);
            }
        }
        census
    }

    /// From kubelet's list alone.
    pub fn of_allocations(allocations: &Allocations) -> Self {
        let mut census = Self::default();
        for allocation in &allocations.all {
            let (namespace, name) = (allocation.holder.namespace.clone(), allocation.holder.pod.clone());
            let key = format!("{namespace}/{name}");
            census.0.entry(key).or_insert(PodFacts { namespace, name, ..PodFacts::default() }).add(allocation);
        }
        census
    }
}

/// Under any name, since a pod may have its GPUs from an earlier plugin.
fn asks_for_devices(pod: &Pod) -> bool {
    let containers = pod.spec.init_containers.iter().chain(&pod.spec.containers);
    let mut resources = containers.flat_map(|container| container.resources.requests.keys());
    resources.any(|resource| resource.contains('/')) || !pod.spec.resource_claims.is_empty()
}

impl PodFacts {
    fn of(pod: &Pod) -> Self {
        let containers = pod.spec.init_containers.iter().chain(&pod.spec.containers);
        Self {
            uid: pod.uid(),
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            origin: Origin::of(pod.labels()),
            admitted: pod.status.start_time.as_ref().and_then(|time| time.parse().ok()),
            has_ended: pod.has_ended(),
            containers: containers.map(|container| ContainerFacts::of(container, pod)).collect(),
        }
    }

    fn add(&mut self, allocation: &Allocation) {
        let name = &allocation.holder.container;
        let container = match self.containers.iter().position(|container| container.name == *name) {
            Some(position) => &mut self.containers[position],
            None => self.containers.push_mut(ContainerFacts { name: name.clone(), ..ContainerFacts::default() }),
        };
        container.devices.insert(allocation.device.clone());
    }

    /// When the last of its containers ended, if all have run and ended.
    pub fn finished(&self) -> Option<Timestamp> {
        self.containers.iter().map(|container| container.finished).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

impl ContainerFacts {
    fn of(container: &Container, pod: &Pod) -> Self {
        let mut statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        let status = statuses.find(|status| status.name == container.name).cloned().unwrap_or_default();
        let (ended, ended_before) = (status.state.terminated, status.last_state.terminated);
        let ids = status.container_id.iter().chain(ended_before.iter().flat_map(|earlier| &earlier.container_id));
        // A LimitRange may put a zero in every container of its namespace.
        let mut asked = container.resources.requests.iter().filter(|(_, count)| *count != "0");
        Self {
            name: container.name.clone(),
            is_init: pod.init_containers().any(|init| init.name == container.name),
            share: asked.find_map(|(name, _)| Share::of_resource(name)),
            ids: ids.filter_map(|id| Some(id.split_once("://")?.1.into())).collect(),
            exit_code: ended.as_ref().or(ended_before.as_ref()).map(|termination| termination.exit_code),
            finished: ended.and_then(|termination| termination.finished_at),
            devices: BTreeSet::new(),
        }
    }

    /// When an init container ended well, and so for good.
    pub fn handed_on(&self) -> Option<Timestamp> {
        self.finished.filter(|_| self.is_init && self.exit_code == Some(0))
    }
}
