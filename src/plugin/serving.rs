//! The child: the agent, which keeps the node's state, joined to the two front ends that serve kubelet.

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
use crate::dra::{self, DraOptions};
use crate::node::config::Options;
use crate::node::{Counts, MustExit};

/// The status after a fault of our own, which a new start may mend. An error is one that it would not mend.
const INTERNAL_FAULT: u8 = 70;

pub async fn serve(parent: u32, options: Options, paths: AgentOptions, dra: DraOptions) -> Result<ExitCode> {
    let stop = daemon::stop_signal()?;
    set_parent_process_death_signal(Some(Signal::TERM))?;
    ensure!(std::os::unix::process::parent_id() == parent, "the plugin's parent has gone");
    info!(version = env!("CARGO_PKG_VERSION"), "starting");
    // Before we register, only another plugin can have an allocation under way.
    let is_kubelet_idle = !device_plugin::is_another_plugin_there(&paths.kubelet_socket).await;
    let mut agent = Agent::start(options.clone(), paths.clone(), is_kubelet_idle).await?;
    serve_limits(&mut agent, paths.clone());
    serve_claims(&mut agent, &options, paths, dra);
    match agent.run(stop).await {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(cause) if cause.is::<MustExit>() => Err(cause),
        Err(cause) => {
            error!("{cause:#}");
            Ok(INTERNAL_FAULT.into())
        }
    }
}

fn serve_limits(agent: &mut Agent, paths: AgentOptions) {
    let (connections, latest_connections) = watch::channel(Connections::new());
    let front_end = FrontEnd {
        kubelet_socket: paths.kubelet_socket,
        pod_resources_socket: paths.pod_resources_socket,
        snapshots: agent.snapshots(),
        inputs: agent.inputs(),
        activity: agent.activity(),
        usage: UsageOutlet { folder: paths.usage.usage_dir, notes: agent.usage_notes() },
        connections,
    };
    agent.spawn("serving kubelet", device_plugin::run(front_end));
    agent.spawn("telling the parent", tell_parent(agent.counts(), latest_connections));
}

fn serve_claims(agent: &mut Agent, node_options: &Options, paths: AgentOptions, options: DraOptions) {
    let front_end = dra::FrontEnd {
        options,
        kubelet_dir: paths.kubelet_dir,
        cdi_dir: paths.cdi_dir,
        usage_dir: paths.usage.usage_dir,
        wants_shares: !node_options.shares.0.is_empty(),
        cluster: agent.cluster(),
        snapshots: agent.snapshots(),
        inputs: agent.inputs(),
        activity: agent.activity(),
        usage_notes: agent.usage_notes(),
        bookings: agent.claim_bookings(),
    };
    agent.spawn("serving claims", dra::run(front_end));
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
