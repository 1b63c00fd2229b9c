//! Sends the node's events to the API server, a few a second at most.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::warn;

use crate::daemon::{Backoff, within_deadline};
use crate::node::events::{Event, PodReference};

const BETWEEN_EVENTS: Duration = Duration::from_millis(200);
const MIN_RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(8);
/// After these an event is given up, so that it does not hold up later ones.
const MAX_ATTEMPTS: u32 = 4;

pub async fn send(client: Client, node: String, mut events: mpsc::Receiver<Event>) -> Result<()> {
    while let Some(event) = events.recv().await {
        create(&client, &object(event, &node)).await;
        sleep(BETWEEN_EVENTS).await;
    }
    Ok(())
}

async fn create(client: &Client, event: &v1::Event) {
    let api = Api::namespaced(client.clone(), event.involved_object.namespace.as_deref().unwrap_or("default"));
    let mut backoff = Backoff::new(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE);
    for _attempt in 0..MAX_ATTEMPTS {
        match within_deadline(api.create(&PostParams::default(), event)).await {
            Ok(_) => return,
            Err(cause) if is_namespace_gone(&cause) => return,
            Err(cause) => warn!("cannot create an event: {cause:#}"),
        }
        sleep(backoff.next_pause()).await;
    }
}

/// Its pods end as it is deleted, and nobody is left to read of them.
fn is_namespace_gone(error: &anyhow::Error) -> bool {
    let Some(kube::Error::Api(status)) = error.downcast_ref() else {
        return false;
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.code == 404 || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

fn object(event: Event, node: &str) -> v1::Event {
    let now = Some(Time(Timestamp::now()));
    v1::Event {
        metadata: ObjectMeta { generate_name: Some("gpuslot-".into()), ..ObjectMeta::default() },
        involved_object: event.pod.map_or_else(|| node_reference(node), pod_reference),
        source: Some(EventSource { component: Some("gpuslot".into()), host: Some(node.into()) }),
        type_: Some(if event.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(event.reason.into()),
        message: Some(event.message),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..v1::Event::default()
    }
}

/// `kubectl describe node` looks for events whose UID is the Node's name, as kubelet writes them.
fn node_reference(node: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Node".into()),
        name: Some(node.into()),
        uid: Some(node.into()),
        ..ObjectReference::default()
    }
}

fn pod_reference(pod: PodReference) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.namespace),
        name: Some(pod.name),
        uid: pod.uid,
        ..ObjectReference::default()
    }
}
