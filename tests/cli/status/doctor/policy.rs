//! `gpuslot doctor` holds the policy against the cluster.

use serde_json::json;

use super::scene::*;
use crate::cluster::{Cluster, Outcome};

fn with_policy(policy: &str) -> Cluster {
    let cluster = scene();
    cluster.api.merge("/apis/node.k8s.io/v1/runtimeclasses/nvidia", &json!({}));
    for namespace in ["genomics", "kube-system"] {
        cluster.api.merge(&format!("/api/v1/namespaces/{namespace}"), &json!({}));
    }
    cluster.annotate("gpuslot.io/policy-in-force", policy);
    cluster
}

fn doctor(policy: &str) -> Outcome {
    with_policy(policy).run("doctor")
}

#[test]
fn a_policy_that_names_what_exists_or_is_declared_gets_no_remark() {
    let outcome = doctor(
        "{types: {h100: {nodeSelector: {pool: big}}}, rules: [{match: {namespace: gen.*}, runtimeClassName: nvidia, \
         nodeSelector: {zone: a}, defaultType: l4, allowedTypes: [l4, h100]}, {nodeSelector: {pool: big}}]}",
    );
    outcome.passes_with(&["the policy is loaded"]);
    outcome.never_says(&["rules["]);
}

#[test]
fn what_stops_a_rules_pods_is_a_problem_with_the_nearest_name() {
    for (rule, text) in [
        ("runtimeClassName: nvidai", "runtimeClassName: there is no RuntimeClass nvidai; the nearest is nvidia."),
        ("nodeSelector: {zoen: a}", "nodeSelector: no GPU node has the label zoen=a; the nearest is zone=a."),
        (
            "allowedTypes: [l44]",
            "allowedTypes: no node has the type l44, and the policy does not declare it; the nearest is l4.",
        ),
    ] {
        doctor(&format!("rules: [{{}}, {{{rule}}}]")).finds(&[&format!("PROBLEM  the policy's rules[1].{text}")]);
    }
}

#[test]
fn a_selectors_labels_must_be_on_one_node_that_has_gpus() {
    let cluster = with_policy("rules: [{nodeSelector: {zone: a, disk: ssd}}]");
    cluster.add_node("cpu", json!({"zone": "a", "disk": "ssd"}), &[]);
    cluster.api.merge("/api/v1/nodes/b", &json!({"metadata": {"labels": {"disk": "ssd"}}}));
    cluster.run("doctor").finds(&["no GPU node has all of disk=ssd, zone=a"]);
}

#[test]
fn what_may_be_meant_is_a_note() {
    for (policy, text) in [
        ("rules: [{match: {namespace: genomcis}}]", "genomcis matches no namespace; the nearest is genomics"),
        ("rules: [{match: {namespace: kube-.*}}]", "matches only namespaces that are exempt"),
        ("rules: [{match: {namespace: later}, runtimeClassName: kata}]", "there is no RuntimeClass kata\n"),
        ("rules: [{allowedTypes: [l4, h100]}]", "allowedTypes: no node has the type h100"),
        ("{whenNoNodeFits: wait, rules: [{allowedTypes: [h100]}]}", "allowedTypes: no node has the type h100"),
        ("rules: [{defaultType: l44}]", "defaultType: no node has the type l44"),
    ] {
        doctor(policy).passes_with(&["note     the policy's rules[0].", text]);
    }
    let in_a_cloud = with_policy("rules: [{nodeSelector: {zone: c}}]");
    in_a_cloud.api.merge("/api/v1/nodes/a", &json!({"spec": {"providerID": "gce://a"}}));
    in_a_cloud.run("doctor").passes_with(&["no GPU node has the label zone=c"]);
}
