//! What the cluster's nodes offer. Nodes that are alike count once, so that finding a type costs the same in a large
//! cluster as in a small one.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use super::host::Host;
use super::published::{self, PoolsError};
use crate::api::keys::{MODEL_LABEL, POOL_LABEL_PREFIX, RUN_LABEL, TYPE_LABEL_PREFIX};
use crate::api::nvidia_labels;
use crate::api::pool::Pool;
use crate::api::settings::Settings;
use crate::gpu::{Card, GpuType, ResourceName, Share, Uuid};
use crate::k8s::Labels;
use crate::k8s::affinity::Selectable;
use crate::k8s::node::Node;

/// What one node offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeOffer {
    pub pools: Vec<Pool>,
    /// Extended resources of every kind.
    pub resources: BTreeSet<String>,
    /// Those that it lists with a capacity of zero.
    zeroed: BTreeSet<String>,
    has_provider: bool,
    /// Whether its GPU containers get `gpuslot-run`.
    pub has_run: bool,
    /// Those of its labels that name its GPUs, by which a site may define Kueue's flavors.
    pub flavor_labels: Labels,
    /// Why the pools that it published are not used. It then counts as having published none.
    pub fault: Option<PoolsError>,
}

#[derive(Debug, Default)]
pub struct Catalog {
    /// The distinct offers that have GPUs, with only their pools and `has_run`.
    offers: Vec<NodeOffer>,
    resources: BTreeSet<String>,
    outside_pools: BTreeSet<String>,
    may_return: BTreeSet<String>,
    has_provider: bool,
    hosts: Vec<HostOffer>,
    is_for_claims: bool,
    /// Absent unless some node is in DRA mode.
    sides: Option<Box<Sides>>,
}

/// A pod's GPUs come all by limits or all by a claim, so each kind of node is searched by itself.
#[derive(Debug)]
struct Sides {
    for_limits: Catalog,
    for_claims: Catalog,
}

/// A node that has GPUs, and what it offers.
#[derive(Clone, Debug)]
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
            Ok(Some(pools)) => Self { has_run, ..Self::with_pools(node, pools) },
            Ok(None) => Self::without_our_plugin(node),
            Err(fault) => Self { fault: Some(fault), ..Self::without_our_plugin(node) },
        }
    }

    /// What our plugin once wrote on the node counts for nothing, since nobody keeps it true.
    pub fn without_our_plugin(node: &Node) -> Self {
        Self::with_pools(node, nvidia_labels::pools(node))
    }

    fn with_pools(node: &Node, pools: Vec<Pool>) -> Self {
        let extended = node.status.capacity.keys().filter(|name| name.contains('/')).cloned();
        // Kubelet lists what the device plugin had for five minutes more.
        let is_given_up = |name: &str| pools.iter().any(|pool| pool.class().is_some()) && node.allocatable(name) < 1.0;
        let (mut resources, zeroed): (BTreeSet<_>, _) =
            extended.partition(|name| node.capacity(name) >= 1.0 && !is_given_up(name));
        resources.extend(pools.iter().filter(|pool| pool.class().is_some()).map(|pool| pool.resource.to_string()));
        let mut flavor_labels = node.labels().clone();
        flavor_labels.retain(|key, _| is_flavor_label(key));
        let has_provider = !node.spec.provider_id.is_empty();
        Self { pools, resources, zeroed, has_provider, flavor_labels, ..Self::default() }
    }

    /// Kubelet ignores a request for a resource that its node does not list.
    pub fn lists(&self, resource: &str) -> bool {
        self.resources.contains(resource) || self.zeroed.contains(resource)
    }

    pub fn has_outside_pools(&self, resource: &str) -> bool {
        self.resources.contains(resource) && self.pool(resource).is_none()
    }

    pub fn is_for_claims(&self) -> bool {
        self.pools.iter().any(|pool| pool.class().is_some())
    }

    pub fn pool(&self, resource: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.resource == *resource)
    }
}

fn is_flavor_label(key: &str) -> bool {
    [MODEL_LABEL, nvidia_labels::PRODUCT_LABEL].contains(&key)
        || key.starts_with(TYPE_LABEL_PREFIX)
        || key.starts_with(POOL_LABEL_PREFIX)
}

impl HostOffer {
    pub fn of(node: &Node, settings: &Settings) -> Self {
        Self { host: Arc::new(Host::of(node)), offer: Arc::new(NodeOffer::of(node, settings)) }
    }

    /// The pool and the card of this GPU, if a claim can have it here.
    pub fn find(&self, uuid: &Uuid) -> Option<(&Pool, &Card)> {
        let mut cards = self.offer.pools.iter().flat_map(|pool| pool.cards.iter().map(move |card| (pool, card)));
        cards.nth(self.host.card_position(uuid)?).filter(|(pool, _)| pool.class().is_some())
    }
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
        let offers = Vec::from_iter(offers);
        let side = |is_for_claims: bool| {
            let is_in_it = |offer: &NodeOffer| offer.pools.is_empty() || offer.is_for_claims() == is_for_claims;
            let hosts = hosts.iter().filter(|node| is_in_it(&node.offer)).cloned().collect();
            Self { is_for_claims, ..Self::undivided(offers.iter().copied().filter(|offer| is_in_it(offer)), hosts) }
        };
        let has_claims = offers.iter().any(|offer| offer.is_for_claims());
        let sides = has_claims.then(|| Box::new(Sides { for_limits: side(false), for_claims: side(true) }));
        Self { sides, ..Self::undivided(offers.into_iter(), hosts) }
    }

    fn undivided<'a>(offers: impl Iterator<Item = &'a NodeOffer>, hosts: Vec<HostOffer>) -> Self {
        let mut catalog = Self { hosts, ..Self::default() };
        let mut distinct = BTreeSet::new();
        for offer in offers {
            catalog.note_resources(offer);
            catalog.has_provider |= offer.has_provider;
            if !offer.pools.is_empty() {
                distinct.insert(NodeOffer {
                    pools: offer.pools.clone(),
                    has_run: offer.has_run,
                    ..NodeOffer::default()
                });
            }
        }
        Self { offers: distinct.into_iter().collect(), ..catalog }
    }

    fn note_resources(&mut self, offer: &NodeOffer) {
        self.resources.extend(offer.resources.iter().cloned());
        self.outside_pools.extend(offer.resources.iter().filter(|name| offer.has_outside_pools(name)).cloned());
        // Where the node has pools, its plugin's names are known, and any other of NVIDIA's or of a share was given up.
        let is_plugins = |name: &str| nvidia_labels::is_gpu_resource(name) || Share::of_resource(name).is_some();
        let may_return = |name: &&String| offer.pools.is_empty() || !is_plugins(name);
        self.may_return.extend(offer.zeroed.iter().filter(may_return).cloned());
    }

    pub fn for_limits(&self) -> &Self {
        self.sides.as_ref().map_or(self, |sides| &sides.for_limits)
    }

    pub fn for_claims(&self) -> &Self {
        static NO_NODES: LazyLock<Catalog> = LazyLock::new(|| Catalog { is_for_claims: true, ..Catalog::default() });
        self.sides.as_ref().map_or(&NO_NODES, |sides| &sides.for_claims)
    }

    /// Whether it is what `for_claims` gives.
    pub fn is_for_claims(&self) -> bool {
        self.is_for_claims
    }

    /// Each node that has GPUs.
    pub fn hosts(&self) -> &[HostOffer] {
        &self.hosts
    }

    /// The node, the pool and the card of this GPU, if a claim can have it.
    pub fn find_gpu(&self, uuid: &Uuid) -> Option<(&HostOffer, &Pool, &Card)> {
        self.hosts.iter().find_map(|node| node.find(uuid).map(|(pool, card)| (node, pool, card)))
    }

    pub fn host(&self, name: &str) -> Option<&HostOffer> {
        self.hosts.iter().find(|one| one.host.node_name() == name)
    }

    /// Whether some node is a cloud's.
    pub fn has_provider(&self) -> bool {
        self.has_provider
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

    pub fn has_type(&self, gpu_type: &GpuType) -> bool {
        self.cards().any(|card| gpu_type.matches(card))
    }

    /// Whether some node has a capacity of this resource, be it a GPU or not.
    pub fn has_resource(&self, resource: &str) -> bool {
        self.resources.contains(resource)
    }

    /// Whether some node has this resource, and no pool that tells of it.
    pub fn has_outside_pools(&self, resource: &str) -> bool {
        self.outside_pools.contains(resource)
    }

    /// Whether some node lists this resource at zero, as it does while the plugin is away.
    pub fn may_return(&self, resource: &str) -> bool {
        self.may_return.contains(resource)
    }

    /// The short name of each type of card in the cluster.
    pub fn type_names(&self) -> BTreeSet<String> {
        self.cards().filter_map(Card::type_name).collect()
    }
}
