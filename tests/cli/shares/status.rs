//! Shares in `gpuslot status`.

use super::*;

#[test]
fn shares_are_counted_apart_from_whole_and_time_sliced_gpus() {
    let cluster = cluster_with(&["modest", "greedy"]);
    let replicas = json!({"resource": "nvidia.com/gpu.shared", "replicas": 3, "freeReplicas": 3});
    add_node(&cluster, "b", &[merged(h100("0"), replicas), cut("1", 2, &[])]);
    add_pod(&cluster, "waiting", json!({}));
    let expected = "\
NODE  GPU  MODEL        MEMORY  STATE      HOLDER OR REASON
a     0    NVIDIA H100  80Gi    free
a     1    NVIDIA H100  80Gi    allocated  2 of 4 shares of 20GB free; gpuslot/greedy [over its share], gpuslot/modest
b     0    NVIDIA H100  80Gi    free       3 of 3 time-sliced replicas free
b     1    NVIDIA H100  80Gi    free       2 of 2 shares of 40GB free

TYPE               FREE    LARGEST REQUEST NOW  PODS WAITING
h100               1 of 1  1                    0
h100 (shared)      3 of 3  3                    0
h100 (20GB share)  2 of 4  1                    1
h100 (40GB share)  2 of 2  1                    0
";
    assert_eq!(cluster.run("status").out, expected);
    let report = cluster.json("status");
    let of_shares = json!({
        "type": "h100", "shared": true, "shareGB": 20, "free": 2, "total": 4, "largestRequest": 1, "waitingPods": 1,
        "states": {"allocated": 1},
    });
    assert_eq!((&report["types"][2], report["types"][1].get("shareGB")), (&of_shares, None));
    assert_eq!(report["gpus"][1]["shareMiB"], 20264);
    assert_eq!(report["gpus"][1]["holders"][1]["overShare"], true);
}

#[test]
fn each_container_on_a_gpu_that_is_out_keeps_a_free_share_from_being_given() {
    let cluster = Cluster::new();
    let mut out = merged(cut("0", 4, &["pair", "pair"]), json!({"state": "cordoned", "freeReplicas": 0}));
    out["holders"][1]["container"] = json!("second");
    add_node(&cluster, "a", &[out, cut("1", 4, &["one", "two"])]);
    let summary = cluster.json("status")["types"][0].take();
    assert_eq!([&summary["free"], &summary["largestRequest"]], [2, 0]);
}

#[test]
fn a_remark_says_how_each_serving_node_keeps_tasks_to_their_shares() {
    let cluster = Cluster::new();
    let watched = json!({"capped": false, "evicts": false, "reason": "the driver is too old"});
    let (capped, evicting) = (json!({"capped": true}), json!({"evicts": true}));
    for (node, limit) in [("a", &watched), ("b", &capped), ("c", &watched), ("d", &evicting), ("stopped", &capped)] {
        add_node(&cluster, node, &[cut("0", 4, &[])]);
        set_limit(&cluster, node, limit.clone());
    }
    cluster.change_gpu_node("stopped", json!({"status": {"phase": "Stopped"}}));
    let expected = "

d: shares are watched and not capped: a pod that takes more memory is evicted.
a, c: shares are watched and not capped: a pod that takes more memory is marked, and runs on.
b: the driver caps each share's memory.
";
    for line in ["status", "status --summary"] {
        let page = cluster.run(line).out;
        assert!(page.ends_with(expected), "{page}");
    }
    let nodes = cluster.json("status")["nodes"].take();
    assert_eq!((&nodes[0]["shareLimit"], nodes[4].get("shareLimit")), (&watched, None));
}
