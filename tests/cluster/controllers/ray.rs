//! KubeRay. The lab has no image with Ray in it, so the pods are judged as they are stored.

use serde_json::{Value, json};

use super::{apply, lab, printed_queues, queued};
use crate::lab::*;
use crate::objects::*;
use crate::wait::until;

/// With a group of one worker for each name and request. Each worker has a sidecar.
fn cluster_spec(groups: &[(&str, &str)]) -> Value {
    let group = |(name, request): &(&str, &str)| {
        let worker = annotated(name, request).with("/spec/containers", json!([container("ray"), container("logs")]));
        json!({"groupName": name, "replicas": 1, "minReplicas": 1, "maxReplicas": 1, "rayStartParams": {}, "template": template_of(&worker)})
    };
    json!({"headGroupSpec": {"rayStartParams": {}, "template": {"spec": pod("head")["spec"]}}, "workerGroupSpecs": Vec::from_iter(groups.iter().map(group))})
}

fn ray_object(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "ray"}, "spec": spec})
}

#[track_caller]
fn assert_worker(lab: &Lab, group: &str, resource: &str, count: u32, node: Node) {
    let pods = until("a worker", || lab.list(&format!("pods -l ray.io/group={group}")), |pods| !pods.is_empty());
    let [ray, logs] = [0, 1].map(|index| &pods[0]["spec"]["containers"][index]);
    assert!(ray["args"].to_string().contains(&format!(" --num-gpus={count} ")), "{}", ray["args"]);
    assert_eq!((&ray["resources"]["limits"], &logs["resources"]), (&json!({resource: count.to_string()}), &json!({})));
    assert_eq!(lab.node_of(pods[0]["metadata"]["name"].as_str().unwrap()), node.0);
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn a_workers_start_command_counts_its_gpus_under_any_resource_name() {
    let lab = lab();
    let manifest = ray_object("RayCluster", cluster_spec(&[("big", "h100:2"), ("small", "m10:3")]));
    lab.send("apply", &manifest).ok();
    assert_worker(&lab, "big", GPU, 2, Node::H100);
    assert_worker(&lab, "small", "gpuslot.io/m10", 3, Node::MIXED);
    lab.assert_applies_again(&manifest);

    lab.send("apply", &ray_object("RayCluster", cluster_spec(&[("new", "a100:1"), ("big", "h100:2")]))).ok();
    assert_worker(&lab, "new", GPU, 1, Node::A100);
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn a_ray_job_is_charged_for_its_workers() {
    let lab = lab();
    apply(&printed_queues(&lab));
    let spec = json!({"entrypoint": "true", "shutdownAfterJobFinishes": true, "rayClusterSpec": cluster_spec(&[("big", "h100:2")])});
    lab.create(&queued(ray_object("RayJob", spec)));
    lab.await_charge("ray", "2 of h100");
    assert_worker(&lab, "big", GPU, 2, Node::H100);
}
