//! What a plan holds.

use std::collections::BTreeMap;

use crate::admission::claim::{Claim, Wanted, WantedByContainer};
use crate::admission::fit::Needs;
use crate::admission::intent::Ask;
use crate::admission::placement::Placement;
use crate::admission::resources::count_of;
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::admission::template::{PodTemplate, Position, Resources};
use crate::admission::warning::Warnings;
use crate::api::dra::Class;
use crate::api::keys::CLAIM;
use crate::gpu::ResourceName;
use crate::k8s::Labels;
use crate::k8s::affinity::Term;

pub const NVIDIA_VISIBLE: &str = "NVIDIA_VISIBLE_DEVICES";

/// What is to change in one template, and why. The default changes nothing.
#[derive(Debug, Default)]
pub struct Plan {
    /// Only those about which something was decided.
    pub containers: BTreeMap<Position, ContainerPlan>,
    /// What is to be added. The template has none of it yet.
    pub placement: Placement,
    /// Its required node affinity goes before the placement is added. It named a type, or is from an earlier translation.
    pub removes_affinity: bool,
    /// The placement selects that node in its place.
    pub removes_node_name: bool,
    /// The one that it is to have, whether or not it has it already.
    pub claim: Option<Claim>,
    pub packing: Option<Packing>,
    /// What the site's rules had to say of the placement.
    pub rule_outcomes: Vec<RuleOutcome>,
    /// Those to be set.
    pub annotations: Labels,
    /// The keys of those that the template has, and is to lose.
    pub removed_annotations: Vec<String>,
    /// The count that Ray's start command is to have.
    pub ray_gpus: Option<u32>,
    pub warnings: Warnings,
}

/// What a pod is to prefer. It has no preferences of its own.
#[derive(Debug)]
pub struct Packing {
    /// Of its wish to be beside other packed pods.
    pub weight: u32,
    /// The nodes with smaller cards, each size with its weight.
    pub smaller_cards: Vec<(u32, Term)>,
}

#[derive(Debug, Default)]
pub struct ContainerPlan {
    pub name: String,
    pub gpus: Gpus,
    /// What its resources are to become, if they change.
    pub resources: Option<Resources>,
    pub env: Option<EnvChange>,
    /// The list that gets `gpuslot-run --` in front.
    pub wrap: Option<CommandField>,
}

#[derive(Debug, Default)]
pub enum Gpus {
    #[default]
    NotAsked,
    /// The annotation with this key asks for none.
    Declined(String),
    Granted {
        ask: Box<Ask>,
        resource: ResourceName,
    },
}

/// What the guard does to a container's variables.
#[derive(Debug)]
pub enum EnvChange {
    /// This variable is to be `void`, wherever the container sets it, and even if it does not.
    Void(&'static str),
    /// In the order of the list.
    Remove(Vec<RemovedVariable>),
}

#[derive(Debug)]
pub struct RemovedVariable {
    pub index: usize,
    pub name: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum CommandField {
    Command,
    Args,
}

/// A field of the pod that a rule sets, with the value that won.
#[derive(Debug)]
pub struct RuleOutcome {
    pub field: String,
    pub value: String,
    pub source: Source,
}

impl Plan {
    /// The plan for this container, which is made if there is none yet.
    pub(super) fn container(&mut self, pod: &PodTemplate, position: Position) -> &mut ContainerPlan {
        let untouched = || ContainerPlan { name: pod.container(position).name.clone(), ..ContainerPlan::default() };
        self.containers.entry(position).or_insert_with(untouched)
    }

    /// The resources that the container will have.
    pub(super) fn resources<'a>(&'a self, pod: &'a PodTemplate, position: Position) -> Option<&'a Resources> {
        let planned = self.containers.get(&position).and_then(|container| container.resources.as_ref());
        planned.or(pod.container(position).resources.as_ref())
    }

    /// What the pod will need of its node.
    pub(super) fn needs<'a>(&'a self, pod: &'a PodTemplate, site: &Site) -> Needs<'a> {
        let needs = Needs::with_resources(pod, |position| self.resources(pod, position), site);
        needs.with_claim(self.claim_so_far(pod)).placed(&self.placement)
    }

    /// The containers' limits say who has how many, and the annotation says of which cards.
    pub(super) fn claim_so_far(&self, pod: &PodTemplate) -> Option<Claim> {
        let text = self.annotations.get(CLAIM).map(String::as_str).or(pod.own_annotation(CLAIM));
        let mut noted: WantedByContainer = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let mut all = Vec::new();
        for position in pod.positions() {
            let amounts = self.resources(pod, position).into_iter().flat_map(Resources::amounts);
            let mut claimed =
                amounts.filter_map(|amount| Some((Class::of_resource(amount.resource)?, count_of(amount).ok()?)));
            if let Some((class, count)) = claimed.find(|(_, count)| *count > 0) {
                let name = pod.container(position).name.as_str();
                let choice = noted.remove(name).map(|noted| noted.choice).unwrap_or_default();
                all.push((name, pod.role(position), Wanted { class, count, choice }));
            }
        }
        Claim::new(all)
    }

    /// Plans nothing if the container has these already.
    pub(super) fn set_resources(&mut self, pod: &PodTemplate, position: Position, resources: Resources) {
        let none = Resources::default();
        if resources != *pod.container(position).resources.as_ref().unwrap_or(&none) {
            self.container(pod, position).resources = Some(resources);
        }
    }

    pub fn changes_resources(&self) -> bool {
        self.containers.values().any(|container| container.resources.is_some())
    }

    /// Plans nothing if the template has this value already.
    pub(super) fn annotate(&mut self, pod: &PodTemplate, key: &str, value: &str) {
        if pod.own_annotation(key) != Some(value) {
            self.annotations.insert(key.into(), value.into());
        }
    }
}
