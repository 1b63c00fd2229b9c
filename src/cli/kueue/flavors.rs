//! One of Kueue's flavors for each kind of GPU under each resource name.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Taint, Toleration};
use serde::Serialize;

use crate::admission::catalog::HostOffer;
use crate::api::nvidia_labels::PRODUCT_LABEL;
use crate::api::pool::{Pool, fingerprint};
use crate::api::settings::Settings;
use crate::gpu::{Card, DEFAULT_RESOURCE, Product, ResourceName};
use crate::k8s::Labels;
use crate::k8s::node::Node;
use crate::k8s::taints::toleration_of;

/// Kueue's limit for a flavor.
const MAX_TAINTS: usize = 8;
/// The starts of the keys of taints that a node has only while it comes or goes.
const PASSING_TAINTS: [&str; 6] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "startup-taint.",
    "ignore-taint.",
];

pub struct Flavor {
    pub name: String,
    pub resource: ResourceName,
    /// On all of its nodes.
    pub count: u64,
    pub spec: Spec,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    node_labels: Labels,
    /// Those that all of its nodes have, so that Kueue gives it only to pods that can run there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_taints: Vec<Taint>,
    /// Of the taints that only keep pods without GPUs away.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tolerations: Vec<Toleration>,
}

/// The nodes that have one pool, whatever its count on each.
struct Members<'a> {
    pool: &'a Pool,
    count: u64,
    taints: Vec<&'a [Taint]>,
    /// NVIDIA's label, or `None` for a node that lacks it.
    products: BTreeSet<Option<&'a String>>,
}

/// The smallest cards first, since Kueue takes the first flavor that fits.
pub fn of(nodes: &[Node], settings: &Settings) -> Vec<Flavor> {
    let hosts: Vec<_> = nodes.iter().map(|node| HostOffer::of(node, settings)).collect();
    let mut by_labels = BTreeMap::new();
    for HostOffer { host, offer } in &hosts {
        for pool in offer.pools.iter().filter(|pool| !pool.selector.is_empty()) {
            let entry = by_labels.entry((&pool.resource, &pool.selector));
            let members = entry.or_insert(Members { pool, count: 0, taints: Vec::new(), products: BTreeSet::new() });
            members.count += u64::from(pool.count);
            members.taints.push(&host.taints);
            members.products.insert(offer.flavor_labels.get(PRODUCT_LABEL));
        }
    }
    let mut all: Vec<_> = by_labels.into_values().collect();
    all.sort_by_key(|members| members.pool.cards.iter().map(|card| card.memory_mib).max());
    let names: Vec<_> = all.iter().map(|members| possible_names(members.pool)).collect();
    all.iter().zip(&names).map(|(members, own)| members.flavor(unique_name(own, &names))).collect()
}

impl Members<'_> {
    fn flavor(&self, name: String) -> Flavor {
        let resource = self.pool.resource.clone();
        let is_for_gpus =
            |taint: &Taint| taint.effect == "NoSchedule" && (taint.key == DEFAULT_RESOURCE || resource == *taint.key);
        let mut keys: Vec<_> =
            self.taints.iter().copied().flatten().filter(|taint| is_for_gpus(taint)).map(|taint| &taint.key).collect();
        keys.sort();
        keys.dedup();
        let is_on_all = |taint: &&Taint| !is_for_gpus(taint) && self.taints.iter().all(|others| others.contains(taint));
        let common = self.taints.first().copied().unwrap_or_default().iter().filter(is_on_all);
        let lasting = common.filter(|taint| !PASSING_TAINTS.iter().any(|start| taint.key.starts_with(start)));
        let mut node_labels: Labels = self.pool.selector.iter().cloned().collect();
        // Many pods select by it, and Kueue ignores a label that a flavor lacks.
        if let [Some(product)] = Vec::from_iter(&self.products)[..] {
            node_labels.insert(PRODUCT_LABEL.into(), product.to_string());
        }
        let spec = Spec {
            node_labels,
            node_taints: lasting.take(MAX_TAINTS).cloned().collect(),
            tolerations: keys.into_iter().map(|key| toleration_of(key)).collect(),
        };
        Flavor { name, resource, count: self.count, spec }
    }
}

/// The plainest first: `a100`, `a100-40gb`, `a100sxm-40gb`. No other pool has the last.
fn possible_names(pool: &Pool) -> [String; 4] {
    let sharing = pool
        .share()
        .map(|share| format!("share-{share}"))
        .or_else(|| pool.class().map(|class| format!("{class}-claim")))
        .or_else(|| pool.shared.then(|| "shared".into()));
    let named = |of_card: fn(&Card) -> Option<String>| {
        let cards =
            pool.cards.iter().map(|card| of_card(card).or_else(|| card.type_name()).unwrap_or_else(|| "gpu".into()));
        let words: Vec<_> = cards.chain(sharing.clone()).collect();
        let name = words.join("-").replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        format!("{name:.50}").trim_matches('-').to_ascii_lowercase()
    };
    let plain = named(Card::type_name);
    let distinct = format!("{plain}-{}", fingerprint(&format!("{}{:?}", pool.resource, pool.selector)));
    [
        plain,
        named(|card| sized(card, |product| product.family.into())),
        named(|card| sized(card, Product::short_name)),
        distinct,
    ]
}

fn sized(card: &Card, name_of: fn(&Product) -> String) -> Option<String> {
    let product = Product::named(card.model.as_deref()?)?;
    let size = card.profile.as_ref().map_or(format!("{}gb", product.sold_gb), |profile| profile.spelling());
    Some(format!("{}-{size}", name_of(product)))
}

fn unique_name(own: &[String; 4], all: &[[String; 4]]) -> String {
    let is_unique = |name: &&String| all.iter().filter(|names| names.contains(name)).count() == 1;
    own.iter().find(is_unique).unwrap_or(&own[3]).clone()
}
