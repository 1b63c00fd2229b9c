//! What a pod that has none of our GPUs can see, for `gpuslot explain` and `gpuslot doctor`.

use super::guard::{exempts_itself, gpu_count, hides_gpus, is_from_kai};
use crate::admission::kinds::DAEMON_SET;
use crate::admission::platforms::Platform;
use crate::admission::site::Site;
use crate::admission::template::{Container, PodTemplate, Resources};
use crate::api::keys::{GUARD, GUARD_LABEL};

pub const UNGUARDED: &str = "it is unguarded, so a CUDA image can see every GPU of its node";

#[derive(Debug, PartialEq)]
pub enum Exposure {
    Guarded,
    /// By another plugin, a scheduler or a claim.
    GivenGpus,
    Unguarded(Remedy),
}

/// How to have a pod guarded.
#[derive(Debug, PartialEq, derive_more::Display)]
pub enum Remedy {
    #[display("Label its namespace {GUARD_LABEL}=all to guard it")]
    LabelNamespace,
    #[display("The pods of {} are not guarded by default; label the namespace {GUARD_LABEL}=all to guard them", _0.name)]
    LabelNamespaceFor(&'static Platform),
    #[display("Remove its annotation {GUARD} to guard it")]
    RemoveExemption,
    #[display("A DaemonSet's pods are never guarded, so that monitors keep working")]
    NoneForDaemonSet,
}

impl Exposure {
    /// Of a pod that has been through admission.
    pub fn of(pod: &PodTemplate, site: &Site) -> Self {
        let is_given_gpus = |container: &Container| {
            let resources = container.resources.as_ref();
            gpu_count(resources, site) != Some(0)
                || resources.is_some_and(Resources::has_own_claims)
                || is_from_kai(container, pod)
        };
        if pod.containers().any(is_given_gpus) {
            Self::GivenGpus
        } else if pod.containers().all(hides_gpus) {
            Self::Guarded
        } else if exempts_itself(pod) {
            Self::Unguarded(Remedy::RemoveExemption)
        } else if pod.is_owned_by(DAEMON_SET.name) {
            Self::Unguarded(Remedy::NoneForDaemonSet)
        } else {
            Self::Unguarded(Platform::of(pod).map_or(Remedy::LabelNamespace, Remedy::LabelNamespaceFor))
        }
    }
}
