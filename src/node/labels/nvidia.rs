//! GPU Feature Discovery's labels, in its value formats.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::nvidia_labels::PREFIX;
use crate::api::pool::label_text;
use crate::gpu::{Capability, CudaVersion, Gpu, Inventory, ResourceName};
use crate::k8s::Labels;
use crate::k8s::node::Node;
use crate::node::config::MigStrategy;
use crate::node::device::Device;
use crate::node::host::HostFacts;

/// What the labels are made from.
pub struct Facts<'a> {
    pub gpus: &'a [Gpu],
    pub devices: &'a [Device],
    pub inventory: &'a Inventory,
    pub host: &'a HostFacts,
    pub default_resource: &'a ResourceName,
    pub mig_strategy: MigStrategy,
}

/// Whether GPU Feature Discovery runs on the node.
///
/// It always writes a timestamp unless told not to, and Node Feature Discovery lists the labels that it sets.
pub fn discovery_runs(node: &Node) -> bool {
    let through_nfd = node.annotation("nfd.node.kubernetes.io/feature-labels").unwrap_or_default();
    node.labels().contains_key("nvidia.com/gfd.timestamp") || through_nfd.contains("nvidia.com/gpu.count")
}

pub fn family(Capability { major, minor }: Capability) -> &'static str {
    match (major, minor) {
        (1, _) => "tesla",
        (2, _) => "fermi",
        (3, _) => "kepler",
        (5, _) => "maxwell",
        (6, _) => "pascal",
        (7, ..5) => "volta",
        (7, _) => "turing",
        (8, ..9) => "ampere",
        (8, _) => "ada-lovelace",
        (9, _) => "hopper",
        (10 | 12, _) => "blackwell",
        (13, _) => "rubin",
        _ => "undefined",
    }
}

pub fn labels(facts: &Facts) -> Labels {
    let whole = main_model(facts);
    let slices = slices_by_profile(facts.devices);
    let Some(first) = whole.first().copied().or(facts.devices.first()) else {
        return Labels::new();
    };
    let mut writer = Writer::default();
    if !whole.is_empty() {
        writer.resource("gpu", &whole);
    } else if facts.mig_strategy == MigStrategy::Single && slices.is_empty() && first.cap().is_none() {
        writer.invalid_mig_layout(&first.gpu);
    } else {
        writer.gpus_not_offered(&first.gpu, facts.gpus);
    }
    for (profile, devices) in &slices {
        match facts.mig_strategy {
            MigStrategy::Single => writer.resource("gpu", devices),
            MigStrategy::None | MigStrategy::Mixed => writer.resource(&format!("mig-{profile}"), devices),
        }
    }
    writer.driver(facts.inventory);
    writer.model(&first.gpu, facts.host);
    writer.node(facts);
    writer.0
}

/// The labels have room for one model of whole GPU. It is the one that a plain request is most likely to get.
fn main_model<'a>(facts: &Facts<'a>) -> Vec<&'a Device> {
    let mut by_model = BTreeMap::<_, Vec<&Device>>::new();
    let is_whole = |device: &&Device| device.resource.is_ok() && device.slice.is_none() && device.cap().is_none();
    for device in facts.devices.iter().filter(is_whole) {
        by_model.entry(&device.gpu.model).or_default().push(device);
    }
    let is_default =
        |device: &Device| device.unshared_resource() == Some(facts.default_resource) || device.class().is_some();
    by_model.into_values().max_by_key(|devices| (is_default(devices[0]), devices.len())).unwrap_or_default()
}

fn slices_by_profile(devices: &[Device]) -> BTreeMap<String, Vec<&Device>> {
    let mut by_profile = BTreeMap::<_, Vec<_>>::new();
    for device in devices.iter().filter(|device| device.resource.is_ok()) {
        if let Some(profile) = device.card().profile {
            by_profile.entry(profile.spelling()).or_default().push(device);
        }
    }
    by_profile
}

fn product(device: &Device) -> Option<String> {
    let card = device.card();
    let mut product = label_text(&card.model?);
    if let Some(profile) = card.profile {
        product += &format!("-MIG-{}", profile.spelling());
    }
    let keeps_its_name = device.resource.as_ref().ok() == device.unshared_resource();
    if device.replicas().is_some() && keeps_its_name {
        product += "-SHARED";
    }
    Some(product)
}

#[derive(Default)]
struct Writer(Labels);

impl Writer {
    fn put(&mut self, key: &str, value: impl ToString) {
        self.0.insert(format!("{PREFIX}{key}"), label_text(&value.to_string()));
    }

    fn put_if_known(&mut self, key: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.put(key, value);
        }
    }

    /// `devices` are alike, and at least one.
    fn resource(&mut self, stem: &str, devices: &[&Device]) {
        let shared = devices.iter().find(|device| device.replicas().is_some());
        let example = shared.unwrap_or(&devices[0]);
        self.put_if_known(&format!("{stem}.product"), product(example));
        self.put(&format!("{stem}.count"), devices.len());
        self.put_if_known(&format!("{stem}.memory"), example.card().memory_mib);
        self.put(&format!("{stem}.replicas"), example.capacity());
        self.put(&format!("{stem}.sharing-strategy"), if shared.is_some() { "time-slicing" } else { "none" });
        for (part, count) in example.slice.iter().flat_map(|slice| &slice.parts) {
            self.put(&format!("{stem}.{part}"), count);
        }
    }

    fn gpus_not_offered(&mut self, example: &Gpu, gpus: &[Gpu]) {
        self.put_if_known("gpu.product", example.model.as_ref());
        self.put("gpu.count", gpus.iter().filter(|gpu| gpu.model == example.model).count());
        self.put_if_known("gpu.memory", example.memory_mib);
        self.put("gpu.replicas", 0);
        self.put("gpu.sharing-strategy", "none");
    }

    fn invalid_mig_layout(&mut self, example: &Gpu) {
        self.put_if_known("gpu.product", example.model.as_ref().map(|model| format!("{model}-MIG-INVALID")));
        self.put("gpu.count", 0);
        self.put("gpu.memory", 0);
        self.put("gpu.replicas", 0);
        self.put("gpu.sharing-strategy", "none");
    }

    /// Each version has two sets of keys, an older and a newer.
    fn driver(&mut self, inventory: &Inventory) {
        if let Some(version) = &inventory.driver_version {
            let mut pieces = version.split('.');
            for (name, older_name) in [("major", "major"), ("minor", "minor"), ("revision", "rev")] {
                let piece = pieces.next().unwrap_or_default();
                self.put(&format!("cuda.driver-version.{name}"), piece);
                self.put(&format!("cuda.driver.{older_name}"), piece);
            }
            self.put("cuda.driver-version.full", version);
        }
        if let Some(CudaVersion { major, minor }) = inventory.cuda_version {
            for stem in ["cuda.runtime-version", "cuda.runtime"] {
                self.put(&format!("{stem}.major"), major);
                self.put(&format!("{stem}.minor"), minor);
            }
            self.put("cuda.runtime-version.full", format!("{major}.{minor}"));
        }
    }

    fn model(&mut self, gpu: &Gpu, host: &HostFacts) {
        if let Some(capability) = gpu.capability {
            self.put("gpu.family", family(capability));
            self.put("gpu.compute.major", capability.major);
            self.put("gpu.compute.minor", capability.minor);
        }
        let mode = match host.on_bus(gpu.pci.as_deref()).map(|on_bus| on_bus.class.as_str()) {
            Some("0x030000") => "graphics",
            Some("0x030200") => "compute",
            _ => "unknown",
        };
        self.put("gpu.mode", mode);
    }

    fn node(&mut self, facts: &Facts) {
        self.put("gpu.machine", facts.host.machine.as_deref().unwrap_or("unknown"));
        let cliques: BTreeSet<_> = facts.gpus.iter().filter_map(|gpu| gpu.clique.as_ref()).collect();
        if cliques.len() == 1 {
            self.put_if_known("gpu.clique", cliques.first());
        }
        self.put("mig.capable", facts.gpus.iter().any(|gpu| gpu.mig_capable));
        match facts.mig_strategy {
            MigStrategy::None => {}
            MigStrategy::Single => self.put("mig.strategy", "single"),
            MigStrategy::Mixed => self.put("mig.strategy", "mixed"),
        }
        self.put("mps.capable", false);
    }
}
