//! The findings of `gpuslot doctor` that no other test provokes.

mod policy;
mod truth;
mod workloads;

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

#[test]
fn another_plugin_and_a_node_with_no_plugin_are_found() {
    let node = Node::A100;
    let mut lab = Lab::using(&[node]);
    let socket = node.root().join("var/lib/kubelet/device-plugins/nvidia-gpu.sock");
    let other_plugin = UnixListener::bind(&socket).unwrap();
    lab.afterwards(move || drop(std::fs::remove_file(socket)));
    await_finding("a100: standing down, because another device plugin serves this node's GPUs");
    assert_eq!(node.states(), ["unknown"; 4]);
    let has_pools = || node.object()["metadata"]["annotations"]["gpuslot.io/pools"].is_string();
    until_eq(has_pools, false);
    drop(other_plugin);
    until_eq(has_pools, true);
    until_contains(|| node.describe(), "the other device plugin has gone");
    node.await_all_free();
    assert_eq!(lab.start(&limited("after", GPU, 4, "a100")).uuids().len(), 4);

    node.remove_plugin(&mut lab);
    await_finding("a100: it advertises no GPUs, because its plugin is not running");
    kubectl("delete gpunode a100").ok();
    await_finding("a100: it has NVIDIA hardware and advertises no GPUs, because no gpuslot plugin reports from it");
}

#[test]
fn it_says_why_a_pod_has_no_gpu() {
    let lab = Lab::using(&[Node::H100, Node::SPARE]);
    let doctor = |name: &str| gpuslot(&format!("doctor {name} -n {}", lab.namespace));
    let assert_finds = |pod: Value, cause: &str| {
        lab.create(&pod);
        let name = pod["metadata"]["name"].as_str().unwrap();
        until_contains(|| doctor(name).out, cause);
        assert_eq!(doctor(name).code, Some(1));
    };
    assert_finds(pod("plain"), "it asks for no GPU");
    assert_finds(limited("large", GPU, 5, "h100"), "spare: fewer than 5 of nvidia.com/gpu");
    let gated = annotated("gated", "h100").with("/spec/schedulingGates", json!([{"name": "queue.io/turn"}]));
    assert_finds(gated, "gate queue.io/turn");
    let greedy = annotated("greedy", "h100").with("/spec/containers/0/resources", json!({"requests": {"cpu": "1000"}}));
    assert_finds(greedy, "Insufficient cpu");
    let forced = limited("forced", GPU, 5, "h100").with("/spec/nodeName", json!("h100"));
    assert_finds(forced, "kubelet refused it (UnexpectedAdmissionError)");

    let uuid = lab.start(&annotated("running", "h100")).uuids().remove(0);
    until_contains(|| doctor("running").ok(), &uuid);
    doctor("absent").fails_with("there is no pod \"absent\"");
}
