//! What joins the meter's task to the rest of the plugin.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;

use super::journal::Limits;
use super::metering::{Channels, Latest, Metering, Places};
use super::route::Records;
use super::storage::Storage;
use crate::agent::AgentOptions;
use crate::agent::state_folder::StateFolder;
use crate::gpu::Booking;
use crate::node::config::Options;
use crate::node::events::Event;
use crate::node::usage::Note;
use crate::node::{Input, Snapshot};
use crate::nvidia::{self, host::Host};

/// Enough for every task of a large node to start or end at once.
const QUEUE_LENGTH: usize = 256;
/// A disk that hangs must not hold up the next plugin.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Link {
    pub notes: mpsc::Sender<Note>,
    pub claim_bookings: watch::Sender<Option<Vec<Booking>>>,
    pub nvml: nvidia::Metering,
    pub latest: watch::Receiver<Latest>,
    pub records: Records,
    /// Until the agent takes it. These have a queue of their own, so that they never crowd out a fault's.
    pub events: Option<mpsc::Receiver<Event>>,
    leaving: mpsc::Sender<oneshot::Sender<()>>,
}

/// Returns the link, and the task at its other end, which needs a thread that may block.
pub fn prepare(
    node_options: &Options,
    options: &AgentOptions,
    state_folder: StateFolder,
    snapshots: watch::Receiver<Snapshot>,
    inputs: mpsc::Sender<Input>,
) -> (Link, impl Future<Output = Result<()>> + use<>) {
    let (note_sender, notes) = mpsc::channel(QUEUE_LENGTH);
    let (measurement_sender, measurements) = mpsc::channel(QUEUE_LENGTH);
    let (event_sender, events) = mpsc::channel(QUEUE_LENGTH);
    let (leaving_sender, leaving) = mpsc::channel(1);
    let (sampling_sender, sampling) = watch::channel(Default::default());
    let (claim_sender, claim_bookings) = watch::channel(None);
    let (latest_sender, latest) = watch::channel(Latest::default());

    let age = SignedDuration::from_hours(24 * i64::from(options.usage.usage_days));
    let storage = Storage { state_folder, limits: Limits { age, bytes: options.usage.usage_size } };
    let records = Records {
        storage: storage.clone(),
        latest: latest.clone(),
        hides_names: node_options.hide_names,
        key: options.usage.pod_uid.clone().filter(|uid| !uid.is_empty()),
        turn: Arc::new(Semaphore::new(1)),
    };
    let link = Link {
        notes: note_sender,
        claim_bookings: claim_sender,
        nvml: nvidia::Metering { sampling, measurements: measurement_sender },
        latest,
        records,
        events: Some(events),
        leaving: leaving_sender,
    };
    let channels = Channels {
        notes,
        claim_bookings,
        measurements,
        snapshots,
        leaving,
        sampling: sampling_sender,
        latest: latest_sender,
        events: event_sender,
        inputs,
    };
    let places = Places {
        host: Host { root: options.host_root.clone() },
        kubelet_socket: options.kubelet_socket.clone(),
        usage_dir: options.usage.usage_dir.clone(),
        storage,
    };
    (link, Metering::new(node_options, places, channels).run())
}

impl Link {
    /// Has the running tasks' figures stored for the next plugin.
    pub async fn leave(&self) {
        let (done_sender, done) = oneshot::channel();
        if self.leaving.try_send(done_sender).is_ok() {
            let _ = timeout(LEAVING_TIMEOUT, done).await;
        }
    }
}
