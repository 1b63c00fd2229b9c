//! `gpuslot doctor KIND/NAME`.

use serde_json::{Value, json};

use super::scene::*;
use crate::cluster::{Cluster, merged};

fn add_event(cluster: &Cluster, uid: &str, time: &str, message: &str) {
    let event =
        json!({"involvedObject": {"uid": uid}, "reason": "FailedCreate", "message": message, "lastTimestamp": time});
    add(cluster, &format!("Event/{uid}-{time}"), "", event);
}

fn in_queue(reason: &str) -> Value {
    let condition = json!({"type": "QuotaReserved", "status": "False", "message": reason});
    json!({"spec": {"queueName": "team"}, "status": {"conditions": [condition]}})
}

fn cron_job(request: &str) -> Value {
    json!({"spec": {"jobTemplate": {"spec": {"template": annotated(request)}}}})
}

#[test]
fn a_kind_is_known_by_each_name_that_kubectl_takes() {
    let cluster = scene();
    add(&cluster, "Job/x", "", json!({"spec": {"suspend": true}}));
    for kind in ["job", "jobs", "JOB", "Job.batch", "jobs.v1.batch"] {
        cluster.run(&format!("doctor {kind}/x")).finds(&["it is suspended", "spec.suspend"]);
    }
    let volcanos = json!({"status": {"state": {"phase": "Completed"}}});
    cluster.api.merge("/apis/batch.volcano.sh/v1alpha1/namespaces/gpuslot/jobs/x", &volcanos);
    for kind in ["vcjob", "jobs.batch.volcano.sh", "job.batch.volcano"] {
        cluster.run(&format!("doctor {kind}/x")).passes_with(&["it has finished"]);
    }
    add(&cluster, "Pod/x", "", running_on("a"));
    for pod in ["x", "pod/x", "Pods/x", "po/x", "pods.v1./x"] {
        cluster.run(&format!("doctor {pod}")).passes_with(&["it was given 1 of nvidia.com/gpu on a"]);
    }
}

#[test]
fn what_names_no_workload_is_an_error_with_a_remedy() {
    let cluster = scene();
    for (arguments, cause) in [
        ("deploymnet/x", "no kind \"deploymnet\"; the nearest is deployment. `kubectl api-resources`"),
        ("jobs.bacth/x", "the nearest is jobs.batch"),
        ("sts/x", "there is no StatefulSet \"x\" in the namespace gpuslot; name another with -n"),
        ("secret/x", "the kind Secret is no workload"),
        ("job/", "write POD or KIND/NAME"),
        ("/x", "write POD or KIND/NAME"),
        ("lab/job/x", "give the namespace with -n"),
        ("job/x?watch=true", "names no object"),
        ("job/x -n a/b", "a namespace's name has only"),
        ("job/x -n a.b", "a namespace's name has only"),
    ] {
        cluster.run(&format!("doctor {arguments}")).cannot_look(cause);
    }
}

#[test]
fn its_own_pods_are_found_through_their_owners_and_grouped_by_answer() {
    let cluster = scene();
    add(&cluster, "Deployment/web", "", json!({}));
    add(&cluster, "ReplicaSet/web-1", "Deployment/web", json!({}));
    add(&cluster, "ReplicaSet/other-1", "Deployment/other", json!({}));
    for (name, pod) in [("w", running_on("a")), ("x", running_on("b")), ("y", waiting(3)), ("z", waiting(1))] {
        add(&cluster, &format!("Pod/{name}"), "ReplicaSet/web-1", pod);
    }
    add(&cluster, "Pod/stranger", "ReplicaSet/other-1", waiting(1));
    let outcome = cluster.run("doctor deploy/web");
    outcome.finds(&[
        "PROBLEM  pod y: it asks for 3 of nvidia.com/gpu, and no node that is up could ever run it",
        "PROBLEM  pod z: it waits, though 1 of nvidia.com/gpu may be free",
        "ok       each of 2 pods (w, x): it was given 1 of nvidia.com/gpu, and is Running\n",
    ]);
    outcome.never_says(&["stranger"]);
}

#[test]
fn every_page_of_pods_is_read() {
    let cluster = scene();
    add(&cluster, "Job/wide", "", json!({}));
    for number in 0..1001 {
        add(&cluster, &format!("Pod/wide-{number}"), "Job/wide", waiting(1));
    }
    cluster.run("doctor job/wide").finds(&["each of 1001 pods (wide-0, ", "and 993 more): it waits"]);
}

#[test]
fn owners_of_an_unknown_kind_are_followed_even_in_a_ring() {
    let cluster = scene();
    add(&cluster, "Study/tune", "Trial/first", json!({}));
    add(&cluster, "Trial/first", "Study/tune", json!({}));
    add(&cluster, "Job/run", "Trial/first", json!({}));
    add(&cluster, "Pod/task", "Job/run", running_on("a"));
    cluster.run("doctor study/tune").passes_with(&["pod task: it was given"]);

    cluster.api.fail("/trials", 403);
    let outcome = cluster.run("doctor study/tune");
    outcome.passes_with(&["no live pod of it is in sight", "you may not list trials"]);
}

#[test]
fn a_pod_with_no_gpu_is_a_problem_only_if_no_other_wants_one() {
    let cluster = scene();
    add(&cluster, "RayCluster/ray", "", json!({"metadata": annotated("l4")["metadata"]}));
    add(&cluster, "Pod/head", "RayCluster/ray", json!({"spec": {"containers": [{"name": "main"}]}}));
    cluster.run("doctor raycluster/ray").finds(&["pod head: it asks for no GPU", "on the RayCluster itself"]);
    add(&cluster, "Pod/worker", "RayCluster/ray", running_on("a"));
    cluster.run("doctor raycluster/ray").passes_with(&["ok       pod head: it asks for no GPU"]);
}

#[test]
fn a_failed_pod_is_only_a_note_once_another_has_taken_its_place() {
    let cluster = scene();
    let evicted = merged(running_on("a"), json!({"status": {"phase": "Failed", "reason": "Evicted"}}));
    add(&cluster, "Job/x", "", json!({}));
    add(&cluster, "Pod/first", "Job/x", evicted);
    cluster.run("doctor job/x").finds(&["PROBLEM  pod first: it was stopped (Evicted)"]);
    add(&cluster, "Pod/second", "Job/x", running_on("b"));
    cluster.run("doctor job/x").passes_with(&["note     pod first: it was stopped (Evicted)"]);

    let later = json!({"metadata": {"creationTimestamp": "2026-01-01T13:00:00Z"}, "status": {"phase": "Succeeded"}});
    add(&cluster, "Pod/second", "Job/x", later);
    assert!(cluster.run("doctor job/x").out.contains("note     pod first: it was stopped (Evicted)"));
}

#[test]
fn one_that_has_ended_says_how() {
    let cluster = scene();
    let ended = |kind| json!({"status": {"conditions": [{"type": kind, "status": "True", "message": "too late"}]}});
    add(&cluster, "Job/x", "", ended("Complete"));
    assert_eq!(cluster.run("doctor job/x").out, "ok       it has finished\n");
    add(&cluster, "Job/x", "", ended("Failed"));
    cluster.run("doctor job/x").finds(&["it has failed: too late"]);
}

#[test]
fn a_bad_end_is_a_problem_in_each_controllers_words() {
    let completed = json!([{"type": "Completed", "status": "True"}]);
    for (status, words) in [
        (json!({"phase": "Error", "message": "pod deleted", "conditions": completed}), "pod deleted"),
        (json!({"state": {"phase": "Aborted"}}), "Aborted"),
        (json!({"state": {"phase": "Terminated", "message": ""}}), "Terminated"),
        (json!({"jobDeploymentStatus": "ValidationFailed"}), "ValidationFailed"),
        (json!({"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED"}), "STOPPED"),
    ] {
        let cluster = scene();
        add(&cluster, "Study/x", "", json!({"status": status}));
        cluster.run("doctor study/x").finds(&[&format!("it has failed: {words}\n")]);
    }
}

#[test]
fn what_kueue_holds_is_given_kueues_reason() {
    let cluster = scene();
    let labels = json!({"kueue.x-k8s.io/queue-name": "team"});
    add(&cluster, "CronJob/nightly", "", cron_job("l4"));
    add(&cluster, "Job/x", "CronJob/nightly", json!({"metadata": {"labels": labels}, "spec": {"suspend": true}}));
    add(&cluster, "Workload/of-another", "Job/another", in_queue("another's reason"));
    cluster.run("doctor job/x").finds(&["it is suspended until Kueue admits it from the queue team"]);
    cluster.run("doctor cj/nightly").finds(&["its job/x is suspended"]);

    add(&cluster, "Workload/of-x", "Job/x", in_queue("insufficient unused quota"));
    cluster.run("doctor job/x").finds(&["it waits in Kueue's queue team: insufficient unused quota"]);
    cluster.run("doctor cj/nightly").finds(&["its job/x waits in Kueue's queue team: insufficient unused quota"]);
    add(&cluster, "Workload/of-x", "Job/x", json!({"spec": {"active": false}}));
    cluster.run("doctor job/x").finds(&["it is deactivated", "kubectl describe workload of-x"]);

    cluster.api.fail("/workloads", 403);
    cluster.run("doctor job/x").finds(&["until Kueue admits it", "you may not list Kueue's Workloads"]);
}

#[test]
fn a_pod_behind_kueues_gate_is_given_kueues_reason() {
    let cluster = scene();
    let gated = merged(waiting(1), json!({"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}));
    add(&cluster, "StatefulSet/db", "", json!({}));
    add(&cluster, "Pod/db-0", "StatefulSet/db", gated);
    add(&cluster, "Workload/of-db-0", "Pod/db-0", in_queue("no room"));
    for object in ["db-0", "sts/db"] {
        cluster.run(&format!("doctor {object}")).finds(&["it waits in Kueue's queue team: no room"]);
    }
}

#[test]
fn a_denial_is_reported_for_as_long_as_pods_are_missing() {
    let cluster = scene();
    add(&cluster, "JobSet/set", "", json!({}));
    add(&cluster, "Job/x", "JobSet/set", json!({"spec": {"parallelism": 2}, "status": {"active": 1}}));
    add(&cluster, "Pod/first", "Job/x", running_on("a"));
    add_event(&cluster, "x", "2026-01-01T11:00:00Z", "an older cause");
    add_event(&cluster, "x", NOON, "exceeded quota: gpus");
    cluster.run("doctor job/x").finds(&["it cannot create what it should: exceeded quota: gpus", "ResourceQuota"]);
    cluster.run("doctor jobset/set").finds(&["its job/x cannot create what it should: exceeded quota: gpus"]);
    add_event(&cluster, "x", NOON, "exceeded quota: affinity, requested: pods=1");
    cluster.run("doctor job/x").finds(&["policy.packing: false"]);

    add(&cluster, "Job/x", "JobSet/set", json!({"status": {"active": 2}}));
    for object in ["job/x", "jobset/set"] {
        cluster.run(&format!("doctor {object}")).passes_with(&["pod first: it was given"]);
    }
}

#[test]
fn a_denial_of_a_kind_without_counts_is_reported_until_it_makes_something() {
    let cluster = scene();
    add(&cluster, "CronJob/nightly", "", cron_job("l4"));
    add_event(&cluster, "nightly", "2026-01-01T11:00:00Z", "to match these scopes: CrossNamespacePodAffinity");
    cluster.run("doctor cronjob/nightly").finds(&["it cannot create", "policy.packing: false"]);
    add(&cluster, "Job/x", "CronJob/nightly", json!({}));
    add(&cluster, "Pod/task", "Job/x", running_on("a"));
    cluster.run("doctor cronjob/nightly").passes_with(&["pod task: it was given"]);
}

#[test]
fn a_deployments_condition_tells_of_a_denial_when_the_events_have_gone() {
    let cluster = scene();
    let failure = json!({"type": "ReplicaFailure", "status": "True", "message": "the cause"});
    add(&cluster, "Deployment/web", "", json!({"status": {"conditions": [failure]}}));
    cluster.run("doctor deployment/web").finds(&["it cannot create what it should: the cause"]);
}

#[test]
fn with_no_pods_the_template_is_judged() {
    let cluster = scene();
    add(&cluster, "Deployment/web", "", json!({"spec": {"replicas": 0, "template": annotated("l4:2")}}));
    cluster.run("doctor deploy/web").passes_with(&["it is scaled to zero", "would each ask for 2 of nvidia.com/gpu"]);
    add(&cluster, "Deployment/web", "", json!({"spec": {"replicas": 1, "paused": true}}));
    cluster.run("doctor deploy/web").finds(&["it is paused"]);
    add(&cluster, "Deployment/large", "", json!({"spec": {"replicas": 0, "template": waiting(3)}}));
    cluster
        .run("doctor deploy/large")
        .finds(&["no node that is up could ever run its pods", "the most on one node is 2"]);

    add(&cluster, "CronJob/nightly", "", cron_job("l44"));
    cluster.run("doctor cj/nightly").finds(&["it has not run yet", "would be denied", "the nearest is \"l4\""]);
    add(&cluster, "CronJob/nightly", "", cron_job("none"));
    cluster.run("doctor cj/nightly").finds(&["its pods would ask for no GPU"]);
}

#[test]
fn where_no_cause_is_found_its_controllers_words_are_given() {
    let cluster = scene();
    let condition = json!({"type": "Ready", "status": "False", "message": "no such runtime"});
    add(&cluster, "Study/tune", "", json!({"status": {"conditions": [condition]}}));
    cluster.run("doctor study/tune").finds(&[
        "no cause was found",
        "Ready=False: no such runtime",
        "not know this kind",
    ]);
}
