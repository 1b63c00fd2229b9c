//! Starting and stopping the library, and what every call goes through.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::{NVML_INIT_FLAG_NO_ATTACH, nvmlDevice_t};

use crate::machine::*;

pub(crate) const UNINITIALIZED: u32 = 1;
pub(crate) const INVALID_ARGUMENT: u32 = 2;
pub(crate) const NO_PERMISSION: u32 = 4;
pub(crate) const NOT_FOUND: u32 = 6;
pub(crate) const INSUFFICIENT_SIZE: u32 = 7;
pub(crate) const TIMEOUT: u32 = 10;

/// Looking at the file on every call would make benchmarks measure the simulator.
const FRESH_FOR: Duration = Duration::from_millis(20);

pub(crate) type Answer = Result<(), u32>;

struct Session {
    users: u32,
    machine: Option<Arc<Machine>>,
    file_identity: (u64, i64),
    checked: Option<Instant>,
    /// In NVML's order.
    attached: Vec<Attached>,
}

struct Attached {
    /// In the machine's list of GPUs.
    position: usize,
    _device_file: File,
}

static SESSION: Mutex<Session> =
    Mutex::new(Session { users: 0, machine: None, file_identity: (0, 0), checked: None, attached: Vec::new() });

fn session() -> MutexGuard<'static, Session> {
    SESSION.lock().unwrap()
}

pub(crate) fn folder() -> PathBuf {
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(folder as *const c_void, &mut info);
        CStr::from_ptr(info.dli_fname)
    };
    Path::new(OsStr::from_bytes(path.to_bytes())).with_file_name("")
}

impl Session {
    fn machine(&mut self) -> Result<Arc<Machine>, u32> {
        if self.checked.is_none_or(|at| at.elapsed() > FRESH_FOR) {
            let path = folder().join(DESCRIPTION_FILE);
            let file = path.metadata().map_err(|_| DRIVER_NOT_LOADED)?;
            let identity = (file.ino(), file.mtime_nsec());
            if identity != self.file_identity {
                let bytes = std::fs::read(&path).map_err(|_| DRIVER_NOT_LOADED)?;
                let machine =
                    serde_json::from_slice(&bytes).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
                self.machine = Some(Arc::new(machine));
                self.file_identity = identity;
            }
            self.checked = Some(Instant::now());
        }
        let machine = self.machine.clone().ok_or(DRIVER_NOT_LOADED)?;
        machine.driver_error.map_or(Ok(machine), Err)
    }

    /// As the real library does, it leaves out a GPU that will not open, with no error.
    fn attach_all(&mut self, machine: &Machine) {
        for (position, gpu) in machine.gpus.iter().enumerate().filter(|(_, gpu)| !gpu.is_lost()) {
            if let Ok(file) = open_device(&machine.dev.join(format!("nvidia{}", gpu.minor))) {
                self.attached.push(Attached { position, _device_file: file });
            }
        }
        self.attached.sort_by_key(|attached| machine.gpus[attached.position].pci_bus);
    }
}

/// No driver stands behind the test nodes' device files, so one that may be opened is held by its path alone.
fn open_device(path: &Path) -> std::io::Result<File> {
    match File::options().read(true).write(true).open(path) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENXIO | libc::ENODEV)) => {
            File::options().read(true).custom_flags(libc::O_PATH).open(path)
        }
        opened => opened,
    }
}

/// The positions of the GPUs that were opened at the start, in NVML's order.
pub(crate) fn attached() -> Vec<usize> {
    session().attached.iter().map(|attached| attached.position).collect()
}

pub(crate) fn machine() -> Result<Arc<Machine>, u32> {
    let mut session = session();
    if session.users == 0 {
        return Err(UNINITIALIZED);
    }
    session.machine()
}

pub(crate) fn latest_machine() -> Result<Arc<Machine>, u32> {
    session().checked = None;
    machine()
}

pub(crate) fn code(call: impl FnOnce() -> Answer) -> u32 {
    call().err().unwrap_or(0)
}

/// A handle holds the GPU's position in its low half and the slice's in its high half, both from 1.
pub(crate) fn handle(gpu: usize, slice: Option<usize>) -> nvmlDevice_t {
    ((gpu + 1) | (slice.map_or(0, |s| s + 1) << 16)) as nvmlDevice_t
}

pub(crate) fn position(device: nvmlDevice_t) -> usize {
    (device as usize & 0xffff).wrapping_sub(1)
}

/// Runs a call on a device, unless the description says that it hangs, crashes or fails.
pub(crate) fn on_device(
    function: &str,
    device: nvmlDevice_t,
    call: impl FnOnce(&Gpu, Option<&Slice>) -> Answer,
) -> u32 {
    code(|| {
        loop {
            let machine = machine()?;
            let gpu = machine.gpus.get(position(device)).ok_or(INVALID_ARGUMENT)?;
            let is_listed = |functions: &[String]| functions.iter().any(|f| f == function || f == EVERY_CALL);
            if is_listed(&gpu.crash) {
                // Not a signal that would leave a core file.
                unsafe { libc::raise(libc::SIGKILL) };
            }
            if is_listed(&gpu.hang) {
                std::thread::sleep(FRESH_FOR);
                continue;
            }
            if let Some(code) = gpu.fail.get(function).or(gpu.fail.get(EVERY_CALL)) {
                return Err(*code);
            }
            let slice = (device as usize >> 16).checked_sub(1);
            let slice = slice.map(|s| gpu.mig.iter().flatten().nth(s).ok_or(INVALID_ARGUMENT));
            return call(gpu, slice.transpose()?);
        }
    })
}

pub(crate) unsafe fn put<T>(target: *mut T, value: T) -> Answer {
    if target.is_null() {
        return Err(INVALID_ARGUMENT);
    }
    unsafe { target.write(value) };
    Ok(())
}

pub(crate) unsafe fn put_text(target: *mut c_char, room: u32, text: &str) -> Answer {
    if text.len() >= room as usize {
        return Err(INSUFFICIENT_SIZE);
    }
    unsafe {
        target.copy_from(text.as_ptr().cast(), text.len());
        put(target.add(text.len()), 0)
    }
}

/// Exports device functions. A body has its GPU and slice at hand, and may use raw pointers.
macro_rules! device_calls {
    ($(fn $name:ident($gpu:pat, $slice:pat $(, $arg:ident: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(device: nvmlDevice_t $(, $arg: $type)*) -> u32 {
            on_device(stringify!($name), device, |$gpu, $slice| unsafe { $body })
        }
    )*};
}
pub(crate) use device_calls;

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInitWithFlags(flags: u32) -> u32 {
    code(|| {
        let mut session = session();
        session.checked = None;
        let machine = session.machine()?;
        if let Err(error) = open_device(&machine.dev.join("nvidiactl")) {
            return Err(if error.kind() == std::io::ErrorKind::NotFound { DRIVER_NOT_LOADED } else { NO_PERMISSION });
        }
        // A second start changes nothing, and with NO_ATTACH no GPU is ever found.
        if session.users == 0 && flags & NVML_INIT_FLAG_NO_ATTACH == 0 {
            session.attach_all(&machine);
        }
        session.users += 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> u32 {
    nvmlInitWithFlags(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit() -> u32 {
    nvmlInitWithFlags(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> u32 {
    let mut session = session();
    let Some(users) = session.users.checked_sub(1) else {
        return UNINITIALIZED;
    };
    session.users = users;
    if users == 0 {
        session.attached.clear();
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlErrorString(code: u32) -> *const c_char {
    match code {
        0 => c"Success",
        INVALID_ARGUMENT => c"Invalid Argument",
        NOT_SUPPORTED => c"Not Supported",
        NO_PERMISSION => c"Insufficient Permissions",
        NOT_FOUND => c"Not Found",
        DRIVER_NOT_LOADED => c"Driver Not Loaded",
        FUNCTION_NOT_FOUND => c"Function Not Found",
        GPU_IS_LOST => c"GPU is lost",
        _ => c"Unknown Error",
    }
    .as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetDriverVersion(version: *mut c_char, room: u32) -> u32 {
    code(|| unsafe { put_text(version, room, &machine()?.driver_version) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetCudaDriverVersion(version: *mut c_int) -> u32 {
    code(|| unsafe { put(version, 13000) })
}

/// This version asks libcuda, so that must be on the loader's path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetCudaDriverVersion_v2(version: *mut c_int) -> u32 {
    if unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) }.is_null() {
        return NOT_FOUND;
    }
    unsafe { nvmlSystemGetCudaDriverVersion(version) }
}
