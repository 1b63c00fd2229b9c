//! Reads what a pod's node has recorded of it, and what its failed containers logged.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::client::Body;
use kube::core::Request;
use kube::{Client, ResourceExt};

use super::exits::{Exit, Sequel};
use super::signs::out_of_memory_words;
use crate::api::usage::{Query, Task};
use crate::cli::connection::{Proxied, pages};
use crate::cli::doctor::cluster::Cluster;
use crate::cli::plugins::MAX_SILENCE;
use crate::cli::records::Keeper;

/// A traceback, and what a launcher prints after it.
const LOG_LINES: i64 = 200;
/// A progress bar makes one line of any length.
const MAX_LOG_BYTES: i64 = 4 << 20;

/// The default is that of a pod about which nobody was asked.
#[derive(Default)]
pub struct Evidence {
    /// The oldest first.
    pub tasks: Vec<Task>,
    /// Why there are none.
    pub gap: Option<String>,
    /// The words for a full GPU, by the container whose log has them.
    pub logged: BTreeMap<String, &'static str>,
}

impl Evidence {
    /// It does without whatever cannot be read.
    pub async fn read(cluster: &Cluster, pod: &Pod) -> Self {
        let exits = Exit::all_of(pod);
        let searches = exits.iter().map(async |exit| {
            let words = out_of_memory_words(&log_tail(&cluster.client, &cluster.namespace, pod, exit).await?)?;
            Some((exit.container.to_owned(), words))
        });
        let (records, logged) = tokio::join!(records(cluster, pod), futures::future::join_all(searches));
        let logged = logged.into_iter().flatten().collect();
        match records {
            Ok(tasks) => Self { tasks, gap: None, logged },
            Err(gap) => Self { tasks: Vec::new(), gap: Some(gap), logged },
        }
    }
}

async fn records(cluster: &Cluster, pod: &Pod) -> Result<Vec<Task>, String> {
    if cluster.hidden.reports {
        return Err("you may not read GpuNodes".into());
    }
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default();
    let report = cluster.reports.get(node).ok_or("no plugin reports on its node")?;
    let query = Query { pod_uid: Some(pod.uid().unwrap_or_default()), ..Query::default() };
    let answer = Keeper::new(node, report, cluster.node(node)).ask(&cluster.client, &query).await;
    let tasks = answer.map_err(|failure| failure.to_string())?.tasks;
    if tasks.is_empty() { Err("its node has no record of it".into()) } else { Ok(tasks) }
}

async fn log_tail(client: &Client, namespace: &str, pod: &Pod, exit: &Exit<'_>) -> Option<String> {
    let params = LogParams {
        container: Some(exit.container.into()),
        previous: exit.sequel != Sequel::Nothing,
        tail_lines: Some(LOG_LINES),
        limit_bytes: Some(MAX_LOG_BYTES),
        ..LogParams::default()
    };
    let mut request =
        Request::new(pages::path("/api/v1", "pods", Some(namespace))).logs(&pod.name_any(), &params).ok()?;
    request.extensions_mut().insert(Proxied { max_silence: MAX_SILENCE });
    let answer = client.send(request.map(Body::from)).await.ok().filter(|answer| answer.status().is_success())?;
    Some(String::from_utf8_lossy(&answer.into_body().collect_bytes().await.ok()?).into())
}
