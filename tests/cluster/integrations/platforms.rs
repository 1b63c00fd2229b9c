//! What the chart renders for managed clusters, and as another chart's dependency.

use serde_json::{Value, json};

use super::{CHART, Rendered, template};

#[test]
fn the_quota_covers_just_the_system_classes_in_use() {
    let covered = |values| {
        let quota = Rendered::with_only(values).find("ResourceQuota", "gpuslot-critical-pods")?.clone();
        Some(quota["spec"]["scopeSelector"]["matchExpressions"][0]["values"].clone())
    };
    assert_eq!(covered(json!({})), Some(json!(["system-node-critical", "system-cluster-critical"])));
    assert_eq!(covered(json!({"plugin": {"enabled": false}})), Some(json!(["system-cluster-critical"])));
    assert_eq!(covered(json!({"priorityClassName": "high", "webhook": {"priorityClassName": null}})), None);
}
