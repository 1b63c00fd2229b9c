//! The flags and variables that say what the node offers. They do not change while the plugin runs.

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use jiff::SignedDuration;

use super::nvidia_flags::NvidiaFlags;
use super::selector::GpuSelector;
use super::shares::{ShareOverrun, ShareRules};
use super::source::ConfigSource;
use crate::api::dra::Mode;
use crate::api::nvidia_labels;
use crate::gpu::{DEFAULT_RESOURCE, Gpu, ResourceName, Share};
use crate::node::health::XidList;

const DISPLAY_SERVERS_AND_DAEMONS: &str = "Xorg,X,Xwayland,gnome-shell,kwin_wayland,nvidia-persistenced,nvidia-cuda-mps-server,\
    nvidia-cuda-mps-control,nv-hostengine,nv-fabricmanager,dcgm-exporter,nvidia-imex,nvidia-powerd";

#[derive(Args, Clone, Debug)]
pub struct Options {
    /// The Node that this plugin runs on. Without it, the plugin does not use the API server
    #[arg(long, env = "NODE_NAME")]
    pub node_name: Option<String>,
    /// Which of kubelet's APIs serves the GPUs: devicePlugin or dra. The Node's label gpuslot.io/mode overrides it
    #[arg(long, env = "GPUSLOT_MODE", default_value = "devicePlugin")]
    pub mode: Mode,
    /// The cluster has DRA, and the plugin has the rights and the folders for it. Without this, the label cannot choose dra
    #[arg(long, env = "GPUSLOT_HAS_DRA", default_value = "false", value_name = "BOOL", action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub has_dra: bool,
    /// The name under which GPUs are advertised
    #[arg(long, env = "GPUSLOT_RESOURCE_NAME", default_value = DEFAULT_RESOURCE)]
    pub resource_name: ResourceName,
    /// Give some GPUs their own name, as in gpuslot.io/m10=m10|m60. They are named as for --exclude-gpus
    #[arg(long = "gpu-resource", env = "GPUSLOT_GPU_RESOURCES", value_name = "NAME=TYPES", value_delimiter = ',', value_parser = parse_named_resource)]
    pub gpu_resources: Vec<NamedGpus>,
    /// GPUs never to advertise, by UUID, PCI address, index or type
    #[arg(long, env = "GPUSLOT_EXCLUDE_GPUS", value_name = "GPUS", value_delimiter = ',')]
    pub exclude_gpus: Vec<GpuSelector>,
    /// GPUs to cut into equal shares of their memory, as in [{types: [h100], gpus: 1, into: 4}]
    #[arg(long, env = "GPUSLOT_SHARES", value_name = "YAML", default_value = "[]", value_parser = ShareRules::parse)]
    pub shares: ShareRules,
    /// What to do with a pod that has more GPU memory than its share
    #[arg(long, env = "GPUSLOT_SHARE_OVERRUN", default_value = "report", ignore_case = true)]
    pub share_overrun: ShareOverrun,
    /// What containers find in CUDA_VISIBLE_DEVICES
    #[arg(long, env = "GPUSLOT_CUDA_VISIBLE_DEVICES", default_value = "ordinal", ignore_case = true)]
    pub cuda_visible_devices: CudaVisibleDevices,
    /// What to do with a GPU that has a process on it but no pod
    #[arg(long, env = "GPUSLOT_OCCUPANCY", default_value = "withhold", ignore_case = true)]
    pub occupancy: OccupancyMode,
    /// Processes that do not make a GPU occupied
    #[arg(long, env = "GPUSLOT_IGNORE_PROCESSES", value_name = "NAMES", value_delimiter = ',', default_value = DISPLAY_SERVERS_AND_DAEMONS, hide_default_value = true)]
    pub ignore_processes: Vec<String>,
    /// Further Xids that leave a GPU healthy; `xids` for every one, `all` to stop polling for faults as well
    #[arg(long, env = "DP_DISABLE_HEALTHCHECKS", value_name = "XIDS", default_value = "", hide_default_value = true)]
    pub ignore_xids: XidList,
    /// Xids that take a GPU out whatever else is said, or `all`
    #[arg(long, env = "DP_ENABLE_HEALTHCHECKS", value_name = "XIDS", default_value = "", hide_default_value = true)]
    pub fatal_xids: XidList,
    /// How long a GPU stays out at its second fault in a day. It doubles with each further one
    #[arg(long, env = "GPUSLOT_FAULT_BACKOFF", default_value = "1m")]
    pub fault_backoff: SignedDuration,
    /// Write GPU Feature Discovery's nvidia.com/* labels where it is not running
    #[arg(long, env = "GPUSLOT_NVIDIA_LABELS", default_value = "true", value_name = "BOOL", action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub nvidia_labels: bool,
    /// Mount gpuslot-run at /opt/gpuslot in each GPU container
    #[arg(long, env = "GPUSLOT_MOUNT_RUN", default_value = "true", value_name = "BOOL", action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub mount_run: bool,
    /// Report pods by their UIDs alone, and no process's name: in the GpuNode, events, metrics and the log
    #[arg(long, env = "GPUSLOT_HIDE_NAMES", default_value = "false", value_name = "BOOL", action = clap::ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub hide_names: bool,
    #[command(flatten)]
    pub source: ConfigSource,
    #[command(flatten)]
    pub nvidia: NvidiaFlags,
}

#[derive(Clone, Debug)]
pub struct NamedGpus {
    pub name: ResourceName,
    pub gpus: Vec<GpuSelector>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum CudaVisibleDevices {
    /// 0,…,n-1
    #[default]
    Ordinal,
    Uuid,
    Unset,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum OccupancyMode {
    /// Do not hand it out
    Withhold,
    /// Show it, and prefer other GPUs
    Report,
    Off,
}

impl Options {
    /// Whether `--exclude-gpus` names it.
    pub fn excludes(&self, gpu: &Gpu) -> bool {
        self.exclude_gpus.iter().any(|selector| selector.selects(gpu))
    }

    /// Whether some config could give a device this resource name.
    pub fn could_name(&self, resource: &str) -> bool {
        let mut names = self.gpu_resources.iter().map(|named| &named.name).chain([&self.resource_name]);
        resource.starts_with(nvidia_labels::PREFIX)
            || Share::of_resource(resource).is_some()
            || names.any(|name| resource.starts_with(name.as_str()))
    }

    /// The resource name of a whole GPU. An entry for that very GPU wins over one for its type.
    pub fn resource_for(&self, gpu: &Gpu) -> &ResourceName {
        let first_that = |test: fn(&GpuSelector, &Gpu) -> bool| {
            self.gpu_resources.iter().find(|named| named.gpus.iter().any(|selector| test(selector, gpu)))
        };
        let named = first_that(GpuSelector::singles_out).or_else(|| first_that(GpuSelector::selects));
        named.map_or(&self.resource_name, |named| &named.name)
    }
}

fn parse_named_resource(text: &str) -> Result<NamedGpus> {
    let (name, gpus) = text.split_once('=').context("write it as NAME=TYPE, such as gpuslot.io/m10=m10")?;
    Ok(NamedGpus { name: name.parse()?, gpus: gpus.split('|').map(str::parse).collect::<Result<_, _>>()? })
}

#[cfg(test)]
impl Options {
    pub fn from_flags(flags: &[&str]) -> Self {
        let matches = Self::augment_args(clap::Command::new("plugin").no_binary_name(true)).get_matches_from(flags);
        clap::FromArgMatches::from_arg_matches(&matches).unwrap()
    }
}
