//! The child: the agent, which keeps the node's state, joined to the front end that serves kubelet.

use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::link;
use crate::agent::{Agent, AgentOptions};
use crate::daemon;
use crate::device_plugin::{self, Connections, FrontEnd, UsageOutlet};
use crate::node::config::Options;
use crate::node::{Counts, MustExit};

/// The status after a fault of our own, which a new start may mend. An error is one that it would not mend.
const INTERNAL_FAULT: u8 = 70;

pub async fn serve(parent: u32, options: Options, agent_options: AgentOptions) -> Result<ExitCode> {
    let stop = daemon::stop_signal()?;
    set_parent_process_death_signal(Some(Signal::TERM))?;
    ensure!(std::os::unix::process::parent_id() == parent, "the plugin's parent has gone");
    info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let kubelet_socket = agent_options.kubelet_socket.clone();
    let pod_resources_socket = agent_options.pod_resources_socket.clone();
    let usage_folder = agent_options.usage.usage_dir.clone();
    // Before we register, only another plugin can have an allocation under way.
    let is_kubelet_idle = !device_plugin::is_another_plugin_there(&kubelet_socket).await;
    let mut agent = Agent::start(options, agent_options, is_kubelet_idle).await?;
    let (connections, latest_connections) = watch::channel(Connections::new());
    let front_end = FrontEnd {
        kubelet_socket,
        pod_resources_socket,
        snapshots: agent.snapshots(),
        inputs: agent.inputs(),
        activity: agent.activity(),
        usage: UsageOutlet { folder: usage_folder, notes: agent.usage_notes() },
        connections,
    };
    agent.spawn("serving kubelet", device_plugin::run(front_end));
    agent.spawn("telling the parent", tell_parent(agent.counts(), latest_connections));
    match agent.run(stop).await {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(cause) if cause.is::<MustExit>() => Err(cause),
        Err(cause) => {
            error!("{cause:#}");
            Ok(INTERNAL_FAULT.into())
        }
    }
}

/// It says nothing until it has met kubelet, so that the report of a child that crashed still stands.
async fn tell_parent(mut counts: watch::Receiver<Counts>, mut connections: watch::Receiver<Connections>) -> Result<()> {
    loop {
        tokio::select! {
            changed = counts.changed() => changed?,
            changed = connections.changed() => changed?,
        }
        let connections = connections.borrow_and_update();
        let descriptors = Vec::from_iter(connections.values().map(AsFd::as_fd));
        if let Err(cause) = link::send(&counts.borrow_and_update(), &descriptors) {
            warn!(%cause, "cannot report to the parent, so a crash may cost more pods");
        }
    }
}
