//! The plugins' records of what each task held and used. `usage` lists them, and `doctor` looks a pod up in them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, bail};
use kube::Client;
use kube::api::{ListParams, ObjectMeta};
use serde::Deserialize;

use super::connection::pages::{self, Extent};
use super::plugins::{self, Address, Failure};
use super::reports::Doubt;
use crate::api::gpu_node::{GpuNodeStatus, Phase};
use crate::api::usage::{Query, ROUTE, Task};
use crate::k8s::node::Node;

const PLUGIN_PODS: &str = "app.kubernetes.io/name=gpuslot,app.kubernetes.io/component=plugin";

#[derive(Default)]
pub struct Records {
    pub tasks: Vec<Task>,
    /// Lines that this release cannot read.
    unreadable: usize,
}

/// A node that may have records.
pub struct Keeper<'a> {
    name: &'a str,
    /// Or why it is not worth asking.
    address: Result<Address<'a>, Failure>,
}

/// The UIDs of the plugins' pods, by namespace and name. A plugin that hides names gives them for its own.
type Keys = HashMap<(String, String), String>;

impl<'a> Keeper<'a> {
    /// `node` is `None` where it cannot be read.
    pub fn new(name: &'a str, report: &'a GpuNodeStatus, node: Option<&Node>) -> Self {
        let address = if node.is_some_and(|node| !node.is_ready()) {
            Err(Failure::Other(Doubt::NodeNotReady.to_string()))
        } else if report.phase == Phase::Stopped {
            Err(Failure::Other(Doubt::PluginStopped.to_string()))
        } else {
            Address::parse(report.plugin.as_deref())
        };
        Self { name, address }
    }

    /// Their names may be hidden.
    pub async fn ask(&self, client: &Client, query: &Query) -> Result<Records, Failure> {
        self.ask_with(client, query, &Keys::new()).await
    }

    async fn ask_with(&self, client: &Client, query: &Query, keys: &Keys) -> Result<Records, Failure> {
        let address = self.address.clone()?;
        let key = keys.get(&(address.namespace.into(), address.pod.into())).map(String::as_str);
        let answer = address.get(client, &format!("{ROUTE}?{}", query.encode()), key).await?;
        // Meanwhile the other nodes' answers must flow, or they would be taken for silent.
        tokio::task::spawn_blocking(move || Records::parse(&answer)).await.map_err(Failure::other)
    }
}

impl Records {
    fn parse(answer: &[u8]) -> Self {
        let mut records = Self::default();
        for line in String::from_utf8_lossy(answer).lines().filter(|line| !line.trim().is_empty()) {
            match serde_json::from_str(line) {
                Ok(task) => records.tasks.push(task),
                Err(_) => records.unreadable += 1,
            }
        }
        records
    }
}

/// The tasks of all these nodes, and sentences that say what is left out. Fails if there are nodes, and none answers.
pub async fn gather(client: &Client, keepers: &[Keeper<'_>], query: &Query) -> Result<(Vec<Task>, Vec<String>)> {
    // One short list beforehand costs less than every record twice, where they turn out to be hidden.
    let keys = read_keys(client, keepers).await;
    let calls = keepers.iter().map(async |keeper| (keeper.name, keeper.ask_with(client, query, &keys).await));
    let answers = plugins::ask_all(calls).await;
    let mut omitted = plugins::name_failures("records", &answers);
    if !answers.is_empty() && answers.values().all(Result::is_err) {
        bail!(omitted.join(". "));
    }
    let Records { tasks, unreadable } = joined(answers);
    if unreadable > 0 {
        omitted.push(format!(
            "this release cannot read {unreadable} of the records; use the cluster's release of gpuslot"
        ));
    }
    Ok((tasks, omitted))
}

fn joined(answers: BTreeMap<&str, Result<Records, Failure>>) -> Records {
    let mut all = Records::default();
    all.tasks.reserve(answers.values().flatten().map(|records| records.tasks.len()).sum());
    for records in answers.into_values().flatten() {
        all.tasks.extend(records.tasks);
        all.unreadable += records.unreadable;
    }
    all
}

/// Empty where the user may not list those pods.
async fn read_keys(client: &Client, keepers: &[Keeper<'_>]) -> Keys {
    #[derive(Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }
    let namespaces: BTreeSet<_> = keepers.iter().flat_map(|keeper| &keeper.address).map(|at| at.namespace).collect();
    let mut keys = Keys::new();
    for namespace in namespaces {
        let path = pages::path("/api/v1", "pods", Some(namespace));
        let key_of = |pod: Object| Some(((namespace.to_owned(), pod.metadata.name?), pod.metadata.uid?));
        let listed = pages::sift(client, &path, ListParams::default().labels(PLUGIN_PODS), Extent::Metadata, key_of);
        keys.extend(listed.await.unwrap_or_default());
    }
    keys
}
