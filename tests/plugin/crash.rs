//! The parent, and a serving process that dies.

use rustix::process::Signal;
use serde_json::json;

use crate::api_server::ApiServer;
use crate::node::*;
use crate::wait::{until, until_contains, until_eq};

#[test]
fn a_crash_is_survived_with_its_faults_and_leaves_no_socket_behind() {
    let mut node = Node::serving(four_gpus(), &[]);
    node.raise(2, 79);
    until_contains(|| std::fs::read_to_string(node.path("state/faults.json")).unwrap_or_default(), "Xid 79");
    for (signal, registrations) in [(Signal::KILL, 2), (Signal::ABORT, 3)] {
        node.signal(node.serving_process(), signal);
        until_eq(|| node.kubelet.registration_count(), registrations);
        node.await_out(&[2]);
    }
    node.allocate(GPU, &[node.uuid(0)]).unwrap();
    assert!(node.end(Signal::TERM).success());
    assert_eq!(node.path("plugins").read_dir().unwrap().count(), 1, "only kubelet's socket is left");
}

#[test]
fn a_process_that_keeps_crashing_stays_away_and_can_be_stopped_meanwhile() {
    let mut node = Node::serving(four_gpus(), &[]);
    for registrations in 1..=4 {
        until_eq(|| node.kubelet.registration_count(), registrations);
        node.signal(node.serving_process(), Signal::KILL);
    }
    until_contains(|| node.log(), "pause_seconds=5");
    assert!(node.end(Signal::TERM).success());
}

#[test]
fn a_serving_process_whose_parent_is_killed_withdraws_the_gpus_and_ends() {
    let node = Node::serving(four_gpus(), &[]);
    node.await_out(&[]);
    node.signal(node.processes()[0], Signal::KILL);
    until_contains(|| node.log(), "stopping");
    let files = || node.path("plugins").read_dir().unwrap().count();
    until("its socket to go", files, |files| *files == 1);
}

#[test]
fn a_new_process_waits_until_kubelet_has_let_go_of_the_one_that_crashed() {
    let node = Node::serving(four_gpus(), &[]);
    node.kubelet.allocatable.lock().unwrap().insert(GPU.into(), node.ids(GPU));
    let asked_before = node.kubelet.allocatable_calls();
    node.signal(node.serving_process(), Signal::KILL);
    until_eq(|| node.kubelet.registration_count(), 2);
    assert!(node.kubelet.allocatable_calls() > asked_before + 1, "it did not ask again");
}

const NODE_STATUS: &str = "/api/v1/nodes/a/status";

fn counted_on(api: &ApiServer) -> Node {
    api.merge("/api/v1/nodes/a", &json!({}));
    api.merge(NODE_STATUS, &json!({"status": {"allocatable": {GPU: "4"}}}));
    let mut node = Node::new(four_gpus());
    node.variables.extend([("NODE_NAME", "a".into()), ("KUBECONFIG", api.kubeconfig().display().to_string())]);
    node.start();
    node.await_poll(0);
    node
}

#[test]
fn the_scheduler_hears_of_a_crash_before_kubelet_does() {
    let api = ApiServer::start();
    let node = counted_on(&api);
    node.signal(node.serving_process(), Signal::KILL);
    until_eq(|| node.kubelet.registrations.lock().unwrap()[0].stream.is_finished(), true);
    assert_eq!(api.get(NODE_STATUS)["status"]["allocatable"][GPU], "0");
}

#[test]
fn the_gpus_of_a_serving_process_that_hangs_are_withdrawn_when_it_is_stopped() {
    let api = ApiServer::start();
    let mut node = counted_on(&api);
    node.signal(node.serving_process(), Signal::STOP);
    assert!(node.end(Signal::TERM).success());
    assert_eq!(api.get(NODE_STATUS)["status"]["allocatable"][GPU], "0");
}
