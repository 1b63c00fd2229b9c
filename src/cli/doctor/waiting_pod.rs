//! Why the scheduler finds no node for a pod that asks for GPUs.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::findings::Findings;
use crate::admission::fit::{Needs, Obstacle};
use crate::admission::misfit::{GpuCounts, in_words};
use crate::api::gpu_node::GpuStatus;
use crate::cli::reports::doubt;
use crate::cli::room::Room;
use crate::k8s::affinity::Selectable;
use crate::k8s::node::Node;
use crate::text::some_of;

pub const NEVER: &str = "no node that is up could ever run it";
pub const CHANGE_REQUEST: &str = "Add such a node, or change the request; `gpuslot explain` shows what it means";
const HEED_SCHEDULER: &str = "Mend what the scheduler names, such as CPU, memory or volumes";
const WAIT_OR_HEED: &str = "Wait if the scheduler finds too few GPUs free, or else mend what it names";

/// How near a pod is to running on a node. A later one is nearer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    Never,
    WhenFree,
    Now,
}

/// `others_words` are what the scheduler and the webhook have said of it.
pub fn examine(cluster: &Cluster, needs: &Needs, others_words: &[String], findings: &mut Findings) {
    let (best, mut nodes_by_cause) = prospects(cluster, needs);
    let unjudged = nodes_outside_pools(cluster, needs);
    let asks = in_words(&needs.counts);
    let misfit = needs.misfit(cluster.site().catalog).filter(|misfit| !misfit.may_pass() || best == Prospect::Never);
    let finding = match (misfit, best) {
        _ if cluster.hidden.nodes => findings.problem(&format!("it waits for a node with {asks}"), WAIT_OR_HEED),
        (Some(misfit), _) => findings.problem(&format!("it asks for {asks}, and {NEVER}: {misfit}"), CHANGE_REQUEST),
        (None, Prospect::Now) if cluster.hidden.reports => {
            findings.problem(&format!("it waits for {asks}, and some nodes fit"), WAIT_OR_HEED)
        }
        (None, Prospect::Now) => findings.problem(&format!("it waits, though {asks} may be free"), HEED_SCHEDULER),
        (None, _) if !unjudged.is_empty() => findings
            .problem(&format!("it waits for {asks}, and no node whose GPUs are known can give that now"), WAIT_OR_HEED),
        (None, Prospect::WhenFree) => findings.problem(
            &format!("it waits for {asks}, and the nodes that fit have too few free"),
            "Wait, or free some; `gpuslot status` shows who has them",
        ),
        // Its selection is too large for admission to judge, but each node has been tried here.
        (None, Prospect::Never) => findings.problem(&format!("it asks for {asks}, and {NEVER}"), CHANGE_REQUEST),
    };
    if !unjudged.is_empty() {
        nodes_by_cause
            .insert("not judged, since it lists the resource and does not say of which GPUs".into(), unjudged);
    }
    for (cause, nodes) in &nodes_by_cause {
        finding.detail(&format!("{}: {cause}", some_of(nodes)));
    }
    for words in others_words {
        finding.detail(words);
    }
}

/// The best of any node, and the nodes by what keeps the pod off them.
fn prospects<'a>(cluster: &'a Cluster, needs: &Needs) -> (Prospect, BTreeMap<String, Vec<&'a str>>) {
    let nodes: BTreeMap<_, _> = cluster.nodes.iter().map(|node| (node.name(), node)).collect();
    let mut best = Prospect::Never;
    let mut nodes_by_cause = BTreeMap::<String, Vec<&str>>::new();
    for host in cluster.site().catalog.hosts() {
        let node = nodes[host.host.node_name()];
        let (prospect, cause) = match (needs.obstacle(host), shortage(cluster, &needs.counts, node)) {
            (None | Some(Obstacle::Away(_)), Some(shortage)) => (Prospect::WhenFree, shortage),
            (Some(Obstacle::NoResource(resource)), _) if node.capacity(&resource) > 0.0 => continue,
            (Some(obstacle), _) => (Prospect::Never, obstacle.to_string()),
            (None, None) if cluster.hidden.reports => (Prospect::Now, "it fits".into()),
            (None, None) => (Prospect::Now, "no lack of GPUs is known".into()),
        };
        best = best.max(prospect);
        nodes_by_cause.entry(cause).or_default().push(node.name());
    }
    (best, nodes_by_cause)
}

/// Those that have one of its resources, and no pool that tells of it.
fn nodes_outside_pools<'a>(cluster: &'a Cluster, needs: &Needs) -> Vec<&'a str> {
    let catalog = cluster.site().catalog;
    let resources: Vec<_> = needs.counts.keys().filter(|resource| catalog.has_outside_pools(resource)).collect();
    let has_pool =
        |node: &Node, name: &str| catalog.host(node.name()).is_some_and(|one| one.offer.pool(name).is_some());
    let is_outside = |node: &&Node| resources.iter().any(|name| node.capacity(name) > 0.0 && !has_pool(node, name));
    cluster.nodes.iter().filter(is_outside).map(Node::name).collect()
}

/// Why the node has too few GPUs free. `None` if it has enough, or no plugin of ours reports from it.
fn shortage(cluster: &Cluster, counts: &GpuCounts, node: &Node) -> Option<String> {
    let report = cluster.reports.get(node.name())?;
    for (resource, &count) in counts {
        let gpus: Vec<_> = report.gpus.iter().filter(|gpu| gpu.resource.as_ref() == Some(resource)).collect();
        if let Some(doubt) = gpus.iter().find_map(|gpu| doubt(gpu, report.phase, Some(node))) {
            return Some(doubt.to_string());
        }
        let room = Room::of(resource, &report.gpus, Some(node));
        if room.largest_request >= count {
            continue;
        }
        let mut shortage = format!("{} free{}", room.free, taken_by_state(&gpus));
        if room.largest_request < room.free {
            shortage += &format!("; the scheduler gives only {}, since {}", room.largest_request, room.why_less());
        }
        return Some(shortage);
    }
    None
}

/// As in `, 2 allocated, 1 unhealthy`.
fn taken_by_state(gpus: &[&GpuStatus]) -> String {
    let mut counts = BTreeMap::<String, u32>::new();
    for gpu in gpus.iter().filter(|gpu| gpu.free_devices() == 0) {
        *counts.entry(gpu.state.to_string()).or_default() += 1;
    }
    counts.iter().map(|(state, count)| format!(", {count} {state}")).collect()
}
