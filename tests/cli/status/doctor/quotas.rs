//! `gpuslot doctor`, on ResourceQuotas and Kueue's ClusterQueues.

use serde_json::{Value, json};

use crate::cluster::Cluster;

fn with_two_names() -> Cluster {
    let cluster = Cluster::new();
    cluster.add_pool("a", "nvidia.com/gpu", 1);
    cluster.add_pool("b", "gpuslot.io/l4", 1);
    cluster
}

fn add_quota(cluster: &Cluster, namespace: &str, name: &str, spec: Value) {
    let quota = json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec});
    cluster.api.merge(&format!("/api/v1/resourcequotas/{namespace}-{name}"), &quota);
}

fn notes(cluster: &Cluster) -> Vec<String> {
    let page = cluster.run("doctor").out;
    page.lines().filter_map(|line| line.strip_prefix("note     ")).map(Into::into).collect()
}

#[test]
fn each_quota_that_a_name_of_gpus_escapes_is_named() {
    let cluster = with_two_names();
    for (namespace, name, line) in [
        ("open", "half", "requests.nvidia.com/gpu"),
        ("closed", "first", "requests.nvidia.com/gpu"),
        ("closed", "second", "requests.gpuslot.io/l4"),
        ("scoped", "all", "requests.nvidia.com/gpu"),
        ("typed", "l4", "requests.gpuslot.io/l4"),
        ("mistaken", "limit", "limits.nvidia.com/gpu"),
        ("plain", "cores", "requests.cpu"),
    ] {
        add_quota(&cluster, namespace, name, json!({"hard": {line: "0"}}));
    }
    add_quota(&cluster, "scoped", "some", json!({"hard": {"requests.gpuslot.io/l4": "0"}, "scopes": ["Terminating"]}));
    let expected = [
        "open/half, scoped/all: pods that get gpuslot.io/l4 escape the ResourceQuota's limit on GPUs",
        "mistaken/limit: pods that get gpuslot.io/l4, nvidia.com/gpu escape the ResourceQuota's limit on GPUs",
        "typed/l4: pods that get nvidia.com/gpu escape the ResourceQuota's limit on GPUs",
    ];
    assert_eq!(notes(&cluster), expected);
    cluster.run("doctor").passes_with(&["add requests.gpuslot.io/l4\n"]);
}

#[test]
fn the_name_of_a_declared_type_counts_before_its_nodes_are_up() {
    let cluster = Cluster::new();
    cluster.annotate("gpuslot.io/policy-in-force", "types: {t4: null, m10: null, big: {resource: lab.test/big}}");
    cluster.annotate("gpuslot.io/settings", r#"{"gpuResources": [{"name": "gpuslot.io/m10", "types": ["m10"]}]}"#);
    add_quota(&cluster, "lab", "gpus", json!({"hard": {"requests.nvidia.com/gpu": "0"}}));
    cluster.run("doctor").passes_with(&["lab/gpus: pods that get gpuslot.io/m10, lab.test/big escape"]);
}

#[test]
fn a_cluster_queue_that_covers_only_some_names_is_named() {
    let cluster = with_two_names();
    for (name, covered) in [
        ("half", json!(["cpu", "nvidia.com/gpu"])),
        ("whole", json!(["nvidia.com/gpu", "gpuslot.io/l4"])),
        ("cpu", json!(["cpu"])),
    ] {
        let queue = json!({"spec": {"resourceGroups": [{"coveredResources": covered}]}});
        cluster.api.merge(&format!("/apis/kueue.x-k8s.io/v1beta2/clusterqueues/{name}"), &queue);
    }
    let expected = "half: the ClusterQueue does not cover gpuslot.io/l4, so work that gets such GPUs waits for ever, or \
                    runs uncounted if Kueue's excludeResourcePrefixes has the name";
    assert_eq!(notes(&cluster), [expected]);
}

#[test]
fn a_quota_on_affinity_across_namespaces_is_named_while_packing_is_on() {
    let cluster = with_two_names();
    let scope = "CrossNamespacePodAffinity";
    add_quota(&cluster, "few", "affinity", json!({"hard": {"pods": "5"}, "scopes": [scope]}));
    add_quota(&cluster, "kube-system", "affinity", json!({"hard": {"pods": "0"}, "scopes": [scope]}));
    cluster.run("doctor").passes_with(&["note     few/affinity: the ResourceQuota has the scope", "packing: false"]);

    let selector = json!({"matchExpressions": [{"scopeName": scope, "operator": "Exists"}]});
    add_quota(&cluster, "none", "affinity", json!({"hard": {"pods": "0"}, "scopeSelector": selector}));
    cluster.run("doctor").finds(&["PROBLEM  none/affinity: ", "Fix: Set `policy.packing: false`"]);

    cluster.annotate("gpuslot.io/policy-in-force", "packing: false");
    cluster.run("doctor").never_says(&[scope]);
}
