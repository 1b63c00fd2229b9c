//! What a held GPU has done since it was last asked, and which GPUs to ask.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Process, Uuid, Xid};

/// By GPU. One that is not here is not sampled.
pub type Sampling = BTreeMap<Uuid, Pace>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// Every second, and not only at each poll.
    pub is_close: bool,
    /// With each process's part in the load.
    pub by_process: bool,
    /// Differs whenever a task has come or gone. A new pace brings a sample at once, so that none spans two tasks.
    pub turn: u64,
}

/// One GPU between two moments. The first sample of a GPU spans no time, and has only its processes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub uuid: Uuid,
    pub from: Timestamp,
    pub to: Timestamp,
    /// The part of that time in which a kernel ran, from 0 to 1.
    pub utilization: Option<f64>,
    pub energy_joules: Option<f64>,
    /// As at `to`.
    pub processes: Option<Vec<Process>>,
    /// By process ID. NVML leaves idle time out of these, so they tell only how `utilization` is divided.
    pub weights: BTreeMap<u32, u32>,
}

/// What the usage of tasks is worked out from.
#[derive(Debug)]
pub enum Measurement {
    Samples(Vec<Sample>),
    Xid(Xid),
}
