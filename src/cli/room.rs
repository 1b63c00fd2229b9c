//! What a new pod can get of one node's GPUs under one resource name.
//!
//! The scheduler gives the Node's allocatable count, less what its pods request. A GPU that is out is missing from that
//! count, and its holder's request is taken off too. So while it is held, one free GPU cannot be had.

use std::collections::BTreeSet;

use crate::api::dra::is_claimed;
use crate::api::gpu_node::{GpuStatus, HELD_AS, State};
use crate::k8s::node::Node;
use crate::text::some_of;

#[derive(Default)]
pub struct Room {
    pub free: u32,
    pub largest_request: u32,
    /// As `<namespace>/<name>`: the holders that make the second figure less than the first.
    pub blocking_pods: BTreeSet<String>,
}

impl Room {
    /// The scheduler books a claim by the device, so nothing counts twice.
    pub fn for_claims(free: u32) -> Self {
        Self { free, largest_request: free, blocking_pods: BTreeSet::new() }
    }

    /// `gpus` are all that the node has.
    pub fn of(resource: &str, gpus: &[GpuStatus], node: Option<&Node>) -> Self {
        let pool = gpus.iter().filter(|gpu| gpu.resource.as_deref() == Some(resource));
        let free: u32 = pool.map(GpuStatus::free_devices).sum();
        if free == 0 {
            return Self::default();
        }
        if is_claimed(resource) {
            return Self::for_claims(free);
        }
        let (mut held_in_service, mut held_out) = (0, 0);
        let (mut blocking_pods, mut beside_strays) = (BTreeSet::new(), BTreeSet::new());
        let mut earlier_holds = BTreeSet::new();
        for gpu in gpus.iter().filter(|gpu| earlier_resource(gpu).or(gpu.resource.as_deref()) == Some(resource)) {
            let pods: BTreeSet<String> = gpu.holders.iter().map(ToString::to_string).collect();
            // A container holds one share. The report does not say how many replicas a pod holds, so that counts as one.
            let claims = if gpu.share().is_some() { gpu.holders.len() } else { pods.len() };
            let held = gpu.replicas.unwrap_or(1).min(claims as u32);
            if earlier_resource(gpu).is_some() {
                // Each new slice of a GPU that is held whole names the same holder.
                earlier_holds.extend(pods.iter().map(|pod| (gpu.gpu_uuid(), pod.clone())));
                blocking_pods.extend(pods);
            } else if gpu.state != State::Allocated {
                held_out += held;
                blocking_pods.extend(pods);
            } else if gpu.processes.is_empty() {
                held_in_service += gpu.replicas.unwrap_or(1).saturating_sub(gpu.free_devices());
            } else {
                // Only the Node's count tells whether the site withholds such a GPU.
                held_in_service += held;
                beside_strays.extend(pods);
            }
        }
        held_out += earlier_holds.len() as u32;
        let mut largest_request = free.saturating_sub(held_out);
        let unrequested =
            node.map(|node| (node.allocatable(resource) as u32).saturating_sub(held_in_service + held_out));
        if let Some(fewer) = unrequested.filter(|count| *count < largest_request) {
            largest_request = fewer;
            blocking_pods.append(&mut beside_strays);
        }
        Self { free, largest_request, blocking_pods }
    }

    /// Why the largest request is less than what is free.
    pub fn why_less(&self) -> String {
        if self.blocking_pods.is_empty() {
            return "the Node's allocatable count is lower".into();
        }
        format!("a GPU that is out counts twice {}", while_held_by(&self.blocking_pods))
    }
}

/// The name under which a GPU was given before its settings changed. The report has it only in the reason.
fn earlier_resource(gpu: &GpuStatus) -> Option<&str> {
    let reason = gpu.reason.as_deref().filter(|_| gpu.state == State::Allocated)?;
    reason.strip_prefix(HELD_AS[0])?.strip_suffix(HELD_AS[1])
}

/// As in `while lab/a holds it`.
pub fn while_held_by(pods: &BTreeSet<String>) -> String {
    let verb = if pods.len() == 1 { "holds" } else { "hold" };
    format!("while {} {verb} it", some_of(&Vec::from_iter(pods.iter().map(String::as_str))))
}
