//! `gpuslot status --type`, with the types that a policy declares.

use serde_json::json;

use crate::cluster::{Cluster, gpu, merged};

const POLICY: &str = "
types:
  fast: {nodeSelector: {pool: fast}}
  l4: {nodeSelector: {pool: small}}
  either: {anyOf: [fast, t4]}
";

fn cluster_with_pools() -> Cluster {
    let cluster = Cluster::new();
    cluster.annotate("gpuslot.io/policy-in-force", POLICY);
    cluster.add_node("fast", json!({"pool": "fast"}), &[gpu("0", "H100")]);
    cluster.add_node("small", json!({"pool": "small"}), &[gpu("0", "L4")]);
    cluster.add_node("stray", json!({}), &[gpu("0", "L4")]);
    cluster.add_node("t4", json!({}), &[gpu("0", "T4")]);
    cluster
}

#[test]
fn a_type_with_a_node_selector_means_those_nodes_whatever_cards_they_have() {
    let cluster = cluster_with_pools();
    assert_eq!(cluster.rows("--type fast"), ["fast/0 free"]);
    assert_eq!(cluster.rows("--type l4"), ["small/0 free"]);
    assert_eq!(cluster.rows("--type either"), ["fast/0 free", "t4/0 free"]);
}

#[test]
fn it_does_not_mean_their_slices_or_shares_or_gpus_under_another_resource() {
    let cluster = cluster_with_pools();
    let slice = merged(gpu("0:0", "H100"), json!({"profile": "1g.10gb"}));
    let shared = merged(gpu("1", "H100"), json!({"replicas": 2}));
    let renamed = merged(gpu("2", "M10"), json!({"resource": "gpuslot.io/m10"}));
    cluster.add_node("cut", json!({"pool": "fast"}), &[slice, shared, renamed]);
    assert_eq!(cluster.rows("--type fast"), ["fast/0 free"]);
}

#[test]
fn a_pod_that_asks_for_such_a_type_waits_for_the_cards_of_those_nodes() {
    let cluster = cluster_with_pools();
    for node in ["fast", "small", "stray", "t4"] {
        cluster.add_pool(node, "nvidia.com/gpu", 1);
    }
    cluster.add_pod("waiting", "fast", json!({"nodeSelector": {"pool": "fast"}}));
    let types = cluster.json("status")["types"].take();
    let waiting: Vec<_> =
        types.as_array().unwrap().iter().map(|one| format!("{} {}", one["type"], one["waitingPods"])).collect();
    assert_eq!(waiting, [r#""h100" 1"#, r#""l4" 0"#, r#""t4" 0"#]);
}

#[test]
fn a_policy_that_cannot_be_fetched_is_noted() {
    let cluster = cluster_with_pools();
    cluster.api.fail("/gpuslot", 403);
    let outcome = cluster.run("status --type fast");
    assert_eq!((outcome.code, outcome.out.as_str()), (0, "No GPUs to show.\n"));
    assert!(outcome.err.starts_with("note: the types that the policy declares are left out"), "{outcome:?}");
}
