//! The description of a simulated machine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const DESCRIPTION_FILE: &str = "nvml-sim.json";
/// In `fail`, `hang` and `crash`, stands for every function.
pub const EVERY_CALL: &str = "*";

pub const NOT_SUPPORTED: u32 = 3;
pub const DRIVER_NOT_LOADED: u32 = 9;
pub const FUNCTION_NOT_FOUND: u32 = 13;
pub const GPU_IS_LOST: u32 = 15;
pub const UNKNOWN_ERROR: u32 = 999;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    pub driver_version: String,
    /// The folder of the device files. The library holds open those of the GPUs that it finds.
    pub dev: PathBuf,
    /// What every call returns, starting the library too.
    pub driver_error: Option<u32>,
    /// In any order. NVML counts those that open, in PCI order.
    pub gpus: Vec<Gpu>,
    /// Append to raise one. An event set sees those added after it was made.
    pub xids: Vec<Xid>,
    /// Whether a real process that runs `GPU_LOAD=PERCENT,MIB[,GPUS] sleep SECONDS` counts as one on its GPUs.
    pub plays_loads: bool,
    /// Whether the driver can limit a cgroup's GPU memory, as those from 615 can.
    pub has_memory_limits: bool,
    /// Where the limits that are set are kept, as the process that sets them sees the path. It is not the library's
    /// folder, which that process may be unable to write. Without it they are forgotten.
    pub limits_log: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub uuid: String,
    pub name: String,
    pub minor: u32,
    pub pci_bus: u32,
    pub memory_mib: u64,
    /// The part of `memory_mib` that the driver keeps for itself.
    pub reserved_mib: u64,
    pub capability: (i32, i32),
    pub numa: Option<u32>,
    pub pcie_switch: Option<u32>,
    /// The PCI bus of the GPU at the far end of each link, or null for an NVSwitch.
    pub nvlinks: Vec<Option<u32>>,
    /// Return codes, by function name.
    pub fail: BTreeMap<String, u32>,
    /// Functions that block for as long as they are listed.
    pub hang: Vec<String>,
    /// Functions that kill the process.
    pub crash: Vec<String>,
    /// Absent on a machine without NVSwitches.
    pub fabric: Option<Fabric>,
    pub recovery_action: u32,
    pub remap_failed: bool,
    pub uncorrected_ecc: u64,
    /// In percent, on top of that of the processes.
    pub utilization: u32,
    pub processes: Vec<Process>,
    /// Present in MIG mode.
    pub mig: Option<Vec<Slice>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Process {
    pub pid: u32,
    pub memory_mib: u64,
    pub gpu_instance: Option<u32>,
    #[serde(default)]
    pub kind: ProcessKind,
    /// In percent of the GPU.
    #[serde(default)]
    pub utilization: u32,
    /// In Unix milliseconds. Outside it, the process is not listed and makes no load.
    pub window: Option<Range<u64>>,
}

/// NVML has a list for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProcessKind {
    #[default]
    Compute,
    Graphics,
    Mps,
}

/// As in `nvmlGpuFabricInfo_t`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fabric {
    pub state: u8,
    pub status: u32,
}

impl Process {
    pub fn compute(pid: u32, memory_mib: u64) -> Self {
        Self { pid, memory_mib, gpu_instance: None, kind: ProcessKind::Compute, utilization: 0, window: None }
    }

    pub fn busy(self, percent: u32) -> Self {
        Self { utilization: percent, ..self }
    }

    pub fn during(self, unix_ms: Range<u64>) -> Self {
        Self { window: Some(unix_ms), ..self }
    }
}

impl Gpu {
    /// Such a GPU cannot be opened, and fails every wait for an event.
    pub(crate) fn is_lost(&self) -> bool {
        self.fail.get(EVERY_CALL) == Some(&GPU_IS_LOST)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    pub uuid: String,
    pub gpu_instance: u32,
    /// Sevenths of the GPU: the `1` of `1g.10gb`.
    pub size: u32,
    pub memory_mib: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Xid {
    /// The GPU's position in `gpus`.
    pub gpu: usize,
    pub code: u64,
    pub gpu_instance: Option<u32>,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            driver_version: "580.65.06".into(),
            dev: "/dev".into(),
            driver_error: None,
            gpus: Vec::new(),
            xids: Vec::new(),
            plays_loads: false,
            has_memory_limits: false,
            limits_log: None,
        }
    }
}

impl Machine {
    /// Replaces the description in `folder` in one step, so that no reader sees half of it.
    pub fn write_to(&self, folder: &Path) -> std::io::Result<()> {
        let draft = folder.join("nvml-sim.draft");
        std::fs::write(&draft, serde_json::to_vec_pretty(self)?)?;
        std::fs::rename(draft, folder.join(DESCRIPTION_FILE))
    }
}
