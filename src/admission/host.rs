//! One GPU node, as far as a pod's `nodeName` and `nodeSelector` can tell it from others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::template::PodSpec;
use crate::k8s::node::Node;

/// A node may have hundreds of labels, so only their hashes are kept. A collision costs no more than a warning.
#[derive(Debug, PartialEq)]
pub struct Host {
    name: String,
    /// Sorted.
    label_hashes: Vec<u64>,
}

impl Host {
    pub fn of(node: &Node) -> Self {
        let mut label_hashes: Vec<_> = node.labels().iter().map(hash_of).collect();
        label_hashes.sort_unstable();
        Self { name: node.name().into(), label_hashes }
    }

    pub fn is_selected_by(&self, spec: &PodSpec) -> bool {
        let has_label = |label| self.label_hashes.binary_search(&hash_of(label)).is_ok();
        (spec.node_name.is_empty() || spec.node_name == self.name) && spec.node_selector.iter().all(has_label)
    }
}

fn hash_of(label: (&String, &String)) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(label)
}
