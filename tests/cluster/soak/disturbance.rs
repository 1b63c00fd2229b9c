//! What is done to a busy node, and how many pods each deed may cost it.

use fastrand::Rng;
use nvml_sim::{Process, Xid};
use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::queue::Queue;
use crate::lab::*;
use crate::node::SERVING_PROCESS;
use crate::objects::Edit;
use crate::wait::{until, until_contains, until_eq};

pub const KUBELET: &str = "^kubelet";
pub const GPUS_PER_NODE: usize = 4;
/// So many must end on a node before it counts as working in a new state.
pub const PROVING_TASKS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disturbance {
    Upgrade,
    Restart,
    Cordon,
    CordonAll,
    Settings,
    ModeSwitch,
    StrayProcess,
    Fault,
    Crash,
    KubeletRestart,
    WebhookKill,
    Rotation,
}

impl Disturbance {
    /// Time-slicing is the setting that changes, and DRA mode has none.
    pub fn all() -> [Self; 11] {
        [
            Self::Upgrade,
            Self::Restart,
            Self::Cordon,
            Self::CordonAll,
            if in_dra_mode() { Self::ModeSwitch } else { Self::Settings },
            Self::StrayProcess,
            Self::Fault,
            Self::Crash,
            Self::KubeletRestart,
            Self::WebhookKill,
            Self::Rotation,
        ]
    }

    /// The most pods that the disturbed node may lose, as the manual promises.
    pub fn allowance(self) -> usize {
        match self {
            Self::Fault => 1,
            // Each GPU may have a pod on its way, and a second if the scheduler has booked it twice.
            Self::Crash if in_dra_mode() => 2 * GPUS_PER_NODE,
            Self::Crash | Self::KubeletRestart => 2,
            _ => 0,
        }
    }

    /// Returns once it is over, and kubelet has all the node's GPUs again.
    pub fn inflict(self, queue: &Queue, node: Node, random: &mut Rng) {
        let gpu = random.usize(..GPUS_PER_NODE);
        match self {
            Self::Upgrade => upgrade(&json!({"podAnnotations": {"round": random.u32(..).to_string()}})),
            Self::Restart => node.restart_plugin(),
            Self::Cordon => cordon(queue, node, gpu),
            Self::CordonAll => cordon_all(node),
            Self::Settings => share_one_gpu(queue, node),
            Self::ModeSwitch => switch_and_return(queue, node, gpu, random),
            Self::StrayProcess => occupy(queue, node, gpu),
            Self::Fault => fail(queue, node, gpu),
            Self::Crash => kill(queue, node, gpu, SERVING_PROCESS),
            Self::KubeletRestart => kill(queue, node, gpu, KUBELET),
            Self::WebhookKill => Node("cpu").signal("KILL", "gpuslot webhook"),
            Self::Rotation => crate::certificates::renew(),
        }
        until_eq(|| node.in_service().len(), GPUS_PER_NODE);
    }
}

/// Lets tasks run on the node's other GPUs, and checks that no new one gets this one.
fn run_without(queue: &Queue, node: Node, gpu: usize) {
    let uuid = node.machine().uuids_in_pci_order().remove(gpu);
    let await_kubelet = || until("kubelet to hear of it", || node.in_service(), |healthy| !healthy.contains(&uuid));
    await_kubelet();
    // In its first second the plugin may take its word back.
    queue.await_those_placed(node);
    await_kubelet();
    queue.checks.with_gpu_out(&uuid, &queue.admitted(), || queue.await_tasks(node, PROVING_TASKS));
}

fn cordon(queue: &Queue, node: Node, gpu: usize) {
    gpuslot(&format!("cordon {} {gpu}", node.0)).ok();
    run_without(queue, node, gpu);
    gpuslot(&format!("uncordon {} {gpu}", node.0)).ok();
}

fn cordon_all(node: Node) {
    gpuslot(&format!("cordon {} --all", node.0)).ok();
    until_eq(|| node.in_service().len(), 0);
    gpuslot(&format!("uncordon {} --all", node.0)).ok();
}

/// GPU 0 gets another name and other IDs, and then its own again.
fn share_one_gpu(queue: &Queue, node: Node) {
    let label = format!("label node {} nvidia.com/device-plugin.config", node.0);
    kubectl(&format!("{label}=shared")).ok();
    run_without(queue, node, 0);
    kubectl(&format!("{label}-")).ok();
}

/// Each way, tasks of the new mode run while those of the old one hold most of the GPUs.
fn switch_and_return(queue: &Queue, node: Node, gpu: usize, random: &mut Rng) {
    let mut add_with_limit = |seconds_held| {
        let name = format!("limit-{:08x}", random.u32(..));
        let task = queue.checks.pod(&name, "1", 1, seconds_held);
        queue.add(&[task.with("/spec/nodeSelector", json!({"kubernetes.io/hostname": node.0}))]);
        name
    };
    let uuids = node.machine().uuids_in_pci_order();
    let gates = queue.checks.end_only(&uuids[gpu], &uuids);
    node.switch_to(queue.lab, "devicePlugin");
    let short = [0.5; PROVING_TASKS].map(&mut add_with_limit);
    queue.await_end_of(&short, node);
    drop(gates);

    for name in [15.0; GPUS_PER_NODE - 1].map(add_with_limit) {
        until_contains(|| queue.lab.kubectl(&format!("logs {name}")).out, "checked");
    }
    kubectl(&format!("label node {} gpuslot.io/mode-", node.0)).ok();
}

fn occupy(queue: &Queue, node: Node, gpu: usize) {
    node.change(|machine| machine.gpus[gpu].processes.push(Process::compute(1, 900)));
    run_without(queue, node, gpu);
    node.change(|machine| machine.gpus[gpu].processes.clear());
}

fn fail(queue: &Queue, node: Node, gpu: usize) {
    raise_xid(queue, node, gpu);
    run_without(queue, node, gpu);
    until_eq(|| node.states().remove(gpu), "unhealthy");
    node.heal();
}

pub fn raise_xid(queue: &Queue, node: Node, gpu: usize) {
    let (mut machine, libraries) = (node.machine(), node.libraries());
    machine.xids.push(Xid { gpu, code: 48, gpu_instance: None });
    queue.strike(node, gpu, || machine.write_to(&libraries).unwrap());
}

/// Kills a plugin or kubelet, and returns once there is a new registration.
pub fn kill(queue: &Queue, node: Node, gpu: usize, command: &str) {
    let process = node.process(command);
    node.await_registration_after(|| queue.strike(node, gpu, || kill_process(process, Signal::KILL).unwrap()));
}
