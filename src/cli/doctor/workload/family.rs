//! All that a workload owns, down to its pods.
//!
//! An owner reference points up, so the namespace's objects are listed, by their metadata alone, and then joined.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use serde::Deserialize;

use super::object::Object;
use crate::cli::connection::pages::{Extent, sift};
use crate::cli::doctor::cluster::Cluster;
use crate::cli::doctor::discovery::{Kinds, ServedKind};
use crate::cli::doctor::findings::Findings;
use crate::cli::doctor::metadata::{self, Metadata};
use crate::k8s::Labels;

const REPLICA_SET: (&str, &str) = ("apps", "ReplicaSet");
const JOB: (&str, &str) = ("batch", "Job");
/// What operators commonly make. These are sought though they have no pod, and any other kind is found by its pods.
const MADE_BY_OPERATORS: [(&str, &str); 6] = [
    REPLICA_SET,
    JOB,
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("jobset.x-k8s.io", "JobSet"),
    ("ray.io", "RayCluster"),
];

pub struct Family {
    /// What lies between the workload and its pods, the newest first.
    pub makers: Vec<Maker>,
    pub pods: Vec<Pod>,
    /// When each member last made something, by its UID.
    pub last_births: BTreeMap<String, Timestamp>,
    /// False if a kind could not be listed, so that there may be more pods.
    pub is_whole: bool,
}

pub struct Maker {
    pub kind: ServedKind,
    pub metadata: Metadata,
}

impl Family {
    /// Fails if the pods cannot be listed.
    pub async fn of(root: &Object, cluster: &Cluster, kinds: &Kinds, findings: &mut Findings) -> Result<Self> {
        let path = format!("/api/v1/namespaces/{}/pods", cluster.namespace);
        let failure = || format!("cannot list the pods of the namespace {}", cluster.namespace);
        let pods = metadata::list(&cluster.client, &path, own_selector(root), if_owned).await.with_context(failure)?;
        let (mut makers, is_whole) = possible_makers(root, &pods, cluster, kinds, findings).await;

        let members = descendants(root.uid(), pods.iter().chain(makers.iter().map(|maker| &maker.metadata)));
        makers.retain(|maker| members.contains(&maker.metadata.uid));
        makers.sort_by_key(|maker| std::cmp::Reverse(maker.metadata.creation_timestamp));
        let own: Vec<_> = pods.iter().filter(|pod| members.contains(&pod.uid)).collect();
        let last_births = last_births(own.iter().copied().chain(makers.iter().map(|maker| &maker.metadata)));

        let if_member = |mut pod: Pod| {
            pod.metadata.managed_fields = None;
            members.contains(pod.metadata.uid.as_ref()?).then_some(pod)
        };
        let pods = match common_labels(&own) {
            Some(labels) => sift(&cluster.client, &path, selecting(&labels), Extent::Whole, if_member).await,
            None => Ok(Vec::new()),
        };
        Ok(Self { makers, pods: pods.with_context(failure)?, last_births, is_whole })
    }
}

/// The annotations are dropped, since they can be large.
fn if_owned(object: Metadata) -> Option<Metadata> {
    (!object.owner_references.is_empty()).then(|| Metadata { annotations: Labels::new(), ..object })
}

/// The pods of a built-in controller all match its selector. Another kind's may mean anything.
fn own_selector(root: &Object) -> ListParams {
    let labels = root.json.pointer("/spec/selector/matchLabels").filter(|_| root.kind.is_built_in());
    selecting(&labels.and_then(|labels| Labels::deserialize(labels).ok()).unwrap_or_default())
}

fn selecting(labels: &Labels) -> ListParams {
    let terms: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    ListParams::default().labels(&terms.join(","))
}

/// `None` if there are no pods.
fn common_labels(pods: &[&Metadata]) -> Option<Labels> {
    let mut labels = pods.first()?.labels.clone();
    labels.retain(|key, value| pods.iter().all(|pod| pod.labels.get(key) == Some(value)));
    Some(labels)
}

/// The owned objects of each kind that may lie between the workload and a pod, and whether all could be listed.
async fn possible_makers(
    root: &Object,
    pods: &[Metadata],
    cluster: &Cluster,
    kinds: &Kinds,
    findings: &mut Findings,
) -> (Vec<Maker>, bool) {
    let is_custom = !root.kind.is_built_in();
    let likely: &[_] = match root.kind.name.as_str() {
        _ if is_custom => &MADE_BY_OPERATORS,
        "Deployment" => &[REPLICA_SET],
        "CronJob" => &[JOB],
        _ => &[],
    };
    let mut to_list: Vec<_> = likely.iter().filter_map(|(group, name)| kinds.find(group, name)).collect();
    if is_custom {
        to_list.extend(kinds_of_owners(pods, root, kinds));
    }
    let (mut makers, mut listed, mut is_whole) = (Vec::new(), BTreeSet::new(), true);
    while let Some(kind) = to_list.pop() {
        let path = kind.path(&cluster.namespace);
        if !listed.insert(path.clone()) {
            continue;
        }
        let objects = metadata::list(&cluster.client, &path, ListParams::default(), if_owned).await;
        let Some(objects) = findings.listed(objects, &kind.plural, "any pods that it has through them are left out")
        else {
            is_whole = false;
            continue;
        };
        if is_custom {
            to_list.extend(kinds_of_owners(&objects, root, kinds));
        }
        makers.extend(objects.into_iter().map(|metadata| Maker { kind: kind.clone(), metadata }));
    }
    (makers, is_whole)
}

/// Less the pods, which are known already.
fn kinds_of_owners<'a>(objects: &[Metadata], root: &Object, kinds: &'a Kinds) -> Vec<&'a ServedKind> {
    let owners = objects.iter().flat_map(|object| &object.owner_references).filter(|owner| owner.uid != root.uid());
    let names: BTreeSet<_> =
        owners.map(|owner| (owner.api_version.split_once('/').unwrap_or_default().0, owner.kind.as_str())).collect();
    let served =
        names.into_iter().filter(|name| *name != ("", "Pod")).filter_map(|(group, name)| kinds.find(group, name));
    served.filter(|kind| kind.is_namespaced).collect()
}

/// Their UIDs.
fn descendants<'a>(root: &'a str, objects: impl Iterator<Item = &'a Metadata>) -> BTreeSet<String> {
    let mut children = BTreeMap::<&str, Vec<&str>>::new();
    for object in objects {
        for owner in &object.owner_references {
            children.entry(&owner.uid).or_default().push(&object.uid);
        }
    }
    let (mut found, mut parents) = (BTreeSet::new(), vec![root]);
    while let Some(parent) = parents.pop() {
        // Each is taken out, so owners in a ring end too.
        let own = children.remove(parent).unwrap_or_default();
        found.extend(own.iter().map(|uid| uid.to_string()));
        parents.extend(own);
    }
    found
}

fn last_births<'a>(members: impl Iterator<Item = &'a Metadata>) -> BTreeMap<String, Timestamp> {
    let mut births = BTreeMap::<String, Timestamp>::new();
    for member in members {
        for (owner, &time) in member.owner_references.iter().zip(member.creation_timestamp.iter().cycle()) {
            births.entry(owner.uid.clone()).and_modify(|last| *last = time.max(*last)).or_insert(time);
        }
    }
    births
}
