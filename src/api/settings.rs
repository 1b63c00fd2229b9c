//! The chart's values that admission depends on, apart from the policy.

use serde::Deserialize;

use crate::api::dra::Mode;
use crate::api::keys::GUARD_LABEL;
use crate::gpu::{NamedResource, ResourceName};
use crate::k8s::Labels;

/// What the chart writes in the annotation `gpuslot.io/settings`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// That of the nodes that choose none by their label.
    pub mode: Mode,
    /// The name of every GPU that `gpu_resources` gives no other.
    pub resource: ResourceName,
    pub gpu_resources: Vec<NamedResource>,
    /// The mode of each namespace that sets none.
    pub guard: GuardMode,
    /// Whether our plugin is installed.
    pub plugin: bool,
    /// Whether it is to mount `gpuslot-run` in GPU containers.
    pub mount_run: bool,
    /// Namespaces whose objects never reach the webhook.
    pub exempt_namespaces: Vec<String>,
}

/// Which pods are kept from seeing GPUs that they did not ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GuardMode {
    /// Pods that carry our annotation or come from a workflow engine.
    #[default]
    Workflows,
    /// Every pod but a DaemonSet's.
    All,
    /// As `All`, but it fails closed and a pod cannot exempt itself.
    Enforce,
    Off,
}

impl Settings {
    pub fn mounts_run(&self) -> bool {
        self.plugin && self.mount_run
    }

    pub fn prefers_claims(&self) -> bool {
        self.plugin && self.mode == Mode::Dra
    }

    pub fn exempts(&self, namespace: &str) -> bool {
        self.exempt_namespaces.iter().any(|exempt| exempt == namespace)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            resource: ResourceName::default(),
            gpu_resources: Vec::new(),
            guard: GuardMode::default(),
            plugin: true,
            mount_run: true,
            exempt_namespaces: vec!["kube-system".into()],
        }
    }
}

impl GuardMode {
    /// The mode that a namespace's labels set, in any letter case. An unknown word sets none.
    pub fn of_namespace(labels: &Labels) -> Option<Self> {
        match labels.get(GUARD_LABEL)?.to_ascii_lowercase().as_str() {
            "workflows" => Some(Self::Workflows),
            "all" => Some(Self::All),
            "enforce" => Some(Self::Enforce),
            "off" => Some(Self::Off),
            _ => None,
        }
    }
}
