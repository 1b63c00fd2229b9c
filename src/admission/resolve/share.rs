//! The nodes on which a share of one size meets a request. Only nodes that are up count, since the policy promises no
//! shares.

use std::collections::BTreeSet;

use super::search::Search;
use super::terms;
use crate::api::pool::Pool;
use crate::gpu::{Card, Share};
use crate::k8s::Labels;
use crate::k8s::affinity::Term;

pub struct Found<'a> {
    pub pools: Vec<&'a Pool>,
    pub terms: Vec<Term>,
}

/// `pools` are those of the share. `None` if no node has one that fits.
pub fn find<'a>(search: &Search, share: Share, pools: impl Iterator<Item = &'a Pool>) -> Option<Found<'a>> {
    let request = search.request;
    let is_enough =
        |card: &Card| request.is_satisfied_by(card) && request.share.is_none_or(|size| size.fits_in_share(share, card));
    let enough: Vec<_> = pools.filter(|pool| search.has_room(pool) && pool.cards.iter().all(is_enough)).collect();
    let of_type = |pool: &&Pool| pool.cards.iter().all(|card| search.has_type(card));
    let mut pools: Vec<_> = enough.iter().copied().filter(of_type).collect();
    let mut terms = BTreeSet::from_iter(terms::of_pools(&pools, &Labels::new()));

    // A type with a node selector means those nodes, whatever cards they have.
    let named =
        search.alternatives.iter().filter(|one| !one.node_selector.is_empty() && one.hardware.profile.is_none());
    let is_up = |term: &Term| search.site.catalog.hosts().iter().any(|node| term.selects(&*node.host));
    for term in named.flat_map(|one| terms::of_pools(&enough, &one.node_selector)).filter(is_up) {
        terms.insert(term);
        pools.clone_from(&enough);
    }
    (!terms.is_empty()).then(|| Found { pools, terms: terms.into_iter().collect() })
}
