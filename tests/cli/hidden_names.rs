//! The commands, where the plugins report pods by their UIDs alone.

use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu, merged};

fn held_by(index: &str, uid: &str) -> Value {
    let holder = json!({"namespace": "", "pod": "", "container": "", "podUid": uid});
    merged(gpu(index, "L4"), json!({"state": "allocated", "holders": [holder]}))
}

/// A pod of the user's namespace holds one GPU. Another team's holds the second, and strays on the third.
fn shared_cluster() -> Cluster {
    let cluster = Cluster::new();
    let stray = json!({"state": "occupied", "processes": [{"pid": 7, "podUid": "22222222-b"}]});
    cluster.add_node(
        "a",
        json!({}),
        &[held_by("0", "11111111-a"), held_by("1", "22222222-b"), merged(gpu("2", "L4"), stray)],
    );
    for (namespace, name, uid) in [("gpuslot", "mine", "11111111-a"), ("other", "foreign", "22222222-b")] {
        let metadata = json!({"namespace": namespace, "uid": uid, "labels": {"nextflow.io/taskName": "ALIGN"}});
        let container = json!({"name": "main", "resources": {"requests": {"nvidia.com/gpu": "1"}}});
        let pod = json!({"metadata": metadata, "spec": {"nodeName": "a", "containers": [container, {"name": "log"}]}});
        cluster.api.merge(&format!("/api/v1/pods/{name}"), &pod);
        cluster.api.merge(&format!("/api/v1/namespaces/{namespace}/pods/{name}"), &pod);
    }
    cluster
}

#[test]
fn whoever_may_list_all_pods_sees_every_name() {
    let cluster = shared_cluster();
    let outcome = cluster.run("status");
    for text in ["gpuslot/mine (ALIGN)", "other/foreign (ALIGN)", "a process (pid 7, pod other/foreign)"] {
        assert!(outcome.out.contains(text), "{outcome:?}");
    }
    assert_eq!(outcome.err, "");
    assert_eq!(cluster.json("status")["gpus"][0]["holders"][0]["container"], "main");
    assert!(cluster.run("cordon a 1").out.contains("other/foreign keeps GPU 1"));
}

#[test]
fn a_user_of_one_namespace_sees_its_names_and_is_told_of_the_rest() {
    let cluster = shared_cluster();
    cluster.api.fail("/v1/pods", 403);
    let outcome = cluster.run("status");
    for text in ["gpuslot/mine (ALIGN)", "allocated  hidden pod 22222222\n", "a process (pid 7, hidden pod 22222222)"] {
        assert!(outcome.out.contains(text), "{outcome:?}");
    }
    assert!(outcome.err.contains("this site hides the names of pods that you may not list"), "{outcome:?}");
}

#[test]
fn each_hidden_holder_of_a_gpu_that_is_out_lowers_the_largest_request() {
    let cluster = Cluster::new();
    let out = |index, uid| merged(held_by(index, uid), json!({"state": "cordoned"}));
    cluster.add_node(
        "a",
        json!({}),
        &[out("0", "one"), out("1", "two"), gpu("2", "L4"), gpu("3", "L4"), gpu("4", "L4")],
    );
    let report = cluster.json("status");
    assert_eq!(report["types"][0]["largestRequest"], 1);
    assert_eq!(report["nodes"][0]["blockingPods"], json!(["hidden pod one", "hidden pod two"]));
}

#[test]
fn a_user_of_several_namespaces_chooses_one_with_its_option() {
    let cluster = shared_cluster();
    cluster.api.fail("/v1/pods", 403);
    assert_eq!(cluster.rows("-n other"), ["a/1 allocated", "a/2 occupied"]);
}

#[test]
fn queue_and_doctor_list_no_running_pods_while_no_holder_is_in_the_way() {
    let cluster = shared_cluster();
    cluster.api.fail("/v1/pods", 403);
    assert_eq!(cluster.run("queue -n gpuslot").code, 0);
    let outcome = cluster.run("doctor mine");
    assert!(outcome.out.contains("it holds GPU 0") && !outcome.out.contains("GPU 1"), "{outcome:?}");
    assert_eq!(cluster.api.failures(), 0);
}

#[test]
fn queue_and_doctor_name_a_holder_that_is_in_the_way() {
    let cluster = shared_cluster();
    let out = merged(held_by("1", "22222222-b"), json!({"state": "cordoned"}));
    cluster.change_gpu_node("a", json!({"status": {"gpus": [gpu("0", "L4"), out]}}));
    cluster.add_pool("a", "nvidia.com/gpu", 2);
    cluster.doctor_of_pod(1, json!({})).finds(&["while other/foreign holds it"]);
    assert!(cluster.run("queue").out.contains("while other/foreign holds it"));
}
