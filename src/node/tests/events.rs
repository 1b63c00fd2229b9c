//! What people are told, and that they are told it once.

use super::node::*;
use crate::gpu::NvmlEvent;
use crate::node::events::EventRecorder;
use crate::node::{Input, Problem, status};

/// Each as `<reason> to <pod>`, or to the node.
fn told(recorder: &mut EventRecorder, node: &TestNode) -> Vec<String> {
    let mut lines = Vec::new();
    for event in recorder.record(&node.snapshot()) {
        let whom = event.pod.map_or("the node".into(), |pod| pod.name);
        lines.push(format!("{} to {whom}", event.reason));
    }
    lines
}

#[test]
fn a_fault_is_told_once_to_the_node_and_its_holder_and_its_end_to_the_node() {
    let mut recorder = EventRecorder::default();
    let mut node = TestNode::serving(h100s(2), &[]);
    node.hold(vec![allocation("hit", "GPU-0"), allocation("spared", "GPU-1")]);
    assert!(told(&mut recorder, &node).is_empty());
    node.survey_without(&[0]);
    assert_eq!(told(&mut recorder, &node), ["GPUUnhealthy to the node", "GPUUnhealthy to hit"]);
    assert!(told(&mut recorder, &node).is_empty());

    node.look_at(0);
    assert!(told(&mut recorder, &node).is_empty(), "it is not watched yet");
    node.survey();
    assert_eq!(told(&mut recorder, &node), ["GPUAvailable to the node"]);
}

#[test]
fn a_problem_is_told_once_however_often_it_is_seen() {
    let mut recorder = EventRecorder::default();
    let mut node = TestNode::serving(h100s(1), &[]);
    for expected in [vec!["NoDriver to the node"], vec![]] {
        node.apply(Input::Nvml(NvmlEvent::Absent("it is not loaded".into())));
        assert_eq!(told(&mut recorder, &node), expected);
    }
}

#[test]
fn the_condition_is_true_for_a_fault_false_for_a_warning_and_absent_without_gpus() {
    let mut node = TestNode::serving(h100s(1), &[]);
    let condition =
        |node: &TestNode| status::condition(&node.snapshot()).map(|it| format!("{} {}", it.status, it.reason));
    node.deliver(|delivery| delivery.warnings.push(Problem::NvidiaRuntimeNotDefault));
    assert_eq!(condition(&node).unwrap(), "False GPUsHealthy");
    node.raise("GPU-0", 79, None);
    assert_eq!(condition(&node).unwrap(), "True GPUUnhealthy");
    assert_eq!(condition(&TestNode::serving(Vec::new(), &[])), None);
}
