//! Kubelet's own record of allocations. It has init containers, which PodResources omits, and reading
//! it races with nothing. Its format is internal, though, so PodResources stands in where it cannot be read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::Deserialize;

use super::api::device_plugin::ContainerAllocateResponse;
use crate::gpu::{Assignment, Booking, Checkpoint, DeviceId};

const FILE_NAME: &str = "kubelet_internal_checkpoint";

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    #[serde(rename = "ContainerName")]
    container: String,
    #[serde(rename = "ResourceName")]
    resource: String,
    #[serde(rename = "DeviceIDs")]
    ids_by_numa_node: BTreeMap<String, Vec<String>>,
    /// Our answer, in base64.
    #[serde(rename = "AllocResp")]
    answer: Option<String>,
}

impl Entry {
    fn devices(&self) -> impl Iterator<Item = DeviceId> {
        self.ids_by_numa_node.values().flatten().filter_map(|id| DeviceId::parse(id))
    }

    fn host_path_of(&self, container_path: &str) -> Option<PathBuf> {
        let bytes = BASE64_STANDARD.decode(self.answer.as_ref()?).ok()?;
        let answer = ContainerAllocateResponse::decode(bytes.as_slice()).ok()?;
        let mount = answer.mounts.into_iter().find(|mount| mount.container_path == container_path)?;
        Some(mount.host_path.into())
    }
}

/// Reads the file beside kubelet's registration socket. `None` if it is missing or has another format.
pub fn read(kubelet_socket: &Path) -> Option<Checkpoint> {
    let mut checkpoint = Checkpoint::new();
    for entry in entries(&kubelet_socket.with_file_name(FILE_NAME))? {
        for device in entry.devices() {
            let assignment = Assignment {
                device,
                resource: entry.resource.clone(),
                container: entry.container.clone(),
                share: None,
            };
            checkpoint.entry(entry.pod_uid.clone()).or_default().push(assignment);
        }
    }
    Some(checkpoint)
}

/// Those of GPUs, each with the folder that is mounted at `usage_folder`. `None` if the file cannot be read.
pub fn bookings(kubelet_socket: &Path, usage_folder: &str) -> Option<Vec<Booking>> {
    let entries = entries(&kubelet_socket.with_file_name(FILE_NAME))?;
    let of_gpus = entries.into_iter().filter(|entry| entry.devices().next().is_some());
    let booking = |entry: Entry| Booking {
        devices: entry.devices().collect(),
        usage_folder: entry.host_path_of(usage_folder),
        pod_uid: entry.pod_uid,
        container: entry.container,
        share: None,
    };
    Some(of_gpus.map(booking).collect())
}

fn entries(path: &Path) -> Option<Vec<Entry>> {
    let file: serde_json::Value = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    // Go writes an empty list as null.
    Option::deserialize(file["Data"].get("PodDeviceEntries")?).ok().map(Option::unwrap_or_default)
}
