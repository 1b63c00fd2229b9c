//! `gpuslot doctor POD`.

use serde_json::{Value, json};

use crate::cluster::{Cluster, Outcome, gpu, merged};

/// Kubelet has admitted the pod, unless `status` says otherwise. The node `a` has a GPU, and `cpu` has none.
fn doctor(node: &str, status: Value) -> Outcome {
    let cluster = Cluster::new();
    cluster.add_node("a", json!({}), &[gpu("0", "L4")]);
    cluster.add_pool("a", "nvidia.com/gpu", 1);
    cluster.add_node("cpu", json!({}), &[]);
    let status = merged(json!({"phase": "Running", "startTime": "2026-01-01T00:00:00Z"}), status);
    cluster.doctor_of_pod(1, json!({"spec": {"nodeName": node}, "status": status}))
}

fn container_in(state: Value) -> Value {
    json!([{"name": "main", "image": "a", "imageID": "a", "ready": false, "restartCount": 0, "state": state}])
}

#[test]
fn a_pod_that_runs_was_given_its_gpu_and_one_that_failed_is_never_only_ok() {
    let outcome = doctor("a", json!({}));
    assert_eq!((outcome.code, &*outcome.out), (0, "ok       it was given 1 of nvidia.com/gpu on a, and is Running\n"));
    doctor("a", json!({"phase": "Failed"})).finds(&["PROBLEM  it was given 1 of nvidia.com/gpu on a, and has failed"]);
    let exited = container_in(json!({"terminated": {"exitCode": 1}}));
    doctor("removed", json!({"phase": "Failed", "containerStatuses": exited})).finds(&["failed with exit code 1\n"]);
}

#[test]
fn a_pod_that_kubelet_failed_is_a_problem_though_it_has_had_containers() {
    let killed = container_in(json!({"terminated": {"exitCode": 137}}));
    for (reason, text) in [
        ("UnexpectedAdmissionError", "kubelet refused it (UnexpectedAdmissionError): the cause"),
        ("NodeAffinity", "kubelet refused it (NodeAffinity): the cause"),
        ("OutOfnvidia.com/gpu", "kubelet refused it (OutOfnvidia.com/gpu): the cause"),
        ("Evicted", "it was stopped (Evicted): the cause"),
    ] {
        let status = json!({"phase": "Failed", "reason": reason, "message": "the cause", "containerStatuses": killed});
        doctor("a", status).finds(&[text]);
    }
}

#[test]
fn a_pod_on_a_node_without_the_resource_has_no_gpu() {
    doctor("cpu", json!({})).finds(&["it is on cpu, which has no nvidia.com/gpu", "nodeName"]);
    doctor("removed", json!({})).finds(&["its node removed does not exist"]);
    assert_eq!(
        doctor("removed", json!({"phase": "Succeeded"})).out,
        "skipped  it is Succeeded, and removed has gone\n"
    );
}

#[test]
fn a_refused_pod_is_not_sent_again_to_a_node_that_can_never_run_it() {
    let outcome = doctor("cpu", json!({"phase": "Failed", "reason": "NodeAffinity"}));
    outcome.finds(&["cpu cannot run it (no nvidia.com/gpu)", "nodeName"]);
}

#[test]
fn a_pod_that_kubelet_has_not_seen_was_given_nothing() {
    doctor("a", json!({"phase": "Pending", "startTime": null})).finds(&["kubelet has not admitted it yet"]);
}

#[test]
fn a_container_that_cannot_be_made_is_a_problem() {
    for state in [
        json!({"waiting": {"reason": "CreateContainerConfigError", "message": "the cause"}}),
        json!({"terminated": {"exitCode": 128, "reason": "StartError", "message": "the cause"}}),
    ] {
        for list in ["containerStatuses", "initContainerStatuses"] {
            doctor("a", json!({list: container_in(state.clone())}))
                .finds(&["container main cannot start", "the cause"]);
        }
    }
}

#[test]
fn a_pod_that_holds_a_gpu_and_cannot_get_its_image_is_a_problem() {
    let waiting =
        |reason| json!({"phase": "Pending", "containerStatuses": container_in(json!({"waiting": {"reason": reason}}))});
    for reason in ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"] {
        doctor("a", waiting(reason)).finds(&[&format!("container main cannot start ({reason})\n"), "free its GPUs"]);
    }
    assert_eq!(doctor("a", waiting("ContainerCreating")).code, 0);
}

#[test]
fn a_container_that_hides_its_own_gpu_is_a_problem() {
    let cluster = Cluster::new();
    cluster.add_pool("a", "nvidia.com/gpu", 1);
    let env = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]);
    let container = json!({"name": "main", "env": env, "resources": {"limits": {"nvidia.com/gpu": "1"}}});
    let status = json!({"phase": "Running", "startTime": "2026-01-01T00:00:00Z"});
    let outcome =
        cluster.doctor_of_pod(1, json!({"spec": {"nodeName": "a", "containers": [container]}, "status": status}));
    outcome.finds(&["its own NVIDIA_VISIBLE_DEVICES may hide them"]);
    assert!(!outcome.out.contains("ok  "), "{outcome:?}");
}

#[test]
fn doctor_and_explain_give_one_cause_for_a_pod_that_no_node_can_run() {
    let limits = |limits| json!({"containers": [{"name": "main", "resources": {"limits": limits}}]});
    let selecting = merged(limits(json!({"nvidia.com/gpu": "1"})), json!({"nodeSelector": {"zone": "b"}}));
    for (spec, cause) in [
        (limits(json!({"nvidia.com/gpu": "8"})), "no node can give 8 of nvidia.com/gpu: the most on one node is 2"),
        (limits(json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "9"})), "no node offers \"nvidia.com/gpumem\""),
        (limits(json!({"amd.com/gpu": "1"})), "no node offers \"amd.com/gpu\"; the cluster has nvidia.com/gpu"),
        (selecting, "its nodeSelector excludes every node that can give it 1 of nvidia.com/gpu (a)"),
    ] {
        let cluster = Cluster::new();
        cluster.add_pool("a", "nvidia.com/gpu", 2);
        cluster.doctor_of_pod(0, json!({"spec": spec})).finds(&[cause]);

        let manifest = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&manifest, json!({"spec": spec}).to_string()).unwrap();
        let page = cluster.run(&format!("explain -f {}", manifest.path().display())).out;
        assert!(page.contains(cause) && !page.contains("Nodes that fit: a"), "{page}");
    }
}

#[test]
fn gpus_are_not_called_free_on_nodes_that_cannot_be_judged() {
    let cluster = Cluster::new();
    cluster.add_pool("a", "gpuslot.io/l4", 1);
    cluster.api.merge("/api/v1/nodes/foreign", &json!({"status": {"capacity": {"gpuslot.io/l4": "8"}}}));
    let container = json!({"name": "main", "resources": {"limits": {"gpuslot.io/l4": "4"}}});
    let outcome = cluster.doctor_of_pod(0, json!({"spec": {"containers": [container]}}));
    outcome.finds(&["no node whose GPUs are known can give that now", "a: fewer than 4", "foreign: not judged"]);
    assert!(!outcome.out.contains("may be free") && !outcome.out.contains("could ever"), "{outcome:?}");
}

#[test]
fn a_selection_too_large_for_the_webhook_is_still_held_against_each_node() {
    let cluster = Cluster::new();
    for number in 0..201 {
        cluster.add_pool(&format!("node-{number}"), "nvidia.com/gpu", 1);
    }
    let selector: Value = (0..10_000).map(|number| (format!("label-{number}"), "a")).collect();
    let outcome = cluster.doctor_of_pod(1, json!({"spec": {"nodeSelector": selector}}));
    outcome.finds(&["no node that is up could ever run it\n", "193 more: not selected by the pod"]);
}
