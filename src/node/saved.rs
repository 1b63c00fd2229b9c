//! What must outlive a restart of the plugin, and its format in `faults.json`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::config::ConfigFile;
use super::health::Records;
use crate::api::gpu_node::GpuNodeSpec;
use crate::gpu::Gpu;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavedState {
    pub boot_id: String,
    /// Those seen in this boot, in PCI order, so that one that can no longer give its UUID stays listed.
    pub gpus: Vec<Gpu>,
    /// The load of the driver in which they were given their minor numbers.
    pub epoch: String,
    pub records: Records,
    /// This and the next three are copies of what the API server last said, for a start without it.
    pub spec: GpuNodeSpec,
    pub config_label: Option<String>,
    /// The label by which the GPU Operator asks everyone to let go of the driver, with its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode_label: Option<String>,
    /// Absent on a node that has never been in DRA mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Claims>,
    /// It serves a plugin that starts with a bad one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good_config: Option<ConfigFile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claims {
    /// None holds a GPU or can get one. Kubelet may still ask for one to be unprepared.
    Past,
    /// Some may hold GPUs. An unknown word reads as this, which is the safe one.
    #[serde(other)]
    Possible,
}

#[derive(Serialize, Deserialize)]
struct Versioned<State> {
    version: u32,
    #[serde(flatten)]
    state: State,
}

impl SavedState {
    /// Fails on another version of the format, which is never guessed at.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let Versioned { version, state } = serde_json::from_slice::<Versioned<serde_json::Value>>(bytes)?;
        ensure!(version == VERSION, "its format is version {version}, and this release reads {VERSION}");
        Ok(serde_json::from_value(state)?)
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(&Versioned { version: VERSION, state: self }).expect("its maps have text for keys")
    }

    /// Cards may have been changed meanwhile. Faults stay until their GPU has answered well.
    pub fn begin_boot(&mut self, boot_id: String) {
        self.boot_id = boot_id;
        self.gpus.clear();
    }
}
