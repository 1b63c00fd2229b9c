//! The thread that polls every GPU, and samples those that are held.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nvml_wrapper::{Device, Nvml};

use super::sampler::Sampler;
use super::{Report, Step, readings};
use crate::gpu::{Gpu, Readings, Sampling, Uuid};

pub const POLL_PERIOD: Duration = Duration::from_secs(4);
/// An Xid brings the next poll forward, and a flood of them must not keep us polling.
const MIN_POLL_PERIOD: Duration = Duration::from_millis(500);
const CLOSE_SAMPLE_PERIOD: Duration = Duration::from_secs(1);

pub struct OpenGpu<'nvml> {
    pub gpu: Gpu,
    pub device: Device<'nvml>,
}

/// What the other threads ask of the poller.
pub struct Requests {
    is_ending: AtomicBool,
    wants_poll: AtomicBool,
    sampling: Mutex<Option<Sampling>>,
    poller: Thread,
}

impl Requests {
    /// The thread that calls this must be the one that polls.
    pub fn new() -> Self {
        let (is_ending, wants_poll, sampling) = Default::default();
        Self { is_ending, wants_poll, sampling, poller: thread::current() }
    }

    fn is_ending(&self) -> bool {
        self.is_ending.load(Ordering::Relaxed)
    }

    pub fn end(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
        self.poller.unpark();
    }

    pub fn poll_soon(&self) {
        self.wants_poll.store(true, Ordering::Relaxed);
        self.poller.unpark();
    }

    pub fn sample(&self, sampling: Sampling) {
        *self.sampling.lock().expect("no holder panics") = Some(sampling);
        self.poller.unpark();
    }

    fn take_sampling(&self) -> Option<Sampling> {
        self.sampling.lock().expect("no holder panics").take()
    }
}

pub fn poll(gpus: &[OpenGpu]) -> BTreeMap<Uuid, Readings> {
    let mut all = BTreeMap::new();
    for OpenGpu { gpu, device } in gpus {
        Report::Step(Step::Calling(gpu.minor)).send();
        all.insert(gpu.uuid.clone(), readings::read(device, gpu));
    }
    all
}

pub struct Poller<'a> {
    nvml: &'a Nvml,
    gpus: &'a [OpenGpu<'a>],
    /// As the survey found it.
    driver_version: Option<String>,
    /// By minor number.
    unsampled: &'a BTreeSet<u32>,
    sampling: Sampling,
    samplers: BTreeMap<Uuid, Sampler>,
    last_poll: Instant,
    last_close_sample: Instant,
}

impl<'a> Poller<'a> {
    pub fn new(
        nvml: &'a Nvml,
        gpus: &'a [OpenGpu<'a>],
        driver_version: Option<String>,
        unsampled: &'a BTreeSet<u32>,
    ) -> Self {
        let (sampling, samplers) = Default::default();
        let now = Instant::now();
        Self { nvml, gpus, driver_version, unsampled, sampling, samplers, last_poll: now, last_close_sample: now }
    }

    pub fn run(mut self, requests: &Requests) {
        Report::Step(Step::Sleeping).send();
        while !requests.is_ending() {
            let period = if requests.wants_poll.load(Ordering::Relaxed) { MIN_POLL_PERIOD } else { POLL_PERIOD };
            let next_poll = self.last_poll + period;
            let is_any_close = self.sampling.values().any(|pace| pace.is_close);
            let next =
                if is_any_close { next_poll.min(self.last_close_sample + CLOSE_SAMPLE_PERIOD) } else { next_poll };
            let now = Instant::now();
            if now >= next_poll {
                requests.wants_poll.store(false, Ordering::Relaxed);
                self.poll_and_sample();
            } else if let Some(sampling) = requests.take_sampling() {
                self.change_sampling(sampling);
            } else if now >= next {
                self.last_close_sample = now;
                self.sample(|uuid, sampling| sampling[uuid].is_close, &BTreeMap::new());
            } else {
                thread::park_timeout(next - now);
                continue;
            }
            Report::Step(Step::Sleeping).send();
        }
        // The next child does not open a GPU that an Xid took out, so its recovery action is read now or much later.
        if requests.wants_poll.load(Ordering::Relaxed) {
            self.poll_and_sample();
        }
    }

    fn change_sampling(&mut self, sampling: Sampling) {
        let earlier = std::mem::replace(&mut self.sampling, sampling);
        self.samplers.retain(|uuid, _| self.sampling.contains_key(uuid));
        self.sample(|uuid, sampling| sampling.get(uuid) != earlier.get(uuid), &BTreeMap::new());
    }

    fn poll_and_sample(&mut self) {
        let readings = poll(self.gpus);
        Report::Step(Step::Calling(None)).send();
        self.last_poll = Instant::now();
        self.last_close_sample = self.last_poll;
        // With the driver gone every GPU looks lost, and none is at fault.
        if self.nvml.sys_driver_version().ok() != self.driver_version {
            return Report::Outdated.send();
        }
        let has_changed = readings.values().any(|readings| readings.has_changed && !readings.lost);
        // Faults go first, since sampling a GPU that is dying may hang.
        Report::Readings(readings.clone()).send();
        if has_changed {
            Report::Outdated.send();
        }
        self.sample(|uuid, _| readings.get(uuid).is_some_and(|readings| !readings.lost), &readings);
    }

    /// Samples those of the held GPUs that are due. A GPU that has just been polled is not asked for its processes again.
    fn sample(&mut self, is_due: impl Fn(&Uuid, &Sampling) -> bool, polled: &BTreeMap<Uuid, Readings>) {
        let mut samples = Vec::new();
        for OpenGpu { gpu, device } in self.gpus.iter().filter(|open| !open.gpu.is_among(self.unsampled)) {
            let Some(&pace) = self.sampling.get(&gpu.uuid).filter(|_| is_due(&gpu.uuid, &self.sampling)) else {
                continue;
            };
            Report::Step(Step::Sampling(gpu.minor)).send();
            let processes = match polled.get(&gpu.uuid) {
                Some(readings) => readings.processes.clone(),
                None => readings::processes(device).ok(),
            };
            samples.push(self.samplers.entry(gpu.uuid.clone()).or_default().take(device, &gpu.uuid, pace, processes));
        }
        if !samples.is_empty() {
            Report::Samples(samples).send();
        }
    }
}
