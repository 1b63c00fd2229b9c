//! What has no node yet: pods, and the workloads that Kueue holds back. `queue` lists it, and `status` counts it.

mod alike;
mod pods;

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use kube::Client;

use super::connection::has_code;
use super::kueue_objects::{self, PodSet, Workload};
use super::terminal::step_and_cause;
pub use alike::Alike;
use pods::UnplacedPod;

pub struct Waiting {
    /// With those that ask for no GPU.
    pub waiters: Vec<Waiter>,
    /// What could not be read.
    pub omitted: Vec<String>,
}

/// A pod or a workload.
pub struct Waiter {
    pub namespace: String,
    /// As in `pod/a` or `job/train`.
    pub name: String,
    pub task: Option<String>,
    pub priority: i32,
    pub since: Option<Timestamp>,
    /// Kueue's LocalQueue.
    pub queue: Option<String>,
    pub hold: Hold,
    pub pod_sets: Vec<PodSet>,
}

/// Who has it now, and what they say.
pub enum Hold {
    Scheduler(Option<String>),
    Gates(Vec<String>),
    Kueue(Option<String>),
    /// Kueue passes it over until someone activates it.
    Inactive,
}

/// In one namespace or in all. It does without Kueue's workloads if need be, and fails without the pods.
pub async fn read(client: &Client, namespace: Option<&str>) -> kube::Result<Waiting> {
    let (pods, workloads) =
        tokio::join!(pods::read(client, namespace), kueue_objects::list::<Workload>(client, "workloads", namespace));
    let mut pods = pods?;
    let mut omitted = Vec::new();
    let mut workloads = workloads
        .unwrap_or_else(|error| {
            omitted.push(why_no_workloads(error));
            None
        })
        .unwrap_or_default();
    workloads.retain(|workload| !workload.is_admitted() && !workload.is_finished());
    describe_by_their_pods(&mut workloads, &pods);
    leave_to_their_workloads(&mut pods, &workloads);
    let waiters = pods.into_iter().map(Waiter::from).chain(workloads.into_iter().map(Waiter::from)).collect();
    Ok(Waiting { waiters, omitted })
}

fn why_no_workloads(error: kube::Error) -> String {
    if has_code(&error, 403) {
        return "you may not list Kueue's Workloads, so the jobs that it has suspended are left out".into();
    }
    step_and_cause(&anyhow::Error::new(error).context("the jobs that Kueue has suspended are left out"))
}

/// Kueue copies only the spec of a plain pod, and the request is in its annotations.
fn describe_by_their_pods(workloads: &mut [Workload], pods: &[UnplacedPod]) {
    let by_uid: HashMap<&str, &UnplacedPod> = pods.iter().map(|pod| (pod.uid(), pod)).collect();
    for workload in workloads {
        let pod = workload.metadata.owner_references.iter().find_map(|owner| by_uid.get(owner.uid.as_str()));
        if let (Some(pod), [only]) = (pod, workload.spec.pod_sets.as_mut_slice()) {
            only.template.metadata.clone_from(&pod.template.metadata);
            only.template.read_claim();
        }
    }
}

/// Kueue gates a plain pod, and makes a Workload for it. The two are one thing to their user.
fn leave_to_their_workloads(pods: &mut Vec<UnplacedPod>, workloads: &[Workload]) {
    let metadata = || workloads.iter().map(|workload| &workload.metadata);
    let owners: HashSet<&str> = metadata().flat_map(|one| &one.owner_references).map(|owner| &*owner.uid).collect();
    let names: HashSet<(&str, &str)> = metadata().map(|one| (&*one.namespace, &*one.name)).collect();
    pods.retain(|pod| {
        !owners.contains(pod.uid()) && !pod.workload_name().is_some_and(|name| names.contains(&(pod.namespace(), name)))
    });
}

impl From<Workload> for Waiter {
    fn from(workload: Workload) -> Self {
        Self {
            name: workload.owner(),
            task: None,
            priority: workload.spec.priority,
            since: workload.waits_since(),
            queue: Some(workload.spec.queue_name.clone()).filter(|name| !name.is_empty()),
            hold: if workload.is_active() { Hold::Kueue(workload.why_it_waits()) } else { Hold::Inactive },
            namespace: workload.metadata.namespace.clone(),
            pod_sets: workload.into_unfinished_pods(),
        }
    }
}
