//! The plugin on this machine's real GPU. `real_nvml.rs` tries what it can of these checks on the stand-in kernel.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nvml_sim::Machine;
use serde_json::Value;

use crate::container::{Container, build_kernel_program, output_of};
use crate::node::*;
use crate::tasks::{has_ended, has_measured};
use crate::wait::{until_contains, until_eq};

fn node_on_this_machine() -> Node {
    let mut node = Node::new(Machine::default());
    node.variables.push(("GPUSLOT_HOST_ROOT", "/".into()));
    // No container runtime has this pod, so the libraries come as Allocate's own mounts.
    node.variables.push(("POD_NAME", "gpuslot-hardware-test".into()));
    node.variables.extend(std::env::var("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    node.start();
    node
}

fn a_free_gpu(node: &Node) -> String {
    let unhealthy = node.unhealthy(GPU);
    node.ids(GPU).into_iter().find(|id| !unhealthy.contains(id)).expect("no GPU is offered; the plugin's log says why")
}

/// `nvidia_smi` runs that program with these arguments, and returns what it printed.
pub fn assert_agrees_with_nvidia_smi(node: &Node, nvidia_smi: impl Fn(&[&str]) -> String) {
    let table = nvidia_smi(&["--query-gpu=uuid,index,name,memory.total", "--format=csv,noheader,nounits"]);
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line.split(", ").collect()).collect();
    assert_eq!(node.ids(GPU), Vec::from_iter(rows.iter().map(|row| row[0])), "{table}");
    let metrics = node.get("/metrics");
    for row in rows {
        let [uuid, index, name, mib] = row[..] else { panic!("{table}") };
        let bytes = mib.parse::<u64>().unwrap() << 20;
        let memory =
            format!(r#"gpuslot_gpu_memory_bytes{{uuid="{uuid}",index="{index}",model="{name}",profile=""}} {bytes}"#);
        assert!(metrics.contains(&memory), "{memory} is not in {metrics}");

        let details = nvidia_smi(&["--query", "--id", uuid]);
        let minor = details.lines().find(|line| line.contains("Minor Number")).and_then(|line| line.split(": ").nth(1));
        let grant = node.allocate(GPU, &[uuid.into()]).unwrap();
        assert_eq!(*files(&grant).last().unwrap(), format!("/dev/nvidia{}", minor.expect(&details)));
    }
}

#[test]
#[ignore = "needs a real GPU: make test-hardware"]
fn the_plugin_agrees_with_nvidia_smi() {
    let node = node_on_this_machine();
    assert_agrees_with_nvidia_smi(&node, |arguments| output_of(Command::new("nvidia-smi").args(arguments)));
}

#[test]
#[ignore = "needs a real GPU: make test-hardware"]
fn a_cuda_kernel_runs_with_only_what_allocate_hands_out() {
    let node = node_on_this_machine();
    let (uuid, program) = (a_free_gpu(&node), build_kernel_program(&node.path("")));
    let grant = node.allocate(GPU, std::slice::from_ref(&uuid)).unwrap();
    let container = Container { grant: &grant, program: &program, extra_variables: Vec::new() };
    assert_eq!(
        container.run(&[program.to_str().unwrap()]),
        format!("libcuda=loaded\ngpus=1\nuuid={uuid}\nresult=42\n")
    );
}

#[test]
#[ignore = "needs a real GPU: make test-hardware"]
fn a_stray_process_is_seen_and_its_gpu_comes_back() {
    let node = node_on_this_machine();
    let uuid = a_free_gpu(&node);
    let mut command = Command::new(build_kernel_program(&node.path("")));
    command.arg("stay").env("CUDA_VISIBLE_DEVICES", &uuid).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut stray = command.spawn().unwrap();
    let printed: Vec<_> = BufReader::new(stray.stdout.take().unwrap()).lines().take(4).map(Result::unwrap).collect();
    assert_eq!(printed.last().unwrap(), "result=42", "{printed:?}");

    until_eq(|| node.unhealthy(GPU).contains(&uuid), true);
    until_contains(|| node.log(), &format!("({uuid}) is occupied"));
    // This closes its input first.
    assert!(stray.wait().unwrap().success());
    until_eq(|| node.unhealthy(GPU).contains(&uuid), false);
}

#[test]
#[ignore = "needs a real GPU: make test-hardware"]
fn a_cuda_programs_record_has_what_it_allocated() {
    const ALLOCATED_MIB: u64 = 2048;
    /// What CUDA itself takes for a process differs by card and driver.
    const MAX_CONTEXT_MIB: u64 = 1024;
    let node = node_on_this_machine();
    let (uuid, program) = (a_free_gpu(&node), build_kernel_program(&node.path("")));
    let task = node.admit("load", &uuid);
    let mut command = Command::new(program);
    command.args(["load", &ALLOCATED_MIB.to_string()]).env("CUDA_VISIBLE_DEVICES", &uuid);
    let mut load = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let printed: Vec<_> = BufReader::new(load.stdout.take().unwrap()).lines().take(5).map(Result::unwrap).collect();
    assert_eq!(*printed.last().unwrap(), format!("allocated={ALLOCATED_MIB}"), "{printed:?}");

    // Its start is idle, and takes longer on some machines.
    let busy_and_measured = |record: &Value| {
        let measured = record["measuredSeconds"].as_f64().unwrap();
        (measured * record["meanUtilization"].as_f64().unwrap(), measured)
    };
    let (busy_before, before) = busy_and_measured(&node.await_record(&task, has_measured(1.0)));
    let (busy, measured) = busy_and_measured(&node.await_record(&task, has_measured(before + 20.0)));
    assert!(load.wait().unwrap().success());
    node.kubelet.pods.lock().unwrap().clear();
    let record = node.await_record(&task, has_ended);
    println!("{record}");
    assert!((busy - busy_before) / (measured - before) > 0.85, "{record}");
    let peak = record["peakMemoryMiB"].as_u64().unwrap();
    assert!((ALLOCATED_MIB..ALLOCATED_MIB + MAX_CONTEXT_MIB).contains(&peak), "{record}");
    // A card before Volta counts no energy.
    let watts = record["energyJoules"].as_f64().map(|joules| joules / record["gpuSeconds"].as_f64().unwrap());
    assert!(watts.is_none_or(|watts| (5.0..1500.0).contains(&watts)), "{record}");
}
