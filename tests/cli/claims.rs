//! The commands, on a node in DRA mode.

use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu};

const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";

/// `pooled` has two L4s and an A10.
fn cluster() -> Cluster {
    let cluster = Cluster::new();
    let mut gpus = [gpu("0", "L4"), gpu("1", "A10"), gpu("2", "L4")];
    for gpu in &mut gpus {
        gpu["resource"] = "gpuslot.io/gpu-claim".into();
    }
    cluster.add_node("pooled", json!({}), &gpus);
    let cards = json!([{"model": "NVIDIA A10"}, {"model": "NVIDIA L4"}]);
    let pools = json!([{"resource": "gpuslot.io/gpu-claim", "count": 3, "cards": cards, "counts": [1, 2]}]);
    let metadata = json!({"annotations": {"gpuslot.io/pools": pools.to_string()}});
    let none = json!({"gpuslot.io/gpu-claim": null});
    cluster.api.merge(
        "/api/v1/nodes/pooled",
        &json!({"metadata": metadata, "status": {"allocatable": none, "capacity": none}}),
    );
    cluster
}

#[test]
fn explain_prints_the_claim_and_kueue_its_mapping() {
    let cluster = cluster();
    let explain = "explain -f deploy/examples/plain-limit.yaml";
    let page = cluster.run(explain).out;
    assert!(page.contains("deviceClassName: gpu.gpuslot.io") && page.contains("Nodes that fit: pooled"), "{page}");
    let list: Value = serde_json::from_str(&cluster.run(&format!("{explain} -o json")).out).unwrap();
    let [template, pod] = &list["items"].as_array().unwrap()[..] else { panic!("{list}") };
    assert_eq!(template["metadata"]["name"], pod["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]);

    let kueue = cluster.run("kueue");
    assert!(kueue.err.contains("[{name: gpuslot.io/gpu-claim, deviceClassNames: [gpu.gpuslot.io]}]"), "{kueue:?}");
    assert!(kueue.out.contains("name: a10-l4-gpu-claim"), "{kueue:?}");
}

#[test]
fn each_type_of_a_mixed_node_can_be_had_while_the_node_has_its_slice() {
    let cluster = cluster();
    let largest = || {
        let report: Value = serde_json::from_str(&cluster.run("status -o json").out).unwrap();
        Vec::from_iter(report["types"].as_array().unwrap().iter().map(|one| one["largestRequest"].clone()))
    };
    for (node, expected) in [("other", [0, 0]), ("pooled", [1, 2])] {
        cluster.api.merge(&format!("{SLICES}/{node}.gpuslot.io"), &json!({"spec": {"driver": "gpuslot.io"}}));
        assert_eq!(largest(), expected);
    }
}
