//! What the node asks of the processes that run NVML, and what they report.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{DriverRoot, Installation, Inventory, Readings, Uuid};

/// What the node wants of NVML. GPUs go by minor number here, since it is their device files that are hidden.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatchConfig {
    /// Close everything, so that the driver can be unloaded.
    pub release: bool,
    /// Absent until the settings are known. NVML is not started before that.
    pub driver_root: Option<DriverRoot>,
    /// GPUs that are never opened.
    pub cordoned: BTreeSet<u32>,
    /// GPUs that are opened only for a moment now and then, to look for signs of recovery.
    pub faulty: BTreeSet<u32>,
}

#[derive(Debug)]
pub enum NvmlEvent {
    /// NVML cannot be loaded or started, and why.
    Absent(String),
    /// Everything is closed, as `WatchConfig::release` asked.
    Released,
    /// From now on, the Xids of the surveyed GPUs are heard.
    Watching {
        survey: Box<Survey>,
        installation: Installation,
        /// The GPUs that were not tried.
        hidden: BTreeSet<u32>,
    },
    /// No child listens any more, though the driver may be well.
    NotWatching,
    /// The result of a short look at one GPU that is not watched.
    Looked {
        minor: u32,
        survey: Box<Survey>,
    },
    Readings(BTreeMap<Uuid, Readings>),
    /// It may come twice while one child takes over from another.
    Xid(Xid),
    /// Every GPU that cannot be watched because NVML fails on it, by minor number.
    Stuck(BTreeMap<u32, Failure>),
}

/// What a child finds when it starts NVML.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// Names this load of the driver. It differs after a reboot, and after the module is loaded again.
    pub epoch: String,
    pub inventory: Inventory,
    /// So that no GPU is offered before it has been checked.
    pub readings: BTreeMap<Uuid, Readings>,
    /// Why the hidden GPUs are open all the same.
    pub isolation_error: Option<String>,
}

/// An error event of the driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Xid {
    pub uuid: Uuid,
    pub code: u64,
    /// The MIG instance that it is about, if it is not about the whole GPU.
    pub gpu_instance: Option<u32>,
}

/// How the library failed.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum Failure {
    #[display("hung")]
    Hung,
    #[display("crashed")]
    Crashed,
}
