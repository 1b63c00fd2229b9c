//! What managed clusters do to a chart. The lab always has GKE's and OpenShift's limits, so each install meets them.

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_eq};

#[test]
fn only_the_charts_quota_lets_a_critical_pod_in() {
    let lab = Lab::using(&[]);
    for class in ["system-node-critical", "system-cluster-critical"] {
        let critical = pod("critical").with("/spec/priorityClassName", json!(class));
        lab.dry_run(&critical).fails_with("insufficient quota to match these scopes");
        words_with_input("kubectl", "-n gpuslot create --dry-run=server -f -", &critical).ok();
    }
}

/// The nodes for which the plugin's DaemonSet has made a pod.
fn nodes_given_a_plugin() -> Vec<String> {
    let names = "{.items[*].spec.affinity..matchFields[0].values[0]}";
    let names = kubectl(&format!("-n gpuslot get pods -l app.kubernetes.io/component=plugin -o jsonpath={names}"));
    names.ok().split(' ').map(Into::into).collect()
}

/// The lab's values have an affinity of their own.
#[test]
fn virtual_nodes_get_no_plugin() {
    let mut lab = Lab::alone(&[]);
    lab.afterwards(|| {
        kubectl("delete nodes -l lab.test/no-kubelet").ok();
        // With no kubelet, nothing else ends them soon.
        kubectl("-n gpuslot delete pods --force --field-selector status.phase=Pending").ok();
        await_rollout();
    });
    // The controller hears of nodes in order, so it has passed over the others by the time that the last has its pod.
    for (name, key, value) in [
        ("added-fargate", "eks.amazonaws.com/compute-type", "fargate"),
        ("added-virtual-kubelet", "type", "virtual-kubelet"),
        ("added-liqo", "liqo.io/type", "virtual-node"),
        ("added-real", "eks.amazonaws.com/compute-type", "hybrid"),
    ] {
        let labels = json!({key: value, "kubernetes.io/os": "linux", "lab.test/no-kubelet": "true"});
        let spec = json!({"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]});
        lab.create(
            &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": spec}),
        );
    }
    let has_real = |nodes: &Vec<String>| nodes.iter().any(|node| node == "added-real");
    let mut nodes = until("a pod for the real node", nodes_given_a_plugin, has_real);
    nodes.retain(|node| node.starts_with("added-"));
    assert_eq!(nodes, ["added-real"]);
}

#[test]
fn openshift_admits_each_pod_only_under_its_own_service_account() {
    let _lab = Lab::using(&[]);
    let create = |workload: &str, account: &str| {
        let pod = kubectl(&format!("-n gpuslot get {workload} -o jsonpath={{.spec.template}}")).json();
        let pod = pod.with("/apiVersion", json!("v1")).with("/kind", json!("Pod")).with("/metadata/name", json!("try"));
        let pod = pod.with("/spec/serviceAccountName", json!(account));
        words_with_input("kubectl", "-n gpuslot create --dry-run=server -f -", &pod)
    };
    create("deployment/gpuslot-webhook", "gpuslot-webhook").ok();
    create("deployment/gpuslot-webhook", "default").fails_with("runAsUser must be in the ranges");
    create("daemonset/gpuslot-plugin", "gpuslot-plugin").ok();
    create("daemonset/gpuslot-plugin", "gpuslot-webhook").fails_with("only the constraint privileged");
}

/// Does as AKS does to a webhook configuration, unless that has the annotation which turns this off.
fn run_aks_enforcer() {
    let configuration = kubectl("get mutatingwebhookconfiguration gpuslot -o json").json();
    if configuration["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true" {
        return;
    }
    let not_of_aks = json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]});
    let append = |entry| json!({"op": "add", "path": format!("/webhooks/{entry}/namespaceSelector/matchExpressions/-"), "value": not_of_aks});
    let patch: Value = (0..configuration["webhooks"].as_array().unwrap().len()).map(append).collect();
    kubectl(&format!(
        "patch mutatingwebhookconfiguration gpuslot --field-manager admissionsenforcer --type json -p {patch}"
    ))
    .ok();
}

#[test]
fn aks_leaves_the_webhook_alone_and_so_an_upgrade_meets_no_conflict() {
    let mut lab = Lab::alone(&[]);
    // Helm 3 does not apply on the server, and so knows no conflicts.
    let has_conflicts = !words("helm", "version --short").ok().starts_with("v3.");
    let forced = if has_conflicts { "upgrade --force-conflicts" } else { "upgrade" };
    let is_edited = || kubectl("get mutatingwebhookconfiguration gpuslot -o json").ok().contains("azure.com");
    lab.afterwards(move || {
        helm(forced, &json!({})).ok();
        until_eq(is_edited, false);
    });

    run_aks_enforcer();
    assert!(!is_edited());
    helm("upgrade", &json!({"webhook": {"annotations": {"admissions.enforcer/disabled": "false"}}})).ok();

    // This is also how the last release is left on AKS.
    run_aks_enforcer();
    assert!(is_edited());
    if has_conflicts {
        helm("upgrade", &json!({})).fails_with("admissionsenforcer");
    }
}
