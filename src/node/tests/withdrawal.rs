//! The order in which the scheduler and kubelet hear of fewer GPUs.

use serde_json::{Value, json};

use super::node::*;
use crate::api::gpu_node::{Cordon, GpuNodeSpec};
use crate::node::events::EventRecorder;
use crate::node::labels::Labelling;
use crate::node::{Allocations, Input, OtherPlugin, Problem, Registration};

const BOTH: [&str; 2] = ["GPU-0", "GPU-1"];
const RENAMED: &str = "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 2}]}}";

/// Two GPUs, of which the scheduler has long known.
fn counted_on() -> TestNode {
    let mut node = TestNode::serving(h100s(2), &[]);
    show(&mut node, 2);
    node.wait(60);
    node
}

fn show(node: &mut TestNode, allocatable: u32) {
    let object = json!({"status": {"allocatable": {GPU: allocatable}}});
    node.apply(Input::Shown(serde_json::from_value(object).unwrap()));
}

fn cordon(uuid: &str) -> Input {
    Input::Spec(GpuNodeSpec { cordons: [(uuid.into(), Cordon::default())].into(), ..GpuNodeSpec::default() })
}

fn counts(node: &TestNode) -> Value {
    json!(node.state.counts())
}

#[test]
fn kubelet_hears_of_a_cordon_a_second_after_the_scheduler() {
    let mut node = counted_on();
    node.apply(cordon("GPU-0"));
    assert_eq!(counts(&node), json!({GPU: 1}));
    node.wait(2);
    show(&mut node, 1);
    assert_eq!(node.offered(GPU), BOTH);
    node.wait(1);
    assert_eq!(node.offered(GPU), ["GPU-1"]);
}

#[test]
fn a_gpu_that_is_going_is_the_last_choice_and_is_still_granted() {
    let mut node = counted_on();
    node.apply(cordon("GPU-0"));
    // The plugin closes it at once.
    node.survey();
    let listing = node.snapshot().listing;
    let offer = listing.offer(&resource(GPU));
    assert_eq!(offer.prefer(&ids(&BOTH), &[], 1), ids(&["GPU-1"]));
    assert!(offer.grant(&ids(&["GPU-0"])).is_ok());
}

#[test]
fn the_wait_begins_anew_when_kubelet_puts_its_count_back() {
    let mut node = counted_on();
    node.apply(cordon("GPU-0"));
    show(&mut node, 1);
    show(&mut node, 2);
    node.wait(1);
    show(&mut node, 1);
    assert_eq!(node.offered(GPU), BOTH);
    node.wait(1);
    assert_eq!(node.offered(GPU), ["GPU-1"]);
}

#[test]
fn a_pod_that_is_on_its_way_is_waited_for() {
    let mut node = counted_on();
    node.apply(Input::Allocations(Allocations { is_admitting: true, ..settled() }));
    node.apply(cordon("GPU-0"));
    show(&mut node, 1);
    node.wait(2);
    assert_eq!(node.offered(GPU), BOTH);
    node.hold(Vec::new());
    assert_eq!(node.offered(GPU), ["GPU-1"]);
}

#[test]
fn a_scheduler_that_cannot_be_told_is_waited_for_six_seconds() {
    let mut node = counted_on();
    node.apply(cordon("GPU-0"));
    node.wait(5);
    assert_eq!(node.offered(GPU), BOTH);
    node.wait(1);
    assert_eq!(node.offered(GPU), ["GPU-1"]);
}

#[test]
fn a_faulty_gpu_is_refused_at_once_and_kubelet_hears_of_it_as_soon_as_the_scheduler_has() {
    let mut node = counted_on();
    node.apply(cordon("GPU-1"));
    node.raise("GPU-0", 79, None);
    let listing = node.snapshot().listing;
    let offer = listing.offer(&resource(GPU));
    assert_eq!((node.offered(GPU).len(), counts(&node), listing.has_failing()), (2, json!({GPU: 0}), true));
    assert!(offer.grant(&ids(&["GPU-0"])).is_err());
    assert_eq!(offer.prefer(&ids(&BOTH), &[], 1), ids(&["GPU-1"]));

    show(&mut node, 0);
    assert_eq!((node.offered(GPU), node.snapshot().listing.has_failing()), (vec!["GPU-1".into()], false));
    show(&mut node, 2);
    assert_eq!(node.offered(GPU), ["GPU-1"]);
}

#[test]
fn kubelet_hears_of_a_fault_after_a_second_if_the_scheduler_cannot_be_told() {
    let mut node = counted_on();
    node.raise("GPU-0", 79, None);
    for _ in 0..2 {
        node.wait(1);
        assert_eq!((node.offered(GPU), node.state.is_withdrawing()), (vec!["GPU-1".into()], false));
    }
}

#[test]
fn a_cordon_that_is_taken_back_never_reaches_kubelet() {
    let mut node = counted_on();
    node.apply(cordon("GPU-0"));
    node.apply(Input::Spec(GpuNodeSpec::default()));
    assert_eq!((node.state.is_withdrawing(), counts(&node)), (false, json!({GPU: 2})));
}

#[test]
fn ids_change_only_once_no_pod_is_sent_and_every_holder_is_known() {
    let mut node = counted_on();
    node.apply(config("", HALVES));
    assert_eq!((counts(&node), node.snapshot().labelling), (json!({GPU: 0}), Labelling::Keep));
    show(&mut node, 0);
    node.apply(Input::Allocations(Allocations { is_complete: false, ..settled() }));
    node.wait(2);
    assert_eq!(node.offered(GPU), BOTH);
    node.hold(vec![allocation("last", "GPU-0")]);
    node.wait(1);
    assert_eq!(node.offered(GPU), ["GPU-1::0", "GPU-1::1"]);
}

#[test]
fn a_report_that_crosses_our_word_to_kubelet_makes_the_gpus_healthy_again_for_the_pods_that_it_brings() {
    let mut node = counted_on();
    node.apply(config("", RENAMED));
    show(&mut node, 0);
    node.wait(1);
    assert_eq!(node.offered(GPU).len(), 0);
    show(&mut node, 2);
    assert_eq!((node.offered(GPU).len(), counts(&node)), (2, json!({GPU: 0})));
    show(&mut node, 0);
    node.wait(1);
    assert_eq!((node.offered(GPU).len(), counts(&node)), (0, json!({GPU: 0})));
    node.wait(1);
    assert_eq!(counts(&node), json!({"nvidia.com/gpu.shared": 4}));
}

#[test]
fn only_a_report_that_comes_after_our_word_to_kubelet_gets_an_event() {
    let mut node = counted_on();
    let mut recorder = EventRecorder::default();
    let mut reasons =
        |node: &TestNode| Vec::from_iter(recorder.record(&node.snapshot()).iter().map(|event| event.reason));
    node.apply(cordon("GPU-0"));
    show(&mut node, 1);
    show(&mut node, 2);
    assert_eq!(reasons(&node), ["GPUCordoned"]);

    show(&mut node, 1);
    node.wait(1);
    show(&mut node, 2);
    assert_eq!(reasons(&node), ["LateKubeletReport"]);
    node.wait(1);
    assert_eq!(reasons(&node), [""; 0]);
}

#[test]
fn settings_that_cannot_serve_a_task_leave_the_last_pods_to_the_old_ones() {
    let mut node = counted_on();
    let before = node.snapshot().listing.container_config;
    node.deliver(|delivery| delivery.obstacle = Some(Problem::NoCdi));
    assert_eq!((counts(&node), node.snapshot().listing.container_config), (json!({GPU: 0}), before));
    assert_eq!(node.offered(GPU), BOTH);
}

#[test]
fn a_plugin_that_leaves_withdraws_every_gpu_in_the_same_way() {
    let mut node = counted_on();
    node.apply(Input::Leaving);
    assert_eq!((counts(&node), node.offered(GPU).len()), (json!({GPU: 0}), 2));
    show(&mut node, 0);
    node.wait(1);
    assert_eq!((node.state.is_withdrawing(), node.offered(GPU).len()), (true, 0));
    node.wait(1);
    assert!(!node.state.is_withdrawing());
}

#[test]
fn another_plugins_count_is_never_lowered() {
    let other = Registration::StoodDown(OtherPlugin::Resource(resource(GPU)));
    for registration in [other, Registration::Failed("no kubelet in that folder".into())] {
        let mut node = counted_on();
        node.apply(Input::Registration(registration));
        node.raise("GPU-1", 79, None);
        assert_eq!(counts(&node), json!({}));
    }
}

#[test]
fn a_name_that_the_other_plugin_does_not_serve_is_withdrawn() {
    let mut node = TestNode::serving(h100s(3), &["--gpu-resource=gpuslot.io/own=2"]);
    node.apply(config(
        "",
        "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 2, devices: 1}]}}",
    ));
    let mut counts_beside = |sockets: &[&str]| {
        let other = OtherPlugin::Sockets(sockets.iter().map(ToString::to_string).collect());
        node.apply(Input::Registration(Registration::StoodDown(other)));
        counts(&node)
    };
    assert_eq!(counts_beside(&["nvidia-gpu.sock"]), json!({"gpuslot.io/own": 0, "nvidia.com/gpu.shared": 0}));
    assert_eq!(counts_beside(&["nvidia-gpu.shared.sock", "nvidia-gpu.sock"]), json!({"gpuslot.io/own": 0}));
    assert_eq!(counts_beside(&["gpuslot-another.sock"]), json!({}));
}

#[test]
fn a_cordon_does_not_hide_a_fault() {
    let mut node = counted_on();
    node.apply(cordon("GPU-0"));
    node.raise("GPU-0", 79, None);
    show(&mut node, 1);
    assert_eq!(node.offered(GPU), ["GPU-1"]);
    node.wait(60);
    assert!(node.snapshot().listing.offer(&resource(GPU)).grant(&ids(&["GPU-0"])).is_err());
}

#[test]
fn a_second_withdrawal_gets_a_wait_of_its_own() {
    let mut node = counted_on();
    node.apply(cordon("GPU-0"));
    node.wait(5);
    node.apply(Input::Leaving);
    node.wait(5);
    assert_eq!(node.offered(GPU), BOTH);
}
