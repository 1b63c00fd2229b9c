//! From the node's state to its labels.

use super::NodeState;
use crate::api::gpu_node::Phase;
use crate::api::pool::pool_label;
use crate::k8s::Labels;
use crate::node::config::Settings;
use crate::node::device::Device;
use crate::node::labels::{self, Labelling, NodeLabels, nvidia};
use crate::node::problem::Problem;
use crate::node::registration::Registration;

impl NodeState {
    pub(super) fn labelling(&self, phase: Phase, devices: &[Device]) -> Labelling {
        // A pod that is on its way, or that we have not heard of yet, may depend on the labels as they are.
        let awaits_pods = !devices.is_empty() && self.allocations.pods.is_none();
        if self.withdrawal.is_waiting() || awaits_pods {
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

    /// For each resource that is withheld until some pod no longer depends on its earlier label.
    pub(super) fn label_problems(&self, devices: &[Device], labelling: &Labelling) -> Vec<Problem> {
        let Some(shown) = &self.shown else {
            return Vec::new();
        };
        let mut kept = labelling.changes(&shown.node, &self.allocations.selections).kept;
        let mut problems = Vec::new();
        for resource in labels::mislabelled(devices, &shown.node) {
            if let Some(pod) = kept.remove(&pool_label(&resource)) {
                let pod = if self.config.options.hide_names { "a hidden pod".into() } else { pod };
                problems.push(Problem::LabelInUse { resource, pod });
            }
        }
        problems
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
