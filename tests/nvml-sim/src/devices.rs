//! Finding GPUs and asking about them.

use std::ffi::{CStr, c_char, c_int};

use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
use nvml_wrapper_sys::bindings::*;

use crate::load::{Load, now_ms};
use crate::machine::*;
use crate::session::*;

const MIB: u64 = 1 << 20;
/// The bus on which every NVSwitch sits.
const SWITCH_BUS: u32 = 0xfe;

fn bus_id(bus: u32) -> String {
    format!("00000000:{bus:02X}:00.0")
}

unsafe fn put_pci(target: *mut nvmlPciInfo_t, bus: u32) -> Answer {
    unsafe {
        let mut info = nvmlPciInfo_t { bus, pciDeviceId: 0x2330_10de, ..std::mem::zeroed() };
        put_text(info.busId.as_mut_ptr(), 32, &bus_id(bus))?;
        put_text(info.busIdLegacy.as_mut_ptr(), 16, &bus_id(bus)[4..])?;
        put(target, info)
    }
}

/// Total, reserved and used bytes.
fn memory(gpu: &Gpu, slice: Option<&Slice>) -> Result<(u64, u64, u64), u32> {
    let total = slice.map_or(gpu.memory_mib, |slice| slice.memory_mib);
    let reserved = if slice.is_some() { 0 } else { gpu.reserved_mib.min(total) };
    let used: u64 = Load::on(gpu)?.running_in(slice).map(|process| process.memory_mib).sum();
    Ok((total * MIB, reserved * MIB, used.min(total - reserved) * MIB))
}

fn nvlink(gpu: &Gpu, link: u32) -> Result<Option<u32>, u32> {
    let refusal = if gpu.nvlinks.is_empty() { NOT_SUPPORTED } else { INVALID_ARGUMENT };
    gpu.nvlinks.get(link as usize).copied().ok_or(refusal)
}

/// `find` is asked about each GPU that is open, with its index and its position in the description.
unsafe fn find_device(
    function: &str,
    target: *mut nvmlDevice_t,
    error: u32,
    find: impl Fn(usize, usize, &Gpu) -> Option<nvmlDevice_t>,
) -> u32 {
    let found = machine().and_then(|machine| {
        let mut open = attached().into_iter().enumerate();
        open.find_map(|(index, position)| find(index, position, machine.gpus.get(position)?)).ok_or(error)
    });
    found.map_or_else(|code| code, |device| on_device(function, device, |_, _| unsafe { put(target, device) }))
}

unsafe fn put_processes(
    gpu: &Gpu,
    slice: Option<&Slice>,
    kind: ProcessKind,
    count: *mut u32,
    list: *mut nvmlProcessInfo_t,
) -> Answer {
    let load = Load::on(gpu)?;
    let processes: Vec<_> = load.running_in(slice).filter(|process| process.kind == kind).collect();
    let room = unsafe { count.replace(processes.len() as u32) };
    if (room as usize) < processes.len() {
        return Err(INSUFFICIENT_SIZE);
    }
    for (at, process) in processes.iter().enumerate() {
        let info = nvmlProcessInfo_t {
            pid: process.pid,
            usedGpuMemory: process.memory_mib * MIB,
            gpuInstanceId: process.gpu_instance.unwrap_or(u32::MAX),
            computeInstanceId: process.gpu_instance.map_or(u32::MAX, |_| 0),
        };
        unsafe { put(list.add(at), info) }?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetCount_v2(count: *mut u32) -> u32 {
    code(|| machine().and_then(|_| unsafe { put(count, attached().len() as u32) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByIndex_v2(wanted: u32, device: *mut nvmlDevice_t) -> u32 {
    let find = |index, position, _: &Gpu| (index == wanted as usize).then(|| handle(position, None));
    unsafe { find_device("nvmlDeviceGetHandleByIndex_v2", device, INVALID_ARGUMENT, find) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByPciBusId_v2(id: *const c_char, device: *mut nvmlDevice_t) -> u32 {
    let id = unsafe { CStr::from_ptr(id) }.to_string_lossy().to_uppercase();
    let find = |_, position, gpu: &Gpu| bus_id(gpu.pci_bus).ends_with(&id).then(|| handle(position, None));
    unsafe { find_device("nvmlDeviceGetHandleByPciBusId_v2", device, NOT_FOUND, find) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: *mut nvmlDevice_t) -> u32 {
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    let find = |_, position, gpu: &Gpu| {
        let slice = gpu.mig.iter().flatten().position(|slice| slice.uuid == uuid);
        (gpu.uuid == uuid || slice.is_some()).then(|| handle(position, slice))
    };
    unsafe { find_device("nvmlDeviceGetHandleByUUID", device, NOT_FOUND, find) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetIndex(device: nvmlDevice_t, index: *mut u32) -> u32 {
    let found = attached().iter().position(|open| *open == position(device));
    code(|| unsafe { put(index, found.ok_or(INVALID_ARGUMENT)? as u32) })
}

device_calls! {
    fn nvmlDeviceGetUUID(gpu, slice, text: *mut c_char, room: u32) {
        put_text(text, room, slice.map_or(&gpu.uuid, |slice| &slice.uuid))
    }
    fn nvmlDeviceGetName(gpu, slice, text: *mut c_char, room: u32) {
        let profile = slice.map(|slice| format!(" MIG {}", crate::mig::profile(gpu, slice)));
        put_text(text, room, &format!("{}{}", gpu.name, profile.unwrap_or_default()))
    }
    fn nvmlDeviceGetMinorNumber(gpu, _, minor: *mut u32) {
        put(minor, gpu.minor)
    }
    fn nvmlDeviceGetPciInfo_v3(gpu, _, info: *mut nvmlPciInfo_t) {
        put_pci(info, gpu.pci_bus)
    }
    fn nvmlDeviceGetCudaComputeCapability(gpu, _, major: *mut c_int, minor: *mut c_int) {
        put(major, gpu.capability.0).and(put(minor, gpu.capability.1))
    }
    fn nvmlDeviceGetMemoryInfo(gpu, slice, info: *mut nvmlMemory_t) {
        let (total, reserved, used) = memory(gpu, slice)?;
        // This version counts what is reserved as used.
        put(info, nvmlMemory_t { total, used: reserved + used, free: total - reserved - used })
    }
    fn nvmlDeviceGetMemoryInfo_v2(gpu, slice, info: *mut nvmlMemory_v2_t) {
        let (total, reserved, used) = memory(gpu, slice)?;
        let version = size_of::<nvmlMemory_v2_t>() as u32 | (2 << 24);
        if (*info).version != version {
            return Err(nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
        }
        put(info, nvmlMemory_v2_t { version, total, used, reserved, free: total - reserved - used })
    }
    fn nvmlDeviceGetUtilizationRates(gpu, _, rates: *mut nvmlUtilization_t) {
        if gpu.mig.is_some() {
            return Err(NOT_SUPPORTED);
        }
        put(rates, nvmlUtilization_t { gpu: Load::on(gpu)?.percent_at(now_ms()), memory: 0 })
    }
    fn nvmlDeviceGetTemperature(gpu, _, _sensor: u32, celsius: *mut u32) {
        put(celsius, 30 + Load::on(gpu)?.percent_at(now_ms()) / 2)
    }
    fn nvmlDeviceGetPowerUsage(gpu, _, milliwatts: *mut u32) {
        put(milliwatts, 1000 * Load::on(gpu)?.watts_at(now_ms()))
    }
    fn nvmlDeviceGetTotalEccErrors(gpu, _, kind: u32, _counter: u32, count: *mut u64) {
        let uncorrected = kind == nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED;
        put(count, if uncorrected { gpu.uncorrected_ecc } else { 0 })
    }
    fn nvmlDeviceGetRemappedRows(gpu, _, corrected: *mut u32, uncorrected: *mut u32, pending: *mut u32, failed: *mut u32) {
        if gpu.capability.0 < 8 || gpu.mig.is_some() {
            return Err(NOT_SUPPORTED);
        }
        put(corrected, 0).and(put(uncorrected, 0)).and(put(pending, 0))?;
        put(failed, gpu.remap_failed.into())
    }
    fn nvmlDeviceGetFieldValues(gpu, _, count: c_int, fields: *mut nvmlFieldValue_t) {
        for field in std::slice::from_raw_parts_mut(fields, count as usize) {
            let known = field.fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
            field.nvmlReturn = if known { 0 } else { NOT_SUPPORTED };
            field.valueType = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
            field.value.uiVal = gpu.recovery_action;
        }
        Ok(())
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(gpu, slice, count: *mut u32, list: *mut nvmlProcessInfo_t) {
        put_processes(gpu, slice, ProcessKind::Compute, count, list)
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v3(gpu, slice, count: *mut u32, list: *mut nvmlProcessInfo_t) {
        put_processes(gpu, slice, ProcessKind::Graphics, count, list)
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(gpu, slice, count: *mut u32, list: *mut nvmlProcessInfo_t) {
        put_processes(gpu, slice, ProcessKind::Mps, count, list)
    }
    fn nvmlDeviceGetGpuFabricInfo(gpu, _, info: *mut nvmlGpuFabricInfo_t) {
        let Fabric { state, status } = gpu.fabric.ok_or(NOT_SUPPORTED)?;
        let info = info.as_mut().ok_or(INVALID_ARGUMENT)?;
        // Field by field: `state` is one byte, and NVIDIA's Python binding reads the padding after it too.
        info.clusterUuid = [0; 16];
        info.cliqueId = 0;
        info.status = status;
        info.state = state;
        Ok(())
    }
    fn nvmlDeviceGetTopologyCommonAncestor(gpu, _, other: nvmlDevice_t, level: *mut u32) {
        let machine = machine()?;
        let other = machine.gpus.get(position(other)).ok_or(INVALID_ARGUMENT)?;
        put(level, if gpu.pcie_switch.is_some() && gpu.pcie_switch == other.pcie_switch {
            nvmlGpuLevel_enum_NVML_TOPOLOGY_SINGLE
        } else if gpu.numa == other.numa {
            nvmlGpuLevel_enum_NVML_TOPOLOGY_NODE
        } else {
            nvmlGpuLevel_enum_NVML_TOPOLOGY_SYSTEM
        })
    }
    fn nvmlDeviceGetNvLinkState(gpu, _, link: u32, active: *mut u32) {
        nvlink(gpu, link).and_then(|_| put(active, 1))
    }
    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(gpu, _, link: u32, info: *mut nvmlPciInfo_t) {
        put_pci(info, nvlink(gpu, link)?.unwrap_or(SWITCH_BUS))
    }
    fn nvmlDeviceGetNvLinkRemoteDeviceType(gpu, _, link: u32, kind: *mut u32) {
        put(kind, match nvlink(gpu, link)? {
            Some(_) => nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_GPU,
            None => nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH,
        })
    }
}
