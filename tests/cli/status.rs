//! `gpuslot status`: its rows, counts and filters.

mod doctor;
mod doctor_pod;
mod held;
mod states;
mod tenure;
mod unguarded;

use serde_json::json;

use crate::cluster::{Cluster, gpu, merged};

/// `a` has three L4s, of which a pod holds one. `b` mixes two models, and time-slices a third GPU.
fn busy_cluster() -> Cluster {
    let cluster = Cluster::new();
    let holder = json!({"namespace": "lab", "pod": "running", "container": "main", "task": "ALIGN"});
    let held = merged(gpu("2", "L4"), json!({"state": "allocated", "holders": [holder]}));
    cluster.add_node("a", json!({}), &[gpu("10", "L4"), gpu("9", "L4"), held]);
    let replicas = json!({"resource": "nvidia.com/gpu.shared", "replicas": 3, "freeReplicas": 2, "state": "allocated"});
    cluster.add_node("b", json!({}), &[gpu("0", "L4"), gpu("1", "A10"), merged(gpu("2", "A10"), replicas)]);
    cluster.add_pool("a", "nvidia.com/gpu", 3);
    cluster.add_pod("running", "l4", json!({"nodeName": "a"}));
    cluster.add_pod("waiting", "l4", json!({}));
    cluster.add_pod("misplaced", "l4", json!({"nodeSelector": {"zone": "none"}}));
    cluster
}

#[test]
fn it_lists_each_gpu_and_sums_each_type() {
    let expected = "\
NODE  GPU  MODEL       MEMORY  STATE      HOLDER OR REASON
a     2    NVIDIA L4   24Gi    allocated  lab/running (ALIGN)
a     9    NVIDIA L4   24Gi    free
a     10   NVIDIA L4   24Gi    free
b     0    NVIDIA L4   24Gi    free
b     1    NVIDIA A10  24Gi    free
b     2    NVIDIA A10  24Gi    allocated  2 of 3 time-sliced replicas free

TYPE          FREE    LARGEST REQUEST NOW  PODS WAITING
a10           1 of 1  0                    0
a10 (shared)  2 of 3  2                    0
l4            3 of 4  2                    1
";
    assert_eq!(busy_cluster().run("status").out, expected);
}

#[test]
fn filters_narrow_the_rows_and_free_leaves_the_counts() {
    let cluster = busy_cluster();
    assert_eq!(cluster.rows("--type a10"), ["b/1 free", "b/2 allocated"]);
    assert_eq!(cluster.rows("node/a --free"), ["a/9 free", "a/10 free"]);
    let report = cluster.json("status a --free");
    assert_eq!(report["types"][0]["total"], 3);
    assert_eq!(report["nodes"], json!([{"name": "a", "freeMillicores": 6000, "freeMemoryMiB": 16384, "problems": []}]));

    let unknown = cluster.run("status c");
    assert!(unknown.code == 2 && unknown.err.contains("gpuslot serves no node named \"c\""), "{unknown:?}");
}

#[test]
fn what_the_user_may_not_read_is_left_out_with_a_note() {
    let cluster = busy_cluster();
    cluster.api.fail("/nodes", 403);
    cluster.api.fail("/pods", 403);
    assert_eq!(cluster.rows("a"), ["a/2 unknown", "a/9 unknown", "a/10 unknown"]);
    let expected = "\
note: you may not list nodes, so no GPU is shown as free and no pod as waiting
note: you may not list all pods, so waiting pods and free CPU and memory are left out
";
    assert_eq!(cluster.run("status").err, expected);
}

#[test]
fn live_figures_come_from_each_plugin_whose_address_is_valid() {
    let cluster = busy_cluster();
    cluster.change_gpu_node("b", json!({"status": {"plugin": "gpuslot/../secrets:9400"}}));
    let figures = json!({"GPU-l4-2": {"utilizationPercent": 0, "memoryUsedMiB": 2048, "laterField": "x"}});
    cluster.serve_live("a", figures);
    let outcome = cluster.run("status --live");
    assert!(outcome.out.contains("allocated  0%    2Gi   lab/running (ALIGN)\n"), "{}", outcome.out);
    assert_eq!(outcome.err, "note: no live figures from b: the plugin's address is not valid\n");
}

#[test]
fn a_pods_own_requests_replace_its_containers_and_its_overhead_is_added() {
    let cluster = Cluster::new();
    cluster.add_node("a", json!({}), &[gpu("0", "L4")]);
    let overhead = json!({"cpu": "250m", "memory": "1Gi"});
    let spec = json!({"nodeName": "a", "resources": {"requests": {"cpu": "3"}}, "overhead": overhead});
    cluster.add_pod("running", "l4", spec);
    let node = cluster.json("status")["nodes"][0].take();
    assert_eq!([&node["freeMillicores"], &node["freeMemoryMiB"]], [4750, 15360]);
}

#[test]
fn the_summary_has_no_rows_and_counts_their_states() {
    let expected = "\
TYPE          FREE    LARGEST REQUEST NOW  PODS WAITING  OTHER GPUS
a10           1 of 1  0                    0
a10 (shared)  2 of 3  2                    0             1 allocated
l4            3 of 4  2                    1             1 allocated
";
    let cluster = busy_cluster();
    assert_eq!(cluster.run("status --summary").out, expected);
    let report = cluster.json("status --summary");
    assert_eq!([&report["gpus"], &report["types"][2]["states"]], [&json!([]), &json!({"allocated": 1, "free": 3})]);
    assert_eq!(cluster.run("status --summary --type t4").out, "No GPUs to show.\n");
}

#[test]
fn a_namespace_narrows_the_rows_and_the_waiting_pods_and_needs_no_right_to_the_others() {
    let cluster = busy_cluster();
    let waiting = cluster.api.get("/api/v1/pods/waiting");
    cluster.api.merge("/api/v1/namespaces/lab/pods/waiting", &waiting);
    cluster.api.fail("/v1/pods", 403);
    assert_eq!(cluster.rows("-n lab"), ["a/2 allocated"]);
    assert_eq!(cluster.rows("-n other"), [""; 0]);
    assert_eq!(cluster.run("status -n lab").err, "");
    for (namespace, waiting) in [("lab", 1), ("other", 0)] {
        let report = cluster.json(&format!("status -n {namespace} --type l4"));
        assert_eq!([&report["types"][0]["free"], &report["types"][0]["waitingPods"]], [3, waiting]);
        assert_eq!(report["omitted"], json!(["you may not list all pods, so free CPU and memory are left out"]));
    }
    cluster.api.fail("/other/pods", 403);
    assert!(cluster.run("status -n other").err.contains("you may not list the pods of the namespace other"));
}
