//! What keeps a pod with a claim waiting, beside a lack of GPUs. Only the pod's events tell of it.

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::cluster::Cluster;
use super::findings::Findings;
use crate::admission::claim::CLAIM_NAME;

/// The reasons of those events.
const NOT_MADE: &str = "FailedResourceClaimCreation";
const NOT_PREPARED: &str = "FailedPrepareDynamicResources";

/// Returns whether it has found why the pod waits. It says nothing where the events cannot be read.
pub async fn examine(cluster: &Cluster, pod: &Pod, findings: &mut Findings) -> bool {
    let (Some(spec), Some(status)) = (&pod.spec, &pod.status) else {
        return false;
    };
    let of_templates =
        spec.resource_claims.iter().flatten().filter(|claim| claim.resource_claim_template_name.is_some());
    let lacks_claim = of_templates.count() > status.resource_claim_statuses.iter().flatten().count();
    // A pod gets its sandbox only once its claims are prepared.
    let is_unprepared = spec.resource_claims.is_some() && spec.node_name.is_some() && !has_sandbox(pod);
    if status.phase.as_deref().is_some_and(|phase| matches!(phase, "Succeeded" | "Failed")) {
        return false;
    }
    if lacks_claim && let Some(said) = last_words(cluster, pod, NOT_MADE).await {
        let is_ours =
            !status.resource_claim_statuses.iter().flatten().any(|made| made.name == CLAIM_NAME) && has_our_claim(pod);
        let remedy = match is_ours {
            _ if said.contains("exceeded quota") => "Wait until other pods end, or have that ResourceQuota raised",
            true => "Create it again, and the webhook makes its template anew",
            false => "Mend that cause, and Kubernetes tries again",
        };
        findings.problem(&format!("its claim cannot be made: {said}"), remedy);
    } else if is_unprepared && let Some(said) = last_words(cluster, pod, NOT_PREPARED).await {
        let remedy = "Kubelet tries again about once a minute, and the pod never moves. Delete it to get other GPUs";
        findings.problem(&format!("its node cannot prepare its claim: {said}"), remedy);
    } else {
        return false;
    }
    true
}

fn has_our_claim(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| spec.resource_claims.iter().flatten()).any(|claim| claim.name == CLAIM_NAME)
}

fn has_sandbox(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "PodReadyToStartContainers" && condition.status == "True")
}

async fn last_words(cluster: &Cluster, pod: &Pod, reason: &str) -> Option<String> {
    let about_it = ListParams::default().fields(&format!("involvedObject.uid={},reason={reason}", pod.uid()?));
    let events = Api::<Event>::namespaced(cluster.client.clone(), &cluster.namespace).list(&about_it).await.ok()?;
    events.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
}
