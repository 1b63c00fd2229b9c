//! Reading what raises no event: a GPU's condition, its processes and its load.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
use nvml_wrapper_sys::bindings::{NVML_GPU_FABRIC_STATE_COMPLETED, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED};

use super::inventory::{clique, fabric_info, memory, raw_call, slice_devices};
use crate::gpu::{Fabric, Gpu, Process, Readings, Usage, Uuid};

/// Ampere, the first family that remaps a bad row of memory.
const FIRST_REMAPPING_FAMILY: u32 = 8;

/// `gpu` is what the survey said of this device.
pub fn read(device: &Device, gpu: &Gpu) -> Readings {
    let mut poll = Poll { readings: Readings::default() };
    if poll.note(device.uuid()).is_none() {
        return Readings { lost: !poll.readings.reset_required, ..poll.readings };
    }
    poll.read_condition(device, gpu);
    poll.readings.processes = poll.note(processes(device));
    poll.read_usage(device, gpu);
    poll.read_slices(device, gpu);
    poll.read_fabric(device, gpu);
    poll.readings
}

/// One round of calls about one GPU.
struct Poll {
    readings: Readings,
}

impl Poll {
    fn read_condition(&mut self, device: &Device, gpu: &Gpu) {
        self.readings.recovery_action = self.note(recovery_action(device));
        self.readings.remap_failed = self.note(remap_failed(device));
        // In MIG mode NVML does not tell of remapped rows, though the card goes on remapping them.
        self.readings.remaps_rows = self.readings.remap_failed.is_some()
            || gpu.capability.is_some_and(|capability| capability.major >= FIRST_REMAPPING_FAMILY);
        self.readings.uncorrected_ecc =
            self.note(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile));
    }

    fn read_usage(&mut self, device: &Device, gpu: &Gpu) {
        let usage = Usage {
            utilization_percent: self.note(device.utilization_rates()).map(|rates| rates.gpu),
            memory_used_mib: self.note(used_mib(device)),
            temperature_celsius: self.note(device.temperature(TemperatureSensor::Gpu)),
            power_milliwatts: self.note(device.power_usage()),
            idle_seconds: None,
        };
        self.readings.usage.insert(gpu.uuid.clone(), usage);
    }

    fn read_slices(&mut self, device: &Device, gpu: &Gpu) {
        let Some(slices) = self.note(slice_devices(device)) else {
            self.readings.has_changed |= gpu.mig_error.is_none();
            return;
        };
        let mut uuids = Vec::new();
        for (_, slice) in slices.iter().flatten() {
            if let Ok(uuid) = slice.uuid().map(Uuid::from) {
                let usage = Usage { memory_used_mib: used_mib(slice).ok(), ..Usage::default() };
                self.readings.usage.insert(uuid.clone(), usage);
                uuids.push(uuid);
            }
        }
        let known = gpu.slices.iter().flatten().map(|slice| &slice.uuid);
        self.readings.has_changed |=
            gpu.mig_error.is_some() || slices.is_some() != gpu.slices.is_some() || !known.eq(&uuids);
    }

    fn read_fabric(&mut self, device: &Device, gpu: &Gpu) {
        let Some(info) = self.note(fabric_info(device)) else {
            return;
        };
        self.readings.has_changed |= clique(&info) != gpu.clique;
        self.readings.fabric = match (u32::from(info.state), info.status) {
            (NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, _) | (NVML_GPU_FABRIC_STATE_COMPLETED, 0) => Fabric::Ready,
            (NVML_GPU_FABRIC_STATE_COMPLETED, error) => Fabric::Failed(error),
            _ => Fabric::Joining,
        };
    }

    /// Any call may be the one that finds the GPU gone.
    fn note<T>(&mut self, answer: Result<T, NvmlError>) -> Option<T> {
        self.readings.lost |= matches!(answer, Err(NvmlError::GpuLost));
        self.readings.reset_required |= matches!(answer, Err(NvmlError::ResetRequired));
        answer.ok()
    }
}

/// Only the second version of the call leaves out what the driver reserves.
fn used_mib(device: &Device) -> Result<u64, NvmlError> {
    let used = device.memory_info().map(|memory| memory.used).or_else(|_| memory(device).map(|memory| memory.used));
    Ok(used? >> 20)
}

fn recovery_action(device: &Device) -> Result<u32, NvmlError> {
    let mut samples = device.field_values_for(&[FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)])?;
    match samples.pop().ok_or(NvmlError::NoData)??.value? {
        SampleValue::U32(action) => Ok(action),
        SampleValue::U64(action) => Ok(action as u32),
        _ => Err(NvmlError::NoData),
    }
}

fn remap_failed(device: &Device) -> Result<bool, NvmlError> {
    let (mut corrected, mut uncorrected, mut pending, mut failed) = (0, 0, 0, 0);
    raw_call!(device, nvmlDeviceGetRemappedRows, &mut corrected, &mut uncorrected, &mut pending, &mut failed)
        .map(|()| failed != 0)
}

/// NVML lists compute processes, MPS clients and graphics processes apart, and one process may be on several lists.
pub fn processes(device: &Device) -> Result<Vec<Process>, NvmlError> {
    let mut listed = device.running_compute_processes()?;
    listed.extend(device.mps_running_compute_processes().unwrap_or_default());
    listed.extend(device.running_graphics_processes().unwrap_or_default());
    listed.sort_by_key(|process| (process.pid, process.gpu_instance_id));
    listed.dedup_by_key(|process| (process.pid, process.gpu_instance_id));
    let processes = listed.into_iter().map(|process| Process {
        pid: process.pid,
        memory_mib: match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes >> 20),
            UsedGpuMemory::Unavailable => None,
        },
        gpu_instance: process.gpu_instance_id,
    });
    Ok(processes.collect())
}
