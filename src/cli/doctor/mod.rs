//! `gpuslot doctor`: what is wrong, and how to mend it.

mod chart_pods;
mod claims;
mod cluster;
mod cluster_queues;
mod discovery;
mod ending;
mod findings;
mod installation;
mod metadata;
mod nearest;
mod node;
mod nodes;
mod placed_pod;
mod pod;
mod policy;
mod queued;
mod quotas;
mod settings;
mod shares;
mod target;
mod unguarded;
mod untranslated;
mod waiting_pod;
mod webhook;
mod workload;

use anyhow::Result;

use super::connection::Connection;
use super::options::parse_namespace;
use super::terminal;
use cluster::Cluster;
use findings::{Findings, Format};
use target::Target;

const AFTER_HELP: &str = "\
Examples:
  gpuslot doctor                       The installation, the policy and each node
  gpuslot doctor train-x7k2p -n lab    Why this pod has no GPU yet, or failed
  gpuslot doctor job/train             The same for a workload's pods
  gpuslot doctor node/gpu-3 -o json    One node, for a script

A pod asks for GPUs with the annotation gpuslot.io/accelerator:
  2                         Two of any type
  h100:4                    Four H100s
  h100|a100:2               Two of either type
  count: 2, memory: 40GB    Two with at least that memory each
  share: 10GB               At least that much of one GPU, which others may use too
  none                      No GPU

Exits with 0 if all is well, 1 on a problem, and 2 if it cannot look.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// Examine this pod, workload or node, rather than the installation
    #[arg(value_name = "POD|KIND/NAME")]
    object: Option<String>,
    /// The object's namespace, or the one in which to try the webhook
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Print the findings for a program to read
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

/// Returns whether all is well. An error means that it could not look.
pub async fn run(arguments: Arguments) -> Result<bool> {
    let target = arguments.object.as_deref().map(Target::parse).transpose()?;
    let client = arguments.connection.client().await?;
    let namespace = arguments.namespace.unwrap_or_else(|| client.default_namespace().into());
    let cluster = Cluster::read(client, namespace).await?;
    let mut findings = Findings::default();
    match target {
        None => installation::examine(cluster.seen_in_full()?, &mut findings).await,
        Some(Target::Node(name)) => node::examine(cluster.seen_in_full()?, name, &mut findings)?,
        Some(Target::Pod(name)) => pod::examine(&cluster, name, &mut findings).await?,
        Some(Target::Workload { kind, name }) => workload::examine(&cluster, kind, name, &mut findings).await?,
    }
    cluster.say_what_is_hidden(&mut findings);
    terminal::print(&findings.render(arguments.output)?)?;
    Ok(!findings.has_problem())
}
