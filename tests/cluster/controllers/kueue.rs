//! Jobs, plain pods and JobSets in Kueue's queues.

use serde_json::{Value, json};

use super::{apply, job_set_of, lab, printed_queues, queued};
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

fn kueue_object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}})
}

/// Without the pod's labels on its template.
fn plain_job_of(pod: &Value) -> Value {
    job_of(pod).with("/metadata", json!({"name": pod["metadata"]["name"]}))
}

fn await_waiting(lab: &Lab, name: &str) {
    until_contains(
        || lab.workload_of(name)["status"]["conditions"].to_string(),
        "quota for nvidia.com/gpu in flavor h100",
    );
    assert_eq!(lab.charge_of(name), "");
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn a_typed_job_gets_its_flavor_whichever_label_the_flavors_go_by() {
    let lab = lab();
    let printed = printed_queues(&lab);
    for (round, key) in ["nvidia.com/gpu.product", "gpuslot.io/model", "gpuslot.io/type.TYPE"].into_iter().enumerate() {
        let mut objects = printed.clone();
        for (flavor, node) in [("a10", Node::MIXED), ("a100", Node::A100), ("h100", Node::H100)] {
            let key = key.replace("TYPE", flavor);
            let value = node.object()["metadata"]["labels"][&key].clone();
            assert!(value.is_string(), "{key} on {}", node.0);
            let object = objects.iter_mut().find(|object| object["metadata"]["name"] == flavor).unwrap();
            object["spec"]["nodeLabels"] = json!({key: value});
        }
        apply(&objects);
        for (request, charge, node) in [("h100:1", "1 of h100", Node::H100), ("a10|a100:2", "2 of a100", Node::A100)] {
            let name = format!("{}-{round}", node.0);
            lab.create(&queued(plain_job_of(&annotated(&name, request))));
            lab.await_charge(&name, charge);
            assert_eq!(lab.node_of(&lab.running_pod(&name)), node.0, "by {key}");
        }
        lab.kubectl("delete jobs --all --cascade=foreground").ok();
        lab.kubectl("delete localqueue gpus").ok();
        kubectl("delete clusterqueues,resourceflavors --all").ok();
    }
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn jobs_pods_and_job_sets_are_charged_wait_at_their_quota_and_are_preempted() {
    let lab = lab();
    let mut objects = printed_queues(&lab);
    objects.push(kueue_object("WorkloadPriorityClass", "urgent").with("/value", json!(1000)));
    apply(&objects);
    for make in [plain_job_of, job_set_of, Value::clone] {
        let manifest = |name| queued(make(&annotated(name, "h100:2")));
        let kind = manifest("any")["kind"].as_str().unwrap().to_lowercase();
        lab.send("apply", &manifest("first")).ok();
        lab.await_charge("first", "2 of h100");
        lab.assert_runs_on("first", 2, Node::H100);

        lab.send("apply", &manifest("second")).ok();
        await_waiting(&lab, "second");
        lab.assert_applies_again(&manifest("second"));
        let listed = gpuslot(&format!("queue -n {}", lab.namespace)).ok();
        assert!(
            listed.contains(&format!("{kind}/second")) && listed.contains("h100:2") && !listed.contains("first"),
            "{listed}"
        );
        let doctor = gpuslot(&format!("doctor {kind}/second -n {}", lab.namespace));
        assert!(doctor.code == Some(1) && doctor.out.contains("in flavor h100"), "{doctor:?}");

        let mut urgent = manifest("urgent");
        urgent["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "urgent".into();
        lab.create(&urgent);
        lab.await_charge("urgent", "2 of h100");
        lab.assert_runs_on("urgent", 2, Node::H100);
        assert_eq!(lab.charge_of("first"), "");

        // Kueue preempts a plain pod by deleting it, so there the one that waited is next.
        let (next, other) = if kind == "pod" { ("second", "first") } else { ("first", "second") };
        lab.kubectl(&format!("delete {kind} {other} urgent --ignore-not-found --cascade=foreground")).ok();
        lab.await_charge(next, "2 of h100");
        lab.assert_runs_on(next, 2, Node::H100);
        lab.kubectl(&format!("delete {kind} {next} --cascade=foreground")).ok();
        until_eq(|| lab.list("pods,workloads").len(), 0);
    }
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn each_resource_name_and_a_count_of_any_type_get_a_flavor_whose_nodes_can_run_them() {
    let lab = lab();
    apply(&printed_queues(&lab));
    for (name, request, charge, node) in
        [("small", "m10:2", "2 of m10", Node::MIXED), ("one", "1", "1 of a10", Node::MIXED)]
    {
        let with_cpu = annotated(name, request)
            .with("/spec/containers/0/resources", json!({"requests": {"cpu": "10m", "memory": "8Mi"}}));
        lab.create(&queued(plain_job_of(&with_cpu)));
        lab.await_charge(name, charge);
        assert_eq!(lab.node_of(&lab.running_pod(name)), node.0);
    }
    lab.create(&queued(job_set_of(&annotated("large", "h100:4"))));
    await_waiting(&lab, "large");
    assert!(!gpuslot("doctor").ok().contains("ClusterQueue"));
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn a_child_gets_no_gpus_that_its_owner_was_not_charged_for() {
    let mut lab = lab();
    apply(&printed_queues(&lab));
    let uncharged = "which Kueue did not charge to its owner";
    let stateful_set = lab.send("create", &queued(maker_of("StatefulSet", &annotated("stateful", "h100:4"))));
    assert!(stateful_set.err.contains(uncharged), "{stateful_set:?}");
    until_contains(|| lab.kubectl("get events").ok(), uncharged);

    // As a JobSet is that was made before the webhook translated them.
    let skipping = |selector: Value| {
        let entries = ["policy", "workloads"]
            .map(|name| json!({"name": format!("{name}.gpuslot.io"), "objectSelector": selector}));
        patch_behind_helm("mutatingwebhookconfiguration gpuslot", &json!({"webhooks": entries}));
    };
    lab.afterwards(move || skipping(Value::Null));
    skipping(json!({"matchExpressions": [{"key": "unseen", "operator": "DoesNotExist"}]}));
    let mut job_set = queued(job_set_of(&annotated("older", "h100:4")));
    job_set["metadata"]["labels"]["unseen"] = "true".into();
    until_eq(|| lab.dry_run(&job_set).ok().contains(GPU), false);
    lab.create(&job_set);
    let pods = until("its pod", || lab.list("pods"), |pods| !pods.is_empty());
    let name = pods[0]["metadata"]["name"].as_str().unwrap();
    lab.await_unschedulable(name);
    let doctor = gpuslot(&format!("doctor {name} -n {}", lab.namespace));
    assert!(doctor.out.contains(uncharged), "{doctor:?}");
    assert_eq!(Node::H100.states(), ["free"; 4]);
}
