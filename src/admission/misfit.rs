//! Why no node that is up could ever run a pod. Each message says what would.

use std::collections::{BTreeMap, BTreeSet};

use crate::gpu::Share;
use crate::text::{quoted, some_of};

/// The most GPUs that a pod holds at one time, by resource name. No count is zero.
pub type GpuCounts = BTreeMap<String, u32>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error("no node offers {}; {}", quoted(.resource), what_is_offered(.resource, .offered))]
    NotOffered { resource: String, offered: BTreeSet<String> },
    #[error("no node can give {count} of {resource}: the most on one node is {most}, so ask for {most} or fewer")]
    TooFew { resource: String, count: u32, most: u32 },
    #[error(
        "its containers hold {count} of {resource} together, and the most on one node is {most}; ask for fewer, or put \
         them in separate pods"
    )]
    TooFewTogether { resource: String, count: u32, most: u32 },
    #[error("a pod runs on one node, and no node has {}; put its containers in separate pods", in_words(.0))]
    NotTogether(GpuCounts),
    #[error("no node in DRA mode has all the GPUs that its claim asks for; `gpuslot status` lists the cluster's")]
    NotClaimable,
    #[error("no node with {} is labelled with its GPU type; run `gpuslot doctor`", in_words(.0))]
    Unlabelled(GpuCounts),
    #[error("its {field} excludes every node that can give it {} ({nodes}); change or remove that", in_words(.counts))]
    Excluded { field: &'static str, counts: GpuCounts, nodes: String },
    #[error("every node that fits ({nodes}) has a taint such as {taint}; add a toleration for it")]
    Tainted { taint: String, nodes: String },
    #[error("every node that fits ({nodes}) lists no {resource} at present; run `gpuslot doctor`")]
    Away { resource: String, nodes: String },
}

impl Misfit {
    /// Whether it may end without a new node: a plugin returns, or a queue adds a toleration.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unlabelled(_) | Self::Tainted { .. } | Self::Away { .. })
    }
}

/// As in `2 of nvidia.com/gpu`.
pub fn in_words(counts: &GpuCounts) -> String {
    let each: Vec<_> = counts.iter().map(|(resource, count)| format!("{count} of {resource}")).collect();
    each.join(" and ")
}

fn what_is_offered(resource: &str, offered: &BTreeSet<String>) -> String {
    if offered.is_empty() {
        return "the cluster has no GPU nodes".into();
    }
    let names = some_of(&Vec::from_iter(offered.iter().map(String::as_str)));
    if offered.contains(&format!("{resource}.shared")) {
        return format!("the cluster has {names}, so ask for a time-sliced GPU with the annotation's \"shared: true\"");
    }
    if let Some(largest) = offered.iter().filter_map(|name| Share::of_resource(name)).max() {
        return format!("the cluster has {names}; for a share, write the annotation's \"share: {largest}\" or less");
    }
    format!("the cluster has {names}")
}
