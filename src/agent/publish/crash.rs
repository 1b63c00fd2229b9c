//! What the cluster is told on behalf of a serving process that has crashed.

use std::time::Duration;

use anyhow::Result;
use kube::{Api, Client};
use tokio::time::timeout;
use tracing::warn;

use super::cluster::connect;
use super::{counts, publisher};
use crate::node::Counts;

/// The next serving process waits for these writes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CrashedNode {
    client: Client,
    name: String,
    zeros: Counts,
}

impl CrashedNode {
    /// `None` if no scheduler counts on the node's GPUs.
    pub async fn connect(name: Option<String>, counts: &Counts) -> Option<Self> {
        let (client, name) = connect(name.filter(|_| !counts.is_empty())).await?;
        Some(Self { client, name, zeros: counts.keys().map(|resource| (resource.clone(), 0)).collect() })
    }

    /// Sets each count to 0. Kubelet puts them back at its next report after a plugin has registered.
    pub async fn withdraw(&self) {
        attempt("withdraw the GPUs", counts::write(&Api::all(self.client.clone()), &self.name, &self.zeros)).await;
    }

    pub async fn mark_stopped(&self) {
        attempt("mark the GpuNode as stopped", publisher::mark_stopped(&Api::all(self.client.clone()), &self.name))
            .await;
    }
}

async fn attempt(what: &str, write: impl Future<Output = Result<()>>) {
    match timeout(WRITE_TIMEOUT, write).await {
        Ok(Ok(())) => {}
        Ok(Err(cause)) => warn!("cannot {what}: {cause:#}"),
        Err(_) => warn!("cannot {what}: the API server did not answer in {} s", WRITE_TIMEOUT.as_secs()),
    }
}
