//! Reads from the cluster what a report is made of.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use kube::Client;
use kube::api::ListParams;

use crate::admission::catalog::Catalog;
use crate::api::gpu_node::GpuNodeStatus;
use crate::cli::connection::pages;
use crate::cli::connection::{if_allowed, list};
use crate::cli::hidden_names::has_hidden_holder;
use crate::cli::installation::Installation;
use crate::cli::reports::{self, Reports};
use crate::cli::terminal::step_and_cause;
use crate::cli::waiting::{self, Waiter, Waiting};
use crate::k8s::node::Node;
use crate::k8s::pod::{LIVE_PODS, Pod};
use crate::text::quoted;

/// How much of the cluster to read.
pub struct Scope<'a> {
    /// Empty for all.
    pub nodes: &'a [String],
    pub selector: Option<&'a str>,
    /// Whose waiting pods. `None` for all.
    pub namespace: Option<&'a str>,
    /// There are far more of these than of waiting pods.
    pub with_placed_pods: bool,
}

pub struct Sources {
    /// Of the nodes in scope, by name.
    pub reports: BTreeMap<String, GpuNodeStatus>,
    /// By name. Empty where the user may not list them.
    pub nodes: HashMap<String, Node>,
    /// Of those nodes. `None` where the user may not list them.
    pub catalog: Option<Catalog>,
    /// `None` where the user may not list the pods.
    pub waiters: Option<Vec<Waiter>>,
    /// By node name. `None` unless they were asked for, and the user may list them.
    pub placed_pods: Option<HashMap<String, Vec<Pod>>>,
    /// The default where there is none, or it cannot be read.
    pub installation: Installation,
    /// What could not be read, and what follows from that.
    pub omitted: Vec<String>,
}

impl Sources {
    /// Does without what the user may not read, but for the `GpuNode`s, and the Nodes that a selector needs.
    pub async fn read(client: &Client, scope: &Scope<'_>) -> Result<Self> {
        let (reports, nodes, waiting, placed_pods, installation) = tokio::join!(
            reports::read_from(client, scope.namespace.unwrap_or(client.default_namespace())),
            read_nodes(client, scope),
            waiting::read(client, scope.namespace),
            read_placed_pods(client, scope),
            Installation::read_quietly(client),
        );
        let reports =
            reports?.context("gpuslot's plugin is not installed in this cluster, so nothing reports on its GPUs")?;
        let nodes = nodes.context("cannot list the nodes")?;
        let mut sources = Self {
            reports: only_named(reports, scope.nodes)?,
            nodes: HashMap::new(),
            catalog: None,
            waiters: None,
            placed_pods: None,
            installation: Installation::default(),
            omitted: Vec::new(),
        };
        sources.add_installation(installation);
        sources.add_nodes(nodes, scope);
        sources.placed_pods = placed_pods.context("cannot list the pods")?;
        sources.add_waiting(if_allowed(waiting).context("cannot list the pods")?, scope);
        if sources.reports.values().flat_map(|report| &report.gpus).any(has_hidden_holder) {
            sources.omitted.push("this site hides the names of pods that you may not list".into());
        }
        Ok(sources)
    }

    fn add_installation(&mut self, installation: Result<Option<Installation>>) {
        match installation {
            Ok(installation) => {
                self.installation = installation.unwrap_or_default();
                self.omitted.append(&mut self.installation.warnings);
            }
            Err(error) => {
                let cause = step_and_cause(&error);
                self.omitted.push(format!("the types that the policy declares are left out: {cause}"));
            }
        }
    }

    fn add_nodes(&mut self, nodes: Option<Vec<Node>>, scope: &Scope) {
        let Some(nodes) = nodes else {
            self.omitted.push("you may not list nodes, so no GPU is shown as free and no pod as waiting".into());
            return;
        };
        self.catalog = Some(Catalog::of(&nodes, &self.installation.settings));
        self.nodes = nodes.into_iter().map(|node| (node.name().to_owned(), node)).collect();
        if scope.selector.is_some() {
            self.reports.retain(|name, _| self.nodes.contains_key(name));
        }
    }

    fn add_waiting(&mut self, waiting: Option<Waiting>, scope: &Scope) {
        if scope.namespace.is_some() && scope.with_placed_pods && self.placed_pods.is_none() {
            self.omitted.push("you may not list all pods, so free CPU and memory are left out".into());
        }
        let Some(Waiting { waiters, omitted }) = waiting else {
            self.omitted.push(match scope.namespace {
                Some(name) => {
                    format!("you may not list the pods of the namespace {name}, so waiting pods are left out")
                }
                None => "you may not list all pods, so waiting pods and free CPU and memory are left out".into(),
            });
            return;
        };
        self.waiters = Some(waiters);
        self.omitted.extend(omitted);
    }
}

async fn read_nodes(client: &Client, scope: &Scope<'_>) -> kube::Result<Option<Vec<Node>>> {
    match scope.selector {
        Some(selector) => list(client, ListParams::default().labels(selector)).await.map(Some),
        None => if_allowed(list(client, ListParams::default()).await),
    }
}

async fn read_placed_pods(client: &Client, scope: &Scope<'_>) -> kube::Result<Option<HashMap<String, Vec<Pod>>>> {
    if !scope.with_placed_pods {
        return Ok(None);
    }
    let Some(pods) = if_allowed(pages::pods::<Pod>(client, None, &format!("spec.nodeName!=,{LIVE_PODS}")).await)?
    else {
        return Ok(None);
    };
    let mut by_node = HashMap::<String, Vec<Pod>>::new();
    for pod in pods {
        by_node.entry(pod.spec.node_name.clone().unwrap_or_default()).or_default().push(pod);
    }
    Ok(Some(by_node))
}

/// All of them where no name is given. Fails on a name that has no report.
fn only_named(mut reports: Reports, names: &[String]) -> Result<BTreeMap<String, GpuNodeStatus>> {
    let mut wanted = Vec::new();
    for name in names {
        let node = name.trim_start_matches("node/");
        ensure!(
            reports.contains_key(node),
            "gpuslot serves no node named {}; `gpuslot doctor` says why a node has no GPUs",
            quoted(name)
        );
        wanted.push(node);
    }
    if !wanted.is_empty() {
        reports.retain(|node, _| wanted.contains(&node.as_str()));
    }
    Ok(reports.into_iter().map(|(node, report)| (node, report.unwrap_or_default())).collect())
}
