//! What the loop publishes of the node's state, for the tasks that follow it.

use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use crate::api::gpu_node::Phase;
use crate::gpu::WatchConfig;
use crate::node::caps::CapNeeds;
use crate::node::delivery::Needs;
use crate::node::events::{Event, EventRecorder};
use crate::node::{Counts, Figures, NodeState, SavedState, Snapshot};

pub struct Outputs {
    pub snapshot: watch::Sender<Snapshot>,
    pub counts: watch::Sender<Counts>,
    pub figures: watch::Sender<Figures>,
    pub watch_config: watch::Sender<WatchConfig>,
    pub needs: watch::Sender<Option<Needs>>,
    pub cap_needs: watch::Sender<Option<CapNeeds>>,
    pub config_label: watch::Sender<Option<String>>,
    pub saved: watch::Sender<SavedState>,
    /// When the loop last came round.
    pub updated: watch::Sender<Instant>,
    /// Absent without the API server.
    pub events: Option<mpsc::Sender<Event>>,
    recorder: EventRecorder,
}

/// Wakes the followers only if the value is new.
fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}

impl Outputs {
    pub fn new(state: &NodeState) -> Self {
        Self {
            snapshot: watch::Sender::default(),
            counts: watch::Sender::default(),
            figures: watch::Sender::default(),
            watch_config: watch::Sender::new(state.watch_config()),
            needs: watch::Sender::default(),
            cap_needs: watch::Sender::default(),
            config_label: watch::Sender::new(state.config_label()),
            saved: watch::Sender::new(state.saved().clone()),
            updated: watch::Sender::new(Instant::now()),
            events: None,
            recorder: EventRecorder::default(),
        }
    }

    pub fn update(&mut self, state: &NodeState) {
        publish(&self.counts, state.counts());
        let snapshot = state.snapshot();
        // A node that has never had a GPU gets no fault file.
        let has_gpus_to_save = !matches!(snapshot.phase, Phase::Starting | Phase::NoGpus);
        if has_gpus_to_save || !self.saved.borrow().gpus.is_empty() {
            publish(&self.saved, state.saved().clone());
        }
        self.announce(&snapshot);
        publish(&self.snapshot, snapshot);
        publish(&self.watch_config, state.watch_config());
        publish(&self.needs, state.delivery_needs());
        publish(&self.cap_needs, state.cap_needs());
        publish(&self.config_label, state.config_label());
        self.figures.send_replace(state.figures());
        self.updated.send_replace(Instant::now());
    }

    /// Tells of each change in the log, and as an event.
    fn announce(&mut self, snapshot: &Snapshot) {
        if snapshot.phase != self.snapshot.borrow().phase {
            info!(phase = ?snapshot.phase, gpus = snapshot.devices.len(), "the plugin's phase changed");
        }
        for event in self.recorder.record(snapshot) {
            match &event {
                Event { pod: Some(_), .. } => {}
                Event { is_warning: true, reason, message, .. } => warn!(reason, "{message}"),
                Event { reason, message, .. } => info!(reason, "{message}"),
            }
            if let Some(events) = &self.events {
                // In a flood, the log and the condition still have it all.
                let _ = events.try_send(event);
            }
        }
    }
}
