//! What the agent reads from the host's `/sys` and `/proc`, for the node to judge.

use std::collections::HashMap;
use std::time::Instant;

use crate::gpu::{BusGpu, Uuid};
use crate::k8s::cgroup::Cgroup;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostFacts {
    /// NVML leaves out a GPU that will not open, so only the bus shows that one is dead.
    pub bus: Vec<BusGpu>,
    pub is_wsl_or_tegra: bool,
    /// The machine's product name.
    pub machine: Option<String>,
}

/// What it takes to judge the processes in the readings that follow.
#[derive(Clone, Debug, Default)]
pub struct Processes {
    pub by_pid: HashMap<u32, HostProcess>,
    /// When each GPU or slice was last handed out. Its holder is learnt a little later.
    pub handed_out: HashMap<Uuid, Instant>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostProcess {
    pub name: Option<String>,
    pub pod_uid: Option<String>,
}

impl HostFacts {
    pub fn on_bus(&self, address: Option<&str>) -> Option<&BusGpu> {
        self.bus.iter().find(|gpu| Some(gpu.address.as_str()) == address)
    }
}

impl HostProcess {
    /// From the process's files `comm` and `cgroup`.
    pub fn new(name: Option<String>, cgroups: Option<&str>) -> Self {
        Self { name, pod_uid: cgroups.and_then(|text| Cgroup::parse(text).pod_uid) }
    }
}
