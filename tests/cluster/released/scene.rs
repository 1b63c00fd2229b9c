//! A cluster in use, on which either version has something in each of its stores.
//!
//! | Node | GPUs |
//! |---|---|
//! | `h100` | One held by a pod, one with a fault, one cordoned and one free. A pod waits for two |
//! | `a100` | One held by a Job, and three free |
//! | `spare` | One shared and held, and one cut into two slices, of which a stray process uses one |

use nvml_sim::Process;
use serde_json::{Value, json};

use super::version::Version;
use crate::lab::*;
use crate::objects::*;
use crate::wait::until_eq;

pub const NODES: [Node; 3] = [Node::H100, Node::A100, Node::SPARE];
/// What gpuslot is installed with, beside the lab's values.
pub const VALUES: &str = "tests/released/values.yaml";
/// The `maxCount` in those values.
pub const MAX_COUNT: u32 = 2;
pub const CORDON_REASON: &str = "fan-rattles";
const SHARED: &str = "nvidia.com/gpu.shared";

pub fn set(lab: &mut Lab, version: &Version) {
    for node in NODES {
        lab.afterwards(move || node.heal());
    }
    slice_and_share(lab);

    lab.start(&from_nextflow(annotated("running", "h100")));
    take_two_out(Node::H100, version);
    // It would start if the fault or the cordon were forgotten for a moment.
    lab.create(&annotated("waiting", "h100:2"));
    lab.await_unschedulable("waiting");

    lab.send("apply", &job()).ok();
    lab.inside("job/align");
    until_eq(|| count(Node::A100, "allocated"), 1);
}

/// As Nextflow writes it, with a resource that no node has. The webhook must replace that each time it is applied.
pub fn job() -> Value {
    let pod = from_nextflow(pod("align"));
    job_of(&pod.with("/spec/containers/0/resources", json!({"requests": {"small.com/gpu": 1}})))
}

pub fn count(node: Node, state: &str) -> usize {
    node.states().iter().filter(|one| *one == state).count()
}

/// Of a node with four GPUs and one in use, gives one a fault and cordons another.
pub fn take_two_out(node: Node, version: &Version) {
    until_eq(|| count(node, "free"), 3);
    let states = node.states();
    let free: Vec<_> = (0..states.len()).filter(|index| states[*index] == "free").collect();
    node.raise(free[0], 79);
    version.gpuslot(&format!("cordon {} {} --reason {CORDON_REASON}", node.0, free[1])).ok();
    until_eq(|| ["unhealthy", "cordoned"].map(|state| count(node, state)), [1, 1]);
    node.await_withdrawal_to(2);
}

fn slice_and_share(lab: &mut Lab) {
    let node = Node::SPARE;
    let mut machine = node.machine();
    machine.gpus[1].slice(&[3, 3]);
    let containerd = node.shell("pgrep -ox containerd").ok().parse().unwrap();
    machine.gpus[1].processes.push(Process { gpu_instance: Some(1), ..Process::compute(containerd, 100) });
    machine.furnish(&node.root(), true).unwrap();
    node.change(|whole| *whole = machine);
    // Kubelet would take up to a minute to show a running plugin a config that has just been added.
    node.restart_plugin();
    node.use_config(lab, "sliced-and-shared");
    lab.start(&limited("sharing", SHARED, 1, node.0));
    until_eq(|| node.states(), ["allocated", "occupied", "free"]);
}
