//! How the webhook follows what the nodes offer.

use serde_json::json;

use crate::api_server::{ApiServer, CONFIGURATION};
use crate::replica::{Replica, cluster, review_of};
use crate::wait::{until_contains, until_eq};

/// Kubelet counts two GPUs there, whatever the pools say.
fn add_node(api: &ApiServer, pools: &str) {
    let metadata = json!({"annotations": {"gpuslot.io/pools": pools}});
    api.merge("/api/v1/nodes/a", &json!({"metadata": metadata, "status": {"capacity": {"nvidia.com/gpu": "2"}}}));
}

#[test]
fn the_published_pools_stop_counting_once_the_plugin_is_disabled() {
    let api = cluster("{}");
    add_node(&api, r#"[{"resource": "nvidia.com/gpu", "count": 4, "cards": [{"model": "NVIDIA L4"}]}]"#);
    let replica = Replica::ready(&api);
    assert_eq!(replica.max_count(), 4);

    api.merge(CONFIGURATION, &json!({"metadata": {"annotations": {"gpuslot.io/settings": r#"{"plugin": false}"#}}}));
    until_eq(|| replica.max_count(), 2);
}

#[test]
fn pools_that_cannot_be_used_are_skipped_and_logged() {
    let api = cluster("{}");
    add_node(&api, r#"[{"resource": "nvidia.com/gpu", "count": 4}]"#);
    let replica = Replica::ready(&api);
    assert_eq!(replica.max_count(), 2);
    until_contains(|| replica.log(), "its pool of nvidia.com/gpu has no cards");
}

#[test]
fn the_verdict_on_a_node_selector_follows_the_nodes_labels_and_provider() {
    let api = cluster("{}");
    api.merge("/api/v1/nodes/l4", &json!({"status": {"capacity": {"nvidia.com/gpu": "1"}}}));
    let replica = Replica::ready(&api);
    let mut review = review_of(1);
    review["request"]["object"]["spec"]["nodeSelector"] = json!({"zone": "a"});
    let has = |text: &str| replica.review(&review).body.contains(text);
    assert!(has("its nodeSelector excludes") && has(r#""allowed":false"#));

    api.merge("/api/v1/nodes/cpu", &json!({"spec": {"providerID": "aws:///zone/i-1"}}));
    until_eq(|| has(r#""allowed":true"#), true);
    assert!(has("its nodeSelector excludes"));

    api.merge("/api/v1/nodes/l4", &json!({"metadata": {"labels": {"zone": "a"}}}));
    until_eq(|| has("its nodeSelector excludes"), false);
}
