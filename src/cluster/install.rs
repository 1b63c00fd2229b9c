//! What an installation says of itself, on its MutatingWebhookConfiguration. That object has a
//! fixed name and no namespace, so the command line finds it with no setting.

use anyhow::{Context, Result};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::ResourceExt;

pub const CONFIGURATION: &str = "gpuslot";
/// Admission's settings as JSON, written by the chart.
pub const SETTINGS: &str = "gpuslot.io/settings";
/// The last good policy, written by the webhook.
pub const POLICY_IN_FORCE: &str = "gpuslot.io/policy-in-force";
/// Why the latest policy was refused, written by the webhook.
pub const POLICY_ERROR: &str = "gpuslot.io/policy-error";
/// On a Namespace: its guard mode.
pub const GUARD_LABEL: &str = "gpuslot.io/guard";

pub fn settings<Settings: serde::de::DeserializeOwned>(
    configuration: &MutatingWebhookConfiguration,
) -> Result<Settings> {
    let written = configuration.annotations().get(SETTINGS).map_or("{}", String::as_str);
    serde_json::from_str(written).with_context(|| {
        format!("cannot read {SETTINGS} on the webhook configuration; mend the chart's values and upgrade")
    })
}
