//! Checks that the chart's DaemonSet and Deployment can make their pods. What the user may not read is passed over.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};

use super::findings::Findings;
use crate::cli::connection::list;

pub struct ChartPods {
    plugin: Option<DaemonSet>,
    webhook: Option<Deployment>,
}

impl ChartPods {
    /// They are sought in every namespace, since the webhook configuration that names theirs may be gone.
    pub async fn read(client: &Client) -> Self {
        let named = |name: &str| ListParams::default().fields(&format!("metadata.name={name}"));
        let (plugins, webhooks) =
            tokio::join!(list(client, named("gpuslot-plugin")), list(client, named("gpuslot-webhook")));
        Self { plugin: plugins.unwrap_or_default().pop(), webhook: webhooks.unwrap_or_default().pop() }
    }

    pub fn exist(&self) -> bool {
        self.plugin.is_some() || self.webhook.is_some()
    }

    pub async fn examine(&self, client: &Client, findings: &mut Findings) {
        if let Some(plugin) = &self.plugin
            && let Some(refusal) = daemon_set_refusal(client, plugin).await
        {
            report("plugin", &plugin.namespace().unwrap_or_default(), &refusal, findings);
        }
        if let Some(webhook) = &self.webhook
            && let Some(refusal) = deployment_refusal(webhook)
        {
            report("webhook", &webhook.namespace().unwrap_or_default(), refusal, findings);
        }
    }
}

/// Why the API server refuses a pod that the DaemonSet lacks.
///
/// Its status does not say, and its events are dropped when there are many. So such a pod is tried in a dry run.
async fn daemon_set_refusal(client: &Client, daemon_set: &DaemonSet) -> Option<String> {
    let status = daemon_set.status.as_ref()?;
    if status.current_number_scheduled >= status.desired_number_scheduled {
        return None;
    }
    let template = daemon_set.spec.as_ref()?.template.clone();
    let mut pod = Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
    pod.metadata.generate_name = Some(format!("{}-", daemon_set.name_any()));
    let api = Api::namespaced(client.clone(), &daemon_set.namespace()?);
    let Err(kube::Error::Api(answer)) = api.create(&PostParams { dry_run: true, ..PostParams::default() }, &pod).await
    else {
        return None;
    };
    // The status code tells nothing: that of a missing quota is 500.
    let user_may_try = !answer.message.contains("cannot create resource");
    user_may_try.then_some(answer.message)
}

fn deployment_refusal(deployment: &Deployment) -> Option<&str> {
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let failure = conditions.iter().find(|one| one.type_ == "ReplicaFailure" && one.status == "True")?;
    failure.message.as_deref()
}

fn report(component: &str, namespace: &str, refusal: &str, findings: &mut Findings) {
    let remedy = if refusal.contains("quota to match these scopes") {
        "The namespace needs a ResourceQuota for their priority class; `helm upgrade` makes one for the system classes"
            .into()
    } else if refusal.contains("violates PodSecurity") {
        format!("Run `kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=privileged --overwrite`")
    } else {
        format!("Have the cluster's admission rules allow them in the namespace {namespace}")
    };
    findings.problem(&format!("the {component}'s pods cannot be created: {refusal}"), &remedy);
}
