//! What is kept on a template, in `gpuslot.io/placement`, for the sake of a later update.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::changes::Plan;
use crate::admission::annotations::{is_request, is_users};
use crate::admission::placement::{MAX_TERMS, Placement};
use crate::admission::request::Request;
use crate::admission::resources::{ResourceKind, count_in};
use crate::admission::site::Site;
use crate::admission::template::{Container, PodTemplate, Resources};
use crate::api::keys::PLACEMENT;
use crate::k8s::Labels;

/// A resource name and a count, as a request or a limit has them.
pub type GpuEntry = (String, u32);

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// All that the pod must have.
    #[serde(flatten)]
    pub placement: Placement,
    /// By container, the entries that the translation replaced. An update that brings one back is the same manifest
    /// again, and no change. Release 0.1.0 does not write this.
    pub replaced: Option<BTreeMap<String, BTreeSet<GpuEntry>>>,
    /// Release 0.1.0 does not write this either.
    pub asked: Option<Asked>,
}

/// What the manifest asked for, so that a request which it later drops is not put back.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Asked {
    /// Those of ours that a user writes, each request in its canonical form.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    /// The keys of those that were on the template's owner.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub inherited: BTreeSet<String>,
    /// The names of those that had GPUs in their own resources.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub containers: BTreeSet<String>,
}

impl Asked {
    /// Of a template as its user wrote it.
    pub fn of(template: &PodTemplate, site: &Site) -> Self {
        let requests = template.annotations().filter(|(key, _)| is_users(key));
        let annotations: Labels = requests.map(|(key, text)| (key.clone(), canonical(key, text))).collect();
        let with_gpus = template.containers().filter(|container| names_gpus(container, site));
        Self {
            inherited: annotations.keys().filter(|key| template.own_annotation(key).is_none()).cloned().collect(),
            containers: with_gpus.map(|container| container.name.clone()).collect(),
            annotations,
        }
    }
}

/// What is no readable request stays as it is.
pub fn canonical(key: &str, text: &str) -> String {
    let request = text.parse::<Request>().ok().filter(|_| is_request(key));
    request.map_or_else(|| text.into(), |request| request.to_string())
}

pub fn names_gpus(container: &Container, site: &Site) -> bool {
    gpu_entries(container.resources.as_ref(), site).iter().any(|(_, count)| *count > 0)
}

impl Record {
    pub fn new(placement: Placement, plan: &Plan, template: &PodTemplate, site: &Site) -> Self {
        let mut replaced = BTreeMap::new();
        for position in template.positions() {
            let container = template.container(position);
            let mut entries = gpu_entries(container.resources.as_ref(), site);
            let kept = gpu_entries(plan.resources(template, position), site);
            entries.retain(|entry| !kept.contains(entry));
            if !entries.is_empty() {
                replaced.insert(container.name.clone(), entries);
            }
        }
        Self { placement, replaced: Some(replaced), asked: Some(Asked::of(template, site)) }
    }

    /// A second pass only adds to the placement, and no longer sees what the manifest had.
    pub fn after(self, earlier: Self, plan: &Plan) -> Self {
        if earlier.asked.is_some() && !plan.changes_resources() {
            Self { placement: self.placement, ..earlier }
        } else {
            self
        }
    }

    pub fn replaces_some(&self) -> bool {
        self.replaced.as_ref().is_some_and(|replaced| !replaced.is_empty())
    }

    /// It is empty where the annotation is absent, or is none that we could have written.
    pub fn of(stored: &PodTemplate) -> Self {
        let record = stored.annotation(PLACEMENT).and_then(|text| serde_json::from_str::<Self>(text).ok());
        record.filter(|record| record.placement.terms.len() <= MAX_TERMS).unwrap_or_default()
    }
}

pub fn gpu_entries(resources: Option<&Resources>, site: &Site) -> BTreeSet<GpuEntry> {
    let mut entries = BTreeSet::new();
    for amount in resources.into_iter().flat_map(Resources::amounts) {
        if ResourceKind::of(amount.resource, site).is_nvidia_gpu() {
            let counts = [amount.request, amount.limit].into_iter().flat_map(count_in);
            entries.extend(counts.map(|count| (amount.resource.into(), count)));
        }
    }
    entries
}
