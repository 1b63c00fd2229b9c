//! Which GPUs a type asks for, by admission's rules.

use k8s_openapi::api::core::v1::Toleration;

use crate::admission::policy::Alternative;
use crate::api::dra::is_claimed;
use crate::api::gpu_node::GpuStatus;
use crate::cli::installation::Installation;
use crate::gpu::{Card, GpuType};
use crate::k8s::node::Node;

/// Some GPU types, with the policy's declared types spelt out. No type at all stands for any GPU.
pub struct Types<'a> {
    alternatives: Vec<Alternative>,
    installation: &'a Installation,
}

/// What a request can tell of a GPU, apart from its node.
struct Offer {
    /// `None` where it is not advertised.
    resource: Option<String>,
    card: Card,
    shared: bool,
}

impl Offer {
    fn of(gpu: &GpuStatus) -> Self {
        Self { resource: gpu.resource.clone(), card: gpu.card(), shared: gpu.replicas.is_some() }
    }
}

impl<'a> Types<'a> {
    pub fn new(types: &[GpuType], installation: &'a Installation) -> Self {
        let alternatives = types.iter().flat_map(|one| installation.policy.alternatives(one)).collect();
        Self { alternatives, installation }
    }

    /// A node that cannot be read is taken to have no labels.
    pub fn include(&self, gpu: &GpuStatus, node: Option<&Node>) -> bool {
        self.alternatives.is_empty() || self.that_mean(gpu, node).next().is_some()
    }

    /// What admission gives a pod that asks for this GPU by these types.
    pub fn tolerations_for(&self, gpu: &GpuStatus, node: &Node) -> Vec<Toleration> {
        self.that_mean(gpu, Some(node)).flat_map(|alternative| alternative.tolerations.clone()).collect()
    }

    fn that_mean(&self, gpu: &GpuStatus, node: Option<&Node>) -> impl Iterator<Item = &Alternative> {
        let offer = Offer::of(gpu);
        self.alternatives.iter().filter(move |alternative| {
            let is_on_its_nodes = !goes_by_node(alternative, &offer) || selects(alternative, node);
            is_on_its_nodes && self.fits(alternative, &offer)
        })
    }

    /// Whether a request for this alternative could get such a GPU, if it is on the right node.
    fn fits(&self, alternative: &Alternative, offer: &Offer) -> bool {
        let hardware = &alternative.hardware;
        if !goes_by_node(alternative, offer) {
            return hardware.matches(&offer.card);
        }
        let is_same_kind = offer.card.profile.is_some() == hardware.profile.is_some();
        let resource = alternative.resource.as_ref().unwrap_or(&self.installation.settings.resource);
        let has_its_resource =
            offer.resource.as_deref().is_some_and(is_claimed) || offer.resource.as_deref() == Some(resource.as_str());
        is_same_kind && (has_its_resource || hardware.matches(&offer.card))
    }
}

/// A type with a node selector means those nodes, whatever cards they have. Replicas and shares go by their card all the same.
fn goes_by_node(alternative: &Alternative, offer: &Offer) -> bool {
    !alternative.node_selector.is_empty() && !offer.shared
}

fn selects(alternative: &Alternative, node: Option<&Node>) -> bool {
    node.is_some_and(|node| alternative.node_selector.iter().all(|(key, value)| node.labels().get(key) == Some(value)))
}
