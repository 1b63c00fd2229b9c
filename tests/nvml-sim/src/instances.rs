//! The instances behind MIG slices, which only NVIDIA's plugin asks about. Each has its slice's handle.

use nvml_wrapper_sys::bindings::*;

use crate::machine::*;
use crate::session::*;

/// The size of each profile, in NVML's order. A profile's ID is its size here.
const SIZES: [u32; 5] = [1, 2, 3, 4, 7];

fn size_of_profile(profile: u32) -> Result<u32, u32> {
    SIZES.get(profile as usize).copied().ok_or(NOT_SUPPORTED)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetDeviceHandleFromMigDeviceHandle(
    slice: nvmlDevice_t,
    whole: *mut nvmlDevice_t,
) -> u32 {
    code(|| unsafe { put(whole, handle(position(slice), None)) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetGpuInstanceById(device: nvmlDevice_t, id: u32, found: *mut nvmlDevice_t) -> u32 {
    on_device("nvmlDeviceGetGpuInstanceById", device, |gpu, _| {
        let at = gpu.mig.iter().flatten().position(|slice| slice.gpu_instance == id).ok_or(NOT_FOUND)?;
        unsafe { put(found, handle(position(device), Some(at))) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlGpuInstanceGetComputeInstanceById(
    instance: nvmlDevice_t,
    id: u32,
    found: *mut nvmlDevice_t,
) -> u32 {
    code(|| if id == 0 { unsafe { put(found, instance) } } else { Err(NOT_FOUND) })
}

device_calls! {
    fn nvmlDeviceIsMigDeviceHandle(_, slice, answer: *mut u32) {
        put(answer, slice.is_some().into())
    }
    fn nvmlDeviceGetGpuInstanceProfileInfo(gpu, _, profile: u32, info: *mut nvmlGpuInstanceProfileInfo_t) {
        let size = size_of_profile(profile)?;
        let memorySizeMB = gpu.slice_memory_mib(size);
        put(info, nvmlGpuInstanceProfileInfo_t { id: size, sliceCount: size, memorySizeMB, ..std::mem::zeroed() })
    }
    fn nvmlGpuInstanceGetInfo(_, slice, info: *mut nvmlGpuInstanceInfo_t) {
        let slice = slice.ok_or(INVALID_ARGUMENT)?;
        put(info, nvmlGpuInstanceInfo_t { id: slice.gpu_instance, profileId: slice.size, ..std::mem::zeroed() })
    }
    fn nvmlComputeInstanceGetInfo_v2(_, slice, info: *mut nvmlComputeInstanceInfo_t) {
        put(info, nvmlComputeInstanceInfo_t { profileId: slice.ok_or(INVALID_ARGUMENT)?.size, ..std::mem::zeroed() })
    }
    fn nvmlGpuInstanceGetComputeInstanceProfileInfo(_, _, profile: u32, _engines: u32, info: *mut nvmlComputeInstanceProfileInfo_t) {
        let size = size_of_profile(profile)?;
        put(info, nvmlComputeInstanceProfileInfo_t { id: size, sliceCount: size, ..std::mem::zeroed() })
    }
}
