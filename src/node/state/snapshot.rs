//! From the node's state to its snapshot.

use super::NodeState;
use super::driver::Driver;
use crate::api::gpu_node::Phase;
use crate::k8s::Labels;
use crate::node::config::{OccupancyMode, Settings};
use crate::node::device::{Device, Standing};
use crate::node::labels::{Labelling, NodeLabels, nvidia};
use crate::node::layout::Layout;
use crate::node::registration::Registration;
use crate::node::snapshot::{Figures, Snapshot};

impl NodeState {
    pub fn snapshot(&self) -> Snapshot {
        let phase = self.phase();
        let Layout { devices, mut problems } = self.layout(phase);
        problems.extend(self.problems(phase));
        let listing = self.withdrawal.listing().clone();
        let has_met_kubelet = matches!(self.registration, Some(Registration::Registered | Registration::StoodDown(_)));
        Snapshot {
            phase,
            is_ready: phase != Phase::Starting && (has_met_kubelet || listing.resources().is_empty()),
            driver_version: self.observed.inventory.driver_version.clone(),
            labelling: self.labelling(phase, &devices),
            devices,
            problems,
            listing,
            is_admitting: self.allocations.is_admitting,
        }
    }

    /// The devices with their holders and their health.
    pub(super) fn layout(&self, phase: Phase) -> Layout {
        let Some(settings) = self.config.settings.as_ref().filter(|_| phase != Phase::Starting) else {
            return Layout::default();
        };
        let mut layout = Layout::new(&self.saved.gpus, &self.config.options, settings);
        for device in &mut layout.devices {
            self.add_condition(device);
        }
        layout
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
    fn add_condition(&self, device: &mut Device) {
        let overlapping = self.allocations.all.iter().filter(|allocation| device.overlaps(&allocation.device.uuid));
        device.allocations = overlapping.cloned().collect();
        if device.allocations.is_empty() {
            device.strays = self.occupancy.strays(device.uuid());
        }
        device.fault_since = self.saved.records.fault(&device.gpu.uuid).map(|fault| fault.since);
        device.unavailable = self.why_unavailable(device);
        device.standing = self.standing(device);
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

    fn labelling(&self, phase: Phase, devices: &[Device]) -> Labelling {
        // Kubelet would refuse a pod that was placed by the labels as they are.
        if self.withdrawal.is_waiting() {
            return Labelling::Keep;
        }
        match (phase, &self.registration, &self.config.settings) {
            // Another copy of gpuslot writes the same keys, and would put back what we removed.
            (Phase::StandingDown, Some(Registration::StoodDown(other)), _) if !other.is_gpuslot() => {
                Labelling::StandDown
            }
            (Phase::Serving | Phase::NoGpus, _, Some(settings)) => {
                let nvidia = self.nvidia_labels(settings, devices);
                let has_run = self.run_folder.is_some();
                Labelling::Set(NodeLabels::new(&self.saved.gpus, devices, &self.config.options, has_run, nvidia))
            }
            _ => Labelling::Keep,
        }
    }

    fn nvidia_labels(&self, settings: &Settings, devices: &[Device]) -> Labels {
        if !self.config.options.nvidia_labels {
            return Labels::new();
        }
        nvidia::labels(&nvidia::Facts {
            gpus: &self.saved.gpus,
            devices,
            inventory: &self.observed.inventory,
            host: &self.host,
            default_resource: &self.config.options.resource_name,
            mig_strategy: settings.mig_strategy,
        })
    }
}
