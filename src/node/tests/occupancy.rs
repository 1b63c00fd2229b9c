//! When a process makes its GPU occupied.

use super::node::*;
use crate::api::gpu_node::{Holder, State};
use crate::gpu::{Process, Readings};
use crate::node::allocations::PodSummary;
use crate::node::{Allocation, Allocations, HostProcess, Input, Processes};

const POD: &str = "task";

/// A node on whose GPU-0 one process runs.
struct Busy {
    node: TestNode,
    processes: Processes,
}

fn of_pod(name: &str) -> HostProcess {
    HostProcess { name: Some(name.into()), pod_uid: Some(POD.into()) }
}

fn allocations(all: Vec<Allocation>, is_unaccounted: bool) -> Allocations {
    let pods = [(POD.into(), PodSummary { name: "ns/task".into(), is_unaccounted })];
    Allocations { all, pods: Some(pods.into()), ..settled() }
}

impl Busy {
    fn new(flags: &[&str], process: HostProcess) -> Self {
        let mut node = TestNode::serving(h100s(2), flags);
        node.apply(Input::Allocations(allocations(Vec::new(), false)));
        Self { node, processes: Processes { by_pid: [(7, process)].into(), ..Processes::default() } }
    }

    fn given(mut self, allocations: Allocations) -> Self {
        self.node.apply(Input::Allocations(allocations));
        self
    }

    fn poll(&mut self, memory_mib: u64) {
        let process = Process { pid: 7, memory_mib: Some(memory_mib), gpu_instance: None };
        self.node.apply(Input::Processes(self.processes.clone()));
        self.node.poll("GPU-0", Readings { processes: Some(vec![process]), ..Readings::default() });
    }

    /// Polls every 4 s, for two minutes at most.
    fn seconds_until_occupied(&mut self) -> Option<u64> {
        for seconds in (0..120).step_by(4) {
            self.poll(1000);
            if self.node.states()[0] == State::Occupied {
                return Some(seconds);
            }
            self.node.wait(4);
        }
        None
    }

    fn stray(&self) -> String {
        self.node.snapshot().devices[0].strays[0].to_string()
    }
}

#[test]
fn a_stray_process_withholds_its_gpu_from_the_second_poll_until_it_ends() {
    let mut busy = Busy::new(&[], of_pod("python"));
    assert_eq!(busy.seconds_until_occupied(), Some(4));
    assert_eq!(
        (busy.node.offered(GPU), busy.stray()),
        (vec!["GPU-1".into()], "python (pid 7, 1000 MiB, pod ns/task)".into())
    );
    busy.node.poll("GPU-0", Readings { processes: Some(Vec::new()), ..Readings::default() });
    assert_eq!(busy.node.offered(GPU), ["GPU-0", "GPU-1"]);
}

#[test]
fn a_gpu_is_occupied_by_one_short_process_after_another_but_not_by_those_with_a_gap() {
    for (pids, expected) in [([Some(7), Some(8), Some(9)], State::Occupied), ([Some(7), None, Some(9)], State::Free)] {
        let mut node = TestNode::serving(h100s(1), &[]);
        for pid in pids {
            let by_pid = pid.iter().map(|pid| (*pid, HostProcess::default())).collect();
            node.apply(Input::Processes(Processes { by_pid, ..Processes::default() }));
            let found = pid.iter().map(|&pid| Process { pid, memory_mib: None, gpu_instance: None }).collect();
            node.poll("GPU-0", Readings { processes: Some(found), ..Readings::default() });
            node.wait(4);
        }
        assert_eq!(node.states(), [expected]);
    }
}

#[test]
fn only_a_process_with_no_claim_to_the_gpu_is_stray() {
    let holding = |id| allocations(vec![allocation(POD, id)], false);
    let none = || allocations(Vec::new(), false);
    let python = || Busy::new(&[], of_pod("python"));
    for (case, mut busy, expected) in [
        ("its pod holds another GPU", python().given(holding("GPU-1")), Some(4)),
        ("its pod has just ended", python().given(holding("GPU-0")).given(none()), Some(64)),
        ("its pod holds the GPU", python().given(holding("GPU-0")), None),
        ("it may be an init container's", python().given(allocations(Vec::new(), true)), None),
        ("some holder is not known", python().given(Allocations { is_complete: false, ..none() }), None),
        ("pods are not known", python().given(Allocations { pods: None, ..none() }), None),
        ("the kernel has cut an ignored name", Busy::new(&[], of_pod("nvidia-cuda-mps")), None),
        ("occupancy is off", Busy::new(&["--occupancy=off"], of_pod("python")), None),
    ] {
        assert_eq!(busy.seconds_until_occupied(), expected, "{case}");
    }
}

#[test]
fn a_gpu_that_was_just_handed_out_is_given_time_for_its_holder_to_be_learnt() {
    let mut busy = Busy::new(&[], of_pod("python"));
    busy.processes.handed_out.insert("GPU-0".into(), busy.node.now.instant);
    assert_eq!(busy.seconds_until_occupied(), Some(12));
}

#[test]
fn under_a_queue_a_process_that_outlasts_its_holder_withholds_the_gpu_from_the_next() {
    let mut busy = Busy::new(&[], HostProcess::default());
    let mut offered = Vec::new();
    for (holder, is_new) in [("first", true), ("first", false), ("first", false), ("second", true), ("third", true)] {
        if is_new {
            busy.processes.handed_out.insert("GPU-0".into(), busy.node.now.instant);
            busy.node.hold(vec![allocation(holder, "GPU-0")]);
        }
        busy.node.wait(2);
        busy.poll(1000);
        busy.node.wait(2);
        offered.push(busy.node.offered(GPU).len());
    }
    assert_eq!((offered, busy.node.states()[0]), (vec![2, 2, 2, 2, 1], State::Allocated));
    busy.node.hold(Vec::new());
    assert_eq!(busy.node.states()[0], State::Occupied);
}

#[test]
fn a_process_that_could_not_be_looked_up_is_not_accused() {
    let mut busy = Busy::new(&[], of_pod("python"));
    busy.processes.by_pid.clear();
    assert_eq!(busy.seconds_until_occupied(), None);
}

#[test]
fn report_mode_offers_an_occupied_gpu_as_the_last_choice() {
    let mut busy = Busy::new(&["--occupancy=report"], HostProcess::default());
    assert_eq!(busy.seconds_until_occupied(), Some(4));
    assert_eq!(busy.node.offered(GPU), ["GPU-0", "GPU-1"]);
    let chosen = busy.node.snapshot().listing.offer(&resource(GPU)).prefer(&ids(&["GPU-0", "GPU-1"]), &[], 1);
    assert_eq!(chosen, ids(&["GPU-1"]));
}

#[test]
fn only_a_large_change_of_memory_is_shown() {
    let mut busy = Busy::new(&[], HostProcess::default());
    busy.seconds_until_occupied();
    busy.poll(1250);
    assert_eq!(busy.stray(), "a process (pid 7, 1000 MiB)");
    busy.poll(1251);
    assert_eq!(busy.stray(), "a process (pid 7, 1251 MiB)");
}

#[test]
fn a_processs_pod_is_read_from_its_cgroup_under_either_driver() {
    let uid = "0a1b2c3d-1111-2222-3333-444455556666";
    let systemd = format!("0::/kubepods.slice/kubepods-besteffort-pod{}.slice/cri-1.scope", uid.replace('-', "_"));
    for cgroups in [systemd, format!("0::/kubepods/besteffort/pod{uid}/1")] {
        assert_eq!(HostProcess::new(None, Some(&cgroups)).pod_uid.as_deref(), Some(uid), "{cgroups}");
    }
    assert_eq!(HostProcess::new(None, Some("0::/user.slice/podman-1234.scope")).pod_uid, None);
}

#[test]
fn where_names_are_hidden_a_stray_and_a_holder_have_only_their_pods_uid() {
    let holder = Allocation { pod_uid: Some("1a2b".into()), ..allocation("secret", "GPU-1") };
    let mut busy = Busy::new(&["--hide-names=true"], of_pod("secret")).given(allocations(vec![holder], false));
    assert!(busy.seconds_until_occupied().is_some());
    assert_eq!(busy.stray(), "a process (pid 7, 1000 MiB, hidden pod task)");
    let reported = crate::node::status::gpu_node(&busy.node.snapshot());
    assert_eq!(reported.gpus[1].holders, [Holder::hidden(Some("1a2b".into()))]);
}
