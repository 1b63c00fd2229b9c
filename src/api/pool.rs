//! A pool is what one node offers under one resource name. The plugin writes pools on its
//! Node, and admission reads them back to pick a resource and a node affinity.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::api::dra::Class;
use crate::api::keys::{
    CAPABILITY_LABEL, COUNT_LABEL, MEMORY_LABEL, MODEL_LABEL, NODE_LABEL, POOL_LABEL_PREFIX, PREFIX, RUN_LABEL,
    TYPE_LABEL_PREFIX,
};
use crate::gpu::{Card, MigProfile, ResourceName, Share};
use crate::k8s::Labels;

const MAX_LABEL_LENGTH: usize = 63;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub resource: ResourceName,
    /// More than one on a mixed node. Kubelet may hand out any of them, and a claim can choose.
    pub cards: BTreeSet<Card>,
    /// How many devices each of the cards is, in their order. Only a pool for claims has this.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<u32>,
    /// Devices, healthy or not. Each replica counts.
    pub count: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The labels of a node that has this pool, the most telling first.
    pub selector: Vec<(String, String)>,
}

/// Fits text into a label's value, or the name part of its key. Cut text ends in a hash, and so stays distinct.
pub fn label_text(text: &str) -> String {
    let kept = text.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_. ".contains(c), "");
    let joined = kept.split_whitespace().collect::<Vec<_>>().join("-");
    let clean = joined.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    if clean.len() <= MAX_LABEL_LENGTH {
        return clean.into();
    }
    format!("{}-{}", &clean[..MAX_LABEL_LENGTH - 9], fingerprint(clean))
}

/// FNV-1a, since labels must stay the same from one release of Rust to the next.
pub fn fingerprint(text: &str) -> String {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{:08x}", text.bytes().fold(0x811c_9dc5, step))
}

pub fn type_label(spelling: &str) -> String {
    format!("{PREFIX}{}", label_text(&format!("type.{spelling}")))
}

pub fn pool_label(resource: &str) -> String {
    format!("{PREFIX}{}", label_text(&format!("pool.{}", resource.replace('/', "_"))))
}

/// Whether the plugin writes this label. Others under `gpuslot.io/` are the administrator's.
pub fn is_own_label(key: &str) -> bool {
    [MODEL_LABEL, COUNT_LABEL, MEMORY_LABEL, CAPABILITY_LABEL, RUN_LABEL, NODE_LABEL].contains(&key)
        || key.starts_with(POOL_LABEL_PREFIX)
        || key.starts_with(TYPE_LABEL_PREFIX)
}

impl Pool {
    pub fn new(resource: ResourceName, cards: BTreeSet<Card>, count: u32, shared: bool) -> Self {
        let names: Vec<_> = cards.iter().map(card_name).collect();
        let name = match names.as_slice() {
            [only] => only.clone(),
            _ => format!("mixed-{}", fingerprint(&names.join(","))),
        };
        let value = label_text(&if shared { format!("{name}_shared") } else { name });
        Self { selector: vec![(pool_label(&resource), value)], resource, cards, counts: Vec::new(), count, shared }
    }

    /// For claims. Of shares, each GB counts as a device.
    pub fn of_class(class: Class, counts: &BTreeMap<Card, u32>) -> Self {
        let total = counts.values().fold(0, |total: u32, count| total.saturating_add(*count));
        let pool = Self::new(class.resource(), counts.keys().cloned().collect(), total, class == Class::Share);
        Self { counts: counts.values().copied().collect(), ..pool }
    }

    /// `None` if it is had by a limit.
    pub fn class(&self) -> Option<Class> {
        Class::of_resource(&self.resource)
    }

    /// How many of its devices are such a card. It is 0 unless the pool is for claims.
    pub fn count_of(&self, is_such: impl Fn(&Card) -> bool) -> u32 {
        let such = self.cards.iter().zip(&self.counts).filter(|(card, _)| is_such(card));
        such.fold(0, |total, (_, count)| total.saturating_add(*count))
    }

    /// Its devices are shares of this size. Such a pool is `shared` too, so that an earlier release never takes one of
    /// them for a whole GPU.
    pub fn share(&self) -> Option<Share> {
        Share::of_resource(&self.resource)
    }

    pub fn is_time_sliced(&self) -> bool {
        self.shared && self.share().is_none() && self.class().is_none()
    }

    pub fn is_sliced(&self) -> bool {
        self.cards.iter().any(|card| card.profile.is_some())
    }
}

/// Memory is rounded, because a driver upgrade moves it by some MiB and a Job's affinity cannot change.
fn card_name(card: &Card) -> String {
    let memory = card.memory_mib.map(|mib| format!("{}GiB", mib.gib_rounded_up()));
    let size = card.profile.as_ref().map(MigProfile::spelling).or(memory);
    let model = card.model.as_deref().unwrap_or("unknown");
    size.map_or(model.into(), |size| format!("{model}_{size}"))
}

/// The `gpuslot.io/` labels of a node. Memory and capability are those of its weakest card.
pub fn node_labels(gpus: &[Card], pools: &[Pool], default_resource: &str) -> Labels {
    let mut labels: Labels = pools.iter().flat_map(|pool| pool.selector.clone()).collect();
    let Some(first) = gpus.first() else {
        return labels;
    };
    let alike = gpus.iter().all(|card| card.model == first.model);
    let model = if alike { first.model.as_deref().map(label_text) } else { Some("mixed".into()) };
    let memory = gpus.iter().map(|card| card.memory_mib).min().flatten();
    let capability = gpus.iter().map(|card| card.capability).min().flatten();
    let facts = [
        (MODEL_LABEL, model),
        (COUNT_LABEL, Some(gpus.len().to_string())),
        (MEMORY_LABEL, memory.map(|mib| mib.to_string())),
        (CAPABILITY_LABEL, capability.map(|capability| capability.to_string())),
    ];
    labels.extend(facts.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));

    let plain = |pool: &&Pool| (pool.resource == *default_resource && !pool.shared) || pool.class() == Some(Class::Gpu);
    let spellings = pools.iter().filter(plain).flat_map(|pool| &pool.cards).map(Card::spellings);
    let common = spellings.reduce(|mut common, next| {
        common.retain(|spelling| next.contains(spelling));
        common
    });
    labels.extend(common.into_iter().flatten().map(|spelling| (type_label(&spelling), "true".into())));
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(model: &str, mib: u64) -> Card {
        Card { model: Some(model.into()), memory_mib: Some(crate::gpu::Mib(mib)), ..Card::default() }
    }

    #[test]
    fn a_mixed_node_is_labelled_only_with_what_holds_for_every_card() {
        let cards = [card("NVIDIA H100 NVL", 95830), card("NVIDIA H100 PCIe", 81559)];
        let pool = Pool::new(ResourceName::default(), cards.clone().into(), 2, false);
        let mut labels = node_labels(&cards, &[pool], "nvidia.com/gpu");
        assert!(labels.keys().all(|key| is_own_label(key)));
        assert!(labels.remove("gpuslot.io/pool.nvidia.com_gpu").unwrap().starts_with("mixed-"));
        let expected = [("count", "2"), ("memory", "81559"), ("model", "mixed"), ("type.h100", "true")];
        assert_eq!(labels, expected.map(|(key, value)| (format!("gpuslot.io/{key}"), value.into())).into());
    }

    #[test]
    fn any_model_name_makes_a_valid_label_value() {
        assert_eq!(label_text(" NVIDIA  RTX™ (A6000)- "), "NVIDIA-RTX-A6000");
        let [a, b] = ["a", "b"].map(|end| label_text(&("x".repeat(70) + end)));
        assert_eq!((a.len(), b.len()), (63, 63));
        assert_ne!(a, b);
    }
}
