//! A GPU's state as a new pod would find it. The plugin knows only the GPU, and a dead one leaves its last status behind.

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::matching::Types;
use crate::admission::policy::{MatchedRules, Rule};
use crate::api::gpu_node::{GpuNodeStatus, GpuStatus, Phase, State};
use crate::cli::installation::Installation;
use crate::cli::reports::{Doubt, doubt};
use crate::gpu::DEFAULT_RESOURCE;
use crate::k8s::node::Node;
use crate::k8s::taints::{toleration_of, untolerated};

/// A pod with no labels that asks for a GPU, and tolerates only what admission adds.
pub struct NewPod<'a> {
    from_rules: Vec<Toleration>,
    /// It may ask for any of these.
    declared_types: Types<'a>,
    /// Those of its namespace. Empty where none is given.
    rules: MatchedRules<'a>,
    allowed_types: Types<'a>,
}

impl<'a> NewPod<'a> {
    pub fn new(installation: &'a Installation, namespace: Option<&str>) -> Self {
        let Installation { policy, settings, .. } = installation;
        let admitted = namespace.filter(|name| !settings.exempts(name));
        let rules = admitted.map(|name| policy.matched_rules(name, |_| None)).unwrap_or_default();
        let from_rules = if namespace.is_some() {
            rules.tolerations.iter().map(|toleration| toleration.value.clone()).collect()
        } else {
            let for_all = policy.rules().iter().filter(|rule| !rule.tolerations.is_empty() && matches_every_pod(rule));
            for_all.flat_map(|rule| rule.tolerations.clone()).collect()
        };
        Self {
            from_rules,
            declared_types: Types::new(&Vec::from_iter(policy.type_names().cloned()), installation),
            allowed_types: Types::new(rules.allowed_types.map_or(&[], |allowed| allowed.value), installation),
            rules,
        }
    }

    /// Afterwards only a GPU, a replica or a share that it could have is free.
    pub fn correct(&self, status: &mut GpuNodeStatus, node: Option<&Node>) {
        // Kubelet may give any GPU of a resource name, so one of another type bars them all. A claim chooses.
        let not_allowed = status.gpus.iter().filter(|gpu| !self.allowed_types.include(gpu, node));
        let barred = Vec::from_iter(not_allowed.map(|gpu| gpu.resource.clone()));
        for gpu in status.gpus.iter_mut().filter(|gpu| matches!(gpu.state, State::Free | State::Allocated)) {
            let is_barred = if gpu.is_for_claims() {
                !self.allowed_types.include(gpu, node)
            } else {
                barred.contains(&gpu.resource)
            };
            let Some((state, reason)) = self.hindrance(gpu, status.phase, node, is_barred) else {
                continue;
            };
            if gpu.state == State::Free || state == State::Unknown {
                gpu.state = state;
            }
            gpu.reason = Some(reason);
            gpu.free_replicas = gpu.free_replicas.and(Some(0));
            gpu.free_mib = gpu.free_mib.and(Some(0));
        }
        // Whatever the plugin was waiting for, it will not come while the node is down.
        for gpu in status.gpus.iter_mut().filter(|gpu| gpu.state == State::Unknown) {
            if doubt(gpu, status.phase, node) == Some(Doubt::NodeNotReady) {
                gpu.reason = Some(Doubt::NodeNotReady.to_string());
            }
        }
    }

    fn hindrance(
        &self,
        gpu: &GpuStatus,
        phase: Phase,
        node: Option<&Node>,
        is_barred: bool,
    ) -> Option<(State, String)> {
        if let Some(doubt) = doubt(gpu, phase, node) {
            let is_drained = matches!(doubt, Doubt::NodeUnschedulable | Doubt::NodeInTrouble(_));
            return Some((if is_drained { State::Drained } else { State::Unknown }, doubt.to_string()));
        }
        let node = node.filter(|_| gpu.free_devices() > 0 || gpu.free_mib > Some(0))?;
        let reason = self.rule_against(node, is_barred).or_else(|| self.taint_against(gpu, node))?;
        Some((State::Reserved, reason))
    }

    fn rule_against(&self, node: &Node, is_barred: bool) -> Option<String> {
        if let Some(allowed) = self.rules.allowed_types.filter(|_| is_barred) {
            let types = Vec::from_iter(allowed.value.iter().map(ToString::to_string)).join(", ");
            return Some(format!("the policy's rules[{}] keeps this namespace to {types}", allowed.rule));
        }
        let mut selector = self.rules.node_selector.iter();
        let (key, wanted) =
            selector.find(|(key, wanted)| node.labels().get(**key).is_none_or(|own| own != wanted.value))?;
        Some(format!("the policy's rules[{}] keeps this namespace to nodes with {key}={}", wanted.rule, wanted.value))
    }

    fn taint_against(&self, gpu: &GpuStatus, node: &Node) -> Option<String> {
        if node.spec.taints.is_empty() {
            return None;
        }
        let mut tolerations = self.from_rules.clone();
        tolerations.extend(gpu.resource.as_deref().into_iter().chain([DEFAULT_RESOURCE]).map(toleration_of));
        tolerations.extend(self.declared_types.tolerations_for(gpu, node));
        let taint = untolerated(&node.spec.taints, &tolerations)?;
        Some(format!("for pods that tolerate the taint {}", as_kubectl_writes(taint)))
    }
}

/// A viewer may not list the namespaces. So the pattern is tried on each character that a name can have, at the start,
/// in the middle and at the end, and on the shortest and the longest names.
fn matches_every_pod(rule: &Rule) -> bool {
    let names = |one: char| [format!("{one}"), format!("{one}-{one}"), format!("a{one}a"), one.to_string().repeat(63)];
    ('a'..='z').chain('0'..='9').flat_map(names).all(|name| rule.matches(&name, |_| None))
}

fn as_kubectl_writes(taint: &Taint) -> String {
    match taint.value.as_deref().unwrap_or_default() {
        "" => format!("{}:{}", taint.key, taint.effect),
        value => format!("{}={value}:{}", taint.key, taint.effect),
    }
}
