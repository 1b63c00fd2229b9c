//! What the node's state says of its shares: which caps it needs, and how tasks are kept to them.

use std::collections::BTreeSet;

use super::NodeState;
use crate::api::gpu_node::ShareLimit;
use crate::node::caps::CapNeeds;
use crate::node::config::ShareOverrun;
use crate::node::device::Device;
use crate::node::unavailable::Unavailable;

impl NodeState {
    /// `None` while no share could be offered.
    pub fn cap_needs(&self) -> Option<CapNeeds> {
        let watch = self.driver.watch().filter(|_| !self.config.options.shares.0.is_empty())?;
        let devices = self.bare_layout(self.config.settings.as_ref()?).devices;
        let watched = devices.iter().filter(|device| self.observed.watched.contains(&device.gpu.uuid));
        Some(CapNeeds {
            epoch: watch.epoch.clone(),
            nvml: watch.installation.nvml.clone(),
            hidden: watch.hidden.clone(),
            has_cdi: self.current_delivery()?.has_cdi,
            caps: Some(BTreeSet::from_iter(watched.filter_map(Device::largest_cap))).filter(|caps| !caps.is_empty())?,
        })
    }

    pub(super) fn awaits_cap(&self, device: &Device) -> Option<Unavailable> {
        device.largest_cap().filter(|cap| !self.caps.answered.contains(cap)).map(|_| Unavailable::NotChecked)
    }

    pub(super) fn share_limit(&self, devices: &[Device]) -> Option<ShareLimit> {
        devices.iter().filter_map(Device::largest_cap).any(|cap| self.caps.answered.contains(&cap)).then(|| {
            ShareLimit {
                capped: self.caps.are_in_force(),
                reason: self.caps.failure.clone(),
                evicts: self.config.options.share_overrun == ShareOverrun::Evict,
            }
        })
    }
}
