//! What a live pod has selected its node by.

use kube::ResourceExt;
use serde_json::Value;

use crate::k8s::Labels;
use crate::k8s::affinity::Selection;
use crate::k8s::node::Node;
use crate::k8s::pod::Pod;

/// Only the DaemonSet controller gives its pods this label.
const DAEMON_SET_LABEL: &str = "pod-template-generation";

#[derive(Clone, Debug, PartialEq)]
pub struct PodSelection {
    /// As `<namespace>/<name>`.
    pub pod: String,
    node_selector: Option<Labels>,
    terms: Vec<Value>,
}

impl PodSelection {
    /// `None` for a pod that depends on no label. A DaemonSet's pod is meant to follow the labels, and never ends.
    pub fn of(pod: &Pod) -> Option<Self> {
        let selects = pod.spec.node_selector.is_some() || !pod.required_terms().is_empty();
        let counts = selects && !pod.has_ended() && !pod.labels().contains_key(DAEMON_SET_LABEL);
        counts.then(|| Self {
            pod: pod.full_name(),
            node_selector: pod.spec.node_selector.clone(),
            terms: pod.required_terms().to_vec(),
        })
    }

    pub fn selects(&self, node: &Node) -> bool {
        Selection::new(self.node_selector.as_ref(), &self.terms).obstacle(node).is_none()
    }
}
