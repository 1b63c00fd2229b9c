//! What a config file says and gpuslot does not do. NVIDIA's plugin runs with such a file, so the GPUs are offered.

use crate::text::quoted;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Ignored {
    /// With the first of them.
    #[display("the config's key {} is not known{}, and does nothing", quoted(first), and_more(*others))]
    UnknownKeys { first: String, others: usize },
    #[display("the config's resources do nothing, as in NVIDIA's plugin")]
    Resources,
    #[display("the config has several YAML documents, and only the first counts")]
    LaterDocuments,
    #[display("MPS is not supported, so the config's sharing.mps does nothing")]
    Mps,
    #[display("IMEX channels are not supported, so tasks get none")]
    Imex,
    #[display("the device discovery strategy {} is not supported, so NVML is used", quoted(_0))]
    Discovery(String),
}

fn and_more(others: usize) -> String {
    if others == 0 { String::new() } else { format!(" (nor are {others} more)") }
}

impl Ignored {
    /// Tasks lack something that NVIDIA's plugin would give them.
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Mps | Self::Imex | Self::Discovery(_))
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::UnknownKeys { .. } => "Check its spelling and its place, or remove it",
            Self::Resources => "Remove them, and name models with the chart's gpuResources",
            Self::LaterDocuments => "Join them, or remove the others",
            Self::Mps => "Use timeSlicing, or keep NVIDIA's plugin on this node",
            Self::Imex => "Remove the imex settings, or keep NVIDIA's plugin on this node",
            Self::Discovery(_) => "Use auto or nvml; on Tegra and WSL, keep NVIDIA's plugin",
        }
    }
}
