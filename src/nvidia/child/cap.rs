//! Has the driver limit a cgroup's memory on one GPU. Drivers can from 615, and our bindings do not have the calls yet.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlReturn_t};
use serde::{Deserialize, Serialize};

use crate::gpu::{Mib, Uuid};

#[derive(Serialize, Deserialize)]
pub struct CapJob {
    pub library: PathBuf,
    pub gpu: Uuid,
    /// A folder of the host's cgroup file system.
    pub cgroup: PathBuf,
    /// Without one, it is only found out whether the driver has such limits.
    pub size: Option<Mib>,
}

/// `nvmlGetMemoryLimits_v1_t`, in bytes. `nvmlSetMemoryLimits_v1_t` is the same without the last field.
#[repr(C)]
struct Limits {
    cgroup: *const c_char,
    soft: u64,
    hard: u64,
    used: u64,
}

type LimitsCall = unsafe extern "C" fn(nvmlDevice_t, *mut Limits) -> nvmlReturn_t;

impl CapJob {
    pub fn run(&self) -> Result<()> {
        let nvml = Nvml::builder().lib_path(self.library.as_os_str()).init().context("NVML does not start")?;
        let device = nvml.device_by_uuid(self.gpu.as_str()).context("NVML does not find the GPU")?;
        let cgroup = CString::new(self.cgroup.as_os_str().as_bytes())?;
        let call = |name: &CStr, hard: u64| {
            let function = find(&self.library, name).ok_or(NvmlError::FunctionNotFound)?;
            // A soft limit is a reservation in every cgroup above, which stays when the container's cgroup goes.
            let mut limits = Limits { cgroup: cgroup.as_ptr(), soft: 0, hard, used: 0 };
            // SAFETY: the handle is live, and `limits` is, or begins with, the type that the call takes.
            nvml_try(unsafe { function(device.handle(), &mut limits) })
        };
        let Some(size) = self.size else {
            return match call(c"nvmlDeviceGetMemoryLimits_v1", 0) {
                Err(NvmlError::FunctionNotFound) => bail!("the driver has no limits on memory, which came with 615"),
                Err(NvmlError::NotSupported) => bail!("the driver does not limit memory on this GPU"),
                // The root cgroup need not have a limit that could be read.
                _ => Ok(()),
            };
        };
        call(c"nvmlDeviceSetMemoryLimits_v1", size.0 << 20).context("the driver has refused a limit")
    }
}

fn find(library: &Path, name: &CStr) -> Option<LimitsCall> {
    let path = CString::new(library.as_os_str().as_bytes()).ok()?;
    // SAFETY: the library is loaded already, and both of the names that are asked for have this signature.
    unsafe {
        let handle = Some(libc::dlopen(path.as_ptr(), libc::RTLD_LAZY)).filter(|handle| !handle.is_null())?;
        std::mem::transmute::<*mut c_void, Option<LimitsCall>>(libc::dlsym(handle, name.as_ptr()))
    }
}
