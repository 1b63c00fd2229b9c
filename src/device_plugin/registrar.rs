//! Keeps one endpoint for each resource registered with kubelet, unless another plugin serves the GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::endpoint::Endpoint;
use super::folder::{FileIdentity, FolderWatch};
use super::front_end::FrontEnd;
use super::other_plugin;
use super::readmission::{self, KubeletId};
use super::service::Service;
use crate::daemon::Backoff;
use crate::gpu::ResourceName;
use crate::kubelet::pod_resources;
use crate::node::{Input, OtherPlugin, Registration, Snapshot};

/// When a stream ends, kubelet disconnects whoever has its name by then. That must not be our new one.
const DISCONNECT_TIME: Duration = Duration::from_millis(100);
/// For a busy kubelet to show that it has done so.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const DISCONNECT_CHECK_PERIOD: Duration = Duration::from_millis(10);
/// A kubelet that is away for less than this is only restarting, which is no problem to report.
const RESTART_TIME: Duration = Duration::from_secs(30);
/// After a restart of kubelet, the other plugin needs a moment to come back.
const OTHER_PLUGIN_RETURN_TIME: Duration = Duration::from_secs(15);
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(10);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// File events and stream ends wake the loop. This is for what they miss.
const CHECK_PERIOD: Duration = Duration::from_secs(5);

struct Registrar {
    front_end: FrontEnd,
    folder: FolderWatch,
    endpoints: BTreeMap<ResourceName, Endpoint>,
    /// As it was last seen.
    kubelet: watch::Sender<KubeletId>,
    readmitted: watch::Receiver<KubeletId>,
    kubelet_restarted: Option<Instant>,
    /// What the node was last told.
    reported: Option<Registration>,
    /// Since when a registration that we had cannot be renewed.
    failing_since: Option<Instant>,
    other_plugin: watch::Sender<Option<OtherPlugin>>,
    hung_up: Arc<Notify>,
    backoff: Backoff,
}

/// Runs until the agent has gone.
pub async fn run(front_end: FrontEnd) -> Result<()> {
    let folder = front_end.kubelet_socket.parent().context("--kubelet-socket must be a path to a socket")?;
    let (kubelet, running) = watch::channel(FileIdentity::of(&front_end.kubelet_socket));
    let (readmitted_sender, readmitted) = watch::channel(None);
    let readmissions = readmission::follow(front_end.clone(), running, readmitted_sender);
    let registrar = Registrar {
        folder: FolderWatch::new(folder),
        endpoints: BTreeMap::new(),
        kubelet,
        readmitted,
        kubelet_restarted: None,
        reported: None,
        failing_since: None,
        other_plugin: watch::Sender::new(None),
        hung_up: Arc::default(),
        backoff: Backoff::new(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE),
        front_end,
    };
    tokio::select! {
        ended = registrar.run() => ended,
        ended = readmissions => ended,
    }
}

impl Registrar {
    async fn run(mut self) -> Result<()> {
        loop {
            self.reconcile().await?;
        }
    }

    /// Takes one step, and waits until there may be another to take.
    async fn reconcile(&mut self) -> Result<()> {
        self.folder.renew();
        self.notice_restart();
        let wanted = self.front_end.snapshots.borrow().listing.resources();
        // In DRA mode there may be nothing to register, and another plugin would still hand out the same cards.
        let is_for_claims = self.front_end.snapshots.borrow().listing.is_for_claims();
        let has_gpus = is_for_claims || !wanted.is_empty();
        let count_before = self.endpoints.len();
        // Streams stay open while we stand down: closing one would make kubelet disconnect the other plugin.
        let stands_down = self.stood_down_for().is_some();
        self.endpoints.retain(|resource, endpoint| (stands_down || wanted.contains(resource)) && endpoint.is_alive());
        if self.endpoints.len() < count_before {
            sleep(DISCONNECT_TIME).await;
            return Ok(());
        }

        let unserved: Vec<_> =
            wanted.iter().filter(|resource| !self.endpoints.contains_key(*resource)).cloned().collect();
        // A new kubelet has nobody to let go of, and is about to admit its pods.
        if !self.has_just_restarted() && self.stood_down_for().is_none() {
            self.await_disconnection(&unserved).await;
        }
        let is_idle = !has_gpus && self.endpoints.is_empty();
        let other = if is_idle { None } else { self.find_other_plugin(&unserved).await };
        let registration = match other.or_else(|| self.plugin_that_may_return()) {
            Some(other) => {
                self.other_plugin.send_replace(Some(other.clone()));
                Registration::StoodDown(other)
            }
            None if self.stood_down_for().is_some() && !self.endpoints.is_empty() => {
                // Kubelet took the other plugin in their place, so we register anew.
                for endpoint in self.endpoints.values() {
                    endpoint.close();
                }
                return Ok(());
            }
            None => self.register(unserved).await,
        };
        let is_registered = registration == Registration::Registered;
        if has_gpus {
            self.report(registration).await?;
        }
        self.wait(&wanted, is_for_claims, is_registered).await
    }

    async fn report(&mut self, registration: Registration) -> Result<()> {
        let is_lost =
            matches!(registration, Registration::Failed(_)) && self.reported == Some(Registration::Registered);
        self.failing_since = is_lost.then(|| self.failing_since.unwrap_or_else(Instant::now));
        let may_be_restart = self.failing_since.is_some_and(|since| since.elapsed() < RESTART_TIME);
        if !may_be_restart && self.reported.as_ref() != Some(&registration) {
            self.reported = Some(registration.clone());
            self.front_end.inputs.send(Input::Registration(registration)).await?;
        }
        Ok(())
    }

    /// Waits until kubelet has let go of whoever served these resources last, which may be a crashed plugin.
    async fn await_disconnection(&self, resources: &[ResourceName]) {
        let is_any_served = async || {
            let served = pod_resources::served_resources(&self.front_end.pod_resources_socket).await;
            served.is_ok_and(|served| resources.iter().any(|resource| served.contains(resource)))
        };
        let disconnected = async {
            while !resources.is_empty() && is_any_served().await {
                sleep(DISCONNECT_CHECK_PERIOD).await;
            }
        };
        let _ = timeout(DISCONNECT_TIMEOUT, disconnected).await;
    }

    fn notice_restart(&mut self) {
        let kubelet = FileIdentity::of(&self.front_end.kubelet_socket);
        if kubelet != *self.kubelet.borrow() {
            self.kubelet.send_replace(kubelet);
            self.kubelet_restarted = Some(Instant::now());
            self.backoff.reset();
        }
        self.endpoints.retain(|_, endpoint| endpoint.kubelet == kubelet);
    }

    async fn find_other_plugin(&self, unserved: &[ResourceName]) -> Option<OtherPlugin> {
        let FrontEnd { kubelet_socket, pod_resources_socket, .. } = &self.front_end;
        let own_sockets: Vec<_> = self.endpoints.values().map(|endpoint| endpoint.path.as_path()).collect();
        other_plugin::find(kubelet_socket, pod_resources_socket, &own_sockets, unserved).await
    }

    fn stood_down_for(&self) -> Option<&OtherPlugin> {
        match &self.reported {
            Some(Registration::StoodDown(other)) => Some(other),
            _ => None,
        }
    }

    /// Kubelet removes every socket when it starts, so a plugin that is missing then may not have gone.
    fn plugin_that_may_return(&self) -> Option<OtherPlugin> {
        let may_return = self.kubelet.borrow().is_none() || self.has_just_restarted();
        self.stood_down_for().filter(|_| may_return).cloned()
    }

    fn has_just_restarted(&self) -> bool {
        self.kubelet_restarted.is_some_and(|at| at.elapsed() < OTHER_PLUGIN_RETURN_TIME)
    }

    async fn register(&mut self, unserved: Vec<ResourceName>) -> Registration {
        self.other_plugin.send_replace(None);
        let mut outcome = Registration::Registered;
        for resource in unserved {
            let service = Service {
                resource: resource.clone(),
                snapshots: self.front_end.snapshots.clone(),
                activity: self.front_end.activity.clone(),
                usage: self.front_end.usage.clone(),
                other_plugin: self.other_plugin.subscribe(),
                kubelet: *self.kubelet.borrow(),
                readmitted: self.readmitted.clone(),
                open_streams: watch::Sender::new(0),
                closed: CancellationToken::new(),
            };
            match Endpoint::register(service, &self.front_end, self.hung_up.clone()).await {
                Ok(endpoint) => {
                    self.endpoints.insert(resource, endpoint);
                }
                Err(cause) => outcome = Registration::Failed(format!("{cause}: {}", cause.root_cause())),
            }
        }
        outcome
    }

    async fn wait(&mut self, wanted: &BTreeSet<ResourceName>, is_for_claims: bool, is_registered: bool) -> Result<()> {
        let has_changed = |Snapshot { listing, .. }: &Snapshot| {
            listing.resources() != *wanted || listing.is_for_claims() != is_for_claims
        };
        let pause = if is_registered {
            self.backoff.reset();
            CHECK_PERIOD
        } else {
            self.backoff.next_pause()
        };
        tokio::select! {
            changed = self.front_end.snapshots.wait_for(has_changed) => {
                changed?;
            }
            () = self.hung_up.notified() => {}
            // A failed attempt makes and removes a socket of ours, which must not wake us for the next.
            () = self.folder.changed(is_registered) => {}
            () = sleep(pause) => {}
        }
        Ok(())
    }
}
