//! Finds controllers whose pods or Jobs are denied. Only the controller sees a denial, and it writes an event.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::api::ListParams;
use serde::Deserialize;

use super::family::Family;
use super::object::Object;
use crate::cli::connection::pages::{Extent, sift};
use crate::cli::doctor::cluster::Cluster;
use crate::cli::doctor::findings::Findings;
use crate::cli::doctor::metadata::Reference;
use crate::cli::doctor::quotas::{AFFINITY_SCOPE, STOP_PACKING};

/// Each costs a call, and the Jobs of one workload are denied for the same cause.
const MAX_MAKERS_ASKED: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    involved_object: Reference,
    reason: String,
    message: String,
    last_timestamp: Option<Timestamp>,
    event_time: Option<Timestamp>,
    series: Option<Series>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    last_observed_time: Option<Timestamp>,
}

/// Returns whether it found one.
pub async fn examine(cluster: &Cluster, root: &Object, family: &Family, findings: &mut Findings) -> bool {
    // A condition is always current, while events are dropped when there are many, and after an hour.
    if let Some(words) = root.condition("ReplicaFailure") {
        report("it", &words, findings);
        return true;
    }
    if family.makers.is_empty() && root.tally().is_some_and(|tally| tally.present >= tally.wanted) {
        return false;
    }
    let events = last_failures(cluster, findings).await;
    let mut has_found = false;
    let mut judge = |subject: &str, object: &Object| {
        if let Some(event) = events.get(object.uid()).filter(|event| is_current(event, object, family)) {
            report(subject, &event.message, findings);
            has_found = true;
        }
    };
    judge("it", root);
    let with_events = family.makers.iter().filter(|maker| events.contains_key(&maker.metadata.uid));
    for maker in with_events.take(MAX_MAKERS_ASKED) {
        if let Ok(Some(object)) =
            Object::get(&cluster.client, &maker.kind, &cluster.namespace, &maker.metadata.name).await
        {
            judge(&format!("its {}", object.title()), &object);
        }
    }
    has_found
}

/// Each object's last failure to create something, by its UID.
async fn last_failures(cluster: &Cluster, findings: &mut Findings) -> BTreeMap<String, Event> {
    let path = format!("/api/v1/namespaces/{}/events", cluster.namespace);
    let warnings = ListParams::default().fields("type=Warning,involvedObject.kind!=Pod");
    // Operators have their own words: JobCreationFailed, FailedToCreateWorkerPod, FailedCreatePod.
    let if_failure = |event: Event| (event.reason.contains("Fail") && event.reason.contains("Creat")).then_some(event);
    let events = sift(&cluster.client, &path, warnings, Extent::Whole, if_failure).await;
    let mut events = findings.listed(events, "events", "a denial of its pods may be missed").unwrap_or_default();
    events.sort_by_key(Event::time);
    events.into_iter().map(|event| (event.involved_object.uid.clone(), event)).collect()
}

/// An event outlives its cause.
fn is_current(event: &Event, object: &Object, family: &Family) -> bool {
    match object.tally() {
        Some(tally) => tally.present < tally.wanted,
        None => family.last_births.get(object.uid()).is_none_or(|birth| event.time() > Some(*birth)),
    }
}

fn report(subject: &str, words: &str, findings: &mut Findings) {
    let remedy = if words.contains(AFFINITY_SCOPE) {
        STOP_PACKING
    } else if words.contains("exceeded quota") && words.contains("pods=") {
        // The message does not give the quota's scopes.
        "Have the ResourceQuota raised; if its scope is CrossNamespacePodAffinity, `policy.packing: false` will do too"
    } else if words.contains("exceeded quota") {
        "Wait until the namespace uses less, or have its ResourceQuota raised"
    } else if words.contains("gpuslot.io\" denied") {
        "Change the request in its template; `gpuslot explain` shows what it means"
    } else {
        "Mend that cause; its controller tries again"
    };
    findings.problem(&format!("{subject} cannot create what it should: {words}"), remedy);
}

impl Event {
    fn time(&self) -> Option<Timestamp> {
        self.series.as_ref().and_then(|series| series.last_observed_time).or(self.last_timestamp).or(self.event_time)
    }
}
