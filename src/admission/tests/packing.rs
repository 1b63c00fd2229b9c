//! Which pods get the preferences that pack them. The cluster tests show what the scheduler makes of those.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::objects::*;
use crate::api::keys::PACKED_LABEL;
use crate::k8s::affinity::{Term, none_of};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The weight of its wish to be beside others.
fn weight(cluster: &Cluster, pod: &Value) -> Option<u64> {
    let admitted = cluster.admitted(pod);
    let term = &admitted["spec"]["affinity"]["podAffinity"][PREFERRED][0];
    let draws_others = term["podAffinityTerm"]["labelSelector"]["matchLabels"][PACKED_LABEL] == "true";
    assert_eq!(admitted["metadata"]["labels"][PACKED_LABEL] == "true", draws_others, "{admitted}");
    term["weight"].as_u64().filter(|_| draws_others)
}

/// The nodes that its preferred node affinity names, the most wanted first.
fn preferred_nodes(cluster: &Cluster, pod: &Value) -> String {
    let admitted = cluster.admitted(pod);
    let mut terms = admitted["spec"]["affinity"]["nodeAffinity"][PREFERRED].as_array().cloned().unwrap_or_default();
    terms.sort_by_key(|term| term["weight"].as_u64());
    let terms = terms.iter().rev().map(|term| Term::from_list(&term["preference"]["matchExpressions"]));
    let nodes = terms.flat_map(|term| cluster.nodes.iter().filter(move |node| term.selects(*node)));
    Vec::from_iter(nodes.map(|node| node.name())).join(" ")
}

#[test]
fn the_pods_of_jobs_and_engines_are_packed_and_more_gpus_draw_harder() {
    let cluster = Cluster::new("");
    assert_eq!(weight(&cluster, &from_nextflow(limited(GPU, "1"))), Some(10));
    assert_eq!(weight(&cluster, &owned_by("Job", limited(GPU, "3"))), Some(30));
    assert_eq!(weight(&cluster, &owned_by("Job", asking("h100:8"))), Some(80));
    let with_empty_parts = json!({"podAffinity": {}, "podAntiAffinity": {PREFERRED: []}, "nodeAffinity": {}});
    assert_eq!(weight(&cluster, &with_spec(from_nextflow(asking("1")), "affinity", with_empty_parts)), Some(10));

    let job = cluster.admitted(&job_of(&from_nextflow(asking("1"))));
    assert!(!job.to_string().contains(PACKED_LABEL), "a template is left to its pods");
}

#[test]
fn other_pods_are_not_packed() {
    let task = || from_nextflow(asking("1"));
    let apart = json!({"podAntiAffinity": {PREFERRED: [{"weight": 1}]}});
    for pod in [
        asking("1"),
        owned_by("ReplicaSet", asking("1")),
        from_nextflow(asking("none")),
        from_nextflow(asking("t4, shared: true")),
        with_spec(task(), "topologySpreadConstraints", json!([{"maxSkew": 1}])),
        with_spec(task(), "affinity", apart),
        with_spec(task(), "affinity", json!({"nodeAffinity": {PREFERRED: [{"weight": 1}]}})),
        with_spec(task(), "schedulerName", json!("volcano")),
        with_spec(task(), "nodeName", json!("h100")),
    ] {
        assert_eq!(weight(&Cluster::new(""), &pod), None, "{pod}");
    }
    assert_eq!(weight(&Cluster::new("packing: false"), &task()), None);
}

#[test]
fn the_smallest_card_that_fits_is_preferred() {
    let cluster = Cluster::new("");
    for (pod, expected) in [
        (asking("memory: 4GB"), "mixed a100 l40s"),
        (limited(GPU, "2"), "a100 l40s"),
        (asking("h100|l40s"), "l40s"),
        (requiring(asking("1"), &[none_of("gpuslot.io/type.h100", [true])]), "mixed a100"),
        (asking("h100"), ""),
    ] {
        assert_eq!(preferred_nodes(&cluster, &from_nextflow(pod)), expected);
    }
}
