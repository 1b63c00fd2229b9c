//! Updates of a Job that is suspended, whose GPUs Kubernetes lets change from 1.36.

use serde_json::{Value, json};

use super::cluster::{Cluster, Reviewed, selects};
use super::objects::*;
use crate::k8s::affinity::none_of;

/// As `kubectl patch` leaves it.
fn patched(job: &Value, resource: &str, count: &str) -> Value {
    let mut job = job.clone();
    let resources = &mut job["spec"]["template"]["spec"]["containers"][0]["resources"];
    resources["limits"][resource] = count.into();
    resources["requests"][resource] = count.into();
    job
}

fn annotated(job: &Value, request: &str) -> Value {
    let mut job = job.clone();
    job["spec"]["template"]["metadata"]["annotations"]["gpuslot.io/accelerator"] = request.into();
    job
}

/// Its annotation, its limits, and the nodes that its affinity selects.
fn outcome(cluster: &Cluster, job: &Value) -> String {
    let Value::Object(template) = &job["spec"]["template"] else { panic!("{job}") };
    let nodes = cluster.nodes.iter().filter(|node| selects(&template["spec"], node.labels()));
    let request = &template["metadata"]["annotations"]["gpuslot.io/accelerator"];
    let limits = &template["spec"]["containers"][0]["resources"]["limits"];
    format!("{request} {limits} on {}", Vec::from_iter(nodes.map(|node| node.name())).join(" ")).replace('"', "")
}

#[test]
fn a_new_request_is_translated_afresh() {
    let cluster = Cluster::new("");
    let stored = cluster.admitted(&suspended_job_of(&asking("h100:4")));
    for (sent, expected) in [
        (patched(&stored, GPU, "2"), "h100:2 {nvidia.com/gpu:2} on h100"),
        (patched(&stored, "a100.com/gpu", "4"), "a100:4 {nvidia.com/gpu:4} on a100"),
        (annotated(&stored, "m10:2"), "m10:2 {gpuslot.io/m10:2} on mixed"),
        (annotated(&stored, "a100"), "a100 {nvidia.com/gpu:4} on a100"),
        (annotated(&stored, "5"), "5 {nvidia.com/gpu:5} on h100 mig t4"),
        (suspended_job_of(&asking("l40s:2")), "l40s:2 {nvidia.com/gpu:2} on l40s"),
    ] {
        let Reviewed { object: updated, warnings } = cluster.update(&stored, &sent).unwrap();
        assert_eq!((outcome(&cluster, &updated).as_str(), warnings.as_str()), (expected, ""));
        assert_eq!(cluster.update(&stored, &updated).unwrap().object, updated, "a second pass");

        let restored = cluster.update(&updated, &suspended_job_of(&asking("h100:4"))).unwrap().object;
        assert_eq!(restored["spec"]["template"]["spec"], stored["spec"]["template"]["spec"], "the first manifest");
    }
}

#[test]
fn a_new_request_is_held_to_the_policy_and_the_nodes() {
    let cluster = Cluster::new("rules: [{maxCount: 6}]");
    let stored = cluster.admitted(&suspended_job_of(&asking("a100:2")));
    assert!(cluster.update(&stored, &patched(&stored, GPU, "7")).unwrap_err().contains("allows 6 here"));
    assert!(cluster.update(&stored, &patched(&stored, GPU, "5")).unwrap_err().contains("\"a100:4\" or fewer"));
}

#[test]
fn a_count_that_the_annotation_overrode_is_no_change_when_it_is_applied_again() {
    let cluster = Cluster::new("");
    let stored = cluster.admitted(&suspended_job_of(&with_resources(asking("h100:4"), json!({"limits": {GPU: "1"}}))));
    let Reviewed { object, warnings } = cluster.update(&stored, &patched(&stored, GPU, "1")).unwrap();
    assert_eq!((object, warnings), (stored, String::new()));
}

#[test]
fn a_job_that_cannot_be_translated_afresh_keeps_its_gpus_with_a_warning() {
    let cluster = Cluster::new("");
    let assert_kept = |stored: &Value, sent: Value| {
        let Reviewed { object, warnings } = cluster.update(stored, &sent).unwrap();
        assert_eq!(object, *stored);
        assert!(warnings.contains("keeps what it was created with"), "{warnings}");
    };
    let pod = requiring(asking("h100:4"), &[none_of("zone", ["a"])]);
    let with_own_affinity = cluster.admitted(&suspended_job_of(&pod));
    assert_kept(&with_own_affinity, annotated(&with_own_affinity, "a100:4"));
    let fewer = cluster.update(&with_own_affinity, &patched(&with_own_affinity, GPU, "2")).unwrap().object;
    assert_eq!(outcome(&cluster, &fewer), "h100:2 {nvidia.com/gpu:2} on h100");

    let mut of_last_release = cluster.admitted(&suspended_job_of(&asking("h100:4")));
    of_last_release["spec"]["template"]["metadata"]["annotations"]["gpuslot.io/placement"] = "{}".into();
    assert_kept(&of_last_release, patched(&of_last_release, GPU, "2"));
}
