//! Checks that the API server reaches and trusts the webhook. Only it can tell, so it is asked to, in a dry run.

use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::cluster::Cluster;
use super::findings::Findings;
use crate::api::keys::{ACCELERATOR, RESOLVED};

/// Words by which the API server's message shows that the handshake failed.
const TRUST_WORDS: [&str; 3] = ["x509", "certificate", "PEM"];
/// Words by which it shows that nothing came back, as behind a firewall.
const SILENCE_WORDS: [&str; 3] = ["deadline exceeded", "i/o timeout", "Client.Timeout"];
const IS_REACHED: &str = "the API server reaches and trusts the webhook";

pub async fn examine(cluster: &Cluster, findings: &mut Findings) {
    let settings = &cluster.installation.settings;
    let namespaces = [cluster.namespace.as_str(), "default"];
    let Some(namespace) = namespaces.into_iter().find(|name| !settings.exempts(name)) else {
        findings.skipped("the webhook was not tried; give -n a namespace that is not exempt from it");
        return;
    };
    let api = Api::namespaced(cluster.client.clone(), namespace);
    match try_pod(&api, "none").await {
        Ok(pod) if pod.annotations().contains_key(RESOLVED) => _ = findings.ok(IS_REACHED),
        Ok(_) => {
            _ = findings.problem(
                &format!("pods in the namespace {namespace} do not go through the webhook"),
                "Restore its configuration with `helm upgrade`",
            )
        }
        Err(kube::Error::Api(status)) if is_failed_call(&status.message) => {
            report_failed_call(&status.message, findings);
        }
        Err(kube::Error::Api(_)) if denies_nonsense(&api).await => _ = findings.ok(IS_REACHED),
        Err(error) => {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            let text = format!("the webhook was not tried; give -n a namespace where you may create a pod: {cause}");
            findings.skipped(&text);
        }
    }
}

/// Creates a pod with this request, in a dry run. It meets the strictest level of Pod Security.
async fn try_pod(api: &Api<Pod>, request: &str) -> kube::Result<Pod> {
    let security = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let probe = json!({
        "metadata": {"generateName": "gpuslot-doctor-", "annotations": {ACCELERATOR: request}},
        "spec": {"containers": [{"name": "probe", "image": "none", "securityContext": security}]},
    });
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    api.create(&dry_run, &serde_json::from_value(probe).expect("a valid Pod")).await
}

/// Quotas and a site's own policies judge after the webhook. Where they refuse the probe, its denial still shows.
async fn denies_nonsense(api: &Api<Pod>) -> bool {
    let outcome = try_pod(api, "?").await;
    matches!(outcome, Err(kube::Error::Api(status)) if status.message.contains("gpuslot.io\" denied the request"))
}

fn is_failed_call(message: &str) -> bool {
    message.contains("failed calling webhook") && message.contains("gpuslot.io")
}

fn report_failed_call(message: &str, findings: &mut Findings) {
    if TRUST_WORDS.iter().any(|word| message.contains(word)) {
        findings.problem(
            &format!("the API server does not trust the webhook: {message}"),
            "The webhook mends its caBundle while it runs, so read its log; with cert-manager, check that its CA \
             injector runs",
        );
        return;
    }
    let remedy = if SILENCE_WORDS.iter().any(|word| message.contains(word)) {
        "Let the control plane reach the gpuslot-webhook pods on the chart's webhook.port; on a private GKE cluster, \
         set that to 10250"
    } else {
        "Check that the gpuslot-webhook pods exist and are ready"
    };
    findings.problem(&format!("the API server cannot reach the webhook: {message}"), remedy);
}
