//! What controllers make of a template that the webhook translates.

use serde_json::{Value, json};

use super::cluster::{Cluster, selects};
use super::objects::*;
use crate::admission::site::CONTROLLER_MANAGER;
use crate::api::keys::{ACCELERATOR, RESOLVED};

fn child_job(job_set: &Value) -> Value {
    let mut job = owned_by("JobSet", job_set["spec"]["replicatedJobs"][0]["template"].clone());
    job["kind"] = "Job".into();
    job
}

fn pod_of(owner: &str, template: &Value) -> Value {
    let mut pod = owned_by(owner, template.clone());
    pod["kind"] = "Pod".into();
    pod
}

fn admitted_by_kueue(pod: Value) -> Value {
    labelled(pod, "kueue.x-k8s.io/podset", "main")
}

fn as_job_controller(policy: &str) -> Cluster {
    Cluster { user: CONTROLLER_MANAGER, ..Cluster::new(policy) }
}

fn nodes_of(cluster: &Cluster, pod: &Value) -> String {
    let nodes = cluster.nodes.iter().filter(|node| selects(&pod["spec"], node.labels()));
    Vec::from_iter(nodes.map(|node| node.name())).join(" ")
}

#[test]
fn a_child_is_not_translated_again_whatever_the_cluster_has_become() {
    let job = child_job(&Cluster::new("").admitted(&job_set_of(&asking("2"))));
    let later = Cluster { nodes: Vec::new(), ..Cluster::new("{whenNoNodeFits: deny, rules: [{defaultType: a100}]}") };
    assert_eq!(later.admitted(&job), job);

    let template = &job["spec"]["template"];
    let of_leader = labelled(pod_of("StatefulSet", template), "leaderworkerset.sigs.k8s.io/name", "work");
    for pod in [pod_of("RayCluster", template), pod_of("PyTorchJob", template), of_leader] {
        assert_eq!(later.admitted(&pod), pod);
    }
    later.assert_denied(&pod_of("ReplicaSet", template), "no GPU nodes");
}

#[test]
fn a_child_keeps_its_owners_count_whatever_its_annotation_says() {
    let cluster = Cluster::new("");
    let mut job = child_job(&cluster.admitted(&job_set_of(&asking("h100:1"))));
    job["spec"]["template"]["metadata"]["annotations"][ACCELERATOR] = "h100:4".into();
    assert_eq!(limits_of(&cluster.admitted(&job)["spec"]["template"]), "nvidia.com/gpu=1");
}

#[test]
fn posing_as_a_child_does_not_get_round_the_policy() {
    let stored = Cluster::new("").admitted(&job_of(&asking("2")));
    let mut forged = pod_of("RayCluster", &stored["spec"]["template"]);
    forged["metadata"]["annotations"][ACCELERATOR] = "1".into();
    Cluster::new("rules: [{maxCount: 1}]").assert_denied(&forged, "the pod asks for 2 GPUs");
    Cluster::new("rules: [{allowedTypes: [m10]}]").assert_denied(&forged, "allows only m10");
    assert_eq!(Cluster::new("rules: [{allowedTypes: [l40s]}]").outcome(&forged), "main nvidia.com/gpu=2 on l40s");
}

#[test]
fn a_child_gets_no_type_that_no_rule_allows_even_on_a_node_that_is_yet_to_come() {
    let forged = pod_of("RayCluster", &Cluster::new("").admitted(&job_of(&asking("1")))["spec"]["template"]);
    let by_label =
        Cluster::new("rules: [{allowedTypes: [a10]}, {match: {labels: {course: ml}}, allowedTypes: [a100]}]");
    assert_eq!(by_label.outcome(&forged), "main nvidia.com/gpu=1 on a100 mixed");

    let mut scaling = Cluster::new("{types: {h100: {}}, rules: [{allowedTypes: [a10]}]}");
    let h100 = scaling.nodes.remove(0);
    let admitted = scaling.admitted(&with_spec(forged, "nodeSelector", json!({"gpuslot.io/type.h100": "true"})));
    assert!(!selects(&admitted["spec"], h100.labels()));
}

#[test]
fn the_pod_of_a_job_that_the_webhook_never_saw_is_held_to_the_allowed_types() {
    let cluster = as_job_controller("rules: [{allowedTypes: [a10]}]");
    let mut with_forged_note = limited(GPU, "1");
    with_forged_note["metadata"]["annotations"][RESOLVED] = "as you like".into();
    for (pod, expected) in
        [(limited(GPU, "1"), "mixed"), (with_forged_note, "mixed"), (limited("gpuslot.io/m10", "1"), "")]
    {
        let admitted = cluster.admitted(&owned_by("Job", pod));
        assert_eq!(nodes_of(&cluster, &admitted), expected);
        assert_eq!(cluster.admitted(&admitted), admitted);
    }
}

#[test]
fn a_jobs_pod_keeps_a_type_that_a_label_of_its_job_allowed() {
    let cluster =
        as_job_controller("rules: [{allowedTypes: [a10]}, {match: {labels: {big: yes!}}, allowedTypes: [h100]}]");
    let job = cluster.admitted(&labelled(job_of(&asking("h100")), "big", "yes!"));
    assert_eq!(nodes_of(&cluster, &cluster.admitted(&pod_of("Job", &job["spec"]["template"]))), "h100");
}

#[test]
fn a_child_gets_no_gpus_that_its_queued_owner_was_not_charged_for() {
    let cluster = Cluster::new("");
    let uncharged = "it asks for 4 of nvidia.com/gpu, which Kueue did not charge to its owner";
    let with_one = with_resources(asking("h100:4"), json!({"limits": {GPU: "1"}}));
    let mut of_stateful_set = owned_by("StatefulSet", asking("h100:4"));
    of_stateful_set["metadata"]["annotations"]["kueue.x-k8s.io/pod-suspending-parent"] = "statefulset".into();
    for child in [
        admitted_by_kueue(owned_by("SparkApplication", asking("h100:4"))),
        admitted_by_kueue(owned_by("RayCluster", with_one)),
        queued(child_job(&job_set_of(&asking("h100:4")))),
        of_stateful_set,
    ] {
        cluster.assert_denied(&child, uncharged);
    }
    let charged =
        admitted_by_kueue(owned_by("SparkApplication", with_resources(asking("h100"), json!({"limits": {GPU: "4"}}))));
    assert_eq!(cluster.outcome(&charged), "main nvidia.com/gpu=4 on h100");
}

#[test]
fn the_suspended_job_of_an_untranslated_owner_is_judged_at_its_pods() {
    let mut job = child_job(&job_set_of(&asking("h100:4")));
    assert_eq!(limits_of(&Cluster::new("").admitted(&job)["spec"]["template"]), "nvidia.com/gpu=4");
    job["spec"]["suspend"] = true.into();
    assert_eq!(Cluster::new("").admitted(&job), job);

    let cluster = as_job_controller("");
    let pod = pod_of("Job", &job["spec"]["template"]);
    assert_eq!(cluster.outcome(&pod), "main nvidia.com/gpu=4 on h100");
    let held = cluster.admitted(&admitted_by_kueue(pod));
    assert_eq!((limits_of(&held), nodes_of(&cluster, &held)), (String::new(), String::new()));
    assert!(held["metadata"]["annotations"][RESOLVED].as_str().unwrap().contains("Kueue did not charge"));
    assert_eq!(cluster.admitted(&held), held);
}

#[test]
fn a_job_that_another_job_owns_is_no_child_of_it() {
    let asks = asking("h100:4");
    for job in [queued(job_of(&asks)), suspended_job_of(&asks)] {
        assert_eq!(
            limits_of(&Cluster::new("").admitted(&owned_by("Job", job))["spec"]["template"]),
            "nvidia.com/gpu=4"
        );
    }
}
