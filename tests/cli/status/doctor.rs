//! `gpuslot doctor`, on an installation that lacks a part.

mod endings;
mod node;
mod output;
mod policy;
mod quotas;
mod rights;
mod scene;
mod untranslated;
mod workloads;

use serde_json::{Value, json};

use crate::api_server::CONFIGURATION;
use crate::cluster::{Cluster, gpu};

/// `kinds` is `daemonsets` or `deployments`.
fn add_workload(cluster: &Cluster, kinds: &str, name: &str, status: Value) {
    let spec = json!({"selector": {}, "template": {}});
    let workload = json!({"metadata": {"namespace": "gpuslot"}, "spec": spec, "status": status});
    cluster.api.merge(&format!("/apis/apps/v1/{kinds}/{name}"), &workload);
}

#[test]
fn a_policy_that_no_replica_has_recorded_is_not_called_loaded() {
    let cluster = Cluster::new();
    cluster.api.merge(CONFIGURATION, &json!({"metadata": {"annotations": null}}));
    cluster.run("doctor").finds(&["no webhook replica has loaded the policy"]);
}

#[test]
fn a_cluster_without_gpus_is_not_called_free_of_problems() {
    let cluster = Cluster::new();
    cluster.api.merge("/api/v1/nodes/cpu", &json!({}));
    let doctor = cluster.run("doctor");
    assert!(doctor.out.contains("skipped  0 of 1 nodes advertise GPUs, so none was checked"), "{doctor:?}");
}

#[test]
fn pods_that_the_api_server_refuses_are_found_with_its_reason() {
    let cluster = Cluster::new();
    let schedule_plugins = |current: u32| {
        let counts = json!({"desiredNumberScheduled": 2, "currentNumberScheduled": current});
        add_workload(&cluster, "daemonsets", "gpuslot-plugin", counts);
    };
    schedule_plugins(1);
    cluster.api.fail("/namespaces/gpuslot/pods", 500);
    let failure = json!({"type": "ReplicaFailure", "status": "True", "message": "violates PodSecurity"});
    add_workload(&cluster, "deployments", "gpuslot-webhook", json!({"conditions": [failure]}));
    cluster.run("doctor").finds(&[
        "the plugin's pods cannot be created: Internal Server Error",
        "the webhook's pods cannot be created: violates PodSecurity",
        "kubectl label namespace gpuslot",
    ]);

    schedule_plugins(2);
    assert!(!cluster.run("doctor").out.contains("the plugin's pods"));
}

#[test]
fn a_deleted_webhook_configuration_calls_for_an_upgrade_and_no_install() {
    let without_configuration = || {
        let cluster = Cluster::new();
        cluster.api.fail(CONFIGURATION, 404);
        cluster
    };
    without_configuration().run("doctor").finds(&["gpuslot is not installed", "`helm install`"]);

    let with_webhook = without_configuration();
    add_workload(&with_webhook, "deployments", "gpuslot-webhook", json!({}));
    let seen_by_viewer = without_configuration();
    seen_by_viewer.api.fail("/deployments", 403);
    seen_by_viewer.add_node("a", json!({}), &[gpu("0", "L4")]);
    for cluster in [with_webhook, seen_by_viewer] {
        cluster.run("doctor").finds(&["its webhook configuration is missing", "`helm upgrade`"]);
    }
}

#[test]
fn the_advice_to_name_a_model_says_what_quotas_then_need() {
    let cluster = Cluster::new();
    let cards = json!([{"model": "NVIDIA L4"}, {"model": "NVIDIA A10"}]);
    let pools = json!([{"count": 2, "cards": cards}]).to_string();
    cluster.api.merge("/api/v1/nodes/mixed", &json!({"metadata": {"annotations": {"gpuslot.io/pools": pools}}}));
    cluster.run("doctor").finds(&["gpuResources", "ResourceQuota", "Kueue"]);
}

#[test]
fn a_setting_is_noted_only_if_it_matches_no_gpu_of_any_node() {
    let cluster = Cluster::new();
    for (node, has_the_card) in [("a", true), ("b", false)] {
        cluster.add_node(node, json!({}), &[gpu("0", "L4")]);
        let settings = json!({"excludeGpus: GPU-l4-0": has_the_card, "excludeGpus: 7": false});
        cluster.change_gpu_node(node, json!({"status": {"settings": settings}}));
    }
    let page = cluster.run("doctor").out;
    assert!(page.contains("note     this setting matches no GPU of any node: excludeGpus: 7"), "{page}");
    assert_eq!(page.matches("matches no GPU").count(), 1, "{page}");
}

#[test]
fn a_type_in_gpu_resources_that_matches_no_gpu_is_noted_once_whether_or_not_a_plugin_reports_it() {
    let cluster = Cluster::new();
    cluster.add_node("a", json!({}), &[gpu("0", "H100"), gpu("1", "L4")]);
    let types = ["h10O", "l4", "7", "GPU-8f6c1d2e-0b4a-4c3d-9e5f-a1b2c3d4e5f6"];
    let settings = json!({"gpuResources": [{"name": "gpuslot.io/big", "types": types}]});
    cluster.annotate("gpuslot.io/settings", &settings.to_string());
    let assert_notes = |entry: &str| {
        let page = cluster.run("doctor").out;
        assert!(
            page.contains(&format!("node: gpuResources, gpuslot.io/big: {entry}; the nearest is h100\n")),
            "{page}"
        );
        assert_eq!(page.matches("matches no GPU").count(), 1, "{page}");
    };
    assert_notes("h10o");
    cluster.change_gpu_node("a", json!({"status": {"settings": {"gpuResources, gpuslot.io/big: h10O": false}}}));
    assert_notes("h10O");
}
