//! What joins the front end to kubelet and to the agent.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::usage::UsageOutlet;
use crate::kubelet::Activity;
use crate::node::{Input, Snapshot};

/// A copy of kubelet's connection to each of our sockets, by the socket's path.
pub type Connections = BTreeMap<PathBuf, OwnedFd>;

#[derive(Clone)]
pub struct FrontEnd {
    pub kubelet_socket: PathBuf,
    pub pod_resources_socket: PathBuf,
    pub snapshots: watch::Receiver<Snapshot>,
    pub inputs: mpsc::Sender<Input>,
    pub activity: Arc<Activity>,
    pub usage: UsageOutlet,
    pub connections: watch::Sender<Connections>,
}
