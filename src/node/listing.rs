//! What kubelet is told of the node's devices, and how many of them the scheduler may count on.

use std::collections::{BTreeMap, BTreeSet};

use super::allocations::Allocation;
use super::device::{Device, Standing};
use super::edits::ContainerConfig;
use super::offer::Offer;
use super::unavailable::Unavailable;
use crate::gpu::{DeviceId, Links, ResourceName};

/// Counts of devices, as a Node's `allocatable` has them. Each replica counts, held or not.
pub type Counts = BTreeMap<ResourceName, u32>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// In PCI order.
    pub devices: Vec<Device>,
    /// What live pods hold of the node's GPUs, also under names and IDs that `devices` no longer have.
    pub held: Vec<Allocation>,
    pub links: Links,
    pub container_config: ContainerConfig,
}

/// One item of kubelet's list.
#[derive(Debug, PartialEq)]
pub struct Entry {
    pub id: DeviceId,
    pub is_healthy: bool,
    pub numa: Option<u32>,
}

impl Listing {
    /// The names that are registered with kubelet. Without its name, a holder could never restart a container.
    pub fn resources(&self) -> BTreeSet<ResourceName> {
        let for_limits = self.devices.iter().filter(|device| device.class().is_none());
        let advertised = for_limits.filter_map(|device| device.resource.clone().ok());
        advertised.chain(self.held.iter().filter_map(|allocation| allocation.resource.parse().ok())).collect()
    }

    /// Whether its devices go to claims, and not through the device plugin.
    pub fn is_for_claims(&self) -> bool {
        self.devices.iter().any(|device| device.class().is_some())
    }

    /// A device that is out, or that only earlier settings had, is healthy only for its holder to be admitted again.
    pub fn entries(&self, resource: &ResourceName, is_readmitting: bool) -> Vec<Entry> {
        let held = self.held.iter().filter(|allocation| allocation.resource == **resource);
        let mut held: BTreeSet<_> = held.map(|allocation| &allocation.device).collect();
        let mut entries = Vec::new();
        for device in self.offer(resource).devices {
            for id in device.ids() {
                let is_held = held.remove(&id);
                let is_healthy = device.standing.is_healthy() || (is_held && is_readmitting);
                entries.push(Entry { id, is_healthy, numa: device.gpu.numa });
            }
        }
        entries.extend(held.into_iter().map(|id| Entry { id: id.clone(), is_healthy: is_readmitting, numa: None }));
        entries
    }

    /// It has no devices if the name is not advertised.
    pub fn offer(&self, resource: &ResourceName) -> Offer<'_> {
        Offer {
            devices: self.devices.iter().filter(|device| device.has_resource(resource)).collect(),
            links: &self.links,
            config: &self.container_config,
        }
    }

    /// Devices that are going do not count.
    pub fn counts(&self) -> Counts {
        let mut counts: Counts = self.resources().into_iter().map(|resource| (resource, 0)).collect();
        for device in self.devices.iter().filter(|device| device.standing < Standing::Going) {
            if let Some(count) = device.resource.as_ref().ok().and_then(|resource| counts.get_mut(resource)) {
                *count += device.capacity();
            }
        }
        counts
    }

    /// This listing with the devices that `wanted` takes away marked as going. A device that would harm a task is
    /// withheld at once. If none is left going, `wanted` can replace this listing now.
    pub fn on_the_way_to(&self, wanted: &Self) -> Self {
        // The scheduler cannot tell an old ID from a new one, so it must send no pod at all while they change.
        let changes_ids = self.loses_ids_in(wanted);
        let mut interim = Self { held: wanted.held.clone(), ..self.clone() };
        for device in interim.devices.iter_mut().filter(|device| device.standing.is_healthy()) {
            let next = wanted.same_as(device);
            if let Some(harm) = wanted.harm_of(device) {
                device.unavailable = Some(harm.clone());
                device.standing = Standing::Withheld;
            } else if let Some(next) = next.filter(|next| next.standing.is_healthy() && !changes_ids) {
                device.standing = next.standing;
            } else {
                device.standing = Standing::Going;
            }
        }
        interim
    }

    /// If so, a refusal would come before the scheduler knows that there are fewer devices.
    pub fn has_failing(&self) -> bool {
        self.devices.iter().any(|device| device.standing == Standing::Failing)
    }

    pub fn going_count(&self) -> usize {
        self.devices.iter().filter(|device| device.standing == Standing::Going).count()
    }

    /// Whether some healthy device has another resource name or other IDs in `wanted`, or is not there.
    pub fn loses_ids_in(&self, wanted: &Self) -> bool {
        self.devices.iter().any(|device| device.standing.is_healthy() && wanted.same_as(device).is_none())
    }

    fn same_as(&self, other: &Device) -> Option<&Device> {
        self.devices.iter().find(|device| {
            device.uuid() == other.uuid() && device.resource == other.resource && device.replicas() == other.replicas()
        })
    }

    /// Why a task must not get the device of an earlier listing, even if its pod is on the way.
    pub fn harm_of(&self, earlier: &Device) -> Option<&Unavailable> {
        let device = self.devices.iter().find(|device| device.uuid() == earlier.uuid())?;
        match device.harm()? {
            // Kubelet books it rightly under the IDs that it was given by.
            Unavailable::HeldUnderEarlierSettings { .. } if self.same_as(earlier).is_none() => None,
            // New settings may be the cause, and until kubelet is told, tasks are served by the old ones.
            Unavailable::Undeliverable(_) => None,
            cause => Some(cause),
        }
    }
}
