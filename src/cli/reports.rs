//! What the plugins report in their `GpuNode`s, and how far that can be trusted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use kube::api::{ListParams, ObjectMeta};
use kube::{Client, Resource, ResourceExt};
use serde::Deserialize;

use super::connection::{has_code, list};
use super::hidden_names;
use crate::api::dra::{DRIVER, slice_name};
use crate::api::gpu_node::{CLAIMS_NOT_SERVED, GpuNode, GpuNodeStatus, GpuStatus, Phase};
use crate::k8s::dra::ResourceSlice;
use crate::k8s::node::Node;
use crate::k8s::taints;

/// By node name. A plugin makes its `GpuNode` a moment before it first reports, and is `None` meanwhile.
pub type Reports = BTreeMap<String, Option<GpuNodeStatus>>;

/// A `GpuNode` without its spec. Since any status can be read, no object can fail a list of these.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = GpuNode)]
struct StatusOnly {
    metadata: ObjectMeta,
    status: Option<GpuNodeStatus>,
}

/// Its devices would be most of the work of reading it.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ResourceSlice)]
struct SliceName {
    metadata: ObjectMeta,
}

/// Why what the plugin last wrote does not mean that a pod could have a GPU.
#[derive(Clone, Copy, PartialEq, derive_more::Display)]
pub enum Doubt {
    #[display("its node cannot be read")]
    NodeUnread,
    #[display("the node is not ready")]
    NodeNotReady,
    #[display("the plugin has stopped")]
    PluginStopped,
    #[display("another device plugin serves the node")]
    OtherPlugin,
    #[display("this release does not know the plugin's phase")]
    UnknownPhase,
    #[display("kubelet hears nothing from the plugin")]
    PluginDead,
    #[display("the node is unschedulable")]
    NodeUnschedulable,
    #[display("the node has the taint {_0}")]
    NodeInTrouble(&'static str),
}

/// One node's GPUs, by resource name.
pub fn pools(gpus: &[GpuStatus]) -> Vec<Vec<&GpuStatus>> {
    let mut pools = BTreeMap::<Option<&str>, Vec<&GpuStatus>>::new();
    for gpu in gpus {
        pools.entry(gpu.resource.as_deref()).or_default().push(gpu);
    }
    pools.into_values().collect()
}

/// With the names of the pods that the user may see: those of all namespaces, or else those of this one.
pub async fn read_from(client: &Client, namespace: &str) -> Result<Option<Reports>> {
    let Some(mut reports) = read_as_stored(client).await? else {
        return Ok(None);
    };
    hidden_names::reveal(client, namespace, gpus_by_node(&mut reports)).await;
    Ok(Some(reports))
}

/// The same for a command that names a holder only where it is in a waiting pod's way.
pub async fn read_naming_blockers(client: &Client, namespace: &str) -> Result<Option<Reports>> {
    let Some(mut reports) = read_as_stored(client).await? else {
        return Ok(None);
    };
    hidden_names::reveal_blocking(client, namespace, gpus_by_node(&mut reports)).await;
    Ok(Some(reports))
}

fn gpus_by_node(reports: &mut Reports) -> Vec<(&str, &mut [GpuStatus])> {
    reports.iter_mut().filter_map(|(node, report)| Some((node.as_str(), &mut *report.as_mut()?.gpus))).collect()
}

/// `None` where the cluster does not know the kind, since the plugin is not installed.
pub async fn read_as_stored(client: &Client) -> Result<Option<Reports>> {
    let gpu_nodes: Vec<StatusOnly> = match list(client, ListParams::default()).await {
        Err(error) if has_code(&error, 404) => return Ok(None),
        Err(error) if has_code(&error, 403) => {
            bail!("you may not list GpuNodes; ask to be bound to the role gpuslot-viewer")
        }
        other => other.context("cannot list the GpuNodes")?,
    };
    let mut reports = gpu_nodes.into_iter().map(|gpu_node| (gpu_node.name_any(), gpu_node.status)).collect();
    mark_those_without_slices(client, &mut reports).await;
    Ok(Some(reports))
}

/// A plugin that was killed leaves its report behind. In DRA mode only its ResourceSlice shows that, since kubelet
/// deletes it. A user who may not list those takes the report's word.
async fn mark_those_without_slices(client: &Client, reports: &mut Reports) {
    // A plugin that cannot publish says so itself.
    let serves_claims = |report: &GpuNodeStatus| {
        let has_failed = report.problems.iter().any(|problem| problem.reason == CLAIMS_NOT_SERVED);
        report.phase == Phase::Serving && !has_failed && report.gpus.iter().any(GpuStatus::is_for_claims)
    };
    if !reports.values().flatten().any(serves_claims) {
        return;
    }
    let ours = ListParams::default().fields(&format!("spec.driver={DRIVER}"));
    let Ok(slices) = list::<SliceName>(client, ours).await else {
        return;
    };
    let names = BTreeSet::from_iter(slices.iter().map(SliceName::name_any));
    for (_, report) in reports.iter_mut().filter(|(node, _)| !names.contains(&slice_name(node))) {
        if let Some(report) = report.as_mut().filter(|report| serves_claims(report)) {
            report.phase = Phase::Stopped;
        }
    }
}

pub fn doubt(gpu: &GpuStatus, phase: Phase, node: Option<&Node>) -> Option<Doubt> {
    let Some(node) = node else {
        return Some(Doubt::NodeUnread);
    };
    let is_advertised =
        gpu.is_for_claims() || gpu.resource.as_ref().is_some_and(|resource| node.allocatable(resource) > 0.0);
    if !node.is_ready() {
        Some(Doubt::NodeNotReady)
    } else if phase == Phase::Stopped {
        Some(Doubt::PluginStopped)
    } else if phase == Phase::StandingDown {
        Some(Doubt::OtherPlugin)
    } else if phase == Phase::Unknown {
        Some(Doubt::UnknownPhase)
    } else if gpu.free_devices() == 0 && gpu.free_mib.unwrap_or(0) == 0 {
        None
    } else if !is_advertised {
        Some(Doubt::PluginDead)
    } else if node.spec.unschedulable {
        Some(Doubt::NodeUnschedulable)
    } else {
        taints::trouble(&node.spec.taints).map(Doubt::NodeInTrouble)
    }
}
