//! The driver's ring of utilisation samples, and its counter of energy.
//!
//! The ring is worked out from the present description, so a load with no window fills all of it.
//! `check_samples.py` holds these answers to those of NVIDIA's library.

use std::collections::BTreeMap;
use std::sync::Mutex;

use nvml_wrapper_sys::bindings::*;

use crate::load::{Load, boot_ms, now_ms};
use crate::machine::*;
use crate::session::*;

const SAMPLES_PER_SECOND: u64 = 6;
const RING_SIZE: u32 = 72;
/// NVIDIA's library takes a sample that is no later than this after the last seen for the same one.
const SAME_SAMPLE_US: u64 = 100;
const VOLTA: i32 = 7;

struct Sample {
    unix_us: u64,
    /// Of the whole GPU, whichever process the sample names.
    percent: u32,
    pid: Option<u32>,
}

impl Sample {
    fn take(load: &Load, number: u64) -> Self {
        let unix_us = number * 1_000_000 / SAMPLES_PER_SECOND;
        let ms = unix_us / 1000;
        let total: u64 = load.running_at(ms).map(|process| u64::from(process.utilization)).sum();
        // Steps of the golden ratio give each process its share of any run of samples.
        let turn = (u64::from((number as u32).wrapping_mul(0x9e37_79b9)) * total) >> 32;
        let mut passed = 0;
        let chosen = load.running_at(ms).find(|process| {
            passed += u64::from(process.utilization);
            passed > turn
        });
        Self { unix_us, percent: load.percent_at(ms), pid: chosen.map(|process| process.pid) }
    }
}

/// Oldest first. NVIDIA's library never gives the ring's oldest sample.
fn samples_after(gpu: &Gpu, last_seen_us: u64) -> Result<Vec<Sample>, u32> {
    let load = Load::on(gpu)?;
    let newest = now_ms() * SAMPLES_PER_SECOND / 1000;
    let ring = (newest + 2 - u64::from(RING_SIZE)..=newest).map(|number| Sample::take(&load, number));
    Ok(ring.filter(|sample| sample.unix_us > last_seen_us.saturating_add(SAME_SAMPLE_US)).collect())
}

/// As in NVIDIA's library, samples that name no process do not count, so idle time does not lower a figure.
fn by_process(samples: &[Sample]) -> Vec<nvmlProcessUtilizationSample_t> {
    let named = samples.iter().filter(|sample| sample.pid.is_some()).count() as u32;
    let mut sums = BTreeMap::new();
    for sample in samples {
        let Some(pid) = sample.pid else { continue };
        let (last_us, sum) = sums.entry(pid).or_insert((0, 0));
        *last_us = sample.unix_us;
        *sum += sample.percent;
    }
    let entry = |(pid, (timeStamp, sum)): (u32, (u64, u32))| nvmlProcessUtilizationSample_t {
        pid,
        timeStamp,
        smUtil: sum.div_ceil(named),
        memUtil: 0,
        encUtil: 0,
        decUtil: 0,
    };
    sums.into_iter().map(entry).collect()
}

struct Meter {
    read_at_ms: u64,
    millijoules: u64,
}

/// By UUID. Each reading adds to the last, so that no change of the description makes it fall.
static METERS: Mutex<BTreeMap<String, Meter>> = Mutex::new(BTreeMap::new());

fn millijoules_since_boot(gpu: &Gpu) -> Result<u64, u32> {
    let load = Load::on(gpu)?;
    let mut meters = METERS.lock().unwrap();
    let meter = meters.entry(gpu.uuid.clone()).or_insert_with(|| Meter { read_at_ms: boot_ms(), millijoules: 0 });
    let now = now_ms().max(meter.read_at_ms);
    meter.millijoules += load.millijoules_between(meter.read_at_ms, now);
    meter.read_at_ms = now;
    Ok(meter.millijoules)
}

device_calls! {
    fn nvmlDeviceGetSamples(gpu, _, kind: u32, last_seen_us: u64, value_type: *mut u32, count: *mut u32, list: *mut nvmlSample_t) {
        if gpu.mig.is_some() || kind != nvmlSamplingType_enum_NVML_GPU_UTILIZATION_SAMPLES {
            return Err(NOT_SUPPORTED);
        }
        let count = count.as_mut().filter(|room| **room > 0 || list.is_null()).ok_or(INVALID_ARGUMENT)?;
        put(value_type, nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT)?;
        if list.is_null() {
            return put(count, RING_SIZE);
        }
        let mut samples = samples_after(gpu, last_seen_us)?;
        if samples.is_empty() {
            return Err(NOT_FOUND);
        }
        samples.truncate(*count as usize);
        for (at, sample) in samples.iter().enumerate() {
            put(list.add(at), nvmlSample_t { timeStamp: sample.unix_us, sampleValue: nvmlValue_t { uiVal: sample.percent } })?;
        }
        put(count, samples.len() as u32)
    }
    fn nvmlDeviceGetProcessUtilization(gpu, _, list: *mut nvmlProcessUtilizationSample_t, count: *mut u32, last_seen_us: u64) {
        if gpu.mig.is_some() {
            return Err(NOT_SUPPORTED);
        }
        let count = count.as_mut().ok_or(INVALID_ARGUMENT)?;
        // It wants room for a process in each sample, however few there are.
        if list.is_null() || *count < RING_SIZE {
            *count = RING_SIZE;
            return Err(INSUFFICIENT_SIZE);
        }
        let entries = by_process(&samples_after(gpu, last_seen_us)?);
        if entries.is_empty() {
            return Err(NOT_FOUND);
        }
        list.copy_from(entries.as_ptr(), entries.len());
        put(count, entries.len() as u32)
    }
    fn nvmlDeviceGetTotalEnergyConsumption(gpu, _, millijoules: *mut u64) {
        if gpu.capability.0 < VOLTA {
            return Err(NOT_SUPPORTED);
        }
        put(millijoules, millijoules_since_boot(gpu)?)
    }
}
