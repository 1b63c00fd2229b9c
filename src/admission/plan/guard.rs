//! Keeps a container from seeing GPUs that it was not given. CUDA images set
//! `NVIDIA_VISIBLE_DEVICES=all`, and a pod's own variables override the plugin's.

use std::collections::BTreeSet;

use super::changes::{EnvChange, NVIDIA_VISIBLE, Plan, RemovedVariable};
use crate::admission::annotations::is_request;
use crate::admission::catalog::NodeOffer;
use crate::admission::engines::Engine;
use crate::admission::kinds::DAEMON_SET;
use crate::admission::request::parse_switch;
use crate::admission::resources::{ResourceKind, count_of};
use crate::admission::site::{Context, Site};
use crate::admission::template::{Container, PodTemplate, Position, Resources, Variable};
use crate::admission::warning::Warning;
use crate::api::keys::GUARD;
use crate::api::settings::GuardMode;

const CUDA_VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
/// By these a pod asks the KAI scheduler for a part of a GPU.
const KAIS_ANNOTATIONS: [&str; 2] = ["gpu-fraction", "gpu-memory"];

/// Whether the namespace's mode guards this pod, once the plan so far is carried out.
pub fn applies(pod: &PodTemplate, plan: &Plan, context: &Context) -> bool {
    if is_operators_validator(pod) {
        return false;
    }
    match context.guard {
        GuardMode::Off => false,
        GuardMode::Workflows => {
            let has_request = pod.annotations().chain(&plan.annotations).any(|(key, _)| is_request(key));
            !exempts_itself(pod) && (has_request || Engine::of(pod).is_some())
        }
        GuardMode::All => !exempts_itself(pod) && !pod.is_owned_by(DAEMON_SET.name),
        GuardMode::Enforce => !context.is_made_by(&DAEMON_SET, pod),
    }
}

pub fn exempts_itself(pod: &PodTemplate) -> bool {
    pod.annotation(GUARD).and_then(parse_switch) == Some(false)
}

/// The GPU Operator's CUDA validator asks for no GPU and must see them all. A pod that forges this owner gains
/// nothing, since the guard cannot stop a privileged container anyway.
fn is_operators_validator(pod: &PodTemplate) -> bool {
    pod.is_owned_by("ClusterPolicy") && pod.containers().all(Container::is_privileged)
}

/// How many of our GPUs these resources give, or `None` if they name GPUs that we know nothing of.
pub fn gpu_count(resources: Option<&Resources>, site: &Site) -> Option<u32> {
    let mut total: u32 = 0;
    let mut may_have_others = false;
    for amount in resources.into_iter().flat_map(Resources::amounts) {
        match ResourceKind::of(amount.resource, site) {
            ResourceKind::Served(_) => total = total.saturating_add(count_of(amount).ok()?),
            ResourceKind::Misnamed(_) | ResourceKind::ForeignGpu if count_of(amount) != Ok(0) => return None,
            ResourceKind::LikelyGpu if count_of(amount) != Ok(0) => may_have_others = true,
            _ => {}
        }
    }
    (total > 0 || !may_have_others).then_some(total)
}

/// Whether the container's own variable gives it no GPU. `none` still gives it the driver's libraries.
pub fn hides_gpus(container: &Container) -> bool {
    let hides =
        |variable: &Variable| variable.value_from.is_none() && (variable.value == "void" || variable.value == "none");
    own_variables(container).next().is_some() && own_variables(container).all(hides)
}

/// KAI requests no resource, and passes the GPU's UUID through a ConfigMap.
pub fn is_from_kai(container: &Container, pod: &PodTemplate) -> bool {
    has_value_from(container) && KAIS_ANNOTATIONS.iter().any(|key| pod.own_annotation(key).is_some())
}

fn own_variables(container: &Container) -> impl Iterator<Item = &Variable> {
    container.env.iter().filter(|variable| variable.name == NVIDIA_VISIBLE)
}

fn has_value_from(container: &Container) -> bool {
    own_variables(container).any(|variable| variable.value_from.is_some())
}

/// A container with no GPU gets `void`. One with some loses the variables that point outside them.
pub fn guard(
    plan: &mut Plan,
    pod: &PodTemplate,
    positions: impl Iterator<Item = Position>,
    mode: GuardMode,
    site: &Site,
) {
    let is_enforced = mode == GuardMode::Enforce;
    let named_node = Some(&pod.spec.node_name).filter(|name| is_enforced && !name.is_empty());
    let named_node = named_node.and_then(|name| site.catalog.host(name));
    for position in positions {
        let resources = plan.resources(pod, position);
        // A claim may give a GPU, or only a NIC. `enforce` takes no chance: a claimed GPU comes by CDI, which wins over `void`.
        let has_claims = resources.is_some_and(Resources::has_own_claims);
        if !is_enforced && (has_claims || is_from_kai(pod.container(position), pod)) {
            continue;
        }
        // Anyone who may write a template can put another device behind the name of ours.
        let is_in_doubt = is_enforced && resources.is_some_and(Resources::has_claimed_gpus);
        let is_given_none = is_in_doubt || named_node.is_some_and(|node| !lists_any_gpu(&node.offer, resources, site));
        match if is_given_none { Some(0) } else { gpu_count(resources, site) } {
            Some(0) => hide_gpus(plan, pod, position),
            Some(count) => remove_variables(plan, pod, position, count, has_claims),
            None => {}
        }
    }
}

/// If not, the node's kubelet ignores the request, and no plugin sets the container's variable.
fn lists_any_gpu(offer: &NodeOffer, resources: Option<&Resources>, site: &Site) -> bool {
    let mut asked = resources.into_iter().flat_map(Resources::amounts).filter(|amount| count_of(*amount) != Ok(0));
    asked.any(|amount| offer.lists(amount.resource) && ResourceKind::of(amount.resource, site) != ResourceKind::Other)
}

fn hide_gpus(plan: &mut Plan, pod: &PodTemplate, position: Position) {
    let container = pod.container(position);
    if hides_gpus(container) && own_variables(container).any(|variable| variable.value == "none") {
        return;
    }
    if has_value_from(container) {
        plan.warnings.add(Warning::ValueFromReplaced(container.name.clone()));
    }
    plan.container(pod, position).env = Some(EnvChange::Void(NVIDIA_VISIBLE));
}

fn remove_variables(plan: &mut Plan, pod: &PodTemplate, position: Position, count: u32, has_claims: bool) {
    let container = pod.container(position);
    let mut removed = Vec::new();
    for (index, variable) in container.env.iter().enumerate() {
        let name = match variable.name.as_str() {
            NVIDIA_VISIBLE => NVIDIA_VISIBLE,
            CUDA_VISIBLE if !has_claims && !stays_inside(variable, count) => CUDA_VISIBLE,
            _ => continue,
        };
        removed.push(RemovedVariable { index, name });
        plan.warnings.add(Warning::VariableRemoved { container: container.name.clone(), variable: name, count });
    }
    if !removed.is_empty() {
        plan.container(pod, position).env = Some(EnvChange::Remove(removed));
    }
}

/// Whether it lists distinct indices below `count`, or hides every GPU.
/// A value that comes from elsewhere cannot be judged, and can open no GPU beyond the allocation.
fn stays_inside(variable: &Variable, count: u32) -> bool {
    let value = variable.value.as_str().unwrap_or_default().trim();
    if matches!(value, "" | "-1") {
        return true;
    }
    let mut seen = BTreeSet::new();
    for entry in value.trim_end_matches(',').split(',') {
        match entry.trim().parse::<u32>() {
            Ok(index) if index < count && !seen.contains(&index) => seen.insert(index),
            _ => return false,
        };
    }
    true
}
