//! What `gpuslot doctor` says to a user who may not read the whole cluster.

use serde_json::json;

use super::scene::*;
use crate::api_server::CONFIGURATION;
use crate::cluster::{Cluster, merged};

const LEFT_OUT: &str = "skipped  you may not read nodes, GpuNodes or gpuslot's webhook configuration, so this leaves out \
                        which nodes fit, which GPUs are free, the GPUs' health and the site's policy";
/// Only one who has seen the nodes may say these.
const CLAIMS: [&str; 6] = ["could ever", "no node", "does not exist", "may be free", "was given", "denied"];

fn seen_by_an_editor() -> Cluster {
    let cluster = scene();
    for path in ["/nodes", "/gpunodes", CONFIGURATION] {
        cluster.api.fail(path, 403);
    }
    cluster
}

#[test]
fn a_waiting_pod_gets_the_schedulers_and_the_webhooks_words() {
    let cluster = seen_by_an_editor();
    let condition = json!({"type": "PodScheduled", "status": "False", "message": "2 Insufficient nvidia.com/gpu"});
    let words =
        json!({"metadata": {"annotations": {"gpuslot.io/resolved": "type l4"}}, "status": {"conditions": [condition]}});
    add(&cluster, "Job/x", "", json!({}));
    add(&cluster, "Pod/task", "Job/x", merged(waiting(1), words));
    for object in ["task", "job/x"] {
        let outcome = cluster.run(&format!("doctor {object}"));
        outcome.finds(&["it waits for a node with 1 of", "says: 2 Insufficient", "wrote: type l4", LEFT_OUT]);
        outcome.never_says(&CLAIMS);
    }
}

#[test]
fn nothing_is_claimed_of_a_running_pods_node_or_of_a_template() {
    let cluster = seen_by_an_editor();
    add(&cluster, "Pod/task", "", running_on("a"));
    add(&cluster, "Deployment/web", "", json!({"spec": {"replicas": 0, "template": annotated("l4")}}));
    for (object, text) in [("task", "admitted with a request for 1 of"), ("deploy/web", "its template is not judged")] {
        let outcome = cluster.run(&format!("doctor {object}"));
        outcome.passes_with(&[text, LEFT_OUT, "gpuslot-viewer"]);
        outcome.never_says(&CLAIMS);
    }
}

#[test]
fn a_resource_that_the_site_may_have_named_is_not_taken_for_no_gpu() {
    let cluster = seen_by_an_editor();
    let doctor = |resource: &str, resolved: &str| {
        let container = json!({"name": "main", "resources": {"limits": {resource: "1"}}});
        let metadata = json!({"annotations": {"gpuslot.io/resolved": resolved}});
        let outcome = cluster.doctor_of_pod(0, json!({"metadata": metadata, "spec": {"containers": [container]}}));
        outcome.never_says(&CLAIMS);
        outcome
    };
    doctor("gpuslot.io/m10", "").finds(&["it waits for a node with 1 of gpuslot.io/m10"]);
    doctor("lab.test/card", "main gets 1 of lab.test/card: count from it").finds(&["with 1 of lab.test/card"]);
    doctor("lab.test/card", "").passes_with(&["lab.test/card, which may or may not be"]);
}

#[test]
fn with_the_nodes_alone_in_sight_no_gpu_is_called_free() {
    let cluster = scene();
    cluster.api.fail("/gpunodes", 403);
    let outcome = cluster.doctor_of_pod(1, json!({}));
    outcome.finds(&[
        "some nodes fit",
        "a, b: it fits",
        "you may not read GpuNodes, so this leaves out which GPUs are free",
    ]);
    cluster.doctor_of_pod(3, json!({})).finds(&["could ever run it"]);
}

#[test]
fn the_installation_and_a_node_need_the_viewers_role() {
    let cluster = seen_by_an_editor();
    for line in ["doctor", "doctor node/a"] {
        cluster.run(line).cannot_look("gpuslot-viewer, or name a pod or a workload of your own");
    }
}

#[test]
fn a_failure_is_not_taken_for_a_lack_of_rights() {
    for path in ["/nodes", "/gpunodes", CONFIGURATION] {
        let cluster = scene();
        cluster.api.fail(path, 500);
        cluster.doctor_of_pod(1, json!({})).cannot_look("Internal Server Error");
    }
}

#[test]
fn a_viewer_is_told_of_each_check_that_was_not_made() {
    let cluster = scene();
    cluster.annotate("gpuslot.io/policy-in-force", "rules: [{match: {namespace: lab}, runtimeClassName: nvidia}]");
    for kinds in ["pods", "resourcequotas", "clusterqueues", "namespaces", "runtimeclasses"] {
        cluster.api.fail(&format!("/{kinds}"), 403);
    }
    let outcome = cluster.run("doctor");
    outcome.passes_with(&["list the pods", "the ResourceQuotas", "ClusterQueues", "list namespaces", "RuntimeClasses"]);
    outcome.never_says(&["rules[0]"]);
}
