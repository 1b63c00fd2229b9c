//! `gpuslot doctor node/NAME`.

use serde_json::json;

use super::scene::scene;
use crate::cluster::{gpu, merged};

#[test]
fn a_node_is_judged_apart_from_the_others() {
    let cluster = scene();
    let faulty = merged(gpu("0", "L4"), json!({"state": "unhealthy", "reason": "Xid 79", "remedy": "Reboot it"}));
    cluster.change_gpu_node("b", json!({"status": {"gpus": [faulty]}}));
    cluster.add_node("cpu", json!({}), &[]);
    assert_eq!(cluster.run("doctor node/a").out, "ok       it offers 2 of nvidia.com/gpu (l4), with 2 free\n");
    cluster.run("doctor Nodes/b").finds(&["GPU 0 is unhealthy: Xid 79", "Fix: Reboot it"]);
    cluster.run("doctor no/cpu").passes_with(&["skipped  it advertises no GPUs"]);
    cluster.run("doctor node/cpu1").cannot_look("there is no node \"cpu1\"; the nearest is cpu");
}

#[test]
fn what_an_administrator_has_set_aside_is_a_note() {
    let cluster = scene();
    let cordoned = merged(gpu("0", "L4"), json!({"state": "cordoned", "reason": "fan"}));
    cluster.change_gpu_node("a", json!({"status": {"gpus": [cordoned, gpu("1", "L4")]}}));
    let taints = ["reserved", "nvidia.com/gpu"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    cluster.api.merge("/api/v1/nodes/a", &json!({"spec": {"unschedulable": true, "taints": taints}}));
    let outcome = cluster.run("doctor node/a");
    outcome.passes_with(&["with 0 free", "it is unschedulable", "the taint reserved", "GPU 0 is cordoned: fan"]);
    outcome.never_says(&["the taint nvidia.com/gpu"]);
}

#[test]
fn gpus_behind_a_taint_are_reserved_unless_the_webhook_adds_its_toleration() {
    let cluster = scene();
    cluster.api.merge("/api/v1/nodes/a", &json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}));
    cluster.run("doctor node/a").passes_with(&["with 0 free and 2 reserved\n"]);
    cluster.annotate("gpuslot.io/policy-in-force", "rules: [{tolerations: [{key: team, operator: Exists}]}]");
    cluster.run("doctor node/a").passes_with(&["with 2 free\n"]);
}
