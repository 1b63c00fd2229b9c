//! The task that feeds the meter, and passes on what it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until};

use super::owners::OwnerReader;
use super::report;
use super::storage::{Storage, Stored};
use super::task_files::TaskFiles;
use crate::api::usage::Task;
use crate::gpu::{Booking, Measurement, Sampling, Uuid};
use crate::kubelet::checkpoint;
use crate::node::config::{Options, ShareOverrun};
use crate::node::events::{Event, PodReference};
use crate::node::usage::{FOLDER_IN_CONTAINER, Granted, Meter, Note, Overruns, Standing, ThisNode, Totals};
use crate::node::{Input, Snapshot};
use crate::nvidia::host::Host;

/// Kubelet writes its checkpoint once our answer has reached it.
const BOOKING_DELAY: Duration = Duration::from_millis(100);
/// While a task starts or ends.
const QUICK_TICK: Duration = Duration::from_secs(1);
/// While tasks run. Their samples come sooner, unless their GPUs are out.
const SLOW_TICK: Duration = Duration::from_secs(10);
/// A crash loses this much of the running tasks' figures.
const STORE_PERIOD: Duration = Duration::from_secs(30);
const STORE_RETRY_PERIOD: Duration = Duration::from_secs(5);
/// On a node with no task, records still grow old.
const PRUNE_PERIOD: Duration = Duration::from_secs(3600);
const SWEEP_PERIOD: Duration = Duration::from_secs(120);
/// While the disk is full. Beyond this a record is only in the log.
const MAX_UNWRITTEN: usize = 1000;

/// What the routes and the metrics are answered from.
#[derive(Clone, Default)]
pub struct Latest {
    /// Those that are not on the disk yet, and then those that run.
    pub tasks: Vec<Task>,
    pub standings: BTreeMap<Uuid, Standing>,
    pub totals: Totals,
    pub over_share_now: BTreeSet<PodReference>,
}

pub struct Channels {
    pub notes: mpsc::Receiver<Note>,
    /// Those of the prepared claims, once they have been read.
    pub claim_bookings: watch::Receiver<Option<Vec<Booking>>>,
    pub measurements: mpsc::Receiver<Measurement>,
    pub snapshots: watch::Receiver<Snapshot>,
    /// Asks for the running tasks to be stored, and brings the way to say that they are.
    pub leaving: mpsc::Receiver<oneshot::Sender<()>>,
    pub sampling: watch::Sender<Sampling>,
    pub latest: watch::Sender<Latest>,
    pub events: mpsc::Sender<Event>,
    pub inputs: mpsc::Sender<Input>,
}

/// Where it reads and writes.
pub struct Places {
    pub host: Host,
    pub kubelet_socket: PathBuf,
    pub usage_dir: Option<PathBuf>,
    pub storage: Storage,
}

pub struct Metering {
    channels: Channels,
    meter: Meter,
    hides_names: bool,
    evicts: bool,
    /// As the node's state has them.
    sent_overruns: Overruns,
    kubelet_socket: PathBuf,
    owners: OwnerReader,
    task_files: TaskFiles,
    storage: Storage,
    /// One round of writes at most. A disk that hangs holds up nothing else.
    storing: JoinSet<Stored>,
    unwritten: Vec<Task>,
    have_claims_changed: bool,
    next_tick: Instant,
    next_store: Instant,
    next_sweep: Instant,
}

impl Metering {
    pub fn new(options: &Options, places: Places, channels: Channels) -> Self {
        let now = Instant::now();
        let node = ThisNode { name: options.node_name.clone().unwrap_or_default(), boot_id: places.host.boot_id() };
        Self {
            channels,
            meter: Meter::new(node, options.hide_names),
            hides_names: options.hide_names,
            evicts: options.share_overrun == ShareOverrun::Evict,
            sent_overruns: Overruns::new(),
            kubelet_socket: places.kubelet_socket,
            owners: OwnerReader::new(places.host),
            task_files: TaskFiles::new(places.usage_dir),
            storage: places.storage,
            storing: JoinSet::new(),
            unwritten: Vec::new(),
            have_claims_changed: false,
            next_tick: now,
            next_store: now,
            next_sweep: now,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        self.task_files.make_root();
        self.meter.restore(self.storage.restore());
        self.channels.snapshots.mark_changed();
        self.read_bookings();
        loop {
            let Channels { notes, claim_bookings, measurements, snapshots, leaving, .. } = &mut self.channels;
            let wake = if self.storing.is_empty() { self.next_tick.min(self.next_store) } else { self.next_tick };
            let mut is_urgent = true;
            tokio::select! {
                // A grant comes before the census that has its pod.
                biased;
                Some(note) = notes.recv() => self.on_note(note),
                Some(done) = leaving.recv() => return self.leave(done).await,
                Ok(()) = claim_bookings.changed() => {
                    self.have_claims_changed = true;
                    self.next_tick = self.next_tick.min(Instant::now() + BOOKING_DELAY);
                }
                changed = snapshots.changed() => {
                    changed?;
                    self.meter.on_devices(&snapshots.borrow_and_update().devices);
                }
                Some(measurement) = measurements.recv() => {
                    // A task can raise thousands of Xids a second.
                    is_urgent = !matches!(measurement, Measurement::Xid(_));
                    self.on_measurement(measurement);
                }
                Some(stored) = self.storing.join_next() => self.on_stored(stored?).await?,
                () = sleep_until(wake) => {}
            }
            let has_heard_all = self.channels.notes.is_empty() && self.channels.measurements.is_empty();
            if (is_urgent && has_heard_all) || Instant::now() >= wake {
                self.catch_up();
            }
        }
    }

    fn on_note(&mut self, note: Note) {
        match note {
            Note::Granted(Granted { devices, at, usage_folder }) => {
                self.meter.on_granted(&devices, at);
                self.next_tick = self.next_tick.min(Instant::now() + BOOKING_DELAY);
                if let Some(folder) = usage_folder {
                    let gpus = BTreeSet::from_iter(devices.iter().map(|device| &device.uuid));
                    self.task_files.write(&folder, &json!({"gpus": gpus, "start": at}));
                }
            }
            Note::Census(census) => {
                // Only a booking tells that an init container has a GPU before the container that keeps it.
                if self.meter.awaits_bookings() {
                    self.read_bookings();
                }
                self.meter.on_census(census, Timestamp::now());
            }
        }
    }

    fn on_measurement(&mut self, measurement: Measurement) {
        match measurement {
            Measurement::Xid(xid) => {
                self.meter.on_xid(xid, Timestamp::now());
                self.next_tick = self.next_tick.min(Instant::now() + QUICK_TICK);
            }
            Measurement::Samples(samples) => {
                for sample in samples {
                    let owners = self.owners.read(&sample);
                    self.meter.on_sample(sample, owners);
                }
            }
        }
    }

    /// Returns them only if they are all that the node has.
    fn read_bookings(&mut self) -> Option<Vec<Booking>> {
        let of_limits = checkpoint::bookings(&self.kubelet_socket, FOLDER_IN_CONTAINER);
        let of_claims = self.channels.claim_bookings.borrow().clone();
        let has_had_claims =
            self.channels.snapshots.borrow().claims.is_some() || of_claims.iter().flatten().count() > 0;
        // Kubelet has no checkpoint until some device plugin has registered.
        let mut bookings = of_limits.or(has_had_claims.then(Vec::new))?;
        bookings.extend(of_claims.iter().flatten().cloned());
        self.meter.on_bookings(&bookings);
        of_claims.map(|_| bookings)
    }

    fn catch_up(&mut self) {
        let now = Instant::now();
        let is_tick = now >= self.next_tick;
        if is_tick && (std::mem::take(&mut self.have_claims_changed) || self.meter.awaits_bookings()) {
            self.read_bookings();
        }
        self.advance();
        let is_running = !self.meter.holdings().is_empty();
        let period = match (self.meter.is_changing(), is_running) {
            (true, _) => QUICK_TICK,
            (false, true) => SLOW_TICK,
            (false, false) => SWEEP_PERIOD,
        };
        self.next_tick = if is_tick { now + period } else { self.next_tick.min(now + period) };
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_PERIOD;
            self.sweep_task_files();
        }
        if now >= self.next_store && self.storing.is_empty() {
            self.next_store = now + if is_running { STORE_PERIOD } else { PRUNE_PERIOD };
            self.storing.spawn_blocking(self.store());
        }
    }

    fn advance(&mut self) {
        let progress = self.meter.advance(Timestamp::now());
        for task in &progress.overruns {
            let _ = self.channels.events.try_send(report::overrun_event(task, self.evicts && task.end.is_none()));
        }
        self.tell_of_overruns();
        if progress.has_opened || !progress.complete.is_empty() {
            self.next_store = Instant::now();
        }
        for holding in progress.complete {
            let task = holding.record();
            self.task_files.write_record(&holding, &task);
            self.finish(task);
        }
        let mut tasks = self.unwritten.clone();
        let mut over_share_now = BTreeSet::new();
        for holding in self.meter.holdings() {
            let task = holding.record_so_far();
            over_share_now.extend(holding.is_over_share().then(|| report::pod_of(&task)));
            self.task_files.write_record(holding, &task);
            tasks.push(task);
        }
        self.channels.latest.send_replace(Latest {
            tasks,
            standings: self.meter.standings(),
            totals: self.meter.totals().clone(),
            over_share_now,
        });
        let sampling = self.meter.sampling();
        if *self.channels.sampling.borrow() != sampling {
            self.channels.sampling.send_replace(sampling);
        }
    }

    /// If the loop's queue is full, it is told after the next sample.
    fn tell_of_overruns(&mut self) {
        let overruns = self.meter.overruns();
        if overruns != self.sent_overruns && self.channels.inputs.try_send(Input::Overruns(overruns.clone())).is_ok() {
            self.sent_overruns = overruns;
        }
    }

    fn finish(&mut self, task: Task) {
        report::log(&if self.hides_names { task.clone().without_names() } else { task.clone() });
        // In a flood, the log and the record still have it all.
        let _ = self.channels.events.try_send(report::event(&task));
        if self.unwritten.len() < MAX_UNWRITTEN {
            self.unwritten.push(task);
        }
    }

    /// Nothing is removed unless kubelet tells which folders its containers have.
    fn sweep_task_files(&mut self) {
        if self.task_files.folders().is_empty() {
            return;
        }
        if let Some(bookings) = self.read_bookings() {
            self.task_files.remove_all_but(&bookings.into_iter().filter_map(|booking| booking.usage_folder).collect());
        }
    }

    fn store(&self) -> impl FnOnce() -> Stored + use<> {
        let (storage, finished, running) =
            (self.storage.clone(), self.unwritten.clone(), self.meter.holdings().to_vec());
        move || storage.store(&finished, &running)
    }

    async fn on_stored(&mut self, Stored { appended, outcome }: Stored) -> Result<()> {
        self.unwritten.drain(..appended);
        if outcome.is_err() {
            self.next_store = Instant::now() + STORE_RETRY_PERIOD;
        }
        Ok(self.channels.inputs.send(Input::UsageStored(outcome)).await?)
    }

    /// Never returns, since a task that ends takes the plugin with it.
    async fn leave(mut self, done: oneshot::Sender<()>) -> Result<()> {
        if let Some(stored) = self.storing.join_next().await {
            self.unwritten.drain(..stored?.appended);
        }
        self.advance();
        spawn_blocking(self.store()).await?;
        let _ = done.send(());
        std::future::pending().await
    }
}
