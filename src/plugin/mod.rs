//! `gpuslot plugin`: a small parent, and the child that serves kubelet.

mod link;
mod parent;
mod serving;

use std::process::ExitCode;

use crate::agent::AgentOptions;
use crate::daemon::{self, Logging};
use crate::dra::DraOptions;
use crate::node::config::Options;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    node: Options,
    #[command(flatten)]
    agent: AgentOptions,
    #[command(flatten)]
    dra: DraOptions,
    #[command(flatten)]
    logging: Logging,
    /// The parent passes its own process ID, and so makes this process the child.
    #[arg(long = parent::CHILD_FLAG, hide = true)]
    child_of: Option<u32>,
}

pub fn run(Arguments { node, agent, dra, logging, child_of }: Arguments) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread();
    match child_of {
        None => daemon::run(&logging, runtime, parent::keep_serving(node.node_name)),
        Some(parent) => daemon::run(&logging, runtime, serving::serve(parent, node, agent, dra)),
    }
}
