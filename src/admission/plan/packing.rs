//! Preferences that fill one node before the next, and small cards before large ones, so that whole nodes stay free for
//! the tasks that need them. The stock scheduler would spread.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::{Packing, Plan};
use crate::admission::engines::is_task;
use crate::admission::fit::Needs;
use crate::admission::kinds::JOB;
use crate::admission::site::Site;
use crate::admission::template::PodTemplate;
use crate::api::keys::NODE_LABEL;
use crate::api::pool::Pool;
use crate::k8s::affinity::{Term, one_of};

/// The scheduler adds the weight of each pod on a node, so one that holds more GPUs draws harder.
const WEIGHT_PER_GPU: u32 = 10;
const MAX_WEIGHT: u32 = 100;
/// From the smallest card on. The scheduler scales the best free node to its full score, so only the ratios count.
const SIZE_WEIGHTS: [u32; 5] = [81, 27, 9, 3, 1];

/// `None` for a pod that is left as it is. Such a pod gets no label either, since packed pods draw those that have it.
pub fn packing(plan: &Plan, pod: &PodTemplate, site: &Site) -> Option<Packing> {
    let names_its_node = !pod.spec.node_name.is_empty() || pod.spec.node_selector.contains_key(NODE_LABEL);
    let is_free_to_place = pod.spec.has_stock_scheduler() && !names_its_node && !pod.spec.has_preferences();
    if !site.policy.packs() || !is_free_to_place || !(pod.is_owned_by(JOB.name) || is_task(pod)) {
        return None;
    }
    let needs = plan.needs(pod, site);
    let gpus = needs.counts.values().fold(0, |total: u32, count| total.saturating_add(*count));
    if gpus == 0 {
        return None;
    }
    let pools = usable_pools(&needs, site);
    // Tasks that take turns on one GPU only slow each other when they are packed.
    if !pools.is_empty() && pools.iter().all(|pool| pool.is_time_sliced()) {
        return None;
    }
    Some(Packing { weight: gpus.saturating_mul(WEIGHT_PER_GPU).min(MAX_WEIGHT), smaller_cards: smaller_cards(&pools) })
}

fn usable_pools<'a>(needs: &Needs, site: &Site<'a>) -> BTreeSet<&'a Pool> {
    let mut pools = BTreeSet::new();
    if !needs.can_be_judged(site.catalog) {
        return pools;
    }
    for node in site.catalog.hosts() {
        let own = || needs.counts.keys().filter_map(|resource| node.offer.pool(resource));
        if own().any(|pool| !pools.contains(pool)) && needs.could_use(node) {
            pools.extend(own());
        }
    }
    pools
}

/// The largest size needs no term.
fn smaller_cards(pools: &BTreeSet<&Pool>) -> Vec<(u32, Term)> {
    let mut labels_by_size = BTreeMap::<u64, BTreeMap<&str, BTreeSet<&str>>>::new();
    for pool in pools {
        let largest = pool.cards.iter().filter_map(|card| card.memory_mib).max();
        if let (Some(memory), Some((key, value))) = (largest, pool.selector.first()) {
            labels_by_size.entry(memory.gib_rounded_up()).or_default().entry(key).or_default().insert(value);
        }
    }
    labels_by_size.pop_last();
    let mut terms = Vec::new();
    for (weight, labels) in SIZE_WEIGHTS.into_iter().zip(labels_by_size.into_values()) {
        terms.extend(labels.into_iter().map(|(key, values)| (weight, Term::from(vec![one_of(key, values)]))));
    }
    terms
}
