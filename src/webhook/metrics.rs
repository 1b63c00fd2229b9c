use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::review::Outcome;

pub struct Metrics {
    pub registry: Registry,
    pub policy_valid: Gauge,
    pub certificate_expiry: Gauge,
    admissions: [Counter; Outcome::ALL.len()],
    duration: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let by_outcome = Family::<[(&str, &str); 1], Counter>::default();
        let mut metrics = Self {
            registry: Registry::with_prefix("gpuslot"),
            policy_valid: Gauge::default(),
            certificate_expiry: Gauge::default(),
            admissions: Outcome::ALL.map(|outcome| by_outcome.get_or_create(&[("outcome", outcome.name())]).clone()),
            duration: Histogram::new(exponential_buckets(0.000_05, 4.0, 9)),
        };
        let registry = &mut metrics.registry;
        registry.register("admissions", "Reviews answered, by outcome", by_outcome);
        registry.register(
            "admission_duration_seconds",
            "Time to answer a review once it has arrived",
            metrics.duration.clone(),
        );
        registry.register("policy_valid", "0 while the latest policy is refused", metrics.policy_valid.clone());
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When the serving certificate expires",
            metrics.certificate_expiry.clone(),
        );
        metrics
    }

    pub fn count(&self, outcome: Outcome, took: Duration) {
        self.admissions[outcome as usize].inc();
        self.duration.observe(took.as_secs_f64());
    }
}
