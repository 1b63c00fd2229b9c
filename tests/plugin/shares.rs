//! Shares on a node whose driver cannot cap them. The cap needs a container runtime, and so is tested on the cluster.

use nvml_sim::Process;

use crate::api_server::ApiServer;
use crate::node::*;
use crate::tasks::{cgroup_of, has_measured};
use crate::wait::{until_contains, until_eq};

pub const QUARTER: &str = "gpuslot.io/share-20gb";

#[test]
fn a_task_over_its_share_is_marked_and_its_neighbour_is_not() {
    let api = ApiServer::start();
    let mut machine = four_gpus();
    machine.gpus[0].reserved_mib = 559;
    let mut node = Node::new(machine);
    node.join(&api);
    node.flags.push("--shares=[{gpus: 1, into: 4}]".into());
    node.start();
    node.await_shares();
    let [greedy, modest] = [("greedy", 0, 20251), ("modest", 1, 20250)].map(|(name, replica, mib)| {
        node.write(&format!("proc/4{replica}/cgroup"), &cgroup_of(name));
        node.change(|machine| machine.gpus[0].processes.push(Process::compute(40 + replica, mib).busy(10)));
        node.run_task_with(&api, name, QUARTER, &format!("{}::{replica}", node.uuid(0)))
    });
    for task in [&greedy, &modest] {
        assert_eq!(node.await_record(task, has_measured(2.0))["shareMiB"], 20250);
    }
    let metrics = until_contains(|| node.get("/metrics"), "gpuslot_share_exceeded{");
    let marked = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("gpuslot_share_exceeded{")));
    assert!(matches!(marked[..], [line] if line.contains(r#"holder_pod="greedy""#)), "{metrics}");
}

#[test]
fn a_new_driver_is_not_said_to_cap_where_no_hook_would_run() {
    let mut machine = four_gpus();
    machine.has_memory_limits = true;
    let mut node = Node::new(machine);
    node.flags.push("--shares=[{gpus: 1, into: 4}]".into());
    node.start();
    until_contains(|| node.log(), "shares are only watched: the node has no cgroups of version 2");
    node.write("sys/fs/cgroup/cgroup.controllers", "");
    until_contains(|| node.log(), "shares are only watched: the container runtime has no CDI");
    node.await_shares();
    let grant = node.allocate(QUARTER, &node.ids(QUARTER)[..1]).unwrap();
    assert_eq!((variable(&grant, "GPUSLOT_MEMORY_FRACTION"), grant.cdi_devices.len()), (Some("0.231"), 0));
    assert_eq!(variable(&node.allocate(GPU, &[node.uuid(1)]).unwrap(), "GPUSLOT_MEMORY_MIB"), None);
}

impl Node {
    pub fn await_shares(&self) {
        until_eq(|| self.unhealthy(QUARTER).len(), 0);
    }
}
