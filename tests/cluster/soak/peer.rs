//! NVIDIA's plugin in place of ours, in a DaemonSet, under those disturbances that it can meet.

use fastrand::Rng;
use serde_json::json;

use super::disturbance::{Disturbance, GPUS_PER_NODE, KUBELET, PROVING_TASKS, kill, raise_xid};
use super::queue::Queue;
use crate::lab::*;
use crate::objects::{GPU, IMAGE};
use crate::wait::until_eq;

pub const DISTURBANCES: [Disturbance; 4] =
    [Disturbance::Upgrade, Disturbance::Fault, Disturbance::Crash, Disturbance::KubeletRestart];
const DAEMON_SET: &str = "-n kube-system daemonset/peer";

/// The pod runs the build that `PEER` names in the node's own root, so that it needs no image.
pub fn install(lab: &mut Lab, nodes: [Node; 2]) {
    for node in nodes {
        node.remove_plugin(lab);
    }
    let container = json!({
        "name": "plugin", "image": IMAGE, "securityContext": {"privileged": true},
        "command": ["chroot", "/host", std::env::var("PEER").unwrap(), "--pass-device-specs"],
        "volumeMounts": [{"name": "host", "mountPath": "/host", "mountPropagation": "HostToContainer"}],
    });
    let spec = json!({
        "nodeSelector": {"lab.test/no-plugin": "true"}, "hostPID": true,
        "containers": [container], "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    });
    let labels = json!({"app": "peer"});
    let daemon_set = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "peer", "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    });
    lab.afterwards(|| drop(kubectl(&format!("delete {DAEMON_SET} --cascade=foreground")).ok()));
    words_with_input("kubectl", "create -f -", &daemon_set).ok();
    await_rollout();
}

fn await_rollout() {
    kubectl(&format!("rollout status {DAEMON_SET} --timeout 3m")).ok();
}

/// Only this brings a GPU back after a fault.
pub fn restart(node: Node) {
    kubectl(&format!("-n kube-system delete pods -l app=peer --field-selector spec.nodeName={}", node.0)).ok();
    await_rollout();
}

pub fn inflict(disturbance: Disturbance, queue: &Queue, node: Node, random: &mut Rng) {
    let gpu = random.usize(..GPUS_PER_NODE);
    match disturbance {
        Disturbance::Upgrade => {
            kubectl(&format!("rollout restart {DAEMON_SET}")).ok();
            await_rollout();
        }
        Disturbance::Fault => {
            raise_xid(queue, node, gpu);
            until_eq(|| node.allocatable(GPU), "3");
            queue.await_tasks(node, PROVING_TASKS);
        }
        Disturbance::Crash => kill(queue, node, gpu, &format!("^{}", std::env::var("PEER").unwrap())),
        Disturbance::KubeletRestart => kill(queue, node, gpu, KUBELET),
        other => panic!("NVIDIA's plugin has nothing like {other:?}"),
    }
}
