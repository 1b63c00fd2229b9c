//! Learning who holds a device, and showing it.

use serde_json::{Value, json};

use super::node::*;
use crate::api::gpu_node::State::{Allocated, Free};
use crate::gpu::{Assignment, Checkpoint, DeviceId, ListedPod};
use crate::k8s::pod::Pod;
use crate::node::{PodIndex, status};

fn container(name: &str, gpus: u32) -> Value {
    json!({"name": name, "resources": {"requests": {GPU: gpus.to_string()}}})
}

/// Kubelet has admitted it. Its UID is its name.
fn running(name: &str, gpus: u32) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "ns", "uid": name},
        "spec": {"containers": [container("main", gpus)]},
        "status": {"phase": "Running", "startTime": "1970-01-01T00:00:00Z"},
    })
}

fn pod(object: &Value) -> Pod {
    serde_json::from_value(object.clone()).unwrap()
}

fn assignment(container: &str, id: &str) -> Assignment {
    Assignment { device: DeviceId::parse(id).unwrap(), resource: GPU.into(), container: container.into(), share: None }
}

fn listed(name: &str, id: &str) -> ListedPod {
    ListedPod { namespace: "ns".into(), name: name.into(), assignments: vec![assignment("main", id)] }
}

fn index_of(pods: &[&Value], at_start: Vec<ListedPod>, checkpoint: &Checkpoint) -> PodIndex {
    let mut index = PodIndex::new(at_start);
    index.add_resources([resource(GPU)].into());
    index.replace(pods.iter().map(|object| pod(object)).collect(), checkpoint);
    index
}

/// Each as `<device> <pod>/<container>`.
fn holders(index: &PodIndex) -> Vec<String> {
    let all = index.allocations().all;
    all.iter().map(|one| format!("{} {}/{}", one.device, one.holder.pod, one.holder.container)).collect()
}

#[test]
fn kubelet_is_asked_once_for_a_gpu_pod_and_never_for_another() {
    let mut index = index_of(&[&running("cpu", 0)], Vec::new(), &Checkpoint::new());
    assert!(!index.has_unknown_pods());
    let mut task = running("task", 1);
    task["metadata"]["labels"] = json!({"nextflow.io/taskName": "ALIGN"});
    index.insert(pod(&task));
    assert!(index.has_unknown_pods() && !index.allocations().is_complete);

    index.learn_from_list(&[listed("task", "GPU-0")]);
    index.insert(pod(&task));
    assert!(!index.has_unknown_pods() && index.allocations().is_complete);
    assert_eq!(holders(&index), ["GPU-0 task/main"]);
    assert_eq!(index.allocations().all[0].holder.task.as_deref(), Some("ALIGN"));
}

#[test]
fn any_pod_that_kubelet_has_not_admitted_yet_makes_it_unsafe_to_ask() {
    let mut waiting = running("cpu", 0);
    waiting["status"] = json!({"phase": "Pending"});
    let mut index = index_of(&[&waiting], Vec::new(), &Checkpoint::new());
    assert!(index.is_admitting());
    index.insert(pod(&running("cpu", 0)));
    assert!(!index.is_admitting());
}

#[test]
fn a_pod_that_is_still_being_admitted_is_not_taken_for_known() {
    let mut task = running("task", 2);
    task["status"] = json!({"phase": "Pending"});
    let mut index = index_of(&[&task], Vec::new(), &Checkpoint::new());
    index.learn_from_checkpoint(&[("task".into(), vec![assignment("main", "GPU-0")])].into());
    assert!(holders(&index).is_empty() && !index.allocations().is_complete);
}

#[test]
fn a_static_pod_is_found_under_the_uid_that_kubelet_has() {
    let mut mirror = running("task", 1);
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
    let mut index = index_of(&[&mirror], Vec::new(), &Checkpoint::new());
    index.learn_from_checkpoint(&[("hash".into(), vec![assignment("main", "GPU-0")])].into());
    assert_eq!(holders(&index), ["GPU-0 task/main"]);
}

#[test]
fn a_pod_that_has_ended_or_gone_holds_nothing_though_kubelet_still_lists_it() {
    let (mut ending, going) = (running("ending", 1), running("going", 1));
    let mut index = index_of(&[&ending, &going], Vec::new(), &Checkpoint::new());
    index.learn_from_list(&[listed("ending", "GPU-0"), listed("going", "GPU-1")]);
    ending["status"]["phase"] = json!("Succeeded");
    index.insert(pod(&ending));
    assert_eq!(holders(&index), ["GPU-1 going/main"]);
    index.remove(&pod(&going));
    assert!(holders(&index).is_empty());
}

#[test]
fn an_init_containers_gpus_come_from_the_checkpoint_and_one_handed_on_counts_once() {
    let mut task = running("task", 1);
    task["spec"]["initContainers"] = json!([container("prepare", 2)]);
    let recorded = vec![assignment("main", "GPU-0"), assignment("prepare", "GPU-0"), assignment("prepare", "GPU-1")];
    let checkpoint = Checkpoint::from([("task".into(), recorded)]);
    let expected = ["GPU-0 task/main", "GPU-1 task/prepare"];
    assert_eq!(holders(&index_of(&[&task], Vec::new(), &checkpoint)), expected, "it was there before the plugin");

    let mut index = index_of(&[], Vec::new(), &Checkpoint::new());
    index.insert(pod(&task));
    index.learn_from_checkpoint(&checkpoint);
    assert_eq!(holders(&index), expected);
}

#[test]
fn what_kubelet_listed_at_the_start_stands_in_but_not_for_a_later_pod_of_that_name() {
    let old = running("task", 1);
    let mut index = index_of(&[&old], vec![listed("task", "GPU-0")], &Checkpoint::new());
    assert_eq!(holders(&index), ["GPU-0 task/main"]);
    index.remove(&pod(&old));
    let mut new = running("task", 1);
    new["metadata"]["uid"] = json!("another");
    index.insert(pod(&new));
    assert!(holders(&index).is_empty());
}

#[test]
fn a_pod_that_kubelet_never_lists_does_not_leave_every_holder_in_doubt() {
    let mut index = index_of(&[&running("task", 1)], Vec::new(), &Checkpoint::new());
    index.learn_from_checkpoint(&Checkpoint::new());
    let allocations = index.allocations();
    assert!(allocations.is_complete && index.has_unknown_pods());
    assert!(allocations.pods.unwrap()["task"].is_unaccounted);
}

#[test]
fn the_holder_of_a_whole_gpu_holds_each_of_its_slices() {
    let mut gpus = h100s(2);
    slice(&mut gpus[0], &["1g.10gb", "1g.10gb"]);
    let mut node = TestNode::serving(gpus, &["--mig-strategy=mixed"]);
    node.hold(vec![allocation("task", "GPU-0")]);
    assert_eq!(node.states(), [Allocated, Allocated, Free]);
}

#[test]
fn a_gpu_node_names_32_holders_of_a_gpu_and_counts_them_all() {
    let mut node = TestNode::serving(h100s(1), &[]);
    node.apply(config("", "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 50}]}}"));
    node.hold((0..40).map(|replica| allocation(&format!("task-{replica}"), &format!("GPU-0::{replica}"))).collect());
    let gpu = &status::gpu_node(&node.snapshot()).gpus[0];
    assert_eq!((gpu.holders.len(), gpu.free_replicas), (32, Some(10)));
}
