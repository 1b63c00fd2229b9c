//! A DaemonSet chooses its nodes from its template, before any pod is translated.

use std::collections::BTreeSet;

use super::catalog::HostOffer;
use super::fit::Needs;
use super::site::Site;
use super::template::PodTemplate;
use super::warning::Warning;
use crate::api::keys::TYPE_LABEL_PREFIX;
use crate::k8s::affinity::Selection;

/// Set if it would make pods for nodes that cannot run them. `pod` is what the webhook makes of `template`.
pub fn stray_pods(template: &PodTemplate, pod: &PodTemplate, site: &Site) -> Option<Warning> {
    let needs = Needs::of(pod, site);
    let resource = needs.counts.keys().next().filter(|_| needs.can_be_judged(site.catalog))?;
    let (fitting, others): (Vec<_>, Vec<_>) = site.catalog.hosts().iter().partition(|node| needs.could_use(node));

    let own = Selection::new(Some(&template.spec.node_selector), template.spec.required_terms());
    // The nodes without GPUs are not known here, and a selection of its own is taken to leave them out.
    if template.spec.selects_nodes() && others.iter().all(|node| own.obstacle(&*node.host).is_some()) {
        return None;
    }
    // Type labels tell only of the default resource.
    let by_type = type_selector(&fitting, &others).filter(|_| site.settings.resource == **resource);
    let selector = by_type.or_else(|| pool_selector(resource, &fitting))?;
    Some(Warning::DaemonSetStrays(selector))
}

/// By the shortest type label that exactly the fitting nodes have.
fn type_selector(fitting: &[&HostOffer], others: &[&HostOffer]) -> Option<String> {
    let has = |node: &&HostOffer, key: &str| node.offer.flavor_labels.contains_key(key);
    let keys = fitting.first()?.offer.flavor_labels.keys().filter(|key| key.starts_with(TYPE_LABEL_PREFIX));
    let telling =
        keys.filter(|key| fitting.iter().all(|node| has(node, key)) && !others.iter().any(|node| has(node, key)));
    Some(format!("nodeSelector: {{{}: \"true\"}}", telling.min_by_key(|key| key.len())?))
}

fn pool_selector(resource: &str, fitting: &[&HostOffer]) -> Option<String> {
    let labels: BTreeSet<_> = fitting.iter().filter_map(|node| node.offer.pool(resource)?.selector.first()).collect();
    let (key, _) = labels.first()?;
    let values: Vec<_> = labels.iter().filter(|(other, _)| other == key).map(|(_, value)| value.as_str()).collect();
    Some(match values.as_slice() {
        [only] => format!("nodeSelector: {{{key}: {only}}}"),
        several => format!("a required node affinity for {key} In [{}]", several.join(", ")),
    })
}
