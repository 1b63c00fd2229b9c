//! Why the scheduler finds no node for a pod that asks for GPUs.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::findings::Findings;
use crate::admission::catalog::NodeOffer;
use crate::admission::fit::{Needs, Obstacle};
use crate::admission::misfit::in_words;
use crate::api::gpu_node::{GpuStatus, State};
use crate::cli::prospect::{NEVER, Prospect, Shortage, Supply};
use crate::cli::terminal::counted;
use crate::gpu::Share;
use crate::k8s::node::Node;
use crate::text::some_of;

pub const CHANGE_REQUEST: &str = "Add such a node, or change the request; `gpuslot explain` shows what it means";
const HEED_SCHEDULER: &str = "Mend what the scheduler names, such as CPU, memory or volumes";
const KEEPS_TO_SHARE: &str = "It waits for a share of that size, even while a larger share or a whole GPU is free";
const CHANGED_MODE: &str = "A limit cannot run on a node in DRA mode, nor a claim on any other. If its nodes have changed \
    their mode, create the pod or its Job again";
const WAIT_OR_HEED: &str = "Wait if the scheduler finds too few GPUs free, or else mend what it names";

/// How near a pod is to running on a node. A later one is nearer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Nearness {
    Never,
    WhenFree,
    Now,
}

/// `others_words` are what the scheduler and the webhook have said of it.
pub fn examine(cluster: &Cluster, needs: &Needs, others_words: &[String], findings: &mut Findings) {
    let (best, mut nodes_by_cause) = prospects(cluster, needs);
    let unjudged = nodes_outside_pools(cluster, needs);
    let asks = in_words(&needs.counts);
    let misfit = needs.misfit(cluster.site().catalog).filter(|misfit| !misfit.may_pass() || best == Nearness::Never);
    let finding = match (misfit, best) {
        _ if cluster.hidden.nodes => findings.problem(&format!("it waits for a node with {asks}"), WAIT_OR_HEED),
        (Some(misfit), _) => findings.problem(&format!("it asks for {asks}, and {NEVER}: {misfit}"), CHANGE_REQUEST),
        (None, Nearness::Now) if cluster.hidden.reports => {
            findings.problem(&format!("it waits for {asks}, and some nodes fit"), WAIT_OR_HEED)
        }
        (None, Nearness::Now) => findings.problem(&format!("it waits, though {asks} may be free"), HEED_SCHEDULER),
        (None, _) if !unjudged.is_empty() => findings
            .problem(&format!("it waits for {asks}, and no node whose GPUs are known can give that now"), WAIT_OR_HEED),
        (None, Nearness::WhenFree) => findings.problem(
            &format!("it waits for {asks}, and the nodes that fit have too few free"),
            "Wait, or free some; `gpuslot status` shows who has them",
        ),
        // Its selection is too large for admission to judge, but each node has been tried here.
        (None, Nearness::Never) => findings.problem(&format!("it asks for {asks}, and {NEVER}"), CHANGE_REQUEST),
    };
    if is_for_other_mode(cluster, needs) {
        finding.detail(CHANGED_MODE);
    }
    if !unjudged.is_empty() {
        nodes_by_cause
            .insert("not judged, since it lists the resource and does not say of which GPUs".into(), unjudged);
    }
    for (cause, nodes) in &nodes_by_cause {
        finding.detail(&format!("{}: {cause}", some_of(nodes)));
    }
    if best == Nearness::WhenFree && needs.counts.keys().any(|resource| Share::of_resource(resource).is_some()) {
        finding.detail(KEEPS_TO_SHARE);
    }
    for words in others_words {
        finding.detail(words);
    }
}

fn is_for_other_mode(cluster: &Cluster, needs: &Needs) -> bool {
    let catalog = cluster.site().catalog;
    let others = if needs.claimed.is_empty() { catalog.for_claims() } else { catalog.for_limits() };
    !others.hosts().is_empty() && catalog.hosts().iter().all(|node| !needs.could_use(node))
}

/// The best of any node, and the nodes by what keeps the pod off them.
fn prospects<'a>(cluster: &'a Cluster, needs: &Needs) -> (Nearness, BTreeMap<String, Vec<&'a str>>) {
    let supply = Supply::new(cluster.site().catalog, &cluster.nodes, |name| cluster.reports.get(name));
    let mut best = Nearness::Never;
    let mut nodes_by_cause = BTreeMap::<String, Vec<&str>>::new();
    for (node, prospect) in supply.prospects(needs) {
        let (nearness, cause) = match prospect {
            Prospect::WhenFree(shortage) => (Nearness::WhenFree, describe(&shortage)),
            Prospect::Never(Obstacle::NoResource(resource)) if is_unjudged(cluster, node, &resource) => continue,
            Prospect::Never(obstacle) => (Nearness::Never, obstacle.to_string()),
            Prospect::Now if cluster.hidden.reports => (Nearness::Now, "it fits".into()),
            Prospect::Now => (Nearness::Now, "no lack of GPUs is known".into()),
        };
        best = best.max(nearness);
        nodes_by_cause.entry(cause).or_default().push(node.name());
    }
    (best, nodes_by_cause)
}

fn nodes_outside_pools<'a>(cluster: &'a Cluster, needs: &Needs) -> Vec<&'a str> {
    let catalog = cluster.site().catalog;
    let resources: Vec<_> = needs.counts.keys().filter(|resource| catalog.has_outside_pools(resource)).collect();
    let is_outside = |node: &&Node| resources.iter().any(|name| is_unjudged(cluster, node, name));
    cluster.nodes.iter().filter(is_outside).map(Node::name).collect()
}

/// Whether it has the resource, and no pool that tells of it.
fn is_unjudged(cluster: &Cluster, node: &Node, resource: &str) -> bool {
    let offer = || NodeOffer::of(node, &cluster.installation.settings);
    node.capacity(resource) > 0.0 && offer().has_outside_pools(resource)
}

fn describe(shortage: &Shortage) -> String {
    let room = match &shortage.room {
        Ok(room) => room,
        Err(doubt) => return doubt.to_string(),
    };
    let mut text = format!("{} free{}", shortage.free_in_words(room), taken_by_state(&shortage.gpus));
    if room.largest_request < room.free {
        text += &format!("; the scheduler gives only {}, since {}", room.largest_request, room.why_less());
    }
    text
}

/// As in `, 2 allocated, 1 unhealthy`. Beside a count of shares it is `, 1 GPU unhealthy`, and the rest are allocated.
fn taken_by_state(gpus: &[&GpuStatus]) -> String {
    let mut counts = BTreeMap::<String, u32>::new();
    let is_cut = gpus.iter().any(|gpu| gpu.share().is_some());
    for gpu in gpus.iter().filter(|gpu| gpu.free_devices() == 0 && !(is_cut && gpu.state == State::Allocated)) {
        *counts.entry(gpu.state.to_string()).or_default() += 1;
    }
    let in_words = |count: u32| if is_cut { counted(count as usize, "GPU") } else { count.to_string() };
    counts.iter().map(|(state, count)| format!(", {} {state}", in_words(*count))).collect()
}
