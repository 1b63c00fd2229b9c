//! Namespaces whose LimitRange names GPUs. The API server fills in its defaults before the webhook, and again after.

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::until;

const M10: &str = "gpuslot.io/m10";

fn limit_range(name: &str, mut limits: Value) -> Value {
    limits["type"] = "Container".into();
    json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": name}, "spec": {"limits": [limits]}})
}

/// Returns once the API server fills in this count.
fn lab_with(limits: Value, default_count: u32) -> Lab {
    let lab = Lab::using(&[]);
    lab.create(&limit_range("gpus", limits));
    let expected = format!("{GPU}={default_count}");
    until("the default", || gpus_of(&lab.dry_run(&pod("cpu")).json()), |gpus| *gpus == [expected.as_str()]);
    lab
}

/// Each container's GPU limits.
fn gpus_of(pod: &Value) -> Vec<String> {
    let of_container = |container: &Value| {
        let limits = container["resources"]["limits"].as_object().into_iter().flatten();
        let gpus = limits.filter(|(name, _)| name.contains('/'));
        Vec::from_iter(gpus.map(|(name, count)| format!("{name}={}", count.as_str().unwrap()))).join(" ")
    };
    pod["spec"]["containers"].as_array().unwrap().iter().map(of_container).collect()
}

fn with_limits(pod: Value, limits: Value) -> Value {
    pod.with("/spec/containers/0/resources", json!({"limits": limits}))
}

/// The pod that the Job's controller makes. No scheduler takes it, so nothing runs.
fn pod_of_job(lab: &Lab, pod: Value) -> Value {
    let job = lab.create(&job_of(&pod.with("/spec/schedulerName", json!("absent"))));
    let command = format!("get pods -l job-name={} -o json", job["metadata"]["name"].as_str().unwrap());
    until("the Job's pod", || lab.kubectl(&command).json()["items"][0].clone(), Value::is_object)
}

#[test]
fn a_limit_range_that_forbids_gpus_lets_cpu_pods_in() {
    let lab = lab_with(json!({"max": {GPU: 0}}), 0);
    assert_eq!(gpus_of(&lab.dry_run(&from_nextflow(pod("task"))).json()), ["nvidia.com/gpu=0"]);
    lab.dry_run(&annotated("task", "1")).fails_with("maximum nvidia.com/gpu usage per Container is 0");
}

#[test]
fn a_default_of_zero_stays_beside_any_request() {
    let lab = lab_with(json!({"max": {GPU: 2}, "default": {GPU: 0}}), 0);
    let gpus = |pod: Value| gpus_of(&lab.dry_run(&pod).json());
    let with_sidecar = pod("task").with("/spec/containers", json!([container("main"), container("sidecar")]));
    assert_eq!(gpus(with_limits(with_sidecar, json!({GPU: 2}))), ["nvidia.com/gpu=2", "nvidia.com/gpu=0"]);
    assert_eq!(gpus(annotated("task", "h100:2")), ["nvidia.com/gpu=2"]);
    assert_eq!(gpus(annotated("task", "m10")), ["gpuslot.io/m10=1 nvidia.com/gpu=0"]);
    assert_eq!(gpus(with_limits(annotated("task", "none"), json!({GPU: 2}))), ["nvidia.com/gpu=0"]);
}

#[test]
fn a_default_of_one_gives_way_to_what_the_user_wrote() {
    let lab = lab_with(json!({"default": {GPU: 1}}), 1);
    for (pod, expected) in [
        (with_limits(pod("zero"), json!({GPU: 0})), "nvidia.com/gpu=0"),
        (annotated("none", "none"), "nvidia.com/gpu=0"),
        (with_limits(annotated("overridden", "none"), json!({GPU: 2})), "nvidia.com/gpu=0"),
        (with_limits(pod("typed"), json!({"h100.com/gpu": 2})), "nvidia.com/gpu=2"),
        (with_limits(pod("named"), json!({M10: 2})), "gpuslot.io/m10=2 nvidia.com/gpu=0"),
        (with_limits(annotated("moved", "m10"), json!({GPU: 2})), "gpuslot.io/m10=2 nvidia.com/gpu=0"),
    ] {
        let name = &pod["metadata"]["name"];
        assert_eq!(gpus_of(&lab.dry_run(&pod).json()), [expected], "the pod {name}");
        assert_eq!(gpus_of(&pod_of_job(&lab, pod.clone())), [expected], "the pod of the Job {name}");
    }
}

#[test]
fn a_default_gives_way_when_another_limit_range_hides_that_it_is_one() {
    let lab = lab_with(json!({"default": {GPU: 1}}), 1);
    // Each LimitRange overwrites the others' record of what was filled in, and their order is not fixed.
    for (name, resource) in [("a", "memory"), ("z", "ephemeral-storage")] {
        lab.create(&limit_range(name, json!({"default": {resource: "64Mi"}})));
    }
    let is_hidden = |pod: &Value| {
        pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"].as_str().is_some_and(|set| !set.contains(GPU))
    };
    let typed = with_limits(pod("typed"), json!({"h100.com/gpu": 2}));
    let admitted = until("the default to be hidden", || lab.dry_run(&typed).json(), is_hidden);
    assert_eq!(gpus_of(&admitted), ["nvidia.com/gpu=2"]);
}
