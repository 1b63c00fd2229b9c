//! `gpuslot doctor node/NAME`: what one node offers, and what keeps pods from it.

use anyhow::{Context, Result};

use super::cluster::Cluster;
use super::findings::Findings;
use super::{nearest, nodes, shares};
use crate::admission::catalog::NodeOffer;
use crate::api::dra::Class;
use crate::api::gpu_node::{GpuNodeStatus, Phase, State};
use crate::api::pool::Pool;
use crate::cli::reports::Doubt;
use crate::cli::status::NewPod;
use crate::gpu::{Card, DEFAULT_RESOURCE};
use crate::k8s::node::Node;
use crate::k8s::taints;

/// Fails if there is no such node.
pub fn examine(cluster: &Cluster, name: &str, findings: &mut Findings) -> Result<()> {
    let node = cluster.node(name).with_context(|| {
        let hint = nearest::hint(name, cluster.nodes.iter().map(Node::name));
        format!("there is no node {name:?}{hint}. `kubectl get nodes` lists them")
    })?;
    let offer = NodeOffer::of(node, &cluster.installation.settings);
    let report = cluster.reports.get(name);
    for trouble in nodes::troubles(cluster, node, &offer) {
        findings.problem(&trouble.text, &trouble.remedy);
    }
    if report.is_some_and(|report| report.phase == Phase::Unknown) {
        findings.skipped(&Doubt::UnknownPhase.to_string());
    } else if offer.pools.is_empty() && findings.is_empty() {
        findings.skipped("it advertises no GPUs, and nothing shows that it has any");
    } else if findings.is_empty() {
        let mut as_in_status = report.cloned();
        if let Some(report) = &mut as_in_status {
            NewPod::new(&cluster.installation, None).correct(report, Some(node));
        }
        for pool in &offer.pools {
            findings.ok(&describe_pool(pool, node, as_in_status.as_ref()));
        }
    }
    if !offer.pools.is_empty() {
        note_what_keeps_pods_off(node, &offer, findings);
    }
    if let Some(report) = report {
        shares::examine_node(report, findings);
    }
    for gpu in report.iter().flat_map(|report| &report.gpus) {
        if matches!(gpu.state, State::Cordoned | State::Occupied) {
            let reason = gpu.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            let note = findings.note(&format!("GPU {} is {}{reason}", gpu.index, gpu.state));
            if let Some(remedy) = &gpu.remedy {
                note.remedy(remedy);
            }
        }
    }
    Ok(())
}

/// As in `it offers 4 of nvidia.com/gpu (h100), with 3 free`.
fn describe_pool(pool: &Pool, node: &Node, report: Option<&GpuNodeStatus>) -> String {
    let types: Vec<_> = pool.cards.iter().filter_map(Card::type_name).collect();
    let types = if types.is_empty() { String::new() } else { format!(" ({})", types.join(", ")) };
    let offered = match pool.class() {
        Some(Class::Share) => return format!("it offers {}GB as shares of any size{types}", pool.count),
        Some(class) => format!("it offers {} to claims for {}{types}", pool.count, class.device_class()),
        None => format!("it offers {} of {}{types}", node.allocatable(&pool.resource), pool.resource),
    };
    let Some(report) = report else {
        return offered;
    };
    let gpus = report.gpus.iter().filter(|gpu| gpu.resource.as_deref() == Some(pool.resource.as_str()));
    let free: u32 = gpus.clone().map(|gpu| gpu.free_devices()).sum();
    match gpus.filter(|gpu| gpu.state == State::Reserved).map(|gpu| gpu.replicas.unwrap_or(1)).sum::<u32>() {
        0 => format!("{offered}, with {free} free"),
        reserved => format!("{offered}, with {free} free and {reserved} reserved"),
    }
}

fn note_what_keeps_pods_off(node: &Node, offer: &NodeOffer, findings: &mut Findings) {
    if node.spec.unschedulable {
        findings.note("it is unschedulable, so it gets no new pod").remedy("`kubectl uncordon` ends that");
    }
    // A taint that is named for the GPUs is there to keep other pods off.
    let is_for_gpus = |key: &str| key == DEFAULT_RESOURCE || offer.pool(key).is_some();
    for taint in node.spec.taints.iter().filter(|taint| taints::is_permanent(taint) && !is_for_gpus(&taint.key)) {
        findings.note(&format!("it has the taint {}, so only pods that tolerate that get its GPUs", taint.key));
    }
}
