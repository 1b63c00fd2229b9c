//! The one claim that the webhook gives a pod, and the ResourceClaimTemplate that it is made of.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::dra::{Class, NVIDIA_DRIVER};
use crate::api::pool::fingerprint;
use crate::gpu::{Card, Mib, MigProfile, Uuid};
use crate::k8s::demand::Role;
use crate::k8s::dra::API_VERSION;

/// By which the pod's containers name it.
pub const CLAIM_NAME: &str = "by-gpuslot";
/// The API server's limit for one claim.
pub const MAX_DEVICES: u32 = 32;

/// By the container's name. Its JSON is the annotation `gpuslot.io/claim`.
pub type WantedByContainer = BTreeMap<String, Wanted>;

/// What one container asks of the claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub class: Class,
    pub count: u32,
    #[serde(flatten)]
    pub choice: Choice,
}

/// Which devices of a class will do, and how much of each is taken. The default is any, whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub models: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub profiles: BTreeSet<MigProfile>,
    #[serde(rename = "leastMiB", skip_serializing_if = "Option::is_none")]
    pub least_memory: Option<Mib>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Uuid>,
    #[serde(rename = "shareMiB", skip_serializing_if = "Option::is_none")]
    pub share: Option<Mib>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub requests: Vec<Wanted>,
    /// By the container's name: what it asks for, and the position of the request that gives it that.
    containers: BTreeMap<String, (Wanted, usize)>,
}

impl Choice {
    /// It does not look at the UUID, which a card does not tell.
    pub fn takes(&self, card: &Card) -> bool {
        (self.models.is_empty() || card.model.as_ref().is_some_and(|model| self.models.contains(model)))
            && (self.profiles.is_empty()
                || card.profile.as_ref().is_some_and(|profile| self.profiles.contains(profile)))
            && card.memory_mib >= self.least_memory.max(self.share)
    }

    /// Keeps only the models and the profiles that both take. Returns whether some are left.
    pub fn narrow_to(&mut self, other: &Self) -> bool {
        narrow(&mut self.models, &other.models) && narrow(&mut self.profiles, &other.profiles)
    }

    /// In CEL. One device that lacked an attribute would stop the pod, so each has a default.
    fn conditions(&self) -> Vec<String> {
        let attribute = |name: &str| format!("device.attributes['{NVIDIA_DRIVER}'].?{name}.orValue('')");
        let mut conditions = Vec::new();
        // A text in JSON is one in CEL too, so no model's name can become code.
        if !self.models.is_empty() {
            conditions.push(format!("{} in {}", attribute("productName"), json!(self.models)));
        }
        if !self.profiles.is_empty() {
            conditions.push(format!("{} in {}", attribute("profile"), json!(self.profiles)));
        }
        if let Some(uuid) = &self.uuid {
            conditions.push(format!("{} == {}", attribute("uuid"), json!(uuid)));
        }
        if let Some(mib) = self.least_memory {
            let memory = format!("device.capacity['{NVIDIA_DRIVER}'].?memory.orValue(quantity('0'))");
            conditions.push(format!("{memory}.compareTo(quantity('{mib}Mi')) >= 0"));
        }
        conditions
    }
}

impl Wanted {
    /// Whether each device that suits the other suits this too.
    pub fn is_as_wide_as(&self, other: &Self) -> bool {
        self.class == other.class && (self.choice == other.choice || self.choice == Choice::default())
    }

    fn as_request(&self, name: &str) -> Value {
        let mut exactly = json!({"deviceClassName": self.class.device_class(), "count": self.count});
        let selectors = Vec::from_iter(self.choice.conditions().iter().map(|one| json!({"cel": {"expression": one}})));
        if !selectors.is_empty() {
            exactly["selectors"] = selectors.into();
        }
        if let Some(mib) = self.choice.share {
            exactly["capacity"] = json!({"requests": {format!("{NVIDIA_DRIVER}/memory"): format!("{mib}Mi")}});
        }
        json!({"name": name, "exactly": exactly})
    }
}

impl Claim {
    /// `None` if no container wants anything. A claim keeps its GPUs until the pod ends, so an init container uses
    /// another's where those will do.
    pub fn new(mut wanted: Vec<(&str, Role, Wanted)>) -> Option<Self> {
        wanted.sort_by_key(|(_, role, wanted)| (*role == Role::Init).then_some(Reverse(wanted.count)));
        let mut claim = Self::default();
        for (container, role, wanted) in wanted {
            // Any more than the API server takes are refused anyway.
            let usable = claim.requests.iter().take(MAX_DEVICES as usize).enumerate();
            let usable = usable
                .filter(|(_, other)| role == Role::Init && wanted.is_as_wide_as(other) && wanted.count <= other.count);
            let position = usable.min_by_key(|(_, other)| other.count).map(|(position, _)| position);
            if position.is_none() {
                claim.requests.push(wanted.clone());
            }
            claim.containers.insert(container.into(), (wanted, position.unwrap_or(claim.requests.len() - 1)));
        }
        (!claim.requests.is_empty()).then_some(claim)
    }

    pub fn device_count(&self) -> u32 {
        self.requests.iter().fold(0, |total, request| total.saturating_add(request.count))
    }

    /// The name of the request that a container uses.
    pub fn request_of(&self, container: &str) -> Option<String> {
        self.containers.get(container).map(|(_, position)| request_name(*position))
    }

    pub fn annotation(&self) -> String {
        json!(self.by_container()).to_string()
    }

    pub fn by_container(&self) -> WantedByContainer {
        self.containers.iter().map(|(name, (wanted, _))| (name.clone(), wanted.clone())).collect()
    }

    /// Pods that ask alike have one template. A Job names it for good, so the name follows from the requests alone, and
    /// not from how a release writes them.
    pub fn template_name(&self) -> String {
        let requests = json!(self.requests).to_string();
        let backwards: String = requests.chars().rev().collect();
        format!("gpuslot-{}{}", fingerprint(&requests), fingerprint(&backwards))
    }

    pub fn template(&self) -> Value {
        let requests = self.requests.iter().enumerate().map(|(position, one)| one.as_request(&request_name(position)));
        json!({
            "apiVersion": API_VERSION,
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": self.template_name(), "labels": {"app.kubernetes.io/managed-by": "gpuslot"}},
            "spec": {"spec": {"devices": {"requests": Vec::from_iter(requests)}}},
        })
    }
}

/// An empty set stands for all.
fn narrow<T: Ord + Clone>(own: &mut BTreeSet<T>, other: &BTreeSet<T>) -> bool {
    if own.is_empty() {
        own.clone_from(other);
    } else if !other.is_empty() {
        own.retain(|one| other.contains(one));
    }
    other.is_empty() || !own.is_empty()
}

fn request_name(position: usize) -> String {
    if position == 0 { "gpus".into() } else { format!("gpus-{}", position + 1) }
}
