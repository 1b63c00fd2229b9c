//! Kueue's objects, as far as the command line reads them. The fields used here are the same in both versions.

use http::Request;
use jiff::Timestamp;
use kube::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::connection::has_code;
use super::connection::pages;
use crate::admission::template::PodTemplate;

pub const GROUP: &str = "kueue.x-k8s.io";
/// The newest first.
pub const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];

/// Kueue's request for quota on behalf of a Job, a pod or the like.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    creation_timestamp: Option<Timestamp>,
    /// A group of plain pods has each of them here.
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// A LocalQueue of its namespace.
    pub queue_name: String,
    pub priority: i32,
    pub pod_sets: Vec<PodSet>,
    active: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodSet {
    pub name: String,
    pub count: u32,
    pub template: PodTemplate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    admission_checks: Vec<Check>,
    reclaimable_pods: Vec<FinishedPods>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct FinishedPods {
    /// Of their pod set.
    name: String,
    count: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Check {
    name: String,
    state: String,
    message: String,
}

/// The objects of a kind such as `clusterqueues`, in one namespace or in all. `None` where Kueue is not installed.
///
/// A 403 means that Kueue is there, and the user may not list these.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    plural: &str,
    namespace: Option<&str>,
) -> kube::Result<Option<Vec<T>>> {
    for version in VERSIONS {
        let path = pages::path(&format!("/apis/{GROUP}/{version}"), plural, namespace);
        match pages::all(client, &path).await {
            Err(error) if has_code(&error, 404) => {}
            // The API server checks rights before it looks whether there is such a kind.
            Err(error) if has_code(&error, 403) && is_absent(client).await => return Ok(None),
            other => return other.map(Some),
        }
    }
    Ok(None)
}

/// Every user may ask which groups there are.
async fn is_absent(client: &Client) -> bool {
    let Ok(request) = Request::get(format!("/apis/{GROUP}")).body(Vec::new()) else {
        return false;
    };
    client.request_text(request).await.is_err_and(|error| has_code(&error, 404))
}

impl Workload {
    /// What its user made, as in `job/train`. A group of pods has no one owner, and goes by its own name.
    pub fn owner(&self) -> String {
        let owners = self.metadata.owner_references.as_slice();
        match (owners.iter().find(|owner| owner.kind != "Pod"), owners) {
            (Some(owner), _) | (None, [owner]) => format!("{}/{}", owner.kind.to_lowercase(), owner.name),
            (None, _) => format!("workload/{}", self.metadata.name),
        }
    }

    /// Its pod sets, less the pods that had finished before it was evicted.
    pub fn into_unfinished_pods(self) -> Vec<PodSet> {
        let mut sets = self.spec.pod_sets;
        for set in &mut sets {
            let finished = self.status.reclaimable_pods.iter().find(|finished| finished.name == set.name);
            set.count = set.count.saturating_sub(finished.map_or(0, |finished| finished.count));
        }
        sets
    }

    pub fn is_admitted(&self) -> bool {
        self.holds("Admitted")
    }

    pub fn is_finished(&self) -> bool {
        self.holds("Finished")
    }

    /// One that is not active is never admitted.
    pub fn is_active(&self) -> bool {
        self.spec.active.unwrap_or(true)
    }

    /// Since it was made, or last lost its place.
    pub fn waits_since(&self) -> Option<Timestamp> {
        let evicted = self.condition("Evicted").filter(|condition| condition.status == "True");
        evicted
            .or(self.condition("Requeued"))
            .and_then(|last| last.last_transition_time)
            .or(self.metadata.creation_timestamp)
    }

    /// In Kueue's words. `None` until Kueue has tried it, which in a strict queue it does only for the first.
    pub fn why_it_waits(&self) -> Option<String> {
        if self.holds("QuotaReserved") {
            let check = self.status.admission_checks.iter().find(|check| check.state != "Ready")?;
            let said =
                format!("it has quota, and the admission check {} is {}: {}", check.name, check.state, check.message);
            return Some(said.trim_end_matches([':', ' ']).into());
        }
        self.condition("QuotaReserved").map(|condition| condition.message.clone()).filter(|message| !message.is_empty())
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    fn holds(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}
