//! Why one pod has no GPU yet.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1;
use kube::Api;

use super::placed_pod::PlacedPod;
use super::{Cluster, Findings};
use crate::admission::Site;
use crate::admission::annotations::is_request;
use crate::admission::catalog::Catalog;
use crate::admission::fit::{Needs, Obstacle};
use crate::admission::misfit::{GpuCounts, in_words};
use crate::admission::plan::{Exposure, UNGUARDED};
use crate::admission::request::Request;
use crate::admission::template::PodTemplate;
use crate::api::gpu_node::GpuStatus;
use crate::cli::fit::while_held_by;
use crate::cli::installation::Installation;
use crate::cli::manifests;
use crate::cli::reports::{Room, doubt};
use crate::k8s::affinity::Selectable;
use crate::k8s::node::Node;
use crate::text::{quoted, some_of};

const NEVER: &str = "no node that is up could ever run it";
const CHANGE_REQUEST: &str = "Add such a node, or change the request; `gpuslot explain` shows what it means";

/// How near a pod is to running on a node. A later one is nearer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    Never,
    WhenFree,
    Now,
}

/// Fails if the pod cannot be read.
pub async fn examine(cluster: &Cluster, name: &str, findings: &mut Findings) -> Result<()> {
    let pod = fetch(cluster, name).await?;
    let template = template_of(&pod)?;
    let uninstalled = Installation::default();
    let Installation { settings, policy, .. } = cluster.installation.as_ref().unwrap_or(&uninstalled);
    let site = Site { settings, policy, catalog: &Catalog::of(&cluster.nodes, settings) };
    let needs = Needs::of(&template, &site);
    let gates = scheduling_gates(&pod);
    let status = pod.status.clone().unwrap_or_default();

    let is_placed = !template.spec.node_name.is_empty();
    if needs.counts.is_empty() {
        match needs.misfit(site.catalog).filter(|_| !is_placed) {
            Some(misfit) => findings.problem(&format!("{NEVER}: {misfit}"), CHANGE_REQUEST),
            None => explain_no_gpu(&template, &site, &cluster.namespace, findings),
        }
    } else if is_placed {
        PlacedPod { name, pod: &template, status: &status, needs: &needs }.examine(cluster, settings, findings);
    } else if !gates.is_empty() {
        findings.problem(
            &format!("it is held by the scheduling gate {}", gates.join(", ")),
            "Look at the queue or controller that owns the gate",
        );
    } else {
        explain_wait(cluster, &needs, site.catalog, findings);
        if let Some(message) = schedulers_message(&status) {
            findings.say("", &format!("The scheduler says: {message}"));
        }
    }
    Ok(())
}

pub fn template_of(pod: &v1::Pod) -> Result<PodTemplate> {
    manifests::view(&serde_json::to_value(pod)?)
}

async fn fetch(cluster: &Cluster, name: &str) -> Result<v1::Pod> {
    let api = Api::namespaced(cluster.client.clone(), &cluster.namespace);
    let found = api.get_opt(name).await.context("cannot read the pod")?;
    found.with_context(|| {
        format!("there is no pod {} in the namespace {}; name another with -n", quoted(name), cluster.namespace)
    })
}

fn scheduling_gates(pod: &v1::Pod) -> Vec<&str> {
    let gates = pod.spec.as_ref().and_then(|spec| spec.scheduling_gates.as_deref()).unwrap_or_default();
    gates.iter().map(|gate| gate.name.as_str()).collect()
}

fn schedulers_message(status: &v1::PodStatus) -> Option<&str> {
    let scheduled = status.conditions.as_ref()?.iter().find(|condition| condition.type_ == "PodScheduled")?;
    scheduled.message.as_deref()
}

fn explain_no_gpu(pod: &PodTemplate, site: &Site, namespace: &str, findings: &mut Findings) {
    let exposure = Exposure::of(pod, site);
    let declines = |text: &str| text.parse().is_ok_and(|request: Request| request.is_none());
    match pod.annotations().find(|(key, text)| is_request(key) && !declines(text)) {
        Some((key, _)) if site.settings.exempts(namespace) => findings.problem(
            &format!("it has the annotation {key}, but its namespace is exempt from the webhook"),
            "Create it in another namespace, or with a limit on nvidia.com/gpu",
        ),
        Some((key, _)) => findings.problem(
            &format!("it has the annotation {key}, but the webhook did not see it when it was created"),
            "Run `gpuslot doctor`, then create the pod again",
        ),
        None if exposure == Exposure::GivenGpus => {
            findings.say("skipped", "it asks for none of gpuslot's GPUs, and others may give it some");
        }
        None => findings.problem(
            "it asks for no GPU",
            "Create it again with the annotation gpuslot.io/accelerator, or a limit on nvidia.com/gpu",
        ),
    }
    if let Exposure::Unguarded(remedy) = exposure {
        findings.say("note", UNGUARDED);
        findings.say("", &remedy.to_string());
    }
}

fn explain_wait(cluster: &Cluster, needs: &Needs, catalog: &Catalog, findings: &mut Findings) {
    let nodes: BTreeMap<_, _> = cluster.nodes.iter().map(|node| (node.name(), node)).collect();
    let mut best = Prospect::Never;
    let mut nodes_by_cause = BTreeMap::<String, Vec<&str>>::new();
    for host in catalog.hosts() {
        let node = nodes[host.host.node_name()];
        let (prospect, cause) = match (needs.obstacle(host), shortage(cluster, &needs.counts, node)) {
            (None | Some(Obstacle::Away(_)), Some(shortage)) => (Prospect::WhenFree, shortage),
            (Some(obstacle), _) => (Prospect::Never, obstacle.to_string()),
            (None, None) => (Prospect::Now, "no lack of GPUs is known".into()),
        };
        best = best.max(prospect);
        nodes_by_cause.entry(cause).or_default().push(node.name());
    }
    let asks = in_words(&needs.counts);
    let misfit = needs.misfit(catalog).filter(|misfit| !misfit.may_pass() || best == Prospect::Never);
    match (misfit, best) {
        (Some(misfit), _) => findings.problem(&format!("it asks for {asks}, and {NEVER}: {misfit}"), CHANGE_REQUEST),
        (None, Prospect::WhenFree) => findings.problem(
            &format!("it waits for {asks}, and the nodes that fit have too few free"),
            "Wait, or free some; `gpuslot status` shows who has them",
        ),
        (None, Prospect::Now | Prospect::Never) => findings.problem(
            &format!("it waits, though {asks} may be free"),
            "Mend what the scheduler names, such as CPU, memory or volumes",
        ),
    }
    for (cause, nodes) in &nodes_by_cause {
        findings.say("", &format!("{}: {cause}", some_of(nodes)));
    }
}

/// Why the node has too few GPUs free. `None` if it has enough, or no plugin of ours reports from it.
fn shortage(cluster: &Cluster, counts: &GpuCounts, node: &Node) -> Option<String> {
    let report = cluster.reports.get(node.name())?;
    for (resource, &count) in counts {
        let gpus: Vec<_> = report.gpus.iter().filter(|gpu| gpu.resource.as_ref() == Some(resource)).collect();
        if let Some(doubt) = gpus.iter().find_map(|gpu| doubt(gpu, report.phase, Some(node))) {
            return Some(doubt.to_string());
        }
        let Room { free, largest_request, blocking_pods } = Room::of(&gpus);
        if largest_request >= count {
            continue;
        }
        let mut shortage = format!("{free} free{}", taken_by_state(&gpus));
        if largest_request < free {
            let holding = while_held_by(&blocking_pods);
            shortage += &format!(
                "; the scheduler gives only {largest_request}, since a GPU that is out counts twice {holding}"
            );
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
