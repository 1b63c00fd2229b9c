//! What kubelet is offered under one resource name, which devices it should prefer, and what it gets for them.

use std::collections::{BTreeMap, BTreeSet};

use super::cdi::ContainerEdits;
use super::choice::{MAX_GPUS, Set, best_set, members, set_of};
use super::config::SharePolicy;
use super::device::{Device, Standing};
use super::edits::{CdiRequest, ContainerConfig, cdi_request, edits};
use crate::gpu::{DeviceId, Links, Uuid};

pub struct Offer<'a> {
    /// In PCI order. A position below is an index into this.
    pub devices: Vec<&'a Device>,
    pub links: &'a Links,
    pub config: &'a ContainerConfig,
}

/// All that one container gets.
#[derive(Debug)]
pub struct Grant {
    pub edits: ContainerEdits,
    pub cdi: CdiRequest,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0:?} is not a device of this resource")]
    UnknownDevice(String),
    #[error("{uuid} has just been withdrawn ({cause}); submit the pod again")]
    Withdrawn { uuid: Uuid, cause: String },
    #[error("{0} shares were asked for, and failRequestsGreaterThanOne allows one")]
    TooManyReplicas(usize),
    #[error("{0} shares were asked for, and a container holds one; ask for a larger share or a whole GPU")]
    SeveralShares(usize),
}

/// The replicas of one device while some are being picked.
#[derive(Clone, Default)]
struct Replicas<'a> {
    free: Vec<&'a DeviceId>,
    picked: u32,
}

impl Offer<'_> {
    fn position(&self, id: &DeviceId) -> Option<usize> {
        self.devices.iter().position(|device| device.has_id(id))
    }

    /// What a container gets for the devices that kubelet has chosen. A refusal fails its pod.
    pub fn grant(&self, ids: &[DeviceId]) -> Result<Grant, Refusal> {
        let mut positions = BTreeSet::new();
        for id in ids {
            positions.insert(self.position(id).ok_or_else(|| Refusal::UnknownDevice(id.to_string()))?);
        }
        let devices: Vec<_> = positions.into_iter().map(|position| self.devices[position]).collect();
        for device in &devices {
            if let Some(cause) = device.harm() {
                return Err(Refusal::Withdrawn { uuid: device.uuid().clone(), cause: cause.to_string() });
            }
        }
        if ids.len() > 1 && devices.iter().any(|device| device.cap().is_some()) {
            return Err(Refusal::SeveralShares(ids.len()));
        }
        let has_replicas = ids.iter().any(|id| id.replica.is_some());
        if has_replicas && ids.len() > 1 && self.config.settings.time_slicing.fail_requests_greater_than_one {
            return Err(Refusal::TooManyReplicas(ids.len()));
        }
        Ok(Grant { edits: edits(&devices, self.config), cdi: cdi_request(&devices, self.config) })
    }

    /// The best `count` of the free devices, with all the required ones among them.
    ///
    /// It never fails, since an error would fail the pod. Kubelet makes up a short answer itself.
    pub fn prefer(&self, free: &[DeviceId], required: &[DeviceId], count: usize) -> Vec<DeviceId> {
        let are_whole = self.devices.iter().all(|device| device.slice.is_none() && device.replicas().is_none());
        if are_whole && self.devices.len() <= MAX_GPUS {
            self.prefer_best_connected(free, required, count)
        } else {
            self.prefer_by_load(free, required, count)
        }
    }

    fn prefer_best_connected(&self, free: &[DeviceId], required: &[DeviceId], count: usize) -> Vec<DeviceId> {
        let mut required = self.set_of_ids(required);
        let mut free = self.set_of_ids(free) | required;
        for worst in [Standing::Going, Standing::LastResort, Standing::Offered] {
            let better = self.set_where(|device| device.standing <= worst);
            let narrowed = (free & better) | required;
            if narrowed.count_ones() as usize >= count {
                free = narrowed;
            } else {
                // There are too few of the better ones, so each of them is taken.
                required = narrowed;
            }
        }
        let chosen = best_set(&self.link_scores(), free, required, count);
        members(chosen).flat_map(|position| self.devices[position].ids()).collect()
    }

    fn set_of_ids(&self, ids: &[DeviceId]) -> Set {
        set_of(ids.iter().filter_map(|id| self.position(id)))
    }

    fn set_where(&self, test: impl Fn(&Device) -> bool) -> Set {
        set_of((0..self.devices.len()).filter(|position| test(self.devices[*position])))
    }

    fn link_scores(&self) -> Vec<Vec<u32>> {
        let row = |one: &&Device| self.devices.iter().map(|other| self.links.score(one.uuid(), other.uuid())).collect();
        self.devices.iter().map(row).collect()
    }

    /// For replicas and slices, between which links do not count.
    fn prefer_by_load(&self, free: &[DeviceId], required: &[DeviceId], count: usize) -> Vec<DeviceId> {
        let positions: BTreeMap<&Uuid, usize> = self.devices.iter().map(|device| device.uuid()).zip(0..).collect();
        let required: BTreeSet<_> = required.iter().collect();
        let mut replicas = vec![Replicas::default(); self.devices.len()];
        for id in free.iter().filter(|id| !required.contains(id)) {
            if let Some(&position) = positions.get(&id.uuid) {
                replicas[position].free.push(id);
            }
        }
        for id in &required {
            if let Some(&position) = positions.get(&id.uuid) {
                replicas[position].picked += 1;
            }
        }

        let mut chosen: Vec<DeviceId> = required.into_iter().cloned().collect();
        while chosen.len() < count {
            let candidates = self.devices.iter().zip(&mut replicas).filter(|(_, replicas)| !replicas.free.is_empty());
            let Some((_, best)) = candidates.min_by_key(|(device, replicas)| self.rank(device, replicas)) else {
                break;
            };
            best.picked += 1;
            chosen.extend(best.free.pop().cloned());
        }
        chosen
    }

    /// Lower is better: by its standing, then not yet in this container, and then by its load.
    fn rank(&self, device: &Device, replicas: &Replicas) -> impl Ord + use<> {
        let in_use = i64::from(device.capacity()) - replicas.free.len() as i64;
        // A GPU that is cut is of no use as a whole, so nothing is gained by keeping it empty.
        let is_packed = self.config.settings.share_policy == SharePolicy::Packed && device.cap().is_none();
        (device.standing, replicas.picked > 0, if is_packed { -in_use } else { in_use }, replicas.picked)
    }
}
