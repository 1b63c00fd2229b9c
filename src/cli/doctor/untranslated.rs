//! Finds pods whose request never reached the webhook, as after an uninstall. They look healthy, and have no GPU.

use kube::api::ListParams;

use super::cluster::Cluster;
use super::findings::Findings;
use super::metadata::{self, Metadata};
use crate::api::keys::RESOLVED;
use crate::cli::translation::request_key;

pub const IN_EXEMPT_NAMESPACE: &str = "Create it in another namespace, or with a limit on nvidia.com/gpu";

pub async fn examine(cluster: &Cluster, findings: &mut Findings) {
    let live = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let pods = metadata::list(&cluster.client, "/api/v1/pods", live, |pod| {
        let is_exempt = cluster.installation.settings.exempts(&pod.namespace);
        is_untranslated(&pod).then(|| (format!("{}/{}", pod.namespace, pod.name), is_exempt))
    });
    let consequence = "those that are untranslated or unguarded are not sought";
    let pods = findings.listed(pods.await, "the pods of all namespaces", consequence).unwrap_or_default();
    let names = |exempt| Vec::from_iter(pods.iter().filter(|pod| pod.1 == exempt).map(|pod| &pod.0));

    let (missed, exempt) = (names(false), names(true));
    if !missed.is_empty() {
        let text = "the pod's annotation asks for GPUs and does nothing, since the webhook did not see it when the pod \
                    was created";
        let remedy = "Once the webhook works, delete the pod so that it is made again; `kubectl rollout restart` does \
                      that for a Deployment";
        findings.problem(text, remedy).about(&missed);
    }
    if !exempt.is_empty() {
        let text =
            "the pod's annotation asks for GPUs and does nothing, since its namespace is exempt from the webhook";
        findings.note(text).remedy(IN_EXEMPT_NAMESPACE).about(&exempt);
    }
}

fn is_untranslated(pod: &Metadata) -> bool {
    pod.deletion_timestamp.is_none()
        && !pod.annotations.contains_key(RESOLVED)
        && request_key(pod.annotations.iter()).is_some()
}
