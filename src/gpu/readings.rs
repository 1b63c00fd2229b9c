//! What a poll tells of a GPU: its condition, its processes and its load.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Uuid;

/// `None` is unknown, never zero.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readings {
    pub lost: bool,
    /// Some call was refused until the GPU is reset.
    pub reset_required: bool,
    pub recovery_action: Option<u32>,
    /// Whether the card takes bad memory out of use by itself.
    pub remaps_rows: bool,
    pub remap_failed: Option<bool>,
    /// Since the driver was loaded.
    pub uncorrected_ecc: Option<u64>,
    pub fabric: Fabric,
    pub processes: Option<Vec<Process>>,
    /// Of the GPU and of each of its slices.
    pub usage: BTreeMap<Uuid, Usage>,
    /// Its slices or its clique are no longer those of the inventory.
    pub has_changed: bool,
}

/// Whether the GPU has joined its NVSwitch fabric. Until it has, CUDA fails with error 802.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Fabric {
    /// It has joined, it has no fabric, or the driver does not say.
    #[default]
    Ready,
    Joining,
    /// With NVML's error code.
    Failed(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub memory_mib: Option<u64>,
    pub gpu_instance: Option<u32>,
}

/// Figures that change too fast for the API server. The plugin serves them at `/live`, by UUID.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub utilization_percent: Option<u32>,
    #[serde(rename = "memoryUsedMiB")]
    pub memory_used_mib: Option<u64>,
    pub temperature_celsius: Option<u32>,
    pub power_milliwatts: Option<u32>,
    /// For how long none of its holders has kept it busy. It is no reading: the plugin adds it for a held GPU.
    pub idle_seconds: Option<u64>,
}
