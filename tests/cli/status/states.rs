//! `free` means that a new pod could have it.

use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu, merged};

fn taint(key: &str, effect: &str) -> Value {
    json!({"taints": [{"key": key, "value": "x", "effect": effect}]})
}

/// The node has a free GPU, a held one, and one with a free share.
fn cluster_with(spec: Value, policy: &str) -> Cluster {
    let cluster = Cluster::new();
    cluster.annotate("gpuslot.io/policy-in-force", policy);
    let free = merged(gpu("0", "L4"), json!({"resource": "gpuslot.io/l4"}));
    let held = merged(gpu("1", "L4"), json!({"resource": "gpuslot.io/l4", "state": "allocated"}));
    let shared = merged(gpu("2", "L4"), json!({"state": "allocated", "replicas": 2, "freeReplicas": 1}));
    cluster.add_node("a", json!({"pool": "a"}), &[free, held, shared]);
    cluster.api.merge("/api/v1/nodes/a", &json!({"spec": spec}));
    cluster
}

#[test]
fn a_reserved_and_a_drained_node_say_so_and_have_nothing_free() {
    let troubled = "node.kubernetes.io/disk-pressure";
    for (spec, state, reason) in [
        (taint("team", "NoSchedule"), "reserved", "for pods that tolerate the taint team=x:NoSchedule"),
        (
            taint("nvidia.com/gpu", "NoExecute"),
            "reserved",
            "for pods that tolerate the taint nvidia.com/gpu=x:NoExecute",
        ),
        (json!({"unschedulable": true}), "drained", "the node is unschedulable"),
        (taint(troubled, "NoSchedule"), "drained", "the node has the taint node.kubernetes.io/disk-pressure"),
    ] {
        let cluster = cluster_with(spec, "{}");
        assert_eq!(cluster.rows(""), [format!("a/0 {state}"), "a/1 allocated".into(), "a/2 allocated".into()]);
        assert_eq!(cluster.rows("--free"), [""; 0]);
        let report = cluster.json("status");
        assert_eq!([&report["gpus"][0]["reason"], &report["gpus"][2]["reason"]], [reason; 2]);
        for summary in [&report["types"][0], &report["types"][1]] {
            assert_eq!([&summary["free"], &summary["largestRequest"]], [0, 0], "{report}");
        }
    }
}

#[test]
fn a_taint_reserves_nothing_if_admission_has_any_pod_tolerate_it() {
    let tolerations = "tolerations: [{key: team, operator: Exists}]";
    let team = || taint("team", "NoSchedule");
    for (spec, policy, state) in [
        (taint("nvidia.com/gpu", "NoSchedule"), "{}".into(), "free"),
        (taint("gpuslot.io/l4", "NoSchedule"), "{}".into(), "free"),
        (taint("team", "PreferNoSchedule"), "{}".into(), "free"),
        (team(), format!("rules: [{{{tolerations}}}]"), "free"),
        (team(), format!("rules: [{{match: {{namespace: '.+'}}, {tolerations}}}]"), "free"),
        (team(), format!("rules: [{{match: {{namespace: genomics}}, {tolerations}}}]"), "reserved"),
        (team(), format!("rules: [{{match: {{labels: {{team: '.*'}}}}, {tolerations}}}]"), "reserved"),
        (team(), format!("types: {{l4: {{nodeSelector: {{pool: a}}, {tolerations}}}}}"), "free"),
        (team(), format!("types: {{l4: {{nodeSelector: {{pool: b}}, {tolerations}}}}}"), "reserved"),
    ] {
        assert_eq!(cluster_with(spec.clone(), &policy).rows("")[0], format!("a/0 {state}"), "{spec} {policy}");
    }
}

#[test]
fn a_reserved_gpu_is_free_to_the_namespace_whose_rule_tolerates_the_taint() {
    let policy = "rules: [{match: {namespace: genomics}, tolerations: [{key: team, operator: Exists}]}]";
    let cluster = cluster_with(taint("team", "NoSchedule"), policy);
    assert_eq!(cluster.rows("--free -n genomics"), ["a/0 free", "a/2 allocated"]);
    assert_eq!(cluster.rows("--free -n teaching"), [""; 0]);
}
