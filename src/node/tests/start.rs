//! What the plugin waits for before it opens the driver or offers a GPU.

use std::path::PathBuf;

use super::node::*;
use crate::api::gpu_node::Phase;
use crate::gpu::NvmlEvent;
use crate::node::state::MustExit;
use crate::node::{HostRead, Input, NodeRequests, Registration, SavedState};

const FROM_FOLDER: [&str; 2] = ["--config-dir=/configs", "--node-name=a"];

fn node_chooses(label: &str) -> Input {
    Input::Node(NodeRequests { config_label: label.into(), ..NodeRequests::default() })
}

fn remembering(label: &str) -> SavedState {
    SavedState { config_label: Some(label.into()), ..SavedState::default() }
}

fn driver_root(node: &TestNode) -> Option<PathBuf> {
    node.state.watch_config().driver_root.map(|root| root.on_host)
}

#[test]
fn nvml_starts_with_the_config_that_the_node_chooses_and_not_the_remembered_one() {
    let mut node = TestNode::starting(h100s(1), &FROM_FOLDER, remembering("old"));
    node.apply(config("old", "flags: {nvidiaDriverRoot: /old}"));
    assert_eq!(driver_root(&node), None);
    node.apply(node_chooses("new"));
    assert_eq!((driver_root(&node), node.state.config_label()), (None, Some("new".into())));
    node.apply(config("new", "flags: {nvidiaDriverRoot: /new}"));
    assert_eq!(driver_root(&node), Some("/new".into()));

    node.apply(node_chooses("newer"));
    assert_eq!(driver_root(&node), Some("/new".into()), "NVML is not stopped while the next config is read");
}

#[test]
fn without_its_node_it_starts_from_the_remembered_config_after_three_seconds() {
    let mut node = TestNode::starting(h100s(1), &FROM_FOLDER, remembering("old"));
    node.apply(config("old", "flags: {nvidiaDriverRoot: /old}"));
    node.wait(2);
    assert_eq!(driver_root(&node), None);
    node.wait(1);
    assert_eq!(driver_root(&node), Some("/old".into()));
}

#[test]
fn no_config_is_guessed_for_a_node_that_was_never_seen() {
    let mut node = TestNode::starting(h100s(1), &FROM_FOLDER, SavedState::default());
    node.wait(3600);
    assert_eq!((node.state.config_label(), driver_root(&node), node.snapshot().phase), (None, None, Phase::Starting));
}

#[test]
fn fail_on_init_error_in_the_chosen_config_ends_the_plugin() {
    let mut node = TestNode::starting(h100s(1), &FROM_FOLDER, SavedState::default());
    node.apply(node_chooses("strict"));
    node.apply(config("strict", "flags: {failOnInitError: true}"));
    let outcome = node.state.apply(Input::Nvml(NvmlEvent::Absent("no driver".into())), node.now);
    assert_eq!(outcome, Err(MustExit::InitError("no driver".into())));
}

#[test]
fn a_bad_lone_file_ends_the_plugin_and_a_bad_file_in_a_folder_is_reported() {
    let mut lone = TestNode::starting(h100s(1), &["--config-file=/config"], SavedState::default());
    let outcome = lone.state.apply(config("", "version: v2"), lone.now);
    assert_eq!(outcome, Err(MustExit::BadConfigFile("cannot use /config: version: only v1 is known".into())));

    let mut node = TestNode::starting(h100s(1), &FROM_FOLDER, SavedState::default());
    node.apply(node_chooses("bad"));
    node.apply(config("bad", "version: v2"));
    node.apply(Input::RunFolder(None));
    node.survey();
    assert_eq!((node.problems(), node.offered(GPU)), (vec!["BadConfig"], vec![]));
    assert!(!node.snapshot().is_ready);
}

#[test]
fn a_bad_config_does_not_keep_a_node_without_gpus_from_being_ready() {
    let mut node = TestNode::starting(Vec::new(), &FROM_FOLDER, SavedState::default());
    node.apply(node_chooses("bad"));
    node.apply(config("bad", "version: v2"));
    node.apply(Input::RunFolder(None));
    node.survey();
    assert!(node.snapshot().is_ready);
}

#[test]
fn the_last_good_config_outlives_a_restart() {
    let mut before = TestNode::serving(h100s(1), &[]);
    before.apply(config("", HALVES));
    before.apply(config("", "version: v2"));
    for flags in [&FROM_FOLDER[..], &["--config-file=/config"]] {
        let stored = SavedState::from_json(&before.state.saved().to_json()).unwrap();
        let mut node = TestNode::starting(h100s(1), flags, stored);
        node.apply(node_chooses(""));
        node.apply(config("", "version: v2"));
        node.apply(Input::RunFolder(None));
        node.survey();
        node.apply(Input::Registration(Registration::Registered));
        assert_eq!((node.offered(GPU).len(), node.problems()), (2, vec!["BadConfig"]));
        assert!(node.snapshot().is_ready);
    }
}

#[test]
fn a_bad_config_leaves_the_last_good_one_in_force() {
    let mut node = TestNode::serving(h100s(1), &[]);
    node.apply(config("", HALVES));
    node.apply(config("", "flags: {migStrategy: mixd}"));
    assert_eq!(node.offered(GPU), ["GPU-0::0", "GPU-0::1"]);
    assert!(node.snapshot().problems[0].remedy().ends_with("the last good settings stay in force"));
    node.apply(config("", ""));
    assert_eq!((node.problems(), node.offered(GPU)), (vec![], vec!["GPU-0".into()]));
}

#[test]
fn a_file_with_a_misplaced_key_or_too_many_replicas_serves_its_gpus_and_is_reported() {
    let mut node = TestNode::serving(h100s(1), &[]);
    node.apply(config("", &format!("flags: {{renameByDefault: true}}\n{HALVES}")));
    assert_eq!((node.offered(GPU).len(), node.problems()), (2, vec!["SettingIgnored"]));
    node.apply(config("", "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 100000}]}}"));
    assert_eq!((node.offered(GPU).len(), node.problems()), (1000, vec!["TooManyReplicas"]));
}

#[test]
fn nothing_is_listed_until_the_copy_of_the_launcher_has_ended_or_timed_out() {
    let mut node = TestNode::starting(h100s(1), &[], SavedState::default());
    node.apply(Input::NoApiServer);
    node.apply(config("", ""));
    node.survey();
    assert_eq!((node.snapshot().phase, node.states()), (Phase::Starting, vec![]));
    node.apply(Input::RunFolder(None));
    assert_eq!(node.offered(GPU), ["GPU-0"]);
    assert!(!node.snapshot().is_ready, "it has not registered yet");
}

#[test]
fn a_blocked_read_is_reported_and_takes_no_gpu_out() {
    let mut node = TestNode::serving(h100s(1), &[]);
    node.apply(Input::Blocked(HostRead::Config));
    assert_eq!((node.problems(), node.offered(GPU)), (vec!["ReadBlocked"], vec!["GPU-0".into()]));
    node.apply(Input::Unblocked(HostRead::Config));
    assert!(node.problems().is_empty());
}

#[test]
fn a_dra_driver_that_has_gone_is_given_five_minutes_to_return() {
    let mut node = TestNode::serving(h100s(1), &[]);
    node.apply(Input::DraDriver(false));
    assert_eq!(node.offered(GPU), ["GPU-0"]);
    node.apply(Input::DraDriver(true));
    node.apply(Input::DraDriver(false));
    node.wait(299);
    assert_eq!((node.problems(), node.offered(GPU)), (vec!["AnotherPlugin"], vec![]));
    node.wait(1);
    assert_eq!(node.offered(GPU), ["GPU-0"]);
}
