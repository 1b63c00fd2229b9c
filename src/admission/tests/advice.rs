//! The mistakes of workloads that are left as written.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::objects::*;
use crate::api::keys::ACCELERATOR;

fn of_kind(kind: &str, pod: &Value) -> Value {
    match kind {
        "CronJob" => json!({"kind": kind, "spec": {"jobTemplate": job_of(pod)}}),
        _ => json!({"kind": kind, "spec": {"template": {"metadata": pod["metadata"], "spec": pod["spec"]}}}),
    }
}

#[test]
fn what_its_pods_would_be_told_is_told_at_once() {
    let cluster = Cluster::new("");
    for kind in ["Deployment", "StatefulSet", "DaemonSet", "CronJob"] {
        let advice = cluster.advice(&of_kind(kind, &asking("h1000")));
        assert!(
            advice.starts_with("its pods will be denied: no node has GPUs of type \"h1000\"; the nearest is \"h100\""),
            "{advice}"
        );
        assert!(cluster.advice(&of_kind(kind, &limited(GPU, "9"))).contains("the most on one node is 8"), "{kind}");
        assert_eq!(cluster.advice(&of_kind(kind, &limited("cpu", "1"))), "", "{kind}");
    }
    assert_eq!(cluster.advice(&of_kind("Deployment", &asking("h100"))), "");
}

#[test]
fn a_queued_stateful_set_must_have_the_limit_that_kueue_charges_for() {
    let advice = |kind, pod: &Value| Cluster::new("").advice(&queued(of_kind(kind, pod)));
    assert!(advice("StatefulSet", &asking("h100:2")).contains("Kueue did not charge to its owner; write that limit"));
    assert_eq!(advice("StatefulSet", &with_resources(asking("h100"), json!({"limits": {GPU: "2"}}))), "");
    assert_eq!(advice("Deployment", &asking("h100:2")), "");
}

#[test]
fn a_request_in_the_wrong_place_is_told_where_it_belongs() {
    let cluster = Cluster::new("");
    let plain = limited("cpu", "1");
    let mut on_itself = of_kind("Deployment", &plain);
    on_itself["metadata"]["annotations"] = json!({ACCELERATOR: "h100"});
    assert_eq!(
        cluster.advice(&on_itself),
        "gpuslot.io/accelerator does nothing on the Deployment itself; move it to the pod template"
    );

    let as_label =
        "gpuslot.io/accelerator does nothing as a label; move it to the annotations of the pod or its template";
    let with_label = |object: Value| labelled(object, ACCELERATOR, "h100");
    assert_eq!(cluster.advice(&with_label(of_kind("Deployment", &plain))), as_label);
    assert_eq!(cluster.advice(&of_kind("CronJob", &with_label(plain.clone()))), as_label);
    for object in [plain.clone(), job_of(&plain), job_set_of(&plain)] {
        assert_eq!(cluster.create(&with_label(object)).unwrap().warnings, as_label);
    }
}

#[test]
fn a_daemon_set_is_given_the_selector_that_it_lacks() {
    let cluster = Cluster::new("");
    let advice = |pod: Value| cluster.advice(&of_kind("DaemonSet", &pod));
    for (request, expected) in [
        ("h100:1", "nodeSelector: {gpuslot.io/type.h100: \"true\"}"),
        ("m10", "nodeSelector: {gpuslot.io/pool.gpuslot.io_m10: Tesla-M10_8GiB}"),
        (
            "4",
            "affinity for gpuslot.io/pool.nvidia.com_gpu In [NVIDIA-A100-SXM4-40GB_40GiB, NVIDIA-H100-80GB-HBM3_80GiB]",
        ),
    ] {
        assert!(advice(asking(request)).ends_with(expected), "{}", advice(asking(request)));
    }
    assert_eq!(advice(with_spec(asking("h100:1"), "nodeSelector", json!({"gpuslot.io/type.h100": "true"}))), "");
    assert_ne!(advice(with_spec(asking("h100:1"), "nodeSelector", json!({"gpuslot.io/run": "true"}))), "");
}
