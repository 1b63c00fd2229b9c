//! Whether a GPU or a slice can be offered. The first reason against it is the one that people see.

use std::collections::BTreeSet;

use super::NodeState;
use crate::api::dra::is_claimed;
use crate::gpu::{Fabric, ResourceName};
use crate::node::device::Device;
use crate::node::unavailable::Unavailable;

impl NodeState {
    /// The device must have its allocations already.
    pub(super) fn why_unavailable(&self, device: &Device, mislabelled: &BTreeSet<ResourceName>) -> Option<Unavailable> {
        let is_mislabelled = device.resource.as_ref().is_ok_and(|resource| mislabelled.contains(resource));
        self.cordoned(device)
            .or_else(|| not_advertised(device))
            .or_else(|| self.faulty(device))
            .or_else(|| self.other_driver().map(Unavailable::ServedByDra))
            .or_else(|| self.unwatched(device))
            .or_else(|| self.not_ready_for_cuda(device))
            .or_else(|| self.undeliverable(device))
            .or_else(|| self.awaits_cap(device))
            .or_else(|| self.unclaimable(device))
            .or_else(|| held_under_earlier_settings(device))
            .or_else(|| self.switching())
            .or_else(|| is_mislabelled.then_some(Unavailable::Mislabelled))
    }

    /// A claim is prepared only once, so its container must get all that it needs then.
    pub(super) fn why_unpreparable(&self, device: &Device) -> Option<Unavailable> {
        let of_driver = match self.cordoned(device) {
            // It is closed and so not watched, and the delivery from before still serves a pod that is on its way.
            Some(Unavailable::Cordoned { .. }) => {
                match self.delivery.as_ref().filter(|one| one.epoch == self.saved.epoch) {
                    Some(delivery) => delivery.obstacle.clone().map(Unavailable::Undeliverable),
                    None => Some(Unavailable::NoDriver),
                }
            }
            pause => pause
                .or_else(|| self.unwatched(device))
                .or_else(|| self.not_ready_for_cuda(device))
                .or_else(|| self.undeliverable(device))
                .or_else(|| self.awaits_cap(device)),
        };
        self.faulty(device).or(of_driver).or_else(|| self.allocations.pods.is_none().then_some(Unavailable::NotChecked))
    }

    /// For the commands that a remedy names.
    fn node_name(&self) -> &str {
        self.config.options.node_name.as_deref().unwrap_or("NODE")
    }

    fn cordoned(&self, device: &Device) -> Option<Unavailable> {
        let uncordon = |which: &str| format!("gpuslot uncordon {} {which}", self.node_name());
        let uuid = device.gpu.uuid.as_str();
        if let Some(cordon) = &self.saved.spec.cordon_all {
            return Some(Unavailable::Cordoned { cordon: cordon.clone(), uncordon: uncordon("--all") });
        }
        if let Some(cordon) = self.saved.spec.cordons.get(uuid) {
            return Some(Unavailable::Cordoned { cordon: cordon.clone(), uncordon: uncordon(uuid) });
        }
        self.saved.pause.clone().map(|label| Unavailable::Paused { label })
    }

    pub(super) fn faulty(&self, device: &Device) -> Option<Unavailable> {
        let instance = device.slice.as_ref().and_then(|slice| slice.gpu_instance);
        let fault = self.saved.records.fault(&device.gpu.uuid).filter(|fault| fault.concerns(instance))?;
        if fault.is_only_missing
            && let Some(cause) = self.missing_file(device)
        {
            return Some(cause);
        }
        Some(Unavailable::Faulty {
            cause: fault.cause.clone(),
            advice: fault.advice(self.node_name(), &device.gpu.uuid),
        })
    }

    fn unwatched(&self, device: &Device) -> Option<Unavailable> {
        if let Some(failure) = self.observed.failure(&device.gpu) {
            Some(Unavailable::Stuck(failure))
        } else if self.observed.watched.contains(&device.gpu.uuid) {
            None
        } else if self.driver.watch().is_some() {
            Some(Unavailable::NotChecked)
        } else {
            Some(Unavailable::NoDriver)
        }
    }

    fn not_ready_for_cuda(&self, device: &Device) -> Option<Unavailable> {
        if let Some(error) = &device.gpu.mig_error {
            return Some(Unavailable::MigModeUnknown { error: error.clone() });
        }
        match *self.observed.fabrics.get(&device.gpu.uuid)? {
            Fabric::Ready => None,
            Fabric::Joining => Some(Unavailable::FabricJoining),
            Fabric::Failed(code) => Some(Unavailable::FabricFailed { code }),
        }
    }

    fn undeliverable(&self, device: &Device) -> Option<Unavailable> {
        let lacks_capabilities = device.slice.as_ref().is_some_and(|slice| slice.capability_files.is_empty());
        if device.gpu.minor.is_none() || lacks_capabilities {
            return Some(Unavailable::FilesUnknown);
        }
        let Some(delivery) =
            self.current_delivery().filter(|delivery| delivery.toolkit_ids.contains_key(device.uuid()))
        else {
            return Some(Unavailable::NotChecked);
        };
        self.missing_file(device).or_else(|| delivery.obstacle.clone().map(Unavailable::Undeliverable))
    }

    fn missing_file(&self, device: &Device) -> Option<Unavailable> {
        let missing = &self.current_delivery()?.missing_files;
        device.files().into_iter().find(|file| missing.contains(file)).map(Unavailable::FileMissing)
    }
}

fn not_advertised(device: &Device) -> Option<Unavailable> {
    device.resource.as_ref().err().copied().map(Unavailable::NotAdvertised)
}

fn held_under_earlier_settings(device: &Device) -> Option<Unavailable> {
    for allocation in &device.allocations {
        // The scheduler books a claim by the device's name alone.
        let is_booked = is_claimed(&allocation.resource)
            && device.class().is_some()
            && (allocation.share.is_none() || device.memory_for_claims().is_some());
        if is_booked && allocation.device.uuid == *device.uuid() {
            continue;
        }
        let has_same_name = device.resource.as_ref().is_ok_and(|resource| **resource == allocation.resource);
        let has_same_form = allocation.device.replica.is_some() == device.replicas().is_some();
        if !has_same_name || !has_same_form || allocation.device.uuid != *device.uuid() {
            return Some(Unavailable::HeldUnderEarlierSettings { resource: allocation.resource.clone() });
        }
    }
    None
}
