//! Meeting a request with a claim. That chooses among a node's cards, so only some of a pool's must fit.

use std::collections::BTreeSet;

use super::search::Search;
use super::{shortfall, terms};
use crate::admission::claim::Choice;
use crate::admission::denial::Shortfall;
use crate::admission::policy::Alternative;
use crate::admission::request::Request;
use crate::api::dra::Class;
use crate::api::pool::Pool;
use crate::gpu::{Card, Uuid};
use crate::k8s::Labels;
use crate::k8s::affinity::{Selectable, Term};

pub struct Found<'a> {
    pub class: Class,
    pub choice: Choice,
    pub pools: Vec<&'a Pool>,
    pub terms: Vec<Term>,
}

/// Whole GPUs where they fit, and else slices if the request names a type.
pub fn whole<'a>(search: &Search, pools: &[&'a Pool]) -> Result<Found<'a>, Shortfall> {
    let request = search.request;
    if request.wants_shared() {
        return Err(Shortfall::NoneShared(request.clone()));
    }
    if let Some(resource) = search.chosen_resource {
        return Err(Shortfall::NotOffered(resource.clone()));
    }
    let may_be_slice = !request.types.is_empty() || request.uuid.is_some();
    let mut most = 0;
    for class in [Class::Gpu, Class::Mig].into_iter().filter(|class| *class == Class::Gpu || may_be_slice) {
        let Some(found) = any_of(search, class, pools) else {
            continue;
        };
        let largest = found.pools.iter().map(|pool| pool.count_of(|card| found.choice.takes(card))).max().unwrap_or(0);
        if largest >= request.count.unwrap_or(1) {
            return Ok(found);
        }
        most = most.max(largest);
    }
    Err(why_none(search, pools, most))
}

/// `None` if no GPU that can be shared is large enough.
pub fn share<'a>(search: &Search, pools: &[&'a Pool]) -> Option<Found<'a>> {
    // A node does not tell which of two like GPUs can be shared, so one that is named is given whole.
    let size = search.request.share.filter(|_| search.request.uuid.is_none())?;
    let mut found = of_class(search, Class::Share, pools, |card| size.claimed_of(card).is_some())?;
    found.choice.share = found.pools.iter().flat_map(|pool| &pool.cards).find_map(|card| size.claimed_of(card));
    found.choice.least_memory = search.request.memory.map(|memory| memory.least());
    Some(found)
}

/// The cards of this class that the request's types mean, however few they are.
pub fn any_of<'a>(search: &Search, class: Class, pools: &[&'a Pool]) -> Option<Found<'a>> {
    of_class(search, class, pools, |_| true)
}

/// For nodes that are yet to come, the models are those of the table of products.
pub fn awaited<'a>(search: &Search) -> Found<'a> {
    let request = search.request;
    let mut choice = Choice { uuid: request.uuid.clone(), least_memory: request.least_memory(), ..Choice::default() };
    for Alternative { hardware, .. } in &search.alternatives {
        choice.profiles.extend(hardware.profile.clone());
        choice.models.extend(hardware.products().iter().map(|product| product.name.into()));
        // A model that the table lacks must not come to mean any.
        choice.models.insert(hardware.to_string());
    }
    let is_slice = request.names_a_slice() || request.uuid.as_ref().is_some_and(|uuid| uuid.starts_with("MIG-"));
    let class = if is_slice { Class::Mig } else { Class::Gpu };
    Found { class, choice, pools: Vec::new(), terms: terms::awaiting_claim(request) }
}

fn of_class<'a>(
    search: &Search,
    class: Class,
    all: &[&'a Pool],
    is_enough: impl Fn(&Card) -> bool,
) -> Option<Found<'a>> {
    let request = search.request;
    let pools = Vec::from_iter(all.iter().copied().filter(|pool| pool.class() == Some(class)));
    let suits = |card: &&Card| request.is_satisfied_by(card) && is_enough(card);
    if let Some(uuid) = &request.uuid {
        return by_uuid(search, uuid, class, &pools, |card| suits(&card));
    }
    let mut cards: BTreeSet<_> = pools.iter().flat_map(|pool| &pool.cards).filter(suits).collect();
    cards.retain(|card| search.has_type(card));
    let mut fitting = having_any(&pools, &cards);
    let mut terms = BTreeSet::from_iter(terms::of_pools(&fitting, &Labels::new()));

    // A type with a node selector means those nodes, whatever cards they have.
    for named in search.alternatives.iter().filter(|one| means_nodes_of(one, class)) {
        let nodes = search.site.catalog.hosts().iter().filter(|node| selects(named, &*node.host));
        let theirs = BTreeSet::from_iter(nodes.filter_map(|node| node.offer.pool(&class.resource())));
        let all_theirs = pools.iter().filter(|pool| theirs.contains(**pool)).flat_map(|pool| &pool.cards);
        let their_cards = BTreeSet::from_iter(meant_by(named, all_theirs.collect()).into_iter().filter(suits));
        let their_pools = having_any(&pools, &their_cards);
        terms.extend(terms::of_pools(&their_pools, &named.node_selector));
        fitting.extend(their_pools);
        cards.extend(their_cards);
    }
    let terms = if request.is_selective() { terms.into_iter().collect() } else { Vec::new() };
    (!cards.is_empty()).then(|| Found { class, choice: choice_of(request, &cards), pools: fitting, terms })
}

fn by_uuid<'a>(
    search: &Search,
    uuid: &Uuid,
    class: Class,
    pools: &[&'a Pool],
    suits: impl Fn(&Card) -> bool,
) -> Option<Found<'a>> {
    let (node, pool, card) = search.site.catalog.find_gpu(uuid)?;
    let means_it = |one: &Alternative| meant_by(one, pool.cards.iter().collect()).contains(card);
    let is_named =
        search.alternatives.iter().any(|one| means_nodes_of(one, class) && selects(one, &*node.host) && means_it(one));
    let own = Some(pool).filter(|pool| pool.class() == Some(class))?;
    let choice = Choice { uuid: Some(uuid.clone()), ..Choice::default() };
    let pools = pools.iter().copied().filter(|pool| *pool == own).collect();
    ((search.has_type(card) || is_named) && suits(card)).then(|| Found { class, choice, pools, terms: Vec::new() })
}

/// Of the cards of the nodes that a type names: those of its model, or all if its name is no model there.
fn meant_by<'c>(named: &Alternative, mut cards: BTreeSet<&'c Card>) -> BTreeSet<&'c Card> {
    if cards.iter().any(|card| named.hardware.matches(card)) {
        cards.retain(|card| named.hardware.matches(card));
    }
    cards
}

fn having_any<'a>(pools: &[&'a Pool], cards: &BTreeSet<&Card>) -> Vec<&'a Pool> {
    pools.iter().copied().filter(|pool| pool.cards.iter().any(|card| cards.contains(card))).collect()
}

fn means_nodes_of(alternative: &Alternative, class: Class) -> bool {
    !alternative.node_selector.is_empty() && (class != Class::Mig || alternative.hardware.profile.is_some())
}

fn selects(alternative: &Alternative, node: &impl Selectable) -> bool {
    alternative.node_selector.iter().all(|(key, value)| node.has_label(key, value))
}

/// What selects these cards, and no other that falls short of the request.
fn choice_of(request: &Request, cards: &BTreeSet<&Card>) -> Choice {
    let mut choice = Choice::default();
    if !request.types.is_empty() || request.capability.is_some() {
        choice.models = cards.iter().filter_map(|card| card.model.clone()).collect();
    }
    // A slice has less memory than its profile says, so it goes by that.
    if request.is_selective() && cards.iter().all(|card| card.profile.is_some()) {
        choice.profiles = cards.iter().filter_map(|card| card.profile.clone()).collect();
    } else {
        choice.least_memory = request.least_memory();
    }
    choice
}

fn why_none(search: &Search, pools: &[&Pool], most: u32) -> Shortfall {
    let request = search.request.clone();
    let mut cards =
        Vec::from_iter(pools.iter().flat_map(|pool| &pool.cards).filter(|card| search.has_type(card)).cloned());
    if let Some(uuid) = &request.uuid {
        match search.site.catalog.find_gpu(uuid) {
            Some((_, _, card)) => cards = vec![card.clone()],
            None => return Shortfall::UnknownUuid(uuid.clone()),
        }
    }
    if most > 0 {
        Shortfall::TooFew { request, most }
    } else if cards.is_empty() {
        shortfall::of(search, &[])
    } else {
        Shortfall::WeakCards { request: request.into(), cards }
    }
}
