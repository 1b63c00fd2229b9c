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
        (team(), format!("rules: [{{match: {{namespace: '[a-z0-9-]+'}}, {tolerations}}}]"), "free"),
        (team(), format!("rules: [{{match: {{namespace: '[^x].*'}}, {tolerations}}}]"), "reserved"),
        (team(), format!("rules: [{{match: {{namespace: '[^-]+'}}, {tolerations}}}]"), "reserved"),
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

#[test]
fn a_namespace_has_free_only_what_its_rules_let_it_reach() {
    let cluster = Cluster::new();
    let policy = "rules:
- {match: {namespace: 'teaching|kube-system'}, allowedTypes: [a10]}
- {match: {namespace: lab}, nodeSelector: {pool: fast}}";
    cluster.annotate("gpuslot.io/policy-in-force", policy);
    cluster.add_node("a10", json!({"pool": "slow"}), &[gpu("0", "A10")]);
    cluster.add_node("h100", json!({"pool": "fast"}), &[gpu("0", "H100")]);
    cluster.add_node("mixed", json!({}), &[gpu("0", "A10"), gpu("1", "H100")]);
    assert_eq!(cluster.rows("--free -n teaching"), ["a10/0 free"]);
    assert_eq!(cluster.rows("--free -n lab"), ["h100/0 free"]);
    for options in ["--free", "--free -n other", "--free -n kube-system"] {
        assert_eq!(cluster.rows(options).len(), 4, "{options}");
    }
    let h100 = cluster.json("status -n teaching")["types"][1].take();
    assert_eq!([&h100["free"], &h100["largestRequest"], &h100["states"]["reserved"]], [0, 0, 2]);
}

#[test]
fn a_node_that_is_not_ready_says_so_even_if_its_plugin_died_before_it_had_checked_a_gpu() {
    let cluster = Cluster::new();
    let unchecked = merged(gpu("0", "L4"), json!({"state": "unknown", "reason": "not checked yet"}));
    cluster.add_node("a", json!({}), &[unchecked]);
    let reason = || cluster.json("status")["gpus"][0]["reason"].take();
    assert_eq!(reason(), "not checked yet");

    cluster.api.merge("/api/v1/nodes/a", &json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    assert_eq!(reason(), "the node is not ready");
}
