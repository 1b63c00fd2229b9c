//! Checks the installation as a whole: its pods, the webhook, the policy, each node, the quotas and the guard.

use super::workloads::Workloads;
use super::{Cluster, Findings, nodes, quotas, unguarded, webhook};
use crate::admission::Site;
use crate::admission::catalog::Catalog;
use crate::api::policy_record::PolicyRecord;
use crate::cli::installation::Installation;

pub async fn examine(cluster: &Cluster, findings: &mut Findings) {
    let workloads = Workloads::read(&cluster.client).await;
    let Some(installation) = &cluster.installation else {
        report_no_configuration(workloads.exist() || !cluster.reports.is_empty(), findings);
        return;
    };
    workloads.examine(&cluster.client, findings).await;
    webhook::examine(cluster, &installation.settings, findings).await;
    examine_policy(&installation.policy_record, findings);
    nodes::examine(cluster, &installation.settings, findings);
    let Installation { settings, policy, .. } = installation;
    let site = Site { settings, policy, catalog: &Catalog::of(&cluster.nodes, settings) };
    quotas::examine(cluster, &site, findings).await;
    unguarded::examine(cluster, &site, findings).await;
}

fn report_no_configuration(has_other_parts: bool, findings: &mut Findings) {
    if has_other_parts {
        findings.problem(
            "gpuslot is installed, but its webhook configuration is missing, so annotated pods get no GPU",
            "Restore it with `helm upgrade`, or apply the manifests again",
        );
    } else {
        findings.problem(
            "gpuslot is not installed: there is no webhook configuration named gpuslot",
            "Install the chart with `helm install`",
        );
    }
}

fn examine_policy(record: &PolicyRecord, findings: &mut Findings) {
    let mut failed = |consequence: &str, cause: &str| {
        let text = format!("the policy failed to load, {consequence}: {cause}");
        findings.problem(&text, "Mend the chart's policy value");
    };
    match (&record.in_force, &record.error) {
        (Some(_), Some(cause)) => failed("and the last good one is in force", cause),
        (None, Some(cause)) => failed("and there is no earlier one, so the webhook is not ready", cause),
        (Some(_), None) => findings.say("ok", "the policy is loaded"),
        (None, None) => findings.problem(
            "no webhook replica has loaded the policy",
            "Check that the gpuslot-webhook pods run, and read their log",
        ),
    }
}
