//! For each type of GPU: how many are free, the largest request that fits now, and the pods that wait.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::matching::{Offer, asks_for};
use super::sources::Sources;
use crate::api::gpu_node::GpuStatus;
use crate::cli::reports::{Room, pools};
use crate::gpu::Card;
use crate::k8s::affinity::Selection;
use crate::k8s::pod::Pod;

#[skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct TypeSummary {
    pub r#type: String,
    /// If so, the counts are of replicas.
    pub shared: bool,
    pub free: u32,
    pub total: u32,
    pub largest_request: u32,
    pub waiting_pods: Option<usize>,
}

/// Counts GPUs, a node at a time.
#[derive(Default)]
pub struct Tally {
    counts: BTreeMap<Key, Count>,
    /// A large cluster has thousands of GPUs, and a few kinds of card.
    type_names: BTreeMap<Card, String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    type_name: String,
    shared: bool,
}

#[derive(Default)]
struct Count {
    free: u32,
    total: u32,
    largest_request: u32,
    offers: BTreeSet<Offer>,
    nodes: BTreeSet<String>,
}

impl Tally {
    /// `gpus` are all that the node has. Only those that are wanted count.
    pub fn add_node(&mut self, node: &str, gpus: &[GpuStatus], is_wanted: impl Fn(&GpuStatus) -> bool) {
        for pool in pools(gpus) {
            let wanted: Vec<&GpuStatus> = pool.iter().copied().filter(|gpu| is_wanted(gpu)).collect();
            let type_names: BTreeSet<String> = wanted.iter().map(|gpu| self.type_name(gpu)).collect();
            // A typed request goes only where every GPU of the resource fits it.
            let is_uniform = wanted.len() == pool.len() && type_names.len() == 1;
            let largest_request = if is_uniform { Room::of(&pool).largest_request } else { 0 };
            for gpu in wanted {
                self.add_gpu(node, gpu, largest_request);
            }
        }
    }

    fn add_gpu(&mut self, node: &str, gpu: &GpuStatus, largest_request: u32) {
        let key = Key { type_name: self.type_name(gpu), shared: gpu.replicas.is_some() };
        let count = self.counts.entry(key).or_default();
        count.total += gpu.replicas.unwrap_or(1);
        count.free += gpu.free_devices();
        count.largest_request = count.largest_request.max(largest_request);
        count.nodes.insert(node.into());
        count.offers.insert(Offer::of(gpu));
    }

    fn type_name(&mut self, gpu: &GpuStatus) -> String {
        let entry = self.type_names.entry(gpu.card());
        entry.or_insert_with_key(|card| card.type_name().unwrap_or_else(|| "unknown".into())).clone()
    }

    /// In the order of their names.
    pub fn into_summaries(self, sources: &Sources) -> Vec<TypeSummary> {
        let mut summaries = Vec::new();
        for (key, count) in self.counts {
            summaries.push(TypeSummary {
                r#type: key.type_name,
                shared: key.shared,
                free: count.free,
                total: count.total,
                largest_request: count.largest_request,
                waiting_pods: sources.unplaced_pods.as_ref().map(|pods| count.waiting_among(pods, sources)),
            });
        }
        summaries
    }
}

impl Count {
    /// How many of these pods ask for this type, and select a node that has it.
    fn waiting_among(&self, pods: &[Pod], sources: &Sources) -> usize {
        // A workflow's pods select alike, so the nodes are searched once for all of them.
        let mut pods_by_selection = BTreeMap::<Selection, usize>::new();
        for pod in pods {
            if self.offers.iter().any(|offer| asks_for(pod, offer, &sources.installation)) {
                let selection = Selection::new(pod.spec.node_selector.as_ref(), pod.required_terms());
                *pods_by_selection.entry(selection).or_default() += 1;
            }
        }
        pods_by_selection.retain(|selection, _| self.has_node_for(selection, sources));
        pods_by_selection.values().sum()
    }

    /// A node that cannot be read is taken to be selected.
    fn has_node_for(&self, selection: &Selection, sources: &Sources) -> bool {
        self.nodes.iter().any(|name| match sources.nodes.get(name) {
            Some(node) => selection.obstacle(node).is_none(),
            None => true,
        })
    }
}
