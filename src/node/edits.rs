//! What a container gets with its devices.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::caps::{CAP_KIND, Caps};
use super::cdi::{ContainerEdits, DeviceNode, Mount};
use super::config::{CudaVisibleDevices, Settings};
use super::delivery::{Delivery, OWN_KIND, TOOLKIT_KIND, Variable, WhoseSpec, own_name};
use super::device::Device;
use crate::api::RUN_PATH;

/// Where NVIDIA's runtime looks for mounts that name GPUs.
const VOLUME_MOUNT_ROOT: &str = "/var/run/nvidia-container-devices";
/// Left of a share for CUDA's context and its libraries, which a framework does not count in its pool.
const OUTSIDE_POOL_MIB: u64 = 1536;

/// What is the same for every container of the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerConfig {
    pub settings: Settings,
    pub cuda_visible_devices: CudaVisibleDevices,
    pub delivery: Delivery,
    /// The folder on the host that holds `gpuslot-run`.
    pub run_folder: Option<PathBuf>,
    pub caps: Caps,
}

/// Devices that the container runtime is to look up in a CDI spec.
#[derive(Debug, Default, PartialEq)]
pub struct CdiRequest {
    pub devices: Vec<String>,
    /// The same names, for a runtime that reads only annotations.
    pub annotations: BTreeMap<String, String>,
}

/// The variables, device files and mounts for these devices, which are distinct and in PCI order.
pub fn edits(devices: &[&Device], config: &ContainerConfig) -> ContainerEdits {
    let mut edits = ContainerEdits::default();
    set_variables(devices, config, &mut edits);
    if let [device] = devices {
        set_share_variables(device, &config.caps, &mut edits);
    }
    name_to_nvidias_runtime(devices, &config.delivery, &mut edits);
    add_device_files(devices, &config.delivery, &mut edits);
    edits.mounts.extend(config.delivery.mounts.iter().cloned());
    // The folder and not the file, so that a running container sees an upgrade whole or not at all.
    if let (Some(folder), Some(inside)) = (&config.run_folder, Path::new(RUN_PATH).parent()) {
        edits.mounts.push(Mount::read_only(folder, inside));
    }
    edits
}

pub fn cdi_request(devices: &[&Device], config: &ContainerConfig) -> CdiRequest {
    let mut request = request_for_driver(devices, config);
    let caps = devices.iter().filter_map(|device| device.cap()).filter(|_| config.caps.have_hooks);
    request.devices.extend(caps.map(|cap| format!("{CAP_KIND}={}", cap.cdi_name())));
    request
}

/// The CDI devices that bring the driver's libraries. There are none where those come in another way.
pub fn driver_names(devices: &[&Device], delivery: &Delivery) -> Vec<String> {
    let Some(cdi) = &delivery.cdi else {
        return Vec::new();
    };
    let name = |device: &&Device| match cdi.spec {
        WhoseSpec::Ours => format!("{OWN_KIND}={}", own_name(device.uuid())),
        WhoseSpec::Toolkits => format!("{TOOLKIT_KIND}={}", delivery.toolkit_id(device.uuid())),
    };
    devices.iter().map(name).chain(cdi.extra_names.iter().cloned()).collect()
}

fn request_for_driver(devices: &[&Device], config: &ContainerConfig) -> CdiRequest {
    let mut request = CdiRequest::default();
    let (Some(cdi), Some(first)) = (&config.delivery.cdi, devices.first()) else {
        return request;
    };
    let names = driver_names(devices, &config.delivery);
    if cdi.in_annotation {
        // Two resources in one container must not use the same key.
        let key = format!("{}gpuslot_{}", config.settings.cdi_annotation_prefix, own_name(first.uuid()));
        request.annotations.insert(key, names.join(","));
    }
    if cdi.in_field {
        request.devices = names;
    }
    request
}

fn set_variables(devices: &[&Device], config: &ContainerConfig, edits: &mut ContainerEdits) {
    let uuids = Vec::from_iter(devices.iter().map(|device| device.uuid().as_str())).join(",");
    match config.cuda_visible_devices {
        // dorado fails on ordinals for slices, and vLLM on their UUIDs.
        _ if devices.iter().any(|device| device.slice.is_some()) => {}
        CudaVisibleDevices::Ordinal => {
            let ordinals = Vec::from_iter((0..devices.len()).map(|ordinal| ordinal.to_string()));
            edits.set_variable("CUDA_VISIBLE_DEVICES", &ordinals.join(","));
        }
        CudaVisibleDevices::Uuid => edits.set_variable("CUDA_VISIBLE_DEVICES", &uuids),
        CudaVisibleDevices::Unset => {}
    }
    edits.set_variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    edits.set_variable("GPUSLOT_COUNT", &devices.len().to_string());
    edits.set_variable("GPUSLOT_UUIDS", &uuids);
    for extra in &config.settings.extras {
        edits.set_variable(&format!("NVIDIA_{}", extra.to_uppercase()), "enabled");
    }
}

/// Some frameworks take most of a card when they start. A pod's own variables win over these.
fn set_share_variables(device: &Device, caps: &Caps, edits: &mut ContainerEdits) {
    let (Some(cap), Some(card)) = (device.cap(), device.gpu.memory_mib) else {
        return;
    };
    // Under a limit, CUDA reports the share as all of the GPU's memory.
    let reported = if caps.are_in_force() { cap.size } else { card };
    let for_pool = cap.size.0.saturating_sub(OUTSIDE_POOL_MIB).max(cap.size.0 / 2);
    let fraction = format!("{:.3}", (1000 * for_pool / reported.0.max(1)) as f64 / 1000.0);
    edits.set_variable("GPUSLOT_MEMORY_MIB", &cap.size.to_string());
    edits.set_variable("GPUSLOT_MEMORY_FRACTION", &fraction);
    // Every JAX reads this name. A newer one has the next too, which an image may set, and fails if both have a value.
    edits.set_variable("XLA_PYTHON_CLIENT_MEM_FRACTION", &fraction);
    edits.set_variable("XLA_CLIENT_MEM_FRACTION", "");
    edits.set_variable("TF_FORCE_GPU_ALLOW_GROWTH", "true");
}

fn name_to_nvidias_runtime(devices: &[&Device], delivery: &Delivery, edits: &mut ContainerEdits) {
    let ids: Vec<_> = devices.iter().map(|device| delivery.toolkit_id(device.uuid())).collect();
    match delivery.variable {
        Variable::Unset => {}
        Variable::Void => edits.set_variable("NVIDIA_VISIBLE_DEVICES", "void"),
        Variable::Ids => edits.set_variable("NVIDIA_VISIBLE_DEVICES", &ids.join(",")),
        Variable::VolumeMounts => {
            edits.set_variable("NVIDIA_VISIBLE_DEVICES", VOLUME_MOUNT_ROOT);
            for id in ids {
                let container_path = format!("{VOLUME_MOUNT_ROOT}/{id}").into();
                edits.mounts.push(Mount { host_path: "/dev/null".into(), container_path, options: Vec::new() });
            }
        }
    }
}

fn add_device_files(devices: &[&Device], delivery: &Delivery, edits: &mut ContainerEdits) {
    edits.device_nodes.extend(delivery.device_nodes.iter().cloned());
    for file in devices.iter().flat_map(|device| device.files()) {
        let node = DeviceNode::new(&delivery.dev_root, &file);
        // The slices of one GPU have its file in common.
        if !edits.device_nodes.contains(&node) {
            edits.device_nodes.push(node);
        }
    }
}
