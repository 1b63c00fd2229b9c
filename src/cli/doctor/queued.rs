//! What Kueue says of work that it holds.

use super::cluster::Cluster;
use super::findings::Findings;
use crate::cli::kueue_objects::{self, Workload};

/// The namespace's Workloads that are not admitted.
#[derive(Default)]
pub struct Queued(Vec<Workload>);

impl Queued {
    /// It is empty if they cannot be read, and says so.
    pub async fn read(cluster: &Cluster, findings: &mut Findings) -> Self {
        let workloads = kueue_objects::list::<Workload>(&cluster.client, "workloads", Some(&cluster.namespace)).await;
        let workloads = findings.listed(workloads, "Kueue's Workloads", "its reason is left out").flatten();
        Self(workloads.into_iter().flatten().filter(|one| !one.is_admitted() && !one.is_finished()).collect())
    }

    /// Those that have an owner with such a UID.
    pub fn owned(&self, is_owner: impl Fn(&str) -> bool) -> impl Iterator<Item = &Workload> {
        self.0.iter().filter(move |one| one.metadata.owner_references.iter().any(|owner| is_owner(&owner.uid)))
    }
}

/// `subject` is `it`, or the name of what waits.
pub fn report(subject: &str, workload: &Workload, findings: &mut Findings) {
    let queue = &workload.spec.queue_name;
    if !workload.is_active() {
        findings.problem(
            &format!("{subject} is deactivated in Kueue's queue {queue}, and so is never admitted"),
            &format!("See `kubectl describe workload {}`, and set its spec.active to true", workload.metadata.name),
        );
        return;
    }
    let reason = workload.why_it_waits().unwrap_or_else(|| "Kueue has not tried it yet".into());
    findings.problem(
        &format!("{subject} waits in Kueue's queue {queue}: {reason}"),
        "Wait, or mend what Kueue names; `gpuslot queue` shows what else waits",
    );
}
