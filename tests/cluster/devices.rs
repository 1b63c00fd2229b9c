//! MIG, time-slicing and CDI, each chosen by a node's label.

use nvml_sim::Process;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

const SMALL: &str = "nvidia.com/mig-1g.10gb";
const SHARED: &str = "nvidia.com/gpu.shared";

/// Cuts GPU 0 of the spare node into two small slices and a large one.
pub fn slice_spare(lab: &mut Lab) {
    let node = Node::SPARE;
    lab.afterwards(move || node.heal());
    let mut machine = node.machine();
    machine.gpus[0].slice(&[1, 1, 3]);
    machine.furnish(&node.root(), true).unwrap();
    node.change(|whole| *whole = machine);
    node.use_config(lab, "mig");
    if in_dra_mode() {
        until_eq(|| node.offered(), 4);
    } else {
        until_eq(|| [SMALL, GPU].map(|resource| node.allocatable(resource)), ["2", "1"]);
    }
    until_eq(|| lab.dry_run(&annotated("probe", "1g.10gb")).code, Some(0));
}

#[test]
fn a_profile_gets_a_slice_and_a_model_never_does() {
    let node = Node::SPARE;
    let mut lab = Lab::using(&[node]);
    slice_spare(&mut lab);
    let machine = node.machine();
    let slices = machine.gpus[0].mig.as_ref().unwrap();
    let large = lab.start(&annotated("large", "3g.40gb"));
    assert_eq!(large.uuids(), [slices[2].uuid.clone()]);
    let capabilities = "/dev/nvidia-caps/nvidia-cap165 /dev/nvidia-caps/nvidia-cap166";
    let files = format!("{capabilities} /dev/nvidia-uvm /dev/nvidia-uvm-tools /dev/nvidia1 /dev/nvidiactl");
    assert_eq!(large.get("files").unwrap(), files);
    assert_eq!(large.get("CUDA_VISIBLE_DEVICES"), None);
    assert_eq!(lab.start(&annotated("whole", "a100-80gb")).uuids(), [machine.gpus[1].uuid.clone()]);
    lab.dry_run(&annotated("two", "a100-80gb:2")).fails_with("the most on one node is 1");

    node.change(|machine| machine.xids.push(nvml_sim::Xid { gpu: 0, code: 48, gpu_instance: Some(1) }));
    until_eq(|| node.states(), ["unhealthy", "free", "allocated", "allocated"]);
    let table = gpuslot("status spare").ok();
    assert!(table.contains("0:2  NVIDIA A100 80GB PCIe 3g.40gb") && table.contains("1g.10gb  1 of 2"), "{table}");
    assert_eq!(lab.start(&annotated("small", "1g.10gb")).uuids(), [slices[1].uuid.clone()]);
    assert_eq!(node.object()["metadata"]["labels"][format!("{SMALL}.count")], "2");
}

#[test]
fn a_node_shares_one_gpu_and_keeps_the_other_whole() {
    let node = Node::L40S;
    let mut lab = Lab::using(&[node]);
    let plugin_uid = node.plugin()["metadata"]["uid"].clone();
    let gpus = node.machine().gpus;
    lab.afterwards(move || node.heal());
    node.use_config(&mut lab, "shared");
    until_eq(|| [SHARED, GPU].map(|resource| node.allocatable(resource)), ["3", "1"]);
    until_eq(|| lab.dry_run(&annotated("probe", "l40s, shared: true")).code, Some(0));
    for (name, request) in [("one", "l40s, shared: true"), ("two", "l40s:2, shared: true")] {
        let inside = lab.start(&annotated(name, request));
        assert_eq!(inside.uuids(), [gpus[0].uuid.clone()]);
        assert_eq!(inside.get("CUDA_VISIBLE_DEVICES"), Some("0"));
    }
    // The free GPU's process comes no sooner, so by then the shared one's has been judged too.
    node.change(|machine| {
        for gpu in &mut machine.gpus {
            gpu.processes.push(Process::compute(1, 10));
        }
    });
    until_eq(|| node.states(), ["allocated", "occupied"]);
    assert!(gpuslot("status l40s").ok().contains("0 of 3 time-sliced replicas free"));
    node.await_withdrawal_to(0);
    node.change(|machine| machine.gpus[1].processes.clear());
    assert_eq!(lab.start(&annotated("whole", "l40s")).uuids(), [gpus[1].uuid.clone()]);

    node.use_config(&mut lab, "misspelt");
    await_finding("l40s: there is no config named \"misspelt\"");
    assert_eq!(node.allocatable(SHARED), "3");
    node.crash_plugin();
    until_eq(|| [SHARED, GPU].map(|resource| node.healthy_in_kubelet(resource).len()), [3, 1]);
    assert_eq!(node.plugin()["metadata"]["uid"], plugin_uid, "the plugin was restarted");
}

#[test]
fn containerd_resolves_the_names_of_the_toolkits_spec_by_field_and_by_annotation() {
    let node = Node::A100;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || drop(node.shell("rm /etc/cdi/nvidia.json")));
    let spec = node.machine().cdi_spec().replace("NVIDIA_VISIBLE_DEVICES=void", "FROM_THE_TOOLKIT=yes");
    node.write("etc/cdi/nvidia.json", &spec);
    for config in ["cdi-cri", "cdi-annotations"] {
        node.use_config(&mut lab, config);
        let log_since_loading = || {
            let log = node.plugin_log();
            log.split(&format!("/config/{config}")).nth(1).unwrap_or_default().to_owned()
        };
        until_contains(log_since_loading, "route=ToolkitSpec");
        let inside = lab.start(&limited(config, GPU, 2, "a100"));
        assert_eq!(inside.get("FROM_THE_TOOLKIT"), Some("yes"));
        assert_eq!(inside.get("NVIDIA_VISIBLE_DEVICES"), None);
    }
}

#[test]
fn envvar_on_a_node_without_the_toolkit_offers_no_gpu_and_says_why() {
    let node = Node::A100;
    let mut lab = Lab::using(&[node]);
    node.use_config(&mut lab, "envvar");
    until_eq(|| node.allocatable(GPU), "0");
    let cause =
        "deviceListStrategy leaves the driver's libraries to NVIDIA's container runtime, which is not on the node";
    assert!(await_finding(&format!("a100: {cause}")).contains("Set deviceListStrategy to auto"));
    until_contains(|| node.describe(), "NoContainerToolkit");
}
