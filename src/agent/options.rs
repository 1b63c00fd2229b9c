//! The flags and variables that say where the agent finds and keeps things.

use std::path::PathBuf;

use crate::k8s::quantity;

const MIN_USAGE_SIZE: u64 = 1 << 20;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Ports and paths")]
pub struct AgentOptions {
    /// The pod that this plugin runs in, which `gpuslot status --live` asks
    #[arg(long, env = "POD_NAME")]
    pub pod_name: Option<String>,
    /// Serve probes and metrics on this port
    #[arg(long, env = "GPUSLOT_METRICS_PORT")]
    pub metrics_port: Option<u16>,
    /// Where faults, usage records and gpuslot-run are kept. It must have the same path on the host
    #[arg(long, env = "GPUSLOT_STATE_DIR", default_value = "/var/lib/gpuslot")]
    pub state_dir: PathBuf,
    /// Where this process sees the host's /var/run/cdi, in which it writes its CDI spec
    #[arg(long, env = "GPUSLOT_CDI_DIR", default_value = "/var/run/cdi")]
    pub cdi_dir: PathBuf,
    /// Where this process sees the host's /
    #[arg(long, env = "GPUSLOT_HOST_ROOT", default_value = "/")]
    pub host_root: PathBuf,
    /// Kubelet's --root-dir on the host, where a DRA driver would register
    #[arg(long, env = "GPUSLOT_KUBELET_DIR", default_value = "/var/lib/kubelet")]
    pub kubelet_dir: PathBuf,
    #[arg(long, env = "GPUSLOT_POD_RESOURCES_SOCKET", default_value = "/var/lib/kubelet/pod-resources/kubelet.sock")]
    pub pod_resources_socket: PathBuf,
    /// Kubelet's registration socket. The plugin's own sockets go beside it
    #[arg(long, env = "KUBELET_SOCKET", default_value = "/var/lib/kubelet/device-plugins/kubelet.sock")]
    pub kubelet_socket: PathBuf,
    #[command(flatten)]
    pub usage: UsageOptions,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Usage")]
pub struct UsageOptions {
    /// For how many days the record of a task is kept
    #[arg(long, env = "GPUSLOT_USAGE_DAYS", default_value = "90", value_parser = clap::value_parser!(u16).range(1..))]
    pub usage_days: u16,
    /// How much of the disk the records may take. The oldest go first
    #[arg(long, env = "GPUSLOT_USAGE_SIZE", default_value = "64Mi", value_parser = parse_size)]
    pub usage_size: u64,
    /// Give each container its GPUSLOT_USAGE_FILE from this folder. It must have the same path on the host
    #[arg(long, env = "GPUSLOT_USAGE_DIR")]
    pub usage_dir: Option<PathBuf>,
    /// The UID of this plugin's pod. Under --hide-names, a caller who knows it gets the records with their names
    #[arg(long, env = "POD_UID", hide_env_values = true)]
    pub pod_uid: Option<String>,
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = quantity(text).map(|bytes| bytes as u64).filter(|bytes| *bytes >= MIN_USAGE_SIZE);
    bytes.ok_or("write a size of 1Mi or more as Kubernetes does, such as 64Mi or 1Gi")
}
