//! `gpuslot doctor` finds pods whose request never reached the webhook.

use serde_json::{Value, json};

use super::scene::*;
use crate::api_server::CONFIGURATION;
use crate::cluster::{Cluster, merged};

fn add_pod(cluster: &Cluster, name: &str, request: &str, metadata: Value) {
    let metadata = merged(json!({"namespace": "lab"}), metadata);
    cluster.api.merge(&format!("/api/v1/pods/{name}"), &merged(annotated(request), json!({"metadata": metadata})));
}

#[test]
fn only_a_live_pod_that_asks_and_was_not_translated_is_a_problem() {
    let cluster = scene();
    add_pod(&cluster, "translated", "l4", json!({"annotations": {"gpuslot.io/resolved": "words"}}));
    add_pod(&cluster, "declining", "none", json!({}));
    add_pod(&cluster, "leaving", "l4", json!({"deletionTimestamp": NOON}));
    add_pod(&cluster, "exempt", "l4", json!({"namespace": "kube-system"}));
    cluster.run("doctor").passes_with(&["note     kube-system/exempt: the pod's annotation"]);

    add_pod(&cluster, "missed", "l4", json!({}));
    add_pod(&cluster, "second", "none", json!({"annotations": {"accelerator.gpuslot.io/main": "1"}}));
    let finding = "PROBLEM  lab/missed, lab/second: the pod's annotation asks for GPUs and does nothing";
    cluster.run("doctor").finds(&[finding]);
    cluster.api.fail(CONFIGURATION, 404);
    cluster.run("doctor").finds(&[finding]);
}

#[test]
fn such_a_pod_is_at_fault_though_its_own_limit_gave_it_a_gpu() {
    let cluster = scene();
    add(&cluster, "Pod/task", "", merged(annotated("h100"), running_on("a")));
    cluster.run("doctor task").finds(&["the webhook did not see it", "it was given 1 of"]);
}

#[test]
fn a_pod_that_the_webhook_gave_up_on_has_its_words() {
    let cluster = scene();
    let resolved = json!({"metadata": {"annotations": {"gpuslot.io/resolved": "not translated: the cause"}}});
    add(&cluster, "Pod/task", "", merged(annotated("h100"), resolved));
    cluster.run("doctor task").finds(&["the webhook wrote: not translated: the cause"]);
}
