//! The plugin's metrics. They are built for each scrape, so that a GPU or a holder that has gone leaves no series.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::usage::Latest;
use crate::api::gpu_node::State;
use crate::kubelet::Activity;
use crate::node::usage::{Standing, Sums, Totals};
use crate::node::{Device, Figures, Snapshot};
use crate::text::printable;

type Labels = Vec<(&'static str, String)>;

struct Gauges(Family<Labels, Gauge<f64, AtomicU64>>);

struct DeviceGauges {
    state: Gauges,
    holder: Gauges,
    memory: Gauges,
    memory_used: Gauges,
    utilization: Gauges,
    temperature: Gauges,
    power: Gauges,
    held: Gauges,
    idle: Gauges,
    shares: Gauges,
    shares_held: Gauges,
    share_size: Gauges,
    share_exceeded: Gauges,
}

pub fn registry(snapshot: &Snapshot, figures: &Figures, activity: &Activity, usage: &Latest) -> Registry {
    let mut registry = Registry::with_prefix("gpuslot");
    let device_gauges = DeviceGauges::register(&mut registry);
    for device in &snapshot.devices {
        device_gauges.set_state(device);
        device_gauges.set_figures(device, figures);
        device_gauges.set_standing(device, usage.standings.get(device.uuid()));
    }
    register_totals(&mut registry, &usage.totals);

    let problems =
        Gauges::register(&mut registry, "node_problem", "1 for each thing that is wrong with the node as a whole");
    for problem in &snapshot.problems {
        problems.set(&labels([("reason", problem.reason())]), Some(1.0));
    }

    let xids = Family::<Labels, Counter>::default();
    for (uuid, counts) in &figures.xid_counts {
        for (code, count) in counts {
            xids.get_or_create(&labels([("uuid", uuid), ("xid", &code.to_string())])).inc_by(*count);
        }
    }
    registry.register("gpu_xids", "Xids raised since the plugin started", xids);

    let allocations = Family::<Labels, Counter>::default();
    for (resource, outcomes) in activity.outcomes() {
        for (outcome, count) in [("granted", outcomes.granted), ("refused", outcomes.refused)] {
            allocations.get_or_create(&labels([("resource", &resource), ("outcome", outcome)])).inc_by(count);
        }
    }
    registry.register("allocations", "Allocate calls, by outcome", allocations);
    registry
}

fn register_totals(registry: &mut Registry, totals: &Totals) {
    let mut register = |name: &str, help: &str, figure: fn(&Sums) -> Option<f64>| {
        let counters = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (namespace, gpu_type, sums) in totals.series() {
            if let Some(total) = figure(sums) {
                counters.get_or_create(&labels([("holder_namespace", namespace), ("type", gpu_type)])).inc_by(total);
            }
        }
        registry.register(name, help, counters);
    };
    register("usage_gpu_seconds", "Time for which tasks held GPUs", |sums| sums.gpu_seconds);
    register("usage_measured_seconds", "The part of it whose utilisation is known", |sums| sums.measured_seconds);
    register("usage_busy_seconds", "The part of that in which a kernel ran", |sums| sums.busy_seconds);
    register("usage_idle_seconds", "The part of that in which the GPU was idle", |sums| sums.idle_seconds);
    register("usage_energy_joules", "Energy that tasks' whole GPUs drew", |sums| sums.energy_joules);
    register("usage_tasks", "Containers that have given their GPUs up", |sums| sums.tasks);
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, printable(value))).into()
}

/// The labels that every series of a device has.
fn identity(device: &Device) -> Labels {
    let card = device.card();
    labels([
        ("uuid", device.uuid()),
        ("index", &device.index().to_string()),
        ("model", &card.model.unwrap_or_default()),
        ("profile", &card.profile.map(|profile| profile.to_string()).unwrap_or_default()),
    ])
}

impl Gauges {
    fn register(registry: &mut Registry, name: &str, help: &str) -> Self {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Self(family)
    }

    /// What is unknown gets no series, since zero would be wrong.
    fn set(&self, labels: &Labels, value: Option<f64>) {
        if let Some(value) = value {
            self.0.get_or_create(labels).set(value);
        }
    }
}

impl DeviceGauges {
    fn register(registry: &mut Registry) -> Self {
        Self {
            state: Gauges::register(registry, "gpu_state", "1 for the state that the GPU is in, 0 for the others"),
            holder: Gauges::register(registry, "gpu_holder", "1 for each container that holds the GPU"),
            memory: Gauges::register(registry, "gpu_memory_bytes", "The GPU's memory"),
            memory_used: Gauges::register(registry, "gpu_memory_used_bytes", "Memory in use"),
            utilization: Gauges::register(
                registry,
                "gpu_utilization_ratio",
                "Share of recent time in which a kernel ran",
            ),
            temperature: Gauges::register(registry, "gpu_temperature_celsius", "The GPU's temperature"),
            power: Gauges::register(registry, "gpu_power_watts", "The power that the GPU draws"),
            held: Gauges::register(registry, "gpu_held_seconds", "For how long the GPU has been held"),
            idle: Gauges::register(registry, "gpu_idle_seconds", "For how long a held GPU has been idle"),
            shares: Gauges::register(registry, "gpu_shares", "How many shares the GPU is cut into"),
            shares_held: Gauges::register(registry, "gpu_shares_held", "How many of them are held"),
            share_size: Gauges::register(registry, "gpu_share_bytes", "The memory of each"),
            share_exceeded: Gauges::register(registry, "share_exceeded", "1 for each holder that has had more"),
        }
    }

    fn set_state(&self, device: &Device) {
        let identity = identity(device);
        let with = |more: Labels| [identity.clone(), more].concat();
        for state in State::ALL {
            self.state.set(&with(labels([("state", &state.to_string())])), Some(f64::from(state == device.state())));
        }
        for holder in &device.holders {
            let mut more = labels([
                ("holder_namespace", &holder.namespace),
                ("holder_pod", &holder.pod),
                ("holder_container", &holder.container),
            ]);
            more.extend(holder.pod_uid.iter().flat_map(|uid| labels([("holder_uid", uid)])));
            self.holder.set(&with(more.clone()), Some(1.0));
            self.share_exceeded.set(&with(more), holder.over_share.then_some(1.0));
        }
        if let Some(cap) = device.cap() {
            self.shares.set(&identity, Some(device.capacity().into()));
            self.shares_held.set(&identity, Some(device.held_count().into()));
            self.share_size.set(&identity, Some((cap.size.0 << 20) as f64));
        }
    }

    fn set_standing(&self, device: &Device, standing: Option<&Standing>) {
        let identity = identity(device);
        self.held.set(&identity, standing.map(|standing| standing.held_seconds.round()));
        self.idle.set(&identity, standing.and_then(|standing| standing.idle_seconds).map(f64::round));
    }

    fn set_figures(&self, device: &Device, figures: &Figures) {
        let identity = identity(device);
        let bytes = |mib: u64| (mib << 20) as f64;
        let own = figures.usage.get(device.uuid()).cloned().unwrap_or_default();
        // A slice is as warm as its GPU.
        let board = figures.usage.get(&device.gpu.uuid).cloned().unwrap_or_default();
        self.memory.set(&identity, device.card().memory_mib.map(|mib| bytes(mib.0)));
        self.memory_used.set(&identity, own.memory_used_mib.map(bytes));
        self.utilization.set(&identity, own.utilization_percent.map(|percent| f64::from(percent) / 100.0));
        self.temperature.set(&identity, board.temperature_celsius.map(f64::from));
        self.power.set(&identity, own.power_milliwatts.map(|milliwatts| f64::from(milliwatts) / 1000.0));
    }
}
