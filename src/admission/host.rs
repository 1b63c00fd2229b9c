//! One GPU node, as far as a pod's selection and tolerations can tell it from others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::api::core::v1::Taint;

use super::published;
use crate::k8s::affinity::Selectable;
use crate::k8s::node::Node;
use crate::k8s::taints;

/// A node may have hundreds of labels, so only their hashes are kept.
#[derive(Debug, PartialEq)]
pub struct Host {
    name: String,
    /// The hashes of each key and its value, sorted.
    labels: Vec<(u64, u64)>,
    /// The hash of each key whose value is a number, and that number, sorted.
    numbers: Vec<(u64, i64)>,
    /// In DRA mode: the hash of each GPU's UUID, and the position of its card among those of the pools, sorted.
    cards: Vec<(u64, usize)>,
    /// Only the permanent ones.
    pub taints: Vec<Taint>,
}

impl Host {
    pub fn of(node: &Node) -> Self {
        let as_number = |(key, value): (&String, &String)| Some((hash_of(key), value.parse().ok()?));
        let mut host = Self {
            name: node.name().into(),
            labels: node.labels().iter().map(|(key, value)| (hash_of(key), hash_of(value))).collect(),
            numbers: node.labels().iter().filter_map(as_number).collect(),
            cards: published::uuids(node).iter().map(|(uuid, position)| (hash_of(uuid), *position)).collect(),
            taints: node.spec.taints.iter().filter(|taint| taints::is_permanent(taint)).cloned().collect(),
        };
        host.labels.sort_unstable();
        host.numbers.sort_unstable();
        host.cards.sort_unstable();
        host
    }

    pub fn card_position(&self, uuid: &str) -> Option<usize> {
        look_up(&self.cards, uuid)
    }
}

impl Selectable for Host {
    fn node_name(&self) -> &str {
        &self.name
    }

    fn has_key(&self, key: &str) -> bool {
        look_up(&self.labels, key).is_some()
    }

    fn has_label(&self, key: &str, value: &str) -> bool {
        look_up(&self.labels, key).is_some_and(|hash| hash == hash_of(value))
    }

    fn number_at(&self, key: &str) -> Option<i64> {
        look_up(&self.numbers, key)
    }
}

fn look_up<Value: Copy>(entries: &[(u64, Value)], key: &str) -> Option<Value> {
    let position = entries.binary_search_by_key(&hash_of(key), |(key, _)| *key).ok()?;
    Some(entries[position].1)
}

fn hash_of(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text)
}
