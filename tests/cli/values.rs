//! `explain --policy`, given the chart's values.

use serde_json::{Map, Value, json};

use crate::cluster::Cluster;
use crate::{asking, explain};

/// The exit status, then standard output and standard error.
fn explain_under(values: &str, options: &str, input: &str) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values).unwrap();
    explain(&format!("{options} --policy {}", file.path().display()), input)
}

#[test]
fn each_value_of_the_chart_is_accepted_alone() {
    let defaults: Map<String, Value> =
        serde_saphyr::from_str(include_str!("../../charts/gpuslot/values.yaml")).unwrap();
    let schema: Value = serde_json::from_str(include_str!("../../charts/gpuslot/values.schema.json")).unwrap();
    for name in schema["properties"].as_object().unwrap().keys() {
        let values = json!({name: defaults.get(name)}).to_string();
        let (status, _, message) = explain_under(&values, "-f -", &asking("1"));
        assert_eq!(status, 0, "{values}: {message}");
    }
}

#[test]
fn the_guard_is_off_however_helm_lets_that_be_written() {
    let is_guarded = |values| {
        let (status, page, message) = explain_under(values, "-f -", &asking("none"));
        assert_eq!(status, 0, "{values}: {message}");
        page.contains("void")
    };
    assert!(is_guarded("guard: workflows"));
    for values in ["guard: false", "guard: off", "guard: 'off'", "guard: No", "guard: null"] {
        assert!(!is_guarded(values), "{values}");
    }
}

#[test]
fn the_listed_namespaces_are_exempt_beside_kube_system() {
    for (namespace, is_exempt) in [("infra", true), ("kube-system", true), ("team", false)] {
        let options = format!("-f - -n {namespace}");
        let page = explain_under("webhook: {exemptNamespaces: [infra]}", &options, &asking("1")).1;
        assert_eq!(page.contains("leaves that namespace alone"), is_exempt, "{namespace}: {page}");
    }
}

#[test]
fn the_values_replace_the_clusters_exempt_namespaces_and_its_choice_of_plugin() {
    let cluster = Cluster::new();
    cluster.annotate("gpuslot.io/settings", r#"{"exemptNamespaces": ["kube-system", "gpuslot", "former"]}"#);
    let pools = json!([{"count": 1, "cards": [{"model": "NVIDIA L4"}]}]).to_string();
    cluster.api.merge("/api/v1/nodes/stale", &json!({"metadata": {"annotations": {"gpuslot.io/pools": pools}}}));
    let folder = tempfile::tempdir().unwrap();
    let (values, pod) = (folder.path().join("values"), folder.path().join("pod"));
    std::fs::write(&values, "{plugin: {enabled: no}, webhook: {exemptNamespaces: []}}").unwrap();
    std::fs::write(&pod, asking("l4")).unwrap();

    let page = |namespace| {
        cluster.run(&format!("explain -f {} --policy {} -n {namespace}", pod.display(), values.display())).out
    };
    assert!(page("gpuslot").contains("leaves that namespace alone"));
    assert!(page("former").contains("denied: no node has GPUs of type \"l4\""));
}

#[test]
fn what_the_chart_would_refuse_is_bad_input() {
    for (values, cause) in [
        ("rule: []", "rule: unknown field"),
        ("{guard: all, rules: []}", "\"rules\" is no value of the chart"),
        ("policy: {rules: [{nodeSelector: {gpu: yes}}]}", "put the value in quotes"),
        ("guard: true", "guard: "),
        ("webhook: {exemptNamespaces: infra}", "webhook.exemptNamespaces: "),
    ] {
        let (status, _, message) = explain_under(values, "-f -", &asking("1"));
        assert!(status == 2 && message.contains(cause), "{values}: {message}");
    }
}
