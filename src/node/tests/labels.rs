//! The Node's labels and annotations. Each test applies the changes, and looks at the Node.

use serde_json::{Value, json};

use super::node::*;
use crate::gpu::NvmlEvent;
use crate::k8s::node::Node;
use crate::k8s::pod::Pod;
use crate::node::{Allocations, Input, OtherPlugin, PodIndex, Registration};

const POOLS: &str = "gpuslot.io/pools";
const POOL: &str = "gpuslot.io/pool.nvidia.com_gpu";
const WHOLE: &str = "NVIDIA-H100-80GB-HBM3_80GiB";

/// The Node's metadata once the plugin has written to it. A second write must have nothing to change.
fn labelled(node: &TestNode, mut metadata: Value) -> Value {
    let changes = |metadata: &Value| {
        let object: Node = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let snapshot = node.snapshot();
        snapshot.labelling.changes(&object, &snapshot.selections)
    };
    let patch = json!(changes(&metadata));
    json_patch::merge(&mut metadata, &patch);
    assert!(changes(&metadata).is_empty());
    metadata
}

fn stand_down_for(node: &mut TestNode, socket: &str) {
    node.apply(Input::Registration(Registration::StoodDown(OtherPlugin::Sockets(vec![socket.into()]))));
}

#[test]
fn a_node_gets_our_labels_and_nvidias() {
    let metadata = labelled(&TestNode::serving(h100s(2), &[]), json!({}));
    for (key, value) in [
        ("gpuslot.io/count", "2"),
        ("gpuslot.io/model", "NVIDIA-H100-80GB-HBM3"),
        ("gpuslot.io/type.h100", "true"),
        ("gpuslot.io/pool.nvidia.com_gpu", "NVIDIA-H100-80GB-HBM3_80GiB"),
        ("gpuslot.io/run", "true"),
        ("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3"),
        ("nvidia.com/gpu.memory", "81559"),
        ("nvidia.com/gpu.family", "hopper"),
        ("nvidia.com/gpu.mode", "compute"),
        ("nvidia.com/cuda.driver-version.minor", "65"),
    ] {
        assert_eq!(metadata["labels"][key], value, "{key}");
    }
    let pools: Value = serde_json::from_str(metadata["annotations"][POOLS].as_str().unwrap()).unwrap();
    assert_eq!((&pools[0]["resource"], &pools[0]["count"]), (&json!(GPU), &json!(2)));
}

#[test]
fn shared_and_sliced_gpus_are_labelled_as_nvidia_labels_them() {
    let mut gpus = h100s(2);
    slice(&mut gpus[1], &["1g.10gb+me"]);
    let mut node = TestNode::serving(gpus, &["--mig-strategy=mixed"]);
    node.apply(config("", HALVES));
    let labels = &labelled(&node, json!({}))["labels"];
    assert_eq!(labels["nvidia.com/gpu.product"], "NVIDIA-H100-80GB-HBM3-SHARED");
    assert_eq!(labels["nvidia.com/gpu.replicas"], "2");
    assert_eq!(labels["nvidia.com/mig-1g.10gb.me.product"], "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb.me");
    assert_eq!(labels["gpuslot.io/type.h100"], Value::Null, "a plain request would get a share");
}

#[test]
fn our_stale_labels_go_and_other_peoples_stay() {
    let theirs = json!({"gpuslot.io/rack": "7", "nvidia.com/device-plugin.config": "a"});
    let with_gpus = labelled(&TestNode::serving(h100s(2), &[]), json!({"labels": theirs}));
    let without = labelled(&TestNode::serving(Vec::new(), &[]), with_gpus);
    assert_eq!(without, json!({"labels": theirs, "annotations": {}}));
}

#[test]
fn nvidias_labels_are_left_to_gpu_feature_discovery_once_it_runs() {
    let node = TestNode::serving(h100s(2), &[]);
    let mut metadata = labelled(&node, json!({}));
    metadata["labels"]["nvidia.com/gfd.timestamp"] = json!("1");
    metadata["labels"]["nvidia.com/gpu.count"] = json!("7");
    let after = labelled(&node, metadata.clone());
    assert_eq!(after["labels"], metadata["labels"]);
    assert_eq!(after["annotations"]["gpuslot.io/nvidia-labels"], Value::Null);
}

#[test]
fn labels_outlast_a_fault_and_an_absent_driver() {
    let mut node = TestNode::serving(h100s(2), &[]);
    let before = labelled(&node, json!({}));
    node.raise("GPU-0", 79, None);
    node.survey();
    assert_eq!(labelled(&node, before.clone()), before);
    node.apply(Input::Nvml(NvmlEvent::Absent("it is being upgraded".into())));
    assert_eq!(labelled(&node, before.clone()), before);
}

#[test]
fn standing_down_removes_the_pools_and_keeps_what_an_affinity_may_need() {
    let mut node = TestNode::serving(h100s(2), &[]);
    let serving = labelled(&node, json!({}));
    stand_down_for(&mut node, "nvidia-gpu.sock");
    let stood_down = labelled(&node, serving.clone());
    assert_eq!(
        (&stood_down["annotations"][POOLS], &stood_down["labels"]["gpuslot.io/run"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(stood_down["labels"]["gpuslot.io/pool.nvidia.com_gpu"], "NVIDIA-H100-80GB-HBM3_80GiB");

    node.apply(Input::Registration(Registration::Registered));
    assert_eq!(labelled(&node, stood_down), serving);
}

#[test]
fn the_labels_of_another_copy_of_gpuslot_are_left_alone() {
    let mut node = TestNode::serving(h100s(2), &[]);
    let serving = labelled(&node, json!({}));
    stand_down_for(&mut node, "gpuslot-nvidia.com_gpu.sock");
    assert_eq!(labelled(&node, serving.clone()), serving);
}

/// It runs on the node, and any one of these requirements will do for it.
fn pod_requiring(any_of: &[Value]) -> Value {
    let terms = Vec::from_iter(any_of.iter().map(|requirement| json!({"matchExpressions": [requirement]})));
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    json!({
        "metadata": {"name": "task", "namespace": "ns", "uid": "task"},
        "spec": {"affinity": {"nodeAffinity": required}},
        "status": {"phase": "Running", "startTime": "1970-01-01T00:00:00Z"},
    })
}

fn of_pool() -> Value {
    json!({"key": POOL, "operator": "In", "values": [WHOLE]})
}

fn having(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

fn run(node: &mut TestNode, pod: &Value) {
    let mut index = PodIndex::default();
    index.insert(serde_json::from_value::<Pod>(pod.clone()).unwrap());
    node.apply(Input::Allocations(index.allocations()));
}

fn show(node: &mut TestNode, metadata: &Value) {
    node.apply(Input::Shown(serde_json::from_value(json!({"metadata": metadata})).unwrap()));
}

#[test]
fn a_label_that_a_pod_depends_on_stays_until_it_ends_and_the_others_go() {
    let before = labelled(&TestNode::serving(h100s(2), &[]), json!({}));
    let mut node = TestNode::serving(h100s(2), &["--gpu-resource=gpuslot.io/h100=h100", "--nvidia-labels=false"]);
    let mut pod = pod_requiring(&[of_pool(), having("gpuslot.io/type.h100")]);
    pod["spec"]["nodeSelector"] = json!({"nvidia.com/gpu.family": "hopper"});
    run(&mut node, &pod);
    let during = labelled(&node, before.clone());
    let labels = &during["labels"];
    assert_eq!([&labels[POOL], &labels["nvidia.com/gpu.family"]], [WHOLE, "hopper"]);
    assert_eq!([&labels["gpuslot.io/type.h100"], &labels["nvidia.com/gpu.count"]], [&Value::Null; 2]);
    show(&mut node, &during);
    assert_eq!((node.offered("gpuslot.io/h100").len(), node.problems()), (2, vec![]));

    pod["status"]["phase"] = json!("Succeeded");
    run(&mut node, &pod);
    assert_eq!(
        labelled(&node, during),
        labelled(
            &TestNode::serving(node.gpus.clone(), &["--gpu-resource=gpuslot.io/h100=h100", "--nvidia-labels=false"]),
            json!({})
        )
    );
}

#[test]
fn shares_are_not_offered_while_a_kept_label_would_bring_pods_that_want_whole_gpus() {
    let product = json!({"key": "nvidia.com/gpu.product", "operator": "In", "values": ["NVIDIA-H100-80GB-HBM3"]});
    for requirement in [of_pool(), having("gpuslot.io/type.h100"), product] {
        let mut node = TestNode::serving(h100s(2), &[]);
        let before = labelled(&node, json!({}));
        run(&mut node, &pod_requiring(&[requirement]));
        node.apply(config("", HALVES));
        let during = labelled(&node, before);
        show(&mut node, &during);
        node.wait(1);
        node.wait(1);
        assert_eq!((&during["labels"][POOL], node.offered(GPU)), (&json!(WHOLE), vec![]));
        assert!(node.snapshot().problems[0].to_string().contains("while ns/task runs"));

        node.hold(Vec::new());
        assert_eq!((node.offered(GPU), node.problems()), (vec![], vec![]), "the label has not been written yet");
        let after = labelled(&node, during);
        show(&mut node, &after);
        assert_eq!(node.offered(GPU).len(), 4);
    }
}

#[test]
fn where_names_are_hidden_the_pod_that_keeps_a_label_is_not_named() {
    let mut node = TestNode::serving(h100s(2), &["--hide-names=true"]);
    let before = labelled(&node, json!({}));
    run(&mut node, &pod_requiring(&[of_pool()]));
    node.apply(config("", HALVES));
    let during = labelled(&node, before);
    show(&mut node, &during);
    node.wait(1);
    node.wait(1);
    assert!(node.snapshot().problems[0].to_string().contains("while a hidden pod runs"));
}

#[test]
fn a_label_that_a_pod_must_not_find_is_not_added() {
    let mut node = TestNode::serving(h100s(2), &[]);
    run(&mut node, &pod_requiring(&[json!({"key": "nvidia.com/gpu.count", "operator": "DoesNotExist"})]));
    let labels = &labelled(&node, json!({}))["labels"];
    assert_eq!((&labels["nvidia.com/gpu.count"], &labels[POOL]), (&Value::Null, &json!(WHOLE)));
}

#[test]
fn standing_down_keeps_the_label_of_a_wrapped_pod_but_none_for_a_daemon_set() {
    let mut node = TestNode::serving(h100s(2), &[]);
    let serving = labelled(&node, json!({}));
    stand_down_for(&mut node, "nvidia-gpu.sock");
    let mut pod = pod_requiring(&[having("gpuslot.io/run")]);
    run(&mut node, &pod);
    assert_eq!(labelled(&node, serving.clone())["labels"]["gpuslot.io/run"], "true");
    pod["metadata"]["labels"] = json!({"pod-template-generation": "1"});
    run(&mut node, &pod);
    assert_eq!(labelled(&node, serving)["labels"]["gpuslot.io/run"], Value::Null);
}

#[test]
fn no_label_changes_before_the_nodes_pods_are_known() {
    let before = labelled(&TestNode::serving(h100s(2), &[]), json!({}));
    let mut node = TestNode::serving(h100s(2), &["--gpu-resource=gpuslot.io/h100=h100"]);
    node.apply(Input::Allocations(Allocations::listed(&[])));
    assert_eq!(labelled(&node, before.clone()), before);
}
