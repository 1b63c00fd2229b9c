//! The advice with which `gpuslot usage` ends.

use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu, merged};
use crate::plugins::task;

/// It has L4s, A10s, both A100s and H100s, and a T4 that is time-sliced.
fn cluster_with(tasks: Vec<Value>) -> Cluster {
    let cards = [("L4", 23034), ("A10", 24564), ("A100-SXM4-40GB", 40960), ("A100-SXM4-80GB", 81920), ("H100", 81559)];
    let mut gpus = Vec::from(cards.map(|(model, mib)| merged(gpu("0", model), json!({"memoryMiB": mib}))));
    gpus.push(merged(gpu("0", "T4"), json!({"memoryMiB": 15360, "replicas": 2})));
    let cluster = Cluster::new();
    cluster.add_node("a", json!({}), &gpus);
    cluster.serve_records("a", tasks);
    cluster
}

fn advice(tasks: Vec<Value>) -> Vec<String> {
    let report = cluster_with(tasks).json("usage");
    report["advice"].as_array().unwrap().iter().map(|advice| advice["message"].as_str().unwrap().into()).collect()
}

fn align(patch: Value) -> Value {
    merged(task("pod", json!({"process": "ALIGN", "memoryMiB": 81559})), patch)
}

#[test]
fn the_smallest_card_with_headroom_above_every_peak_would_do() {
    let expected = |start: &str| [format!("ALIGN peaked at {start} would do, as far as memory goes")];
    assert_eq!(advice(vec![align(json!({})); 40]), expected("9 GiB of 80 in 40 tasks: an l4"));
    let failed = align(json!({"peakMemoryMiB": 21504, "exitCode": 1}));
    assert_eq!(advice(vec![align(json!({})), failed]), expected("21 GiB of 80 in 1 task: an a100-40gb"));
}

#[test]
fn no_card_is_advised_on_weak_evidence_or_for_no_gain() {
    for patch in [
        json!({"exitCode": 1}),
        json!({"end": null, "exitCode": null}),
        json!({"measuredSeconds": 1700.0}),
        json!({"peakMemoryMiB": null}),
        json!({"peakMemoryMiB": 36000}),
        json!({"memoryMiB": 24564}),
        json!({"shared": true}),
    ] {
        assert_eq!(advice(vec![align(patch.clone())]), [""; 0], "{patch}");
    }
}

fn of_four(unused: u32, patch: Value) -> Value {
    let figures = json!({
        "gpus": ["GPU-0", "GPU-1", "GPU-2", "GPU-3"], "gpuSeconds": 14400.0, "measuredSeconds": 14400.0,
        "unusedGpus": unused, "idleSeconds": unused * 3600,
    });
    merged(task("train", figures), patch)
}

#[test]
fn unused_gpus_are_named_once_and_not_as_idle_time_too() {
    assert_eq!(advice(vec![of_four(3, json!({}))]), ["train never used 3 of its 4 GPUs: 1 would do"]);
    let some = ["train never used 3 of its 4 GPUs in 1 of 2 tasks: those could ask for fewer"];
    assert_eq!(advice(vec![of_four(3, json!({})), of_four(0, json!({}))]), some);
    let none = ["train never ran a kernel: it may have fallen back to the CPU, or need no GPU"];
    assert_eq!(advice(vec![of_four(4, json!({"memoryMiB": 81559}))]), none);
}

#[test]
fn a_task_that_failed_or_has_just_begun_is_not_told_that_it_ran_no_kernel() {
    let brief =
        |patch| merged(of_four(4, json!({"gpuSeconds": 400, "measuredSeconds": 400, "idleSeconds": 400})), patch);
    assert_eq!(advice(vec![brief(json!({"exitCode": 1})), brief(json!({"end": null, "exitCode": null}))]), [""; 0]);
    assert_eq!(advice(vec![brief(json!({}))]).len(), 1);
}

#[test]
fn the_table_ends_with_the_five_greatest_wastes_each_in_its_namespace() {
    let idle = |name: &str, hours: u32, patch| {
        let figures = json!({"gpuSeconds": hours * 3600, "measuredSeconds": hours * 3600, "idleSeconds": hours * 3240});
        merged(task(name, figures), patch)
    };
    let cluster = cluster_with(vec![
        idle("least", 1, json!({})),
        idle("p", 2, json!({"process": "SORT"})),
        idle("q", 2, json!({"process": "SORT"})),
        idle("r", 3, json!({"process": "SORT", "namespace": "other"})),
        idle("notebook", 74, json!({"end": null, "exitCode": null})),
        idle("mostly-busy", 100, json!({"idleSeconds": 40 * 3600})),
        of_four(2, json!({})),
        align(json!({"gpuSeconds": 36000, "measuredSeconds": 36000})),
    ]);
    let expected = "
Advice:
  gpuslot/notebook has been idle for 90% of 3d2h, and still runs: end it if it is forgotten.
  gpuslot/ALIGN peaked at 9 GiB of 80 in 1 task: an l4 would do, as far as memory goes.
  gpuslot/SORT was idle for 90% of its time in 2 tasks: look for slow input, or steps that need no GPU.
  other/SORT was idle for 90% of 3h0m: look for slow input, or steps that need no GPU.
  gpuslot/train never used 2 of its 4 GPUs: 2 would do.
";
    let page = cluster.run("usage -A --by node").out;
    assert!(page.ends_with(expected), "{page}");
    let last = merged(cluster.json("usage -A")["advice"][4].take(), json!({"message": null}));
    let fields =
        json!({"reason": "UnusedGpus", "namespace": "gpuslot", "pod": "train", "tasks": 1, "wastedGpuSeconds": 7200.0});
    assert_eq!(last, fields);
}
