//! Reading what does not change while a GPU is in use: its identity, slices and links.

use std::collections::BTreeMap;

use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::struct_wrappers::device::DeviceAttributes;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::*;

use crate::gpu::{CudaVersion, Gpu, Mib, MigProfile, Slice};
use crate::nvidia::host::Host;

/// One NVLink outweighs any difference in PCIe distance.
const SCORE_PER_NVLINK: u32 = 100;

/// Calls a function that nvml-wrapper does not wrap, or wraps wrongly, on a device.
macro_rules! raw_call {
    ($device:expr, $function:ident $(, $argument:expr)*) => {
        match $device.nvml().lib().$function.as_ref() {
            // SAFETY: the handle is live while `$device` is, and the bindings type each argument.
            Ok(function) => nvml_try(unsafe { function($device.handle() $(, $argument)*) }),
            Err(_) => Err(NvmlError::FunctionNotFound),
        }
    };
}
pub(super) use raw_call;

fn pci_address(info: &nvml_wrapper::struct_wrappers::device::PciInfo) -> String {
    let function = info.bus_id.rsplit_once('.').map_or("0", |(_, function)| function);
    format!("{:04x}:{:02x}:{:02x}.{function}", info.domain, info.bus, info.device)
}

/// The second version of the call, which the wrapper makes, fails unless libcuda is on the loader's path.
pub fn cuda_version(nvml: &Nvml) -> Option<CudaVersion> {
    let function = nvml.lib().nvmlSystemGetCudaDriverVersion.as_ref().ok()?;
    let mut version = 0;
    // SAFETY: the call only fills `version`.
    nvml_try(unsafe { function(&mut version) }).ok()?;
    Some(CudaVersion { major: version / 1000, minor: version % 1000 / 10 })
}

/// Leaves `index` at 0, since NVML's own counts only the GPUs that this process could open.
pub fn read_gpu(device: &Device, host: &Host) -> Result<Gpu, NvmlError> {
    let uuid = device.uuid()?.into();
    let pci = device.pci_info().ok().map(|info| pci_address(&info));
    // One that makes no sense is unknown. It could not be read back, by the plugin or from the fault file.
    let told = device.cuda_compute_capability().ok();
    let capability = told.and_then(|told| format!("{}.{}", told.major, told.minor).parse().ok());
    let mut gpu = Gpu {
        numa: pci.as_ref().and_then(|pci| host.pci_file(pci, "numa_node")?.parse().ok()),
        minor: device.minor_number().ok(),
        model: device.name().ok(),
        memory_mib: total_mib(device),
        reserved_mib: device.memory_info().ok().map(|memory| Mib(memory.reserved.div_ceil(1 << 20))),
        mig_capable: device.mig_mode().is_ok(),
        clique: fabric_info(device).ok().as_ref().and_then(clique),
        uuid,
        pci,
        capability,
        ..Gpu::default()
    };
    match slice_devices(device) {
        Ok(None) => {}
        Ok(Some(slices)) => {
            let minors = host.mig_minors();
            let slices = slices.iter().filter_map(|(index, slice)| read_slice(slice, *index, &gpu, &minors));
            gpu.slices = Some(slices.collect());
        }
        Err(error) => gpu.mig_error = Some(error.to_string()),
    }
    Ok(gpu)
}

/// The first version of the call, which every driver has.
pub fn memory(device: &Device) -> Result<nvmlMemory_t, NvmlError> {
    let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
    raw_call!(device, nvmlDeviceGetMemoryInfo, &mut memory).map(|()| memory)
}

fn total_mib(device: &Device) -> Option<Mib> {
    Some(Mib(memory(device).ok()?.total >> 20))
}

pub fn fabric_info(device: &Device) -> Result<nvmlGpuFabricInfo_t, NvmlError> {
    let mut fabric = nvmlGpuFabricInfo_t { clusterUuid: [0; 16], status: 0, cliqueId: 0, state: 0 };
    raw_call!(device, nvmlDeviceGetGpuFabricInfo, &mut fabric).map(|()| fabric)
}

pub fn clique(fabric: &nvmlGpuFabricInfo_t) -> Option<String> {
    let is_attached = u32::from(fabric.state) == NVML_GPU_FABRIC_STATE_COMPLETED && fabric.clusterUuid != [0; 16];
    let hex = format!("{:032x}", u128::from_be_bytes(fabric.clusterUuid));
    is_attached.then(|| {
        format!("{}-{}-{}-{}-{}.{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..], fabric.cliqueId)
    })
}

/// A GPU's MIG devices, each with its index.
type SliceDevices<'nvml> = Vec<(u32, Device<'nvml>)>;

/// `None` if the GPU is not in MIG mode. An error means that nobody can tell, and never that the mode is off.
pub fn slice_devices<'nvml>(device: &Device<'nvml>) -> Result<Option<SliceDevices<'nvml>>, NvmlError> {
    match device.mig_mode() {
        Ok(mode) if mode.current == NVML_DEVICE_MIG_ENABLE => {}
        Ok(_) | Err(NvmlError::NotSupported | NvmlError::FunctionNotFound | NvmlError::FailedToLoadSymbol(_)) => {
            return Ok(None);
        }
        Err(error) => return Err(error),
    }
    let mut slices = Vec::new();
    for index in 0..device.mig_device_count()? {
        match device.mig_device_by_index(index) {
            Ok(slice) => slices.push((index, slice)),
            Err(NvmlError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Some(slices))
}

/// `None` if it does not tell its UUID. `minors` are those of the MIG capabilities.
fn read_slice(device: &Device, index: u32, gpu: &Gpu, minors: &BTreeMap<String, u32>) -> Option<Slice> {
    let mut id = 0;
    let gpu_instance = raw_call!(device, nvmlDeviceGetGpuInstanceId, &mut id).ok().map(|()| id);
    let compute_instance = raw_call!(device, nvmlDeviceGetComputeInstanceId, &mut id).ok().map(|()| id);
    let attributes = device.attributes().ok();
    let mut slice = Slice {
        uuid: device.uuid().ok()?.into(),
        profile: named_profile(device).or_else(|| computed_profile(attributes.as_ref()?, gpu.memory_mib?)),
        memory_mib: attributes.as_ref().map(|attributes| Mib(attributes.memory_size_mb)).or_else(|| total_mib(device)),
        capability_files: Vec::new(),
        parts: attributes.as_ref().map(parts).unwrap_or_default(),
        index,
        gpu_instance,
        compute_instance,
    };
    slice.capability_files = capability_files(gpu, &slice, minors).unwrap_or_default();
    Some(slice)
}

fn capability_files(gpu: &Gpu, slice: &Slice, minors: &BTreeMap<String, u32>) -> Option<Vec<String>> {
    let instance = format!("gpu{}/gi{}", gpu.minor?, slice.gpu_instance?);
    let capabilities = [format!("{instance}/access"), format!("{instance}/ci{}/access", slice.compute_instance?)];
    capabilities.iter().map(|name| Some(format!("/dev/nvidia-caps/nvidia-cap{}", minors.get(name)?))).collect()
}

fn parts(attributes: &DeviceAttributes) -> BTreeMap<String, u32> {
    let counts = [
        ("multiprocessors", attributes.multiprocessor_count),
        ("slices.gi", attributes.gpu_instance_slice_count),
        ("slices.ci", attributes.compute_instance_slice_count),
        ("engines.copy", attributes.shared_copy_engine_count),
        ("engines.decoder", attributes.shared_decoder_count),
        ("engines.encoder", attributes.shared_encoder_count),
        ("engines.jpeg", attributes.shared_jpeg_count),
        ("engines.ofa", attributes.shared_ofa_count),
    ];
    counts.map(|(name, count)| (name.into(), count)).into()
}

/// The name ends in the profile with its suffixes, such as `+me`, which the sizes cannot tell.
fn named_profile(device: &Device) -> Option<MigProfile> {
    let name = device.name().ok()?;
    let (_, profile) = name.rsplit_once(" MIG ")?;
    Some(profile.into())
}

/// A slice has a whole number of eighths of its GPU's memory, and its name rounds that to gigabytes.
fn computed_profile(attributes: &DeviceAttributes, whole: Mib) -> Option<MigProfile> {
    if whole.0 == 0 {
        return None;
    }
    let eighths = (attributes.memory_size_mb * 8).div_ceil(whole.0);
    let gb = (eighths * whole.gib_rounded_up() + 4) / 8;
    let gpu_slices = attributes.gpu_instance_slice_count;
    let compute_slices = attributes.compute_instance_slice_count;
    if compute_slices == gpu_slices {
        Some(format!("{gpu_slices}g.{gb}gb").into())
    } else {
        Some(format!("{compute_slices}c.{gpu_slices}g.{gb}gb").into())
    }
}

/// A GPU's active NVLinks.
#[derive(Default)]
pub struct NvLinks {
    to_switches: u32,
    /// The PCI address at the far end of each other link.
    to_peers: Vec<String>,
}

impl NvLinks {
    pub fn of(device: &Device) -> Self {
        let mut links = Self::default();
        for number in 0..NVML_NVLINK_MAX_LINKS {
            let link = device.link_wrapper_for(number);
            if !link.is_active().unwrap_or(false) {
                continue;
            }
            let mut far_end = nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
            let _ = raw_call!(device, nvmlDeviceGetNvLinkRemoteDeviceType, number, &mut far_end);
            if far_end == nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH {
                links.to_switches += 1;
            } else {
                links.to_peers.extend(link.remote_pci_info().ok().map(|info| pci_address(&info)));
            }
        }
        links
    }
}

pub fn link_score(
    (device, links): (&Device, &NvLinks),
    (other, other_links): (&Device, &NvLinks),
    other_pci: Option<&String>,
) -> u32 {
    let direct = links.to_peers.iter().filter(|peer| Some(*peer) == other_pci).count() as u32;
    // NVML counts distance, from 0 for one board to 50 for across CPUs.
    let mut distance = 0;
    let pcie = raw_call!(device, nvmlDeviceGetTopologyCommonAncestor, other.handle(), &mut distance)
        .map(|()| 60u32.saturating_sub(distance));
    SCORE_PER_NVLINK * (direct + links.to_switches.min(other_links.to_switches)) + pcie.unwrap_or(0)
}
