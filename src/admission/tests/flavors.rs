//! Which of Kueue's flavors a queued pod fits. `make test-integrations` asks Kueue itself.

use serde_json::{Value, json};

use super::cluster::{Cluster, node, pool, selects};
use super::objects::*;
use crate::api::keys::MODEL_LABEL;
use crate::api::nvidia_labels::PRODUCT_LABEL;
use crate::api::pool::{label_text, pool_label, type_label};
use crate::k8s::Labels;

/// The nodes that have the default resource, each with the type that it has.
const TYPES: [(&str, &str); 4] = [("h100", "h100"), ("a100", "a100"), ("l40s", "l40s"), ("mixed", "a10")];

fn cluster(policy: &str) -> Cluster {
    let mut cluster = Cluster::new(policy);
    for node in &mut cluster.nodes {
        let product = if node.name() == "mixed" { "NVIDIA-A10".into() } else { node.labels()[MODEL_LABEL].clone() };
        node.metadata.labels.as_mut().unwrap().insert(PRODUCT_LABEL.into(), product);
    }
    cluster
}

/// As Kueue's `flavorSelector` judges a flavor of one label.
fn fits(spec: &Value, key: &str, value: &str) -> bool {
    let mut spec = spec.clone();
    let terms =
        spec.pointer_mut("/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms");
    for term in terms.and_then(Value::as_array_mut).into_iter().flatten() {
        let expressions = term["matchExpressions"].as_array_mut().unwrap();
        expressions.retain(|expression| expression["key"] == key);
        if expressions.is_empty() {
            return true;
        }
    }
    selects(&spec, &Labels::from([(key.into(), value.into())]))
}

/// The flavors that fit must be the same whichever label they go by.
#[track_caller]
fn assert_flavors(cluster: &Cluster, object: &Value, expected: &str) {
    let admitted = cluster.admitted(object);
    assert_eq!(cluster.admitted(&admitted), admitted, "a second pass");
    let spec = &admitted.pointer("/spec/template").unwrap_or(&admitted)["spec"];
    for key in [Some(PRODUCT_LABEL.into()), Some(MODEL_LABEL.into()), Some(pool_label(GPU)), None] {
        let has_flavor = |(node, type_name): &(&str, &str)| {
            let key = key.clone().unwrap_or_else(|| type_label(type_name));
            let node = cluster.nodes.iter().find(|one| one.name() == *node).unwrap();
            fits(spec, &key, &node.labels()[&key])
        };
        let fitting = TYPES.into_iter().filter(has_flavor).map(|(_, type_name)| type_name);
        assert_eq!(Vec::from_iter(fitting).join(" "), expected, "by {key:?}: {object}");
    }
}

#[test]
fn a_queued_request_fits_only_its_own_flavors_by_any_label() {
    let cluster = cluster("");
    for (request, expected) in [
        ("h100:1", "h100"),
        ("a10", "a10"),
        ("h100|l40s:2", "h100 l40s"),
        ("h100|l40s:4", "h100"),
        ("memory: 44GB", "h100 l40s"),
        ("4", "h100 a100"),
        ("1", "h100 a100 l40s a10"),
    ] {
        let gated = with_spec(asking(request), "schedulingGates", json!([{"name": "kueue.x-k8s.io/admission"}]));
        for object in
            [queued(asking(request)), queued(job_of(&asking(request))), suspended_job_of(&asking(request)), gated]
        {
            assert_flavors(&cluster, &object, expected);
        }
    }
    assert_flavors(&cluster, &queued(job_of(&from_nextflow(limited(GPU, "8")))), "h100");
    let plain = queued(job_of(&limited(GPU, "8")));
    assert_eq!(cluster.admitted(&plain), plain);
}

#[test]
fn a_flavor_whose_nodes_are_not_up_does_not_fit_another_type() {
    let cluster = cluster("types: {l4: {}, h100: {}}");
    assert_flavors(&cluster, &queued(asking("h100")), "h100");
    let spec = &cluster.admitted(&queued(asking("h100")))["spec"];
    for (key, value) in [(PRODUCT_LABEL, "NVIDIA-L4"), (MODEL_LABEL, "NVIDIA-L4"), ("gpuslot.io/type.l4", "true")] {
        assert!(!fits(spec, key, value), "{key}");
    }
}

#[test]
fn a_queued_request_for_a_type_that_is_not_up_takes_its_node_when_that_comes() {
    let cluster = cluster("types: {a100-80gb: {}, spot: {nodeSelector: {pool: spot}}}");
    let spec = &cluster.admitted(&queued(asking("a100-80gb")))["spec"];
    for key in [PRODUCT_LABEL.into(), MODEL_LABEL.into(), pool_label(GPU)] {
        assert!(!fits(spec, &key, &cluster.nodes[1].labels()[&key]), "the smaller A100 by {key}");
    }
    for (request, model) in [("a100-80gb", "NVIDIA A100-SXM4-80GB"), ("spot", "NVIDIA H100 80GB HBM3")] {
        let mut labels = node("later", &[pool(GPU, 8, model, 81559, "8.0")]).labels().clone();
        labels.extend([("pool".into(), "spot".into()), (PRODUCT_LABEL.into(), label_text(model))]);
        assert!(selects(&cluster.admitted(&queued(asking(request)))["spec"], &labels), "{request}");
    }
}

#[test]
fn a_queued_pod_keeps_its_nodes_even_when_they_lose_nvidias_label() {
    let cluster = cluster("");
    for request in ["h100", "a10", "m10", "1g.10gb", "t4, shared: true", "memory: 40GB"] {
        assert_eq!(cluster.outcome(&queued(asking(request))), cluster.outcome(&asking(request)));
    }
    let spec = &cluster.admitted(&queued(asking("h100")))["spec"];
    assert!(selects(spec, Cluster::new("").nodes[0].labels()));
}

#[test]
fn a_queued_share_fits_only_the_flavors_of_its_cards() {
    let mut cluster = Cluster::with_shares("");
    cluster.nodes.push(node("cut-a100", &[pool(SHARE_20, 2, "NVIDIA A100-SXM4-40GB", 40960, "8.0")]));
    let pod = queued(asking("h100, share: 10GB"));
    assert_eq!(cluster.outcome(&pod), "main gpuslot.io/share-20gb=1 on cut-h100");
    let spec = &cluster.admitted(&pod)["spec"];
    for key in [MODEL_LABEL.into(), pool_label(SHARE_20)] {
        let has_flavor = |name| fits(spec, &key, &cluster.node_mut(name).labels()[&key]);
        assert_eq!(["cut-h100", "cut-a100"].map(has_flavor), [true, false], "by {key}");
    }
}

#[test]
fn a_node_with_some_cards_cut_still_rules_out_the_flavor_of_its_model() {
    let a100s = |resource, count| pool(resource, count, "NVIDIA A100-SXM4-40GB", 40960, "8.0");
    let nodes = vec![node("cut", &[a100s(GPU, 3), a100s(SHARE_20, 2)])];
    let cluster = Cluster { nodes, ..Cluster::new("types: {a100-80gb: {}}") };
    let spec = &cluster.admitted(&queued(asking("a100-80gb")))["spec"];
    assert!(!fits(spec, MODEL_LABEL, "NVIDIA-A100-SXM4-40GB"));
    assert!(fits(spec, MODEL_LABEL, "NVIDIA-A100-SXM4-80GB"));
}

#[test]
fn a_queue_that_a_later_webhook_names_is_seen_in_the_second_pass() {
    let cluster = cluster("");
    let first_pass = cluster.admitted(&job_of(&asking("h100")));
    assert!(!first_pass.to_string().contains(MODEL_LABEL));
    assert_flavors(&cluster, &queued(first_pass.clone()), "h100");
    let stored = cluster.admitted(&queued(first_pass));
    assert_eq!(cluster.update(&stored, &queued(job_of(&asking("h100")))).unwrap().object, stored);
}

#[test]
fn a_pods_own_selector_and_a_pool_of_the_sites_rule_out_flavors_too() {
    let mut cluster = cluster("types: {big: {nodeSelector: {pool: big}}}");
    cluster.nodes[0].metadata.labels.as_mut().unwrap().insert("pool".into(), "big".into());
    assert_flavors(&cluster, &queued(with_spec(asking("1"), "nodeSelector", json!({"pool": "big"}))), "h100");
    assert_flavors(&cluster, &queued(asking("big")), "h100");
}
