//! `gpuslot queue`, beside the real scheduler. Kueue's part is played by hand.

use serde_json::{Value, json};

use super::{run_as, squeezed};
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_eq};

/// Kueue's kind, with no schema, in only the older of its versions.
fn define_workloads(lab: &mut Lab) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "workloads.kueue.x-k8s.io"},
        "spec": {
            "group": "kueue.x-k8s.io", "scope": "Namespaced", "names": {"kind": "Workload", "plural": "workloads"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    });
    words_with_input("kubectl", "create -f -", &definition).ok();
    lab.afterwards(|| drop(kubectl("delete crd workloads.kueue.x-k8s.io")));
}

fn add_suspended_job(lab: &Lab) {
    let job = lab.create(&job_of(&annotated("train", "h100:4")).with("/spec/suspend", json!(true)));
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": job["metadata"]["uid"]});
    let workload = json!({
        "apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload",
        "metadata": {"name": "job-train", "ownerReferences": [owner]},
        "spec": {"queueName": "team", "priority": 5, "podSets": [{"count": 2, "template": job["spec"]["template"]}]},
        "status": {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "insufficient quota"}]},
    });
    until("the kind to be served", || lab.send("create", &workload), |outcome| outcome.code == Some(0));
}

#[test]
fn the_queue_has_what_waits_and_status_counts_it() {
    let node = Node::H100;
    let mut lab = Lab::alone(&[node]);
    let queue = format!("queue -n {}", lab.namespace);
    lab.start(&annotated("holder", "h100:3"));
    lab.create(&annotated("first", "h100:2"));
    lab.create(&annotated("gated", "h100").with("/spec/schedulingGates", json!([{"name": "example.com/gate"}])));
    lab.await_unschedulable("first");

    lab.kubectl("create rolebinding team --clusterrole view --group team").ok();
    let namespace = lab.namespace.clone();
    let as_member = || run_as("team", &namespace, GPUSLOT, "queue -A");
    let seen = until("the member's pods", as_member, |seen| seen.code == Some(0));
    let schedulers_words = if in_dra_mode() { "cannot allocate all claims" } else { "Insufficient nvidia.com/gpu" };
    assert!(seen.out.contains(schedulers_words) && seen.out.contains("pod/gated"), "{seen:?}");
    assert!(seen.err.contains("you may not list nodes") && !seen.err.contains("Workloads"), "{seen:?}");

    define_workloads(&mut lab);
    add_suspended_job(&lab);
    let rows = || {
        let row =
            |row: &Value| format!("{} {} {}", row["name"], row["requests"][0]["gpus"], row["message"]).replace('"', "");
        Vec::from_iter(gpuslot(&format!("{queue} -o json")).json()["waiting"].as_array().unwrap().iter().map(row))
    };
    let expected = [
        "job/train h100:4 Kueue says: insufficient quota",
        "pod/first h100:2 the nodes that fit have too few free; h100 has 1",
        "pod/gated h100:1 it is held by the scheduling gate example.com/gate",
    ];
    until_eq(rows, expected);
    assert!(squeezed(&gpuslot("status h100").ok()).ends_with("\nh100 1 of 4 1 4\n"));
    until("a note of the Workloads", as_member, |seen| seen.err.contains("you may not list Kueue's Workloads"));

    lab.kubectl("delete pod holder").ok();
    until_eq(rows, [expected[0], expected[2]]);
}
