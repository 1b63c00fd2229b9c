//! The devices of the node's ResourceSlice, with the attribute names of NVIDIA's driver.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::dra::{DRIVER, NVIDIA_DRIVER, device_name};
use crate::gpu::{Capability, Mib};
use crate::k8s::dra::{ResourceSlice, SliceDevice};
use crate::node::device::{Device, Standing};
use crate::node::labels::nvidia::family;
use crate::node::snapshot::Snapshot;

/// These two are the API server's limits.
const MAX_DEVICES: usize = 128;
const MAX_TEXT_LENGTH: usize = 64;

/// The scheduler takes the first that fits, so the smallest cards come first, each kind in PCI order.
pub fn slice_devices(snapshot: &Snapshot) -> Vec<SliceDevice> {
    let offered = |device: &&Device| device.class().is_some() && device.standing < Standing::Going;
    let mut devices = Vec::from_iter(snapshot.listing.devices.iter().filter(offered));
    // A claim for a whole GPU should leave those that can be shared.
    devices.sort_by_key(|device| (device.standing, device.memory_for_claims().is_some(), device.card().memory_mib));
    devices.into_iter().filter_map(|device| describe(device, snapshot)).take(MAX_DEVICES).collect()
}

/// Whether another driver's slice has one of these devices.
pub fn lists_any_of(slice: &ResourceSlice, devices: &[Device]) -> bool {
    let attributes = slice.spec.devices.iter().flat_map(|device| device.attributes.values());
    let mut texts = attributes.filter_map(|attribute| attribute["string"].as_str());
    texts.any(|text| {
        let is_it =
            |device: &Device| text.eq_ignore_ascii_case(device.uuid()) || text.eq_ignore_ascii_case(&device.gpu.uuid);
        devices.iter().any(|device| device.resource.is_ok() && is_it(device))
    })
}

fn describe(device: &Device, snapshot: &Snapshot) -> Option<SliceDevice> {
    let card = device.card();
    let nvidias = [
        ("type", text(if device.slice.is_some() { "mig" } else { "gpu" })),
        ("uuid", text(device.uuid())),
        ("productName", card.model.as_deref().and_then(text)),
        ("architecture", card.capability.and_then(architecture).as_deref().and_then(text)),
        ("profile", card.profile.and_then(|profile| text(&profile.to_string()))),
        ("parentUUID", device.slice.as_ref().and_then(|_| text(&device.gpu.uuid))),
        ("cudaComputeCapability", card.capability.and_then(|capability| version(&capability.to_string()))),
        ("driverVersion", snapshot.driver_version.as_deref().and_then(version)),
        (
            "cudaDriverVersion",
            snapshot.cuda_version.and_then(|cuda| version(&format!("{}.{}", cuda.major, cuda.minor))),
        ),
    ];
    let others = [
        (format!("{DRIVER}/class"), text(&device.class()?.to_string())),
        (format!("{DRIVER}/shareable"), Some(json!({"bool": device.memory_for_claims().is_some()}))),
        ("resource.kubernetes.io/pciBusID".into(), device.gpu.pci.as_deref().and_then(text)),
    ];
    let attributes = nvidias.into_iter().map(|(name, value)| (format!("{NVIDIA_DRIVER}/{name}"), value)).chain(others);
    let memory = device.memory_for_claims().or(card.memory_mib);
    Some(SliceDevice {
        name: device_name(device.uuid())?,
        attributes: attributes.filter_map(|(name, value)| Some((name, value?))).collect(),
        capacity: BTreeMap::from_iter(memory.map(|mib| (format!("{NVIDIA_DRIVER}/memory"), amount(mib)))),
        allow_multiple_allocations: device.memory_for_claims().is_some(),
    })
}

fn text(text: &str) -> Option<Value> {
    (text.len() <= MAX_TEXT_LENGTH).then(|| json!({"string": text}))
}

/// The API server takes only three numbers with no zero in front, so `580.65.06` is `580.65.6` and `8.0` is `8.0.0`.
fn version(text: &str) -> Option<Value> {
    let mut numbers = text.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>()?;
    numbers.resize(3, 0);
    Some(json!({"version": format!("{}.{}.{}", numbers[0], numbers[1], numbers[2])}))
}

/// As the API server would write it back, so that what is stored can be compared with what is wanted.
fn amount(Mib(mib): Mib) -> Value {
    json!({"value": if mib.is_multiple_of(1024) { format!("{}Gi", mib / 1024) } else { format!("{mib}Mi") }})
}

/// As in `Ada Lovelace`.
fn architecture(capability: Capability) -> Option<String> {
    let words = Some(family(capability)).filter(|family| *family != "undefined")?.split('-');
    Some(Vec::from_iter(words.map(|word| word[..1].to_uppercase() + &word[1..])).join(" "))
}
