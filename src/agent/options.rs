//! The flags and variables that say where the agent finds things.

use std::path::PathBuf;

use super::usage::UsageOptions;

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
