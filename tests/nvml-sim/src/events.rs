//! Event sets, which deliver Xids.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::*;

use crate::machine::UNKNOWN_ERROR;
use crate::session::*;

const XID: u64 = nvmlEventTypeXidCriticalError as u64;

struct EventSet {
    gpus: BTreeSet<usize>,
    delivered: usize,
    /// Becomes readable when the description is replaced, so that waiting costs no CPU.
    changes: File,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetCreate(target: *mut nvmlEventSet_t) -> u32 {
    code(|| unsafe {
        let inotify = libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC);
        if inotify < 0 {
            return Err(UNKNOWN_ERROR);
        }
        let changes = File::from_raw_fd(inotify);
        let folder = CString::new(folder().into_os_string().into_vec()).unwrap();
        libc::inotify_add_watch(inotify, folder.as_ptr(), libc::IN_MOVED_TO);
        let set = EventSet { gpus: BTreeSet::new(), delivered: latest_machine()?.xids.len(), changes };
        put(target, Box::into_raw(Box::new(set)).cast())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetFree(set: nvmlEventSet_t) -> u32 {
    drop(unsafe { Box::from_raw(set.cast::<EventSet>()) });
    0
}

device_calls! {
    fn nvmlDeviceGetSupportedEventTypes(_, _, types: *mut u64) {
        put(types, XID | u64::from(nvmlEventTypeDoubleBitEccError))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceRegisterEvents(device: nvmlDevice_t, types: u64, set: nvmlEventSet_t) -> u32 {
    on_device("nvmlDeviceRegisterEvents", device, |_, _| {
        if types & XID != 0 {
            unsafe { &mut *set.cast::<EventSet>() }.gpus.insert(position(device));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetWait_v2(
    set: nvmlEventSet_t,
    data: *mut nvmlEventData_t,
    milliseconds: u32,
) -> u32 {
    let set = unsafe { &mut *set.cast::<EventSet>() };
    let deadline = Instant::now() + Duration::from_millis(milliseconds.into());
    code(|| {
        let mut machine = machine()?;
        loop {
            while let Some(xid) = machine.xids.get(set.delivered) {
                set.delivered += 1;
                if set.gpus.contains(&xid.gpu) {
                    let event = nvmlEventData_t {
                        device: handle(xid.gpu, None),
                        eventType: XID,
                        eventData: xid.code,
                        gpuInstanceId: xid.gpu_instance.unwrap_or(u32::MAX),
                        computeInstanceId: u32::MAX,
                    };
                    return unsafe { put(data, event) };
                }
            }
            let left = deadline.saturating_duration_since(Instant::now());
            let mut watched = libc::pollfd { fd: set.changes.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            if unsafe { libc::poll(&mut watched, 1, left.as_millis() as i32) } == 0 {
                return Err(TIMEOUT);
            }
            let _ = set.changes.read(&mut [0; 4096]);
            machine = latest_machine()?;
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlEventSetWait(set: nvmlEventSet_t, data: *mut nvmlEventData_t, milliseconds: u32) -> u32 {
    unsafe { nvmlEventSetWait_v2(set, data, milliseconds) }
}
