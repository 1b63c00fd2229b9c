//! What the cluster's nodes offer. Nodes that are alike count once, so that an admission
//! costs the same in a large cluster as in a small one. Only a pod that names its nodes is held against each GPU node.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::host::Host;
use super::published::{self, PoolsError};
use super::template::PodSpec;
use crate::api::keys::RUN_LABEL;
use crate::api::nvidia_labels;
use crate::api::pool::Pool;
use crate::api::settings::Settings;
use crate::gpu::{Card, ResourceName};
use crate::k8s::node::Node;

/// What one node offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeOffer {
    pub pools: Vec<Pool>,
    /// Extended resources of every kind.
    pub resources: BTreeSet<String>,
    /// Whether its GPU containers get `gpuslot-run`.
    pub has_run: bool,
    /// Why the pools that it published are not used. It then counts as having published none.
    pub fault: Option<PoolsError>,
}

#[derive(Debug, Default)]
pub struct Catalog {
    /// The distinct offers that have GPUs. Their `resources` are merged below.
    offers: Vec<NodeOffer>,
    resources: BTreeSet<String>,
    hosts: Vec<HostOffer>,
}

/// A node that has GPUs, and what it offers.
#[derive(Debug)]
pub struct HostOffer {
    pub host: Arc<Host>,
    pub offer: Arc<NodeOffer>,
}

impl NodeOffer {
    pub fn of(node: &Node, settings: &Settings) -> Self {
        if settings.plugin { Self::with_our_plugin(node) } else { Self::without_our_plugin(node) }
    }

    /// The pools are those that our plugin published, or else those that NVIDIA's labels tell of.
    pub fn with_our_plugin(node: &Node) -> Self {
        // It counts only beside pools, since a plugin that stands down leaves it there for a running pod.
        let has_run = node.labels().contains_key(RUN_LABEL);
        match published::pools(node) {
            Ok(Some(pools)) => Self { pools, resources: extended_resources(node), has_run, fault: None },
            Ok(None) => Self::without_our_plugin(node),
            Err(fault) => Self { fault: Some(fault), ..Self::without_our_plugin(node) },
        }
    }

    /// What our plugin once wrote on the node counts for nothing, since nobody keeps it true.
    pub fn without_our_plugin(node: &Node) -> Self {
        Self { pools: nvidia_labels::pools(node), resources: extended_resources(node), has_run: false, fault: None }
    }

    pub fn pool(&self, resource: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.resource == *resource)
    }
}

fn extended_resources(node: &Node) -> BTreeSet<String> {
    let names = node.status.capacity.keys();
    names.filter(|name| name.contains('/') && node.capacity(name) >= 1.0).cloned().collect()
}

impl Catalog {
    pub fn of(nodes: &[Node], settings: &Settings) -> Self {
        let offers: Vec<_> = nodes.iter().map(|node| Arc::new(NodeOffer::of(node, settings))).collect();
        let with_gpus = nodes.iter().zip(&offers).filter(|(_, offer)| !offer.pools.is_empty());
        let hosts = with_gpus.map(|(node, offer)| HostOffer { host: Arc::new(Host::of(node)), offer: offer.clone() });
        Self::new(offers.iter().map(Arc::as_ref), hosts.collect())
    }

    /// `offers` are those of all nodes, though one may stand for many that are alike.
    pub fn new<'a>(offers: impl Iterator<Item = &'a NodeOffer>, hosts: Vec<HostOffer>) -> Self {
        let mut resources = BTreeSet::new();
        let mut distinct = BTreeSet::new();
        for mut offer in offers.cloned() {
            resources.append(&mut offer.resources);
            if !offer.pools.is_empty() {
                distinct.insert(offer);
            }
        }
        Self { offers: distinct.into_iter().collect(), resources, hosts }
    }

    /// The offer of each GPU node that the pod's `nodeName` and `nodeSelector` allow.
    pub fn offers_selected_by(&self, spec: &PodSpec) -> impl Iterator<Item = &NodeOffer> {
        self.hosts.iter().filter(|one| one.host.is_selected_by(spec)).map(|one| one.offer.as_ref())
    }

    /// Those of the nodes that have GPUs.
    pub fn offers(&self) -> &[NodeOffer] {
        &self.offers
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.offers.iter().flat_map(|offer| &offer.pools)
    }

    pub fn pools_of(&self, resource: &ResourceName) -> impl Iterator<Item = &Pool> {
        self.pools().filter(move |pool| pool.resource == *resource)
    }

    pub fn cards(&self) -> impl Iterator<Item = &Card> {
        self.pools().flat_map(|pool| &pool.cards)
    }

    /// Whether some node has a capacity of this resource, be it a GPU or not.
    pub fn has_resource(&self, resource: &str) -> bool {
        self.resources.contains(resource)
    }

    /// The short name of each type of card in the cluster.
    pub fn type_names(&self) -> BTreeSet<String> {
        self.cards().filter_map(Card::type_name).collect()
    }
}
