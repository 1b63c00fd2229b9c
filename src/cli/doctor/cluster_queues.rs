//! Finds Kueue's ClusterQueues that cover some names of GPUs and not others. That may be meant, so it is a note.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::cluster::Cluster;
use super::findings::Findings;
use super::metadata::Metadata;
use super::quotas::resource_names;
use crate::api::dra::is_claimed;
use crate::cli::kueue_objects;
use crate::text::some_of;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterQueue {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    resource_groups: Vec<ResourceGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceGroup {
    covered_resources: Vec<String>,
}

pub async fn examine(cluster: &Cluster, findings: &mut Findings) {
    let queues = kueue_objects::list::<ClusterQueue>(&cluster.client, "clusterqueues", None).await;
    let queues = findings.listed(queues, "Kueue's ClusterQueues", "they are not checked").flatten().unwrap_or_default();
    let ours = resource_names(&cluster.site());
    let default = cluster.installation.settings.resource.to_string();
    let mut names_by_gap = BTreeMap::<Vec<&str>, Vec<&str>>::new();
    for queue in &queues {
        let is_covered = |name| queue.spec.resource_groups.iter().any(|group| group.covered_resources.contains(name));
        let missing: Vec<_> = ours.iter().filter(|name| !is_covered(name)).map(String::as_str).collect();
        // One that covers none is a queue for CPUs.
        let is_for_gpus =
            missing.len() < ours.len() || (ours.iter().any(|name| is_claimed(name)) && is_covered(&default));
        if !missing.is_empty() && is_for_gpus {
            names_by_gap.entry(missing).or_default().push(&queue.metadata.name);
        }
    }
    for (missing, names) in &names_by_gap {
        // Which of the two it is depends on Kueue's configuration file, which has no fixed place.
        let text = format!(
            "the ClusterQueue does not cover {}, so work that gets such GPUs waits for ever, or runs uncounted if \
             Kueue's excludeResourcePrefixes has the name",
            some_of(missing)
        );
        let mut remedy = "Add each name to its coveredResources, with a quota".to_owned();
        if missing.iter().any(|name| is_claimed(name)) {
            remedy += ". A claim counts only under Kueue's deviceClassMappings, which `gpuslot kueue` prints";
        }
        findings.note(&text).remedy(&remedy).about(names);
    }
}
