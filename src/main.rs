// Some shared code serves only the plugin and the webhook, which are for Linux alone.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod admission;
#[cfg(target_os = "linux")]
mod agent;
mod api;
mod cli;
#[cfg(target_os = "linux")]
mod daemon;
#[cfg(target_os = "linux")]
mod device_plugin;
#[cfg(target_os = "linux")]
mod dra;
mod gpu;
mod k8s;
#[cfg(target_os = "linux")]
mod kubelet;
#[cfg(target_os = "linux")]
mod node;
#[cfg(target_os = "linux")]
mod nvidia;
#[cfg(target_os = "linux")]
mod plugin;
mod text;
#[cfg(target_os = "linux")]
mod webhook;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const AFTER_HELP: &str = "\
A pod asks for GPUs with an annotation, as in `gpuslot.io/accelerator: h100:2`.
`gpuslot doctor --help` shows more requests.";

/// Gives each workflow task on Kubernetes its own GPU, of the type it asked for
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Cli(cli::Command),
    /// Serve this node's GPUs to kubelet
    #[cfg(target_os = "linux")]
    Plugin(Box<plugin::Arguments>),
    /// Serve the admission webhook
    #[cfg(target_os = "linux")]
    Webhook(webhook::Arguments),
}

fn main() -> ExitCode {
    // Only the plugin runs this, so it stays out of the help.
    #[cfg(target_os = "linux")]
    if let [_, subcommand, job] = std::env::args_os().collect::<Vec<_>>().as_slice()
        && subcommand == nvidia::child::SUBCOMMAND
    {
        return nvidia::child::main(&job.to_string_lossy());
    }
    if cli::completions::answer_kubectl(Arguments::command) {
        return ExitCode::SUCCESS;
    }
    match Arguments::parse().command {
        Command::Cli(command) => cli::run(command, Arguments::command),
        #[cfg(target_os = "linux")]
        Command::Plugin(arguments) => plugin::run(*arguments),
        #[cfg(target_os = "linux")]
        Command::Webhook(arguments) => webhook::run(arguments),
    }
}
