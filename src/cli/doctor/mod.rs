//! `gpuslot doctor`: what is wrong, and how to mend it.

mod installation;
mod nodes;
mod placed_pod;
mod pod;
mod quotas;
mod settings;
mod unguarded;
mod webhook;
mod workloads;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::Client;
use kube::api::ListParams;

use super::connection::{self, Connection};
use super::installation::Installation;
use super::{reports, terminal};
use crate::api::gpu_node::GpuNodeStatus;
use crate::k8s::node::Node;

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if all is well, 1 on a problem, and 2 if it cannot look.")]
pub struct Arguments {
    /// Say why this pod has no GPU yet, rather than check the installation
    pod: Option<String>,
    /// The pod's namespace, or the one in which to try the webhook
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

/// What every check starts from.
struct Cluster {
    client: Client,
    namespace: String,
    /// `None` where gpuslot is not installed.
    installation: Option<Installation>,
    nodes: Vec<Node>,
    /// By node name.
    reports: BTreeMap<String, GpuNodeStatus>,
}

#[derive(Default)]
struct Findings {
    page: String,
    has_problem: bool,
}

impl Findings {
    /// `mark` is `ok`, `note` or `skipped`, or empty to go on from the line before.
    fn say(&mut self, mark: &str, text: &str) {
        terminal::line(&mut self.page, &format!("{mark:8} {text}"));
    }

    fn problem(&mut self, text: &str, remedy: &str) {
        self.has_problem = true;
        self.say("PROBLEM", text);
        self.say("", &format!("Fix: {remedy}"));
    }
}

/// Returns whether all is well. An error means that it could not look.
pub async fn run(arguments: Arguments) -> Result<bool> {
    let client = arguments.connection.client().await?;
    let namespace = arguments.namespace.unwrap_or_else(|| client.default_namespace().into());
    let cluster = Cluster::read(client, namespace).await?;
    let mut findings = Findings::default();
    match arguments.pod {
        Some(name) => pod::examine(&cluster, name.trim_start_matches("pod/"), &mut findings).await?,
        None => installation::examine(&cluster, &mut findings).await,
    }
    terminal::print(&findings.page)?;
    Ok(!findings.has_problem)
}

impl Cluster {
    async fn read(client: Client, namespace: String) -> Result<Self> {
        let (installation, nodes, reports) = tokio::join!(
            Installation::read(&client),
            connection::list(&client, ListParams::default()),
            reports::read(&client)
        );
        let nodes = nodes.context("cannot list the nodes")?;
        let reports = reports?.unwrap_or_default();
        let reports = reports.into_iter().filter_map(|(node, report)| Some((node, report?))).collect();
        Ok(Self { client, namespace, installation: installation?, nodes, reports })
    }
}
