//! Deletes each pod that has more memory than its share.
//!
//! It does not use the eviction API. No policy could keep that right to this node's pods, and a disruption budget must
//! not protect a pod that takes its neighbours' memory.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::agent::usage::Latest;
use crate::daemon::within_deadline;
use crate::node::events::PodReference;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub async fn evict(client: Client, mut usage: watch::Receiver<Latest>) -> Result<()> {
    let mut deleted = BTreeSet::new();
    loop {
        usage.changed().await?;
        let over = usage.borrow_and_update().over_share_now.clone();
        deleted.retain(|pod| over.contains(pod));
        for pod in &over - &deleted {
            match delete(&client, &pod).await {
                Ok(()) => {
                    info!(uid = pod.uid, "evicted a pod that had more GPU memory than its share");
                    deleted.insert(pod);
                }
                Err(cause) => {
                    // The server's own words would name the pod, which the site may hide.
                    warn!(uid = pod.uid, code = status_code(&cause), "cannot evict a pod that is over its share");
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}

fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

/// A pod that has gone, or has made way for another of its name, counts as deleted.
async fn delete(client: &Client, pod: &PodReference) -> Result<()> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    let this_one = Preconditions { uid: pod.uid.clone(), resource_version: None };
    match within_deadline(api.delete(&pod.name, &DeleteParams::default().preconditions(this_one))).await {
        Err(cause) if !matches!(status_code(&cause), Some(404 | 409)) => Err(cause),
        _ => Ok(()),
    }
}
