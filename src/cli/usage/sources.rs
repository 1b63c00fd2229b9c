//! Reads from the cluster what the usage is made of.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Client;
use kube::api::ListParams;

use crate::api::usage::{Query, Task};
use crate::cli::connection::list;
use crate::cli::records::{self, Keeper};
use crate::cli::sizes::Sizes;
use crate::cli::{hidden_names, reports};
use crate::k8s::node::Node;

pub struct Sources {
    /// By their start.
    pub tasks: Vec<Task>,
    pub sizes: Sizes,
    pub omitted: Vec<String>,
}

impl Sources {
    /// With `wants_all`, `namespace` is only where hidden names are looked up if the user may not list all pods.
    pub async fn read(client: &Client, namespace: &str, wants_all: bool, since: Timestamp) -> Result<Self> {
        let (reports, nodes) =
            tokio::join!(reports::read_as_stored(client), list::<Node>(client, ListParams::default()));
        let reports =
            reports?.context("gpuslot's plugin is not installed in this cluster, so nothing keeps records")?;
        let reports: Vec<_> = reports.iter().filter_map(|(name, report)| Some((name, report.as_ref()?))).collect();
        // The Nodes only spare the wait for those that are down.
        let nodes = nodes.unwrap_or_default();
        let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.name(), node)).collect();
        let keepers = reports.iter().map(|(name, report)| Keeper::new(name, report, nodes.get(name.as_str()).copied()));

        let query = Query { since: Some(since), namespace: (!wants_all).then(|| namespace.into()), ..Query::default() };
        let (mut tasks, mut omitted) = records::gather(client, &Vec::from_iter(keepers), &query).await?;
        let gpus = reports.iter().flat_map(|(_, report)| &report.gpus);
        let resources: BTreeSet<&str> = gpus.filter_map(|gpu| gpu.resource.as_deref()).collect();
        hidden_names::reveal_tasks(client, namespace, wants_all, &resources, &mut tasks).await;
        omitted.extend(note_on_hidden(&tasks, wants_all));
        if !wants_all {
            tasks.retain(|task| task.namespace == namespace);
        }
        tasks.sort_by_cached_key(|task| task.start);
        Ok(Self { tasks, sizes: Sizes::of(reports.iter().map(|(_, report)| *report)), omitted })
    }
}

fn note_on_hidden(tasks: &[Task], wants_all: bool) -> Option<String> {
    let count = tasks.iter().filter(|task| task.is_hidden()).count();
    let fate = if wants_all { "have none" } else { "are left out, and may be of any namespace; -A shows them" };
    (count > 0).then(|| {
        format!(
            "this site hides the names of pods that are gone or that you may not list, so {count} of the tasks {fate}"
        )
    })
}
