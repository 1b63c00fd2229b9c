//! What each command makes of GPUs that are cut into shares.

mod doctor;
mod kueue;
mod status;
mod usage;

use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu, merged};
use crate::plugins::task;

const SHARE: &str = "gpuslot.io/share-20gb";

fn h100(index: &str) -> Value {
    merged(gpu(index, "H100"), json!({"memoryMiB": 81559}))
}

/// An H100 in this many shares, of which each of these pods holds one. Those named `greedy` have gone over theirs.
fn cut(index: &str, parts: usize, pods: &[&str]) -> Value {
    let holder = |pod| json!({"namespace": "gpuslot", "pod": pod, "container": "main", "overShare": pod == "greedy"});
    let shares = json!({
        "resource": format!("gpuslot.io/share-{}gb", 80 / parts), "shareMiB": 81059 / parts,
        "replicas": parts, "freeReplicas": parts - pods.len(),
        "state": if pods.is_empty() { "free" } else { "allocated" },
        "holders": Vec::from_iter(pods.iter().copied().map(holder)),
    });
    merged(h100(index), shares)
}

/// With the pools that its plugin would publish.
fn add_node(cluster: &Cluster, name: &str, gpus: &[Value]) {
    cluster.add_node(name, json!({}), gpus);
    let path = format!("/api/v1/nodes/{name}");
    let counts = cluster.api.get(&path)["status"]["allocatable"].take();
    let mut pools = Vec::new();
    for (resource, count) in counts.as_object().unwrap().iter().filter(|(name, _)| name.contains('/')) {
        let members = Vec::from_iter(gpus.iter().filter(|gpu| gpu["resource"] == **resource));
        let cards = members.iter().map(|gpu| json!({"model": gpu["model"], "memoryMiB": gpu["memoryMiB"]}));
        let count: u32 = count.as_str().unwrap().parse().unwrap();
        let shared = members[0]["replicas"].is_number();
        pools.push(json!({"resource": resource, "count": count, "cards": Vec::from_iter(cards), "shared": shared}));
    }
    let annotations = json!({"gpuslot.io/pools": json!(pools).to_string()});
    cluster.api.merge(&path, &json!({"metadata": {"annotations": annotations}, "status": {"capacity": counts}}));
}

/// The node `a` has a whole H100, and one in four shares that these pods hold.
fn cluster_with(pods: &[&str]) -> Cluster {
    let cluster = Cluster::new();
    add_node(&cluster, "a", &[h100("0"), cut("1", 4, pods)]);
    cluster
}

fn set_limit(cluster: &Cluster, node: &str, limit: Value) {
    cluster.change_gpu_node(node, json!({"status": {"shareLimit": limit}}));
}

/// A pod that asks for a share of 20GB, with `patch` merged in.
fn add_pod(cluster: &Cluster, name: &str, patch: Value) {
    let container = json!({"name": "main", "resources": {"limits": {SHARE: "1"}}});
    let metadata = json!({"namespace": "gpuslot", "uid": format!("uid-{name}")});
    let pod = merged(json!({"metadata": metadata, "spec": {"containers": [container]}}), patch);
    cluster.api.merge(&format!("/api/v1/pods/{name}"), &pod);
    cluster.api.merge(&format!("/api/v1/namespaces/gpuslot/pods/{name}"), &pod);
}

/// The record of a pod that had a whole H100, and kept it a fifth busy.
fn on_h100(pod: &str, patch: Value) -> Value {
    let card = json!({"model": "NVIDIA H100", "type": "h100", "memoryMiB": 81559, "meanUtilization": 0.2});
    merged(task(pod, card), patch)
}

fn on_share(pod: &str, patch: Value) -> Value {
    merged(on_h100(pod, json!({"shared": true, "shareMiB": 20264})), patch)
}
