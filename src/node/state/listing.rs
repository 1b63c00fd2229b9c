//! From the node's state to what kubelet and the scheduler are told.

use super::NodeState;
use crate::node::device::Standing;
use crate::node::edits::ContainerConfig;
use crate::node::input::Now;
use crate::node::listing::{Counts, Listing};
use crate::node::registration::Registration;

impl NodeState {
    pub(super) fn advance_listing(&mut self, now: Now) {
        let wanted = self.wanted_listing();
        let shown = self.shown.as_ref().filter(|_| self.registration == Some(Registration::Registered));
        self.withdrawal.advance(wanted, shown, &self.allocations, now.instant);
    }

    /// Whether kubelet has yet to hear of some device that is going.
    pub fn is_withdrawing(&self) -> bool {
        self.withdrawal.is_waiting()
    }

    /// The most that the Node may show. Unless we are registered, its counts may be another plugin's.
    pub fn counts(&self) -> Counts {
        if self.registration == Some(Registration::Registered) { self.withdrawal.counts() } else { Counts::new() }
    }

    fn wanted_listing(&self) -> Listing {
        let mut devices = self.layout(self.phase()).devices;
        if self.is_leaving {
            for device in &mut devices {
                device.standing = Standing::Withheld;
            }
        }
        Listing { devices, links: self.observed.inventory.links.clone(), container_config: self.container_config() }
    }

    fn container_config(&self) -> ContainerConfig {
        ContainerConfig {
            settings: self.config.settings.clone().unwrap_or_default(),
            cuda_visible_devices: self.config.options.cuda_visible_devices,
            delivery: self.delivery.clone().unwrap_or_default(),
            run_folder: self.run_folder.clone(),
        }
    }
}
