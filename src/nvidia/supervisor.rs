//! Keeps one child watching every GPU that should be watched, and has others look at the rest now and then.
//!
//! When the set of GPUs changes, a new child starts beside the old one, which ends only once the new one listens. So
//! a healthy GPU is never closed, and none of its Xids is missed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::child::{Job, Report, Step, Work};
use super::host::Host;
use super::installation::{self, NVML};
use super::process::{Child, ChildId, Message};
use crate::gpu::{Failure, Installation, Measurement, NvmlEvent, Sampling, Survey, WatchConfig};

/// Without persistence mode, starting NVML starts each GPU's firmware.
const START_TIMEOUT: Duration = Duration::from_secs(90);
/// While a child that has hung holds the GPUs they have started already, and they are not being polled.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(3);
/// A reset is refused in the moment of a look, so looks grow rarer.
const MIN_LOOK_PERIOD: Duration = Duration::from_secs(8);
const MAX_LOOK_PERIOD: Duration = Duration::from_secs(60);
/// One crash costs only a child. A second within this time takes out the GPU that it was about.
const CRASH_MEMORY: Duration = Duration::from_secs(60);
const QUEUE_LENGTH: usize = 64;

/// The way to the part that works out what tasks use. Nothing here ever waits for it.
#[derive(Clone)]
pub struct Metering {
    pub sampling: watch::Receiver<Sampling>,
    pub measurements: mpsc::Sender<Measurement>,
}

struct Watcher {
    child: Child,
    installation: Installation,
    hidden: BTreeSet<u32>,
    /// The GPUs that answered it.
    opened: BTreeSet<u32>,
    /// What it surveyed is no longer true.
    is_outdated: bool,
    /// A GPU that did not answer it does now.
    lacks_a_gpu: bool,
    has_hung: bool,
}

impl Watcher {
    /// It can go on if no other child will start.
    fn is_sound(&self) -> bool {
        !self.is_outdated && !self.has_hung
    }
}

struct Supervisor {
    host: Host,
    config: WatchConfig,
    events: mpsc::Sender<NvmlEvent>,
    metering: Metering,
    messages: mpsc::Sender<(ChildId, Message)>,
    last_id: ChildId,
    /// The child that listens.
    active: Option<Watcher>,
    /// The child that will take over once it listens.
    starting: Option<Watcher>,
    /// By minor number, as is `stuck`. A GPU gets no other look until its last one has gone.
    looks: BTreeMap<u32, Child>,
    stuck: BTreeMap<u32, Failure>,
    /// By minor number, the GPUs on which NVML has failed while it was sampling.
    unsampled: BTreeSet<u32>,
    last_crash: Option<Instant>,
    /// After a crash, the GPUs stay offered until then while the next child starts.
    must_listen_by: Option<Instant>,
    next_start: Instant,
    next_look: Instant,
    look_period: Duration,
}

/// Follows `config` until its sender goes. It reads the host's files, so it needs a thread that may block.
pub async fn supervise(
    host: Host,
    mut config: watch::Receiver<WatchConfig>,
    events: mpsc::Sender<NvmlEvent>,
    metering: Metering,
) -> Result<()> {
    let (sender, mut messages) = mpsc::channel(QUEUE_LENGTH);
    let mut supervisor = Supervisor::new(host, events, metering, sender);
    config.mark_changed();
    loop {
        let deadline = supervisor.must_listen_by;
        tokio::select! {
            changed = config.changed() => {
                changed?;
                let latest = config.borrow_and_update().clone();
                supervisor.configure(latest).await?;
            }
            Some((id, message)) = messages.recv() => supervisor.on_message(id, message).await?,
            () = sleep_until(supervisor.next_start), if supervisor.needs_watcher() => supervisor.start_watcher().await?,
            () = sleep_until(supervisor.next_look), if supervisor.may_look() => supervisor.start_looks(),
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => supervisor.report_not_watching().await?,
        }
    }
}

impl Supervisor {
    fn new(
        host: Host,
        events: mpsc::Sender<NvmlEvent>,
        metering: Metering,
        messages: mpsc::Sender<(ChildId, Message)>,
    ) -> Self {
        Self {
            host,
            events,
            metering,
            messages,
            config: WatchConfig::default(),
            last_id: 0,
            active: None,
            starting: None,
            looks: BTreeMap::new(),
            stuck: BTreeMap::new(),
            unsampled: BTreeSet::new(),
            last_crash: None,
            must_listen_by: None,
            next_start: Instant::now(),
            next_look: Instant::now(),
            look_period: MIN_LOOK_PERIOD,
        }
    }

    async fn configure(&mut self, config: WatchConfig) -> Result<()> {
        let earlier = std::mem::replace(&mut self.config, config);
        if self.config.driver_root != earlier.driver_root {
            for watcher in self.watchers() {
                watcher.is_outdated = true;
            }
        }
        if !self.config.faulty.is_subset(&earlier.faulty) && self.active.is_some() {
            self.look_again_soon();
        }
        if self.config.release && !earlier.release {
            self.end_watchers();
            for look in self.looks.values() {
                look.kill();
            }
            self.set_stuck(BTreeMap::new()).await?;
            self.events.send(NvmlEvent::Released).await?;
        }
        self.stop_if_all_stuck().await
    }

    fn watchers(&mut self) -> impl Iterator<Item = &mut Watcher> {
        self.active.iter_mut().chain(&mut self.starting)
    }

    fn end_watchers(&mut self) {
        self.active = None;
        self.starting = None;
    }

    async fn report_not_watching(&mut self) -> Result<()> {
        self.must_listen_by = None;
        Ok(self.events.send(NvmlEvent::NotWatching).await?)
    }

    /// No new child would replace the old one then, and it may hold GPUs that must be closed.
    async fn stop_if_all_stuck(&mut self) -> Result<()> {
        if self.is_all_stuck() {
            self.end_watchers();
            self.report_not_watching().await?;
        }
        Ok(())
    }

    fn look_again_soon(&mut self) {
        self.look_period = MIN_LOOK_PERIOD;
        self.next_look = Instant::now() + MIN_LOOK_PERIOD;
    }

    async fn set_stuck(&mut self, stuck: BTreeMap<u32, Failure>) -> Result<()> {
        if stuck != self.stuck {
            self.stuck = stuck;
            self.events.send(NvmlEvent::Stuck(self.stuck.clone())).await?;
        }
        Ok(())
    }

    fn hidden(&self) -> BTreeSet<u32> {
        self.config.cordoned.iter().chain(&self.config.faulty).chain(self.stuck.keys()).copied().collect()
    }

    /// Then a watcher would most likely hang too, and a process that hangs in the kernel cannot be killed.
    fn is_all_stuck(&self) -> bool {
        !self.stuck.is_empty() && self.host.gpu_minors().is_subset(&self.hidden())
    }

    fn needs_watcher(&self) -> bool {
        let newest = self.starting.as_ref().or(self.active.as_ref());
        let is_current =
            newest.is_some_and(|watcher| watcher.is_sound() && !watcher.lacks_a_gpu && watcher.hidden == self.hidden());
        !is_current && !self.config.release && self.config.driver_root.is_some() && !self.is_all_stuck()
    }

    fn may_look(&self) -> bool {
        self.starting.is_none() && (self.active.is_some() || !self.stuck.is_empty())
    }

    fn find_installation(&self) -> Option<Installation> {
        installation::find(&self.host, self.config.driver_root.as_ref()?)
    }

    fn spawn(&mut self, installation: &Installation, hidden: BTreeSet<u32>, timeout: Duration) -> Result<Child> {
        let work = Work::Watch { library: installation.nvml.clone(), unsampled: self.unsampled.clone() };
        self.last_id += 1;
        Child::spawn(
            self.last_id,
            &Job { host_root: self.host.root.clone(), hidden, work },
            timeout,
            self.metering.sampling.clone(),
            self.messages.clone(),
        )
    }

    async fn start_watcher(&mut self) -> Result<()> {
        let Some(installation) = self.find_installation() else {
            return self
                .on_failed_start(format!("{NVML} is neither under the driver root nor on the loader's path"))
                .await;
        };
        let is_takeover = self.active.as_ref().is_some_and(|active| active.has_hung);
        let hidden = self.hidden();
        match self.spawn(&installation, hidden.clone(), if is_takeover { TAKEOVER_TIMEOUT } else { START_TIMEOUT }) {
            Ok(child) => {
                let opened = BTreeSet::new();
                self.starting = Some(Watcher {
                    child,
                    installation,
                    hidden,
                    opened,
                    is_outdated: false,
                    lacks_a_gpu: false,
                    has_hung: false,
                });
                Ok(())
            }
            Err(cause) => self.on_failed_start(format!("{cause:#}")).await,
        }
    }

    /// A child that still works is kept, since its GPUs must not be closed.
    async fn on_failed_start(&mut self, cause: String) -> Result<()> {
        self.starting = None;
        self.next_start = Instant::now() + RETRY_PERIOD;
        if self.active.as_ref().is_some_and(Watcher::is_sound) {
            warn!("the set of watched GPUs cannot be changed yet: {cause}");
            return Ok(());
        }
        self.active = None;
        Ok(self.events.send(NvmlEvent::Absent(cause)).await?)
    }

    /// Looks at each GPU that is neither watched nor cordoned, with a child that can open only that one.
    fn start_looks(&mut self) {
        self.look_period = (self.look_period * 2).clamp(MIN_LOOK_PERIOD, MAX_LOOK_PERIOD);
        self.next_look = Instant::now() + self.look_period;
        let mut present = self.host.gpu_minors();
        present.extend(self.stuck.keys());
        let watched = self.active.as_ref().map(|active| active.opened.clone()).unwrap_or_default();
        let unwatched = present.difference(&watched).filter(|minor| !self.config.cordoned.contains(minor));
        let due: Vec<u32> = unwatched.copied().filter(|minor| !self.looks.contains_key(minor)).collect();
        for minor in due {
            let Some(installation) = self.find_installation() else {
                return;
            };
            let others = present.iter().copied().filter(|other| *other != minor).collect();
            match self.spawn(&installation, others, START_TIMEOUT) {
                Ok(child) => {
                    self.looks.insert(minor, child);
                }
                Err(cause) => warn!("cannot look at /dev/nvidia{minor}: {cause:#}"),
            }
        }
    }

    async fn on_message(&mut self, id: ChildId, message: Message) -> Result<()> {
        if let Some(minor) = self.looks.iter().find_map(|(minor, look)| (look.id == id).then_some(*minor)) {
            return self.on_look_message(minor, message).await;
        }
        let is = |watcher: &Option<Watcher>| watcher.as_ref().is_some_and(|watcher| watcher.child.id == id);
        let (is_active, is_starting) = (is(&self.active), is(&self.starting));
        match message {
            // A child that is ending may be the only one that heard it.
            Message::Report(Report::Xid(xid)) => {
                self.measure(Measurement::Xid(xid.clone()));
                self.events.send(NvmlEvent::Xid(xid)).await?;
            }
            Message::Report(Report::Samples(samples)) => self.measure(Measurement::Samples(samples)),
            Message::Report(Report::Readings(readings)) if self.active.is_some() => {
                self.events.send(NvmlEvent::Readings(readings)).await?;
            }
            Message::Report(Report::Warning(text)) => warn!("{text}"),
            Message::Report(Report::Survey(survey)) if is_starting => self.take_over(survey).await?,
            Message::Report(Report::Absent(cause)) if is_starting => self.on_failed_start(cause).await?,
            Message::Report(Report::Outdated) if is_active => {
                if let Some(active) = &mut self.active {
                    active.is_outdated = true;
                }
            }
            Message::Failed(failure, step) if is_active || is_starting => {
                self.on_watcher_failure(is_active, failure, step).await?;
            }
            _ => {}
        }
        Ok(())
    }

    fn measure(&self, measurement: Measurement) {
        // If the queue is full, that time counts as not measured.
        let _ = self.metering.measurements.try_send(measurement);
    }

    async fn take_over(&mut self, survey: Survey) -> Result<()> {
        let mut watcher = self.starting.take().expect("the survey is from the starting child");
        let cards = survey.inventory.gpus.iter().chain(&survey.inventory.display_cards);
        watcher.opened = cards.filter_map(|gpu| gpu.minor).collect();
        let (installation, hidden) = (watcher.installation.clone(), watcher.hidden.clone());
        self.must_listen_by = None;
        let earlier = self.active.replace(watcher);
        if earlier.is_none() {
            // The driver may have been loaded again, which ends faults.
            self.next_look = Instant::now();
            self.look_period = Duration::ZERO;
        }
        Ok(self.events.send(NvmlEvent::Watching { survey: survey.into(), installation, hidden }).await?)
    }

    async fn on_watcher_failure(&mut self, is_active: bool, failure: Failure, step: Step) -> Result<()> {
        let gpu = if let Step::Calling(minor) | Step::Sampling(minor) = step { minor } else { None };
        warn!(minor = gpu, "NVML has {failure}; its process is replaced");
        match &mut self.active {
            // Its other threads go on listening until the next child does.
            Some(active) if is_active && failure == Failure::Hung => active.has_hung = true,
            _ if is_active => {
                self.active = None;
                self.must_listen_by = Some(Instant::now() + TAKEOVER_TIMEOUT);
            }
            _ => self.starting = None,
        }
        if let Step::Sampling(Some(minor)) = step {
            warn!("the usage of tasks on /dev/nvidia{minor} is not measured until the plugin restarts");
            self.unsampled.insert(minor);
            return Ok(());
        }
        if failure == Failure::Crashed {
            let earlier = self.last_crash.replace(Instant::now());
            if earlier.is_none_or(|earlier| earlier.elapsed() > CRASH_MEMORY) {
                return Ok(());
            }
        }

        let suspects = self.suspects(gpu);
        if suspects.is_empty() {
            return self.on_failed_start(format!("NVML has {failure}")).await;
        }
        let mut stuck = self.stuck.clone();
        stuck.extend(suspects.into_iter().map(|minor| (minor, failure)));
        self.set_stuck(stuck).await?;
        self.look_again_soon();
        self.stop_if_all_stuck().await
    }

    /// Where no one GPU can be blamed, all are that no working child vouches for. The looks clear those that answer.
    fn suspects(&self, blamed: Option<u32>) -> BTreeSet<u32> {
        if let Some(minor) = blamed {
            return [minor].into();
        }
        let suspects = &self.host.gpu_minors() - &self.hidden();
        match self.active.as_ref().filter(|active| active.is_sound()) {
            Some(active) => &suspects - &active.opened,
            None => suspects,
        }
    }

    async fn on_look_message(&mut self, minor: u32, message: Message) -> Result<()> {
        let look = &self.looks[&minor];
        match message {
            Message::Ended => {
                self.looks.remove(&minor);
            }
            _ if look.is_killed() => {}
            Message::Failed(..) => look.kill(),
            Message::Report(Report::Absent(_)) => {
                look.kill();
                self.clear_stuck(minor).await?;
            }
            Message::Report(Report::Survey(survey)) => {
                look.kill();
                if !survey.inventory.gpus.is_empty() && !self.hidden().contains(&minor) {
                    for watcher in self.watchers() {
                        watcher.lacks_a_gpu = true;
                    }
                }
                self.events.send(NvmlEvent::Looked { minor, survey: survey.into() }).await?;
                self.clear_stuck(minor).await?;
            }
            Message::Report(_) => {}
        }
        Ok(())
    }

    async fn clear_stuck(&mut self, minor: u32) -> Result<()> {
        let mut stuck = self.stuck.clone();
        stuck.remove(&minor);
        self.set_stuck(stuck).await
    }
}
