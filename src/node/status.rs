//! What the cluster is told of a snapshot: the `GpuNode`'s status, and the Node's condition.

use std::collections::BTreeSet;

use super::device::Device;
use super::snapshot::Snapshot;
use super::unavailable::Unavailable;
use crate::api::gpu_node::{GpuNodeStatus, GpuStatus, Phase, State};
use crate::gpu::Mib;
use crate::k8s::node::Condition;
use crate::text::printable;

pub const CONDITION: &str = "GPUProblem";
/// Keeps a `GpuNode` small where a GPU has hundreds of replicas.
const MAX_HOLDERS: usize = 32;
const MAX_MESSAGE_LENGTH: usize = 2048;

/// All but `plugin`, the address of this process.
pub fn gpu_node(snapshot: &Snapshot) -> GpuNodeStatus {
    let count = |state| snapshot.devices.iter().filter(|device| device.state() == state).count() as u32;
    let models: BTreeSet<_> = snapshot.devices.iter().filter_map(|device| device.gpu.model.as_deref()).collect();
    GpuNodeStatus {
        phase: snapshot.phase,
        model: Vec::from_iter(models).join(", "),
        total: snapshot.devices.len() as u32,
        free: count(State::Free),
        unhealthy: count(State::Unhealthy),
        driver_version: snapshot.driver_version.clone(),
        plugin: None,
        share_limit: snapshot.share_limit.clone(),
        problems: snapshot.problems.iter().map(|problem| problem.status()).collect(),
        settings: snapshot.matches.clone(),
        gpus: snapshot.devices.iter().map(gpu_status).collect(),
    }
}

fn gpu_status(device: &Device) -> GpuStatus {
    let card = device.card();
    let cordon = device.unavailable.as_ref().and_then(Unavailable::cordon);
    GpuStatus {
        uuid: device.uuid().to_string(),
        index: device.index().to_string(),
        parent: device.slice.as_ref().map(|_| device.gpu.uuid.to_string()),
        model: card.model,
        profile: card.profile.map(|profile| profile.to_string()),
        memory_mib: card.memory_mib.map(|mib| mib.0),
        pci: device.gpu.pci.clone(),
        resource: device.resource.as_ref().ok().map(ToString::to_string),
        replicas: device.replicas(),
        share_mib: device.cap().map(|cap| cap.size.0),
        free_replicas: device.replicas().map(|_| free_replicas(device)),
        free_mib: device.memory_for_claims().map(|usable| free_memory(device, usable).0),
        state: device.state(),
        reason: device.unavailable.as_ref().map(ToString::to_string),
        remedy: device.unavailable.as_ref().and_then(Unavailable::remedy),
        fault_since: device.fault_since.map(|since| since.to_string()),
        cordoned_by: cordon.and_then(|cordon| cordon.by.clone()),
        cordoned_since: cordon.and_then(|cordon| cordon.since.clone()),
        holders: device.holders.iter().take(MAX_HOLDERS).cloned().collect(),
        processes: device.strays.clone(),
    }
}

fn free_replicas(device: &Device) -> u32 {
    if device.unavailable.is_some() || !device.strays.is_empty() {
        return 0;
    }
    device.capacity().saturating_sub(device.held_count())
}

fn free_memory(device: &Device, usable: Mib) -> Mib {
    if device.unavailable.is_some() || !device.strays.is_empty() {
        return Mib(0);
    }
    // Two containers that name one claim have one share.
    let shares =
        BTreeSet::from_iter(device.allocations.iter().map(|held| (&held.device, held.share.unwrap_or(usable))));
    Mib(usable.0.saturating_sub(shares.iter().map(|(_, size)| size.0).sum()))
}

/// The Node's condition. A node with no GPUs has none.
pub fn condition(snapshot: &Snapshot) -> Option<Condition> {
    if snapshot.phase == Phase::NoGpus {
        return None;
    }
    let mut reasons = Vec::new();
    let mut sentences = Vec::new();
    for problem in snapshot.problems.iter().filter(|problem| !problem.is_warning()) {
        reasons.push(problem.reason());
        sentences.push(problem.status().to_string());
    }
    for device in &snapshot.devices {
        if device.state() == State::Unhealthy {
            reasons.push("GPUUnhealthy");
        }
        if matches!(device.state(), State::Unhealthy | State::Cordoned) {
            sentences.push(sentence(device));
        }
    }
    let message = if sentences.is_empty() { "no GPU has a fault".into() } else { sentences.join(" | ") };
    Some(Condition {
        r#type: CONDITION.into(),
        status: if reasons.is_empty() { "False" } else { "True" }.into(),
        reason: reasons.first().copied().unwrap_or("GPUsHealthy").into(),
        message: format!("{message:.MAX_MESSAGE_LENGTH$}"),
    })
}

pub(super) fn name(device: &Device) -> String {
    format!("GPU {} ({})", device.index(), device.uuid())
}

/// Of a device that is unavailable or occupied: its name, its state, the cause and the remedy.
pub(super) fn sentence(device: &Device) -> String {
    let detail = match &device.unavailable {
        Some(unavailable) => format!("{unavailable}. {}", unavailable.remedy().unwrap_or_default()),
        None => {
            let strays = Vec::from_iter(device.strays.iter().map(ToString::to_string));
            format!("{}. It returns when the process ends", strays.join(", "))
        }
    };
    printable(format!("{} is {}: {detail}", name(device), device.state()).trim_end())
}
