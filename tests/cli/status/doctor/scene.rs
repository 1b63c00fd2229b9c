//! A cluster that has kinds, workloads and their pods. An object's UID is its name.

use serde_json::{Value, json};

use crate::cluster::{Cluster, Outcome, gpu, merged};

/// Each with its API version, plural and short name.
const KINDS: [(&str, &str, &str, &str); 13] = [
    ("Pod", "v1", "pods", "po"),
    ("Event", "v1", "events", "ev"),
    ("Secret", "v1", "secrets", ""),
    ("Deployment", "apps/v1", "deployments", "deploy"),
    ("ReplicaSet", "apps/v1", "replicasets", "rs"),
    ("StatefulSet", "apps/v1", "statefulsets", "sts"),
    ("Job", "batch/v1", "jobs", ""),
    ("CronJob", "batch/v1", "cronjobs", "cj"),
    ("JobSet", "jobset.x-k8s.io/v1alpha2", "jobsets", ""),
    ("Workload", "kueue.x-k8s.io/v1beta2", "workloads", "wl"),
    ("RayCluster", "ray.io/v1", "rayclusters", ""),
    ("Study", "lab.test/v1", "studies", "job"),
    ("Trial", "lab.test/v1", "trials", ""),
];
pub const NOON: &str = "2026-01-01T12:00:00Z";

/// The nodes `a` and `b` have two free L4s each.
pub fn scene() -> Cluster {
    let cluster = Cluster::new();
    for node in ["a", "b"] {
        let labels = json!({"zone": node, "gpuslot.io/pool.nvidia.com_gpu": "NVIDIA-L4"});
        cluster.add_node(node, labels, &[gpu("0", "L4"), gpu("1", "L4")]);
        cluster.add_pool(node, "nvidia.com/gpu", 2);
    }
    for (_, api_version, ..) in KINDS {
        let of_version = KINDS.iter().filter(|other| other.1 == api_version);
        let resources: Vec<_> = of_version.map(|&(kind, _, plural, short)| resource(kind, plural, short)).collect();
        serve(&cluster, api_version, resources);
    }
    serve(&cluster, "batch.volcano.sh/v1alpha1", vec![resource("Job", "jobs", "vcjob")]);
    cluster
}

fn resource(kind: &str, plural: &str, short_name: &str) -> Value {
    json!({"resource": plural, "responseKind": {"kind": kind}, "scope": "Namespaced", "shortNames": [short_name]})
}

fn serve(cluster: &Cluster, api_version: &str, resources: Vec<Value>) {
    let versions = |version| json!({"versions": [{"version": version, "resources": resources}]});
    match api_version.split_once('/') {
        Some((group, version)) => cluster.api.merge(&format!("/apis/{group}"), &versions(version)),
        None => cluster.api.merge("/api", &json!({"items": [versions(api_version)]})),
    }
}

fn api_version_and_plural(kind: &str) -> (&'static str, &'static str) {
    KINDS.iter().find(|row| row.0 == kind).map(|row| (row.1, row.2)).unwrap()
}

/// Adds or changes `Kind/name`. Its owner is written in the same way, or is empty.
pub fn add(cluster: &Cluster, object: &str, owner: &str, patch: Value) {
    let (kind, name) = object.split_once('/').unwrap();
    let (api_version, plural) = api_version_and_plural(kind);
    let mut metadata = json!({"uid": name, "namespace": "gpuslot", "creationTimestamp": NOON});
    if let Some((kind, name)) = owner.split_once('/') {
        let api_version = api_version_and_plural(kind).0;
        metadata["ownerReferences"] = json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": name}]);
    }
    let root = if api_version == "v1" { "api" } else { "apis" };
    let path = format!("/{root}/{api_version}/namespaces/gpuslot/{plural}/{name}");
    cluster.api.merge(&path, &merged(json!({"metadata": metadata}), patch));
}

/// A pod that no node has been found for.
pub fn waiting(count: u32) -> Value {
    json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": count.to_string()}}}]}})
}

pub fn running_on(node: &str) -> Value {
    merged(waiting(1), json!({"spec": {"nodeName": node}, "status": {"phase": "Running", "startTime": NOON}}))
}

/// A pod or its template, which has not been through the webhook.
pub fn annotated(request: &str) -> Value {
    json!({"metadata": {"annotations": {"gpuslot.io/accelerator": request}}, "spec": {"containers": [{"name": "main"}]}})
}

impl Outcome {
    /// Asserts that `doctor` found no problem, and said each of these things.
    #[track_caller]
    pub fn passes_with(&self, texts: &[&str]) {
        assert!(self.code == 0 && texts.iter().all(|text| self.out.contains(text)), "{texts:?} in {self:#?}");
    }

    #[track_caller]
    pub fn never_says(&self, texts: &[&str]) {
        assert!(!texts.iter().any(|text| self.out.contains(text)), "{texts:?} in {self:#?}");
    }

    #[track_caller]
    pub fn cannot_look(&self, cause: &str) {
        assert!(self.code == 2 && self.out.is_empty() && self.err.contains(cause), "{cause:?} in {self:#?}");
    }
}
