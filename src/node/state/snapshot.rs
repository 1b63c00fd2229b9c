//! From the node's state to its snapshot.

use std::collections::BTreeSet;

use super::NodeState;
use super::driver::Driver;
use crate::api::gpu_node::{Holder, Phase};
use crate::gpu::ResourceName;
use crate::node::allocations::Allocation;
use crate::node::config::OccupancyMode;
use crate::node::device::{Device, Standing};
use crate::node::labels;
use crate::node::layout::Layout;
use crate::node::matches::{self, Matches};
use crate::node::registration::Registration;
use crate::node::snapshot::{Figures, Snapshot};

impl NodeState {
    pub fn snapshot(&self) -> Snapshot {
        let phase = self.phase();
        let Layout { devices, mut problems } = self.layout(phase);
        problems.extend(self.problems(phase));
        let labelling = self.labelling(phase, &devices);
        problems.extend(self.label_problems(&devices, &labelling));
        let listing = self.withdrawal.listing();
        let has_met_kubelet = matches!(self.registration, Some(Registration::Registered | Registration::StoodDown(_)));
        // An unready pod stops a rollout, before it takes the GPUs of every other node too.
        let lacks_config = phase != Phase::NoGpus && self.config.settings.is_none();
        let is_served = (has_met_kubelet || listing.resources().is_empty())
            && (self.are_claims_published() || !listing.is_for_claims());
        Snapshot {
            phase,
            is_ready: phase != Phase::Starting && !lacks_config && is_served,
            mode: self.mode(),
            claims: self.saved.claims,
            node_uid: self.shown.as_ref().and_then(|shown| shown.node.metadata.uid.clone()),
            cuda_version: self.observed.inventory.cuda_version,
            driver_version: self.observed.inventory.driver_version.clone(),
            matches: self.matches(&devices),
            share_limit: self.share_limit(&devices),
            labelling,
            selections: self.allocations.selections.clone(),
            devices,
            problems,
            listing,
            late_reports: self.withdrawal.late_reports(),
            names_for_limits: self.names_for_limits(),
            are_holders_known: self.allocations.are_all_known(),
            is_admitting: self.allocations.is_admitting,
        }
    }

    /// The devices with their holders and their health.
    pub(super) fn layout(&self, phase: Phase) -> Layout {
        let Some(settings) = self.config.settings.as_ref().filter(|_| phase != Phase::Starting) else {
            return Layout::default();
        };
        let mut layout = self.bare_layout(settings);
        let mislabelled = self.shown.as_ref().map(|shown| labels::mislabelled(&layout.devices, &shown.node));
        for device in &mut layout.devices {
            self.add_condition(device, mislabelled.as_ref().unwrap_or(&BTreeSet::new()));
        }
        layout
    }

    fn matches(&self, devices: &[Device]) -> Matches {
        let (Some(settings), Some(file)) = (&self.config.settings, &self.saved.last_good_config) else {
            return Matches::new();
        };
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        matches::find(&self.saved.gpus, devices, &self.config.options, settings, &name)
    }

    pub fn figures(&self) -> Figures {
        let mut figures = Figures { xid_counts: self.observed.xid_counts.clone(), ..Figures::default() };
        for gpu in self.saved.gpus.iter().filter(|gpu| self.observed.watched.contains(&gpu.uuid)) {
            let slices = gpu.slices.iter().flatten().map(|slice| &slice.uuid);
            for uuid in slices.chain([&gpu.uuid]) {
                if let Some(usage) = self.observed.usage.get(uuid) {
                    figures.usage.insert(uuid.clone(), usage.clone());
                }
            }
        }
        figures
    }

    pub(super) fn phase(&self) -> Phase {
        let has_read_config = self.config.label.is_some();
        if !has_read_config || !self.start.are_gpus_known || self.start.awaits_run_folder {
            return Phase::Starting;
        }
        if matches!(self.registration, Some(Registration::StoodDown(_))) {
            return Phase::StandingDown;
        }
        let knows_none = self.saved.gpus.is_empty();
        let suspects_none = self.observed.unanswered.is_empty() && self.observed.stuck.is_empty();
        match &self.driver {
            Driver::Released => Phase::Released,
            Driver::Absent { .. } if knows_none && self.host.bus.is_empty() => Phase::NoGpus,
            Driver::Absent { .. } | Driver::Unknown => Phase::WaitingForDriver,
            Driver::Running(_) if knows_none && suspects_none => Phase::NoGpus,
            Driver::Running(_) => Phase::Serving,
        }
    }

    /// Adds who holds the device, and whether it can be offered.
    fn add_condition(&self, device: &mut Device, mislabelled: &BTreeSet<ResourceName>) {
        let overlapping = self.allocations.all.iter().filter(|allocation| device.overlaps(&allocation.device.uuid));
        device.allocations = overlapping.cloned().collect();
        device.holders = device.allocations.iter().map(|allocation| self.shown_holder(allocation)).collect();
        // The holder of a GPU that overlaps it may be running anything there.
        if device.allocations.iter().all(|allocation| allocation.device.uuid == *device.uuid()) {
            device.strays = self.occupancy.strays(device.uuid());
        }
        device.fault_since = self.saved.records.fault(&device.gpu.uuid).map(|fault| fault.since);
        device.unavailable = self.why_unavailable(device, mislabelled);
        device.fault = self.faulty(device);
        device.obstacle = self.saved.claims.and_then(|_| self.why_unpreparable(device));
        device.standing = self.standing(device);
    }

    fn shown_holder(&self, allocation: &Allocation) -> Holder {
        let Allocation { holder, pod_uid, .. } = allocation.clone();
        let over_share = pod_uid.clone().is_some_and(|uid| self.overruns.contains(&(uid, holder.container.clone())));
        let since = holder.since.clone();
        let named = if self.config.options.hide_names { Holder::hidden(pod_uid) } else { holder };
        Holder { since, over_share, ..named }
    }

    fn standing(&self, device: &Device) -> Standing {
        let is_occupied = !device.strays.is_empty();
        if device.unavailable.is_some() || (is_occupied && self.config.options.occupancy == OccupancyMode::Withhold) {
            Standing::Withheld
        } else if is_occupied {
            Standing::LastResort
        } else {
            Standing::Offered
        }
    }
}
