//! Counts of zero, and the defaults of a LimitRange. A cluster test has the API server fill those in.

use serde_json::{Value, json};

use super::cluster::{Cluster, Reviewed};
use super::objects::*;

fn count_of(resource: &str, count: &str) -> Value {
    json!({"limits": {resource: count}, "requests": {resource: count}})
}

/// As the API server leaves the pod under a default of one GPU.
fn with_default(mut pod: Value) -> Value {
    let mut clauses = Vec::new();
    for container in pod["spec"]["containers"].as_array_mut().unwrap() {
        container["resources"]["requests"][GPU] = "1".into();
        container["resources"]["limits"][GPU] = "1".into();
        let name = container["name"].as_str().unwrap();
        clauses.push(format!("cpu, {GPU} request for container {name}; {GPU} limit for container {name}"));
    }
    let record = format!("LimitRanger plugin set: {}", clauses.join("; "));
    pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"] = record.into();
    pod
}

/// The API server's ExtendedResourceToleration lets such a pod onto the GPU nodes.
#[test]
fn a_valid_zero_is_left_as_it_is() {
    let cluster = Cluster::new("rules: [{defaultType: h100}]");
    for resource in [GPU, "gpuslot.io/m10", "h100.com/gpu"] {
        let pod = limited(resource, "0");
        for object in [job_of(&from_nextflow(pod.clone())), pod] {
            assert_eq!(cluster.admitted(&object), object);
        }
    }
}

#[test]
fn a_zero_that_the_api_server_would_refuse_is_repaired() {
    let cluster = Cluster::new("");
    let resources = |written| {
        cluster.admitted(&with_resources(limited(GPU, "0"), written))["spec"]["containers"][0]["resources"].take()
    };
    assert_eq!(resources(json!({"requests": {GPU: "0"}})), count_of(GPU, "0"));
    assert_eq!(resources(json!({"requests": {GPU: "0"}, "limits": {GPU: "1"}})), count_of(GPU, "0"));
    assert_eq!(resources(json!({"limits": {"NVIDIA_A10": "0"}})), json!({"limits": {}}));
}

#[test]
fn the_annotation_goes_to_the_container_whose_user_asked_and_stays_there() {
    let cluster = Cluster::new("");
    let containers = json!([{"name": "logs"}, {"name": "work", "resources": count_of("h100.com/gpu", "2")}]);
    let pod = with_default(pod(json!({"gpuslot.io/accelerator": "3"}), containers));
    assert_eq!(cluster.outcome(&pod), "logs nvidia.com/gpu=1, work nvidia.com/gpu=3 on h100");
    let admitted = cluster.admitted(&pod);
    assert_eq!(cluster.admitted(&admitted), admitted);
}

#[test]
fn a_default_that_the_record_leaves_out_gives_way_with_a_warning() {
    let cluster = Cluster::new("");
    let mut pod = with_default(limited("gpuslot.io/m10", "2"));
    let Reviewed { object: listed, warnings } = cluster.create(&pod).unwrap();
    assert_eq!(listed["spec"]["containers"][0]["resources"]["limits"], json!({"gpuslot.io/m10": "2", GPU: "0"}));
    assert_eq!(warnings, "");

    pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"] =
        "LimitRanger plugin set: memory request for container main".into();
    let Reviewed { object: hidden, warnings } = cluster.create(&pod).unwrap();
    assert_eq!(hidden["spec"], listed["spec"]);
    assert!(warnings.contains("looks like the default of a LimitRange"), "{warnings}");
}
