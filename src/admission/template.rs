//! The fields of a pod, or of its template, that admission reads.
//!
//! Nothing here is written back, so whatever else the object holds survives. A list or a map is empty where it is
//! absent or null. A struct is an `Option` where a patch must know whether it is there.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::api::core::v1::Toleration;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::annotations::is_users;
use crate::k8s::Labels;
use crate::k8s::affinity::Term;
use crate::k8s::demand::Role;

/// Node labels that say nothing of GPUs.
const SYSTEM_LABELS: [&str; 2] = ["kubernetes.io/os", "kubernetes.io/arch"];

/// Quantities by resource name. A manifest written by hand may have them as numbers.
pub type Quantities = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct PodTemplate {
    /// Its JSON pointer in the object. A pod's is empty.
    #[serde(skip)]
    pub path: String,
    /// The same, with the items of lists by their names, so that it is found again after an update.
    #[serde(skip)]
    pub key: String,
    /// The labels and annotations that count for it, of what has this template. A pod has none.
    #[serde(skip)]
    pub owner: Option<Metadata>,
    #[serde(skip)]
    pub root: Root,
    /// The container that its kind's controller takes for the main one.
    #[serde(skip)]
    pub usual_container: Option<Position>,
    pub metadata: Option<Metadata>,
    #[serde(deserialize_with = "or_default")]
    pub spec: PodSpec,
}

/// What holds for the whole object of which a template is a part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Root {
    pub is_suspended: bool,
    pub names_a_queue: bool,
    /// The template is laid over another, which admission cannot see.
    pub is_partial: bool,
    pub has_owner: bool,
    /// It says that it was made of a template that the webhook translates.
    pub is_child: bool,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "or_default")])]
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Metadata {
    name: Option<String>,
    generate_name: String,
    pub labels: Labels,
    pub annotations: Labels,
    owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "an object")]
struct OwnerReference {
    kind: Option<String>,
}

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
    topology_spread_constraints: Vec<IgnoredAny>,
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

#[serde_with::apply(_ => #[serde(deserialize_with = "or_default")])]
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Container {
    pub name: String,
    pub command: Vec<String>,
    pub args: Option<Vec<String>>,
    pub env: Vec<Variable>,
    pub resources: Option<Resources>,
    restart_policy: Option<String>,
    security_context: SecurityContext,
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Variable {
    pub name: String,
    pub value: Value,
    pub value_from: Option<IgnoredAny>,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "or_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Resources {
    pub limits: Quantities,
    pub requests: Quantities,
    claims: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(expecting = "an object")]
struct SecurityContext {
    privileged: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct VolumeMount {
    mount_path: String,
}

/// What a container writes for one resource.
#[derive(Clone, Copy)]
pub struct Amount<'a> {
    pub resource: &'a str,
    pub request: Option<&'a Value>,
    pub limit: Option<&'a Value>,
}

/// Where a container is in its pod's spec. The app's containers sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Position {
    App(usize),
    /// A sidecar too.
    Init(usize),
    Ephemeral(usize),
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Metadata {
    pub fn has_owner(&self) -> bool {
        !self.owner_references.is_empty()
    }

    /// Whether it says so. Anyone can write an owner reference.
    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner_references.iter().any(|reference| reference.kind.as_deref() == Some(kind))
    }
}

impl PodTemplate {
    /// Or the start of it, where the API server is to make one up.
    pub fn name(&self) -> &str {
        self.metadata.as_ref().map_or("", |metadata| metadata.name.as_deref().unwrap_or(&metadata.generate_name))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.as_ref()?.labels.get(key).map(String::as_str)
    }

    pub fn owner_label(&self, key: &str) -> Option<&str> {
        self.owner.as_ref()?.labels.get(key).map(String::as_str)
    }

    /// As it is written on the template itself.
    pub fn own_annotation(&self, key: &str) -> Option<&str> {
        self.metadata.as_ref()?.annotations.get(key).map(String::as_str)
    }

    /// Its own, or one that it inherits.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        if let Some(own) = self.own_annotation(key) {
            return Some(own);
        }
        let owner = self.owner.as_ref().filter(|_| is_users(key))?;
        owner.annotations.get(key).map(String::as_str)
    }

    /// Its own, then those that it inherits.
    pub fn annotations(&self) -> impl Iterator<Item = (&String, &String)> {
        let own = self.metadata.iter().flat_map(|metadata| &metadata.annotations);
        own.chain(self.inherited_annotations())
    }

    /// The annotations of ours that a user wrote on the owner, and not on the template.
    pub fn inherited_annotations(&self) -> impl Iterator<Item = (&String, &String)> {
        let owners = self.owner.iter().flat_map(|owner| &owner.annotations);
        owners.filter(|(key, _)| is_users(key) && self.own_annotation(key).is_none())
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.is_owned_by(kind))
    }

    /// The containers that can have resources: the app's, then the init containers and sidecars.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(&self.spec.init_containers)
    }

    /// The positions of `containers`, in the same order.
    pub fn positions(&self) -> impl Iterator<Item = Position> + use<> {
        let app = (0..self.spec.containers.len()).map(Position::App);
        let init = (0..self.spec.init_containers.len()).map(Position::Init);
        app.chain(init)
    }

    /// Panics at a position that is not from this template.
    pub fn container(&self, position: Position) -> &Container {
        match position {
            Position::App(index) => &self.spec.containers[index],
            Position::Init(index) => &self.spec.init_containers[index],
            Position::Ephemeral(index) => &self.spec.ephemeral_containers[index],
        }
    }

    /// Panics as `container` does.
    pub fn container_mut(&mut self, position: Position) -> &mut Container {
        match position {
            Position::App(index) => &mut self.spec.containers[index],
            Position::Init(index) => &mut self.spec.init_containers[index],
            Position::Ephemeral(index) => &mut self.spec.ephemeral_containers[index],
        }
    }

    pub fn role(&self, position: Position) -> Role {
        match position {
            Position::App(_) | Position::Ephemeral(_) => Role::App,
            Position::Init(_) => Role::of_init_container(self.container(position).restart_policy.as_deref()),
        }
    }
}

impl PodSpec {
    /// The terms of its required node affinity.
    pub fn required_terms(&self) -> &[Value] {
        let node_affinity = self.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required = node_affinity.and_then(|affinity| affinity.required.as_ref());
        required.map_or(&[], |required| &required.terms)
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

impl Container {
    pub fn mount_paths(&self) -> impl Iterator<Item = &Path> {
        self.volume_mounts.iter().map(|mount| Path::new(&mount.mount_path))
    }

    pub fn is_privileged(&self) -> bool {
        self.security_context.privileged == Some(true)
    }

    pub fn amounts(&self) -> impl Iterator<Item = Amount<'_>> {
        self.resources.iter().flat_map(Resources::amounts)
    }
}

impl Resources {
    /// Each resource that is named, once: those with a request, then those with only a limit.
    pub fn amounts(&self) -> impl Iterator<Item = Amount<'_>> {
        let only_limited = self.limits.keys().filter(|name| !self.requests.contains_key(*name));
        self.requests.keys().chain(only_limited).map(|name| Amount {
            resource: name,
            request: self.requests.get(name),
            limit: self.limits.get(name),
        })
    }

    /// Whether the container gets devices through DRA.
    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    pub fn remove(&mut self, resource: &str) {
        self.limits.remove(resource);
        self.requests.remove(resource);
    }

    /// Sets the request and the limit, which must be equal for an extended resource.
    pub fn set(&mut self, resource: &str, count: u32) {
        self.limits.insert(resource.into(), count.to_string().into());
        self.requests.insert(resource.into(), count.to_string().into());
    }
}
