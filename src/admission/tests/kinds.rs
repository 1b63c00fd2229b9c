//! The kinds that a CRD defines. `make test-integrations` tries them on their real CRDs.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::objects::*;
use crate::admission::kinds::{EACH_ITEM, EACH_VALUE, Family, KINDS};

/// An object that has only this template, and the JSON pointer to that.
fn nested(path: &str, template: Value) -> (Value, String) {
    let wrap = |inner, step: &str| match step {
        EACH_ITEM => json!([inner]),
        EACH_VALUE => json!({"a/b": inner}),
        name => json!({name: inner}),
    };
    let pointer = path.replace(EACH_VALUE, "a~1b").replace(EACH_ITEM, "0");
    (path[1..].rsplit('/').fold(template, wrap), pointer)
}

fn train_job(request: &str, spec: Value) -> Value {
    let mut job = custom("trainer.kubeflow.org/TrainJob", spec);
    job["metadata"]["annotations"] = json!({"gpuslot.io/accelerator": request});
    job
}

const PATCHED_POD: &str = "/trainingRuntimeSpec/template/spec/replicatedJobs/0/template/spec/template";

#[test]
fn each_template_of_each_kind_is_translated_once_and_restored_when_it_is_applied_again() {
    let cluster = Cluster::new("");
    let kinds = KINDS.iter().filter(|kind| kind.is_custom() && kind.family != Family::Trainer);
    let paths: Vec<_> = kinds.flat_map(|kind| kind.templates.iter().map(move |path| (kind, path))).collect();
    assert_eq!(paths.len(), 17);
    for (kind, path) in paths {
        let (parts, pointer) = nested(path, template_of(&asking("h100:4")));
        let manifest = custom(&format!("{}/{}", kind.group, kind.name), parts["spec"].clone());
        let stored = cluster.admitted(&manifest);
        assert_eq!(limits_of(stored.pointer(&pointer).unwrap()), "nvidia.com/gpu=4", "{manifest}");
        assert_eq!(cluster.admitted(&stored), stored);
        let without_nodes = Cluster { nodes: Vec::new(), ..Cluster::new("") };
        assert_eq!(without_nodes.update(&stored, &manifest).unwrap().object, stored);
    }
}

#[test]
fn a_request_on_the_object_is_for_its_only_template_and_else_gets_a_warning() {
    let cluster = Cluster::new("");
    let annotated = |mut object: Value| {
        object["metadata"]["annotations"] = json!({"gpuslot.io/accelerator": "h100:4"});
        object
    };
    let plain = pod(json!({}), json!([{"name": "main"}]));
    let job = "/spec/replicatedJobs/0/template";
    let mut on_its_job = job_set_of(&plain);
    *on_its_job.pointer_mut(job).unwrap() = annotated(on_its_job.pointer(job).unwrap().clone());
    for job_set in [annotated(job_set_of(&plain)), on_its_job] {
        assert_eq!(
            limits_of(&cluster.admitted(&job_set).pointer(job).unwrap()["spec"]["template"]),
            "nvidia.com/gpu=4"
        );
    }

    let with_two = annotated(ray_cluster_of(&[("gpu", plain)]));
    let reviewed = cluster.create(&with_two).unwrap();
    assert_eq!(reviewed.object, with_two);
    assert!(reviewed.warnings.contains("does nothing on the RayCluster itself; move it to the pod template"));
}

#[test]
fn a_request_beside_a_sidecar_goes_to_the_container_that_the_kind_takes_for_the_main_one() {
    let cluster = Cluster::new("");
    let with =
        |names: [&str; 2]| with_spec(asking("h100"), "containers", names.map(|name| json!({"name": name})).into());
    let ray = cluster.admitted(&ray_cluster_of(&[("gpu", with(["worker", "logs"]))]));
    assert_eq!(limits_of(&ray["spec"]["workerGroupSpecs"][0]["template"]), "nvidia.com/gpu=1");

    let replicas = json!({"Worker": {"template": template_of(&with(["worker", "logs"]))}});
    let mpi = cluster.admitted(&custom("kubeflow.org/MPIJob", json!({"mpiReplicaSpecs": replicas})));
    assert_eq!(limits_of(&mpi["spec"]["mpiReplicaSpecs"]["Worker"]["template"]), "nvidia.com/gpu=1");

    let replicas = json!({"Worker": {"template": template_of(&with(["logs", "pytorch"]))}});
    let torch = cluster.admitted(&custom("kubeflow.org/PyTorchJob", json!({"pytorchReplicaSpecs": replicas})));
    let containers = &torch["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"];
    assert_eq!((&containers[0]["resources"], &containers[1]["resources"]["limits"][GPU]), (&Value::Null, &json!("1")));
}

#[test]
fn ray_is_told_of_gpus_whose_resource_name_kuberay_does_not_know() {
    let cluster = Cluster::new("");
    let flag = |object: &Value| object["spec"]["workerGroupSpecs"][0]["rayStartParams"]["num-gpus"].clone();
    for (request, expected) in
        [("m10:2", json!("2")), ("t4, shared: true", json!("1")), ("h100", Value::Null), ("1g.10gb", Value::Null)]
    {
        let manifest = ray_cluster_of(&[("gpu", asking(request))]);
        let stored = cluster.admitted(&manifest);
        assert_eq!(flag(&stored), expected, "{request}");
        assert_eq!(cluster.update(&stored, &manifest).unwrap().object, stored);
    }
    let mut with_own = ray_cluster_of(&[("gpu", asking("m10:2"))]);
    with_own["spec"]["workerGroupSpecs"][0]["rayStartParams"] = json!({"num-gpus": "8"});
    assert_eq!(flag(&cluster.admitted(&with_own)), "8");
    let mut with_resources = ray_cluster_of(&[("gpu", asking("m10:2"))]);
    with_resources["spec"]["workerGroupSpecs"][0]["resources"] = json!({"CPU": "4"});
    let admitted = cluster.admitted(&with_resources);
    assert_eq!(
        (flag(&admitted), &admitted["spec"]["workerGroupSpecs"][0]["resources"]["GPU"]),
        (Value::Null, &json!("2"))
    );

    let stored = cluster.admitted(&ray_cluster_of(&[("gpu", asking("m10:2"))]));
    let mut edited = stored.clone();
    edited["spec"]["workerGroupSpecs"][0]["template"]["metadata"]["annotations"]["gpuslot.io/accelerator"] =
        "m10:3".into();
    assert_eq!(flag(&cluster.update(&stored, &edited).unwrap().object), "3");
}

#[test]
fn a_train_job_gets_its_count_and_passes_its_request_on() {
    let cluster = Cluster::new("");
    let manifest = train_job("h100:4", json!({"trainer": {"resourcesPerNode": {"limits": {"cpu": "2"}}}}));
    let stored = cluster.admitted(&manifest);
    assert_eq!(stored["spec"]["trainer"]["resourcesPerNode"]["limits"], json!({"cpu": "2", GPU: "4"}));
    let expected = json!({"metadata": {"annotations": {"gpuslot.io/accelerator": "h100:4"}}});
    assert_eq!(stored["spec"]["runtimePatches"][0].pointer(PATCHED_POD), Some(&expected));

    for manifest in [manifest, queued(train_job("h100:4", json!({}))), train_job("m10", json!({"runtimePatches": []}))]
    {
        let stored = cluster.admitted(&manifest);
        assert_eq!(cluster.admitted(&stored), stored);
        assert_eq!(cluster.update(&stored, &manifest).unwrap().object, stored);
        assert_eq!(cluster.update(&stored, &stored).unwrap().object, stored);
    }
    cluster.assert_denied(&train_job("h100:9", json!({})), "the most on one node is 8");
}

#[test]
fn a_queued_train_job_shows_kueue_its_nodes_beside_the_users_own() {
    let own = template_of(&requiring(asking("h100"), &[crate::k8s::affinity::exists("zone")]));
    let jobs = json!([{"name": "node", "template": {"spec": {"template": own}}}]);
    let patch = json!({"manager": "user", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}});
    let manifest = queued(custom("trainer.kubeflow.org/TrainJob", json!({"runtimePatches": [patch]})));
    let stored = Cluster::new("whenNoNodeFits: wait").admitted(&manifest);
    assert_eq!(stored["spec"]["runtimePatches"][0], patch);
    let affinity = stored["spec"]["runtimePatches"][1].pointer(PATCHED_POD).unwrap()["spec"]["affinity"].to_string();
    assert!(affinity.contains("zone") && affinity.contains("NVIDIA-H100-80GB-HBM3"), "{affinity}");
}

#[test]
fn a_train_job_shows_kueue_the_sites_rules_and_an_mpi_launcher_gets_the_request_too() {
    let cluster =
        Cluster::new("{whenNoNodeFits: wait, rules: [{tolerations: [{key: reserved}], nodeSelector: {zone: a}}]}");
    let manifest = train_job("h100:2", json!({"suspend": true, "runtimeRef": {"name": "deepspeed-distributed"}}));
    let stored = cluster.admitted(&manifest);
    assert_eq!(cluster.admitted(&stored), stored);
    let jobs = &stored["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"];
    assert_eq!((&jobs[1]["name"], &jobs[1]["template"]), (&json!("launcher"), &jobs[0]["template"]));
    let spec = &jobs[0]["template"]["spec"]["template"]["spec"];
    assert!(
        spec["affinity"].is_object()
            && spec["nodeSelector"]["zone"] == "a"
            && spec["tolerations"][0]["key"] == "reserved"
    );

    let running = cluster.admitted(&train_job("h100:2", json!({})));
    let mut suspended = running.clone();
    suspended["spec"]["suspend"] = true.into();
    assert_eq!(cluster.update(&running, &suspended).unwrap().object, suspended);
}

#[test]
fn an_object_with_too_many_templates_is_denied() {
    let groups = vec![("cpu", limited("cpu", "1")); 1000];
    Cluster::new("").assert_denied(&ray_cluster_of(&groups), "more than 1000 pod templates");
}
