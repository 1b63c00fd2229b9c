//! Running pods outlive changes of ours, and the kubelet restart that may come long after.

use serde_json::{Value, json};

use crate::lab::*;
use crate::node::SERVING_PROCESS;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

const NAMED: &str = "gpuslot.io/h100";
const POOL: &str = "gpuslot.io/pool.nvidia.com_gpu";

/// A typed pod whose init container has used the GPU too. Kubelet checks such a container's devices again.
fn with_gpu_init(name: &str) -> Value {
    let init = json!({"name": "prepare", "image": IMAGE, "command": ["true"]});
    let annotations = json!({"gpuslot.io/accelerator": "h100:1", "accelerator.gpuslot.io/prepare": "h100:1"});
    pod(name).with("/metadata/annotations", annotations).with("/spec/initContainers", json!([init]))
}

/// Starts the pod once the webhook gives its containers this resource.
fn start_under(lab: &Lab, name: &str, resource: &str) {
    let limits = || lab.dry_run(&with_gpu_init(name)).out.matches(&format!("\"{resource}\": \"1\"")).count();
    // A request and a limit for each of its two containers.
    until_eq(limits, 4);
    lab.start(&with_gpu_init(name));
}

#[track_caller]
fn assert_survive_a_kubelet_restart(lab: &Lab, node: Node, pods: &[&str]) {
    node.restart_kubelet();
    // Kubelet admits its pods in the order of their age.
    lab.start(&pod("youngest").with("/spec/nodeName", json!(node.0)));
    for name in pods {
        let status = &lab.pod(name)["status"];
        assert!(
            status["phase"] == "Running" && status["containerStatuses"][0]["restartCount"] == 0,
            "{name}: {status}"
        );
        lab.kubectl(&format!("exec {name} -c main -- true")).ok();
    }
    lab.kubectl("delete pod youngest").ok();
}

#[test]
fn typed_pods_with_init_containers_outlive_new_names_time_slicing_an_absent_plugin_and_a_cordon() {
    let node = Node::H100;
    let mut lab = Lab::alone(&[node]);
    lab.afterwards(move || node.heal());
    start_under(&lab, "first", GPU);
    let whole = node.object()["metadata"]["labels"][POOL].clone();

    lab.configure(json!({"gpuResources": [{"name": NAMED, "types": ["h100"]}]}));
    start_under(&lab, "second", NAMED);
    // Kubelet forgets a name five minutes after its plugin, and then restarts no container that has it.
    until_eq(|| node.object()["status"]["capacity"][GPU].clone(), "1");
    assert_eq!(node.allocatable(GPU), "0");
    assert_survive_a_kubelet_restart(&lab, node, &["first", "second"]);

    upgrade(&json!({"plugin": {"enabled": false}}));
    node.use_config(&mut lab, "halves");
    upgrade(&json!({}));
    await_finding(&format!("{GPU} is not offered under the new settings while {}/first runs", lab.namespace));
    for gpu in node.gpus().iter().filter(|gpu| gpu["state"] == "allocated") {
        let answer = gpuslot(&format!("cordon h100 {}", gpu["uuid"].as_str().unwrap())).ok();
        assert!(answer.contains("until it ends") && answer.contains("counts a held GPU twice"), "{answer}");
    }
    until_eq(|| node.states().iter().filter(|state| *state == "cordoned").count(), 2);
    until_eq(|| [GPU, NAMED].map(|resource| node.healthy_in_kubelet(resource).len()), [0, 0]);
    assert_survive_a_kubelet_restart(&lab, node, &["first", "second"]);
    assert_eq!(node.object()["metadata"]["labels"][POOL], whole);

    lab.kubectl("delete pods --all").ok();
    until_eq(|| node.allocatable(GPU), "4");
    let labels = || node.object()["metadata"]["labels"].clone();
    until("the old labels to go", labels, |labels| {
        labels[POOL] != whole && labels["gpuslot.io/pool.gpuslot.io_h100"].is_null()
    });
}

#[test]
fn a_deleted_state_folder_is_put_back_with_the_faults_that_it_had() {
    let node = Node::L40S;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || node.heal());
    node.raise(0, 48);
    until_eq(|| node.states(), ["unhealthy", "free"]);
    node.await_withdrawal_to(1);
    node.shell("rm -r /var/lib/gpuslot").ok();
    until_contains(|| node.shell("cat /var/lib/gpuslot/faults.json").out, "Xid 48");
    until_eq(|| node.shell("test -x /var/lib/gpuslot/bin/gpuslot-run").code, Some(0));
    lab.start(&limited("task", GPU, 1, node.0));
    lab.kubectl("exec task -- /opt/gpuslot/gpuslot-run true").ok();
    // The serving process that follows a crash has the same dead mount.
    node.crash_plugin();
    until_eq(|| node.states(), ["unhealthy", "allocated"]);
    assert_eq!(node.healthy_in_kubelet(GPU).len(), 1);
}

#[test]
fn a_plugin_that_keeps_crashing_has_its_gpus_withdrawn_and_keeps_its_container() {
    let node = Node::SPARE;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || node.restart_plugin());
    let container = || node.plugin()["status"]["containerStatuses"][0]["containerID"].clone();
    let before = container();
    // So that only the plugin can lower the count.
    lab.afterwards(move || node.signal("CONT", "kubelet"));
    node.signal("STOP", "kubelet");
    let phase_after_a_crash = || {
        node.shell(&format!("kill -KILL $(pgrep -f '{SERVING_PROCESS}')"));
        kubectl("get gpunode spare -o jsonpath={.status.phase}").ok()
    };
    until_eq(phase_after_a_crash, "Stopped");
    assert_eq!(node.allocatable(GPU), "0");
    node.signal("CONT", "kubelet");
    node.await_all_free();
    assert_eq!(container(), before);
}
