//! For each type of GPU: how many are free, the largest request that fits now, and the pods that wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::sources::Sources;
use crate::admission::Site;
use crate::admission::catalog::Catalog;
use crate::admission::fit::{Needs, Obstacle};
use crate::api::dra::Class;
use crate::api::gpu_node::GpuStatus;
use crate::cli::installation::Installation;
use crate::cli::reports::pools;
use crate::cli::room::Room;
use crate::cli::waiting::{Alike, Hold};
use crate::gpu::{Card, Share};
use crate::k8s::affinity::Selectable;
use crate::k8s::node::Node;

#[skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct TypeSummary {
    pub r#type: String,
    /// If so, the counts are of replicas or of shares.
    pub shared: bool,
    #[serde(rename = "shareGB")]
    #[cfg_attr(test, schemars(with = "Option<u32>"))]
    pub share: Option<Share>,
    pub free: u32,
    pub total: u32,
    pub largest_request: u32,
    pub waiting_pods: Option<u64>,
    /// How many GPUs are in each state.
    pub states: BTreeMap<String, u32>,
}

/// Counts GPUs, a node at a time.
#[derive(Default)]
pub struct Tally {
    counts: BTreeMap<Key, Count>,
    /// By node, and then by resource name.
    types: HashMap<String, HashMap<String, BTreeSet<Key>>>,
    /// A large cluster has thousands of GPUs, and a few kinds of card.
    type_names: BTreeMap<Card, String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    type_name: String,
    shared: bool,
    share: Option<Share>,
}

#[derive(Default)]
struct Count {
    free: u32,
    total: u32,
    largest_request: u32,
    states: BTreeMap<String, u32>,
}

impl Tally {
    /// `gpus` are all that the node has. Only those that are wanted count.
    pub fn add_node(
        &mut self,
        name: &str,
        node: Option<&Node>,
        gpus: &[GpuStatus],
        is_wanted: impl Fn(&GpuStatus) -> bool,
    ) {
        for pool in pools(gpus) {
            let wanted: Vec<&GpuStatus> = pool.iter().copied().filter(|gpu| is_wanted(gpu)).collect();
            let type_names: BTreeSet<String> = wanted.iter().map(|gpu| self.type_name(gpu)).collect();
            // A typed request goes only where every GPU of the resource fits it.
            let is_uniform = wanted.len() == pool.len() && type_names.len() == 1;
            let resource = pool[0].resource.as_deref().filter(|_| is_uniform);
            let largest_request = resource.map_or(0, |resource| Room::of(resource, gpus, node).largest_request);
            for gpu in wanted.iter().copied() {
                // A claim chooses its cards.
                let alike = wanted.iter().filter(|other| gpu.is_for_claims() && other.card() == gpu.card());
                self.add_gpu(name, gpu, largest_request.max(alike.map(|other| other.free_devices()).sum()));
            }
        }
    }

    fn add_gpu(&mut self, node: &str, gpu: &GpuStatus, largest_request: u32) {
        let key = Key { type_name: self.type_name(gpu), shared: gpu.replicas.is_some(), share: gpu.share() };
        // A container holds one share.
        let largest_request = if key.share.is_some() { largest_request.min(1) } else { largest_request };
        for resource in gpu.resource.iter().cloned().chain(gpu.free_mib.map(|_| Class::Share.resource().to_string())) {
            self.types.entry(node.into()).or_default().entry(resource).or_default().insert(key.clone());
        }
        let count = self.counts.entry(key).or_default();
        count.total += gpu.replicas.unwrap_or(1);
        count.free += gpu.free_devices();
        *count.states.entry(gpu.state.to_string()).or_default() += 1;
        count.largest_request = count.largest_request.max(largest_request);
    }

    fn type_name(&mut self, gpu: &GpuStatus) -> String {
        let entry = self.type_names.entry(gpu.card());
        entry.or_insert_with_key(|card| card.type_name().unwrap_or_else(|| "unknown".into())).clone()
    }

    /// In the order of their names.
    pub fn summaries(&self, sources: &Sources) -> Vec<TypeSummary> {
        let waiting = self.waiting_pods(sources);
        let mut summaries = Vec::new();
        for (key, count) in &self.counts {
            summaries.push(TypeSummary {
                r#type: key.type_name.clone(),
                shared: key.shared,
                share: key.share,
                free: count.free,
                total: count.total,
                largest_request: count.largest_request,
                waiting_pods: waiting.as_ref().map(|by_type| by_type.get(key).copied().unwrap_or(0)),
                states: count.states.clone(),
            });
        }
        summaries
    }

    /// `None` unless both the pods and the nodes were read.
    fn waiting_pods(&self, sources: &Sources) -> Option<BTreeMap<&Key, u64>> {
        let Installation { settings, policy, .. } = &sources.installation;
        let site = Site { settings, policy, catalog: sources.catalog.as_ref()? };
        let mut by_type = BTreeMap::new();
        let (mut unqueued, mut queued) = (Alike::default(), Alike::default());
        for waiter in sources.waiters.as_ref()? {
            let (is_queued, alike) = match waiter.hold {
                Hold::Scheduler(_) => (false, &mut unqueued),
                Hold::Gates(_) | Hold::Kueue(_) => (true, &mut queued),
                Hold::Inactive => continue,
            };
            for set in &waiter.pod_sets {
                let needs = Needs::of(&set.template, &site);
                if let Some(key) =
                    alike.answer(&set.template, &needs, || self.type_for(&needs, is_queued, site.catalog))
                {
                    *by_type.entry(*key).or_default() += u64::from(set.count);
                }
            }
        }
        Some(by_type)
    }

    /// Of the types on which a pod could run, the one with most GPUs, since that is the likeliest to come free.
    fn type_for(&self, needs: &Needs, is_queued: bool, catalog: &Catalog) -> Option<&Key> {
        let hosts = catalog.hosts().iter().filter(|host| match needs.obstacle(host) {
            None | Some(Obstacle::Away(_)) => true,
            // A queue may add the toleration when it admits the pod.
            Some(Obstacle::Taint(_)) => is_queued,
            Some(_) => false,
        });
        let nodes = hosts.filter_map(|host| self.types.get(host.host.node_name()));
        let keys = nodes.flat_map(|node| needs.counts.keys().filter_map(|resource| node.get(resource)).flatten());
        let is_claimed = |key: &&Key| {
            let mut cards = self.type_names.iter().filter(|(_, name)| **name == key.type_name);
            needs.claimed.first().is_none_or(|request| cards.any(|(card, _)| request.choice.takes(card)))
        };
        keys.filter(is_claimed).min_by_key(|key| (key.shared, Reverse(self.counts[*key].total), *key))
    }
}
