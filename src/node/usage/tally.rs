//! One container's figures on one device.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::timeline::Part;

/// Idleness is judged over stretches of this many seconds, so that a pause between two batches is none.
const WINDOW_SECONDS: f64 = 10.0;
/// A stretch is idle below this utilisation, so that a notebook which ticks over at 1% is.
const IDLE_BELOW: f64 = 0.05;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Tally {
    /// Earlier samples have been counted, or are from before the container's time.
    pub until: Timestamp,
    pub measured_seconds: f64,
    pub busy_seconds: f64,
    /// Of the windows that are over, as is `idle_stretch_seconds`.
    pub idle_seconds: f64,
    /// Since the last window that was not idle.
    pub idle_stretch_seconds: f64,
    window_seconds: f64,
    window_busy_seconds: f64,
    #[serde(rename = "peakMemoryMiB")]
    peak_memory_mib: Option<u64>,
    /// At the last sample.
    #[serde(skip)]
    pub memory_mib: Option<u64>,
    pub energy_joules: Option<f64>,
}

impl Tally {
    pub fn beginning_at(start: Timestamp) -> Self {
        Self { until: start, ..Self::default() }
    }

    /// Counts what lies before `end` of a part that spans `from` to `to`.
    pub fn add(&mut self, part: &Part, from: Timestamp, to: Timestamp, end: Option<Timestamp>) {
        let own_to = end.map_or(to, |end| end.min(to));
        let seconds = own_to.duration_since(from.max(self.until)).as_secs_f64();
        self.until = self.until.max(own_to);
        if own_to == to {
            self.memory_mib = part.memory_mib;
            self.peak_memory_mib = self.peak_memory_mib.max(part.memory_mib);
        }
        if seconds <= 0.0 {
            return;
        }
        if let Some(joules) = part.energy_joules {
            *self.energy_joules.get_or_insert(0.0) += joules * seconds / to.duration_since(from).as_secs_f64();
        }
        if let Some(utilization) = part.utilization {
            self.add_load(seconds, utilization);
        }
    }

    fn add_load(&mut self, seconds: f64, utilization: f64) {
        self.measured_seconds += seconds;
        self.busy_seconds += seconds * utilization;
        self.window_seconds += seconds;
        self.window_busy_seconds += seconds * utilization;
        if self.window_seconds >= WINDOW_SECONDS {
            self.close_window();
        }
    }

    pub fn close_window(&mut self) {
        let seconds = std::mem::take(&mut self.window_seconds);
        let busy_seconds = std::mem::take(&mut self.window_busy_seconds);
        if busy_seconds <= seconds * IDLE_BELOW {
            self.idle_seconds += seconds;
            self.idle_stretch_seconds += seconds;
        } else {
            self.idle_stretch_seconds = 0.0;
        }
    }

    /// A process may live between two samples. So a peak of nothing counts only where no kernel is known to have run.
    pub fn peak_memory_mib(&self) -> Option<u64> {
        self.peak_memory_mib.filter(|peak| *peak > 0 || (self.measured_seconds > 0.0 && self.busy_seconds == 0.0))
    }
}
