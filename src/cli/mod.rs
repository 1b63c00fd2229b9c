//! The commands that run on a laptop.

pub mod completions;
mod connection;
mod cordon;
mod doctor;
mod explain;
mod hidden_names;
mod installation;
mod kueue;
mod kueue_objects;
mod manifests;
mod options;
mod plugins;
mod prospect;
mod queue;
mod records;
#[cfg(test)]
mod reference;
mod reports;
mod room;
mod share_limit;
mod sharing;
mod sizes;
mod status;
mod terminal;
mod translation;
mod usage;
mod waiting;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use kube::CustomResourceExt;

use crate::admission::kinds_for_chart::ChartKinds;
use crate::api::gpu_node::GpuNode;

/// The command ran, and what it found is bad news.
const BAD_NEWS: u8 = 1;
const CANNOT_RUN: u8 = 2;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every GPU: what it is, whether it is free, and who has it
    Status(status::Arguments),
    /// List what waits for GPUs: who, what, since when and why
    Queue(queue::Arguments),
    /// List what each task held and used: GPU-hours, utilisation, idle time and peak memory
    Usage(usage::Arguments),
    /// Show what the webhook would do with a manifest, and who decides what
    Explain(explain::Arguments),
    /// Check the installation, or say why a pod, workload or node has no GPU, or why a pod failed
    Doctor(doctor::Arguments),
    /// Take GPUs out of service
    Cordon(cordon::CordonArguments),
    /// Put GPUs back in service, and forget their faults
    Uncordon(cordon::Target),
    /// Print Kueue's flavors and a starting ClusterQueue for the cluster's GPU types
    Kueue(kueue::Arguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the GpuNode CustomResourceDefinition
    #[command(hide = true)]
    Crd,
    /// Print the kinds of workload, for the chart
    #[command(hide = true)]
    Kinds,
}

/// `definition` gives the whole command line, for completion.
pub fn run(command: Command, definition: fn() -> clap::Command) -> ExitCode {
    match block_on(dispatch(command, definition)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => BAD_NEWS.into(),
        // The reader has all that it wants, as in `gpuslot status | head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(&format!("error: {}", terminal::step_and_cause(&error)));
            CANNOT_RUN.into()
        }
    }
}

fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A lookup of a name cannot be cancelled, and nobody should wait for one that hangs.
    runtime.shutdown_background();
    outcome
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Returns whether all is well.
async fn dispatch(command: Command, definition: fn() -> clap::Command) -> Result<bool> {
    match command {
        Command::Explain(arguments) => return explain::run(arguments).await,
        Command::Doctor(arguments) => return doctor::run(arguments).await,
        Command::Cordon(arguments) => return cordon::cordon(arguments).await,
        Command::Status(arguments) => status::run(arguments).await?,
        Command::Queue(arguments) => queue::run(arguments).await?,
        Command::Usage(arguments) => usage::run(arguments).await?,
        Command::Uncordon(target) => cordon::uncordon(target).await?,
        Command::Kueue(arguments) => kueue::run(arguments).await?,
        Command::Completions { shell } => terminal::print(&completions::script(shell, definition())?)?,
        Command::Kinds => terminal::print(&terminal::yaml(&ChartKinds::new())?)?,
        Command::Crd => terminal::print(&terminal::yaml(&GpuNode::crd())?)?,
    }
    Ok(true)
}
