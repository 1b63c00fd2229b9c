//! What admission needs to know of the cluster, held in memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::runtime::watcher::Event;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tracing::warn;

use super::Webhook;
use crate::admission::catalog::{Catalog, HostOffer, NodeOffer};
use crate::admission::host::Host;
use crate::admission::policy::Policy;
use crate::admission::published;
use crate::api::settings::{GuardMode, Settings};
use crate::daemon::watch_all;
use crate::k8s::node::Node;

/// Each part is replaced whole, and is `None` until it is first known.
#[derive(Default)]
pub struct Facts {
    pub catalog: watch::Sender<Option<Arc<Catalogs>>>,
    pub rules: watch::Sender<Option<Arc<Rules>>>,
    pub guard_modes: watch::Sender<Option<Arc<GuardModes>>>,
}

/// By the name of each namespace that sets one.
type GuardModes = HashMap<String, GuardMode>;

/// What the administrator has set.
pub struct Rules {
    pub settings: Settings,
    pub policy: Arc<Policy>,
}

/// One for each value of the setting `plugin`, which can change while no node does.
pub struct Catalogs {
    with_our_plugin: Catalog,
    without_our_plugin: Catalog,
}

impl Catalogs {
    pub fn under(&self, settings: &Settings) -> &Catalog {
        if settings.plugin { &self.with_our_plugin } else { &self.without_our_plugin }
    }
}

/// What one node adds to each of the catalogs.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    with_our_plugin: Arc<NodeOffer>,
    without_our_plugin: Arc<NodeOffer>,
}

struct KnownNode {
    offer: Arc<Offer>,
    /// `None` if it has no GPUs.
    host: Option<Arc<Host>>,
}

/// Each node's offer, with equal offers stored once.
#[derive(Default)]
struct Offers {
    by_node: HashMap<String, KnownNode>,
    /// How many nodes have each. No count is zero.
    node_counts: BTreeMap<Arc<Offer>, usize>,
}

impl Offers {
    /// Returns whether the catalogs changed. They do not for one more node without GPUs that is like another.
    fn set(&mut self, node: &Node) -> bool {
        let offer = Offer {
            with_our_plugin: Arc::new(NodeOffer::with_our_plugin(node)),
            without_our_plugin: Arc::new(NodeOffer::without_our_plugin(node)),
        };
        let has_gpus = !offer.with_our_plugin.pools.is_empty() || !offer.without_our_plugin.pools.is_empty();
        let host = has_gpus.then(|| Arc::new(Host::of(node)));
        if self.by_node.get(node.name()).is_some_and(|known| *known.offer == offer && known.host == host) {
            return false;
        }
        if let Some(fault) = &offer.with_our_plugin.fault {
            warn!(node = node.name(), cause = fault.to_string(), remedy = published::REMEDY, "skipping a node's pools");
        }
        let removal_shows = self.remove(node);
        let offer = match self.node_counts.get_key_value(&offer) {
            Some((equal, _)) => equal.clone(),
            None => Arc::new(offer),
        };
        self.by_node.insert(node.name().into(), KnownNode { offer: offer.clone(), host });
        let count = self.node_counts.entry(offer).or_default();
        *count += 1;
        removal_shows || has_gpus || *count == 1
    }

    /// Returns whether the catalogs changed.
    fn remove(&mut self, node: &Node) -> bool {
        let Some(KnownNode { offer, host }) = self.by_node.remove(node.name()) else {
            return false;
        };
        let count = self.node_counts.get_mut(&offer).expect("each node's offer is counted");
        *count -= 1;
        let was_last = *count == 0;
        if was_last {
            self.node_counts.remove(&offer);
        }
        was_last || host.is_some()
    }

    fn catalogs(&self) -> Catalogs {
        Catalogs {
            with_our_plugin: self.catalog(|offer| &offer.with_our_plugin),
            without_our_plugin: self.catalog(|offer| &offer.without_our_plugin),
        }
    }

    fn catalog(&self, side: fn(&Offer) -> &Arc<NodeOffer>) -> Catalog {
        let host_offer =
            |known: &KnownNode| Some(HostOffer { host: known.host.clone()?, offer: side(&known.offer).clone() });
        let hosts = self.by_node.values().filter_map(host_offer).collect();
        Catalog::new(self.node_counts.keys().map(|offer| side(offer).as_ref()), hosts)
    }
}

pub async fn follow_nodes(client: Client, webhook: Arc<Webhook>) -> Result<()> {
    let mut events = watch_all(Api::<Node>::all(client), "");
    let mut offers = Offers::default();
    while let Some(event) = events.next().await {
        let changed = match event {
            Event::Init => {
                offers = Offers::default();
                false
            }
            Event::InitApply(node) => {
                offers.set(&node);
                false
            }
            Event::InitDone => true,
            Event::Apply(node) => offers.set(&node),
            Event::Delete(node) => offers.remove(&node),
        };
        if changed {
            webhook.facts.catalog.send_replace(Some(Arc::new(offers.catalogs())));
        }
    }
    Ok(())
}

pub async fn follow_namespaces(client: Client, webhook: Arc<Webhook>) -> Result<()> {
    let mut events = watch_all(Api::<Namespace>::all(client), "");
    let mut modes = GuardModes::new();
    while let Some(event) = events.next().await {
        let changed = match event {
            Event::Init => {
                modes.clear();
                false
            }
            Event::InitApply(namespace) => {
                record_mode(&mut modes, &namespace);
                false
            }
            Event::InitDone => true,
            Event::Apply(namespace) => record_mode(&mut modes, &namespace),
            Event::Delete(namespace) => modes.remove(&namespace.name_any()).is_some(),
        };
        if changed {
            webhook.facts.guard_modes.send_replace(Some(Arc::new(modes.clone())));
        }
    }
    Ok(())
}

/// Returns whether the namespace's mode changed.
fn record_mode(modes: &mut GuardModes, namespace: &Namespace) -> bool {
    let mode = GuardMode::of_namespace(namespace.labels());
    let earlier = match mode {
        Some(mode) => modes.insert(namespace.name_any(), mode),
        None => modes.remove(&namespace.name_any()),
    };
    mode != earlier
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str, nic: u32) -> Node {
        let node = json!({"metadata": {"name": name}, "status": {"capacity": {format!("example.com/nic{nic}"): 1}}});
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn an_offer_lasts_as_long_as_some_node_has_it() {
        let mut offers = Offers::default();
        assert!(offers.set(&node("a", 1)));
        assert!(!offers.set(&node("b", 1)));
        assert!(offers.set(&node("b", 2)));
        assert!(offers.set(&node("a", 2)), "no node has the first NIC any more");
        assert!(!offers.remove(&node("a", 2)));
        assert!(offers.remove(&node("b", 2)));
        assert!(offers.node_counts.is_empty());
    }
}
