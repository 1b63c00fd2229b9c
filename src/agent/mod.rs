//! The loop that owns the node's state, and all of its reading and writing.
//!
//! Tasks send the loop inputs. After each batch it publishes what follows from the state, and tasks follow that.
//! The loop shares its thread with the answers to kubelet, so nothing on that thread waits for a file of the host.

mod blocking;
mod config;
mod delivery;
mod dra;
mod holders;
mod host_facts;
mod launcher;
mod metrics;
mod options;
mod outputs;
mod publish;
mod routes;
mod shares;
mod state_folder;
mod store;
mod usage;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::daemon::{self, Tasks};
use crate::gpu::{Booking, ListedPod};
use crate::kubelet::{Activity, pod_resources};
use crate::node::config::{OccupancyMode, Options, ShareOverrun};
use crate::node::usage::Note;
use crate::node::{Allocations, Counts, HostRead, Input, NodeState, Now, Snapshot};
use crate::nvidia::{self, host::Host};
use delivery::Preparer;
use holders::Tracker;
use host_facts::FactReader;
pub use options::AgentOptions;
use outputs::Outputs;
pub use publish::CrashedNode;
use publish::{Cluster, Publishing, connect};
use shares::Capper;
use state_folder::StateFolder;
use store::Store;

/// Time outs are looked at this often even if nothing else happens. The driver's polls come sooner.
const TICK_PERIOD: Duration = Duration::from_secs(5);
/// In its place, while a device is being withdrawn.
const WITHDRAWAL_TICK_PERIOD: Duration = Duration::from_millis(100);
const QUEUE_LENGTH: usize = 64;

pub struct Agent {
    options: AgentOptions,
    state: NodeState,
    input_sender: mpsc::Sender<Input>,
    inputs: mpsc::Receiver<Input>,
    outputs: Outputs,
    activity: Arc<Activity>,
    usage: usage::Link,
    tasks: Tasks,
    /// These two are absent without the API server.
    cluster: Option<(Client, String)>,
    publishing: Option<Publishing>,
}

fn now() -> Now {
    Now { instant: Instant::now(), timestamp: Timestamp::now() }
}

impl Agent {
    /// Starts every task. Unless `is_kubelet_idle`, kubelet is not asked who holds the GPUs now.
    ///
    /// It fails on flags that cannot be used, and on a metrics port that is taken.
    pub async fn start(node_options: Options, options: AgentOptions, is_kubelet_idle: bool) -> Result<Self> {
        let host = Host { root: options.host_root.clone() };
        let state_folder = StateFolder::new(&options.state_dir, &host.root);
        let mut store = Store::in_folder(state_folder.clone());
        let state = NodeState::new(node_options.clone(), store.read(), host.boot_id(), now())?;
        let (input_sender, inputs) = mpsc::channel(QUEUE_LENGTH);
        let outputs = Outputs::new(&state);
        let snapshots = outputs.snapshot.subscribe();
        let (usage, metering) =
            usage::prepare(&node_options, &options, state_folder.clone(), snapshots, input_sender.clone());
        let mut agent = Self {
            outputs,
            usage,
            options,
            state,
            input_sender,
            inputs,
            activity: Arc::default(),
            tasks: Tasks::default(),
            cluster: None,
            publishing: None,
        };
        agent.spawn("metering usage", blocking::on_own_thread(HostRead::Usage, agent.inputs(), metering));
        agent.start_capper(&node_options, &host, &state_folder);
        agent.start_file_tasks(&node_options, state_folder, store)?;
        let through_facts = agent.start_driver_tasks(&node_options, host);
        let at_start = if is_kubelet_idle { agent.list_allocations().await? } else { Vec::new() };
        agent.start_routes().await?;
        agent.start_cluster_tasks(node_options, at_start, through_facts).await?;
        Ok(agent)
    }

    pub fn snapshots(&self) -> watch::Receiver<Snapshot> {
        self.outputs.snapshot.subscribe()
    }

    pub fn counts(&self) -> watch::Receiver<Counts> {
        self.outputs.counts.subscribe()
    }

    pub fn inputs(&self) -> mpsc::Sender<Input> {
        self.input_sender.clone()
    }

    pub fn activity(&self) -> Arc<Activity> {
        self.activity.clone()
    }

    pub fn usage_notes(&self) -> mpsc::Sender<Note> {
        self.usage.notes.clone()
    }

    /// Where the meter learns of the claims that are prepared.
    pub fn claim_bookings(&self) -> watch::Sender<Option<Vec<Booking>>> {
        self.usage.claim_bookings.clone()
    }

    /// A client, and the Node's name.
    pub fn cluster(&self) -> Option<(Client, String)> {
        self.cluster.clone()
    }

    /// If the task ends, so does `run`.
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = Result<()>> + Send + 'static) {
        self.tasks.spawn(name, task);
    }

    /// Runs until `stop`, and then withdraws the GPUs.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                outcome = self.take_inputs() => outcome?,
                () = &mut stop => return self.leave().await,
            }
        }
    }

    /// Waits for one batch of inputs, and publishes what follows from it.
    async fn take_inputs(&mut self) -> Result<()> {
        let period = if self.state.is_withdrawing() { WITHDRAWAL_TICK_PERIOD } else { TICK_PERIOD };
        let first = tokio::select! {
            input = timeout(period, self.inputs.recv()) => input.ok().flatten().unwrap_or(Input::Tick),
            failure = self.tasks.failure() => return Err(failure),
        };
        self.state.apply(first, now())?;
        while let Ok(input) = self.inputs.try_recv() {
            self.state.apply(input, now())?;
        }
        self.outputs.update(&self.state);
        Ok(())
    }

    async fn leave(mut self) -> Result<()> {
        info!("stopping");
        self.state.apply(Input::Leaving, now())?;
        self.outputs.update(&self.state);
        while self.state.is_withdrawing() {
            self.take_inputs().await?;
        }
        if let Some(publishing) = self.publishing.take() {
            publishing.stop().await;
        }
        self.usage.leave().await;
        Ok(())
    }

    /// A site with no shares is spared its thread.
    fn start_capper(&mut self, node_options: &Options, host: &Host, state_folder: &StateFolder) {
        if node_options.shares.0.is_empty() {
            return;
        }
        let capper = Capper::new(host.clone(), state_folder.clone(), self.options.cdi_dir.clone());
        let capping = capper.run(self.outputs.cap_needs.subscribe(), self.inputs());
        self.spawn("limiting shares", blocking::on_own_thread(HostRead::Caps, self.inputs(), capping));
    }

    fn start_file_tasks(&mut self, node_options: &Options, state_folder: StateFolder, store: Store) -> Result<()> {
        let labels = self.outputs.config_label.subscribe();
        self.spawn("reading the config", config::follow(node_options.source.clone(), labels, self.inputs())?);
        self.spawn("installing gpuslot-run", launcher::install(state_folder, self.inputs()));
        self.spawn("storing faults", store.keep(self.outputs.saved.subscribe(), self.inputs()));
        Ok(())
    }

    /// Returns the way in for other inputs that need the host's facts before them.
    fn start_driver_tasks(&mut self, node_options: &Options, host: Host) -> mpsc::Sender<Input> {
        self.spawn(
            "looking for a DRA driver",
            dra::follow(host.clone(), self.options.kubelet_dir.clone(), self.inputs()),
        );

        let (event_sender, events) = mpsc::channel(QUEUE_LENGTH);
        let supervising = nvidia::supervise(
            host.clone(),
            self.outputs.watch_config.subscribe(),
            event_sender,
            self.usage.nvml.clone(),
        );
        self.spawn("watching the driver", blocking::on_own_thread(HostRead::Driver, self.inputs(), supervising));

        let preparer = Preparer::new(host.clone(), self.options.pod_name.clone(), &self.options.cdi_dir);
        let preparing = preparer.run(self.outputs.needs.subscribe(), self.inputs());
        self.spawn(
            "preparing the driver for tasks",
            blocking::on_own_thread(HostRead::Delivery, self.inputs(), preparing),
        );

        let (through_facts, others) = mpsc::channel(QUEUE_LENGTH);
        let reads_processes = node_options.occupancy != OccupancyMode::Off;
        let reader = FactReader::new(host, reads_processes, self.activity(), self.inputs());
        self.spawn("reading the host", reader.run(events, others));
        through_facts
    }

    /// Kubelet may not be running yet, and then nothing is listed.
    async fn list_allocations(&mut self) -> Result<Vec<ListedPod>> {
        let Ok(listed) = pod_resources::list(&self.options.pod_resources_socket).await else {
            return Ok(Vec::new());
        };
        self.state.apply(Input::Allocations(Allocations::listed(&listed)), now())?;
        Ok(listed)
    }

    async fn start_routes(&mut self) -> Result<()> {
        let Some(port) = self.options.metrics_port else {
            return Ok(());
        };
        let listener = daemon::listen(port, "--metrics-port").await?;
        info!(port = listener.local_addr()?.port(), "serving metrics");
        let routes = routes::routes(routes::Sources {
            snapshot: self.snapshots(),
            figures: self.outputs.figures.subscribe(),
            updated: self.outputs.updated.subscribe(),
            activity: self.activity(),
            usage: self.usage.latest.clone(),
            records: self.usage.records.clone(),
        });
        self.spawn("serving metrics", async move {
            daemon::http::serve(listener, None, routes, CancellationToken::new()).await;
            Ok(())
        });
        Ok(())
    }

    async fn start_cluster_tasks(
        &mut self,
        node_options: Options,
        at_start: Vec<ListedPod>,
        through_facts: mpsc::Sender<Input>,
    ) -> Result<()> {
        let tracker = Tracker {
            kubelet_socket: self.options.kubelet_socket.clone(),
            pod_resources_socket: self.options.pod_resources_socket.clone(),
            snapshots: self.snapshots(),
            activity: self.activity(),
            inputs: self.inputs(),
            usage_notes: self.usage_notes(),
        };
        let usage_events = self.usage.events.take().expect("the cluster's tasks start once");
        let Some((client, name)) = connect(node_options.node_name).await else {
            self.state.apply(Input::NoApiServer, now())?;
            self.outputs.update(&self.state);
            self.spawn("finding holders", tracker.run_without_api_server());
            return Ok(());
        };
        self.cluster = Some((client.clone(), name.clone()));
        self.spawn("finding holders", tracker.run(client.clone(), name.clone(), at_start));
        let (event_sender, events) = mpsc::channel(QUEUE_LENGTH);
        self.outputs.events = Some(event_sender);
        self.spawn("sending events", publish::events::send(client.clone(), name.clone(), events));
        self.spawn("sending usage events", publish::events::send(client.clone(), name.clone(), usage_events));
        if node_options.share_overrun == ShareOverrun::Evict {
            self.spawn("evicting", shares::eviction::evict(client.clone(), self.usage.latest.clone()));
        }

        let address = self.address(client.default_namespace());
        let cluster = Cluster::watch(&mut self.tasks, client, name);
        self.spawn("reading the Node and the GpuNode", cluster.clone().pass_on_requests(through_facts));
        self.spawn("following the Node", cluster.clone().pass_on_node(self.inputs()));
        self.spawn("lowering counts", publish::counts::keep_low(cluster.clone(), self.counts()));
        let (snapshots, saved) = (self.snapshots(), self.outputs.saved.subscribe());
        self.publishing = Some(Publishing::start(&mut self.tasks, cluster, address, snapshots, saved));
        Ok(())
    }

    /// Where `gpuslot status --live` finds this plugin.
    fn address(&self, namespace: &str) -> Option<String> {
        let pod = self.options.pod_name.as_ref()?;
        let port = self.options.metrics_port?;
        Some(format!("{namespace}/{pod}:{port}"))
    }
}
