//! Which kinds of object `explain` judges, and what it says of the others.

use serde_json::{Value, json};

use crate::{asking, explain};

fn template(request: &str) -> Value {
    json!({"metadata": {"annotations": {"gpuslot.io/accelerator": request}}, "spec": {"containers": [{"name": "main"}]}})
}

fn object(api_version: &str, kind: &str, spec: Value) -> String {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "work"}, "spec": spec}).to_string()
}

fn job_set(requests: [&str; 2]) -> String {
    let jobs = requests.map(|request| json!({"template": {"spec": {"template": template(request)}}}));
    object("jobset.x-k8s.io/v1alpha2", "JobSet", json!({"replicatedJobs": jobs}))
}

fn beside_a_pod(object: &str) -> String {
    format!("{}---\n{object}", asking("h100"))
}

#[test]
fn each_job_of_a_job_set_is_judged() {
    let (status, page, _) = explain("-f -", &beside_a_pod(&job_set(["h100", "k80:99"])));
    assert!(status == 1 && page.contains("JobSet default/work: denied: no node has GPUs of type \"k80\""), "{page}");

    let (status, page, _) = explain("-f -", &job_set(["h100", "l40s"]));
    assert_eq!(status, 0);
    let (first, second) = page.split_once("The template at /spec/replicatedJobs/1/template/spec/template:").unwrap();
    assert!(first.contains("fit: h100") && second.contains("fit: l40s"), "{page}");
}

#[test]
fn a_custom_kind_is_translated_and_its_pods_are_judged() {
    let volcano = object("batch.volcano.sh/v1alpha1", "Job", json!({"tasks": [{"template": template("l40s:2")}]}));
    let workers = json!({"leaderWorkerTemplate": {"workerTemplate": template("l40s:2")}});
    let mut train_job: Value =
        serde_json::from_str(&object("trainer.kubeflow.org/v1alpha1", "TrainJob", json!({}))).unwrap();
    train_job["metadata"]["annotations"] = json!({"gpuslot.io/accelerator": "l40s:2"});
    for workload in [volcano, object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", workers), train_job.to_string()]
    {
        let (status, page, _) = explain("-f -", &workload);
        assert!(status == 0 && page.ends_with("fit: l40s\n"), "{page}");
        assert!(explain("-f - -o json", &workload).1.contains(r#""nvidia.com/gpu": "2""#), "{workload}");
    }
}

#[test]
fn an_unknown_kind_with_a_template_in_the_usual_place_is_judged() {
    let job = object("apps.kruise.io/v1alpha1", "BroadcastJob", json!({"template": template("l40s")}));
    let (status, page, _) = explain("-f -", &job);
    assert!(status == 0 && page.ends_with("fit: l40s\n"), "{page}");
}

#[test]
fn each_object_that_is_skipped_is_named() {
    let page = explain("-f -", &beside_a_pod(&object("v1", "Service", json!({})))).1;
    assert!(page.contains("Service default/work: skipped, since it has no containers"), "{page}");

    for unknown in [
        object("example.com/v1", "Job", json!({"tasks": [{"template": template("k80:99")}]})),
        object("monitoring.coreos.com/v1", "Prometheus", json!({"containers": [{"name": "main"}]})),
    ] {
        let expected = "default/work: skipped, since gpuslot does not know this kind";
        let (status, page, _) = explain("-f -", &beside_a_pod(&unknown));
        assert!(status == 0 && page.contains(expected), "{page}");
        assert!(explain("-f - -o json", &beside_a_pod(&unknown)).2.contains(expected));

        let (status, _, message) = explain("-f -", &unknown);
        assert!(status == 2 && message.contains("default/work"), "{message}");
    }
}
