//! A manifest that is applied again, changed or not.

use serde_json::{Value, json};

use super::cluster::{Cluster, Reviewed};
use super::objects::*;
use crate::api::keys::ACCELERATOR;
use crate::k8s::affinity::none_of;

fn workers(ray_cluster: &Value) -> Vec<String> {
    let groups = ray_cluster["spec"]["workerGroupSpecs"].as_array().unwrap();
    groups.iter().map(|group| limits_of(&group["template"])).collect()
}

fn torch_job_of(pod: &Value) -> Value {
    custom("kubeflow.org/PyTorchJob", json!({"pytorchReplicaSpecs": {"Worker": {"template": template_of(pod)}}}))
}

/// As `kubectl apply` does it for a custom kind: maps are merged, and lists are replaced.
fn applied(stored: &Value, before: &Value, manifest: &Value) -> Value {
    let mut sent = stored.clone();
    for operation in json_patch::diff(before, manifest).0 {
        if matches!(operation, json_patch::PatchOperation::Remove(_)) {
            // What it removes from a list is gone once the list is replaced.
            let _ = json_patch::patch(&mut sent, &[operation]);
        }
    }
    json_patch::merge(&mut sent, manifest);
    sent
}

#[test]
fn a_new_request_in_a_running_job_reaches_the_api_server_which_refuses_it() {
    let cluster = Cluster::new("");
    let with_own_affinity = job_of(&requiring(asking("h100:1"), &[none_of("zone", ["a"])]));
    let mut on_the_job = job_of(&limited("cpu", "1"));
    on_the_job["metadata"]["annotations"] = json!({ACCELERATOR: "h100:1"});
    for (job, place) in
        [(job_of(&asking("h100:1")), "/spec/template"), (with_own_affinity, "/spec/template"), (on_the_job, "")]
    {
        let stored = cluster.admitted(&job);
        for request in ["h100:2", "a100:1", "1"] {
            let mut sent = stored.clone();
            sent.pointer_mut(place).unwrap()["metadata"]["annotations"][ACCELERATOR] = request.into();
            let updated = cluster.update(&stored, &sent).unwrap().object;
            assert_ne!(updated["spec"]["template"], stored["spec"]["template"], "{request} in {job}");
        }
    }
}

#[test]
fn ray_workers_are_known_by_their_groups_name_and_may_change() {
    let cluster = Cluster::new("");
    let (big, small) = (("big", asking("h100:4")), ("small", asking("m10")));
    let stored = cluster.admitted(&ray_cluster_of(&[big.clone(), small.clone()]));
    for (groups, expected) in [
        (vec![small.clone(), big.clone()], vec!["gpuslot.io/m10=1", "nvidia.com/gpu=4"]),
        (vec![("new", asking("l40s:2")), small.clone()], vec!["nvidia.com/gpu=2", "gpuslot.io/m10=1"]),
        (vec![("big", asking("h100"))], vec!["nvidia.com/gpu=1"]),
        (vec![("big", limited("cpu", "1"))], vec!["cpu=1"]),
    ] {
        let Reviewed { object, warnings } = cluster.update(&stored, &ray_cluster_of(&groups)).unwrap();
        assert_eq!((workers(&object), warnings.as_str()), (Vec::from_iter(expected.into_iter().map(String::from)), ""));
        assert_eq!(cluster.update(&stored, &object).unwrap().object, object, "a second pass");
    }
}

#[test]
fn a_template_in_a_map_follows_each_change_of_its_manifest() {
    let cluster = Cluster::new("");
    let mut manifest = torch_job_of(&limited("cpu", "1"));
    let mut stored = cluster.admitted(&manifest);
    for (pod, limits, request) in [
        (asking("h100:4"), "nvidia.com/gpu=4", json!("h100:4")),
        (asking("4"), "nvidia.com/gpu=4", json!("4")),
        (asking("m10:2"), "gpuslot.io/m10=2", json!("m10:2")),
        (limited("cpu", "1"), "cpu=1", Value::Null),
        (limited("a100.com/gpu", "2"), "nvidia.com/gpu=2", json!("a100:2")),
        (limited("a100.com/gpu", "4"), "nvidia.com/gpu=4", json!("a100:4")),
        (limited("cpu", "1"), "cpu=1", Value::Null),
    ] {
        let next = torch_job_of(&pod);
        stored = cluster.update(&stored, &applied(&stored, &manifest, &next)).unwrap().object;
        manifest = next;
        let template = &stored["spec"]["pytorchReplicaSpecs"]["Worker"]["template"];
        assert_eq!(
            (limits_of(template).as_str(), &template["metadata"]["annotations"][ACCELERATOR]),
            (limits, &request)
        );
        assert_eq!(
            template["spec"]["affinity"].to_string().contains("pool"),
            request.to_string().contains(':'),
            "{template}"
        );

        let Reviewed { object: again, warnings } =
            cluster.update(&stored, &applied(&stored, &manifest, &manifest)).unwrap();
        assert_eq!((again, warnings), (stored.clone(), String::new()), "the same manifest again");
    }
}

#[test]
fn a_renamed_container_keeps_its_gpus_and_our_other_annotations_may_change() {
    let cluster = Cluster::new("");
    let with = |names: [&str; 2], more: Value| {
        let mut annotations = json!({ACCELERATOR: "h100:2"});
        json_patch::merge(&mut annotations, &more);
        torch_job_of(&pod(annotations, names.map(|name| json!({"name": name})).into()))
    };
    let mut manifest = with(["a", "b"], json!({}));
    let mut stored = cluster.admitted(&manifest);
    for (next, holder) in [
        (with(["c", "b"], json!({})), 0),
        (with(["c", "b"], json!({"gpuslot.io/guard": "off"})), 0),
        (with(["c", "b"], json!({"gpuslot.io/guard": "on", "gpuslot.io/container": "b"})), 1),
        (with(["c", "b"], json!({})), 0),
    ] {
        stored = cluster.update(&stored, &applied(&stored, &manifest, &next)).unwrap().object;
        manifest = next;
        let [template, written] =
            [&stored, &manifest].map(|job| &job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]);
        let has_gpus = [0, 1].map(|index| template["spec"]["containers"][index]["resources"]["limits"][GPU] == "2");
        assert_eq!(has_gpus, [holder == 0, holder == 1], "{template}");
        for key in ["gpuslot.io/guard", "gpuslot.io/container"] {
            assert_eq!(template["metadata"]["annotations"][key], written["metadata"]["annotations"][key], "{key}");
        }
    }
}

#[test]
fn an_object_that_was_never_translated_is_left_alone_until_its_request_changes() {
    let cluster = Cluster::new("");
    let stored = ray_cluster_of(&[("gpu", asking("h100:4"))]);
    let mut placed = stored.clone();
    placed["spec"]["workerGroupSpecs"][0]["template"]["spec"]["nodeSelector"] = json!({"zone": "a"});
    assert_eq!(cluster.update(&stored, &placed).unwrap().object, placed);
    let changed = cluster.update(&stored, &ray_cluster_of(&[("gpu", asking("h100:2"))])).unwrap().object;
    assert_eq!(workers(&changed), ["nvidia.com/gpu=2"]);
}

#[test]
fn a_bare_pod_gets_back_what_was_added_to_its_own_lists() {
    let cluster = Cluster::new("");
    for manifest in [
        with_spec(asking("h100:1"), "tolerations", json!([{"key": "own"}])),
        requiring(asking("h100|a100"), &[none_of("zone", ["a"])]),
        limited("h100.com/gpu", "1"),
    ] {
        let stored = cluster.admitted(&manifest);
        let Reviewed { object, warnings } = cluster.update(&stored, &applied(&stored, &manifest, &manifest)).unwrap();
        assert_eq!((object, warnings), (stored, String::new()));
    }
}
