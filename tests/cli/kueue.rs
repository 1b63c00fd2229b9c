//! `gpuslot kueue`, on nodes from a file.

use std::process::Command;

use serde_json::{Value, json};

use crate::GPUSLOT;

fn node(product: &str, count: u32, taints: Value) -> Value {
    let amounts = json!({"nvidia.com/gpu": count, "cpu": "7500m", "memory": "2Gi", "pods": 110, "rdma/ib": 1});
    json!({
        "metadata": {"name": format!("node-{}", fastrand::u64(..)), "labels": {"nvidia.com/gpu.product": product}},
        "spec": {"taints": taints}, "status": {"capacity": amounts, "allocatable": amounts},
    })
}

/// The objects, or else standard error.
fn kueue(options: &[&str], nodes: &[Value]) -> Result<Vec<Value>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"kind": "List", "items": nodes}).to_string()).unwrap();
    let output =
        Command::new(GPUSLOT).env_clear().args(["kueue", "--nodes"]).arg(file.path()).args(options).output().unwrap();
    match output.status.code() {
        Some(0) => Ok(serde_saphyr::from_multiple(std::str::from_utf8(&output.stdout).unwrap()).unwrap()),
        _ => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn names(objects: &[Value]) -> String {
    Vec::from_iter(objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap())).join(" ")
}

#[test]
fn each_type_gets_a_flavor_and_a_quota_of_all_that_the_nodes_have() {
    let nodes = [node("NVIDIA-L4", 2, json!([])), node("NVIDIA-L4", 1, json!([])), node("NVIDIA-H200", 8, json!([]))];
    let objects = kueue(&["--name", "team", "-n", "a"], &nodes).unwrap();
    assert_eq!(names(&objects), "any-node h200 l4 team team");
    assert_eq!(objects[2]["spec"], json!({"nodeLabels": {"nvidia.com/gpu.product": "NVIDIA-L4"}}));
    let quota = |name: &str, amount: Value| json!({"name": name, "nominalQuota": amount});
    let gpus = |flavor: &str, count: u32| json!({"name": flavor, "resources": [quota("nvidia.com/gpu", count.into())]});
    let others = [quota("cpu", 22.into()), quota("memory", "6144Mi".into()), quota("rdma/ib", 3.into())];
    let expected = json!([
        {"coveredResources": ["cpu", "memory", "rdma/ib"], "flavors": [{"name": "any-node", "resources": others}]},
        {"coveredResources": ["nvidia.com/gpu"], "flavors": [gpus("h200", 8), gpus("l4", 3)]},
    ]);
    assert_eq!(objects[3]["spec"]["resourceGroups"], expected);
    assert_eq!(
        (&objects[4]["metadata"]["namespace"], &objects[4]["spec"]["clusterQueue"]),
        (&json!("a"), &json!("team"))
    );
}

#[test]
fn cards_of_one_family_are_told_apart_by_size_and_then_by_form() {
    let products =
        ["NVIDIA-A100-80GB-PCIe", "NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-SXM4-80GB", "Tesla-T4", "Tesla-T4-SHARED"];
    let objects = kueue(&[], &products.map(|product| node(product, 1, json!([])))).unwrap();
    assert_eq!(names(&objects), "any-node a100pcie-80gb a100-40gb a100sxm-80gb t4 t4-shared gpus");
}

#[test]
fn a_flavor_tolerates_the_taint_for_gpus_and_has_the_others_that_all_its_nodes_have() {
    let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
    let nodes = [
        node(
            "NVIDIA-L4",
            1,
            json!([taint("nvidia.com/gpu"), taint("team"), taint("repair"), taint("karpenter.sh/disrupted")]),
        ),
        node("NVIDIA-L4", 1, json!([taint("team"), taint("karpenter.sh/disrupted")])),
    ];
    let spec = &kueue(&[], &nodes).unwrap()[1]["spec"];
    assert_eq!(spec["nodeTaints"], json!([taint("team")]));
    assert_eq!(spec["tolerations"], json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]));
}

#[test]
fn it_refuses_a_cluster_without_gpus_a_name_that_is_none_and_more_types_than_a_queue_holds() {
    assert!(kueue(&[], &[node("NVIDIA-L4", 0, json!([]))]).unwrap_err().contains("no node offers GPUs"));
    assert!(kueue(&["--name", "Team A"], &[]).unwrap_err().contains("\"Team A\" is no valid name"));
    assert!(kueue(&["-n", "a.b"], &[]).unwrap_err().contains("a namespace's name has only"));
    let many = Vec::from_iter((100..170).map(|number| node(&format!("X{number}"), 1, json!([]))));
    assert!(kueue(&[], &many).unwrap_err().contains("choose some nodes with -l"));
}
