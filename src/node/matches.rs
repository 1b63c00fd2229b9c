//! Which of the settings that name GPUs find one on this node.
//!
//! Settings are the same for many nodes, so only `gpuslot doctor` can tell that one finds nothing anywhere.

use std::collections::BTreeMap;

use super::config::{Options, Settings};
use super::device::Device;
use crate::gpu::Gpu;

/// By the setting, in the administrator's words.
pub type Matches = BTreeMap<String, bool>;

/// `config` is the name of the config file.
pub fn find(gpus: &[Gpu], devices: &[Device], options: &Options, settings: &Settings, config: &str) -> Matches {
    let mut matches = Matches::new();
    for selector in &options.exclude_gpus {
        matches.insert(format!("excludeGpus: {selector}"), gpus.iter().any(|gpu| selector.selects(gpu)));
    }
    for named in &options.gpu_resources {
        for selector in &named.gpus {
            let setting = format!("gpuResources, {}: {selector}", named.name);
            matches.insert(setting, gpus.iter().any(|gpu| selector.selects(gpu)));
        }
    }
    for selector in options.shares.0.iter().flat_map(|rule| &rule.types) {
        let is_cut = |device: &Device| device.largest_cap().is_some() && selector.selects(&device.gpu);
        matches.insert(format!("shares: {selector}"), devices.iter().any(is_cut));
    }
    for rule in settings.time_slicing.rules() {
        let setting = format!("timeSlicing in the config {config}, {}", rule.name);
        let of_name: Vec<_> = devices.iter().filter(|device| device.unshared_resource() == Some(&rule.name)).collect();
        for listed in rule.listed_devices() {
            let is_there = of_name.iter().any(|device| listed.names(device.index(), device.uuid()));
            matches.insert(format!("{setting}: {listed}"), is_there);
        }
        matches.insert(setting, !of_name.is_empty());
    }
    matches
}
