//! What the stock scheduler makes of packing.

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;

/// It holds its GPU, and has nothing to report.
fn task(name: &str, request: &str) -> Value {
    from_nextflow(annotated(name, request)).with("/spec/containers/0/command", json!(["sh", "-c", STAY]))
}

fn place(lab: &Lab, pod: &Value) -> String {
    lab.node_of(lab.create(pod)["metadata"]["name"].as_str().unwrap())
}

#[test]
fn tasks_fill_one_node_and_the_smallest_card_first_unless_they_spread() {
    let lab = Lab::using(&[Node::H100, Node::SPARE, Node::L40S]);
    // Both have cards of 80 GB, so neither is preferred for its size.
    let either = "h100|a100-80gb";
    let first = place(&lab, &task("first", either));
    let rule = json!({
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"nextflow.io/app": "nextflow"}},
    });
    let spreading = task("spreading", either).with("/spec/topologySpreadConstraints", json!([rule]));
    assert_eq!(place(&lab, &task("second", either)), first);
    lab.kubectl("delete pod second").ok();
    assert_ne!(place(&lab, &spreading), first);

    lab.kubectl("delete pods --all").ok();
    let nodes = ["a", "b", "c"].map(|name| place(&lab, &task(name, "h100|l40s")));
    assert_eq!(nodes, ["l40s", "l40s", "h100"]);
}
