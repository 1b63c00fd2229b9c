//! Finds out which pod holds which device.
//!
//! The pods are watched, and each new one is looked up in kubelet's checkpoint. A PodResources List during any allocation
//! can make kubelet give a device twice, and on a busy node nothing tells for sure that none is under way. So a List is
//! made only where the checkpoint cannot be read, and only while kubelet seems to admit no pod.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use kube::runtime::watcher::Event;
use kube::{Api, Client};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::debug;

use crate::daemon::{Backoff, watch_cached, within_deadline};
use crate::gpu::{Checkpoint, ListedPod};
use crate::k8s::dra::ResourceClaim;
use crate::k8s::pod::Pod;
use crate::kubelet::{Activity, QUIET_TIME, checkpoint, pod_resources};
use crate::node::claims::PodClaims;
use crate::node::usage::{Census, Note};
use crate::node::{Allocations, Input, PodIndex, Snapshot};

/// Without the API server, nothing says when a pod has ended.
const POLL_PERIOD: Duration = Duration::from_secs(10);
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(500);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);

pub struct Tracker {
    pub kubelet_socket: PathBuf,
    pub pod_resources_socket: PathBuf,
    pub activity: Arc<Activity>,
    pub snapshots: watch::Receiver<Snapshot>,
    pub inputs: mpsc::Sender<Input>,
    pub usage_notes: mpsc::Sender<Note>,
}

/// The watch on the node's pods.
struct Pods {
    index: PodIndex,
    /// The pages of a list that is under way.
    listing: Vec<Pod>,
    has_been_listed: bool,
    /// Kubelet may never list some pod, so it is asked less and less often until another comes.
    backoff: Backoff,
    next_try: Instant,
    next_claim_try: Instant,
}

impl Tracker {
    pub async fn run_without_api_server(self) -> Result<()> {
        loop {
            let _ = timeout(POLL_PERIOD, self.activity.next_grant()).await;
            while !self.activity.is_quiet() {
                sleep(QUIET_TIME).await;
            }
            if let Ok(listed) = pod_resources::list(&self.pod_resources_socket).await {
                let allocations = Allocations::listed(&listed);
                self.tell_meter(Census::of_allocations(&allocations));
                self.inputs.send(Input::Allocations(allocations)).await?;
            }
        }
    }

    /// `at_start` is what kubelet listed before we registered.
    pub async fn run(mut self, client: Client, node: String, at_start: Vec<ListedPod>) -> Result<()> {
        // A node without GPUs costs the API server no watch on its pods.
        self.snapshots.wait_for(|snapshot| !snapshot.devices.is_empty() || !snapshot.listing.held.is_empty()).await?;
        let mut events = watch_cached(Api::<Pod>::all(client.clone()), &format!("spec.nodeName={node}"));
        let mut pods = Pods {
            index: PodIndex::new(at_start),
            listing: Vec::new(),
            has_been_listed: false,
            backoff: Backoff::new(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE),
            next_try: Instant::now(),
            next_claim_try: Instant::now(),
        };
        let mut sent = None;
        let mut sent_census = None;
        let mut is_census_due = false;
        loop {
            pods.index.add_resources(self.snapshots.borrow_and_update().listing.resources());
            pods.index.add_resources(self.snapshots.borrow().names_for_limits.clone());
            let has_work = pods.index.has_unknown_pods() || pods.index.pods_with_unread_claims().next().is_some();
            tokio::select! {
                Some(event) = events.next() => self.on_event(event, &mut pods).await?,
                changed = self.snapshots.changed() => changed?,
                () = sleep(QUIET_TIME), if has_work || is_census_due => {}
            }
            if !pods.has_been_listed {
                continue;
            }
            if pods.index.has_unknown_pods() && pods.next_try <= Instant::now() {
                self.look_up_pods(&mut pods).await?;
            }
            self.read_claims(&client, &mut pods).await;
            let allocations = pods.index.allocations();
            let census = Census::of_pods(pods.index.pods(), &allocations);
            is_census_due = sent_census.as_ref() != Some(&census) && !self.tell_meter(census.clone());
            if !is_census_due {
                sent_census = Some(census);
            }
            if sent.as_ref() != Some(&allocations) {
                sent = Some(allocations.clone());
                self.inputs.send(Input::Allocations(allocations)).await?;
            }
        }
    }

    /// Returns whether it has taken the census. Holders are never kept waiting for the meter.
    fn tell_meter(&self, census: Census) -> bool {
        self.usage_notes.try_send(Note::Census(census)).is_ok()
    }

    async fn on_event(&self, event: Event<Pod>, pods: &mut Pods) -> Result<()> {
        match event {
            Event::Init => pods.listing.clear(),
            Event::InitApply(pod) => pods.listing.push(pod),
            Event::InitDone => {
                let checkpoint = self.read_checkpoint().await?.unwrap_or_default();
                pods.index.replace(std::mem::take(&mut pods.listing), &checkpoint);
                pods.has_been_listed = true;
            }
            Event::Apply(pod) => {
                let may_have_new_devices = pods.index.insert(pod);
                if may_have_new_devices {
                    pods.backoff.reset();
                    pods.next_try = Instant::now();
                }
            }
            Event::Delete(pod) => pods.index.remove(&pod),
        }
        Ok(())
    }

    async fn look_up_pods(&self, pods: &mut Pods) -> Result<()> {
        if let Some(checkpoint) = self.read_checkpoint().await? {
            pods.index.learn_from_checkpoint(&checkpoint);
        } else if pods.index.is_admitting() || !self.activity.is_quiet() {
            return Ok(());
        } else {
            match pod_resources::list(&self.pod_resources_socket).await {
                Ok(listed) => pods.index.learn_from_list(&listed),
                Err(cause) => debug!("cannot list pod resources: {cause:#}"),
            }
        }
        pods.next_try = Instant::now() + pods.backoff.next_pause();
        Ok(())
    }

    /// The claims tell what the scheduler has booked, also before kubelet has had them prepared.
    async fn read_claims(&self, client: &Client, pods: &mut Pods) {
        pods.index.set_reads_claims(self.snapshots.borrow().claims.is_some());
        if pods.next_claim_try > Instant::now() {
            return;
        }
        for pod in Vec::from_iter(pods.index.pods_with_unread_claims().cloned()) {
            match claims_of(client, &pod).await {
                Ok(claims) => {
                    let devices = &self.snapshots.borrow().devices;
                    pods.index.learn_claims(&pod, PodClaims { pod: &pod, claims: &claims, devices }.assignments());
                }
                Err(cause) => {
                    debug!("cannot read a pod's claims: {cause:#}");
                    pods.next_claim_try = Instant::now() + pods.backoff.next_pause();
                    return;
                }
            }
        }
    }

    async fn read_checkpoint(&self) -> Result<Option<Checkpoint>> {
        let kubelet_socket = self.kubelet_socket.clone();
        Ok(spawn_blocking(move || checkpoint::read(&kubelet_socket)).await?)
    }
}

async fn claims_of(client: &Client, pod: &Pod) -> Result<Vec<ResourceClaim>> {
    let api = Api::namespaced(client.clone(), pod.metadata.namespace.as_deref().unwrap_or_default());
    let mut claims = Vec::new();
    for name in BTreeSet::from_iter(pod.claims().map(|(_, name)| name)) {
        claims.extend(within_deadline(api.get_opt(name)).await?);
    }
    Ok(claims)
}
