//! Pods and Jobs to admit, and nodes of other plugins.

use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use serde_json::{Value, json};

use crate::k8s::node::Node;

pub const GPU: &str = "nvidia.com/gpu";
pub const SHARE_6: &str = "gpuslot.io/share-6gb";
pub const SHARE_20: &str = "gpuslot.io/share-20gb";

pub fn pod(annotations: Value, containers: Value) -> Value {
    json!({"kind": "Pod", "metadata": {"name": "task", "annotations": annotations}, "spec": {"containers": containers}})
}

pub fn asking(request: &str) -> Value {
    pod(json!({"gpuslot.io/accelerator": request}), json!([{"name": "main"}]))
}

pub fn with_resources(mut pod: Value, resources: Value) -> Value {
    pod["spec"]["containers"][0]["resources"] = resources;
    pod
}

pub fn with_spec(mut pod: Value, field: &str, value: Value) -> Value {
    pod["spec"][field] = value;
    pod
}

/// With a node affinity of one term.
pub fn requiring(pod: Value, requirements: &[NodeSelectorRequirement]) -> Value {
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": requirements}]});
    with_spec(pod, "affinity", json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}))
}

pub fn limited(resource: &str, count: &str) -> Value {
    pod(json!({}), json!([{"name": "main", "resources": {"limits": {resource: count}}}]))
}

pub fn labelled(mut pod: Value, key: &str, value: &str) -> Value {
    pod["metadata"]["labels"][key] = value.into();
    pod
}

pub fn from_nextflow(pod: Value) -> Value {
    labelled(pod, "nextflow.io/app", "nextflow")
}

pub fn owned_by(kind: &str, mut object: Value) -> Value {
    object["metadata"]["ownerReferences"] = json!([{"kind": kind}]);
    object
}

pub fn queued(object: Value) -> Value {
    labelled(object, "kueue.x-k8s.io/queue-name", "team")
}

pub fn job_of(pod: &Value) -> Value {
    json!({"kind": "Job", "metadata": {"name": "job"}, "spec": {"template": {"metadata": pod["metadata"], "spec": pod["spec"]}}})
}

pub fn suspended_job_of(pod: &Value) -> Value {
    let mut job = job_of(pod);
    job["spec"]["suspend"] = true.into();
    job
}

pub fn labelled_node(name: &str, labels: Value, capacity: Value) -> Node {
    let node = json!({"metadata": {"name": name, "labels": labels}, "status": {"capacity": capacity}});
    serde_json::from_value(node).unwrap()
}

/// The pod as a template.
pub fn template_of(pod: &Value) -> Value {
    json!({"metadata": {"annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]})
}

/// `kind` is as in `ray.io/RayCluster`.
pub fn custom(kind: &str, spec: Value) -> Value {
    let (group, kind) = kind.split_once('/').unwrap();
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "work"}, "spec": spec})
}

pub fn job_set_of(pod: &Value) -> Value {
    let job = json!({"name": "node", "template": {"spec": {"template": template_of(pod)}}});
    custom("jobset.x-k8s.io/JobSet", json!({"replicatedJobs": [job]}))
}

/// With a group of workers for each name and pod.
pub fn ray_cluster_of(groups: &[(&str, Value)]) -> Value {
    let group = |(name, pod): &(&str, Value)| json!({"groupName": name, "template": template_of(pod)});
    let head = json!({"template": template_of(&limited("cpu", "1"))});
    custom(
        "ray.io/RayCluster",
        json!({"headGroupSpec": head, "workerGroupSpecs": Vec::from_iter(groups.iter().map(group))}),
    )
}

/// A template's limits, as in `nvidia.com/gpu=2`.
pub fn limits_of(template: &Value) -> String {
    let limits = template["spec"]["containers"][0]["resources"]["limits"].as_object().into_iter().flatten();
    Vec::from_iter(limits.map(|(name, count)| format!("{name}={}", count.as_str().unwrap()))).join(" ")
}
