//! What is kept on a Job's template, in `gpuslot.io/placement`, for the sake of a later update.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::changes::Plan;
use crate::admission::placement::{MAX_TERMS, Placement};
use crate::admission::resources::{ResourceKind, count_in};
use crate::admission::site::Site;
use crate::admission::template::{PodTemplate, Resources};
use crate::api::keys::PLACEMENT;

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
        Self { placement, replaced: Some(replaced) }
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
