//! One GPU for each task.

use std::collections::BTreeSet;

use nvml_sim::Machine;
use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

fn assert_has_one_gpu_and_no_other(task: &Inside, machine: &Machine) {
    let minor = machine.gpus.iter().find(|gpu| task.uuids() == [gpu.uuid.clone()]).unwrap().minor;
    let others: Vec<_> = (0..4).filter(|other| *other != minor).map(|other| other.to_string()).collect();
    assert_eq!(task.get("open").unwrap(), minor.to_string());
    assert_eq!(task.get("forbidden").unwrap(), others.join(" "));
    let files = format!("/dev/nvidia-uvm /dev/nvidia-uvm-tools /dev/nvidia{minor} /dev/nvidiactl");
    assert_eq!(task.get("files").unwrap(), files);
    assert_eq!(task.get("NVIDIA_VISIBLE_DEVICES"), task.get("GPUSLOT_UUIDS"));
    assert_eq!(task.get("CUDA_VISIBLE_DEVICES"), Some("0"));
    assert_eq!(task.get("CUDA_DEVICE_ORDER"), Some("PCI_BUS_ID"));
    assert_eq!(task.get("GPUSLOT_COUNT"), Some("1"));
}

/// The model of each GPU that the task has.
pub fn models(task: &Inside, machine: &Machine) -> Vec<String> {
    let uuids = task.uuids();
    machine.gpus.iter().filter(|gpu| uuids.contains(&gpu.uuid)).map(|gpu| gpu.name.clone()).collect()
}

#[test]
fn five_tasks_on_four_gpus_each_get_their_own_and_the_fifth_waits() {
    let lab = Lab::using(&[Node::H100]);
    let machine = Node::H100.machine();
    let lists_before = Node::H100.pod_resource_lists();
    let tasks = ["a", "b", "c", "d"].map(|name| lab.start(&annotated(name, "h100:1")));
    lab.create(&annotated("fifth", "h100:1"));
    for task in &tasks {
        assert_has_one_gpu_and_no_other(task, &machine);
    }
    assert_eq!(tasks.iter().map(Inside::uuids).collect::<BTreeSet<_>>().len(), 4);

    lab.await_unschedulable("fifth");
    lab.kubectl("exec b -- kill 1");
    assert_eq!(lab.inside("fifth").uuids(), tasks[1].uuids());
    until_eq(|| Node::H100.states(), ["allocated"; 4]);
    assert_eq!(Node::H100.pod_resource_lists(), lists_before, "a List can make kubelet give a GPU twice");
}

#[test]
fn a_plain_limit_works_with_and_without_the_webhook() {
    let mut lab = Lab::alone(&[Node::H100]);
    let order = Node::H100.machine().uuids_in_pci_order();
    let first = lab.start(&limited("first", GPU, 2, "h100"));
    assert_eq!(lab.pod("first")["metadata"]["annotations"].is_object(), in_dra_mode(), "only a claim needs a change");
    lab.create(&job_of(&limited("second", GPU, 2, "h100")).with("/spec/suspend", json!(true)));
    lab.create(&job_of(&annotated("stored", "h100")).with("/spec/suspend", json!(true)));
    lab.afterwards(|| scale_webhook(2));
    scale_webhook(0);
    let second = if in_dra_mode() {
        // Only the webhook can make a claim of a limit, and it has done so in this Job.
        lab.dry_run(&limited("second", GPU, 2, "h100")).fails_with("failed calling webhook");
        lab.kubectl(r#"patch job second -p {"spec":{"suspend":false}}"#).ok();
        lab.inside("job/second")
    } else {
        lab.dry_run(&job_of(&limited("job", GPU, 1, "h100"))).ok();
        lab.start(&limited("second", GPU, 2, "h100"))
    };
    for task in [&first, &second] {
        assert_eq!(task.get("CUDA_VISIBLE_DEVICES"), Some("0,1"));
        assert!(order.chunks(2).any(|pair| pair == task.uuids()), "not a pair on one switch, in PCI order: {task:?}");
    }
    assert_ne!(first.uuids(), second.uuids());

    await_finding("the API server cannot reach the webhook");
    // What needs the webhook fails closed, and all else goes on.
    lab.dry_run(&annotated("typed", "h100")).fails_with("failed calling webhook");
    lab.dry_run(&limited("typed", "h100.com/gpu", 1, "h100")).fails_with("failed calling webhook");
    lab.dry_run(&limited("other", "amd.com/gpu", 1, "h100")).ok();
    kubectl(&format!("-n kube-system run a --image {IMAGE} --annotations gpuslot.io/accelerator=1 --dry-run=server"))
        .ok();
    for change in ["label job stored a=b", r#"patch job stored -p {"spec":{"suspend":false}}"#, "delete job stored"] {
        lab.kubectl(change).ok();
    }
    lab.kubectl("run plain --image any --dry-run=server").ok();
    kubectl(&format!("label namespace {} gpuslot.io/guard=enforce", lab.namespace)).ok();
    until_contains(|| lab.dry_run(&pod("cpu")).err, "enforce.gpuslot.io");
}

#[test]
fn each_type_of_a_mixed_node_gets_its_own_cards() {
    let lab = Lab::using(&[Node::MIXED, Node::A100]);
    let machine = Node::MIXED.machine();
    let a10 = lab.start(&annotated("a10", "a10"));
    assert_eq!(models(&a10, &machine), ["NVIDIA A10"]);
    let m10 = lab.start(&annotated("m10", "m10:2"));
    assert_eq!(models(&m10, &machine), ["Tesla M10"; 2]);
    let limits = if in_dra_mode() { json!(null) } else { json!({"gpuslot.io/m10": "2"}) };
    assert_eq!(lab.pod("m10")["spec"]["containers"][0]["resources"]["limits"], limits);

    // The only A10 is taken, and every A100 is free.
    lab.create(&annotated("second-a10", "a10"));
    lab.await_unschedulable("second-a10");
    assert_eq!(lab.pod("second-a10")["spec"]["nodeName"], json!(null));
}

#[test]
fn running_pods_keep_their_gpus_through_a_kubelet_restart_and_an_upgrade() {
    let mut lab = Lab::alone(&[Node::H100, Node::MIXED]);
    let mut uuids = lab.start(&annotated("before", "h100:2")).uuids();
    // Kubelet's API does not list what an init container holds.
    let in_init = pod("m10s").with("/spec/initContainers", json!([container("init")]));
    lab.create(&in_init.with("/metadata/annotations", json!({"accelerator.gpuslot.io/init": "m10:3"})));
    let m10s = lab.inside("m10s -c init").uuids();
    Node::H100.restart_kubelet();
    until_eq(|| Node::H100.offered(), 4);
    uuids.extend(lab.start(&annotated("between", "h100:1")).uuids());

    // This also moves the M10s to another name, under which kubelet would give them again.
    let old_plugin = Node::H100.plugin()["metadata"]["uid"].clone();
    lab.configure(json!({"gpuResources": [{"name": "gpuslot.io/small", "types": ["m10"]}]}));
    assert_ne!(Node::H100.plugin()["metadata"]["uid"], old_plugin);
    uuids.extend(lab.start(&annotated("after", "h100:1")).uuids());
    assert_eq!(BTreeSet::from_iter(uuids), BTreeSet::from_iter(Node::H100.machine().uuids_in_pci_order()));
    for name in ["before", "between"] {
        let status = &lab.pod(name)["status"];
        assert_eq!(status["phase"], "Running");
        assert_eq!(status["containerStatuses"][0]["restartCount"], 0);
    }

    if !in_dra_mode() {
        until_eq(|| Node::MIXED.object()["status"]["capacity"]["gpuslot.io/small"].clone(), "3");
        assert_eq!(Node::MIXED.allocatable("gpuslot.io/small"), "0");
    }
    lab.create(&annotated("renamed", "m10:3"));
    lab.await_unschedulable("renamed");
    lab.kubectl("delete pod m10s").ok();
    assert_eq!(lab.inside("renamed").uuids(), m10s);
}

#[test]
fn nonsense_is_denied_with_the_value_and_a_valid_form() {
    let lab = Lab::using(&[]);
    let denial = lab.dry_run(&annotated("nonsense", "h100:lots")).fails_with("denied the request");
    assert!(denial.contains(r#""h100:lots""#) && denial.contains(r#""h100:4""#), "{denial}");
}

#[test]
fn a_task_tolerates_the_gpu_taint_and_keeps_its_own_affinity() {
    let mut lab = Lab::using(&[Node::L40S]);
    lab.change("taint node l40s nvidia.com/gpu=present:NoSchedule", "taint node l40s nvidia.com/gpu-");
    let on = |name: &str, node: &str| {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        annotated(name, "l40s").with("/spec/affinity", json!({"nodeAffinity": required}))
    };
    assert_eq!(lab.start(&on("right", "l40s")).get("GPUSLOT_COUNT"), Some("1"));
    lab.dry_run(&on("wrong", "a100")).fails_with("its node affinity excludes every node");
}
