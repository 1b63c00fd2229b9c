//! A GPU's state as a new pod would find it. The plugin knows only the GPU, and a dead one leaves its last status behind.

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::matching::Types;
use crate::api::gpu_node::{GpuNodeStatus, GpuStatus, Phase, State};
use crate::cli::installation::Installation;
use crate::cli::reports::{Doubt, doubt};
use crate::gpu::DEFAULT_RESOURCE;
use crate::k8s::node::Node;
use crate::k8s::taints::{toleration_of, untolerated};

/// No namespace has this name, so only a rule for every namespace matches it.
const ANY_NAMESPACE: &str = "?";

/// A pod that asks for a GPU, and tolerates only what admission adds.
pub struct NewPod<'a> {
    from_rules: Vec<Toleration>,
    /// It may ask for any of these.
    declared_types: Types<'a>,
}

impl<'a> NewPod<'a> {
    pub fn new(installation: &'a Installation, namespace: Option<&str>) -> Self {
        let rules = installation.policy.matched_rules(namespace.unwrap_or(ANY_NAMESPACE), |_| None);
        let declared = Vec::from_iter(installation.policy.type_names().cloned());
        Self {
            from_rules: rules.tolerations.iter().map(|toleration| toleration.value.clone()).collect(),
            declared_types: Types::new(&declared, installation),
        }
    }

    /// Afterwards only a GPU or a share that it could have is free.
    pub fn correct(&self, status: &mut GpuNodeStatus, node: Option<&Node>) {
        for gpu in status.gpus.iter_mut().filter(|gpu| matches!(gpu.state, State::Free | State::Allocated)) {
            let Some((state, reason)) = self.hindrance(gpu, status.phase, node) else {
                continue;
            };
            if gpu.state == State::Free || state == State::Unknown {
                gpu.state = state;
            }
            gpu.reason = Some(reason);
            gpu.free_replicas = gpu.free_replicas.and(Some(0));
        }
    }

    fn hindrance(&self, gpu: &GpuStatus, phase: Phase, node: Option<&Node>) -> Option<(State, String)> {
        if let Some(doubt) = doubt(gpu, phase, node) {
            let is_drained = matches!(doubt, Doubt::NodeUnschedulable | Doubt::NodeInTrouble(_));
            return Some((if is_drained { State::Drained } else { State::Unknown }, doubt.to_string()));
        }
        let node = node.filter(|node| gpu.free_devices() > 0 && !node.spec.taints.is_empty())?;
        let mut tolerations = self.from_rules.clone();
        tolerations.extend(gpu.resource.as_deref().into_iter().chain([DEFAULT_RESOURCE]).map(toleration_of));
        tolerations.extend(self.declared_types.tolerations_for(gpu, node));
        let taint = untolerated(&node.spec.taints, &tolerations)?;
        Some((State::Reserved, format!("for pods that tolerate the taint {}", as_kubectl_writes(taint))))
    }
}

fn as_kubectl_writes(taint: &Taint) -> String {
    match taint.value.as_deref().unwrap_or_default() {
        "" => format!("{}:{}", taint.key, taint.effect),
        value => format!("{}={value}:{}", taint.key, taint.effect),
    }
}
