//! What `gpuslot status` reports. Its JSON form is a promise to scripts, which docs/reference.md spells out.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::matching::Types;
use super::sources::Sources;
use super::states::NewPod;
use super::summary::{Tally, TypeSummary};
use crate::api::gpu_node::{GpuNodeStatus, GpuStatus, Problem, ShareLimit};
use crate::cli::room::Room;
use crate::cli::share_limit;
use crate::gpu::{GpuType, Usage};

const MIB: i64 = 1 << 20;

pub struct Filter<'a> {
    /// Empty for all.
    pub types: Vec<GpuType>,
    /// This and the next two leave GPUs out of the rows, but not out of the counts.
    pub namespace: Option<&'a str>,
    pub free: bool,
    pub summary: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    /// By node name, and then by index.
    pub gpus: Vec<Row>,
    pub types: Vec<TypeSummary>,
    pub nodes: Vec<NodeSummary>,
    /// What was left out, and why.
    pub omitted: Vec<String>,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Row {
    pub node: String,
    #[serde(flatten)]
    pub gpu: GpuStatus,
    pub live: Option<Usage>,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct NodeSummary {
    pub name: String,
    pub free_millicores: Option<i64>,
    #[serde(rename = "freeMemoryMiB")]
    pub free_memory_mib: Option<i64>,
    pub problems: Vec<Problem>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub blocking_pods: BTreeSet<String>,
    pub share_limit: Option<ShareLimit>,
    /// Where `--live` asks.
    #[serde(skip)]
    pub plugin: Option<String>,
}

impl Report {
    pub fn new(mut sources: Sources, filter: &Filter) -> Self {
        let reports = std::mem::take(&mut sources.reports);
        let wanted_types = Types::new(&filter.types, &sources.installation);
        let new_pod = NewPod::new(&sources.installation, filter.namespace);
        let mut tally = Tally::default();
        let mut rows = Vec::new();
        let mut nodes = Vec::new();
        for (name, mut status) in reports {
            let node = sources.nodes.get(&name);
            new_pod.correct(&mut status, node);
            let is_wanted = |gpu: &GpuStatus| wanted_types.include(gpu, node);
            tally.add_node(&name, node, &status.gpus, is_wanted);
            nodes.push(NodeSummary::new(&name, &status, &sources));

            let mut shown = status.gpus;
            shown.retain(|gpu| is_wanted(gpu) && filter.has_row_for(gpu));
            shown.sort_by_cached_key(index_as_numbers);
            for gpu in shown {
                rows.push(Row { node: name.clone(), gpu, live: None });
            }
        }
        Self { gpus: rows, types: tally.summaries(&sources), nodes, omitted: sources.omitted }
    }
}

impl Filter<'_> {
    fn has_row_for(&self, gpu: &GpuStatus) -> bool {
        if self.free {
            return gpu.free_devices() > 0;
        }
        !self.summary && self.namespace.is_none_or(|namespace| is_used_by(namespace, gpu))
    }
}

fn is_used_by(namespace: &str, gpu: &GpuStatus) -> bool {
    let mut straying = gpu.processes.iter().filter_map(|process| process.pod.as_ref()?.split_once('/'));
    gpu.holders.iter().any(|holder| holder.namespace == namespace) || straying.any(|(own, _)| own == namespace)
}

/// So that 10 comes after 9, and the slice 3:1 after 3:0.
fn index_as_numbers(gpu: &GpuStatus) -> Vec<u32> {
    gpu.index.split(':').map(|part| part.parse().unwrap_or_default()).collect()
}

impl NodeSummary {
    fn new(name: &str, status: &GpuNodeStatus, sources: &Sources) -> Self {
        let resources: BTreeSet<_> = status.gpus.iter().filter_map(|gpu| gpu.resource.as_deref()).collect();
        let rooms = resources.iter().map(|resource| Room::of(resource, &status.gpus, sources.nodes.get(name)));
        Self {
            name: name.into(),
            free_millicores: unrequested("cpu", name, sources).map(|cores| (cores * 1e3).round() as i64),
            free_memory_mib: unrequested("memory", name, sources).map(|bytes| (bytes as i64).div_euclid(MIB)),
            problems: status.problems.clone(),
            blocking_pods: rooms.flat_map(|room| room.blocking_pods).collect(),
            share_limit: share_limit::in_force(status).cloned(),
            plugin: status.plugin.clone(),
        }
    }
}

/// What the node's pods leave of a resource. `None` unless both the node and its pods were read.
fn unrequested(resource: &str, node: &str, sources: &Sources) -> Option<f64> {
    let allocatable = sources.nodes.get(node)?.allocatable(resource);
    let pods = sources.placed_pods.as_ref()?.get(node).into_iter().flatten();
    let requested: f64 = pods.map(|pod| pod.requested(resource)).sum();
    Some(allocatable - requested)
}
