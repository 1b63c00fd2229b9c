//! Shares in `gpuslot doctor`, and in `gpuslot queue`, which gives the same reasons.

use super::*;

fn placed(phase: &str, state: Value) -> Value {
    let container =
        json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let status = json!({"phase": phase, "startTime": "2026-01-01T00:00:00Z", "containerStatuses": [container]});
    json!({"spec": {"nodeName": "a"}, "status": status})
}

#[test]
fn a_cap_is_ok_and_a_watch_is_a_note_with_its_reason() {
    let cluster = cluster_with(&["greedy"]);
    add_node(&cluster, "b", &[cut("0", 4, &[])]);
    add_node(&cluster, "c", &[cut("0", 4, &[])]);
    set_limit(&cluster, "a", json!({"reason": "the driver is too old"}));
    set_limit(&cluster, "b", json!({"capped": true}));
    set_limit(&cluster, "c", json!({"capped": true}));
    cluster.run("doctor").passes_with(&[
        "note     a: shares are watched and not capped",
        "Why there is no cap: the driver is too old\n",
        "ok       b, c: the driver caps each share's memory\n",
    ]);
    let expected = "\
ok       it offers 4 of gpuslot.io/share-20gb (h100), with 3 free
ok       it offers 1 of nvidia.com/gpu (h100), with 1 free
note     shares are watched and not capped: a pod that takes more memory is marked, and runs on
         Why there is no cap: the driver is too old
note     gpuslot/greedy has had more memory than its share of GPU 1
";
    assert_eq!(cluster.run("doctor node/a").out, expected);
}

#[test]
fn a_pod_is_told_its_share_and_only_the_one_that_went_over_has_a_problem() {
    let cluster = cluster_with(&["modest", "greedy"]);
    let running = |pod, mib: u64| on_share(pod, json!({"end": null, "exitCode": null, "peakMemoryMiB": mib}));
    cluster.serve_records("a", vec![running("modest", 9216), running("greedy", 25600)]);
    for pod in ["modest", "greedy"] {
        add_pod(&cluster, pod, placed("Running", json!({"running": {}})));
    }
    let expected = "\
ok       it was given 1 of gpuslot.io/share-20gb on a, and is Running
ok       it holds a share of 20GB (20264 MiB) on GPU 1 (GPU-h100-1)
ok       it has held 1 share (20GB) of NVIDIA H100 for 1h0m: 20% busy, idle for 60s, peak memory 9.0 GiB of 20
";
    assert_eq!(cluster.run("doctor modest").out, expected);
    cluster.run("doctor greedy").finds(&[
        "PROBLEM  it has had more GPU memory than its share of 20GB",
        "Fix: Ask for `share: 30GB` in its request, which gets a whole GPU here, or",
        "peak memory 25.0 GiB of 20, over its share",
    ]);
}

#[test]
fn a_failed_pods_peak_is_held_against_its_share_and_the_remedy_is_a_larger_one() {
    let cluster = cluster_with(&[]);
    add_node(&cluster, "b", &[cut("0", 2, &[])]);
    let record = |pod, mib: u64| on_share(pod, json!({"exitCode": 1, "peakMemoryMiB": mib}));
    cluster.serve_records("a", vec![record("full", 19000), record("light", 9216)]);
    for (pod, message) in [("full", ""), ("light", ""), ("unrecorded", "CUDA out of memory")] {
        add_pod(&cluster, pod, placed("Failed", json!({"terminated": {"exitCode": 1, "message": message}})));
    }
    let (verdict, remedy) = ("it probably ran out of GPU memory", "Fix: Ask for `share: 24GB` in its request, or");
    cluster.run("doctor full").finds(&[verdict, remedy, "its peak was 94% of its share"]);
    cluster.run("doctor unrecorded").finds(&[verdict, remedy]);
    cluster.run("doctor light").finds(&["Fix: See its log"]);
}

#[test]
fn a_pod_that_is_gone_is_told_that_it_went_over_its_share_and_may_have_been_evicted() {
    let cluster = cluster_with(&[]);
    let record = |pod, code: i32| on_share(pod, json!({"exitCode": code, "peakMemoryMiB": 25600}));
    cluster.serve_records("a", vec![record("killed", 137), record("done", 0)]);
    cluster.run("doctor done").passes_with(&["note     it held 1 share", "Ask for `share: 30GB`"]);
    cluster.run("doctor killed").finds(&["probably ran out of GPU memory"]);
    set_limit(&cluster, "a", json!({"evicts": true}));
    cluster.run("doctor killed").finds(&["it may have been evicted for going over its share", "`share: 30GB`"]);
}

#[test]
fn a_pod_that_waits_for_a_share_is_told_of_shares_though_a_whole_gpu_is_free() {
    let cluster = Cluster::new();
    let cordoned = merged(cut("2", 4, &[]), json!({"state": "cordoned", "freeReplicas": 0}));
    add_node(&cluster, "a", &[h100("0"), cut("1", 4, &["a", "b", "c", "d"]), cordoned]);
    add_pod(&cluster, "fifth", json!({}));
    cluster.run("doctor fifth").finds(&[
        "it waits for 1 of gpuslot.io/share-20gb, and the nodes that fit have too few free",
        "a: 0 of 8 shares of 20GB free, 1 GPU cordoned\n",
        "even while a larger share or a whole GPU is free",
    ]);
    let row = cluster.json("queue")["waiting"][0].take();
    assert_eq!(row["reason"], "TooFewFree");
    assert_eq!(row["message"], "the nodes that fit have too few free; a has 0 of 8 shares of 20GB");
}

#[test]
fn quotas_that_leave_out_the_shares_and_an_entry_that_cuts_nothing_are_noted() {
    let cluster = cluster_with(&[]);
    let quota = json!({"metadata": {"namespace": "lab"}, "spec": {"hard": {"requests.nvidia.com/gpu": "1"}}});
    cluster.api.merge("/api/v1/resourcequotas/gpus", &quota);
    let queue = json!({"spec": {"resourceGroups": [{"coveredResources": ["nvidia.com/gpu"]}]}});
    cluster.api.merge("/apis/kueue.x-k8s.io/v1beta2/clusterqueues/team", &queue);
    cluster.change_gpu_node("a", json!({"status": {"settings": {"shares: h100": true, "shares: b200": false}}}));
    let outcome = cluster.run("doctor");
    outcome.passes_with(&[
        "add requests.gpuslot.io/share-20gb\n",
        "team: the ClusterQueue does not cover gpuslot.io/share-20gb",
        "this setting matches no GPU of any node: shares: b200\n",
    ]);
    outcome.never_says(&["shares: h100"]);
}

#[test]
fn two_models_under_one_shares_name_are_parted_by_size_and_not_by_gpu_resources() {
    let cluster = Cluster::new();
    let a100 = merged(cut("1", 4, &[]), json!({"model": "NVIDIA A100-SXM4-80GB"}));
    add_node(&cluster, "a", &[cut("0", 4, &[]), a100]);
    let outcome = cluster.run("doctor node/a");
    outcome.finds(&["gpuslot.io/share-20gb mixes a100 and h100", "into shares of another size"]);
    outcome.never_says(&["gpuResources"]);
}
