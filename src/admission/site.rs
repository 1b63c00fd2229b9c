//! What admission knows beside the object itself.

use super::catalog::Catalog;
use super::kinds::Kind;
use super::policy::Policy;
use super::template::PodTemplate;
use crate::api::settings::{GuardMode, Settings};
use crate::gpu::GpuType;

/// The user of every built-in controller, where they have no accounts of their own.
pub const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
const CONTROLLER_ACCOUNT_PREFIX: &str = "system:serviceaccount:kube-system:";

/// What holds for the whole cluster.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub settings: &'a Settings,
    pub policy: &'a Policy,
    pub catalog: &'a Catalog,
}

/// Where one object goes, and who sends it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub namespace: &'a str,
    pub user: &'a str,
    /// The mode of that namespace.
    pub guard: GuardMode,
}

impl Site<'_> {
    /// With only the nodes whose GPUs are had by a limit.
    pub fn for_limits(&self) -> Self {
        Self { catalog: self.catalog.for_limits(), ..*self }
    }

    /// With only the nodes in DRA mode.
    pub fn for_claims(&self) -> Self {
        Self { catalog: self.catalog.for_claims(), ..*self }
    }

    /// Whether the policy declares this type, or some node has it.
    pub fn knows(&self, gpu_type: &GpuType) -> bool {
        gpu_type.is_any() || self.policy.declares(gpu_type) || self.catalog.has_type(gpu_type)
    }

    /// Whether the policy tells of nodes that may come.
    pub fn expects_nodes(&self) -> bool {
        self.policy.expects_nodes(|gpu_type| self.catalog.has_type(gpu_type))
    }

    /// Whether some nodes have GPUs, and nothing suggests that others may come.
    pub fn has_all_its_nodes(&self) -> bool {
        !self.catalog.offers().is_empty() && !self.catalog.has_provider() && !self.expects_nodes()
    }
}

impl Context<'_> {
    /// Whether this kind's controller made the pod. Anyone can write an owner reference, so the sender counts too.
    pub fn is_made_by(&self, kind: &Kind, pod: &PodTemplate) -> bool {
        let Some(account) = kind.controller else {
            return false;
        };
        let is_controller =
            self.user == CONTROLLER_MANAGER || self.user.strip_prefix(CONTROLLER_ACCOUNT_PREFIX) == Some(account);
        is_controller && pod.is_owned_by(kind.name)
    }
}
