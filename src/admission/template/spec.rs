//! A pod's spec: its containers, and where it may run.

use k8s_openapi::api::core::v1::Toleration;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::container::Container;
use super::or_default;
use crate::admission::claim::CLAIM_NAME;
use crate::k8s::Labels;
use crate::k8s::affinity::Term;

/// Node labels that say nothing of GPUs.
const SYSTEM_LABELS: [&str; 2] = ["kubernetes.io/os", "kubernetes.io/arch"];

#[serde_with::apply(_ => #[serde(deserialize_with = "or_default")])]
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub ephemeral_containers: Vec<Container>,
    pub scheduler_name: String,
    pub node_name: String,
    pub node_selector: Labels,
    pub affinity: Option<Affinity>,
    pub tolerations: Vec<Toleration>,
    pub runtime_class_name: Option<String>,
    pub scheduling_gates: Vec<Gate>,
    pub resource_claims: Vec<PodClaim>,
    topology_spread_constraints: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct PodClaim {
    pub name: String,
    pub resource_claim_template_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Gate {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct Affinity {
    pub node_affinity: Option<NodeAffinity>,
    pub pod_affinity: Option<PodAffinity>,
    pod_anti_affinity: Option<PodAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(expecting = "an object")]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<RequiredAffinity>,
    #[serde(default, rename = "preferredDuringSchedulingIgnoredDuringExecution", deserialize_with = "or_default")]
    preferred: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", deserialize_with = "or_default")]
    required: Vec<IgnoredAny>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", deserialize_with = "or_default")]
    preferred: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "an object")]
pub struct RequiredAffinity {
    /// Raw, since a term's size counts with all that it holds.
    #[serde(default, rename = "nodeSelectorTerms", deserialize_with = "or_default")]
    terms: Vec<Value>,
}

impl PodSpec {
    /// The terms of its required node affinity.
    pub fn required_terms(&self) -> &[Value] {
        let node_affinity = self.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required = node_affinity.and_then(|affinity| affinity.required.as_ref());
        required.map_or(&[], |required| &required.terms)
    }

    /// Where it has the webhook's claim.
    pub fn our_claim(&self) -> Option<(usize, &PodClaim)> {
        self.resource_claims.iter().enumerate().find(|(_, claim)| claim.name == CLAIM_NAME)
    }

    pub fn remove_required_affinity(&mut self) {
        if let Some(node_affinity) = self.affinity.as_mut().and_then(|affinity| affinity.node_affinity.as_mut()) {
            node_affinity.required = None;
        }
    }

    /// With these in place of its required node affinity, if it has one.
    pub fn with_required_terms(&self, terms: &[Term]) -> Self {
        let mut spec = self.clone();
        let terms: Vec<_> = terms.iter().map(|term| json!({"matchExpressions": term})).collect();
        if let Some(node_affinity) = spec.affinity.as_mut().and_then(|affinity| affinity.node_affinity.as_mut()) {
            node_affinity.required = (!terms.is_empty()).then_some(RequiredAffinity { terms });
        }
        spec
    }

    /// Whether it spreads, gathers, or prefers some nodes.
    pub fn has_preferences(&self) -> bool {
        let has_some = |affinity: &Affinity| {
            let mut about_pods = affinity.pod_affinity.iter().chain(&affinity.pod_anti_affinity);
            about_pods.any(|terms| !terms.required.is_empty() || !terms.preferred.is_empty())
                || affinity.node_affinity.as_ref().is_some_and(|terms| !terms.preferred.is_empty())
        };
        !self.topology_spread_constraints.is_empty() || self.affinity.as_ref().is_some_and(has_some)
    }

    /// Another may know of resources and nodes that we do not, and weigh them in its own way.
    pub fn has_stock_scheduler(&self) -> bool {
        matches!(self.scheduler_name.as_str(), "" | "default-scheduler")
    }

    /// Whether it chooses among nodes in a way that may be about their GPUs.
    pub fn selects_nodes(&self) -> bool {
        let is_telling = |key: &str| !SYSTEM_LABELS.contains(&key.trim_start_matches("beta."));
        let has_telling_key = |term: &Value| {
            let on_labels = Term::from_list(&term["matchExpressions"]);
            term.get("matchFields").is_some() || on_labels.requirements().iter().any(|one| is_telling(&one.key))
        };
        !self.node_name.is_empty()
            || self.node_selector.keys().any(|key| is_telling(key))
            || self.required_terms().iter().any(has_telling_key)
    }
}
