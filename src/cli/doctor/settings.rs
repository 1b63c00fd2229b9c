//! Settings that name GPUs and find none on any node.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Cluster;
use super::findings::Findings;
use super::nearest;
use crate::gpu::{Card, GpuType};

/// How a plugin begins the name of such a setting. The resource, a colon and the entry follow.
const GPU_RESOURCES: &str = "gpuResources, ";
const DIGITS_OF_UUID: usize = 32;

/// It is only a note, since the node that a setting is meant for may be yet to come.
pub fn examine(cluster: &Cluster, findings: &mut Findings) {
    let mut finds_a_gpu = BTreeMap::<String, bool>::new();
    for (setting, finds_one) in cluster.reports.values().flat_map(|report| &report.settings) {
        *finds_a_gpu.entry(setting.clone()).or_default() |= finds_one;
    }
    let cards = whole_cards(cluster);
    add_unreported_types(cluster, &cards, &mut finds_a_gpu);
    for (setting, _) in finds_a_gpu.into_iter().filter(|(_, finds_one)| !finds_one) {
        let types = cards.iter().filter_map(Card::type_name);
        let hint = named_type(&setting).map(|(_, one)| nearest::hint(&one.to_string(), types)).unwrap_or_default();
        findings
            .note(&format!("this setting matches no GPU of any node: {setting}{hint}"))
            .remedy("`gpuslot status -o wide` shows each GPU's model, index, UUID and address");
    }
}

/// A plugin that is not up, or is of an earlier release, says nothing of `gpuResources`.
fn add_unreported_types(cluster: &Cluster, cards: &BTreeSet<Card>, finds_a_gpu: &mut BTreeMap<String, bool>) {
    for named in &cluster.installation.settings.gpu_resources {
        for gpu_type in named.types.iter().filter(|one| !is_index_or_uuid(one)) {
            let is_this = |(resource, one): (&str, GpuType)| named.name == *resource && one == *gpu_type;
            if !finds_a_gpu.keys().filter_map(|setting| named_type(setting)).any(is_this) {
                let finds_one = cards.iter().any(|card| gpu_type.matches(card));
                finds_a_gpu.insert(format!("{GPU_RESOURCES}{}: {gpu_type}", named.name), finds_one);
            }
        }
    }
}

/// The resource and the type in an entry of `gpuResources`.
fn named_type(setting: &str) -> Option<(&str, GpuType)> {
    let (resource, entry) = setting.strip_prefix(GPU_RESOURCES)?.split_once(": ")?;
    Some((resource, entry.parse().ok()?))
}

/// These read as types too, and only a plugin can judge them.
fn is_index_or_uuid(entry: &GpuType) -> bool {
    let text = entry.key();
    (text.len() <= 2 && text.parse::<u8>().is_ok()) || text.len() >= DIGITS_OF_UUID
}

/// A slice stands for its GPU.
fn whole_cards(cluster: &Cluster) -> BTreeSet<Card> {
    let reported = cluster.reports.values().flat_map(|report| &report.gpus).map(|gpu| gpu.card());
    let whole = |card: Card| match card.profile {
        Some(_) => Card { profile: None, memory_mib: None, ..card },
        None => card,
    };
    cluster.site().catalog.cards().cloned().chain(reported).map(whole).collect()
}
