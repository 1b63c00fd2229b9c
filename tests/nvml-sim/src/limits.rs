//! Limits on a cgroup's GPU memory. They are recorded, and hold no process back.

use std::ffi::{CStr, OsStr, c_char};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nvml_wrapper_sys::bindings::nvmlDevice_t;
use serde::{Deserialize, Serialize};

use crate::load::Load;
use crate::machine::*;
use crate::session::*;

/// `NVML_DEVICE_MEMORY_LIMIT_MAX`.
pub const NO_LIMIT: u64 = u64::MAX;

/// `nvmlSetMemoryLimits_v1_t`, which `nvml-wrapper-sys` lacks.
#[repr(C)]
pub struct SetLimits {
    name_space: *const c_char,
    soft: u64,
    hard: u64,
}

/// `nvmlGetMemoryLimits_v1_t`.
#[repr(C)]
pub struct GetLimits {
    name_space: *const c_char,
    soft: u64,
    hard: u64,
    used: u64,
}

/// A line of the machine's `limits_log`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub uuid: String,
    /// As the caller wrote it.
    pub cgroup: PathBuf,
    /// In bytes, as is `hard`.
    pub soft: u64,
    pub hard: u64,
    /// Who was in the cgroup at that moment.
    pub pids: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub pid: u32,
    /// Absent if the caller cannot see the process.
    pub comm: Option<String>,
}

impl MemoryLimit {
    /// Oldest first. There is no file until a limit has been set.
    pub fn read_all(log: &Path) -> io::Result<Vec<Self>> {
        let text = match std::fs::read_to_string(log) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            text => text?,
        };
        // A line without its end is still being written.
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    fn append_to(&self, log: &Path) -> io::Result<()> {
        // In one write, so that the lines of several processes do not mix.
        let line = serde_json::to_string(self)? + "\n";
        File::options().create(true).append(true).open(log)?.write_all(line.as_bytes())
    }
}

fn check_support(gpu: &Gpu) -> Answer {
    if !machine()?.has_memory_limits {
        return Err(FUNCTION_NOT_FOUND);
    }
    if gpu.mig.is_some() { Err(NOT_SUPPORTED) } else { Ok(()) }
}

unsafe fn path_of(name_space: *const c_char) -> Result<PathBuf, u32> {
    if name_space.is_null() {
        return Err(INVALID_ARGUMENT);
    }
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(name_space) }.to_bytes()).into())
}

/// Any folder with a `cgroup.procs` counts as a cgroup, so that a test can make one.
fn members(cgroup: &Path) -> Result<Vec<Member>, u32> {
    let listed = std::fs::read_to_string(cgroup.join("cgroup.procs")).map_err(|_| NOT_FOUND)?;
    let member = |pid: u32| {
        let comm = std::fs::read_to_string(format!("/proc/{pid}/comm")).ok();
        Member { pid, comm: comm.map(|comm| comm.trim_end().into()) }
    };
    Ok(listed.lines().filter_map(|line| line.parse().ok()).map(member).collect())
}

/// A test that names a log which cannot be used should learn why.
fn log_failure(log: &Path, error: io::Error) -> u32 {
    eprintln!("nvml-sim: {}: {error}", log.display());
    UNKNOWN_ERROR
}

fn record(limit: &MemoryLimit) -> Answer {
    let Some(log) = &machine()?.limits_log else { return Ok(()) };
    limit.append_to(log).map_err(|error| log_failure(log, error))
}

fn latest(gpu: &Gpu, cgroup: &Path) -> Result<Option<MemoryLimit>, u32> {
    let Some(log) = &machine()?.limits_log else { return Ok(None) };
    let limits = MemoryLimit::read_all(log).map_err(|error| log_failure(log, error))?;
    Ok(limits.into_iter().rfind(|limit| limit.uuid == gpu.uuid && limit.cgroup == cgroup))
}

device_calls! {
    fn nvmlDeviceSetMemoryLimits_v1(gpu, _, limits: *const SetLimits) {
        check_support(gpu)?;
        let &SetLimits { name_space, soft, hard } = limits.as_ref().ok_or(INVALID_ARGUMENT)?;
        if soft > hard {
            return Err(INVALID_ARGUMENT);
        }
        let cgroup = path_of(name_space)?;
        record(&MemoryLimit { uuid: gpu.uuid.clone(), pids: members(&cgroup)?, cgroup, soft, hard })
    }
    fn nvmlDeviceGetMemoryLimits_v1(gpu, _, limits: *mut GetLimits) {
        check_support(gpu)?;
        let name_space = limits.as_ref().ok_or(INVALID_ARGUMENT)?.name_space;
        let cgroup = path_of(name_space)?;
        let members = members(&cgroup)?;
        let (soft, hard) = latest(gpu, &cgroup)?.map_or((NO_LIMIT, NO_LIMIT), |limit| (limit.soft, limit.hard));
        let load = Load::on(gpu)?;
        let inside = load.running_in(None).filter(|process| members.iter().any(|member| member.pid == process.pid));
        put(limits, GetLimits { name_space, soft, hard, used: inside.map(|process| process.memory_mib << 20).sum() })
    }
}
