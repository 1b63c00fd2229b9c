//! Telling what an update asks for that the stored template did not.

use std::collections::{BTreeMap, BTreeSet};

use super::reapply::contradicts;
use super::record::{Asked, GpuEntry, canonical, gpu_entries};
use crate::admission::annotations::{is_request, is_users};
use crate::admission::site::Site;
use crate::admission::template::{Container, PodTemplate};
use crate::k8s::Labels;

/// A container's entry that is neither in the stored template nor in the manifest that it came from.
pub struct NewEntry {
    pub resource: String,
    pub count: u32,
    pub has_new_name: bool,
}

/// Its request annotations, and each container's GPUs.
pub fn requests_of<'a>(template: &'a PodTemplate, site: &Site) -> (Labels, BTreeMap<&'a str, BTreeSet<GpuEntry>>) {
    let entries = template.containers().map(|one| (one.name.as_str(), gpu_entries(one.resources.as_ref(), site)));
    (Asked::of(template, site).annotations, entries.filter(|(_, entries)| !entries.is_empty()).collect())
}

/// By key, the requests that are not what the manifest had. `None` is one that it has no more.
pub fn changed_annotations(
    sent: &PodTemplate,
    stored: &PodTemplate,
    asked: &Asked,
) -> BTreeMap<String, Option<String>> {
    let keys = sent.annotations().map(|(key, _)| key).filter(|key| is_users(key)).chain(asked.annotations.keys());
    let mut changes = BTreeMap::new();
    for key in keys {
        // What is still as it was stored may be ours, and tells nothing of the manifest.
        let is_untouched = sent.own_annotation(key).is_some() && sent.own_annotation(key) == stored.own_annotation(key);
        let meant = match is_untouched {
            true if asked.inherited.contains(key) => {
                sent.owner.as_ref().and_then(|owner| owner.annotations.get(key)).map(String::as_str)
            }
            true => continue,
            false => sent.annotation(key),
        };
        if meant.map(|text| canonical(key, text)).as_ref() != asked.annotations.get(key) {
            changes.insert(key.clone(), meant.map(Into::into));
        }
    }
    changes
}

/// The same, as far as it can be told where the first manifest is not known.
pub fn contradicting_annotations(sent: &PodTemplate, stored: &PodTemplate) -> BTreeMap<String, Option<String>> {
    let is_new = |(key, text): &(&String, &String)| {
        let is_inherited_again = sent.own_annotation(key).is_none() && stored.annotation(key).is_some();
        is_request(key) && !is_inherited_again && stored.annotation(key).is_none_or(|before| contradicts(text, before))
    };
    sent.annotations().filter(is_new).map(|(key, text)| (key.clone(), Some(text.clone()))).collect()
}

impl NewEntry {
    /// Of several, the one with the most GPUs: a zero beside it only takes away the earlier resource.
    pub fn of(container: &Container, known: &BTreeSet<GpuEntry>, site: &Site) -> Option<Self> {
        let names: BTreeSet<_> = known.iter().map(|(name, _)| name).collect();
        let mut entries = gpu_entries(container.resources.as_ref(), site);
        entries.retain(|entry| !known.contains(entry) && (entry.1 > 0 || names.contains(&entry.0)));
        let (resource, count) = entries.into_iter().max_by_key(|(_, count)| *count)?;
        Some(Self { has_new_name: !names.contains(&resource), resource, count })
    }
}
