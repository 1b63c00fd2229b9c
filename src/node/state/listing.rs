//! From the node's state to what kubelet and the scheduler are told.

use super::NodeState;
use crate::api::dra::is_claimed;
use crate::api::gpu_node::Phase;
use crate::node::allocations::Allocation;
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

    /// Whether some device is going, and the node must be looked at again soon.
    pub fn is_withdrawing(&self) -> bool {
        self.withdrawal.is_waiting()
    }

    /// The most that the Node may show, of the names that are surely ours.
    pub fn counts(&self) -> Counts {
        let mut counts = self.withdrawal.counts();
        counts.retain(|resource, _| match &self.registration {
            Some(Registration::Registered) => true,
            Some(Registration::StoodDown(other)) => !other.may_serve(resource),
            Some(Registration::Failed(_)) | None => false,
        });
        counts
    }

    fn wanted_listing(&self) -> Listing {
        let phase = self.phase();
        let mut devices = self.layout(phase).devices;
        if self.is_leaving || phase == Phase::StandingDown {
            for device in &mut devices {
                device.standing = Standing::Withheld;
            }
        }
        Listing {
            devices,
            held: if phase == Phase::Starting { Vec::new() } else { self.held() },
            links: self.observed.inventory.links.clone(),
            container_config: self.container_config(),
        }
    }

    /// The allocations that are ours to keep alive. Another plugin may serve an excluded GPU under a name of its own.
    fn held(&self) -> Vec<Allocation> {
        let options = &self.config.options;
        let is_ours = |allocation: &&Allocation| {
            let gpu = self.saved.gpus.iter().find(|gpu| gpu.has(&allocation.device.uuid));
            gpu.is_some_and(|gpu| !options.excludes(gpu) || options.could_name(&allocation.resource))
        };
        self.allocations.all.iter().filter(is_ours).filter(|held| !is_claimed(&held.resource)).cloned().collect()
    }

    fn container_config(&self) -> ContainerConfig {
        ContainerConfig {
            settings: self.config.settings.clone().unwrap_or_default(),
            cuda_visible_devices: self.config.options.cuda_visible_devices,
            delivery: self.delivery.clone().unwrap_or_default(),
            run_folder: self.run_folder.clone(),
            caps: self.caps.clone(),
        }
    }
}
