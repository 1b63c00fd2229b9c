//! Keeps the Node and the GpuNode in step with the snapshot, writing only what differs.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Resource};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::cluster::Cluster;
use crate::api::gpu_node::{GpuNode, GpuNodeStatus, Phase};
use crate::daemon::{Backoff, Observed, Tasks, within_deadline};
use crate::k8s::node::Node;
use crate::node::status::{self, CONDITION};
use crate::node::{SavedState, Snapshot};

/// Bounds the rate of writes, and lets the watch show the last one before the next is worked out.
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);
const LEAVING_TIMEOUT: Duration = Duration::from_secs(2);

/// The task that publishes.
pub struct Publishing {
    cluster: Cluster,
    task: AbortHandle,
}

struct Publisher {
    cluster: Cluster,
    /// Where `gpuslot status --live` finds this plugin.
    address: Option<String>,
    snapshots: watch::Receiver<Snapshot>,
    saved: watch::Receiver<SavedState>,
    /// The last status that was written, and what the API server kept of it. An older CRD drops newer fields.
    written: Option<(GpuNodeStatus, Option<GpuNodeStatus>)>,
}

/// Whether an object had to be written.
#[derive(PartialEq)]
enum Outcome {
    Written,
    Unchanged,
}

impl Publishing {
    pub fn start(
        tasks: &mut Tasks,
        cluster: Cluster,
        address: Option<String>,
        snapshots: watch::Receiver<Snapshot>,
        saved: watch::Receiver<SavedState>,
    ) -> Self {
        let publisher = Publisher { cluster: cluster.clone(), address, snapshots, saved, written: None };
        let task = tasks.spawn("publishing", publisher.run());
        Self { cluster, task }
    }

    /// Marks the `GpuNode` as stopped, if that can be done in a moment.
    pub async fn stop(self) {
        self.task.abort();
        let Cluster { gpu_nodes, name, gpu_node, .. } = &self.cluster;
        if gpu_node.borrow().present().is_none() {
            return;
        }
        if let Ok(Err(cause)) = timeout(LEAVING_TIMEOUT, mark_stopped(gpu_nodes, name)).await {
            warn!("cannot mark the GpuNode as stopped: {cause:#}");
        }
    }
}

/// So that `gpuslot status` does not trust what was last written, which nobody keeps true.
pub async fn mark_stopped(gpu_nodes: &Api<GpuNode>, name: &str) -> Result<()> {
    let patch = Patch::Merge(json!({"status": {"phase": Phase::Stopped}}));
    within_deadline(gpu_nodes.patch_status(name, &PatchParams::default(), &patch)).await?;
    Ok(())
}

impl Publisher {
    async fn run(mut self) -> Result<()> {
        let mut backoff = Backoff::new(BETWEEN_WRITES, MAX_RETRY_PAUSE);
        loop {
            match self.write_what_differs().await {
                Ok(Outcome::Written) => sleep(BETWEEN_WRITES).await,
                Ok(Outcome::Unchanged) => {
                    backoff.reset();
                    tokio::select! {
                        changed = self.snapshots.changed() => changed?,
                        changed = self.cluster.changed() => changed?,
                    }
                }
                Err(cause) => {
                    warn!("cannot publish this node's GPUs: {cause:#}");
                    sleep(backoff.next_pause()).await;
                }
            }
        }
    }

    /// Each write is tried, even if one before it fails.
    async fn write_what_differs(&mut self) -> Result<Outcome> {
        let snapshot = self.snapshots.borrow_and_update().clone();
        let node = self.cluster.node.borrow_and_update().clone();
        let gpu_node = self.cluster.gpu_node.borrow_and_update().clone();
        let Some(node) = node.present().filter(|_| snapshot.phase != Phase::Starting) else {
            return Ok(Outcome::Unchanged);
        };
        let condition = self.write_condition(node, &snapshot).await;
        let labels = self.write_labels(node, &snapshot).await;
        let gpu_node = self.write_gpu_node(node, gpu_node, &snapshot).await;
        let outcomes = [condition?, labels?, gpu_node?];
        Ok(if outcomes.contains(&Outcome::Written) { Outcome::Written } else { Outcome::Unchanged })
    }

    async fn write_condition(&self, node: &Node, snapshot: &Snapshot) -> Result<Outcome> {
        let Some(condition) = condition_patch(node, snapshot) else {
            return Ok(Outcome::Unchanged);
        };
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        within_deadline(self.cluster.nodes.patch_status(&self.cluster.name, &PatchParams::default(), &patch)).await?;
        Ok(Outcome::Written)
    }

    async fn write_labels(&self, node: &Node, snapshot: &Snapshot) -> Result<Outcome> {
        let changes = snapshot.labelling.changes(node, &snapshot.selections);
        if changes.is_empty() {
            return Ok(Outcome::Unchanged);
        }
        let patch = Patch::Merge(json!({"metadata": changes}));
        within_deadline(self.cluster.nodes.patch(&self.cluster.name, &PatchParams::default(), &patch)).await?;
        Ok(Outcome::Written)
    }

    async fn write_gpu_node(
        &mut self,
        node: &Node,
        observed: Observed<GpuNode>,
        snapshot: &Snapshot,
    ) -> Result<Outcome> {
        let status = GpuNodeStatus { plugin: self.address.clone(), ..status::gpu_node(snapshot) };
        let mut gpu_node = match observed {
            Observed::Pending => return Ok(Outcome::Unchanged),
            Observed::Absent if status.phase == Phase::NoGpus => return Ok(Outcome::Unchanged),
            Observed::Absent => self.create_gpu_node(node).await?,
            Observed::Present(present) if self.stands_for(present.status.as_ref(), &status) => {
                return Ok(Outcome::Unchanged);
            }
            Observed::Present(present) => present,
        };
        gpu_node.status = Some(status.clone());
        gpu_node.metadata.managed_fields = None;
        let Cluster { gpu_nodes, name, .. } = &self.cluster;
        let stored = within_deadline(gpu_nodes.replace_status(name, &PostParams::default(), &gpu_node)).await?;
        self.written = Some((status, stored.status));
        Ok(Outcome::Written)
    }

    /// Whether writing `wanted` would leave the status as it is.
    fn stands_for(&self, present: Option<&GpuNodeStatus>, wanted: &GpuNodeStatus) -> bool {
        let is_as_stored = |(written, stored): &(_, Option<_>)| written == wanted && stored.as_ref() == present;
        present == Some(wanted) || self.written.as_ref().is_some_and(is_as_stored)
    }

    /// With the remembered spec, so that cordons outlive a Node that registers anew.
    async fn create_gpu_node(&self, node: &Node) -> Result<GpuNode> {
        let mut new = GpuNode::new(&self.cluster.name, self.saved.borrow().spec.clone());
        new.metadata.owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
        within_deadline(self.cluster.gpu_nodes.create(&PostParams::default(), &new)).await
    }
}

/// The entry of a strategic merge patch that makes the Node's condition true, if it is not.
fn condition_patch(node: &Node, snapshot: &Snapshot) -> Option<Value> {
    let present = node.condition(CONDITION);
    let wanted = status::condition(snapshot);
    if present == wanted.as_ref() {
        return None;
    }
    let Some(wanted) = wanted else {
        return Some(json!({"type": CONDITION, "$patch": "delete"}));
    };
    let now = format!("{:.0}", Timestamp::now());
    let mut entry = json!({
        "type": CONDITION,
        "status": wanted.status,
        "reason": wanted.reason,
        "message": wanted.message,
        "lastHeartbeatTime": now,
    });
    if present.is_none_or(|present| present.status != wanted.status) {
        entry["lastTransitionTime"] = now.into();
    }
    Some(entry)
}
