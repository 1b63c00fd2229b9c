//! Checks each node. Nodes with the same problem are named together.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Cluster;
use super::findings::{Findings, Level};
use super::quotas;
use crate::admission::catalog::NodeOffer;
use crate::admission::denial::gpu_resources_advice;
use crate::admission::published;
use crate::api::gpu_node::{GpuNodeStatus, Phase, State};
use crate::api::pool::Pool;
use crate::api::settings::Settings;
use crate::cli::reports::{Doubt, doubt};
use crate::k8s::node::Node;

/// Labels that tell of NVIDIA hardware where no plugin of ours does.
const HARDWARE_LABELS: [&str; 6] = [
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.count",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
];
const LOOK_AT_PLUGIN: &str = "See `kubectl get pods -A -o wide -l app.kubernetes.io/name=gpuslot`; if the node has no \
    plugin pod, set the chart's tolerations or nodeSelector";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub text: String,
    pub remedy: String,
}

impl Trouble {
    fn new(text: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { text: text.into(), remedy: remedy.into() }
    }
}

pub fn examine(cluster: &Cluster, findings: &mut Findings) {
    let mut nodes_by_trouble = BTreeMap::<Trouble, Vec<&str>>::new();
    let mut nodes_with_gpus = 0;
    for node in &cluster.nodes {
        let offer = NodeOffer::of(node, &cluster.installation.settings);
        if !offer.pools.is_empty() {
            nodes_with_gpus += 1;
        }
        for trouble in troubles(cluster, node, &offer) {
            nodes_by_trouble.entry(trouble).or_default().push(node.name());
        }
    }
    for (trouble, nodes) in &nodes_by_trouble {
        findings.problem(&trouble.text, &trouble.remedy).about(nodes);
    }
    let in_unknown_phase = cluster.reports.iter().filter(|(_, report)| report.phase == Phase::Unknown);
    let in_unknown_phase: Vec<&str> = in_unknown_phase.map(|(node, _)| node.as_str()).collect();
    if !in_unknown_phase.is_empty() {
        findings.skipped(&Doubt::UnknownPhase.to_string()).about(&in_unknown_phase);
    } else if nodes_by_trouble.is_empty() {
        let total = cluster.nodes.len();
        let (level, verdict) = match nodes_with_gpus {
            0 => (Level::Skipped, "so none was checked"),
            _ => (Level::Ok, "and none has a problem"),
        };
        findings.say(level, &format!("{nodes_with_gpus} of {total} nodes advertise GPUs, {verdict}"));
    }
}

pub fn troubles(cluster: &Cluster, node: &Node, offer: &NodeOffer) -> BTreeSet<Trouble> {
    let mut found = BTreeSet::new();
    match cluster.reports.get(node.name()) {
        Some(report) => found.extend(reported_problems(node, report)),
        None => found.extend(unserved_hardware(node, &offer.pools, &cluster.installation.settings)),
    }
    found.extend(offer.fault.as_ref().map(|fault| Trouble::new(fault.to_string(), published::REMEDY)));
    found.extend(offer.pools.iter().filter(|pool| pool.class().is_none()).filter_map(mixed_models));
    found
}

/// For a node from which no plugin of ours reports.
fn unserved_hardware(node: &Node, pools: &[Pool], settings: &Settings) -> Option<Trouble> {
    let has_hardware = HARDWARE_LABELS.iter().any(|key| node.labels().get(*key).is_some_and(|value| value != "false"));
    let advertises_gpus = pools.iter().any(|pool| node.allocatable(&pool.resource) > 0.0);
    if !has_hardware || advertises_gpus {
        return None;
    }
    let text = "it has NVIDIA hardware and advertises no GPUs";
    if settings.plugin {
        return Some(Trouble::new(format!("{text}, because no gpuslot plugin reports from it"), LOOK_AT_PLUGIN));
    }
    let remedy = "Read the log of NVIDIA's plugin there, or set plugin.enabled";
    Some(Trouble::new(format!("{text}, because NVIDIA's plugin does not serve it"), remedy))
}

fn reported_problems(node: &Node, report: &GpuNodeStatus) -> Vec<Trouble> {
    let mut found = Vec::new();
    for problem in &report.problems {
        found.push(Trouble::new(&problem.message, &problem.remedy));
    }
    let is_dead = report.gpus.iter().any(|gpu| doubt(gpu, report.phase, Some(node)) == Some(Doubt::PluginDead));
    if is_dead || report.phase == Phase::Stopped {
        found.push(Trouble::new("it advertises no GPUs, because its plugin is not running", LOOK_AT_PLUGIN));
    }
    if !node.is_ready() && !report.gpus.is_empty() {
        found.push(Trouble::new("the node is not ready, so its GPUs cannot be used", "See `kubectl describe node`"));
    }
    for gpu in report.gpus.iter().filter(|gpu| gpu.state == State::Unhealthy) {
        let reason = gpu.reason.as_deref().unwrap_or_default();
        // A problem of the whole node is the reason of each of its GPUs, and is said once.
        if report.problems.iter().all(|problem| problem.message != reason) {
            let text = format!("GPU {} is unhealthy: {reason}", gpu.index);
            found.push(Trouble::new(text, gpu.remedy.as_deref().unwrap_or_default()));
        }
    }
    found
}

fn mixed_models(pool: &Pool) -> Option<Trouble> {
    let mut cards: Vec<_> = pool.cards.iter().collect();
    cards.sort_by_key(|card| (card.capability, card.memory_mib));
    let mut names: Vec<_> = cards.iter().filter_map(|card| card.type_name()).collect();
    names.dedup();
    if names.len() < 2 {
        return None;
    }
    let weakest = &names[0];
    let models = names.join(" and ");
    let remedy = match pool.share() {
        // A share's name follows from its size alone.
        Some(_) => "In the chart's `shares`, cut each of those types into shares of another size".into(),
        None => format!("For the {weakest} cards, {}. {}", gpu_resources_advice(weakest), quotas::ADVICE),
    };
    let text = format!("{} mixes {models}, so a request for one of those types never goes there", pool.resource);
    Some(Trouble::new(text, remedy))
}
