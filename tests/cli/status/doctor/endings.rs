//! What `gpuslot doctor` says of a pod that has run.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::scene::*;
use crate::cluster::{Cluster, gpu, merged};
use crate::plugins::{query_of, task};

const FULL_GPU: &str = "probably ran out of GPU memory";

/// On the node `a`, with this status of its one container.
fn add_pod(cluster: &Cluster, name: &str, owner: &str, phase: &str, container: Value) {
    let container =
        merged(json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 3}), container);
    let status = json!({"phase": phase, "containerStatuses": [container]});
    let patch = json!({"metadata": {"uid": format!("uid-{name}")}, "status": status});
    add(cluster, &format!("Pod/{name}"), owner, merged(running_on("a"), patch));
}

fn exited(patch: Value) -> Value {
    json!({"state": {"terminated": merged(json!({"exitCode": 1, "reason": "Error"}), patch)}})
}

/// The pod `train` has failed, in a cluster that also has an H100.
fn failed(end: Value, record: Value) -> Cluster {
    let cluster = scene();
    cluster.add_node("big", json!({}), &[merged(gpu("0", "H100"), json!({"memoryMiB": 81559}))]);
    add_pod(&cluster, "train", "", "Failed", exited(end));
    cluster.serve_records("a", vec![task("train", record), task("other", json!({"xids": [79]}))]);
    cluster
}

fn serve_log(cluster: &Cluster, pod: &str, is_previous: bool, log: &str) {
    let log = [b"secret \xff\n", log.as_bytes()].concat();
    cluster.api.serve(&format!("/api/v1/namespaces/gpuslot/pods/{pod}/log"), move |uri, _| {
        let query = query_of(uri);
        let is_wanted = query["container"] == "main" && query.contains_key("previous") == is_previous;
        if is_wanted { log.clone().into_response() } else { "".into_response() }
    });
}

#[test]
fn a_failed_pod_has_its_exit_code_card_peak_and_xids() {
    let expected = "\
ok       it was given 1 of nvidia.com/gpu on a
PROBLEM  its container main failed with exit code 1 (Error)
         Fix: See its log for the cause
         It held 1 NVIDIA L4 for 1h0m: 80% busy, idle for 60s, peak memory 9.0 GiB of 22, Xid 31, Xid 48
         Xid 31 is an access to a bad address in GPU memory: as a rule the task's own fault, and not the hardware's
         Xid 48 may be the hardware's fault; see `gpuslot doctor node/a`
";
    let cluster = failed(json!({}), json!({"xids": [31, 48]}));
    let outcome = cluster.run("doctor train");
    assert_eq!((outcome.code, outcome.out.as_str()), (1, expected));

    cluster.serve_hidden_records("a", vec![task("train", json!({"xids": [31, 48]}))]);
    assert_eq!(cluster.run("doctor train").out, expected);
}

#[test]
fn a_peak_near_the_cards_size_gets_the_remedy_that_this_cluster_has() {
    let doctor = |record| failed(json!({}), record).run("doctor train");
    doctor(json!({"peakMemoryMiB": 20731})).finds(&[FULL_GPU, "its peak was 90% of the card", "`memory: 80GB`"]);
    doctor(json!({"peakMemoryMiB": 20730})).never_says(&[FULL_GPU]);
    doctor(json!({"peakMemoryMiB": 80000, "memoryMiB": 81559})).finds(&[FULL_GPU, "No card of this cluster is larger"]);
    doctor(json!({"peakMemoryMiB": 22000, "shared": true})).finds(&[FULL_GPU, "Ask for a whole GPU"]);
}

#[test]
fn a_frameworks_words_tell_of_a_full_gpu_and_the_log_is_never_shown() {
    for (log, is_full) in [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", true),
        ("ResourceExhaustedError: OOM when allocating tensor with shape[9]", true),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate", true),
        ("java.lang.OutOfMemoryError: Java heap space", false),
    ] {
        let logging = failed(json!({}), json!({}));
        serve_log(&logging, "train", false, log);
        for cluster in [logging, failed(json!({"message": format!("secret {log}")}), json!({}))] {
            let outcome = cluster.run("doctor train");
            assert!(outcome.code == 1 && outcome.out.contains(FULL_GPU) == is_full, "{log}: {outcome:?}");
            outcome.never_says(&["secret"]);
        }
    }
}

#[test]
fn oom_killed_is_about_the_host_however_full_the_gpu() {
    let cluster = failed(json!({"exitCode": 137, "reason": "OOMKilled"}), json!({"peakMemoryMiB": 22000}));
    let outcome = cluster.run("doctor train");
    outcome.finds(&["exit code 137 (OOMKilled): it ran out of the host's memory", "memory limit"]);
    outcome.never_says(&[FULL_GPU, "larger card", "Signs"]);
}

#[test]
fn a_restarted_containers_last_exit_is_a_problem_until_it_runs_again() {
    let cluster = failed(json!({}), json!({"end": null, "exitCode": null}));
    serve_log(&cluster, "train", true, "CUDA error: out of memory");
    let after_exit = |state| json!({"state": state, "lastState": exited(json!({}))["state"]});
    add_pod(&cluster, "train", "", "Running", after_exit(json!({"waiting": {"reason": "CrashLoopBackOff"}})));
    cluster.run("doctor train").finds(&["exit code 1 (Error) and waits to be restarted", FULL_GPU, "9.0 GiB of 22"]);
    add_pod(&cluster, "train", "", "Running", after_exit(json!({"running": {}})));
    cluster.run("doctor train").passes_with(&["note     its container main failed", "after 3 restarts"]);
}

#[test]
fn a_pod_that_runs_or_has_succeeded_gets_its_summary() {
    let cluster = failed(json!({}), json!({"peakMemoryMiB": 22000}));
    // As of a sidecar, which is killed when the work is done.
    add_pod(&cluster, "train", "", "Succeeded", exited(json!({"exitCode": 137})));
    cluster.run("doctor train").passes_with(&["ok       it held 1 NVIDIA L4 for 1h0m: 80% busy"]);
    cluster.serve_records("a", vec![task("train", json!({"end": null, "exitCode": null}))]);
    add_pod(&cluster, "train", "", "Running", json!({"state": {"running": {}}}));
    cluster.run("doctor train").passes_with(&["ok       it has held 1 NVIDIA L4"]);
}

#[test]
fn missing_records_are_skipped_with_their_cause() {
    let cluster = failed(json!({}), json!({}));
    let assert_skips = |cause: &str| {
        let skipped = format!("skipped  what it used of its GPUs is left out: {cause}");
        cluster.run("doctor train").finds(&["failed with exit code 1", &skipped]);
    };
    cluster.serve_records("a", Vec::new());
    assert_skips("its node has no record of it");
    cluster.serve_plugin("a", "usage", |_, _| StatusCode::NOT_FOUND.into_response());
    assert_skips("the plugin is too old");
    cluster.api.fail("/proxy/usage", 403);
    assert_skips("you may not ask the plugins");
    cluster.api.fail("/gpunodes", 403);
    assert_skips("you may not read GpuNodes");
}

#[test]
fn a_deleted_pod_is_found_in_the_records_as_the_latest_of_its_name() {
    let cluster = scene();
    let latest = json!({"node": "b", "start": "2026-01-01T00:30:00Z", "exitCode": 3, "peakMemoryMiB": 22000});
    cluster.serve_hidden_records(
        "a",
        vec![task("nf-1", json!({"podUid": "earlier", "xids": [13]})), task("nf-2", json!({}))],
    );
    cluster.serve_hidden_records("b", vec![task("nf-1", latest)]);
    let outcome = cluster.run("doctor nf-1");
    outcome.finds(&["it no longer exists; this is its record on b", "main failed with exit code 3", FULL_GPU]);
    outcome.never_says(&["Xid"]);
    cluster.run("doctor nf-2").passes_with(&["it no longer exists", "ok       it held 1 NVIDIA L4"]);
    cluster
        .run("doctor nf-1 -n lab")
        .cannot_look("there is no pod \"nf-1\" in the namespace lab; name another with -n\n");
    cluster.api.fail("/system/pods", 403);
    cluster.run("doctor nf-1").cannot_look("If it was deleted: this site hides the names");
}

#[test]
fn pods_that_failed_alike_stay_together_and_the_latest_speaks_for_them() {
    let cluster = scene();
    add(&cluster, "Job/x", "", json!({}));
    for name in ["p", "q", "r"] {
        add_pod(&cluster, name, "Job/x", "Failed", exited(json!({})));
    }
    add(&cluster, "Pod/q", "Job/x", json!({"metadata": {"uid": "uid-q", "creationTimestamp": "2026-01-02T00:00:00Z"}}));
    cluster.serve_records("a", vec![task("p", json!({})), task("q", json!({"peakMemoryMiB": 22000}))]);
    cluster.run("doctor job/x").finds(&[
        "PROBLEM  each of 3 pods (p, q, r): its container main failed with exit code 1 (Error)\n",
        "q probably ran out of GPU memory: its peak was 96% of the card\n",
        "The latest, q, held 1 NVIDIA L4",
    ]);
}

#[test]
fn a_workload_whose_pods_all_fail_differently_costs_few_calls() {
    let cluster = scene();
    add(&cluster, "Job/x", "", json!({}));
    for code in 1..=30 {
        add_pod(&cluster, &format!("p{code}"), "Job/x", "Failed", exited(json!({"exitCode": code})));
    }
    cluster.serve_records("a", Vec::new());
    cluster.api.fail("/proxy/usage", 403);
    cluster.api.fail("/log", 403);
    assert_eq!(cluster.run("doctor job/x").out.matches("failed with exit code").count(), 30);
    assert_eq!(cluster.api.failures(), 8 + 8);
}
