//! Who holds which GPU from when to when, and so whose each sample is.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::census::{Census, PodFacts};
use super::holding::{Holding, Place, ThisNode};
use super::pod_state::{HandedOut, PodState};
use super::timeline::{Owners, Timeline};
use super::totals::{Sums, Totals};
use crate::api::usage::Task;
use crate::gpu::{Booking, DeviceId, Sample, Sampling, Uuid, Xid};
use crate::node::device::Device;

/// A GPU is sampled closely for this long after it is handed out, and after its container starts. So a task of a few
/// seconds is seen, and a long one costs little.
const CLOSE_TIME: SignedDuration = SignedDuration::from_secs(30);
/// A GPU that has not been sampled for this long may have become busy.
const STALE_AFTER: SignedDuration = SignedDuration::from_secs(30);
/// For the checkpoint and the pod to tell of the same task, whichever comes first.
const MEETING_TIME: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default)]
pub struct Meter {
    node: ThisNode,
    hides_names: bool,
    /// By GPU or slice. One that goes stays here, since its last holder's record needs it.
    places: HashMap<Uuid, Place>,
    /// By GPU.
    timelines: HashMap<Uuid, Timeline>,
    handed_out: HandedOut,
    /// By GPU or slice.
    close_until: HashMap<Uuid, Timestamp>,
    /// By GPU, how often a task has come or gone. A slice has no load that could be mixed up.
    turns: HashMap<Uuid, u64>,
    /// By their key in the census.
    pods: BTreeMap<String, PodState>,
    /// Until the first census, nothing is known of the pods of restored holdings.
    has_census: bool,
    holdings: Vec<Holding>,
    totals: Totals,
}

/// How a held GPU or slice stands now. Of several holders, the first counts for one figure and the busiest for the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standing {
    pub held_seconds: f64,
    pub idle_seconds: Option<f64>,
}

/// The containers that have had more than their share: each one's pod's UID, and its name.
pub type Overruns = BTreeSet<(String, String)>;

pub struct Progress {
    /// Some container has begun to hold GPUs.
    pub has_opened: bool,
    /// These have just been found to have more than their share.
    pub overruns: Vec<Task>,
    /// The meter has done with these.
    pub complete: Vec<Holding>,
}

impl Meter {
    pub fn new(node: ThisNode, hides_names: bool) -> Self {
        Self { node, hides_names, ..Self::default() }
    }

    /// Carries on with the holdings that an earlier plugin left.
    pub fn restore(&mut self, mut holdings: Vec<Holding>) {
        for holding in &mut holdings {
            // The runtime gives a container that died with its node the time of the next boot for its end.
            let pod = self.pods.entry(holding.pod_key.clone()).or_default();
            if holding.boot_id != self.node.boot_id {
                holding.end_at(holding.seen);
                pod.is_from_earlier_boot = true;
            }
            pod.opened.insert(holding.task.container.clone());
        }
        self.holdings = holdings;
    }

    pub fn on_devices(&mut self, devices: &[Device]) {
        for device in devices {
            let gpu_instance = device.slice.as_ref().and_then(|slice| slice.gpu_instance);
            let place = Place {
                gpu: device.gpu.clone(),
                gpu_instance,
                card: device.card(),
                is_shared: device.replicas().is_some(),
            };
            self.places.insert(device.uuid().clone(), place);
        }
    }

    pub fn on_granted(&mut self, devices: &[DeviceId], at: Timestamp) {
        for device in devices {
            self.handed_out.insert(device.clone(), at);
            self.close_until.insert(device.uuid.clone(), at + CLOSE_TIME);
            *self.turns.entry(device.uuid.clone()).or_default() += 1;
        }
    }

    /// Whether kubelet's checkpoint may have something that we lack.
    pub fn awaits_bookings(&self) -> bool {
        let lacks_bookings = |pod: &PodState| pod.granted.is_some() && pod.bookings.is_empty() && pod.ended.is_none();
        !self.handed_out.is_empty() || self.pods.values().any(lacks_bookings)
    }

    /// Whether something is about to follow from time alone.
    pub fn is_changing(&self) -> bool {
        !self.close_until.is_empty() || self.holdings.iter().any(|holding| holding.task.end.is_some())
    }

    /// Takes all of kubelet's checkpoint. Kubelet drops an ended pod from it, so what was there before is kept.
    pub fn on_bookings(&mut self, bookings: &[Booking]) {
        for pod in self.pods.values_mut() {
            pod.is_in_checkpoint = false;
        }
        for booking in bookings {
            let pod = self.pods.entry(booking.pod_uid.clone()).or_default();
            pod.is_in_checkpoint = true;
            if !pod.bookings.contains(booking) {
                pod.claim_grants(&booking.devices, &mut self.handed_out);
                pod.bookings.push(booking.clone());
                if let Some(granted) = pod.granted {
                    self.end_earlier_holders(booking, granted);
                }
            }
        }
    }

    /// Kubelet gives a device again only once its holder has ended, which the API server may be slow to tell us.
    fn end_earlier_holders(&mut self, booking: &Booking, granted: Timestamp) {
        for (key, pod) in &mut self.pods {
            if *key != booking.pod_uid && pod.granted < Some(granted) && pod.has_any_of(&booking.devices) {
                pod.ended.get_or_insert(granted);
            }
        }
    }

    pub fn on_census(&mut self, Census(census): Census, now: Timestamp) {
        if !self.has_census {
            self.has_census = true;
            self.end_restored_holdings(&census);
        }
        for pod in self.pods.values_mut() {
            pod.missing.get_or_insert(now);
        }
        for (key, facts) in census {
            let pod = self.pods.entry(key).or_default();
            // Without the API server, a later pod of the same name has the same key.
            if pod.ended.is_some() && facts.uid.is_none() {
                *pod = PodState::default();
            }
            if pod.bookings.is_empty() && pod.opened.is_empty() {
                let devices = facts.containers.iter().flat_map(|container| &container.devices);
                pod.claim_grants(devices, &mut self.handed_out);
            }
            pod.facts = Some(facts);
            pod.missing = None;
        }
        for pod in self.pods.values_mut() {
            if pod.facts.as_ref().is_some_and(|facts| facts.has_ended || pod.missing.is_some()) {
                pod.ended.get_or_insert(now);
            }
        }
    }

    /// Where nothing tells when a pod ended while no plugin ran, it ended when it was last seen.
    fn end_restored_holdings(&mut self, census: &BTreeMap<String, PodFacts>) {
        for holding in &mut self.holdings {
            if census.get(&holding.pod_key).is_none_or(|facts| facts.has_ended && facts.finished().is_none()) {
                holding.end_at(holding.seen);
            }
        }
    }

    pub fn on_sample(&mut self, sample: Sample, owners: Owners) {
        self.timelines.entry(sample.uuid.clone()).or_default().add_sample(sample, owners);
    }

    pub fn on_xid(&mut self, xid: Xid, now: Timestamp) {
        self.timelines.entry(xid.uuid.clone()).or_default().add_xid(xid, now);
    }

    /// Works out what follows from all that it has been told.
    pub fn advance(&mut self, now: Timestamp) -> Progress {
        let count_before = self.holdings.len();
        self.open_holdings(now);
        let has_opened = self.holdings.len() > count_before;
        let mut holdings = std::mem::take(&mut self.holdings);
        let mut overruns = Vec::new();
        let starts = starts_by_device(&holdings);
        for holding in &mut holdings {
            self.update_from_pod(holding, now);
            self.update_from_gpus(holding, &starts, now);
            self.count(holding, now);
            if holding.note_overrun() {
                overruns.push(holding.record());
            }
        }
        let complete = Vec::from_iter(holdings.extract_if(.., |holding| holding.is_complete(now)));
        self.holdings = holdings;
        self.forget_what_is_over(now);
        Progress { has_opened, overruns, complete }
    }

    fn open_holdings(&mut self, now: Timestamp) {
        for (key, pod) in &mut self.pods {
            let Some(facts) = &pod.facts else {
                continue;
            };
            for (position, container) in facts.containers.iter().enumerate() {
                if pod.opened.contains(&container.name) {
                    continue;
                }
                let devices = pod.devices_of(container);
                // One that ended before this process began has its record from an earlier one.
                let is_past = pod.granted.is_none() && pod.end_of(facts, position, now).is_some();
                let start = pod.start_of(facts, position, now).filter(|_| !is_past && !devices.is_empty());
                if let Some(start) = start {
                    pod.opened.insert(container.name.clone());
                    self.holdings.push(Holding::new(key, facts, container, &self.node, start));
                }
            }
        }
    }

    fn update_from_pod(&mut self, holding: &mut Holding, now: Timestamp) {
        let Some(pod) = self.pods.get(&holding.pod_key) else {
            return;
        };
        for booking in pod.bookings.iter().filter(|booking| booking.container == holding.task.container) {
            holding.usage_folders.extend(booking.usage_folder.clone());
            holding.task.share_mib = booking.share.map(|size| size.0).or(holding.task.share_mib);
        }
        let Some(facts) = &pod.facts else {
            return;
        };
        let Some(position) = facts.containers.iter().position(|container| container.name == holding.task.container)
        else {
            holding.end_at(now);
            return;
        };
        let container = &facts.containers[position];
        // A container that asks for two resources gets them one after the other.
        holding.add_devices(&pod.devices_of(container));
        let has_just_started = !container.ids.is_subset(&holding.container_ids);
        holding.seen = now;
        holding.task.exit_code = container.exit_code;
        if let (None, Some(end)) = (holding.task.end, pod.end_of(facts, position, now)) {
            holding.end_at(end);
            for device in &holding.task.gpus {
                *self.turns.entry(device.clone()).or_default() += 1;
            }
        }
        if has_just_started {
            // Those of older runs go, since a container may be restarted thousands of times.
            holding.container_ids = container.ids.clone();
            self.close_until.extend(holding.tallies.keys().map(|device| (device.clone(), now + CLOSE_TIME)));
        }
    }

    fn update_from_gpus(&self, holding: &mut Holding, starts: &Starts, now: Timestamp) {
        for device in holding.task.gpus.clone() {
            let Some(place) = self.places.get(&device) else {
                continue;
            };
            if holding.task.model.is_none() {
                holding.describe(place);
            }
            if let Some(timeline) = self.timelines.get(&place.gpu.uuid) {
                holding.take_samples(&device, place, timeline, now);
                holding.take_xids(&device, place, timeline, company_since(starts, &device, holding.task.start), now);
            }
        }
    }

    fn count(&mut self, holding: &mut Holding, now: Timestamp) {
        let sums = if holding.is_complete(now) {
            holding.close_windows();
            Sums { tasks: Some(1.0), ..holding.sums() }
        } else if holding.task.gpus.iter().any(|device| self.places.contains_key(device)) {
            holding.sums()
        } else {
            // Its type is not known yet.
            return;
        };
        let namespace = if self.hides_names { String::new() } else { holding.task.namespace.clone() };
        let key = (namespace, holding.task.r#type.clone().unwrap_or_default());
        self.totals.add(key, &mut holding.counted, sums, now);
    }

    fn forget_what_is_over(&mut self, now: Timestamp) {
        self.handed_out.retain(|_, at| *at + MEETING_TIME > now);
        self.close_until.retain(|_, until| *until > now);
        self.totals.forget_unused(now);
        let is_held = |key: &String| self.holdings.iter().any(|holding| holding.pod_key == *key);
        self.pods.retain(|key, pod| {
            is_held(key) || pod.is_in_checkpoint || pod.missing.is_none_or(|since| since + MEETING_TIME > now)
        });
    }

    pub fn sampling(&self) -> Sampling {
        let mut sampling = Sampling::new();
        let just_handed_out = self.close_until.keys().map(|device| (device, None));
        let held = self
            .holdings
            .iter()
            .flat_map(|holding| holding.task.gpus.iter().map(|device| (device, Some(&holding.task))));
        for (device, task) in just_handed_out.chain(held) {
            let Some(place) = self.places.get(device) else {
                continue;
            };
            let is_ending = task.is_some_and(|task| task.end.is_some());
            let is_shared = place.is_shared || task.is_some_and(|task| task.shared);
            let pace = sampling.entry(place.gpu.uuid.clone()).or_default();
            pace.is_close |= is_ending || self.close_until.contains_key(device);
            pace.by_process |= is_shared && place.gpu.uuid == *device;
            pace.turn = self.turns.get(&place.gpu.uuid).copied().unwrap_or(0);
        }
        sampling
    }

    pub fn holdings(&self) -> &[Holding] {
        &self.holdings
    }

    pub fn overruns(&self) -> Overruns {
        let over = self.holdings.iter().filter(|holding| holding.has_overrun);
        over.map(|holding| (holding.pod_key.clone(), holding.task.container.clone())).collect()
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// By GPU or slice.
    pub fn standings(&self) -> BTreeMap<Uuid, Standing> {
        let mut standings = BTreeMap::<Uuid, Standing>::new();
        for holding in self.holdings.iter().filter(|holding| holding.task.end.is_none()) {
            for (device, tally) in &holding.tallies {
                let held_seconds = holding.held_seconds();
                let is_fresh = tally.measured_seconds > 0.0 && tally.until > holding.seen - STALE_AFTER;
                let idle_seconds = is_fresh.then_some(tally.idle_stretch_seconds);
                let standing = standings.entry(device.clone()).or_insert(Standing { held_seconds, idle_seconds });
                standing.held_seconds = standing.held_seconds.max(held_seconds);
                standing.idle_seconds = standing.idle_seconds.zip(idle_seconds).map(|(one, other)| one.min(other));
            }
        }
        standings
    }
}

/// When each holder of a device got it, the earliest first.
type Starts = HashMap<Uuid, Vec<Timestamp>>;

fn starts_by_device(holdings: &[Holding]) -> Starts {
    let mut starts = Starts::new();
    for holding in holdings {
        for device in &holding.task.gpus {
            starts.entry(device.clone()).or_default().push(holding.task.start);
        }
    }
    for of_device in starts.values_mut() {
        of_device.sort_unstable();
    }
    starts
}

/// The earliest start on a device, leaving out that of the holder who asks.
fn company_since(starts: &Starts, device: &Uuid, own_start: Timestamp) -> Option<Timestamp> {
    let of_device = starts.get(device)?;
    of_device.get(usize::from(of_device.first() == Some(&own_start))).copied()
}
