//! `gpuslot doctor KIND/NAME`, on what real controllers make, and for a user with real RBAC.

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_eq};

/// `kind` is `Deployment` or `StatefulSet`. It has the pod's name.
fn replicated(kind: &str, pod: &Value, replicas: u32) -> Value {
    let name = &pod["metadata"]["name"];
    let labels = json!({"app": name});
    let template = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
    let template = template.with("/metadata/labels", labels.clone()).with("/spec/restartPolicy", json!("Always"));
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Waits until `doctor` with these arguments ends with this status, and says each of these things.
#[track_caller]
fn await_answer(lab: &Lab, arguments: &str, code: i32, texts: &[&str]) -> String {
    let is_right = |doctor: &Outcome| doctor.code == Some(code) && texts.iter().all(|text| doctor.out.contains(text));
    until(&texts.join(", "), || gpuslot(&format!("doctor {arguments} -n {}", lab.namespace)), is_right).out
}

#[test]
fn a_workloads_pods_are_found_and_a_quota_that_stops_the_rest() {
    let mut lab = Lab::using(&[Node::H100]);
    let namespace = lab.namespace.clone();
    lab.afterwards(move || drop(kubectl(&format!("-n {namespace} delete deployments --all --cascade foreground"))));
    lab.create(&replicated("Deployment", &annotated("web", "h100:2"), 3));
    let running = ["each of 2 pods (web-", "it was given 2 of nvidia.com/gpu, and is Running"];
    await_answer(&lab, "deploy/web", 1, &[running[0], running[1], "the nodes that fit have too few free"]);
    await_answer(&lab, "node/h100", 0, &["it offers 4 of nvidia.com/gpu (h100), with 0 free"]);
    lab.kubectl("scale deployment web --replicas 0").ok();
    await_answer(&lab, "Deployments.apps/web", 0, &["scaled to zero", "would each ask for 2 of nvidia.com/gpu"]);

    lab.kubectl("create quota gpus --hard requests.nvidia.com/gpu=1").ok();
    let used = || lab.kubectl("get quota gpus -o json").json()["status"]["used"]["requests.nvidia.com/gpu"].clone();
    until_eq(used, "0");
    lab.create(&job_of(&annotated("pair", "h100")).with("/spec/parallelism", json!(2)));
    await_answer(&lab, "job/pair", 1, &["exceeded quota: gpus", "it was given 1 of nvidia.com/gpu"]);
    lab.kubectl("delete quota gpus").ok();
    await_answer(&lab, "job/pair -o json", 0, &["\"ok\": true"]);
}

#[test]
fn a_workload_with_no_pods_says_why() {
    let lab = Lab::using(&[]);
    let misspelt = annotated("typo", "h1000");
    for (kind, object) in [("Deployment", "deployment/typo"), ("StatefulSet", "sts/typo")] {
        lab.create(&replicated(kind, &misspelt, 1));
        await_answer(&lab, object, 1, &["it cannot create what it should", "no node has GPUs of type \"h1000\""]);
    }
    let spec = json!({"schedule": "0 0 30 2 *", "jobTemplate": {"spec": job_of(&misspelt)["spec"]}});
    lab.create(&json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "typo"}, "spec": spec}));
    await_answer(&lab, "cj/typo", 1, &["it has not run yet", "its request would be denied"]);

    lab.create(&job_of(&annotated("held", "1")).with("/spec/suspend", json!(true)));
    await_answer(&lab, "JOB/held", 1, &["it is suspended", "would each ask for 1 of nvidia.com/gpu"]);
    gpuslot("doctor jbo/held").fails_with("the nearest is job");
    gpuslot("doctor namespace/default").fails_with("the kind Namespace is no workload");
}

#[test]
fn a_user_with_the_edit_role_can_examine_their_own_and_is_told_what_is_left_out() {
    let lab = Lab::using(&[]);
    lab.kubectl("create rolebinding editor --clusterrole edit --user editor").ok();
    let mut config = kubectl("config view --raw -o json").json();
    config["users"][0]["user"]["as"] = json!("editor");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    let as_editor = format!("--kubeconfig {}", file.path().display());

    let greedy = annotated("greedy", "1").with("/spec/containers/0/resources", json!({"requests": {"cpu": "1000"}}));
    lab.create(&greedy);
    lab.create(&job_of(&greedy));
    for object in ["greedy", "job/greedy"] {
        let texts = ["it waits for a node with 1 of", "Insufficient cpu", "you may not read nodes, GpuNodes or"];
        let page = await_answer(&lab, &format!("{object} {as_editor}"), 1, &texts);
        assert!(!page.contains("could ever"), "{page}");
    }
    lab.create(&replicated("StatefulSet", &annotated("typo", "h1000"), 1));
    await_answer(&lab, &format!("sts/typo {as_editor}"), 1, &["no node has GPUs of type \"h1000\""]);

    gpuslot(&format!("doctor {as_editor}")).fails_with("gpuslot-viewer");
    gpuslot(&format!("doctor job/greedy -n default {as_editor}")).fails_with("cannot read the Job");
}
