//! One container: its resources, its variables and its command.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::or_default;
use crate::admission::claim::{CLAIM_NAME, Wanted};
use crate::api::dra::is_claimed;
use crate::k8s::pod::ContainerClaim;

/// Quantities by resource name. A manifest written by hand may have them as numbers.
pub type Quantities = BTreeMap<String, Value>;

#[serde_with::apply(_ => #[serde(deserialize_with = "or_default")])]
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Container {
    pub name: String,
    pub command: Vec<String>,
    pub args: Option<Vec<String>>,
    pub env: Vec<Variable>,
    pub resources: Option<Resources>,
    pub(super) restart_policy: Option<String>,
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
    pub claims: Vec<ContainerClaim>,
    /// What the object itself has, where the two above show its part of our claim as well.
    #[serde_with(skip_apply)]
    #[serde(skip)]
    written: Option<Box<Self>>,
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

    /// Whether the container gets devices by a claim that is not the webhook's.
    pub fn has_own_claims(&self) -> bool {
        self.claims.len() > usize::from(self.written.is_some())
    }

    /// Whether some of its GPUs are to come by the webhook's claim.
    pub fn has_claimed_gpus(&self) -> bool {
        self.amounts().any(|amount| is_claimed(amount.resource))
    }

    /// Where it names the webhook's claim.
    pub fn our_claim(&self) -> Option<(usize, &ContainerClaim)> {
        self.claims.iter().enumerate().find(|(_, claim)| claim.name == CLAIM_NAME)
    }

    /// From now on, it has this part of our claim as a limit.
    pub(super) fn show_as_limit(&mut self, wanted: &Wanted) {
        self.written = Some(Box::new(self.as_written().clone()));
        self.set(&wanted.class.resource(), wanted.count);
    }

    pub fn as_written(&self) -> &Self {
        self.written.as_deref().unwrap_or(self)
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
