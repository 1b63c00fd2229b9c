//! The second stage: what a pod asks for.
//!
//! Field by field the annotation wins, then the container's own resources. What the site's rules say is kept beside
//! that, since whether a default holds depends on the nodes.

mod annotated;
mod ask;
mod engine_affinity;
mod gpu_resources;
mod limit_range;

use std::borrow::Cow;

use super::annotations::is_misspelt;
use super::denial::Denial;
use super::engines::Engine;
use super::policy::MatchedRules;
use super::resolve::resolve;
use super::site::{Context, Site};
use super::template::{PodSpec, PodTemplate, Position};
use super::warning::{Warning, Warnings};
use super::workload::misplaced_labels;
use crate::api::keys::{ACCELERATOR, FOR_CONTAINER};
pub use ask::Ask;
pub use engine_affinity::EngineAffinity;
use gpu_resources::{GpuResources, ResourcesByContainer};
use limit_range::Defaults;

#[derive(Clone)]
pub struct Intent<'a> {
    pub pod: &'a PodTemplate,
    pub engine: Option<Engine>,
    /// Those that have a request, or a GPU resource of ours that is no valid zero. They are in the pod's order.
    pub containers: Vec<ContainerIntent>,
    /// Empty unless some container asks for a GPU.
    pub rules: MatchedRules<'a>,
    /// Whether an annotation speaks for some container.
    pub is_annotated: bool,
    pub warnings: Warnings,
    /// Set if its affinity names a type by a label that no node has. The containers then ask for that type.
    pub engine_affinity: Option<EngineAffinity>,
    /// The container that `gpuslot.io/accelerator` is for, where the pod makes that clear.
    main_container: Option<Position>,
}

#[derive(Clone)]
pub struct ContainerIntent {
    pub position: Position,
    pub resources: GpuResources,
    pub wants: Wants,
}

#[derive(Clone)]
pub enum Wants {
    Gpus(Box<Ask>),
    /// The annotation with this key asks for no GPU.
    Declined(String),
    /// Its resources name GPUs, but only with a count of zero, and that needs repair.
    Zero,
}

/// Denies what makes no sense on any cluster: a request that cannot be read, is for no container, or is twofold.
pub fn intent<'a>(pod: &'a PodTemplate, context: &Context, site: &Site<'a>) -> Result<Intent<'a>, Denial> {
    let engine = Engine::of(pod);
    let resources = gpu_resources(pod, engine, site);
    let mut requests = annotated::requests(pod, engine, &resources)?;
    let mut intent = Intent {
        pod,
        engine,
        containers: Vec::new(),
        rules: MatchedRules::default(),
        is_annotated: !requests.is_empty(),
        warnings: oddities(pod, &resources),
        engine_affinity: None,
        // A name that is wrong has been denied above, if a request relies on it.
        main_container: annotated::main_container(pod, engine).unwrap_or(None),
    };
    for (position, resources) in resources {
        let wants = match requests.remove(&position) {
            Some(annotated) if annotated.request.is_none() => Wants::Declined(annotated.key),
            None if resources.entries.iter().all(|entry| entry.is_valid_zero) => continue,
            None if !resources.asks() => Wants::Zero,
            annotated => Wants::Gpus(Box::new(Ask::new(pod, position, &resources, annotated)?)),
        };
        intent.containers.push(ContainerIntent { position, resources, wants });
    }
    if intent.asks().next().is_some() {
        intent.rules = site.policy.matched_rules(context.namespace, |key| pod.label(key).or(pod.owner_label(key)));
        intent.take_type_from_affinity(site);
    }
    Ok(intent)
}

fn gpu_resources(pod: &PodTemplate, engine: Option<Engine>, site: &Site) -> ResourcesByContainer {
    let defaults = Defaults::of(pod);
    let mut by_container = ResourcesByContainer::new();
    for position in pod.positions() {
        let container = pod.container(position);
        let mut resources = GpuResources::of(container, pod, engine, site);
        if let Some(defaults) = &defaults {
            resources.note_defaults(&container.name, defaults, site);
        }
        by_container.insert(position, resources);
    }
    by_container
}

/// What looks meant for us, and does nothing.
fn oddities(pod: &PodTemplate, resources: &ResourcesByContainer) -> Warnings {
    let mut warnings = Warnings::default();
    for (key, _) in pod.annotations() {
        if is_misspelt(key) {
            warnings.add(Warning::MisspeltAnnotation(key.clone()));
        }
    }
    warnings.extend(pod.metadata.as_ref().and_then(misplaced_labels));
    for container in resources.values() {
        if let Some(name) = &container.presumed_default {
            warnings.add(Warning::TakenForDefault(name.clone()));
        }
    }
    warnings
}

impl Intent<'_> {
    fn take_type_from_affinity(&mut self, site: &Site) {
        let Some(affinity) = EngineAffinity::of(self.pod) else {
            return;
        };
        if site.catalog.hosts().iter().any(|node| affinity.type_term.selects(node.host.as_ref())) {
            return;
        }
        // An autoscaler may have a pool with that label, and no node of it up.
        let can_be_met = |ask: &Ask| {
            let request = ask.with_type_of(&affinity).request;
            [site.for_limits(), site.for_claims()].iter().any(|side| resolve(&request, None, side).is_ok())
        };
        if !site.has_all_its_nodes() && !self.asks().all(can_be_met) {
            return;
        }
        self.change_asks(|ask| *ask = ask.with_type_of(&affinity));
        self.engine_affinity = Some(affinity);
    }

    /// As it is put to these nodes, which are all in one mode.
    pub fn restated_for(mut self, side: &Site) -> Self {
        let restate = if side.catalog.is_for_claims() { Ask::restate_for_claims } else { Ask::restate_for_limits };
        self.change_asks(|ask| restate(ask, side));
        self
    }

    fn change_asks(&mut self, change: impl Fn(&mut Ask)) {
        for container in &mut self.containers {
            if let Wants::Gpus(ask) = &mut container.wants {
                change(ask);
            }
        }
    }

    /// The pod's, less an affinity that names a type.
    pub fn spec(&self) -> Cow<'_, PodSpec> {
        match &self.engine_affinity {
            Some(affinity) => Cow::Owned(self.pod.spec.with_required_terms(&affinity.other_terms)),
            None => Cow::Borrowed(&self.pod.spec),
        }
    }

    /// In the pod's order.
    pub fn asks(&self) -> impl Iterator<Item = &Ask> {
        self.containers.iter().filter_map(|container| match &container.wants {
            Wants::Gpus(ask) => Some(ask.as_ref()),
            Wants::Declined(_) | Wants::Zero => None,
        })
    }

    /// The container that `gpuslot.io/accelerator` went to, if a LimitRange's defaults may hide that from a later pass.
    pub fn container_to_name(&self) -> Option<&str> {
        let mut entries = self.containers.iter().flat_map(|container| &container.resources.entries);
        if self.main_container.is_some() || !entries.any(|entry| entry.is_default && entry.asks()) {
            return None;
        }
        let ask = self.asks().find(|ask| ask.annotation.as_deref() == Some(ACCELERATOR))?;
        Some(&ask.container)
    }

    /// The key under which a later pass would find this container's request.
    pub fn annotation_for(&self, ask: &Ask) -> String {
        match &ask.annotation {
            Some(key) => key.clone(),
            None if self.main_container == Some(ask.position) => ACCELERATOR.into(),
            None => format!("{FOR_CONTAINER}{}", ask.container),
        }
    }
}
