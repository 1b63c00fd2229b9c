//! The labels and annotations that the plugin keeps on its Node.

mod in_use;
pub mod nvidia;
mod pools;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::config::Options;
use super::device::Device;
use super::selection::PodSelection;
use crate::api::keys::{NODE_LABEL, NVIDIA_LABELS_ANNOTATION, POOLS_ANNOTATION, RUN_LABEL, UUIDS_ANNOTATION};
use crate::api::pool::{is_own_label, label_text, node_labels};
use crate::gpu::{Gpu, ResourceName};
use crate::k8s::Labels;
use crate::k8s::node::Node;
use in_use::KeptLabels;
use pools::{card_positions, pools};

/// What is to be done about the Node's labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Labelling {
    /// We cannot tell what is true, so the Node keeps what it has.
    #[default]
    Keep,
    /// Another plugin serves the GPUs. The labels that are still true of them stay.
    StandDown,
    Set(NodeLabels),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLabels {
    own: Labels,
    nvidia: Labels,
    /// As JSON. Absent on a node with no devices.
    pools: Option<String>,
    /// As JSON. Absent unless claims can have the devices.
    uuids: Option<String>,
}

/// A merge patch of the Node's metadata, in which `None` removes a key.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Changes {
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    #[serde(skip)]
    pub kept: KeptLabels,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

impl Labelling {
    /// Only what differs on this Node, and what none of its pods depends on.
    pub fn changes(&self, node: &Node, pods: &[PodSelection]) -> Changes {
        let mut changes = Changes::default();
        match self {
            Self::Keep => {}
            Self::StandDown => changes.labels = [(RUN_LABEL.into(), None)].into(),
            Self::Set(labels) => changes.labels = labels.wanted(node),
        }
        changes.labels.retain(|key, value| node.labels().get(key) != value.as_ref());
        changes.kept = in_use::kept(&changes.labels, node, pods);
        changes.labels.retain(|key, _| !changes.kept.contains_key(key));

        match self {
            Self::Keep => {}
            Self::StandDown => {
                changes.annotations = [POOLS_ANNOTATION, UUIDS_ANNOTATION].map(|key| (key.into(), None)).into()
            }
            Self::Set(labels) => changes.annotations = labels.annotations(node, &changes.kept),
        }
        changes.annotations.retain(|key, value| node.annotation(key) != value.as_deref());
        changes
    }
}

impl NodeLabels {
    pub fn new(gpus: &[Gpu], devices: &[Device], options: &Options, has_run: bool, nvidia: Labels) -> Self {
        let cards: Vec<_> = gpus.iter().filter(|gpu| !options.excludes(gpu)).map(|gpu| gpu.card(None)).collect();
        let pools = pools(devices);
        let mut own = node_labels(&cards, &pools, &options.resource_name);
        if has_run && !pools.is_empty() {
            own.insert(RUN_LABEL.into(), "true".into());
        }
        let uuids =
            pools.iter().any(|pool| pool.class().is_some()).then(|| json!(card_positions(devices, &pools)).to_string());
        if let (Some(_), Some(name)) = (&uuids, &options.node_name) {
            own.insert(NODE_LABEL.into(), label_text(name));
        }
        Self { own, nvidia, uuids, pools: (!devices.is_empty()).then(|| json!(pools).to_string()) }
    }

    /// Every label that is ours, with the value that it should have.
    fn wanted(&self, node: &Node) -> BTreeMap<String, Option<String>> {
        let mut present: Vec<_> = node.labels().keys().filter(|key| is_own_label(key)).map(String::as_str).collect();
        let mut written = self.own.clone();
        // Where GPU Feature Discovery runs, its labels are its own, even those that we wrote first.
        if !nvidia::discovery_runs(node) {
            present.extend(written_nvidia_keys(node));
            written.extend(self.nvidia.clone());
        }
        let removed = present.into_iter().map(|key| (key.into(), None));
        removed.chain(written.into_iter().map(|(key, value)| (key, Some(value)))).collect()
    }

    fn annotations(&self, node: &Node, kept: &KeptLabels) -> BTreeMap<String, Option<String>> {
        let mut nvidia_keys = BTreeSet::new();
        if !nvidia::discovery_runs(node) {
            nvidia_keys.extend(self.nvidia.keys().map(String::as_str));
            nvidia_keys.extend(written_nvidia_keys(node).filter(|key| kept.contains_key(*key)));
        }
        let nvidia_keys = (!nvidia_keys.is_empty()).then(|| Vec::from_iter(nvidia_keys).join(","));
        let values = [
            (NVIDIA_LABELS_ANNOTATION, nvidia_keys),
            (POOLS_ANNOTATION, self.pools.clone()),
            (UUIDS_ANNOTATION, self.uuids.clone()),
        ];
        values.map(|(key, value)| (key.into(), value)).into()
    }
}

fn written_nvidia_keys(node: &Node) -> impl Iterator<Item = &str> {
    node.annotation(NVIDIA_LABELS_ANNOTATION).unwrap_or_default().split(',')
}

/// The resources that the Node's labels still describe as they were. A pod that came by such a label could get a
/// share for a whole GPU, or another model than it asked for.
pub fn mislabelled(devices: &[Device], node: &Node) -> BTreeSet<ResourceName> {
    let differs = |(key, value): &(String, String)| node.labels().get(key).is_some_and(|shown| shown != value);
    pools(devices).into_iter().filter(|pool| pool.selector.iter().any(differs)).map(|pool| pool.resource).collect()
}
