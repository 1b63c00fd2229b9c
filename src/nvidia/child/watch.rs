//! Watching the GPUs that this process can open: one thread polls them all, and each has a thread that waits for Xids.
//!
//! A lost GPU fails every wait on its event set, and a poll can hang. With a set and a thread for each GPU, neither
//! keeps another GPU's Xids from being heard.

use std::collections::BTreeSet;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nvml_wrapper::bitmasks::InitFlags;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::{EventSet, Nvml};
use nvml_wrapper_sys::bindings::{nvmlEventData_t, nvmlEventTypeXidCriticalError};

use super::inventory::{NvLinks, cuda_version, link_score, raw_call, read_gpu};
use super::poller::{OpenGpu, Poller, Requests, poll};
use super::{Report, Step};
use crate::gpu::{Gpu, Inventory, Survey, Uuid, Xid};
use crate::nvidia::host::Host;

/// An Xid ends the wait at once, so this only sets how often a thread wakes for nothing.
const EVENT_WAIT: Duration = Duration::from_secs(10);
/// After a wait that has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// For the listeners to report what is queued, since the child that takes over hears only later Xids.
const ENDING_TIME: Duration = Duration::from_secs(1);

/// Ends the process when the plugin closes our standard input. An error means that NVML did not start.
pub fn run(
    host: &Host,
    library: &Path,
    hidden: &BTreeSet<u32>,
    unsampled: &BTreeSet<u32>,
    isolation_error: Option<String>,
) -> Result<()> {
    // The kernel closes the GPUs when we exit, and NVML's own shutdown could hang.
    let nvml = &*Box::leak(Box::new(start(library)?));
    let (inventory, gpus) = survey(nvml, host, hidden)?;
    let mut subscriptions = Vec::new();
    for open in &gpus {
        let uuid = &open.gpu.uuid;
        match subscribe(nvml, open) {
            Ok(events) => subscriptions.push((uuid, events)),
            Err(cause) => {
                Report::Warning(format!("cannot listen for the Xids of {uuid} ({cause}); it is only polled")).send()
            }
        }
    }
    // Xids queue meanwhile. The survey goes first, since it tells which load of the driver they belong to.
    let driver_version = inventory.driver_version.clone();
    let epoch = host.driver_epoch(driver_version.as_deref().unwrap_or_default());
    Report::Survey(Survey { epoch, inventory, readings: poll(&gpus), isolation_error }).send();

    let requests = &Requests::new();
    thread::scope(|scope| {
        for (uuid, events) in subscriptions {
            scope.spawn(move || listen(nvml, &events, uuid, requests));
        }
        scope.spawn(|| read_input(requests));
        Poller::new(nvml, &gpus, driver_version, unsampled).run(requests);
    });
    Ok(())
}

fn start(library: &Path) -> Result<Nvml> {
    // Every GPU may be hidden.
    let started = Nvml::builder().lib_path(library.as_os_str()).flags(InitFlags::NO_GPUS).init();
    started.with_context(|| format!("{} does not start", library.display()))
}

fn survey<'nvml>(nvml: &'nvml Nvml, host: &Host, hidden: &BTreeSet<u32>) -> Result<(Inventory, Vec<OpenGpu<'nvml>>)> {
    let mut inventory = Inventory {
        driver_version: nvml.sys_driver_version().ok(),
        cuda_version: cuda_version(nvml),
        ..Inventory::default()
    };
    let mut gpus = Vec::new();
    for index in 0..nvml.device_count().context("NVML cannot count the GPUs")? {
        match open(nvml, index, host) {
            Ok(open) if open.gpu.is_among(hidden) => {}
            Ok(open) if is_display_card(&open.gpu) => inventory.display_cards.push(open.gpu),
            Ok(open) => gpus.push(open),
            Err(cause) => Report::Warning(format!("a GPU does not tell its UUID: {cause}")).send(),
        }
    }
    inventory.gpus = gpus.iter().map(|open| open.gpu.clone()).collect();
    read_links(&gpus, &mut inventory);
    Ok((inventory, gpus))
}

fn open<'nvml>(nvml: &'nvml Nvml, index: u32, host: &Host) -> Result<OpenGpu<'nvml>, NvmlError> {
    Report::Step(Step::Starting).send();
    let device = nvml.device_by_index(index)?;
    Report::Step(Step::Calling(device.minor_number().ok())).send();
    Ok(OpenGpu { gpu: read_gpu(&device, host)?, device })
}

fn is_display_card(gpu: &Gpu) -> bool {
    gpu.model.as_ref().is_some_and(|model| model.ends_with("DGX Display"))
}

fn read_links(gpus: &[OpenGpu], inventory: &mut Inventory) {
    let mut earlier: Vec<(&OpenGpu, NvLinks)> = Vec::new();
    for open in gpus {
        Report::Step(Step::Calling(open.gpu.minor)).send();
        let links = NvLinks::of(&open.device);
        for (other, other_links) in &earlier {
            let score = link_score((&open.device, &links), (&other.device, other_links), other.gpu.pci.as_ref());
            inventory.links.set(&open.gpu.uuid, &other.gpu.uuid, score);
        }
        earlier.push((open, links));
    }
}

fn subscribe<'nvml>(nvml: &'nvml Nvml, open: &OpenGpu) -> Result<EventSet<'nvml>, NvmlError> {
    Report::Step(Step::Calling(open.gpu.minor)).send();
    let events = nvml.create_event_set()?;
    raw_call!(open.device, nvmlDeviceRegisterEvents, nvmlEventTypeXidCriticalError.into(), events.handle())?;
    Ok(events)
}

fn read_input(requests: &Requests) {
    for sampling in serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter().map_while(Result::ok) {
        requests.sample(sampling);
    }
    requests.end();
    thread::sleep(ENDING_TIME);
    // SAFETY: it runs no handler. NVML's wait cannot be interrupted, so the listeners are not joined.
    unsafe { libc::_exit(0) }
}

fn listen(nvml: &Nvml, events: &EventSet, uuid: &Uuid, requests: &Requests) {
    loop {
        match next_event(nvml, events) {
            Ok(event) => {
                let gpu_instance = Some(event.gpuInstanceId).filter(|id| *id != u32::MAX);
                Report::Xid(Xid { uuid: uuid.clone(), code: event.eventData, gpu_instance }).send();
                // The driver's recovery action says how bad some Xids are.
                requests.poll_soon();
            }
            Err(NvmlError::Timeout) => {}
            Err(_) => {
                // The poll finds out whether the GPU is lost.
                requests.poll_soon();
                thread::sleep(RETRY_PAUSE);
            }
        }
    }
}

/// The wrapper's own call drops the MIG instance that an Xid is about.
fn next_event(nvml: &Nvml, events: &EventSet) -> Result<nvmlEventData_t, NvmlError> {
    let function = nvml.lib().nvmlEventSetWait_v2.as_ref().map_err(|_| NvmlError::FunctionNotFound)?;
    let mut event = nvmlEventData_t {
        device: std::ptr::null_mut(),
        eventType: 0,
        eventData: 0,
        gpuInstanceId: u32::MAX,
        computeInstanceId: u32::MAX,
    };
    // SAFETY: the set is live, and `event` is of the type that the call fills.
    nvml_try(unsafe { function(events.handle(), &mut event, EVENT_WAIT.as_millis() as u32) }).map(|()| event)
}
