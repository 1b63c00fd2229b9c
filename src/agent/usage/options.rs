//! The flags and variables for usage records.

use std::path::PathBuf;

use crate::k8s::quantity;

const MIN_SIZE: u64 = 1 << 20;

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
    let bytes = quantity(text).map(|bytes| bytes as u64).filter(|bytes| *bytes >= MIN_SIZE);
    bytes.ok_or("write a size of 1Mi or more as Kubernetes does, such as 64Mi or 1Gi")
}
