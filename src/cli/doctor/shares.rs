//! How nodes keep tasks to their shares, and what to do about a task that needs more.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::findings::{Finding, Findings, Level};
use crate::api::gpu_node::{GpuNodeStatus, ShareLimit};
use crate::cli::share_limit;
use crate::cli::sizes::Sizes;

pub const USE_LESS: &str = "have it use less at once, as with smaller batches";

/// Nodes that are alike are named together.
pub fn examine(cluster: &Cluster, findings: &mut Findings) {
    let mut nodes_by_limit = BTreeMap::new();
    for (node, report) in &cluster.reports {
        if let Some(limit) = share_limit::in_force(report) {
            let key = (limit.capped, limit.evicts, &limit.reason);
            let (_, nodes) = nodes_by_limit.entry(key).or_insert((limit, Vec::new()));
            nodes.push(node);
        }
    }
    for (limit, nodes) in nodes_by_limit.into_values() {
        say_limit(limit, findings).about(&nodes);
    }
}

pub fn examine_node(report: &GpuNodeStatus, findings: &mut Findings) {
    if let Some(limit) = share_limit::in_force(report) {
        say_limit(limit, findings);
    }
    for gpu in &report.gpus {
        for holder in gpu.holders.iter().filter(|holder| holder.over_share) {
            findings.note(&format!("{holder} has had more memory than its share of GPU {}", gpu.index));
        }
    }
}

fn say_limit<'a>(limit: &ShareLimit, findings: &'a mut Findings) -> &'a mut Finding {
    let level = if limit.capped { Level::Ok } else { Level::Note };
    let finding = findings.say(level, share_limit::in_words(limit));
    if let Some(reason) = &limit.reason {
        finding.detail(&format!("Why there is no cap: {reason}"));
    }
    finding
}

/// For a task that has outgrown a share of this size.
pub fn remedy(cluster: &Cluster, share_mib: u64, peak_mib: Option<u64>) -> String {
    if cluster.hidden.reports {
        return format!("Ask for a larger `share:` in its request, or {USE_LESS}");
    }
    match Sizes::of(cluster.reports.values()).share_above(share_mib.max(peak_mib.unwrap_or_default())) {
        Some(request) if request.share_mib.is_some() => format!("Ask for {request} in its request, or {USE_LESS}"),
        Some(request) => format!("Ask for {request} in its request, which gets a whole GPU here, or {USE_LESS}"),
        None => format!("No share or card of this cluster is large enough, so {USE_LESS}"),
    }
}
