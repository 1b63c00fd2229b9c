//! A pod that no longer exists but in the records. Nextflow deletes its pods as they end.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{Ending, Evidence, Exit, Subject, last_of_each_container};
use crate::api::usage::{Query, Task};
use crate::cli::doctor::cluster::Cluster;
use crate::cli::doctor::findings::Findings;
use crate::cli::records::{self, Keeper};
use crate::text::quoted;

/// Fails if no record of it is found.
pub async fn examine(cluster: &Cluster, name: &str, findings: &mut Findings) -> Result<()> {
    let (tasks, gaps) = search(cluster, name).await;
    let Some(latest) = tasks.iter().max_by_key(|task| task.start).cloned() else {
        let gaps = String::from_iter(gaps.iter().map(|gap| format!(". If it was deleted: {gap}")));
        bail!("there is no pod {} in the namespace {}; name another with -n{gaps}", quoted(name), cluster.namespace);
    };
    let end = latest.end.map(|end| format!(", which ends at {end:.0}")).unwrap_or_default();
    findings.note(&format!("it no longer exists; this is its record on {}{end}", latest.node));

    // A StatefulSet gives one name to pod after pod.
    let tasks = tasks.into_iter().filter(|task| task.pod_uid == latest.pod_uid && task.node == latest.node);
    let evidence = Evidence { tasks: tasks.collect(), ..Evidence::default() };
    let exits = last_of_each_container(&evidence.tasks).into_iter().filter_map(Exit::of_record).collect();
    Ending {
        cluster,
        exits,
        evidence: &evidence,
        only_gpu_container: None,
        shares: BTreeMap::new(),
        subject: Subject::Alone,
    }
    .report(findings);
    Ok(())
}

/// The records of the pods of that name, and why there may be more.
async fn search(cluster: &Cluster, name: &str) -> (Vec<Task>, Vec<String>) {
    if cluster.hidden.reports {
        return (Vec::new(), vec!["the role gpuslot-viewer allows a look at its record".into()]);
    }
    let keepers = cluster.reports.iter().map(|(node, report)| Keeper::new(node, report, cluster.node(node)));
    let query = Query { namespace: Some(cluster.namespace.clone()), pod: Some(name.into()), ..Query::default() };
    let gathered = records::gather(&cluster.client, &Vec::from_iter(keepers), &query).await;
    let (mut tasks, mut gaps) = gathered.unwrap_or_else(|error| (Vec::new(), vec![error.to_string()]));
    if tasks.iter().any(Task::is_hidden) {
        gaps.push("this site hides the names in its records from you".into());
    }
    tasks.retain(|task| task.namespace == cluster.namespace && task.pod == name);
    (tasks, gaps)
}
