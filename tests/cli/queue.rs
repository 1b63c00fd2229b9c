//! `gpuslot queue`, and how `status` counts the same pods.

use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu, merged};

const KUEUE: &str = "/apis/kueue.x-k8s.io";

/// `big` has four L4s, of which two are free. `small` has one free A10.
fn two_nodes() -> Cluster {
    let cluster = Cluster::new();
    let held = |index| merged(gpu(index, "L4"), json!({"state": "allocated"}));
    cluster.add_node("big", json!({"type": "l4"}), &[gpu("0", "L4"), gpu("1", "L4"), held("2"), held("3")]);
    cluster.add_node("small", json!({"type": "a10"}), &[gpu("0", "A10")]);
    cluster.add_pool("big", "nvidia.com/gpu", 4);
    cluster.add_pool("small", "nvidia.com/gpu", 1);
    cluster
}

/// A pod, or its template, with a plain limit and `patch` merged in.
fn asking(count: u32, patch: Value) -> Value {
    let container = json!({"name": "main", "resources": {"limits": {"nvidia.com/gpu": count.to_string()}}});
    merged(json!({"spec": {"containers": [container]}}), patch)
}

fn annotated(request: &str) -> Value {
    json!({"metadata": {"annotations": {"gpuslot.io/accelerator": request, "gpuslot.io/resolved": "words"}}})
}

/// Stores it both in its namespace, which is `gpuslot` unless it says otherwise, and in the list of all.
fn store(cluster: &Cluster, root: &str, plural: &str, name: &str, object: Value) {
    let object = merged(json!({"metadata": {"namespace": "gpuslot", "uid": format!("{plural}-{name}")}}), object);
    let namespace = object["metadata"]["namespace"].as_str().unwrap();
    cluster.api.merge(&format!("{root}/{plural}/{name}"), &object);
    cluster.api.merge(&format!("{root}/namespaces/{namespace}/{plural}/{name}"), &object);
}

fn add_pod(cluster: &Cluster, name: &str, pod: Value) {
    store(cluster, "/api/v1", "pods", name, pod);
}

/// Of the Job of the same name: three pods with two GPUs each, and `patch` merged in.
fn workload(name: &str, patch: Value) -> Value {
    let sets = json!([{"name": "main", "count": 3, "template": asking(2, annotated("l4:2"))}]);
    let owner = json!({"kind": "Job", "name": name, "uid": name});
    merged(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"queueName": "team", "podSets": sets}}), patch)
}

fn add_workload(cluster: &Cluster, name: &str, patch: Value) {
    store(cluster, &format!("{KUEUE}/v1beta2"), "workloads", name, workload(name, patch));
}

fn condition(kind: &str, status: &str, message: &str) -> Value {
    let condition =
        json!({"type": kind, "status": status, "message": message, "lastTransitionTime": "2026-01-02T00:00:00Z"});
    json!({"status": {"conditions": [condition]}})
}

/// These fields of each row, with a space between.
#[track_caller]
fn rows(cluster: &Cluster, line: &str, fields: &[&str]) -> Vec<String> {
    let cells =
        |row: &Value| Vec::from_iter(fields.iter().map(|field| row[field].as_str().unwrap().to_owned())).join(" ");
    cluster.json(line)["waiting"].as_array().unwrap().iter().map(cells).collect()
}

/// For `a10` and `l4`.
fn counted(cluster: &Cluster) -> [Value; 2] {
    let types = cluster.json("status")["types"].take();
    [0, 1].map(|index| types[index]["waitingPods"].clone())
}

#[test]
fn it_lists_what_waits_for_gpus_by_priority_and_then_by_age() {
    let cluster = two_nodes();
    let made = |time: &str| json!({"metadata": {"creationTimestamp": time}});
    add_pod(&cluster, "a-young", asking(3, made("2026-01-03T00:00:00Z")));
    add_pod(&cluster, "old", asking(3, made("2026-01-01T00:00:00Z")));
    add_pod(&cluster, "urgent", merged(asking(3, made("2026-01-04T00:00:00Z")), json!({"spec": {"priority": 9}})));
    add_workload(&cluster, "train", made("2026-01-02T00:00:00Z"));
    add_pod(&cluster, "cpu", json!({"spec": {"containers": [{"name": "main"}]}}));
    add_pod(&cluster, "placed", asking(1, json!({"spec": {"nodeName": "big"}})));
    add_pod(&cluster, "deleted", asking(1, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})));
    add_workload(&cluster, "running", condition("Admitted", "True", ""));
    add_workload(&cluster, "done", condition("Finished", "True", ""));
    assert_eq!(rows(&cluster, "queue", &["name"]), ["pod/urgent", "pod/old", "job/train", "pod/a-young"]);
}

#[test]
fn the_table_says_who_what_and_why_and_cluster_text_stays_text() {
    let cluster = two_nodes();
    assert_eq!(cluster.run("queue").out, "Nothing waits for GPUs in the namespace gpuslot.\n");
    let task = json!({"metadata": {"namespace": "lab", "labels": {"nextflow.io/taskName": "ALIGN"}}});
    add_pod(&cluster, "task", asking(3, merged(annotated("l4"), task)));
    let sets = [(1, asking(1, json!({}))), (2, asking(2, annotated("l4:2"))), (1, json!({"spec": {}}))];
    let sets = sets.map(|(count, template)| json!({"count": count, "template": template}));
    let refused = condition("QuotaReserved", "False", "no quota\x1b[2J");
    add_workload(&cluster, "train", merged(refused, json!({"spec": {"podSets": sets}})));

    let expected = "\
NAME       REQUEST                     PODS   WAITING  WHY
job/train  1 of nvidia.com/gpu + l4:2  1 + 2  -        Kueue says: no quota\u{fffd}[2J
";
    assert_eq!(cluster.run("queue").out, expected);
    let expected = "\
NAME      REQUEST  PODS  WAITING  PRIORITY  QUEUE  TASK   WHY
pod/task  l4:3     1     -        0         -      ALIGN  the nodes that fit have too few free; big has 2
";
    assert_eq!(cluster.run("queue -n lab -o wide").out, expected);
    assert!(cluster.run("queue -A").out.starts_with("NAMESPACE  NAME "));
    assert_eq!(rows(&cluster, "queue -n lab -A", &["namespace", "name"]), ["gpuslot job/train", "lab pod/task"]);
    assert!(cluster.run("queue -o yaml").out.contains("reason: Queued"));
}

#[test]
fn its_reason_is_doctors() {
    let holder = json!({"namespace": "lab", "pod": "holder", "container": "main"});
    let out = merged(gpu("3", "L4"), json!({"state": "cordoned", "holders": [holder]}));
    let one_is_out = json!({"status": {"gpus": [gpu("0", "L4"), gpu("1", "L4"), gpu("2", "L4"), out]}});
    let tainted = json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}});
    let drained = json!({"spec": {"unschedulable": true}});
    let elsewhere = json!({"spec": {"nodeSelector": {"type": "t4"}}});
    let gated = json!({"spec": {"schedulingGates": [{"name": "example.com/gate"}]}});
    let refused = condition("PodScheduled", "False", "Insufficient cpu");
    let none = || json!({});
    for (count, pod, node, gpu_node, reason, text) in [
        (3, none(), none(), none(), "TooFewFree", "the nodes that fit have too few free"),
        (
            3,
            none(),
            none(),
            one_is_out.clone(),
            "TooFewFree",
            "gives only 2, since a GPU that is out counts twice while lab/holder",
        ),
        (2, refused, none(), one_is_out, "Unscheduled", "scheduler says: Insufficient cpu"),
        (2, none(), drained, none(), "TooFewFree", "big: the node is unschedulable"),
        (2, none(), tainted, none(), "NoNodeFits", "every node that fits (big) has a taint such as team"),
        (5, none(), none(), none(), "NoNodeFits", "the most on one node is 4"),
        (1, elsewhere, none(), none(), "NoNodeFits", "its nodeSelector excludes every node"),
        (1, gated, none(), none(), "Gated", "held by the scheduling gate example.com/gate"),
    ] {
        let cluster = two_nodes();
        cluster.api.merge("/api/v1/nodes/big", &node);
        cluster.change_gpu_node("big", gpu_node);
        add_pod(&cluster, "task", asking(count, pod));
        let said = rows(&cluster, "queue", &["reason", "message"]).concat();
        assert!(said.starts_with(reason) && said.contains(text), "{reason} {text}: {said}");
        cluster.run("doctor task").finds(&[text]);
    }
}

#[test]
fn pods_that_differ_only_in_their_tolerations_are_judged_apart() {
    let cluster = two_nodes();
    cluster.api.merge("/api/v1/nodes/big", &json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}));
    add_pod(&cluster, "member", asking(3, json!({"spec": {"tolerations": [{"operator": "Exists"}]}})));
    add_pod(&cluster, "stranger", asking(3, json!({})));
    // Its flavor may add the toleration.
    add_workload(&cluster, "train", json!({}));
    assert_eq!(
        rows(&cluster, "queue", &["name", "reason"]),
        ["job/train Queued", "pod/member TooFewFree", "pod/stranger NoNodeFits"]
    );
    assert_eq!(counted(&cluster), [0, 4]);
}

#[test]
fn a_workload_says_since_when_and_why_it_waits() {
    let checks = json!({"status": {"admissionChecks": [{"name": "nodes", "state": "Pending", "message": "scaling"}]}});
    let too_large = json!({"spec": {"podSets": [{"count": 1, "template": asking(5, json!({}))}]}});
    for (patch, expected) in [
        (json!({}), "01T00:00:00Z Queued Kueue has not tried it yet"),
        (condition("Evicted", "True", ""), "02T00:00:00Z Queued"),
        (merged(condition("QuotaReserved", "True", ""), checks), "the admission check nodes is Pending: scaling"),
        (json!({"spec": {"active": false}}), "Inactive its Workload is not active"),
        (
            too_large,
            "Queued Kueue has not tried it yet; besides, no node that is up could ever run it: no node can give 5",
        ),
    ] {
        let cluster = two_nodes();
        add_workload(
            &cluster,
            "train",
            merged(patch, json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}})),
        );
        let said = rows(&cluster, "queue", &["since", "reason", "message"]).concat();
        assert!(said.contains(expected), "{expected}: {said}");
    }
}

#[test]
fn gated_pods_and_their_workload_are_one_row() {
    let cluster = two_nodes();
    let gated =
        |labels| asking(2, json!({"metadata": {"labels": labels}, "spec": {"schedulingGates": [{"name": "gate"}]}}));
    let owned_by = |owners: &[(&str, &str)]| {
        let owners =
            owners.iter().map(|(kind, name)| json!({"kind": kind, "name": name, "uid": format!("pods-{name}")}));
        json!({"metadata": {"ownerReferences": Vec::from_iter(owners)}})
    };
    for name in ["alone", "first", "second"] {
        add_pod(&cluster, name, gated(json!({})));
    }
    add_pod(&cluster, "db-0", gated(json!({"kueue.x-k8s.io/pod-group-name": "of-db"})));
    add_workload(&cluster, "of-alone", owned_by(&[("Pod", "alone")]));
    add_workload(&cluster, "group", owned_by(&[("Pod", "first"), ("Pod", "second")]));
    add_workload(&cluster, "of-db", owned_by(&[("Pod", "db-1"), ("StatefulSet", "db")]));
    assert_eq!(
        rows(&cluster, "queue", &["name", "reason"]),
        ["pod/alone Queued", "statefulset/db Queued", "workload/group Queued"]
    );
}

#[test]
fn a_gated_pod_shows_the_request_that_its_workload_lacks() {
    let cluster = two_nodes();
    add_pod(
        &cluster,
        "alone",
        merged(asking(2, annotated("h100:2")), json!({"spec": {"schedulingGates": [{"name": "gate"}]}})),
    );
    let owner = json!({"kind": "Pod", "name": "alone", "uid": "pods-alone"});
    let sets = json!([{"name": "main", "count": 1, "template": asking(2, json!({}))}]);
    add_workload(&cluster, "of-alone", json!({"metadata": {"ownerReferences": [owner]}, "spec": {"podSets": sets}}));
    assert_eq!(cluster.json("queue")["waiting"][0]["requests"], json!([{"gpus": "h100:2", "pods": 1}]));
}

#[test]
fn an_older_kueue_is_read_too_and_none_at_all_is_not_worth_a_note() {
    let cluster = two_nodes();
    store(&cluster, &format!("{KUEUE}/v1beta1"), "workloads", "train", workload("train", json!({})));
    cluster.api.fail("/v1beta2/workloads", 404);
    assert_eq!(rows(&cluster, "queue -A", &["name", "queue"]), ["job/train team"]);
    for status in [404, 403] {
        cluster.api.fail("/v1beta1/workloads", status);
        assert_eq!(cluster.json("queue -A"), json!({"waiting": [], "omitted": []}));
    }
    cluster.api.fail("/v1beta1/workloads", 500);
    assert!(cluster.run("status").err.starts_with("note: the jobs that Kueue has suspended are left out: "));
}

#[test]
fn a_user_of_one_namespace_gets_its_pods_and_is_told_what_is_left_out() {
    let cluster = two_nodes();
    cluster.api.merge(KUEUE, &json!({}));
    for path in ["/v1/pods", "/other/pods", "/nodes", "/gpunodes", "/workloads", "configurations/gpuslot"] {
        cluster.api.fail(path, 403);
    }
    let renamed = json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {"gpuslot.io/m10": "2"}}}]}});
    add_pod(&cluster, "task", merged(renamed, condition("PodScheduled", "False", "Insufficient gpuslot.io/m10")));
    let outcome = cluster.run("queue -A");
    let row = "pod/task  2 of gpuslot.io/m10  1     -        the scheduler says: Insufficient gpuslot.io/m10\n";
    assert!(outcome.code == 0 && outcome.out.ends_with(row), "{outcome:?}");
    let expected = "\
note: you may not list all pods, so every namespace but gpuslot is left out
note: you may not list Kueue's Workloads, so the jobs that it has suspended are left out
note: you may not list nodes, so the reasons are only the scheduler's and Kueue's; the role gpuslot-viewer allows that
";
    assert_eq!(outcome.err, expected);
    for (line, cause) in [("queue -n other", "name one of yours with -n"), ("queue -n ../nodes", "lower-case letters")]
    {
        let outcome = cluster.run(line);
        assert!(outcome.code == 2 && outcome.err.contains(cause), "{outcome:?}");
    }
}

#[test]
fn status_counts_each_pod_once_where_it_could_run() {
    let cluster = two_nodes();
    add_pod(&cluster, "four", asking(4, json!({})));
    add_pod(&cluster, "any", asking(1, json!({})));
    add_pod(&cluster, "typed", asking(1, json!({"spec": {"nodeSelector": {"type": "a10"}}})));
    add_pod(&cluster, "hopeless", asking(2, json!({"spec": {"nodeSelector": {"type": "a10"}}})));
    assert_eq!(counted(&cluster), [1, 2]);

    add_workload(&cluster, "train", json!({"status": {"reclaimablePods": [{"name": "main", "count": 1}]}}));
    add_workload(&cluster, "stopped", json!({"spec": {"active": false}}));
    assert_eq!(counted(&cluster), [1, 4]);
}

#[test]
fn a_queue_of_several_pages_is_read_to_its_end() {
    let cluster = two_nodes();
    for number in 0..1001 {
        add_pod(&cluster, &format!("task-{number}"), asking(3, json!({})));
    }
    assert_eq!(rows(&cluster, "queue", &["reason"]), ["TooFewFree"; 1001]);
    assert_eq!(counted(&cluster), [0, 1001]);
}

#[test]
fn a_pod_that_the_webhook_refused_has_the_webhooks_words() {
    let cluster = two_nodes();
    let term = json!({"matchExpressions": [{"key": "gpuslot.io/refused", "operator": "Exists"}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let refused = merged(annotated("l4:many"), json!({"spec": {"affinity": {"nodeAffinity": required}}}));
    add_pod(&cluster, "limited", asking(1, refused.clone()));
    add_pod(&cluster, "task", merged(refused, json!({"spec": {"containers": [{"name": "main"}]}})));
    assert_eq!(rows(&cluster, "queue", &["reason", "message"]), ["Refused the webhook wrote: words"; 2]);
    cluster.run("doctor task").finds(&["the webhook wrote: words"]);
}

#[test]
fn a_pod_whose_annotation_did_nothing_is_told_so() {
    let cluster = two_nodes();
    let seen = merged(annotated("l4:2"), json!({"spec": {"containers": [{"name": "main"}]}}));
    let missed = merged(seen.clone(), json!({"metadata": {"annotations": {"gpuslot.io/resolved": null}}}));
    add_pod(&cluster, "missed", missed.clone());
    add_pod(&cluster, "seen", seen);
    add_workload(&cluster, "later", json!({"spec": {"podSets": [{"count": 1, "template": missed}]}}));
    let nothing = "NotTranslated its annotation gpuslot.io/accelerator did nothing; the webhook";
    let expected = [
        "Queued Kueue has not tried it yet".into(),
        format!("{nothing} did not see the pod when it was created"),
        format!("{nothing} wrote: words"),
    ];
    assert_eq!(rows(&cluster, "queue", &["reason", "message"]), expected);
}
