//! Whether an idle node has the devices for all of a claim's requests.

use std::collections::BTreeSet;

use super::catalog::HostOffer;
use super::claim::{MAX_DEVICES, Wanted};
use crate::api::dra::Class;
use crate::gpu::{Card, MIB_PER_CLAIMED_GB};

pub enum Lack {
    NoSuchCard,
    /// So many requests or devices compete for the same cards.
    TooFew {
        class: Class,
        count: u32,
    },
}

/// One request, and the node's cards that would do for it.
struct Candidates<'a> {
    wanted: &'a Wanted,
    cards: BTreeSet<&'a Card>,
}

/// Each request is held against those that can use no other card than it can.
pub fn lack(requests: &[Wanted], node: &HostOffer) -> Option<Lack> {
    // A pod with more is denied for that.
    let all = Vec::from_iter(requests.iter().take(MAX_DEVICES as usize).map(|wanted| Candidates::on(node, wanted)));
    if all.iter().any(|one| one.cards.is_empty()) {
        return Some(Lack::NoSuchCard);
    }
    all.iter().find_map(|one| {
        let class = one.wanted.class;
        let is_rival = |other: &&Candidates| match &one.wanted.choice.uuid {
            Some(uuid) => other.wanted.choice.uuid.as_ref() == Some(uuid),
            None => other.cards.is_subset(&one.cards),
        };
        let rivals = Vec::from_iter(all.iter().filter(is_rival).map(|other| other.wanted));
        let of_class = || rivals.iter().filter(|other| other.class == class);
        let loses_one_to_shares = class == Class::Gpu && rivals.iter().any(|other| other.class == Class::Share);
        let needed = of_class().map(|other| weight(other)).sum::<u64>() + u64::from(loses_one_to_shares);
        let present = node.offer.pool(&class.resource())?.count_of(|card| one.cards.contains(card));
        let present = if one.wanted.choice.uuid.is_some() { 1 } else { present };
        let count = of_class().fold(0, |total: u32, other| total.saturating_add(other.count));
        (needed > u64::from(present)).then_some(Lack::TooFew { class, count })
    })
}

/// A pool of shares counts GB.
fn weight(wanted: &Wanted) -> u64 {
    wanted.choice.share.map_or(wanted.count.into(), |size| size.0 / MIB_PER_CLAIMED_GB)
}

impl<'a> Candidates<'a> {
    fn on(node: &'a HostOffer, wanted: &'a Wanted) -> Self {
        let of_class = node.offer.pool(&wanted.class.resource()).into_iter().flat_map(|pool| &pool.cards);
        let is_named = |card: &Card| {
            wanted.choice.uuid.as_ref().is_none_or(|uuid| node.find(uuid).is_some_and(|(_, own)| own == card))
        };
        Self { wanted, cards: of_class.filter(|card| wanted.choice.takes(card) && is_named(card)).collect() }
    }
}
