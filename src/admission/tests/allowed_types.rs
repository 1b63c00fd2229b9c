//! A rule's `allowedTypes`.

use serde_json::json;

use super::cluster::{Cluster, node, pool};
use super::objects::*;

fn allowing(types: &str) -> Cluster {
    let aliases = "{large: {anyOf: [h100, a100]}}";
    Cluster::new(&format!("{{types: {aliases}, rules: [{{match: {{namespace: genomics}}, allowedTypes: [{types}]}}]}}"))
}

#[test]
fn another_type_is_denied_however_it_is_asked_for() {
    let cluster = allowing("a10");
    for pod in [
        asking("h100"),
        asking("large"),
        asking("80gb"),
        asking("1g.10gb"),
        asking("t4, shared: true"),
        from_nextflow(limited("h100.com/gpu", "1")),
        limited("gpuslot.io/m10", "1"),
        limited("nvidia.com/gpu.shared", "1"),
        limited("nvidia.com/mig-1g.10gb", "1"),
        job_of(&asking("h100")),
    ] {
        cluster.assert_denied(&pod, "the site's policy allows only a10 here (rules[0].allowedTypes)");
    }
    for request in ["memory: 70GB", "capability: 9.0", "shared: true", "2"] {
        cluster.assert_denied(&asking(request), "(rules[0].allowedTypes), and no node can give");
    }
}

#[test]
fn any_type_means_one_that_is_allowed() {
    for (allowed, pod, expected) in [
        ("a10", asking("1"), "main nvidia.com/gpu=1 on mixed"),
        ("a10, l40s", limited(GPU, "1"), "main nvidia.com/gpu=1 on l40s mixed"),
        ("a10, l40s", asking("memory: 40GB"), "main nvidia.com/gpu=1 on l40s"),
        ("m10", limited(GPU, "2"), "main gpuslot.io/m10=2 on mixed"),
        ("a10, m10", limited("gpuslot.io/m10", "1"), "main gpuslot.io/m10=1 on mixed"),
        ("t4", limited("nvidia.com/gpu.shared", "1"), "main nvidia.com/gpu.shared=1 on t4"),
        ("large", limited(GPU, "1"), "main nvidia.com/gpu=1 on h100 a100"),
    ] {
        let cluster = allowing(allowed);
        assert_eq!(cluster.outcome(&pod), expected, "{pod}");
        let admitted = cluster.admitted(&pod);
        assert_eq!(cluster.admitted(&admitted), admitted, "a second pass");
    }
}

#[test]
fn a_request_keeps_those_of_its_types_that_are_allowed() {
    for (allowed, request, expected) in [
        ("a10", "h100|a10", "mixed"),
        ("a100", "large", "a100"),
        ("large", "H100-SXM", "h100"),
        ("a100-40gb", "a100", "a100"),
    ] {
        assert_eq!(allowing(allowed).outcome(&asking(request)), format!("main nvidia.com/gpu=1 on {expected}"));
    }
    let mut with_both_sizes = allowing("a100-40gb");
    with_both_sizes.nodes.push(node("big", &[pool(GPU, 4, "NVIDIA A100-SXM4-80GB", 81920, "8.0")]));
    assert_eq!(with_both_sizes.outcome(&asking("a100")), "main nvidia.com/gpu=1 on a100");
    with_both_sizes.assert_denied(&asking("a100-80gb"), "allows only a100-40gb");
}

#[test]
fn a_card_that_the_table_lacks_is_allowed_by_its_words() {
    let mut cluster = allowing("x900");
    cluster.nodes.push(node("new", &[pool(GPU, 4, "NVIDIA X900-SXM7-64GB", 65536, "12.0")]));
    assert_eq!(cluster.outcome(&asking("x900-64gb")), "main nvidia.com/gpu=1 on new");
    cluster.assert_denied(&asking("sxm"), "allows only x900");
}

#[test]
fn a_pods_own_selection_and_the_default_type_lead_to_no_other_type() {
    let cluster = Cluster::new("rules: [{defaultType: h100}, {allowedTypes: [a10]}]");
    assert_eq!(cluster.outcome(&limited(GPU, "1")), "main nvidia.com/gpu=1 on mixed");
    for (field, value) in [("nodeName", json!("h100")), ("nodeSelector", json!({"gpuslot.io/type.h100": "true"}))] {
        let pod = with_spec(limited(GPU, "1"), field, value);
        assert_eq!(cluster.outcome(&pod), "main nvidia.com/gpu=1 on mixed");
        cluster.assert_denied(&from_nextflow(pod), "excludes every node");
    }
}

#[test]
fn a_plain_limit_that_no_allowed_node_can_serve_goes_by_when_no_node_fits() {
    let cluster = allowing("l40s");
    assert_eq!(cluster.outcome(&limited(GPU, "4")), "main nvidia.com/gpu=4 on l40s");
    assert!(cluster.create(&limited(GPU, "4")).unwrap().warnings.contains("the most on one node is 2"));
    cluster.assert_denied(&from_nextflow(limited(GPU, "4")), "the most on one node is 2");
    Cluster::new("{whenNoNodeFits: wait, rules: [{allowedTypes: [l40s]}]}")
        .assert_denied(&asking("h100"), "allows only");
}

#[test]
fn a_later_rule_can_allow_every_type_again() {
    let cluster = Cluster::new("rules: [{allowedTypes: [a10]}, {match: {namespace: genomics}, allowedTypes: [any]}]");
    assert_eq!(cluster.outcome(&asking("h100")), "main nvidia.com/gpu=1 on h100");
}

#[test]
fn a_job_whose_types_were_narrowed_is_applied_again_without_a_warning() {
    let cluster = Cluster::new("rules: [{allowedTypes: [h100]}]");
    let job = job_of(&with_resources(asking("h100|a100"), json!({"requests": {GPU: "1"}})));
    assert_eq!(cluster.update(&cluster.admitted(&job), &job).unwrap().warnings, "");
}
