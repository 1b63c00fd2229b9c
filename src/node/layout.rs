//! How the node's GPUs are cut up and named: MIG strategy, models' own names, exclusions, shares and time-slicing.

use std::collections::{BTreeMap, BTreeSet};

use super::config::{MigStrategy, Options, Settings, ShareRule, TimeSlicing};
use super::device::{Device, Sharing};
use super::problem::Problem;
use super::unavailable::NotAdvertised;
use crate::api::dra::{Class, device_name};
use crate::gpu::{Gpu, ResourceName, Share, Slice};

/// At under 100 bytes each, a list of this many stays below kubelet's 4 MiB message limit.
const MAX_DEVICES: u32 = 32_768;
const MAX_REPLICAS: u32 = 1000;

#[derive(Default)]
pub struct Layout {
    /// In the order of the GPUs. Nothing is known yet of their health or their holders.
    pub devices: Vec<Device>,
    /// Where the settings do not suit the GPUs.
    pub problems: Vec<Problem>,
}

impl Layout {
    /// For the device plugin.
    pub fn new(gpus: &[Gpu], options: &Options, settings: &Settings) -> Self {
        let mut layout = Self::unshared(gpus, options, settings);
        for rule in &options.shares.0 {
            layout.cut(rule);
        }
        layout.time_slice(&settings.time_slicing);
        layout.limit_replicas();
        layout
    }

    /// For claims, which choose among cards themselves and have no replicas. `no_shares` is why the cluster has none.
    pub fn for_claims(gpus: &[Gpu], options: &Options, settings: &Settings, no_shares: Option<&str>) -> Self {
        let mut layout = Self::unshared(gpus, options, settings);
        let time_slicing = &settings.time_slicing;
        if layout.devices.iter().any(|device| time_slicing.rules().iter().any(|rule| device.has_resource(&rule.name))) {
            layout.problems.push(Problem::NotTimeSliced);
        }
        for device in layout.devices.iter_mut().filter(|device| device.resource.is_ok()) {
            let is_mig = device.slice.is_some() && settings.mig_strategy == MigStrategy::Mixed;
            let class = if is_mig { Class::Mig } else { Class::Gpu };
            device.resource = device_name(device.uuid()).map(|_| class.resource()).ok_or(NotAdvertised::NoDeviceName);
        }
        for rule in &options.shares.0 {
            layout.open_to_shares(rule, no_shares);
        }
        layout
    }

    fn unshared(gpus: &[Gpu], options: &Options, settings: &Settings) -> Self {
        let mut layout = Self::default();
        for gpu in gpus {
            layout.add(gpu, options, settings.mig_strategy);
        }
        if settings.mig_strategy == MigStrategy::Single {
            layout.require_uniform(&options.resource_name);
        }
        layout
    }

    fn add(&mut self, gpu: &Gpu, options: &Options, strategy: MigStrategy) {
        let whole = |resource| Device::new(gpu, None, resource);
        match &gpu.slices {
            _ if options.excludes(gpu) => self.devices.push(whole(Err(NotAdvertised::Excluded))),
            None => self.devices.push(whole(Ok(options.resource_for(gpu).clone()))),
            Some(_) if strategy == MigStrategy::None => {
                self.devices.push(whole(Err(NotAdvertised::MigModeUnused)));
                self.problems.push(Problem::MigModeUnused { index: gpu.index, uuid: gpu.uuid.clone() });
            }
            Some(slices) if slices.is_empty() => self.devices.push(whole(Err(NotAdvertised::NoSlices))),
            Some(slices) => {
                for slice in slices {
                    self.devices.push(Device::new(gpu, Some(slice), slice_resource(slice, options, strategy)));
                }
            }
        }
    }

    /// Under `single` one name stands for every slice, so they must all be alike.
    fn require_uniform(&mut self, resource: &ResourceName) {
        let named: Vec<_> = self.devices.iter_mut().filter(|device| device.has_resource(resource)).collect();
        let profiles: BTreeSet<_> = named.iter().map(|device| device.card().profile).collect();
        if profiles.len() <= 1 {
            return;
        }
        for device in named {
            device.resource = Err(NotAdvertised::MigNotUniform);
        }
        let kinds =
            profiles.into_iter().map(|profile| profile.map_or("whole GPUs".into(), |profile| profile.to_string()));
        self.problems.push(Problem::MigNotUniform { kinds: kinds.collect() });
    }

    fn cut(&mut self, rule: &ShareRule) {
        for device in chosen_by(rule, &mut self.devices) {
            let share = Share::of(&device.card(), rule.parts);
            match share.and_then(|share| Some((share, device.gpu.size_of(share)?))) {
                Some((share, size)) => {
                    device.resource = Ok(share.resource());
                    device.sharing = Sharing::Shares { count: rule.parts, size };
                }
                None => self.problems.push(Problem::NotCut { index: device.gpu.index, parts: rule.parts }),
            }
        }
    }

    /// A claim says how large its share is, so the rule only chooses the GPUs.
    fn open_to_shares(&mut self, rule: &ShareRule, no_shares: Option<&str>) {
        let problem = no_shares.map(|cause| Problem::NoSharesForClaims { cause: cause.into() });
        for device in chosen_by(rule, &mut self.devices) {
            match (&problem, device.gpu.usable_memory()) {
                (None, Some(usable)) => device.sharing = Sharing::ByMemory { usable },
                (Some(problem), _) if !self.problems.contains(problem) => self.problems.push(problem.clone()),
                _ => {}
            }
        }
    }

    fn time_slice(&mut self, time_slicing: &TimeSlicing) {
        let mut seen = BTreeMap::<ResourceName, u64>::new();
        for device in self.devices.iter_mut().filter(|device| device.cap().is_none()) {
            let Ok(resource) = device.resource.clone() else {
                continue;
            };
            let position = seen.entry(resource.clone()).or_default();
            if let Some(rule) = time_slicing.rule_for(&resource, *position, device.index(), device.uuid()) {
                device.resource = Ok(rule.shared_name.clone());
                device.sharing = Sharing::Replicas { count: rule.replicas, unshared_resource: resource };
            }
            *position += 1;
        }
    }

    fn limit_replicas(&mut self) {
        let most = MAX_REPLICAS.min(MAX_DEVICES / (self.devices.len() as u32).max(1));
        if self.devices.iter().any(|device| device.capacity() > most) {
            self.problems.push(Problem::TooManyReplicas { most });
        }
        for device in &mut self.devices {
            if let Sharing::Replicas { count, .. } = &mut device.sharing {
                *count = most.min(*count);
            }
        }
    }
}

/// The first GPUs in PCI order that are still whole.
fn chosen_by<'a>(rule: &'a ShareRule, devices: &'a mut [Device]) -> impl Iterator<Item = &'a mut Device> {
    let is_whole =
        |device: &Device| device.resource.is_ok() && device.slice.is_none() && device.sharing == Sharing::Whole;
    devices.iter_mut().filter(move |device| is_whole(device) && rule.is_for(&device.gpu)).take(rule.gpus)
}

fn slice_resource(slice: &Slice, options: &Options, strategy: MigStrategy) -> Result<ResourceName, NotAdvertised> {
    if strategy == MigStrategy::Single {
        return Ok(options.resource_name.clone());
    }
    let profile = slice.profile.as_ref().ok_or(NotAdvertised::UnknownProfile)?;
    format!("nvidia.com/mig-{}", profile.spelling()).parse().map_err(|_| NotAdvertised::UnknownProfile)
}
