//! A GPU or a slice: how it is advertised, and whether it can be had.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::allocations::Allocation;
use super::caps::Cap;
use super::unavailable::{NotAdvertised, Unavailable};
use crate::api::dra::Class;
use crate::api::gpu_node::{Holder, State, StrayProcess};
use crate::gpu::{Card, DeviceId, DeviceIndex, Gpu, Mib, ResourceName, Slice, Uuid};

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// The GPU that it is, or is a slice of.
    pub gpu: Gpu,
    pub slice: Option<Slice>,
    pub resource: Result<ResourceName, NotAdvertised>,
    pub sharing: Sharing,
    pub unavailable: Option<Unavailable>,
    /// Also where `unavailable` gives another reason, such as a cordon.
    pub fault: Option<Unavailable>,
    /// Why a claim that has it must not be prepared now. A cordon is no such reason.
    pub obstacle: Option<Unavailable>,
    /// Also those of a device that overlaps it.
    pub allocations: Vec<Allocation>,
    /// Those of the allocations, as others may be told of them.
    pub holders: BTreeSet<Holder>,
    /// While it is held, only those that were there before its holder.
    pub strays: Vec<StrayProcess>,
    /// When the remembered fault of its GPU began.
    pub fault_since: Option<Timestamp>,
    pub standing: Standing,
}

/// How gladly a device is handed out. The first is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Offered,
    /// It has a stray process, and such GPUs are only reported.
    LastResort,
    /// It no longer counts for the scheduler, and is still there for a pod that is on its way.
    Going,
    /// It would harm a task, and kubelet is not told until the scheduler has been.
    Failing,
    Withheld,
}

impl Standing {
    /// Whether kubelet is told that the device is healthy.
    pub fn is_healthy(self) -> bool {
        self != Self::Withheld
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sharing {
    Whole,
    /// Time-sliced. `unshared_resource` is the name that it would have as a whole.
    Replicas {
        count: u32,
        unshared_resource: ResourceName,
    },
    /// Cut into equal parts of its memory. Kubelet knows each as a replica.
    Shares {
        count: u32,
        size: Mib,
    },
    /// Claims may take any part of this much memory, or all of it.
    ByMemory {
        usable: Mib,
    },
}

impl Device {
    /// Whole, free and available.
    pub fn new(gpu: &Gpu, slice: Option<&Slice>, resource: Result<ResourceName, NotAdvertised>) -> Self {
        Self {
            gpu: gpu.clone(),
            slice: slice.cloned(),
            resource,
            sharing: Sharing::Whole,
            unavailable: None,
            fault: None,
            obstacle: None,
            allocations: Vec::new(),
            holders: BTreeSet::new(),
            strays: Vec::new(),
            fault_since: None,
            standing: Standing::Offered,
        }
    }

    pub fn uuid(&self) -> &Uuid {
        self.gpu.uuid_of(self.slice.as_ref())
    }

    pub fn index(&self) -> DeviceIndex {
        self.gpu.index_of(self.slice.as_ref())
    }

    pub fn card(&self) -> Card {
        self.gpu.card(self.slice.as_ref())
    }

    pub fn files(&self) -> Vec<String> {
        self.gpu.files_of(self.slice.as_ref())
    }

    pub fn has_resource(&self, resource: &ResourceName) -> bool {
        self.resource.as_ref() == Ok(resource)
    }

    /// Its resource name before time-slicing gave it another.
    pub fn unshared_resource(&self) -> Option<&ResourceName> {
        match &self.sharing {
            Sharing::Whole | Sharing::Shares { .. } | Sharing::ByMemory { .. } => self.resource.as_ref().ok(),
            Sharing::Replicas { unshared_resource, .. } => Some(unshared_resource),
        }
    }

    pub fn replicas(&self) -> Option<u32> {
        match self.sharing {
            Sharing::Whole | Sharing::ByMemory { .. } => None,
            Sharing::Replicas { count, .. } | Sharing::Shares { count, .. } => Some(count),
        }
    }

    /// The limit on each of its holders, if it is cut into shares.
    pub fn cap(&self) -> Option<Cap> {
        match self.sharing {
            Sharing::Shares { size, .. } => Some(Cap { gpu: self.gpu.uuid.clone(), size }),
            Sharing::Whole | Sharing::Replicas { .. } | Sharing::ByMemory { .. } => None,
        }
    }

    /// The most that a holder of a share can have, in either mode.
    pub fn largest_cap(&self) -> Option<Cap> {
        self.cap().or_else(|| Some(Cap { gpu: self.gpu.uuid.clone(), size: self.memory_for_claims()? }))
    }

    /// `None` unless claims may share it.
    pub fn memory_for_claims(&self) -> Option<Mib> {
        match self.sharing {
            Sharing::ByMemory { usable } => Some(usable),
            Sharing::Whole | Sharing::Replicas { .. } | Sharing::Shares { .. } => None,
        }
    }

    /// `None` unless it is offered to claims.
    pub fn class(&self) -> Option<Class> {
        Class::of_resource(self.resource.as_ref().ok()?)
    }

    /// How many of its IDs are held.
    pub fn held_count(&self) -> u32 {
        BTreeSet::from_iter(self.allocations.iter().map(|allocation| &allocation.device)).len() as u32
    }

    /// How many containers can hold it at once.
    pub fn capacity(&self) -> u32 {
        self.replicas().unwrap_or(1)
    }

    /// What kubelet knows it by.
    pub fn ids(&self) -> Vec<DeviceId> {
        let id = |replica| DeviceId { uuid: self.uuid().clone(), replica };
        match self.replicas() {
            Some(count) => (0..count).map(|replica| id(Some(replica))).collect(),
            None => vec![id(None)],
        }
    }

    pub fn has_id(&self, id: &DeviceId) -> bool {
        let has_replica = match (id.replica, self.replicas()) {
            (None, None) => true,
            (Some(replica), Some(count)) => replica < count,
            _ => false,
        };
        has_replica && id.uuid == *self.uuid()
    }

    /// After a change of MIG strategy, the holder of a whole GPU holds each slice, and that of a slice the whole.
    pub fn overlaps(&self, uuid: &Uuid) -> bool {
        match &self.slice {
            _ if *uuid == self.gpu.uuid => true,
            Some(slice) => slice.uuid == *uuid,
            None => self.gpu.has(uuid),
        }
    }

    /// Why a pod must not get it, even if kubelet has chosen it.
    pub fn harm(&self) -> Option<&Unavailable> {
        self.fault.as_ref().or(self.unavailable.as_ref().filter(|cause| cause.refuses_allocation()))
    }

    pub fn state(&self) -> State {
        match &self.unavailable {
            Some(unavailable) => unavailable.state(),
            None if !self.allocations.is_empty() => State::Allocated,
            None if !self.strays.is_empty() => State::Occupied,
            None => State::Free,
        }
    }
}
