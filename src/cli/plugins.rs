//! Asking the nodes' plugins, through the API server's proxy.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use http::StatusCode;
use hyper::body::Bytes;
use kube::Client;
use kube::client::Body;
use kube::core::Status;

use super::connection::Proxied;
use crate::api::usage::KEY_HEADER;
use crate::text::{is_dns_name, some_of};

const MAX_CALLS_AT_ONCE: usize = 32;
/// A plugin begins to answer at once, and the proxy would wait 30 s for a dead node.
pub const MAX_SILENCE: Duration = Duration::from_secs(5);

/// Where a plugin listens.
#[derive(Clone, Copy)]
pub struct Address<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    port: &'a str,
}

/// Why a node gave no answer. The words have no address in them, so that nodes with one cause are named together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Failure {
    #[display("you may not ask the plugins; ask to be bound to the role gpuslot-viewer")]
    Forbidden,
    #[display("the plugin is too old; upgrade gpuslot")]
    TooOld,
    #[display("the plugin's pod has gone")]
    PodGone,
    #[display("the API server cannot reach the plugin")]
    Unreachable,
    #[display("the plugin serves no metrics")]
    NoAddress,
    #[display("the plugin's address is not valid")]
    BadAddress,
    #[display("{_0}")]
    Other(String),
}

impl<'a> Address<'a> {
    /// Of a `GpuNode`'s `status.plugin`.
    pub fn parse(text: Option<&'a str>) -> Result<Self, Failure> {
        let (namespace, pod_and_port) = text.and_then(|text| text.split_once('/')).ok_or(Failure::NoAddress)?;
        let (pod, port) = pod_and_port.split_once(':').unwrap_or_default();
        // A node wrote this address, and it goes into a URL with the user's rights.
        if ![namespace, pod, port].into_iter().all(is_dns_name) {
            return Err(Failure::BadAddress);
        }
        Ok(Self { namespace, pod, port })
    }

    /// `route` may have a query. The answer may take any time, so long as it flows.
    pub async fn get(self, client: &Client, route: &str, key: Option<&str>) -> Result<Bytes, Failure> {
        let Self { namespace, pod, port } = self;
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}:{port}/proxy{route}");
        let mut request = http::Request::get(path).extension(Proxied { max_silence: MAX_SILENCE });
        if let Some(key) = key {
            request = request.header(KEY_HEADER, key);
        }
        let request = request.body(Body::empty()).map_err(Failure::other)?;
        let (head, body) = client.send(request).await.map_err(Failure::other)?.into_parts();
        let body = body.collect_bytes().await.map_err(Failure::other)?;
        if head.status.is_success() { Ok(body) } else { Err(Failure::of_answer(head.status, &body)) }
    }
}

impl Failure {
    pub fn other(cause: impl Into<anyhow::Error>) -> Self {
        Self::Other(cause.into().root_cause().to_string())
    }

    fn of_answer(code: StatusCode, body: &[u8]) -> Self {
        // The API server explains itself with a Status, and a plugin does not.
        let message = serde_json::from_slice::<Status>(body).map(|status| status.message).ok();
        match (code.as_u16(), message) {
            (403, _) => Self::Forbidden,
            (404, Some(_)) => Self::PodGone,
            (404, None) => Self::TooOld,
            (502..=504, _) => Self::Unreachable,
            (_, Some(message)) => Self::Other(message),
            (_, None) => Self::Other(format!("the plugin answered {code}")),
        }
    }
}

/// Makes the calls side by side. Each gives its node's name with its outcome.
pub async fn ask_all<'a, T>(calls: impl Iterator<Item = impl Future<Output = (&'a str, T)>>) -> BTreeMap<&'a str, T> {
    futures::stream::iter(calls).buffer_unordered(MAX_CALLS_AT_ONCE).collect().await
}

/// A sentence for each cause, as in `no live figures from a, b: the plugin is too old`.
pub fn name_failures<T>(missing: &str, answers: &BTreeMap<&str, Result<T, Failure>>) -> Vec<String> {
    let mut nodes_by_cause = BTreeMap::<&Failure, Vec<&str>>::new();
    for (node, answer) in answers {
        if let Err(cause) = answer {
            nodes_by_cause.entry(cause).or_default().push(node);
        }
    }
    nodes_by_cause.into_iter().map(|(cause, nodes)| format!("no {missing} from {}: {cause}", some_of(&nodes))).collect()
}
