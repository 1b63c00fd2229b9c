//! Keeps the node's ResourceSlice in step with the snapshot, and tells the node where that stands.
//!
//! Kubelet deletes the slice each time that it starts, so the slice is watched and made again.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use kube::api::PatchParams;
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::front_end::FrontEnd;
use super::own_slice::OwnSlice;
use super::shares::{self, is_any_shared};
use super::sockets::Registration;
use crate::api::dra::{DRIVER, Mode};
use crate::api::gpu_node::Phase;
use crate::daemon::{Backoff, watch_all};
use crate::k8s::dra::ResourceSlice;
use crate::node::claims::{lists_any_of, slice_devices};
use crate::node::{ClaimService, Claims, Input, OtherDriver, Snapshot};

/// For the scheduler to see that the slice has gone, and for a pod that it had just placed to reach the node.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// Claims keep their GPUs while their driver is upgraded, and kubelet deletes its slices meanwhile.
const OTHER_DRIVER_RETURN_TIME: Duration = Duration::from_secs(300);
/// The watch logs why it fails, and tells nobody else.
const LISTING_TIME: Duration = Duration::from_secs(30);
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(5);
/// How often the times above are looked at.
const TICK_PERIOD: Duration = Duration::from_secs(5);

struct Publisher {
    front_end: FrontEnd,
    client: Client,
    own: OwnSlice,
    registration: watch::Receiver<Registration>,
    began: Instant,
    /// The node's, of every driver, by name. Absent until they have been listed.
    slices: Option<BTreeMap<String, ResourceSlice>>,
    /// The pages of a list that is under way.
    listing: BTreeMap<String, ResourceSlice>,
    has_asked_about_shares: bool,
    no_shares: Option<String>,
    write_failure: Option<String>,
    absent_since: Option<Instant>,
    /// With the time when it was last seen.
    other_driver: Option<(String, Instant)>,
    reported: Option<ClaimService>,
}

pub async fn run(mut front_end: FrontEnd, registration: watch::Receiver<Registration>) -> Result<()> {
    loop {
        front_end.snapshots.wait_for(|snapshot| snapshot.claims == Some(Claims::Possible)).await?;
        let Some((client, node)) = front_end.cluster.clone() else {
            let failure = Some("the plugin has no API server".into());
            front_end.inputs.send(Input::ClaimService(ClaimService { failure, ..ClaimService::default() })).await?;
            return std::future::pending().await;
        };
        let publisher = Publisher {
            own: OwnSlice::new(&client, &node),
            registration: registration.clone(),
            began: Instant::now(),
            slices: None,
            listing: BTreeMap::new(),
            has_asked_about_shares: !front_end.wants_shares,
            no_shares: None,
            write_failure: None,
            absent_since: None,
            other_driver: None,
            reported: None,
            front_end: front_end.clone(),
            client,
        };
        publisher.run(&node).await?;
        front_end.inputs.send(Input::ClaimService(ClaimService::default())).await?;
    }
}

impl Publisher {
    /// Returns once claims are past.
    async fn run(mut self, node: &str) -> Result<()> {
        let mut events = watch_all(Api::<ResourceSlice>::all(self.client.clone()), &format!("spec.nodeName={node}"));
        let mut backoff = Backoff::new(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE);
        loop {
            let snapshot = self.front_end.snapshots.borrow_and_update().clone();
            if snapshot.claims != Some(Claims::Possible) {
                return Ok(());
            }
            // The node must not take the slice for withdrawn while it is being written.
            self.report(&snapshot).await?;
            self.write_failure = self.write_what_differs(&snapshot).await.err().map(|cause| format!("{cause:#}"));
            self.report(&snapshot).await?;
            let wake = match &self.write_failure {
                Some(cause) => {
                    warn!("{cause}");
                    sleep(backoff.next_pause()).await;
                    Instant::now()
                }
                None => {
                    backoff.reset();
                    let settled = self.absent_since.map(|since| since + SETTLING_TIME);
                    settled.filter(|at| *at > Instant::now()).unwrap_or(Instant::now() + TICK_PERIOD)
                }
            };
            tokio::select! {
                biased;
                Some(event) = events.next() => self.on_event(event),
                changed = self.front_end.snapshots.changed() => changed?,
                changed = self.registration.changed() => changed?,
                () = sleep_until(wake) => {}
            }
        }
    }

    fn on_event(&mut self, event: Event<ResourceSlice>) {
        match (event, &mut self.slices) {
            (Event::Init, _) => self.listing.clear(),
            (Event::InitApply(slice), _) => drop(self.listing.insert(slice.name_any(), slice)),
            (Event::InitDone, slices) => *slices = Some(std::mem::take(&mut self.listing)),
            (Event::Apply(slice), Some(slices)) => drop(slices.insert(slice.name_any(), slice)),
            (Event::Delete(slice), Some(slices)) => drop(slices.remove(&slice.name_any())),
            (Event::Apply(_) | Event::Delete(_), None) => {}
        }
    }

    fn own_slice(&self) -> Option<&ResourceSlice> {
        self.slices.as_ref()?.get(&self.own.name)
    }

    async fn write_what_differs(&mut self, snapshot: &Snapshot) -> Result<()> {
        if self.slices.is_none() || snapshot.phase == Phase::Starting {
            return Ok(());
        }
        if snapshot.mode != Mode::Dra {
            return if self.own_slice().is_some() { self.own.delete().await } else { Ok(()) };
        }
        if !self.has_asked_about_shares {
            self.no_shares = shares::obstacle(&self.client, &self.own, self.front_end.options.shares_since).await?;
            self.has_asked_about_shares = true;
        }
        let mut devices = slice_devices(snapshot);
        // The snapshot may not have taken in the last report yet.
        let is_out_of_date = self.no_shares.is_some() && is_any_shared(&devices);
        if is_out_of_date || self.other_driver.is_some() {
            devices.clear();
        }
        let present = self.own_slice();
        // A pod that came before kubelet knew the driver would wait a minute for its next try.
        let is_too_early = *self.registration.borrow() != Registration::Done;
        if is_too_early || present.is_some_and(|slice| slice.spec.devices == devices) {
            return Ok(());
        }
        let generation = present.map_or(1, |slice| slice.spec.pool.generation + 1);
        let stored = self.own.apply(&devices, generation, snapshot.node_uid.as_deref(), PatchParams::default()).await?;
        if is_any_shared(&devices) && !is_any_shared(&stored.spec.devices) {
            self.no_shares = Some(shares::GATE_IS_OFF.into());
        } else {
            ensure!(stored.spec.devices == devices, "the API server has changed the ResourceSlice's devices");
        }
        self.on_event(Event::Apply(stored));
        Ok(())
    }

    async fn report(&mut self, snapshot: &Snapshot) -> Result<()> {
        let now = Instant::now();
        let is_absent = snapshot.mode != Mode::Dra && self.slices.is_some() && self.own_slice().is_none();
        self.absent_since = is_absent.then(|| self.absent_since.unwrap_or(now));
        let mut slices = self.slices.iter().flat_map(BTreeMap::values);
        if let Some(other) = slices.find(|slice| slice.spec.driver != DRIVER && lists_any_of(slice, &snapshot.devices))
        {
            self.other_driver = Some((other.spec.driver.clone(), now));
        }
        self.other_driver.take_if(|(_, seen)| now - *seen >= OTHER_DRIVER_RETURN_TIME);

        let registration = self.registration.borrow_and_update().clone();
        let failure = match &registration {
            Registration::Failed(cause) => Some(cause.clone()),
            _ if self.slices.is_none() && now - self.began >= LISTING_TIME => {
                Some("ResourceSlices cannot be listed".into())
            }
            _ => self.write_failure.clone(),
        };
        let service = ClaimService {
            is_published: registration == Registration::Done && self.own_slice().is_some(),
            is_withdrawn: self.absent_since.is_some_and(|since| now - since >= SETTLING_TIME),
            no_shares: self.no_shares.clone(),
            other_driver: self.other_driver.clone().map(|(name, _)| OtherDriver::Named(name)),
            failure,
        };
        if self.reported.as_ref() != Some(&service) {
            self.reported = Some(service.clone());
            self.front_end.inputs.send(Input::ClaimService(service)).await?;
        }
        Ok(())
    }
}
