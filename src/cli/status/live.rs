//! Fast-changing figures, asked of each plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::Client;

use super::report::{NodeSummary, Report, Row};
use crate::api::gpu_node::State;
use crate::cli::plugins::{self, Address, Failure};
use crate::gpu::Usage;

/// So many are asked in one round of calls.
const MAX_NODES_UNASKED_FOR: usize = 32;
/// Nobody has asked for the idle times, so nobody should wait for them.
const GLANCE: Duration = Duration::from_secs(1);

/// By UUID.
type Figures = BTreeMap<String, Usage>;

/// Gives each row its figures. The nodes that do not answer are named in a note.
pub async fn add(client: &Client, report: &mut Report) {
    let nodes = nodes_with(report, |_| true);
    let notes = add_from(client, report, &nodes, plugins::MAX_SILENCE).await;
    report.omitted.extend(notes);
}

/// The same for the held GPUs, where that costs little, and with no note.
pub async fn add_if_quick(client: &Client, report: &mut Report) {
    let nodes = nodes_with(report, |row| !row.gpu.holders.is_empty() && row.gpu.state != State::Unknown);
    if nodes.len() <= MAX_NODES_UNASKED_FOR {
        add_from(client, report, &nodes, GLANCE).await;
    }
}

fn nodes_with(report: &Report, is_wanted: impl Fn(&Row) -> bool) -> BTreeSet<String> {
    report.gpus.iter().filter(|row| is_wanted(row)).map(|row| row.node.clone()).collect()
}

/// Returns what to say of the nodes that did not answer.
async fn add_from(client: &Client, report: &mut Report, nodes: &BTreeSet<String>, limit: Duration) -> Vec<String> {
    let nodes = report.nodes.iter().filter(|node| nodes.contains(&node.name));
    let answers = plugins::ask_all(nodes.map(async |node| (node.name.as_str(), ask(client, node, limit).await))).await;
    for row in &mut report.gpus {
        let figures = answers.get(row.node.as_str()).and_then(|answer| answer.as_ref().ok());
        row.live = figures.and_then(|figures| figures.get(&row.gpu.uuid)).cloned();
    }
    plugins::name_failures("live figures", &answers)
}

async fn ask(client: &Client, node: &NodeSummary, limit: Duration) -> Result<Figures, Failure> {
    let call = Address::parse(node.plugin.as_deref())?.get(client, "/live", None);
    let answer =
        tokio::time::timeout(limit, call).await.map_err(|_| Failure::Other(format!("no answer for {limit:?}")))?;
    serde_json::from_slice(&answer?).map_err(Failure::other)
}
