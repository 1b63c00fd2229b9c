//! An upgrade to a config that no plugin can use.

use serde_json::{Value, json};

use crate::lab::*;
use crate::wait::until;

/// Each node whose plugin has no usable config.
fn nodes_without_config() -> Vec<String> {
    let gpu_nodes = kubectl("get gpunodes -o json").json()["items"].take();
    let lacks_config = |gpu_node: &&Value| gpu_node["status"]["problems"].to_string().contains("no GPU is offered");
    let lacking = gpu_nodes.as_array().unwrap().iter().filter(lacks_config);
    lacking.map(|gpu_node| gpu_node["metadata"]["name"].as_str().unwrap().into()).collect()
}

#[test]
fn a_rollout_stops_at_the_first_node_that_has_gpus_and_no_usable_config_and_helm_fails() {
    let mut lab = Lab::alone(&[]);
    // Helm 3 compares an upgrade with the last one that succeeded, and so would leave what a failed one added.
    let revision = words("helm", "status gpuslot -n gpuslot -o json").json()["version"].take();
    lab.afterwards(move || {
        words("helm", &format!("rollback gpuslot {revision} -n gpuslot")).ok();
        await_rollout();
    });
    // A DaemonSet replaces an unready pod out of turn, and an earlier test may have left one. For some seconds after a
    // restart of kubelet, even a ready pod has yet to be marked unready. New pods are free of both.
    upgrade(&json!({"podAnnotations": {"new": lab.namespace}}));
    // As on a new node, there is no last good config to fall back on. The others' config stays as it is.
    let new_state = json!({"name": "GPUSLOT_STATE_DIR", "value": "/dev/shm/gpuslot"});
    let values = json!({"config": {"default": "misspelt"}, "plugin": {"env": [new_state], "maxUnavailable": null}});
    helm("upgrade", &values).ok();
    let first = until("a node without a config", nodes_without_config, |nodes| !nodes.is_empty());

    // A ready plugin would be seen by then, since the probe comes every 5 s.
    let labs_values = std::env::var("LAB_VALUES").unwrap();
    let line = format!("upgrade gpuslot charts/gpuslot -n gpuslot -f {labs_values} -f - --wait --timeout 12s");
    words_with_input("helm", &line, &values).fails_with("deadline");
    let mut unready = pods_of("plugin");
    unready.retain(|pod| pod["status"]["containerStatuses"][0]["ready"] != true);
    assert_eq!(Vec::from_iter(unready.iter().map(|pod| &pod["spec"]["nodeName"])), [&first[0]]);
    assert_eq!(nodes_without_config(), first);
}
