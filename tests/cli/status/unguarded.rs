//! `explain` and `doctor` say which pods are unguarded, and how to change that.

use serde_json::{Value, json};

use crate::cluster::{Cluster, merged};
use crate::explain;

const PLATFORMS: [(&str, &str, &str); 4] = [
    ("Ray", "ray.io/node-type", "head"),
    ("JupyterHub", "component", "singleuser-server"),
    ("Kubeflow Notebooks", "notebook-name", "mine"),
    ("Toil", "toil_run", "run"),
];

fn pod(labels: Value) -> Value {
    json!({"kind": "Pod", "metadata": {"namespace": "lab", "labels": labels}, "spec": {"containers": [{"name": "main"}]}})
}

#[test]
fn explain_tells_of_a_pod_that_is_unguarded() {
    let last_line = |pod: Value| explain("-f -", &pod.to_string()).1.lines().last().unwrap().to_owned();
    for (name, key, value) in PLATFORMS {
        let line = last_line(pod(json!({key: value})));
        assert!(line.contains("it is unguarded") && line.contains(&format!("The pods of {name} are not")), "{line}");
    }
    assert!(last_line(pod(json!({"component": "hub"}))).ends_with("namespace gpuslot.io/guard=all to guard it."));
    assert_eq!(last_line(pod(json!({"nextflow.io/app": "nextflow"}))), "  It gets no NVIDIA GPU.");
}

#[test]
fn doctor_finds_those_that_run_on_gpu_nodes() {
    let cluster = Cluster::new();
    cluster.add_pool("a", "nvidia.com/gpu", 1);
    let void = json!([{"name": "main", "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]}]);
    let specs = [json!({"nodeName": "a"}), json!({"nodeName": "cpu"}), json!({"nodeName": "a", "containers": void})];
    for (number, (spec, (_, key, value))) in specs.into_iter().zip(PLATFORMS).enumerate() {
        cluster.api.merge(&format!("/api/v1/pods/{number}"), &merged(pod(json!({key: value})), json!({"spec": spec})));
    }
    let page = cluster.run("doctor").out;
    assert!(page.contains("note     lab: pods of Ray run unguarded on GPU nodes"), "{page}");
    assert_eq!(page.matches("gpuslot.io/guard=all").count(), 1, "{page}");

    cluster.doctor_of_pod(0, json!({"metadata": {"labels": {"toil_run": "run"}}})).finds(&["The pods of Toil are not"]);
}
