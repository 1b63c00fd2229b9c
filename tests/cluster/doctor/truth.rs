//! `doctor` and `status` agree with what the API server, the scheduler and kubelet really do.

use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

#[test]
fn the_webhook_is_tried_in_a_namespace_that_refuses_plain_pods() {
    let lab = Lab::using(&[]);
    let assert_is_tried = |refusal: &str| {
        until_contains(|| lab.dry_run(&pod("plain")).err, refusal);
        let findings = gpuslot(&format!("doctor -n {}", lab.namespace)).out;
        assert!(findings.contains("reaches and trusts"), "{findings}");
    };
    kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", lab.namespace)).ok();
    assert_is_tried("violates PodSecurity");
    kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce-", lab.namespace)).ok();
    lab.kubectl("create quota cores --hard requests.cpu=1").ok();
    assert_is_tried("must specify requests.cpu");
}

#[test]
fn a_held_gpu_that_is_cordoned_costs_the_scheduler_two() {
    let node = Node::H100;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || node.heal());
    let uuid = lab.start(&annotated("holder", "h100")).uuids().remove(0);
    gpuslot(&format!("cordon h100 {uuid}")).ok();
    node.await_withdrawal_to(3);
    until_eq(|| gpuslot("status h100 -o json").json()["types"][0]["largestRequest"].clone(), 2);

    lab.create(&annotated("large", "h100:3"));
    lab.await_unschedulable("large");
    let findings = gpuslot(&format!("doctor large -n {}", lab.namespace)).out;
    assert!(findings.contains(&format!("counts twice while {}/holder holds it", lab.namespace)), "{findings}");
    lab.kubectl("delete pod holder").ok();
    assert_eq!(lab.inside("large").uuids().len(), 3);
}

#[test]
fn a_pod_that_is_bound_to_a_node_without_gpus_runs_with_none() {
    let lab = Lab::using(&[]);
    let bound = limited("bound", GPU, 1, "cpu").with("/spec/nodeName", json!("cpu"));
    assert_eq!(lab.start(&bound).uuids(), [""; 0]);
    let doctor = gpuslot(&format!("doctor bound -n {}", lab.namespace));
    assert!(doctor.code == Some(1) && doctor.out.contains("cpu, which has no nvidia.com/gpu"), "{doctor:?}");
}

#[test]
fn a_missing_quota_and_a_missing_webhook_configuration_are_found_and_an_upgrade_mends_both() {
    let mut lab = Lab::alone(&[]);
    lab.afterwards(|| {
        upgrade(&json!({}));
        until_eq(webhook_answers, true);
    });
    kubectl("-n gpuslot delete resourcequota gpuslot-critical-pods").ok();
    let critical = pod("critical").with("/spec/priorityClassName", json!("system-node-critical"));
    let try_pod = || words_with_input("kubectl", "-n gpuslot create --dry-run=server -f -", &critical).err;
    until_contains(try_pod, "insufficient quota");
    kubectl(&format!("-n gpuslot delete pod {}", Node("cpu").plugin()["metadata"]["name"].as_str().unwrap())).ok();
    let findings = await_finding("the plugin's pods cannot be created");
    assert!(findings.contains("insufficient quota") && findings.contains("needs a ResourceQuota"), "{findings}");

    kubectl("delete mutatingwebhookconfiguration gpuslot").ok();
    await_finding("its webhook configuration is missing");
}
