//! What the cluster is told on behalf of a serving process that has crashed.

use anyhow::Result;
use kube::Api;
use tracing::warn;

use super::cluster::connect;
use super::{counts, publisher};
use crate::node::Counts;

/// Sets each of the Node's counts to 0. Kubelet puts them back at its next report after a plugin has registered.
pub async fn withdraw_after_crash(node_name: Option<String>, mut counts: Counts, stays_away: bool) {
    for count in counts.values_mut() {
        *count = 0;
    }
    if let Err(cause) = withdraw(node_name, &counts, stays_away).await {
        warn!("cannot withdraw the GPUs: {cause:#}");
    }
}

async fn withdraw(node_name: Option<String>, counts: &Counts, stays_away: bool) -> Result<()> {
    let Some((client, name)) = connect(node_name).await else {
        return Ok(());
    };
    counts::write(&Api::all(client.clone()), &name, counts).await?;
    if stays_away && !counts.is_empty() {
        publisher::mark_stopped(&Api::all(client), &name).await?;
    }
    Ok(())
}
