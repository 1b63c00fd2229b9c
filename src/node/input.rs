//! All that can change the node's state.

use std::path::PathBuf;
use std::time::Instant;

use jiff::Timestamp;

use super::allocations::Allocations;
use super::caps::Caps;
use super::config::{CONFIG_LABEL, ConfigRead};
use super::delivery::Delivery;
use super::host::{HostFacts, Processes};
use super::problem::{HostRead, Problem};
use super::registration::{ClaimService, Registration};
use super::usage::Overruns;
use crate::api::gpu_node::GpuNodeSpec;
use crate::api::keys::MODE_LABEL;
use crate::gpu::NvmlEvent;
use crate::k8s::node::Node;

/// The GPU Operator changes these before it unloads the driver or changes a MIG layout.
const PAUSE_LABELS: [&str; 2] = ["nvidia.com/gpu.deploy.device-plugin", "nvidia.com/gpu.deploy.client"];

pub enum Input {
    /// Only time has passed.
    Tick,
    Nvml(NvmlEvent),
    /// It comes before the input that needs it, as does `Processes`.
    Host(HostFacts),
    Processes(Processes),
    Config(ConfigRead),
    Delivery(Box<Delivery>),
    Caps(Caps),
    Overruns(Overruns),
    /// The folder on the host that has `gpuslot-run`, if it could be put there.
    RunFolder(Option<PathBuf>),
    /// How the last write of the fault file went.
    Stored(Result<(), Problem>),
    /// Likewise for the usage records.
    UsageStored(Result<(), Problem>),
    Blocked(HostRead),
    Unblocked(HostRead),
    Registration(Registration),
    ClaimService(ClaimService),
    /// An earlier plugin has left some claim prepared. It comes long before NVML has started.
    ClaimsFound,
    /// Whether NVIDIA's DRA driver runs on the node. It comes long before NVML has started.
    DraDriver(bool),
    Allocations(Allocations),
    Node(NodeRequests),
    /// The Node as the scheduler now sees it.
    Shown(Box<Node>),
    Spec(GpuNodeSpec),
    /// None of the three above will ever come.
    NoApiServer,
    /// The plugin is about to stop.
    Leaving,
}

/// What the Node's labels ask of the plugin.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeRequests {
    /// The name of a config file, or empty.
    pub config_label: String,
    /// The label by which the GPU Operator has paused this node, with its value.
    pub pause: Option<String>,
    /// The value of its label for the mode, as it is written.
    pub mode_label: Option<String>,
}

/// The time of an input, on both clocks. Only a timestamp outlives a restart, and only an instant never jumps.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub timestamp: Timestamp,
}

impl NodeRequests {
    pub fn of(node: &Node) -> Self {
        let labels = node.labels();
        let pause = PAUSE_LABELS.into_iter().find_map(|key| {
            let value = labels.get(key)?;
            value.contains("paused-for-").then(|| format!("{key}={value}"))
        });
        Self {
            config_label: labels.get(CONFIG_LABEL).cloned().unwrap_or_default(),
            pause,
            mode_label: labels.get(MODE_LABEL).cloned(),
        }
    }
}
