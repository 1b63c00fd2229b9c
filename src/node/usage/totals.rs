//! What the tasks of each namespace have used of each type, for the metrics.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Namespaces come and go, so the number of series is bounded by these two.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);
const MAX_SERIES: usize = 500;

/// A figure that has never been known is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sums {
    pub gpu_seconds: Option<f64>,
    pub measured_seconds: Option<f64>,
    pub busy_seconds: Option<f64>,
    pub idle_seconds: Option<f64>,
    pub energy_joules: Option<f64>,
    pub tasks: Option<f64>,
}

/// By namespace and type, each with the time of its last use.
#[derive(Clone, Debug, Default)]
pub struct Totals(BTreeMap<(String, String), (Sums, Timestamp)>);

impl Sums {
    fn figures(&mut self) -> [&mut Option<f64>; 6] {
        let Self { gpu_seconds, measured_seconds, busy_seconds, idle_seconds, energy_joules, tasks } = self;
        [gpu_seconds, measured_seconds, busy_seconds, idle_seconds, energy_joules, tasks]
    }
}

impl Totals {
    /// Adds what one task has used beyond `counted`, and moves that up. A total never falls.
    pub(super) fn add(&mut self, key: (String, String), counted: &mut Sums, mut latest: Sums, now: Timestamp) {
        let (totals, last_use) = self.0.entry(key).or_default();
        *last_use = now;
        for ((total, counted), latest) in totals.figures().into_iter().zip(counted.figures()).zip(latest.figures()) {
            if let Some(latest) = *latest {
                let more = (latest - counted.unwrap_or(0.0)).max(0.0);
                *total.get_or_insert(0.0) += more;
                *counted.get_or_insert(0.0) += more;
            }
        }
    }

    pub(super) fn forget_unused(&mut self, now: Timestamp) {
        let mut last_uses = Vec::from_iter(self.0.values().map(|(_, last_use)| *last_use));
        last_uses.sort_unstable_by(|a, b| b.cmp(a));
        let too_old = last_uses.get(MAX_SERIES).map_or(now - KEPT_FOR, |surplus| *surplus);
        self.0.retain(|_, (_, last_use)| *last_use > too_old);
    }

    /// The namespace, the type and their sums.
    pub fn series(&self) -> impl Iterator<Item = (&str, &str, &Sums)> {
        self.0.iter().map(|((namespace, kind), (sums, _))| (namespace.as_str(), kind.as_str(), sums))
    }
}
