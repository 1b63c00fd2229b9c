//! Settings that name GPUs and find none on any node.

use std::collections::BTreeMap;

use super::{Cluster, Findings};

/// It is only a note, since the node that a setting is meant for may be yet to come.
pub fn examine(cluster: &Cluster, findings: &mut Findings) {
    let mut finds_a_gpu = BTreeMap::<&str, bool>::new();
    for (setting, finds_one) in cluster.reports.values().flat_map(|report| &report.settings) {
        *finds_a_gpu.entry(setting).or_default() |= finds_one;
    }
    for (setting, _) in finds_a_gpu.into_iter().filter(|(_, finds_one)| !finds_one) {
        findings.say("note", &format!("this setting matches no GPU of any node: {setting}"));
        findings.say("", "`gpuslot status -o wide` shows each GPU's model, index, UUID and address");
    }
}
