//! When a GPU is taken out, closed and brought back.

use super::node::*;
use crate::api::gpu_node::State::{Cordoned, Free, Unhealthy, Unknown};
use crate::api::gpu_node::{Cordon, GpuNodeSpec, Phase};
use crate::gpu::{Fabric, Failure, NvmlEvent, Readings};
use crate::node::{Input, NodeRequests, SavedState, status};

fn closed(node: &TestNode) -> Vec<u32> {
    node.state.watch_config().faulty.into_iter().collect()
}

/// The driver is loaded again, and the closed GPU 0 is then found well.
fn reload_driver(node: &mut TestNode, epoch: &str) {
    node.epoch = epoch.into();
    node.survey();
    node.look_at(0);
    node.survey();
}

fn clearing(uuid: &str, since: &str) -> Input {
    Input::Spec(GpuNodeSpec { clear_faults: [(uuid.into(), since.into())].into(), ..GpuNodeSpec::default() })
}

#[test]
fn a_fatal_xid_takes_out_and_closes_its_own_gpu_and_a_harmless_one_is_only_counted() {
    let mut node = TestNode::serving(h100s(2), &[]);
    node.raise("GPU-0", 13, None);
    node.raise("GPU-1", 79, None);
    assert_eq!((node.states(), closed(&node)), (vec![Free, Unhealthy], vec![1]));
    assert_eq!(node.reason(1), "Xid 79 (fell off the bus)");
    assert_eq!(node.state.figures().xid_counts["GPU-0"], [(13, 1)].into());
}

#[test]
fn a_fault_of_one_slice_leaves_the_others_offered_and_the_gpu_open() {
    let mut gpus = h100s(1);
    slice(&mut gpus[0], &["1g.10gb", "1g.10gb"]);
    let mut node = TestNode::serving(gpus, &["--mig-strategy=mixed"]);
    node.raise("GPU-0", 48, Some(1));
    assert_eq!((node.states(), closed(&node)), (vec![Free, Unhealthy], vec![]));
    node.raise("GPU-0", 79, None);
    assert_eq!((node.states(), closed(&node)), (vec![Unhealthy, Unhealthy], vec![0]));
}

#[test]
fn time_alone_ends_no_fault_and_a_second_fault_also_waits_out_its_time() {
    let mut node = TestNode::serving(h100s(1), &["--fault-backoff=10m"]);
    node.raise("GPU-0", 48, None);
    node.wait(3600);
    node.look_at(0);
    assert_eq!(node.states(), [Unhealthy]);
    reload_driver(&mut node, "second");
    assert_eq!(node.states(), [Free]);

    node.raise("GPU-0", 48, None);
    reload_driver(&mut node, "third");
    node.wait(599);
    assert_eq!(node.states(), [Unhealthy]);
    node.wait(1);
    assert_eq!(node.states(), [Free]);
}

#[test]
fn a_fault_outlives_a_restart_by_way_of_the_file() {
    let mut before = TestNode::serving(h100s(2), &[]);
    before.raise("GPU-1", 79, None);
    let saved = SavedState::from_json(&before.state.saved().to_json()).unwrap();
    let mut after = TestNode::starting(h100s(2), &[], saved);
    assert_eq!(closed(&after), [1], "it is never opened");
    after.start();
    assert_eq!(after.states(), [Free, Unhealthy]);
}

#[test]
fn only_the_fault_that_the_administrator_saw_is_cleared_and_the_gpu_is_checked_first() {
    let mut node = TestNode::serving(h100s(1), &[]);
    node.wait(60);
    node.raise("GPU-0", 79, None);
    node.survey();
    node.apply(clearing("GPU-0", "1970-01-01T00:00:00Z"));
    assert_eq!(node.states(), [Unhealthy]);
    node.apply(clearing("GPU-0", "1970-01-01T00:01:00Z"));
    assert_eq!(node.states(), [Unknown]);
    node.survey();
    assert_eq!(node.states(), [Free]);
}

#[test]
fn a_gpu_that_has_left_the_bus_stays_listed_until_its_fault_is_cleared() {
    let mut node = TestNode::serving(h100s(2), &[]);
    node.gpus.pop();
    node.survey();
    assert_eq!((node.states(), node.reason(1)), (vec![Free, Unhealthy], "it does not answer".into()));
    node.apply(clearing("GPU-1", "1970-01-01T00:00:00Z"));
    assert_eq!(node.states(), [Free]);
}

#[test]
fn a_gpu_that_is_dead_at_boot_is_reported_and_keeps_its_place_in_the_numbering() {
    let mut node = TestNode::starting(h100s(2), &[], SavedState::default());
    node.apply(Input::NoApiServer);
    node.apply(config("", ""));
    node.apply(Input::RunFolder(None));
    node.survey_without(&[0]);
    assert_eq!(node.problems(), ["GpuUnreadable"]);
    assert_eq!(node.snapshot().devices[0].index().to_string(), "1");
}

#[test]
fn a_driver_that_goes_withdraws_every_gpu_and_blames_none() {
    let mut node = TestNode::serving(h100s(2), &[]);
    node.apply(Input::Nvml(NvmlEvent::Absent("it is not loaded".into())));
    assert_eq!((node.snapshot().phase, node.problems()), (Phase::WaitingForDriver, vec!["NoDriver"]));
    assert_eq!((node.states(), closed(&node)), (vec![Unknown, Unknown], vec![]));
    node.survey();
    assert_eq!(node.states(), [Free, Free]);
}

#[test]
fn a_gpu_is_out_for_as_long_as_nvml_hangs_on_it_or_its_fabric_is_not_ready() {
    let mut node = TestNode::serving(h100s(2), &[]);
    node.apply(Input::Nvml(NvmlEvent::Stuck([(0, Failure::Hung)].into())));
    node.poll("GPU-1", Readings { fabric: Fabric::Joining, ..Readings::default() });
    assert_eq!(node.reason(0), "an NVML call has hung, so it cannot be watched");
    assert_eq!(node.reason(1), "it has not joined its NVSwitch fabric yet, so CUDA cannot start");
    node.apply(Input::Nvml(NvmlEvent::Stuck(Default::default())));
    node.survey();
    assert_eq!(node.states(), [Free, Free]);
}

#[test]
fn a_cordon_closes_one_gpu_and_the_operators_pause_the_whole_driver() {
    let mut node = TestNode::serving(h100s(2), &["--node-name=a"]);
    let cordon = Cordon { reason: "fan".into(), by: Some("ada".into()), since: Some("2026-01-02T03:04:05Z".into()) };
    let cordons = [("GPU-1".into(), cordon.clone())].into();
    node.apply(Input::Spec(GpuNodeSpec { cordons, ..GpuNodeSpec::default() }));
    assert_eq!((node.states(), node.state.watch_config().cordoned), (vec![Free, Cordoned], [1].into()));
    let reported = status::gpu_node(&node.snapshot()).gpus.remove(1);
    assert_eq!((reported.cordoned_by, reported.cordoned_since), (cordon.by, cordon.since));
    let condition = status::condition(&node.snapshot()).unwrap();
    assert_eq!(condition.status, "False", "a cordon is no fault");
    assert_eq!(condition.message, "GPU 1 (GPU-1) is cordoned: fan. Run `gpuslot uncordon a GPU-1` when it is ready");

    node.apply(Input::Node(NodeRequests {
        pause: Some("client=paused-for-upgrade".into()),
        ..NodeRequests::default()
    }));
    assert_eq!((node.states(), node.state.watch_config().release), (vec![Cordoned, Cordoned], true));
}
