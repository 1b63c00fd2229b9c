//! A kubelet that restarts fails each pod whose node selector or affinity no longer holds. So a label that a live
//! pod depends on stays as it is until that pod ends.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::api::keys::{POOL_LABEL_PREFIX, TYPE_LABEL_PREFIX};
use crate::api::nvidia_labels::PRODUCT_LABEL;
use crate::k8s::node::Node;
use crate::node::selection::PodSelection;

/// For each label that must stay as it is, a pod that depends on it.
pub type KeptLabels = BTreeMap<String, String>;

/// Which of these changes cannot be made yet. In a change, `None` removes the label.
pub fn kept(changes: &BTreeMap<String, Option<String>>, node: &Node, pods: &[PodSelection]) -> KeptLabels {
    let mut kept = KeptLabels::new();
    if changes.is_empty() {
        return kept;
    }
    let pods: Vec<_> = pods.iter().filter(|pod| pod.selects(node)).collect();
    let mut node = node.clone();
    let (of_pools, others): (Vec<_>, Vec<_>) = changes.iter().partition(|(key, _)| key.starts_with(POOL_LABEL_PREFIX));
    for (key, value) in others.into_iter().chain(of_pools) {
        let changed = with_label(&node, key, value.as_ref());
        let broken = pods.iter().find(|pod| !pod.selects(&changed)).map(|pod| &pod.pod);
        // GPUs are withheld while their pool's label is out of date, so that label is the last to change.
        let renames_pool = key.starts_with(POOL_LABEL_PREFIX) && value.is_some() && node.labels().contains_key(key);
        match broken.or_else(|| pod_with_former_type(&kept).filter(|_| renames_pool)) {
            Some(pod) => drop(kept.insert(key.clone(), pod.clone())),
            None => node = changed,
        }
    }
    kept
}

fn pod_with_former_type(kept: &KeptLabels) -> Option<&String> {
    kept.iter().find(|(key, _)| key.starts_with(TYPE_LABEL_PREFIX) || *key == PRODUCT_LABEL).map(|(_, pod)| pod)
}

fn with_label(node: &Node, key: &str, value: Option<&String>) -> Node {
    let mut node = node.clone();
    match value {
        Some(value) => node.labels_mut().insert(key.into(), value.clone()),
        None => node.labels_mut().remove(key),
    };
    node
}
