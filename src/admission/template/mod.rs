//! The fields of a pod, or of its template, that admission reads.
//!
//! Nothing here is written back, so whatever else the object holds survives. A list or a map is empty where it is
//! absent or null. A struct is an `Option` where a patch must know whether it is there.

mod claimed;
mod container;
mod spec;

use serde::{Deserialize, Deserializer};

use super::annotations::is_users;
use super::claim::WantedByContainer;
use crate::k8s::Labels;
use crate::k8s::demand::Role;
pub use container::{Amount, Container, Quantities, Resources, Variable};
pub use spec::{Affinity, PodSpec};

#[derive(Clone, Debug, Default, Deserialize)]
// `remote` turns the derived code into a plain function, which `claimed.rs` wraps.
#[serde(remote = "Self", default, expecting = "an object")]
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
    /// What its containers have by the webhook's claim. Their resources show that as limits.
    #[serde(skip)]
    pub claimed: WantedByContainer,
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
