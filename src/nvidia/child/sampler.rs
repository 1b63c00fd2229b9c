//! Sampling the load of a held GPU.
//!
//! The driver keeps its own samples of the last ten seconds, one to six a second. Each call here reads those that are
//! new, so no moment between two calls is missed.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::Sampling;
use nvml_wrapper::enums::device::SampleValue;

use crate::gpu::{Pace, Process, Sample, Uuid};

const DRIVERS_MEMORY: SignedDuration = SignedDuration::from_secs(10);

/// Where the last sample of one GPU ended.
#[derive(Default)]
pub struct Sampler {
    at: Option<Timestamp>,
    /// On the driver's clock, which need not agree with ours.
    last_seen: u64,
    energy_millijoules: Option<u64>,
}

impl Sampler {
    pub fn take(&mut self, device: &Device, uuid: &Uuid, pace: Pace, processes: Option<Vec<Process>>) -> Sample {
        let to = Timestamp::now();
        let from = self.at.replace(to).filter(|from| *from < to && to.duration_since(*from) <= DRIVERS_MEMORY);
        let weights = if pace.by_process { weights(device, self.last_seen) } else { BTreeMap::new() };
        let utilization = self.utilization(device);
        let energy_joules = self.energy_joules(device);
        let present = Sample { uuid: uuid.clone(), from: to, to, processes, ..Sample::default() };
        match from {
            Some(from) => Sample { from, utilization, energy_joules, weights, ..present },
            None => present,
        }
    }

    /// Where the driver has no new sample, or keeps none, its present figure stands for the whole time.
    fn utilization(&mut self, device: &Device) -> Option<f64> {
        let mut percents = Vec::new();
        for sample in device.samples(Sampling::GpuUtilization, self.last_seen).unwrap_or_default() {
            self.last_seen = self.last_seen.max(sample.timestamp);
            if let SampleValue::U32(percent @ ..=100) = sample.value {
                percents.push(percent);
            }
        }
        if percents.is_empty() {
            percents.push(device.utilization_rates().ok()?.gpu.min(100));
        }
        Some(f64::from(percents.iter().sum::<u32>()) / percents.len() as f64 / 100.0)
    }

    fn energy_joules(&mut self, device: &Device) -> Option<f64> {
        let latest = device.total_energy_consumption().ok();
        let earlier = std::mem::replace(&mut self.energy_millijoules, latest);
        Some(latest?.checked_sub(earlier?)? as f64 / 1000.0)
    }
}

/// NVML's rounding can give 101, and some drivers give nonsense for a process that has died.
fn weights(device: &Device, last_seen: u64) -> BTreeMap<u32, u32> {
    let samples = device.process_utilization_stats(last_seen).unwrap_or_default();
    let plausible = samples.into_iter().filter(|sample| (1..=110).contains(&sample.sm_util));
    plausible.map(|sample| (sample.pid, sample.sm_util)).collect()
}
