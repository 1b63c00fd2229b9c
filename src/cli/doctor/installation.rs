//! Checks the installation as a whole: its pods, the webhook, the policy, each node, the quotas and the users' pods.

use super::chart_pods::ChartPods;
use super::cluster::Cluster;
use super::findings::Findings;
use super::{cluster_queues, nodes, policy, quotas, settings, shares, unguarded, untranslated, webhook};
use crate::api::policy_record::PolicyRecord;

pub async fn examine(cluster: &Cluster, findings: &mut Findings) {
    let chart_pods = ChartPods::read(&cluster.client).await;
    if !cluster.is_installed {
        report_no_configuration(chart_pods.exist() || !cluster.reports.is_empty(), findings);
        untranslated::examine(cluster, findings).await;
        return;
    }
    chart_pods.examine(&cluster.client, findings).await;
    webhook::examine(cluster, findings).await;
    examine_record(&cluster.installation.policy_record, findings);
    policy::examine(cluster, findings).await;
    nodes::examine(cluster, findings);
    shares::examine(cluster, findings);
    settings::examine(cluster, findings);
    quotas::examine(cluster, findings).await;
    cluster_queues::examine(cluster, findings).await;
    untranslated::examine(cluster, findings).await;
    unguarded::examine(cluster, findings).await;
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

fn examine_record(record: &PolicyRecord, findings: &mut Findings) {
    let failed = |consequence: &str, cause: &str| format!("the policy failed to load, {consequence}: {cause}");
    let mend = "Mend the chart's policy value";
    match (&record.in_force, &record.error) {
        (Some(_), Some(cause)) => findings.problem(&failed("and the last good one is in force", cause), mend),
        (None, Some(cause)) => {
            findings.problem(&failed("and there is no earlier one, so the webhook is not ready", cause), mend)
        }
        (Some(_), None) => findings.ok("the policy is loaded"),
        (None, None) => findings.problem(
            "no webhook replica has loaded the policy",
            "Check that the gpuslot-webhook pods run, and read their log",
        ),
    };
}
