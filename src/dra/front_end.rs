//! What joins the front end to kubelet, to the API server and to the agent.

use std::path::PathBuf;
use std::sync::Arc;

use kube::Client;
use tokio::sync::{mpsc, watch};

use crate::gpu::Booking;
use crate::kubelet::Activity;
use crate::node::usage::Note;
use crate::node::{Input, Snapshot};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Ports and paths")]
pub struct DraOptions {
    /// Where this process sees kubelet's folders plugins_registry and plugins/gpuslot.io, for DRA
    #[arg(long, env = "GPUSLOT_DRA_DIR", default_value = "/var/lib/kubelet")]
    pub dra_dir: PathBuf,
    /// The first minor version of Kubernetes whose scheduler shares the right GPU. Only the tests lower it.
    #[arg(long, env = "GPUSLOT_SHARES_SINCE", default_value_t = 35, hide = true)]
    pub shares_since: u32,
}

#[derive(Clone)]
pub struct FrontEnd {
    pub options: DraOptions,
    /// Kubelet's root on the host.
    pub kubelet_dir: PathBuf,
    pub cdi_dir: PathBuf,
    /// Absent where containers get no usage file.
    pub usage_dir: Option<PathBuf>,
    /// Whether the site lets some GPUs be shared.
    pub wants_shares: bool,
    /// With the Node's name. Absent without the API server.
    pub cluster: Option<(Client, String)>,
    pub snapshots: watch::Receiver<Snapshot>,
    pub inputs: mpsc::Sender<Input>,
    pub activity: Arc<Activity>,
    pub usage_notes: mpsc::Sender<Note>,
    pub bookings: watch::Sender<Option<Vec<Booking>>>,
}
