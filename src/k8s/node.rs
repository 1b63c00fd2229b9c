//! A Node, as far as we read it.

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use super::{Labels, quantity};

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = v1::Node)]
#[serde(default)]
pub struct Node {
    #[serde(deserialize_with = "super::lean_metadata")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub unschedulable: bool,
    pub taints: Vec<v1::Taint>,
    /// Set by a cloud, which may add more nodes.
    #[serde(rename = "providerID")]
    pub provider_id: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(deserialize_with = "super::quantities")]
    pub capacity: Labels,
    #[serde(deserialize_with = "super::quantities")]
    pub allocatable: Labels,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Node {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn labels(&self) -> &Labels {
        ResourceExt::labels(self)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    /// Zero if the node does not list the resource.
    pub fn capacity(&self, resource: &str) -> f64 {
        self.status.capacity.get(resource).and_then(|amount| quantity(amount)).unwrap_or(0.0)
    }

    /// Zero if the node does not list the resource.
    pub fn allocatable(&self, resource: &str) -> f64 {
        self.status.allocatable.get(resource).and_then(|amount| quantity(amount)).unwrap_or(0.0)
    }
}
