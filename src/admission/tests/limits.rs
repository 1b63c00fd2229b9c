//! Objects that are large, or that admission would make large.

use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::cluster::{Cluster, Reviewed, workload};
use super::objects::*;
use crate::admission::{Operation, limits};
use crate::k8s::affinity::one_of;

const TERMS: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

/// The type `wide` stands for 16 pools.
fn cluster() -> Cluster {
    let names = Vec::from_iter((0..16).map(|index| format!("x{index}00")));
    let mut types = json!({"wide": {"anyOf": names}});
    for name in &names {
        types[name] = json!({"nodeSelector": {"pool": name}});
    }
    Cluster::new(&json!({"types": types}).to_string())
}

fn with_terms(mut pod: Value, count: usize, values_each: usize) -> Value {
    let term = |index| json!({"matchExpressions": [one_of(&format!("rack{index}"), 0..values_each)]});
    let required = json!({"nodeSelectorTerms": Vec::from_iter((0..count).map(term))});
    pod["spec"]["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    pod
}

#[test]
fn an_affinity_is_narrowed_unless_that_would_add_a_mebibyte() {
    let cluster = cluster();
    let terms_after = |pod| cluster.admitted(&pod).pointer(TERMS).unwrap().as_array().unwrap().len();
    assert_eq!(terms_after(with_terms(asking("wide"), 100, 1)), 1600);
    assert_eq!(terms_after(with_terms(asking("h100"), 3000, 1)), 3000);

    let many = with_terms(asking("wide"), 3000, 1);
    cluster.assert_denied(&many, "the pod's 3000 node affinity terms must be repeated for each of the 16");
    cluster.assert_denied(&job_of(&many), "would add more than 1 MiB");
    cluster.assert_denied(&with_terms(asking("wide"), 1, 20_000), "would add more than 1 MiB");
}

#[test]
fn an_update_cannot_multiply_a_stored_placement() {
    let cluster = cluster();
    let update = Operation::Update { stored: workload(&cluster.admitted(&job_of(&asking("wide")))) };
    let denial = cluster.review(&job_of(&with_terms(asking("wide"), 3000, 1)), &update).unwrap_err();
    assert!(denial.contains("would add more than 1 MiB"), "{denial}");
}

#[test]
fn a_jobs_pod_whose_affinity_is_too_large_is_guarded_and_not_denied() {
    let mut cluster = cluster();
    cluster.user = "system:kube-controller-manager";
    let mut pod = with_terms(asking("wide"), 3000, 1);
    pod["metadata"]["ownerReferences"] = json!([{"kind": "Job"}]);
    let Reviewed { object, warnings } = cluster.create(&pod).unwrap();
    assert_eq!(object.pointer(TERMS), pod.pointer(TERMS));
    assert_eq!(object["spec"]["containers"][0]["env"][0]["value"], "void");
    assert!(warnings.contains("would add more than 1 MiB"), "{warnings}");
}

#[test]
fn a_pod_may_have_ten_thousand_containers() {
    let cluster = Cluster::new("");
    let with = |count| pod(json!({}), json!(vec![json!({"name": "a"}); count]));
    assert!(cluster.create(&with(10_000)).is_ok());
    cluster.assert_denied(&with(10_001), "more than 10000 containers");
}

#[test]
fn only_the_structure_that_is_parsed_counts_towards_an_objects_size() {
    let check =
        |object: Value| limits::check_size([&*to_raw_value(&object).unwrap()]).map_err(|denial| denial.to_string());
    let maps = json!(vec![json!({}); 100_000]);
    assert!(check(json!({"spec": maps})).unwrap_err().contains("more than 100000 maps and lists"));
    assert!(check(json!({"spec": vec![0; 500_000]})).unwrap_err().contains("more than 500000 values"));
    assert_eq!(check(json!({"metadata": {"managedFields": maps}})), Ok(()));
    assert_eq!(check(json!({"spec": "\"{[,\\".repeat(200_000)})), Ok(()));
}
