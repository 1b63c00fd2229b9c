//! What does not change while a GPU is in use: its identity, its slices and its links.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Capability, Card, DeviceIndex, Mib, MigProfile, Share, Uuid};

/// What one start of NVML found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub driver_version: Option<String>,
    /// The newest CUDA that the driver runs.
    pub cuda_version: Option<CudaVersion>,
    pub gpus: Vec<Gpu>,
    /// Cards that answer and are no compute GPUs, as a DGX Station's display card is.
    pub display_cards: Vec<Gpu>,
    pub links: Links,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CudaVersion {
    pub major: i32,
    pub minor: i32,
}

/// How well each GPU is connected to each other one. More is better.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Links(BTreeMap<Uuid, BTreeMap<Uuid, u32>>);

/// A GPU as the PCI bus shows it, whether or not it answers NVML.
#[derive(Clone, Debug, PartialEq)]
pub struct BusGpu {
    pub address: String,
    /// As sysfs spells it: `0x030200`.
    pub class: String,
    /// False if no driver has taken it.
    pub has_driver: bool,
}

/// What NVML says of a GPU. Only the UUID is certain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gpu {
    pub uuid: Uuid,
    /// Its place in PCI order, which is what `nvidia-smi` shows while every GPU answers.
    pub index: u32,
    pub minor: Option<u32>,
    /// As sysfs spells it: `0000:3b:00.0`.
    pub pci: Option<String>,
    pub numa: Option<u32>,
    pub model: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<Mib>,
    /// The part of that which the driver keeps for itself.
    #[serde(rename = "reservedMiB", skip_serializing_if = "Option::is_none")]
    pub reserved_mib: Option<Mib>,
    pub capability: Option<Capability>,
    pub mig_capable: bool,
    /// Present in MIG mode.
    pub slices: Option<Vec<Slice>>,
    /// Why NVML does not tell whether it is in MIG mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig_error: Option<String>,
    /// The NVLink fabric that it is part of.
    pub clique: Option<String>,
}

/// A MIG device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub uuid: Uuid,
    pub index: u32,
    pub profile: Option<MigProfile>,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<Mib>,
    /// The capability files that open it, if the driver names both.
    pub capability_files: Vec<String>,
    /// Counts of its engines and multiprocessors, under the names of NVIDIA's labels.
    pub parts: BTreeMap<String, u32>,
}

/// Where a method takes a slice, `None` stands for the whole GPU.
impl Gpu {
    /// Whether this is its UUID, or that of one of its slices.
    pub fn has(&self, uuid: &Uuid) -> bool {
        self.uuid == *uuid || self.slices.iter().flatten().any(|slice| slice.uuid == *uuid)
    }

    pub fn card(&self, slice: Option<&Slice>) -> Card {
        Card {
            model: self.model.clone(),
            memory_mib: slice.map_or(self.memory_mib, |slice| slice.memory_mib),
            capability: self.capability,
            profile: slice.map(|slice| slice.profile.clone().unwrap_or_else(|| "unknown".into())),
        }
    }

    /// What tasks can have of its memory.
    pub fn usable_memory(&self) -> Option<Mib> {
        Some(Mib(self.memory_mib?.0.saturating_sub(self.reserved_mib.map_or(0, |mib| mib.0))))
    }

    pub fn size_of(&self, share: Share) -> Option<Mib> {
        share.size_on(&self.card(None), self.reserved_mib.unwrap_or(Mib(0)))
    }

    pub fn uuid_of<'a>(&'a self, slice: Option<&'a Slice>) -> &'a Uuid {
        slice.map_or(&self.uuid, |slice| &slice.uuid)
    }

    pub fn index_of(&self, slice: Option<&Slice>) -> DeviceIndex {
        DeviceIndex { gpu: self.index, slice: slice.map(|slice| slice.index) }
    }

    /// The device files that open it, as far as the driver names them.
    pub fn files_of(&self, slice: Option<&Slice>) -> Vec<String> {
        let mut files = Vec::from_iter(self.minor.map(|minor| format!("/dev/nvidia{minor}")));
        if let Some(slice) = slice {
            files.extend(slice.capability_files.clone());
        }
        files
    }

    pub fn is_among(&self, minors: &BTreeSet<u32>) -> bool {
        self.minor.is_some_and(|minor| minors.contains(&minor))
    }
}

impl Inventory {
    pub fn has(&self, uuid: &Uuid) -> bool {
        self.gpus.iter().any(|gpu| gpu.uuid == *uuid)
    }
}

impl Links {
    pub fn set(&mut self, one: &Uuid, other: &Uuid, score: u32) {
        self.0.entry(one.clone()).or_default().insert(other.clone(), score);
        self.0.entry(other.clone()).or_default().insert(one.clone(), score);
    }

    /// 0 where nothing is known.
    pub fn score(&self, one: &Uuid, other: &Uuid) -> u32 {
        self.0.get(one).and_then(|scores| scores.get(other)).copied().unwrap_or(0)
    }
}
