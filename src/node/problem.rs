//! What can be wrong with the node as a whole, in words for its administrator.

use std::fmt;
use std::io::ErrorKind;
use std::path::PathBuf;

use super::config::Ignored;
use super::registration::{OtherDriver, OtherPlugin};
use crate::api::dra::ModeError;
use crate::api::gpu_node;
use crate::api::keys::MODE_LABEL;
use crate::gpu::{Failure, ResourceName, Uuid};

const USE_AUTO: &str = "Set deviceListStrategy to auto";

/// It displays as its message. A `cause` is the text of the error behind it.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Problem {
    #[display("standing down, because {_0}")]
    AnotherPlugin(OtherPlugin),
    #[display("no GPU is offered, because {_0} serves this node's GPUs")]
    DraDriver(OtherDriver),
    #[display("{cause}")]
    NotRegistered { cause: String },
    #[display("claims cannot have this node's GPUs: {cause}")]
    ClaimsNotServed { cause: String },
    #[display("the label {MODE_LABEL} does nothing: {_0}")]
    UnknownMode(ModeError),
    #[display("the label {MODE_LABEL} asks for dra, and gpuslot was installed for a cluster without it")]
    NoDra,
    #[display("the config's timeSlicing does nothing in DRA mode, so each GPU is whole")]
    NotTimeSliced,
    #[display("`share:` gets a whole GPU in DRA mode, because {cause}")]
    NoSharesForClaims { cause: String },

    #[display("WSL and Tegra are not supported")]
    UnsupportedPlatform,
    #[display("waiting for the NVIDIA driver: {cause}")]
    NoDriver { cause: String },
    #[display("NVML has {_0}, so no GPU can be watched or offered")]
    NvmlFailed(Failure),
    #[display("the GPU at {address} does not answer, so it is not listed")]
    GpuUnreadable { address: String },
    #[display("GPUs that are out stay open, so they cannot be reset: {cause}")]
    GpuHeldOpen { cause: String },

    #[display("{cause}")]
    BadConfig { cause: String, has_earlier_settings: bool },
    #[display("{_0}")]
    SettingIgnored(Ignored),
    #[display("GPU {index} is in MIG mode and migStrategy is none, so it is not offered")]
    MigModeUnused { index: u32, uuid: Uuid },
    #[display("the MIG strategy is single, but the node has {}", kinds.join(" and "))]
    MigNotUniform { kinds: Vec<String> },
    #[display("GPU {index} stays whole, because it is not known to have 1 GB for each of {parts} shares")]
    NotCut { index: u32, parts: u32 },
    #[display("the config asks for too many replicas, so each GPU has {most}")]
    TooManyReplicas { most: u32 },
    #[display(
        "{resource} is not offered under the new settings while {pod} runs, which selected the node by its old labels"
    )]
    LabelInUse { resource: ResourceName, pod: String },

    #[display("{} cannot be read ({cause}); {fate}", path.display())]
    FaultFileUnreadable { path: PathBuf, cause: String, fate: String },
    #[display("{} cannot be written ({error}), so a restart would forget faults", path.display())]
    FaultFileUnwritable { path: PathBuf, error: ErrorKind },
    #[display("{} cannot be written ({error}), so a restart would forget what the latest tasks used", path.display())]
    UsageUnwritable { path: PathBuf, error: ErrorKind },
    #[display("a read of {_0} does not end, so changes there are not seen")]
    ReadBlocked(HostRead),

    #[display("{} is missing or its module is not loaded, and CUDA cannot start without it", path.display())]
    NoUvmDevice { path: PathBuf },
    #[display("no task could load the driver: {cause}")]
    NoDriverLibraries { cause: String },
    #[display("deviceListStrategy asks for CDI, which the container runtime has off or reads from another folder")]
    NoCdi,
    #[display("DRA needs CDI, which the container runtime has off or reads from another folder")]
    NoCdiForClaims,
    #[display(
        "deviceListStrategy leaves the driver's libraries to NVIDIA's container runtime, which is not on the node"
    )]
    NoContainerToolkit,
    #[display("NVIDIA's container runtime would fail each task, because {cause}")]
    GpuSpecIncomplete { cause: String },
    /// `extra` is one of NVIDIA's switches, such as `gds`.
    #[display("{cause}")]
    ExtraSpecIncomplete { cause: String, extra: &'static str },
    #[display(
        "NVIDIA's container runtime is not known to be the default, so a task without its RuntimeClass gets no driver libraries"
    )]
    NvidiaRuntimeNotDefault,
    #[display("{cause}")]
    ToolkitFailed { cause: String },
    #[display("{} cannot be written ({error})", path.display())]
    CdiSpecUnwritable { path: PathBuf, error: ErrorKind },
}

/// A part of the host that the agent reads, and on which a dead mount could block it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostRead {
    Config,
    /// The PCI bus, and the processes that are on GPUs.
    Kernel,
    Driver,
    Delivery,
    Kubelet,
    Usage,
    Caps,
}

impl fmt::Display for HostRead {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Config => "the config",
            Self::Kernel => "/proc or /sys",
            Self::Driver => "/dev or the driver's folder",
            Self::Delivery => "the CDI specs, the toolkit or the driver's libraries",
            Self::Kubelet => "kubelet's folder",
            Self::Usage => "the files that tell what tasks use",
            Self::Caps => "the files of the hook that limits shares",
        })
    }
}

impl Problem {
    /// One word, for programs. A released word stays.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::AnotherPlugin(_) | Self::DraDriver(_) => "AnotherPlugin",
            Self::NotRegistered { .. } => "NotRegistered",
            Self::ClaimsNotServed { .. } => gpu_node::CLAIMS_NOT_SERVED,
            Self::UnknownMode(_) | Self::NoDra => "ModeIgnored",
            Self::UnsupportedPlatform => "UnsupportedPlatform",
            Self::NoDriver { .. } => "NoDriver",
            Self::NvmlFailed(Failure::Hung) => "NvmlHung",
            Self::NvmlFailed(Failure::Crashed) => "NvmlCrashed",
            Self::GpuUnreadable { .. } => "GpuUnreadable",
            Self::GpuHeldOpen { .. } => "GpuHeldOpen",
            Self::BadConfig { .. } => "BadConfig",
            Self::SettingIgnored(_) | Self::NotTimeSliced => "SettingIgnored",
            Self::MigModeUnused { .. } => "MigModeUnused",
            Self::MigNotUniform { .. } => "MigNotUniform",
            Self::NotCut { .. } | Self::NoSharesForClaims { .. } => "NotCut",
            Self::TooManyReplicas { .. } => "TooManyReplicas",
            Self::LabelInUse { .. } => "LabelInUse",
            Self::FaultFileUnreadable { .. } => "FaultFileUnreadable",
            Self::FaultFileUnwritable { .. } => "FaultFileUnwritable",
            Self::UsageUnwritable { .. } => "UsageUnwritable",
            Self::ReadBlocked(_) => "ReadBlocked",
            Self::NoUvmDevice { .. } => "NoUvmDevice",
            Self::NoDriverLibraries { .. } => "NoDriverLibraries",
            Self::NoCdi | Self::NoCdiForClaims => "NoCdi",
            Self::NoContainerToolkit => "NoContainerToolkit",
            Self::GpuSpecIncomplete { .. } | Self::ExtraSpecIncomplete { .. } => "CdiSpecIncomplete",
            Self::NvidiaRuntimeNotDefault => "NvidiaRuntimeNotDefault",
            Self::ToolkitFailed { .. } => "ToolkitFailed",
            Self::CdiSpecUnwritable { .. } => "CdiSpecUnwritable",
        }
    }

    pub fn remedy(&self) -> String {
        match self {
            Self::AnotherPlugin(_) => "Remove that plugin, and gpuslot takes over".into(),
            Self::DraDriver(_) => "Turn GPUs off in that driver, and gpuslot takes over five minutes later; its compute domains may stay".into(),
            Self::NotRegistered { .. } => "Check that kubelet runs, and the chart's kubeletDir".into(),
            Self::ClaimsNotServed { .. } => "Check that the API server serves resource.k8s.io/v1, and the chart's kubeletDir".into(),
            Self::UnknownMode(_) => "Mend or remove the label".into(),
            Self::NoDra => "On Kubernetes 1.34 or later, run `helm upgrade`; on an older one, remove the label".into(),
            Self::NotTimeSliced | Self::NoSharesForClaims { .. } => format!("To share its GPUs, label the node {MODE_LABEL}=devicePlugin"),
            Self::NoCdiForClaims => format!("Have the runtime read CDI specs in /var/run/cdi, or label the node {MODE_LABEL}=devicePlugin"),
            Self::UnsupportedPlatform => "Keep NVIDIA's plugin on this node".into(),
            Self::NoDriver { .. } => "Install or load the driver, or set the chart's nvidiaDriverRoot".into(),
            Self::NvmlFailed(_) => "They return when it answers; if not, reboot the node".into(),
            Self::GpuUnreadable { .. } => "See `dmesg` and reboot the node; if the card is not meant for tasks, put its address in excludeGpus".into(),
            Self::GpuHeldOpen { .. } => "Run the plugin privileged, as the chart does".into(),
            Self::BadConfig { has_earlier_settings: true, .. } => "Mend the config or the Node's label; the last good settings stay in force".into(),
            Self::BadConfig { .. } => "Mend the config or the Node's label; no GPU is offered until then".into(),
            Self::SettingIgnored(ignored) => ignored.remedy().into(),
            Self::MigModeUnused { uuid, .. } => format!("Set migStrategy to mixed, or run `nvidia-smi -i {uuid} -mig 0` on the node"),
            Self::MigNotUniform { .. } => "Slice every GPU alike, or set migStrategy to mixed".into(),
            Self::NotCut { .. } => "Lower `into` in the chart's shares, or leave its type out".into(),
            Self::TooManyReplicas { .. } => "Lower replicas in the config file".into(),
            Self::LabelInUse { .. } => "Let such pods end, drain the node, or put the settings back".into(),
            Self::FaultFileUnreadable { .. } => "Earlier faults are forgotten: cordon any GPU that you know is bad, then restart the plugin to clear this".into(),
            Self::FaultFileUnwritable { .. } | Self::UsageUnwritable { .. } => "Make room on that disk, or make it writable".into(),
            Self::ReadBlocked(_) => "Look for a dead mount on the node".into(),
            Self::NoUvmDevice { .. } => "Run `nvidia-modprobe -u -c 0` as root on the node, and at each boot".into(),
            Self::NoDriverLibraries { .. } => "If the driver's packages were upgraded, reboot the node; else install its CUDA libraries, or set nvidiaDriverRoot".into(),
            Self::NoCdi => format!("{USE_AUTO}, or have the runtime read CDI specs in /var/run/cdi"),
            Self::NoContainerToolkit => format!("{USE_AUTO}, or install the NVIDIA Container Toolkit"),
            Self::GpuSpecIncomplete { .. } | Self::NvidiaRuntimeNotDefault => USE_AUTO.into(),
            Self::ExtraSpecIncomplete { extra, .. } => format!("On the node, run `nvidia-ctk cdi generate --mode={extra} --class={extra} --output=/var/run/cdi/{extra}.yaml`"),
            Self::ToolkitFailed { .. } => "Upgrade or mend the NVIDIA Container Toolkit on the node".into(),
            Self::CdiSpecUnwritable { .. } => "Mount the host's /var/run/cdi into the plugin's pod, as the chart does".into(),
        }
    }

    /// Tasks work in spite of it. `doctor` reports it, and the Node's condition does not.
    pub fn is_warning(&self) -> bool {
        match self {
            Self::NvidiaRuntimeNotDefault
            | Self::NotCut { .. }
            | Self::UnknownMode(_)
            | Self::NoDra
            | Self::NotTimeSliced
            | Self::NoSharesForClaims { .. }
            | Self::ToolkitFailed { .. }
            | Self::CdiSpecUnwritable { .. }
            | Self::UsageUnwritable { .. } => true,
            Self::SettingIgnored(ignored) => !ignored.is_unsupported(),
            _ => false,
        }
    }

    /// As a `GpuNode` has it.
    pub fn status(&self) -> gpu_node::Problem {
        gpu_node::Problem::new(self.reason(), self.to_string(), self.remedy())
    }
}
