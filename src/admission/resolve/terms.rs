//! The node affinity that selects the nodes of a request: those that are up, and those that may come.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::NodeSelectorRequirement;

use super::search::Search;
use crate::admission::policy::Alternative;
use crate::admission::request::Request;
use crate::api::keys::{CAPABILITY_LABEL, MEMORY_LABEL, MODEL_LABEL};
use crate::api::pool::{Pool, label_text, pool_label, type_label};
use crate::api::settings::Settings;
use crate::gpu::{Capability, Card, GpuType, Mib, Product, ResourceName};
use crate::k8s::Labels;
use crate::k8s::affinity::{Term, above, below, exists, none_of, one_of};

/// An affinity cannot compare `8.6`, so it lists every capability up to this major version.
const MAX_CAPABILITY: u32 = 15;

/// `fitting` are the known pools of `resource` that fit. There are no terms if any GPU will do.
pub fn selecting(search: &Search, resource: &ResourceName, fitting: &[&Pool]) -> Vec<Term> {
    if !search.request.is_selective() {
        return Vec::new();
    }
    let unfit: Vec<_> = search.site.catalog.pools_of(resource).filter(|pool| !fitting.contains(pool)).collect();
    let settings = search.site.settings;
    let mut terms = known_terms(fitting, &unfit);
    for alternative in search.declared_under(resource) {
        let later = if !alternative.node_selector.is_empty() {
            vec![by_node_selector(search, alternative, resource)]
        } else if *resource == settings.resource && settings.plugin {
            by_type_labels(search.request, &alternative.hardware)
        } else if *resource == settings.resource {
            // Our plugin has left these labels behind, and NVIDIA's tell where they are no longer true.
            let by_labels = by_type_labels(search.request, &alternative.hardware);
            by_labels.iter().map(|term| term.and(&excluding(&unfit))).collect()
        } else if fitting.is_empty() {
            // The resource stands for the type, except on the nodes that are known to have another.
            vec![having_resource(resource, settings).and(&excluding(&unfit))]
        } else {
            continue;
        };
        terms.extend(later.into_iter().filter(|term| !term.is_empty()));
    }
    terms.into_iter().collect()
}

/// As `selecting`, for nodes of which neither the cluster nor the policy tells.
pub fn awaiting(search: &Search, resource: &ResourceName, fitting: &[&Pool]) -> Vec<Term> {
    let (request, settings) = (search.request, search.site.settings);
    if !request.is_selective() {
        return Vec::new();
    }
    let unfit: Vec<_> = search.site.catalog.pools_of(resource).filter(|pool| !fitting.contains(pool)).collect();
    let of_any_type =
        by_type_label(request, "", None).and(&having_resource(resource, settings)).and(&excluding(&unfit));
    let mut terms = known_terms(fitting, &unfit);
    if search.alternatives.is_empty() {
        terms.insert(of_any_type.clone());
    }
    for Alternative { hardware, .. } in &search.alternatives {
        // Only whole GPUs under the default name have type labels.
        let of_type = if *resource == settings.resource && !request.wants_shared() {
            by_type_labels(request, hardware)
        } else {
            vec![by_model_label(hardware)]
        };
        terms.extend(of_type.iter().map(|term| term.and(&of_any_type)));
    }
    terms.into_iter().collect()
}

/// For a claim that waits for its node. It selects by all but the capability, which no known model stands for.
pub fn awaiting_claim(request: &Request) -> Vec<Term> {
    Vec::from_iter(request.capability.map(|least| Term::from(vec![capability_at_least(least)])))
}

/// Selects the nodes with one of these pools, among those that have these labels.
pub fn of_pools(pools: &[&Pool], node_selector: &Labels) -> Vec<Term> {
    let named: Term = node_selector.iter().map(|(key, value)| one_of(key, [value])).collect();
    known_terms(pools, &[]).iter().map(|term| term.and(&named)).collect()
}

/// A model that the table lacks cannot be selected this way, so its term holds nowhere.
fn by_model_label(hardware: &GpuType) -> Term {
    let mut models: Vec<_> = hardware.products().iter().map(|product| label_text(product.name)).collect();
    if models.len() == Product::all().len() {
        return Term::default();
    }
    if models.is_empty() {
        models.push(label_text(&hardware.to_string()));
    }
    Term::from(vec![one_of(MODEL_LABEL, models)])
}

/// Selects the fitting pools by their first label alone, unless a pool that does not fit shares it.
fn known_terms(fitting: &[&Pool], unfit: &[&Pool]) -> BTreeSet<Term> {
    let ambiguous: BTreeSet<_> = unfit.iter().filter_map(|pool| pool.selector.first()).collect();
    let mut terms = BTreeSet::new();
    let mut told_by_first_label = Vec::new();
    for &pool in fitting {
        if pool.selector.first().is_some_and(|first| ambiguous.contains(first)) {
            terms.insert(pool.selector.iter().map(|(key, value)| one_of(key, [value])).collect());
        } else {
            told_by_first_label.push(pool);
        }
    }
    for (key, values) in first_labels(&told_by_first_label) {
        terms.insert(Term::from(vec![one_of(key, values)]));
    }
    terms
}

/// The nodes that the policy names, whatever their model, less those known to fall short in another way.
fn by_node_selector(search: &Search, alternative: &Alternative, resource: &ResourceName) -> Term {
    let wants_slices = alternative.hardware.profile.is_some();
    let falls_short = |card: &Card| card.profile.is_some() != wants_slices || !search.request.is_satisfied_by(card);
    let pools = search.site.catalog.pools_of(resource);
    let unfit: Vec<_> = pools.filter(|pool| pool.shared || pool.cards.iter().any(falls_short)).collect();
    let named: Term = alternative.node_selector.iter().map(|(key, value)| one_of(key, [value])).collect();
    named.and(&excluding(&unfit))
}

/// Selects by the labels that our plugin will write once such a node is up.
fn by_type_labels(request: &Request, hardware: &GpuType) -> Vec<Term> {
    let spelling = hardware.spelling();
    let has_label = |product: &&Product| Card::of_product(product).spellings().contains(&spelling);
    let products = if spelling.is_empty() || hardware.profile.is_some() { Vec::new() } else { hardware.products() };
    // A cloud's name, such as `h100-mega`, is no label. Each product that it means has one of its own.
    let (labelled, unlabelled): (Vec<_>, Vec<_>) = products.into_iter().partition(has_label);
    let by_product = |product: &&Product| by_type_label(request, &product.short_name(), Some(product.sold_gb));
    let mut terms: Vec<_> = unlabelled.iter().map(by_product).collect();
    if unlabelled.is_empty() || !labelled.is_empty() {
        terms.push(by_type_label(request, &spelling, hardware.memory_gb));
    }
    terms
}

fn by_type_label(request: &Request, spelling: &str, size_gb: Option<u32>) -> Term {
    let mut requirements = Vec::new();
    if !spelling.is_empty() {
        requirements.push(exists(&type_label(spelling)));
    }
    if let Some(least) = size_gb.map(Mib::least_for_gb).max(request.least_memory()) {
        requirements.push(above(MEMORY_LABEL, least.0.saturating_sub(1)));
    }
    if let Some(gb) = size_gb {
        requirements.push(below(MEMORY_LABEL, Mib::range_for_gb(gb).end.0));
    }
    if let Some(least) = request.capability {
        requirements.push(capability_at_least(least));
    }
    requirements.into()
}

/// Each plugin has a label for each of its resources.
fn having_resource(resource: &ResourceName, settings: &Settings) -> Term {
    let label = if settings.plugin { pool_label(resource) } else { format!("{resource}.count") };
    Term::from(vec![exists(&label)])
}

fn capability_at_least(least: Capability) -> NodeSelectorRequirement {
    let majors = least.major..=MAX_CAPABILITY.max(least.major);
    let all = majors.flat_map(|major| (0..10).map(move |minor| Capability { major, minor }));
    one_of(CAPABILITY_LABEL, all.filter(|capability| *capability >= least))
}

/// Holds on no node that has one of these pools.
fn excluding(pools: &[&Pool]) -> Term {
    first_labels(pools).into_iter().map(|(key, values)| none_of(key, values)).collect()
}

/// The values of the pools' most telling labels, by key.
fn first_labels<'a>(pools: &[&'a Pool]) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let mut values = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (key, value) in pools.iter().filter_map(|pool| pool.selector.first()) {
        values.entry(key).or_default().insert(value);
    }
    values
}
