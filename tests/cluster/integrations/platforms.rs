//! What the chart renders for managed clusters, and as another chart's dependency.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{CHART, Rendered, template};
use crate::lab::words;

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

#[test]
fn each_term_of_the_plugins_affinity_leaves_out_virtual_nodes() {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let rendered = |affinity: Value| {
        let chart = Rendered::with_only(json!({"affinity": affinity}));
        chart.get("DaemonSet", "gpuslot-plugin")["spec"]["template"]["spec"]["affinity"].clone()
    };
    let default = rendered(json!({}));
    let real_nodes = default["nodeAffinity"][REQUIRED]["nodeSelectorTerms"][0]["matchExpressions"].as_array().unwrap();
    let no_fargate = json!({"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate"]});
    assert!(real_nodes.contains(&no_fargate), "{default}");
    assert_eq!(rendered(json!(null)), default);

    let in_pool = json!({"key": "pool", "operator": "Exists"});
    let named = json!([{"key": "metadata.name", "operator": "In", "values": ["a"]}]);
    let preferred = json!([{"weight": 1, "preference": {"matchExpressions": [in_pool]}}]);
    let with_terms = |terms: Value| {
        let on_nodes = json!({REQUIRED: {"nodeSelectorTerms": terms}, "preferredDuringSchedulingIgnoredDuringExecution": preferred});
        json!({"nodeAffinity": on_nodes, "podAntiAffinity": {REQUIRED: []}})
    };
    let own = json!([{"matchExpressions": [in_pool]}, {"matchFields": named}, {}]);
    let real_in_pool = [&[in_pool][..], real_nodes].concat();
    let narrowed =
        json!([{"matchExpressions": real_in_pool}, {"matchFields": named, "matchExpressions": real_nodes}, {}]);
    assert_eq!(rendered(with_terms(own)), with_terms(narrowed));
}

#[test]
fn the_webhooks_user_can_be_changed_or_left_to_the_cluster() {
    let context = |own: Value| {
        let chart = Rendered::with_only(json!({"webhook": {"podSecurityContext": own}}));
        chart.get("Deployment", "gpuslot-webhook")["spec"]["template"]["spec"]["securityContext"].clone()
    };
    let mut expected = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    assert_eq!(context(json!({"runAsUser": null, "runAsGroup": null})), expected);
    expected["runAsUser"] = json!(1_000_650_000);
    expected["runAsGroup"] = json!(0);
    assert_eq!(context(json!({"runAsUser": 1_000_650_000, "runAsGroup": 0})), expected);
}

/// A chart that has gpuslot as an optional dependency.
fn parent_chart() -> TempDir {
    let parent = tempfile::tempdir().unwrap();
    let dependency = json!({"name": "gpuslot", "version": "*", "condition": "gpuslot.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "site", "version": "1.0.0", "dependencies": [dependency]});
    std::fs::write(parent.path().join("Chart.yaml"), chart.to_string()).unwrap();
    words("helm", &format!("package {CHART} --destination {}/charts", parent.path().display())).ok();
    parent
}

#[test]
fn a_parent_chart_turns_it_on_and_off() {
    let parent = parent_chart();
    let under_parent =
        |own: Value| template(parent.path().to_str().unwrap(), &json!({"global": {"site": "a"}, "gpuslot": own}));
    assert_eq!(Rendered::of(under_parent(json!({"enabled": true}))).0, Rendered::with_only(json!({})).0);
    assert_eq!(under_parent(json!({"enabled": false})).ok(), "");
    template(CHART, &json!({"enabled": false})).fails_with("condition: gpuslot.enabled");
}

#[test]
fn viewers_may_use_the_pod_proxy_only_where_it_reaches_nothing_but_gpuslot() {
    let viewer = json!({"subjects": [{"kind": "Group", "name": "viewers"}]});
    let grants = |chart: Rendered| {
        ["ClusterRoleBinding", "Role", "RoleBinding"].map(|kind| chart.find(kind, "gpuslot-viewer").is_some())
    };
    assert_eq!(grants(Rendered::with_only(json!({"viewer": viewer}))), [true, true, true]);
    let on_host = Rendered::with_only(json!({"viewer": viewer, "webhook": {"hostNetwork": true}}));
    assert_eq!(grants(on_host), [true, false, false]);
    let parent = parent_chart();
    let beside_others = template(parent.path().to_str().unwrap(), &json!({"gpuslot": {"viewer": viewer}}));
    assert_eq!(grants(Rendered::of(beside_others)), [true, true, false]);
}
