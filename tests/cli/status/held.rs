//! A GPU that is out of service and still held, which the scheduler takes off its node twice.

use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu, merged};

fn holder(pod: &str, container: &str) -> Value {
    json!({"namespace": "lab", "pod": pod, "container": container})
}

/// Of four GPUs, three are free. A pod's two containers hold the fourth, which is in this state.
fn cluster_with_held_gpu(state: &str) -> Cluster {
    let cluster = Cluster::new();
    let held = json!({"state": state, "holders": [holder("holder", "init"), holder("holder", "main")]});
    cluster.add_node("a", json!({}), &[gpu("0", "L4"), gpu("1", "L4"), gpu("2", "L4"), merged(gpu("3", "L4"), held)]);
    cluster.add_pool("a", "nvidia.com/gpu", 4);
    cluster
}

#[test]
fn status_takes_it_off_the_largest_request_and_names_the_holder() {
    for state in ["cordoned", "unhealthy"] {
        let cluster = cluster_with_held_gpu(state);
        let report = cluster.json("status");
        assert_eq!([&report["types"][0]["free"], &report["types"][0]["largestRequest"]], [3, 2], "{state}");
        assert_eq!(report["nodes"][0]["blockingPods"], json!(["lab/holder"]));
        let page = cluster.run("status").out;
        assert!(
            page.contains("a: a GPU that is out counts twice for the scheduler while lab/holder holds it"),
            "{page}"
        );
    }
    let report = cluster_with_held_gpu("allocated").json("status");
    assert_eq!(report["types"][0]["largestRequest"], 3);
    assert_eq!(report["nodes"][0].get("blockingPods"), None);
}

#[test]
fn each_held_share_of_it_counts() {
    let cluster = Cluster::new();
    let free = merged(gpu("0", "L4"), json!({"replicas": 3, "freeReplicas": 3}));
    let holders = [holder("first", "main"), holder("second", "main")];
    let out =
        merged(gpu("1", "L4"), json!({"replicas": 3, "freeReplicas": 0, "state": "cordoned", "holders": holders}));
    cluster.add_node("a", json!({}), &[free, out]);
    assert_eq!(cluster.json("status")["types"][0]["largestRequest"], 1);
}

#[test]
fn doctor_names_the_pod_whose_end_makes_room() {
    let cluster = cluster_with_held_gpu("cordoned");
    cluster.doctor_of_pod(3, json!({})).finds(&[
        "the nodes that fit have too few free",
        "a: 3 free, 1 cordoned; the scheduler gives only 2, since a GPU that is out counts twice while lab/holder holds it",
    ]);
    cluster.doctor_of_pod(2, json!({})).finds(&["a: no lack of GPUs is known"]);
}

#[test]
fn every_command_agrees_with_the_nodes_count_less_what_its_pods_request() {
    let stray = json!({"processes": [{"pid": 7}]});
    let earlier =
        |was: &str, is: &str| json!({"resource": is, "reason": format!("held as {was} under earlier settings")});
    for (patch, allocatable, largest) in [
        (stray.clone(), "3", 2),
        // Under `occupancy.mode: report`.
        (stray, "4", 3),
        (json!({"state": "unknown"}), "3", 2),
        (earlier("nvidia.com/gpu", "nvidia.com/gpu"), "3", 2),
        (earlier("nvidia.com/gpu", "gpuslot.io/l4"), "3", 2),
        (earlier("gpuslot.io/l4", "nvidia.com/gpu"), "3", 3),
    ] {
        let cluster = cluster_with_held_gpu("allocated");
        let held = merged(gpu("3", "L4"), json!({"state": "allocated", "holders": [holder("holder", "main")]}));
        let gpus = [gpu("0", "L4"), gpu("1", "L4"), gpu("2", "L4"), merged(held, patch.clone())];
        cluster.change_gpu_node("a", json!({"status": {"gpus": gpus}}));
        cluster.api.merge("/api/v1/nodes/a", &json!({"status": {"allocatable": {"nvidia.com/gpu": allocatable}}}));
        assert_eq!(cluster.json("status")["types"][0]["largestRequest"], largest, "{patch}");
        let pages = [cluster.doctor_of_pod(3, json!({})).out, cluster.run("queue").out, cluster.run("status").out];
        for page in pages {
            assert_eq!(page.contains("while lab/holder holds it"), largest == 2, "{patch}: {page}");
        }
    }
}

#[test]
fn no_pod_is_blamed_for_a_count_that_lags() {
    let cluster = cluster_with_held_gpu("allocated");
    cluster.api.merge("/api/v1/nodes/a", &json!({"status": {"allocatable": {"nvidia.com/gpu": "3"}}}));
    cluster.doctor_of_pod(3, json!({})).finds(&["gives only 2, since the Node's allocatable count is lower"]);
}
