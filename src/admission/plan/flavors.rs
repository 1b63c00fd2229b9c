//! Saying a placement again in each of the labels by which a site may define Kueue's flavors.
//!
//! Kueue holds an affinity against a flavor's own labels, and drops every requirement on another key. So the pool label
//! alone would fit any flavor that goes by the model. What is added here excludes no node that is up and could run the pod.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::NodeSelectorRequirement;

use super::grants::Grants;
use crate::admission::catalog::{HostOffer, NodeOffer};
use crate::admission::fit::Needs;
use crate::admission::placement::MAX_TERMS;
use crate::admission::site::Site;
use crate::api::keys::{MODEL_LABEL, POOL_LABEL_PREFIX, TYPE_LABEL_PREFIX};
use crate::api::nvidia_labels::PRODUCT_LABEL;
use crate::api::pool::{Pool, is_own_label, label_text, type_label};
use crate::gpu::{Card, GpuType, Product};
use crate::k8s::Labels;
use crate::k8s::affinity::{Term, absent, none_of, one_of};

/// The values that some nodes have, by key.
type Values<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

struct Flavors<'a> {
    needs: &'a Needs<'a>,
    /// The nodes that have the pod's resources, however few.
    nodes: Vec<&'a HostOffer>,
    /// The families of the types that the pod asks for. `None` if the table does not know them all.
    families: Option<BTreeSet<&'static str>>,
    /// The labels that nodes of the policy's other types will have.
    expected: Vec<Labels>,
}

/// `terms` select the pod's nodes. With none, the flavors whose nodes cannot run it are still ruled out.
pub fn restated(terms: &[Term], needs: &Needs, grants: &Grants, site: &Site) -> Vec<Term> {
    if !needs.can_be_judged(site.catalog) {
        return terms.to_vec();
    }
    let flavors = Flavors::new(needs, grants, site);
    if terms.is_empty() {
        return Vec::from_iter(Some(flavors.for_any_type()).filter(|term| !term.is_empty()));
    }
    let restated: BTreeSet<_> = terms.iter().flat_map(|term| flavors.restate(term)).collect();
    if restated.len() > MAX_TERMS { terms.to_vec() } else { restated.into_iter().collect() }
}

impl<'a> Flavors<'a> {
    fn new(needs: &'a Needs<'a>, grants: &Grants, site: &Site<'a>) -> Self {
        let has_resources = |node: &&HostOffer| needs.counts.keys().all(|resource| node.offer.pool(resource).is_some());
        let wanted: BTreeSet<_> = grants.each.iter().flat_map(|grant| &grant.ask.request.types).collect();
        let families = families_of(wanted, site);
        let declared = site.policy.type_names().flat_map(|name| site.policy.alternatives(name));
        let hardware: BTreeSet<_> = declared.map(|alternative| alternative.hardware).collect();
        let products = hardware.iter().filter(|one| !one.spelling().is_empty()).flat_map(GpuType::products);
        let others = products.filter(|product| families.as_ref().is_some_and(|own| !own.contains(product.family)));
        Self {
            needs,
            nodes: site.catalog.hosts().iter().filter(has_resources).collect(),
            expected: others.map(labels_of).collect(),
            families,
        }
    }

    fn for_any_type(&self) -> Term {
        let (usable, others): (Vec<_>, Vec<_>) =
            self.nodes.iter().copied().partition(|node| self.needs.could_use(node));
        if usable.is_empty() {
            return Term::default();
        }
        excluding(values_on(&others), &values_on(&usable)).into()
    }

    fn restate(&self, term: &Term) -> Vec<Term> {
        let (selected, rest): (Vec<_>, Vec<_>) = self.nodes.iter().copied().partition(|node| term.selects(&*node.host));
        let (usable, unusable): (Vec<_>, Vec<_>) =
            selected.iter().copied().partition(|node| self.needs.could_use(node));
        let names_pools = term.requirements().iter().any(|one| is_pool_label(&one.key) && one.operator == "In");
        if !names_pools || usable.is_empty() {
            return vec![self.restate_for_later_nodes(term, &selected, &rest)];
        }

        let own = values_on(&usable);
        let mut others = self.and_expected(&[rest, unusable.clone()].concat());
        others.retain(|key, _| key.starts_with(TYPE_LABEL_PREFIX));
        others.extend(values_on(&unusable).into_iter().filter(|(key, _)| is_pool_label(key)));
        let mut added = excluding(others, &own);
        if usable.iter().all(|node| node.offer.flavor_labels.contains_key(MODEL_LABEL)) {
            added.push(one_of(MODEL_LABEL, &own[MODEL_LABEL]));
        }
        let term = term.and(&added.into());
        let Some(products) = own.get(PRODUCT_LABEL) else {
            return vec![term];
        };
        // Another program may write that label, and its removal must not fail a running pod at kubelet's next start.
        [one_of(PRODUCT_LABEL, products), absent(PRODUCT_LABEL)].map(|either| term.and(&vec![either].into())).into()
    }

    /// Nodes that are yet to come may meet the term, so it rules out only the labels that they will not have.
    fn restate_for_later_nodes(&self, term: &Term, selected: &[&HostOffer], rest: &[&HostOffer]) -> Term {
        let unrelated: Vec<_> = rest.iter().copied().filter(|node| self.is_unrelated(&node.offer)).collect();
        let mut others = self.and_expected(&unrelated);
        let goes_by_card = term.requirements().iter().all(|one| is_own_label(&one.key) || one.key == PRODUCT_LABEL);
        // A pool of the site's own may bring any card, until one of its nodes shows which.
        if goes_by_card || !selected.is_empty() {
            for node in rest {
                // A node that shares or slices its cards has the model of one that does not.
                let is_plain = |pool: &Pool| !pool.shared && !pool.is_sliced() && pool.cards.len() == 1;
                // Where only some of its cards are cut into shares, the others still tell of that model.
                let pools = &node.offer.pools;
                let is_beside_whole = |cut: &Pool| {
                    cut.share().is_some() && pools.iter().any(|pool| is_plain(pool) && pool.cards == cut.cards)
                };
                let is_whole = pools.iter().all(|pool| is_plain(pool) || is_beside_whole(pool));
                // Two sizes of a family have type labels in common.
                let may_be_shared = |key: &str| goes_by_card && key.starts_with(TYPE_LABEL_PREFIX);
                let is_telling = |key: &str| is_pool_label(key) || (is_whole && !may_be_shared(key));
                for (key, value) in node.offer.flavor_labels.iter().filter(|(key, _)| is_telling(key)) {
                    others.entry(key).or_default().insert(value);
                }
            }
        }
        term.and(&excluding(others, &values_on(selected)).into())
    }

    fn is_unrelated(&self, offer: &NodeOffer) -> bool {
        let Some(families) = &self.families else {
            return false;
        };
        let is_unrelated = |card: &Card| {
            card.model.as_deref().and_then(Product::named).is_some_and(|product| !families.contains(product.family))
        };
        offer.pools.iter().flat_map(|pool| &pool.cards).all(is_unrelated)
    }

    fn and_expected<'s>(&'s self, nodes: &[&'s HostOffer]) -> Values<'s> {
        values_in(nodes.iter().map(|node| &node.offer.flavor_labels).chain(&self.expected))
    }
}

fn families_of(types: BTreeSet<&GpuType>, site: &Site) -> Option<BTreeSet<&'static str>> {
    let mut families = BTreeSet::new();
    for alternative in types.into_iter().flat_map(|one| site.policy.alternatives(one)) {
        let products = alternative.hardware.products();
        if products.is_empty() {
            return None;
        }
        families.extend(products.iter().map(|product| product.family));
    }
    (!families.is_empty()).then_some(families)
}

fn labels_of(product: &Product) -> Labels {
    let spellings = Card::of_product(product).spellings();
    let types = spellings.iter().map(|spelling| (type_label(spelling), "true".into()));
    types.chain([MODEL_LABEL, PRODUCT_LABEL].map(|key| (key.into(), label_text(product.name)))).collect()
}

fn is_pool_label(key: &str) -> bool {
    key.starts_with(POOL_LABEL_PREFIX)
}

fn values_on<'a>(nodes: &[&'a HostOffer]) -> Values<'a> {
    values_in(nodes.iter().map(|node| &node.offer.flavor_labels))
}

fn values_in<'a>(labels: impl Iterator<Item = &'a Labels>) -> Values<'a> {
    let mut values = Values::new();
    for (key, value) in labels.flatten() {
        values.entry(key).or_default().insert(value);
    }
    values
}

/// Rules out each of `others` that none of the pod's own nodes has.
fn excluding(others: Values, own: &Values) -> Vec<NodeSelectorRequirement> {
    let mut requirements = Vec::new();
    for (key, mut values) in others {
        values.retain(|value| !own.get(key).is_some_and(|own| own.contains(value)));
        if !values.is_empty() {
            requirements.push(none_of(key, values));
        }
    }
    requirements
}
