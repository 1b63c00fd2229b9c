//! What kubelet is offered, which devices it is told to prefer, and what a container gets.

use std::collections::BTreeMap;

use super::node::*;
use crate::node::{Allocation, Problem, Refusal};

fn resources(node: &TestNode) -> Vec<String> {
    node.snapshot().listing.resources().iter().map(ToString::to_string).collect()
}

fn prefer(node: &TestNode, free: &[&str], count: usize) -> Vec<String> {
    let chosen = node.snapshot().listing.offer(&resource(GPU)).prefer(&ids(free), &[], count);
    chosen.iter().map(ToString::to_string).collect()
}

fn variables(node: &TestNode, name: &str, chosen: &[&str]) -> Result<BTreeMap<String, String>, Refusal> {
    let grant = node.snapshot().listing.offer(&resource(name)).grant(&ids(chosen))?;
    Ok(grant.edits.variables().map(|(name, value)| (name.into(), value.into())).collect())
}

#[test]
fn each_gpu_has_one_name_and_an_excluded_one_none() {
    let mut gpus = h100s(4);
    gpus[1].model = Some("Tesla M10".into());
    slice(&mut gpus[2], &["1g.10gb", "1g.10gb+me"]);
    let node = TestNode::serving(
        gpus,
        &["--mig-strategy=mixed", "--gpu-resource=gpuslot.io/m10=m10", "--exclude-gpus= 13:00.0"],
    );
    assert_eq!(resources(&node), ["gpuslot.io/m10", GPU, "nvidia.com/mig-1g.10gb", "nvidia.com/mig-1g.10gb.me"]);
    assert_eq!((node.offered(GPU), node.offered("gpuslot.io/m10")), (vec!["GPU-0".into()], vec!["GPU-1".into()]));
    assert_eq!(node.offered("nvidia.com/mig-1g.10gb.me"), ["MIG-2-1"]);
    assert_eq!(node.reason(4), "excluded by the chart's excludeGpus");
}

#[test]
fn a_gpu_is_named_or_excluded_by_uuid_address_or_index_and_that_wins_over_its_type() {
    for second in ["gpu-1", "00000000:11:00.0", " 1"] {
        let named = format!("--gpu-resource=gpuslot.io/h100=h100,gpuslot.io/reserved={second}");
        let node = TestNode::serving(h100s(4), &[&named, "--exclude-gpus=3"]);
        assert_eq!(node.offered("gpuslot.io/reserved"), ["GPU-1"], "{second}");
        assert_eq!(node.offered("gpuslot.io/h100"), ["GPU-0", "GPU-2"]);
    }
}

#[test]
fn the_node_says_of_each_setting_that_names_gpus_whether_it_finds_one() {
    let flags = ["--gpu-resource=gpuslot.io/m10=m10", "--exclude-gpus=GPU-1,7"];
    let mut node = TestNode::serving(h100s(2), &flags);
    let rules = "[{name: gpu, replicas: 2, devices: [0, GPU-9]}, {name: gpus, replicas: 2}]";
    node.apply(config("", &format!("sharing: {{timeSlicing: {{resources: {rules}}}}}")));
    let expected = [
        ("excludeGpus: 7", false),
        ("excludeGpus: GPU-1", true),
        ("gpuResources, gpuslot.io/m10: m10", false),
        ("timeSlicing in the config config, nvidia.com/gpu", true),
        ("timeSlicing in the config config, nvidia.com/gpu: 0", true),
        ("timeSlicing in the config config, nvidia.com/gpu: GPU-9", false),
        ("timeSlicing in the config config, nvidia.com/gpus", false),
    ];
    assert_eq!(node.snapshot().matches, expected.map(|(setting, finds)| (setting.into(), finds)).into());
}

#[test]
fn a_card_in_mig_mode_is_not_offered_under_a_strategy_that_does_not_suit_it() {
    let mut gpus = h100s(2);
    slice(&mut gpus[0], &["3g.40gb"]);
    let none = TestNode::serving(gpus.clone(), &[]);
    assert_eq!((none.offered(GPU), none.problems()), (vec!["GPU-1".into()], vec!["MigModeUnused"]));
    let single = TestNode::serving(gpus, &["--mig-strategy=single"]);
    assert_eq!((resources(&single), single.problems()), (vec![], vec!["MigNotUniform"]));
}

#[test]
fn a_failed_mig_query_keeps_the_slices_and_withholds_them() {
    let mut gpus = h100s(1);
    slice(&mut gpus[0], &["1g.10gb"]);
    let mut node = TestNode::serving(gpus, &["--mig-strategy=mixed"]);
    node.gpus[0].slices = None;
    node.gpus[0].mig_error = Some("unknown error".into());
    node.survey();
    assert_eq!(resources(&node), ["nvidia.com/mig-1g.10gb"]);
    assert_eq!(node.reason(0), "NVML does not tell whether it is in MIG mode (unknown error)");
}

#[test]
fn a_gpu_is_offered_only_if_a_task_could_use_it() {
    let mut node = TestNode::serving(h100s(2), &[]);
    node.deliver(|delivery| delivery.missing_files = ["/dev/nvidia1".into()].into());
    assert_eq!((node.offered(GPU), node.reason(1)), (vec!["GPU-0".into()], "/dev/nvidia1 is missing".into()));
    node.deliver(|delivery| delivery.obstacle = Some(Problem::NoCdi));
    assert_eq!((node.offered(GPU), node.problems()), (vec![], vec!["NoCdi"]));
    node.deliver(|delivery| delivery.epoch = "earlier".into());
    assert_eq!((node.offered(GPU), node.reason(0)), (vec![], "not checked yet".into()));
}

#[test]
fn a_gpu_that_is_held_under_another_name_or_id_is_not_offered_again() {
    let mut node = TestNode::serving(h100s(3), &[]);
    let renamed = Allocation { resource: "gpuslot.io/h100".into(), ..allocation("b", "GPU-1::0") };
    node.hold(vec![allocation("a", "GPU-0"), renamed, allocation("c", "GPU-2::0")]);
    node.apply(config("", HALVES));
    assert_eq!(node.offered(GPU), ["GPU-2::0", "GPU-2::1"]);
    assert_eq!(node.reason(1), "held as gpuslot.io/h100 under earlier settings");
    node.hold(Vec::new());
    assert_eq!(node.offered(GPU).len(), 6);
}

/// Each ID, with a mark if kubelet is told that it is healthy.
fn entries(node: &TestNode, name: &str, is_readmitting: bool) -> Vec<String> {
    let entries = node.snapshot().listing.entries(&resource(name), is_readmitting);
    entries.iter().map(|entry| format!("{}{}", entry.id, if entry.is_healthy { " healthy" } else { "" })).collect()
}

#[test]
fn a_name_stays_registered_while_a_pod_holds_a_gpu_by_it() {
    let mut node = TestNode::serving(h100s(2), &["--gpu-resource=gpuslot.io/h100=h100"]);
    node.hold(vec![allocation("old", "GPU-1")]);
    assert_eq!(resources(&node), ["gpuslot.io/h100", GPU]);
    assert_eq!((entries(&node, GPU, false), node.state.counts()[GPU]), (vec!["GPU-1".into()], 0));
    assert_eq!(variables(&node, GPU, &["GPU-1"]), Err(Refusal::UnknownDevice("GPU-1".into())));
    node.hold(Vec::new());
    assert_eq!(resources(&node), ["gpuslot.io/h100"]);
}

#[test]
fn only_what_pods_hold_is_healthy_for_a_kubelet_that_admits_them_again() {
    let mut node = TestNode::serving(h100s(3), &["--exclude-gpus=GPU-2"]);
    node.apply(config("", HALVES));
    node.hold(vec![allocation("whole", "GPU-0"), allocation("half", "GPU-1::1"), allocation("excluded", "GPU-2")]);
    node.raise("GPU-1", 79, None);
    let expected = ["GPU-0::0", "GPU-0::1", "GPU-1::0", "GPU-1::1 healthy", "GPU-0 healthy", "GPU-2 healthy"];
    assert_eq!(entries(&node, GPU, true), expected);
    assert_eq!(entries(&node, GPU, false), expected.map(|entry| entry.trim_end_matches(" healthy")));
}

#[test]
fn the_name_under_which_another_plugin_serves_an_excluded_gpu_is_left_to_it() {
    let mut node = TestNode::serving(h100s(2), &["--exclude-gpus=GPU-1"]);
    node.hold(vec![Allocation { resource: "example.com/card".into(), ..allocation("theirs", "GPU-1") }]);
    assert_eq!(resources(&node), [GPU]);
}

#[test]
fn a_container_gets_its_gpus_in_pci_order_and_each_shared_gpu_once() {
    let mut node = TestNode::serving(h100s(3), &[]);
    let whole = variables(&node, GPU, &["GPU-2", "GPU-0"]).unwrap();
    assert_eq!([&whole["NVIDIA_VISIBLE_DEVICES"], &whole["CUDA_VISIBLE_DEVICES"]], ["GPU-0,GPU-2", "0,1"]);
    node.apply(config("", HALVES));
    let shared = variables(&node, GPU, &["GPU-1::1", "GPU-1::0"]).unwrap();
    assert_eq!([&shared["GPUSLOT_UUIDS"], &shared["GPUSLOT_COUNT"]], ["GPU-1", "1"]);
}

#[test]
fn indices_name_gpus_to_the_toolkit_only_while_it_counts_as_we_do() {
    let mut node = TestNode::serving(h100s(2), &["--device-id-strategy=index"]);
    assert_eq!(variables(&node, GPU, &["GPU-1"]).unwrap()["NVIDIA_VISIBLE_DEVICES"], "1");
    node.survey_without(&[0]);
    assert_eq!(variables(&node, GPU, &["GPU-1"]).unwrap()["NVIDIA_VISIBLE_DEVICES"], "GPU-1");
}

#[test]
fn an_allocation_is_refused_for_a_faulty_or_unknown_device() {
    let mut node = TestNode::serving(h100s(2), &[]);
    node.raise("GPU-1", 54, None);
    let withdrawn = Refusal::Withdrawn { uuid: "GPU-1".into(), cause: "Xid 54 (power cable)".into() };
    assert_eq!(variables(&node, GPU, &["GPU-0", "GPU-1"]), Err(withdrawn));
    assert_eq!(variables(&node, GPU, &["GPU-0::0"]), Err(Refusal::UnknownDevice("GPU-0::0".into())));
}

#[test]
fn a_linked_pair_is_preferred_and_a_faulty_gpu_is_the_last_choice() {
    let mut node = TestNode::serving(h100s(4), &[]);
    let free = ["GPU-1", "GPU-2", "GPU-3"];
    assert_eq!(prefer(&node, &free, 2), ["GPU-2", "GPU-3"]);
    assert_eq!(prefer(&node, &free, 1), ["GPU-1"], "the pair stays whole");
    node.raise("GPU-3", 79, None);
    assert_eq!(prefer(&node, &free, 2), ["GPU-1", "GPU-2"]);
}

#[test]
fn replicas_go_to_the_idlest_gpu_or_to_the_busiest() {
    let mut node = TestNode::serving(h100s(2), &[]);
    let free = ["GPU-0::1", "GPU-1::0", "GPU-1::1"];
    node.apply(config("", HALVES));
    assert_eq!(prefer(&node, &free, 1), ["GPU-1::1"]);
    node.apply(config("", &format!("{HALVES}\nflags: {{plugin: {{sharedDevicesAllocationPolicy: packed}}}}")));
    assert_eq!(prefer(&node, &free, 1), ["GPU-0::1"]);
}
