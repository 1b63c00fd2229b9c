//! Finding what stands in the way of a request that no node can meet.

use std::collections::BTreeSet;

use super::search::Search;
use crate::admission::denial::Shortfall;
use crate::api::pool::Pool;
use crate::gpu::{Card, GpuType};

/// A card, and the pool that has it.
struct PooledCard<'a> {
    pool: &'a Pool,
    card: &'a Card,
}

/// `fitting` are the pools of the right kind, none of which has enough GPUs.
pub fn of(search: &Search, fitting: &[&Pool]) -> Shortfall {
    let request = search.request.clone();
    if let Some(most) = fitting.iter().map(|pool| pool.count).max() {
        return Shortfall::TooFew { request, most };
    }
    if let Some(resource) = search.chosen_resource
        && !request.is_selective()
    {
        return Shortfall::NotOffered(resource.clone());
    }
    let of_type = cards_of_type(search);
    if of_type.is_empty() {
        return if request.types.is_empty() { Shortfall::NoGpuNodes(request) } else { unknown_type(search) };
    }
    let mut enough: Vec<_> = of_type.iter().filter(|one| request.is_satisfied_by(one.card)).collect();
    let largest_share = enough.iter().filter_map(|one| one.pool.share()).max();
    enough.retain(|one| one.pool.share().is_none());
    let as_asked: Vec<_> = enough.iter().filter(|one| one.pool.shared == request.wants_shared()).collect();
    if let Some(mixed) = as_asked.iter().find(|one| one.pool.cards.len() > 1) {
        return Shortfall::MixedNodes {
            request: request.into(),
            type_name: mixed.card.type_name().unwrap_or_default(),
        };
    }
    let differs_in_sharing = as_asked.is_empty() && !enough.is_empty();
    match largest_share {
        Some(largest) if as_asked.is_empty() && request.wants_shared() => Shortfall::CutInstead { request, largest },
        Some(largest) if enough.is_empty() => Shortfall::AllCut { request, largest },
        _ if differs_in_sharing && request.wants_shared() => Shortfall::NoneShared(request),
        _ if differs_in_sharing && request.share.is_some() => Shortfall::AllTimeSliced(request),
        _ if differs_in_sharing => Shortfall::AllShared(request),
        _ => Shortfall::WeakCards {
            request: request.into(),
            cards: of_type.iter().map(|one| one.card.clone()).collect(),
        },
    }
}

fn cards_of_type<'a>(search: &Search<'a>) -> Vec<PooledCard<'a>> {
    let mut cards = Vec::new();
    for pool in search.site.catalog.pools() {
        for card in &pool.cards {
            if search.has_type(card) {
                cards.push(PooledCard { pool, card });
            }
        }
    }
    cards
}

fn unknown_type(search: &Search) -> Shortfall {
    let wanted = search.request.type_names();
    let catalog = search.site.catalog;
    let mut known = catalog.type_names();
    known.extend(search.site.policy.type_names().map(ToString::to_string));
    let models: BTreeSet<_> = search.request.types.iter().flat_map(models_of).collect();
    // Of equals the last wins, so this gives the first by name.
    let Some(nearest) = known.iter().rev().max_by_key(|name| likeness(&models, name)).cloned() else {
        return Shortfall::NoTypes { wanted };
    };
    // Where the model is right, only the cards' full names show what is wrong.
    let is_near_miss = |card: &&Card| models.contains(&nearest) && card.type_name().as_ref() == Some(&nearest);
    let near_misses = catalog.cards().filter(is_near_miss).filter_map(|card| card.model.clone()).collect();
    Shortfall::UnknownType { wanted, nearest, near_misses, known: known.into_iter().collect() }
}

/// The families that a type means, whatever their form and size, or else the type as it is.
fn models_of(gpu_type: &GpuType) -> Vec<String> {
    let products = gpu_type.products();
    if products.is_empty() || gpu_type.profile.is_some() {
        return vec![gpu_type.spelling()];
    }
    products.iter().map(|product| product.family.into()).collect()
}

/// How like a name the likest of these models is, in thousandths. `l4` is more like `l4-3q` than like `t4`.
fn likeness(models: &BTreeSet<String>, name: &str) -> u32 {
    let start = name.split('-').next().unwrap_or(name);
    let of_one = |model: &String| {
        let distance = strsim::normalized_damerau_levenshtein;
        distance(model, name).max(0.9 * distance(model, start))
    };
    (models.iter().map(of_one).fold(0.0, f64::max) * 1000.0) as u32
}
