//! Why a GPU or a slice is not offered.

use super::problem::Problem;
use super::registration::OtherDriver;
use crate::api::dra::Mode;
use crate::api::gpu_node::HELD_AS;
use crate::api::gpu_node::{Cordon, State};
use crate::gpu::Failure;

/// It displays as the reason that people see.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Unavailable {
    /// `uncordon` is the command that ends it.
    #[display("{}", if cordon.reason.is_empty() { "no reason given" } else { &cordon.reason })]
    Cordoned {
        cordon: Cordon,
        uncordon: String,
    },
    #[display("the GPU Operator has paused the node ({label})")]
    Paused {
        label: String,
    },
    NotAdvertised(NotAdvertised),
    #[display("{cause}")]
    Faulty {
        cause: String,
        advice: String,
    },
    #[display("an NVML call has {_0}, so it cannot be watched")]
    Stuck(Failure),
    #[display("the driver is not running")]
    NoDriver,
    #[display("not checked yet")]
    NotChecked,
    #[display("NVML does not tell whether it is in MIG mode ({error})")]
    MigModeUnknown {
        error: String,
    },
    #[display("it has not joined its NVSwitch fabric yet, so CUDA cannot start")]
    FabricJoining,
    #[display("it could not join its NVSwitch fabric (NVML error {code}), so CUDA cannot start")]
    FabricFailed {
        code: u32,
    },
    #[display("the driver does not name its device files")]
    FilesUnknown,
    #[display("{_0} is missing")]
    FileMissing(String),
    /// No task on the node could use any GPU.
    Undeliverable(Problem),
    /// Kubelet books by name and ID, so after a change of either it would give the GPU a second time.
    #[display("{}{resource}{}", HELD_AS[0], HELD_AS[1])]
    HeldUnderEarlierSettings {
        resource: String,
    },
    #[display("the Node's labels still describe it as it was under earlier settings")]
    Mislabelled,
    #[display("{_0} hands it out")]
    ServedByDra(OtherDriver),
    #[display("the node is changing to the mode {_0}")]
    Switching(Mode),
    #[display("the node's GPUs are not published to claims")]
    NotPublished,
}

/// Why it has no resource name, and so is not in kubelet's list at all.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum NotAdvertised {
    #[display("excluded by the chart's excludeGpus")]
    Excluded,
    /// CUDA cannot use such a card as a whole.
    #[display("it is in MIG mode, and migStrategy is none")]
    MigModeUnused,
    #[display("it is in MIG mode and has no slices")]
    NoSlices,
    #[display("NVML does not tell its profile")]
    UnknownProfile,
    #[display("the MIG strategy single needs every GPU sliced alike")]
    MigNotUniform,
    #[display("DRA cannot name a slice of a driver before 470")]
    NoDeviceName,
}

impl Unavailable {
    pub fn state(&self) -> State {
        match self {
            Self::Cordoned { .. } | Self::Paused { .. } | Self::NotAdvertised(NotAdvertised::Excluded) => {
                State::Cordoned
            }
            Self::NotAdvertised(_)
            | Self::NoDriver
            | Self::NotChecked
            | Self::Mislabelled
            | Self::ServedByDra(_)
            | Self::Switching(_)
            | Self::NotPublished => State::Unknown,
            Self::HeldUnderEarlierSettings { .. } => State::Allocated,
            Self::Faulty { .. }
            | Self::Stuck(_)
            | Self::MigModeUnknown { .. }
            | Self::FabricJoining
            | Self::FabricFailed { .. }
            | Self::FilesUnknown
            | Self::FileMissing(_)
            | Self::Undeliverable(_) => State::Unhealthy,
        }
    }

    pub fn cordon(&self) -> Option<&Cordon> {
        match self {
            Self::Cordoned { cordon, .. } => Some(cordon),
            _ => None,
        }
    }

    pub fn remedy(&self) -> Option<String> {
        Some(match self {
            Self::Cordoned { uncordon, .. } => format!("Run `{uncordon}` when it is ready"),
            Self::Paused { .. } => "It returns when the Operator is done".into(),
            Self::Faulty { advice, .. } => advice.clone(),
            Self::Stuck(_) => "It returns when NVML answers; if not, reboot the node".into(),
            Self::MigModeUnknown { .. } | Self::FilesUnknown => "Check `nvidia-smi -q` on the node".into(),
            Self::FabricJoining | Self::FabricFailed { .. } => {
                "It returns when it has; check that nvidia-fabricmanager runs on the node".into()
            }
            Self::FileMissing(_) => "Run `nvidia-smi` as root on the node, which makes it".into(),
            Self::Undeliverable(problem) => problem.remedy(),
            Self::NotAdvertised(_)
            | Self::NoDriver
            | Self::NotChecked
            | Self::Mislabelled
            | Self::ServedByDra(_)
            | Self::Switching(_)
            | Self::NotPublished
            | Self::HeldUnderEarlierSettings { .. } => {
                return None;
            }
        })
    }

    /// A refusal fails the pod, so a device that kubelet has chosen already is refused only where it would do harm.
    pub fn refuses_allocation(&self) -> bool {
        matches!(self.state(), State::Unhealthy | State::Allocated)
    }
}
