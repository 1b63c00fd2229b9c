//! Fast-changing figures, asked of each plugin through the API server's proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use kube::Client;

use super::report::{NodeSummary, Report};
use crate::gpu::Usage;
use crate::text::{is_dns_name, some_of};

const MAX_CALLS_AT_ONCE: usize = 32;
/// A plugin answers from memory, so one that takes longer cannot be reached.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// By UUID.
type Figures = BTreeMap<String, Usage>;

/// Gives each row its figures. The nodes that do not answer are named in a note.
pub async fn add(client: &Client, report: &mut Report) {
    let mut figures_by_node = BTreeMap::new();
    let mut silent_nodes = Vec::new();
    let mut first_cause = None;
    let answers = ask_all(client, report).await;
    for (node, answer) in &answers {
        match answer {
            Ok(figures) => {
                figures_by_node.insert(node, figures);
            }
            Err(cause) => {
                silent_nodes.push(node.as_str());
                first_cause = first_cause.or(Some(cause.root_cause()));
            }
        }
    }
    for row in &mut report.gpus {
        row.live = figures_by_node.get(&row.node).and_then(|figures| figures.get(&row.gpu.uuid)).cloned();
    }
    if let Some(cause) = first_cause {
        report.omitted.push(format!("no live figures from {}: {cause}", some_of(&silent_nodes)));
    }
}

/// Asks each node that has a row. The answers are by node name.
async fn ask_all(client: &Client, report: &Report) -> BTreeMap<String, Result<Figures>> {
    let shown: BTreeSet<&String> = report.gpus.iter().map(|row| &row.node).collect();
    let nodes = report.nodes.iter().filter(|node| shown.contains(&node.name));
    let calls = nodes.map(async |node| (node.name.clone(), ask(client, node).await));
    futures::stream::iter(calls).buffer_unordered(MAX_CALLS_AT_ONCE).collect().await
}

async fn ask(client: &Client, node: &NodeSummary) -> Result<Figures> {
    let address = node.plugin.as_deref().unwrap_or_default();
    let (namespace, pod_and_port) = address.split_once('/').context("the plugin serves no metrics")?;
    let (pod, port) = pod_and_port.split_once(':').unwrap_or_default();
    // A node wrote this address, and it goes into a URL with the user's rights.
    ensure!([namespace, pod, port].into_iter().all(is_dns_name), "the plugin's address is not valid");

    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}:{port}/proxy/live");
    let request = http::Request::get(path).body(Vec::new())?;
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, client.request(request)).await.context("no answer")?;
    Ok(answer?)
}
