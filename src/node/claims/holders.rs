//! Which of a pod's containers has which of our devices by its claims.

use std::hash::Hasher;

use fnv::FnvHasher;
use kube::ResourceExt;

use crate::api::dra::{Class, DRIVER, NVIDIA_DRIVER};
use crate::gpu::{Assignment, DeviceId, Mib, Uuid};
use crate::k8s::dra::{AllocatedDevice, ResourceClaim};
use crate::k8s::pod::{Container, Pod};
use crate::k8s::quantity;
use crate::node::device::Device;

const BYTES_PER_MIB: f64 = (1 << 20) as f64;

pub struct PodClaims<'a> {
    pub pod: &'a Pod,
    /// Those of the pod's, of any driver.
    pub claims: &'a [ResourceClaim],
    /// The node's.
    pub devices: &'a [Device],
}

/// One of our devices in one claim.
pub(super) struct Claimed<'a> {
    pub claim_uid: &'a str,
    /// Its claim was made of a template, so no other pod has it.
    pub is_pods_own: bool,
    pub result: &'a AllocatedDevice,
    /// A share has a replica, which is its own.
    pub id: DeviceId,
    pub share: Option<Mib>,
    /// Those that name it.
    pub containers: Vec<&'a Container>,
}

impl<'a> PodClaims<'a> {
    /// A device that no container names is held all the same, by the pod.
    pub fn assignments(&self) -> Vec<Assignment> {
        let mut assignments = Vec::new();
        for claimed in self.claimed().iter().filter(|claimed| !claimed.result.admin_access) {
            let class = Class::of_device(&claimed.id.uuid, claimed.share.is_some());
            let keepers = self.keepers(&claimed.containers);
            let names = keepers.iter().map(|container| container.name.clone());
            for container in names.chain(keepers.is_empty().then(String::new)) {
                let (device, resource) = (claimed.id.clone(), class.resource().to_string());
                assignments.push(Assignment { device, resource, container, share: claimed.share });
            }
        }
        assignments
    }

    /// A device that an init container hands on counts for the containers that keep it.
    pub(super) fn keepers(&self, containers: &[&'a Container]) -> Vec<&'a Container> {
        let is_init = |container: &Container| self.pod.init_containers().any(|init| init.name == container.name);
        let lasting = Vec::from_iter(containers.iter().copied().filter(|container| !is_init(container)));
        if lasting.is_empty() { containers.to_vec() } else { lasting }
    }

    pub(super) fn claimed(&self) -> Vec<Claimed<'a>> {
        let mut all = Vec::new();
        for claim in self.claims {
            let claim_uid = claim.metadata.uid.as_deref().unwrap_or_default();
            let mut made = self.pod.status.resource_claim_statuses.iter();
            let is_pods_own = made.any(|made| made.resource_claim_name == claim.metadata.name);
            for result in claim.devices().iter().filter(|result| result.driver == DRIVER) {
                let uuid = Uuid::in_any_case(&result.device);
                let share = self.share_of(&uuid, result);
                let id = DeviceId { uuid, replica: share.map(|_| replica_for(claim_uid, result.request())) };
                all.push(Claimed {
                    claim_uid,
                    is_pods_own,
                    result,
                    id,
                    share,
                    containers: self.containers_with(claim, result),
                });
            }
        }
        all
    }

    /// A claim for a whole GPU that can be shared has consumed all of it.
    fn share_of(&self, uuid: &Uuid, result: &AllocatedDevice) -> Option<Mib> {
        let bytes = quantity(result.consumed_capacity.get(&format!("{NVIDIA_DRIVER}/memory"))?)?;
        let size = Mib((bytes / BYTES_PER_MIB) as u64);
        let usable = self.devices.iter().find(|device| device.uuid() == uuid)?.gpu.usable_memory()?;
        (size < usable).then_some(size)
    }

    fn containers_with(&self, claim: &ResourceClaim, result: &AllocatedDevice) -> Vec<&'a Container> {
        let pod = self.pod;
        let has_it = |container: &&Container| {
            container.resources.claims.iter().any(|named| {
                let is_this_claim = pod.claims().any(|(name, object)| name == named.name && object == claim.name_any());
                is_this_claim
                    && named.request.as_ref().is_none_or(|request| request.is_empty() || request == result.request())
            })
        };
        pod.spec.init_containers.iter().chain(&pod.spec.containers).filter(has_it).collect()
    }
}

fn replica_for(claim_uid: &str, request: &str) -> u32 {
    let mut hasher = FnvHasher::default();
    hasher.write(claim_uid.as_bytes());
    hasher.write(request.as_bytes());
    hasher.finish() as u32
}
