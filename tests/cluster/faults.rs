//! Taking a GPU out, by a fault or by hand, and putting it back.

mod cordons;

use nvml_sim::{EVERY_CALL, GPU_IS_LOST};

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

/// The status of the Node's `GPUProblem` condition.
fn condition(node: Node) -> String {
    let path = "{.status.conditions[?(@.type=='GPUProblem')].status}";
    kubectl(&format!("get node {} -o jsonpath={path}", node.0)).ok()
}

#[test]
fn a_fault_is_told_outlives_restarts_and_ends_with_a_reboot() {
    let node = Node::SPARE;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || node.heal());
    let uuid = lab.start(&limited("holder", GPU, 1, "spare")).uuids().remove(0);
    let index = node.machine().gpus.iter().position(|gpu| gpu.uuid == uuid).unwrap();
    until_eq(|| node.states()[index].clone(), "allocated");
    let told = format!("GPU {index} ({uuid}) is unhealthy: Xid 79 (fell off the bus). Reboot the node");
    let times_told = || node.describe().matches(&told).count();
    // A cluster that is used again has the events of its last run.
    let before = times_told();
    // On the other GPU, a task's own error, which is no fault.
    node.raise(1 - index, 31);
    node.raise(index, 79);

    // Once in the condition, and once in an event.
    until_eq(times_told, before + 2);
    until_contains(|| lab.kubectl("describe pod holder").ok(), &told);
    assert_eq!(condition(node), "True");
    node.await_withdrawal_to(1);
    await_finding(&format!("spare: GPU {index} is unhealthy: Xid 79"));
    assert!(gpuslot(&format!("doctor holder -n {}", lab.namespace)).out.contains("is unhealthy: Xid 79"));

    lab.kubectl("delete pod holder").ok();
    node.restart_kubelet();
    node.restart_plugin();
    assert_ne!(lab.start(&limited("next", GPU, 1, "spare")).uuids(), [uuid]);
    lab.create(&limited("waiting", GPU, 1, "spare"));
    lab.await_unschedulable("waiting");
    assert!(in_dra_mode() || node.object()["status"]["capacity"][GPU] == "2");

    lab.kubectl("delete pods --all").ok();
    node.reboot();
    node.await_all_free();
    until_eq(|| condition(node), "False");
}

#[test]
fn pods_run_beside_a_lost_gpu_and_one_that_is_reset_returns_by_itself() {
    let node = Node::A100;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || node.heal());
    node.change(|machine| {
        machine.gpus[0].fail.insert(EVERY_CALL.into(), GPU_IS_LOST);
        machine.gpus[1].recovery_action = 1;
    });
    until_eq(|| node.states(), ["unhealthy", "unhealthy", "free", "free"]);
    node.restart_plugin();
    assert_eq!(lab.start(&annotated("task", "a100-40gb:2")).uuids(), node.machine().uuids_in_pci_order()[2..]);
    node.change(|machine| machine.gpus[1].recovery_action = 0);
    until_eq(|| node.states(), ["unhealthy", "free", "allocated", "allocated"]);
    until_contains(|| node.describe(), "is back in service");
}

#[test]
fn a_cordon_lasts_and_lets_go_of_the_gpu_and_uncordon_clears_a_fault() {
    let node = Node::L40S;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || node.heal());
    let gpus = node.machine().gpus;
    let is_open = |index: usize| node.open_files().contains(&format!("nvidia{}", gpus[index].minor));
    run(GPUSLOT, &["cordon", "l40s", &gpus[1].uuid[..10], "--reason", "fan \x1b[2J rattles"], "").ok();
    until_eq(|| node.states(), ["free", "cordoned"]);
    until_eq(|| [0, 1].map(is_open), [true, false]);
    assert!(gpuslot("status l40s").ok().contains("cordoned  fan \u{fffd}[2J rattles"));
    node.restart_plugin();
    kubectl("delete gpunode l40s").ok();
    until_eq(|| node.states(), ["free", "cordoned"]);
    until_eq(|| node.offered(), 1);

    gpuslot("cordon l40s --all").ok();
    until_eq(|| [0, 1].map(is_open), [false, false]);
    until_eq(|| node.offered(), 0);
    gpuslot("uncordon l40s --all").ok();
    until_eq(|| node.states(), ["free", "cordoned"]);
    gpuslot("uncordon l40s 1").ok();
    node.await_all_free();

    node.raise(0, 48);
    until_eq(|| node.states(), ["unhealthy", "free"]);
    gpuslot("uncordon l40s 0").ok();
    node.await_all_free();
    gpuslot("cordon l40s 2").fails_with("the node has 0 (GPU-");
}
