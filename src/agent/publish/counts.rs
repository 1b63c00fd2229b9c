//! Lowers the Node's allocatable counts, which kubelet does up to 10 s late.
//!
//! It is a task of its own, since every moment of delay can cost a pod.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::cluster::Cluster;
use crate::daemon::{Backoff, within_deadline};
use crate::k8s::node::Node;
use crate::node::{Counts, overstated};

const MIN_RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Kubelet puts its own count back at each report, so the Node is followed too.
pub async fn keep_low(mut cluster: Cluster, mut counts: watch::Receiver<Counts>) -> Result<()> {
    let mut backoff = Backoff::new(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE);
    loop {
        let wanted = counts.borrow_and_update().clone();
        let lower = cluster.node.borrow_and_update().present().map(|node| overstated(&wanted, node));
        let write_and_wait = async {
            match write(&cluster.nodes, &cluster.name, &lower.unwrap_or_default()).await {
                Ok(()) => {
                    backoff.reset();
                    cluster.node.changed().await
                }
                Err(cause) => {
                    warn!("cannot tell the scheduler of fewer GPUs: {cause:#}");
                    sleep(backoff.next_pause()).await;
                    Ok(())
                }
            }
        };
        // New counts do not wait for a write that hangs.
        tokio::select! {
            changed = write_and_wait => changed?,
            changed = counts.changed() => changed?,
        }
    }
}

/// Sets these counts, if there are any.
pub async fn write(nodes: &Api<Node>, name: &str, counts: &Counts) -> Result<()> {
    if counts.is_empty() {
        return Ok(());
    }
    let quantities = BTreeMap::from_iter(counts.iter().map(|(resource, count)| (resource, count.to_string())));
    let patch = Patch::Strategic(json!({"status": {"allocatable": quantities}}));
    within_deadline(nodes.patch_status(name, &PatchParams::default(), &patch)).await?;
    debug!(?counts, "told the scheduler of fewer GPUs");
    Ok(())
}
