//! The node's devices, as the pools that admission reads.

use std::collections::BTreeMap;

use crate::api::dra::Class;
use crate::api::pool::Pool;
use crate::gpu::{Card, MIB_PER_CLAIMED_GB, ResourceName, Uuid};
use crate::node::device::Device;

pub fn pools(devices: &[Device]) -> Vec<Pool> {
    let mut by_resource = BTreeMap::<&ResourceName, Vec<&Device>>::new();
    let mut by_class = BTreeMap::<Class, BTreeMap<Card, u32>>::new();
    for device in devices {
        match (device.class(), &device.resource) {
            (Some(class), _) => *by_class.entry(class).or_default().entry(device.card()).or_default() += 1,
            (None, Ok(resource)) => by_resource.entry(resource).or_default().push(device),
            (None, Err(_)) => {}
        }
        if let Some(usable) = device.memory_for_claims() {
            let gigabytes = (usable.0 / MIB_PER_CLAIMED_GB) as u32;
            *by_class.entry(Class::Share).or_default().entry(device.card()).or_default() += gigabytes;
        }
    }
    let mut pools = Vec::from_iter(by_class.iter().map(|(class, counts)| Pool::of_class(*class, counts)));
    for (resource, devices) in by_resource {
        let cards = devices.iter().map(|device| device.card()).collect();
        let count = devices.iter().map(|device| device.capacity()).sum();
        let is_shared = devices.iter().any(|device| device.replicas().is_some());
        pools.push(Pool::new(resource.clone(), cards, count, is_shared));
    }
    pools
}

/// For each device, the position of its card among all those of the pools.
pub fn card_positions<'a>(devices: &'a [Device], pools: &[Pool]) -> BTreeMap<&'a Uuid, usize> {
    let position = |device: &Device| {
        let mut cards = pools.iter().flat_map(|pool| pool.cards.iter().map(move |card| (pool, card)));
        cards.position(|(pool, card)| device.has_resource(&pool.resource) && *card == device.card())
    };
    devices.iter().filter_map(|device| Some((device.uuid(), position(device)?))).collect()
}
