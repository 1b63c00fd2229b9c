//! Which pools and cards meet a request.

use k8s_openapi::api::core::v1::Toleration;

use crate::admission::catalog::HostOffer;
use crate::admission::policy::{Alternative, WhenNoNodeFits};
use crate::admission::request::Request;
use crate::admission::site::Site;
use crate::api::pool::Pool;
use crate::gpu::{Card, GpuType, ResourceName};
use crate::k8s::affinity::Term;

/// A request, with its types looked up in the policy.
pub struct Search<'a> {
    pub request: &'a Request,
    pub chosen_resource: Option<&'a ResourceName>,
    pub site: Site<'a>,
    /// Empty for any type.
    pub alternatives: Vec<Alternative>,
}

impl<'a> Search<'a> {
    pub fn new(request: &'a Request, chosen_resource: Option<&'a ResourceName>, site: &Site<'a>) -> Self {
        let mut alternatives: Vec<_> =
            request.types.iter().flat_map(|wanted| site.policy.alternatives(wanted)).collect();
        // An alias for cards that are up promises no other nodes.
        for alternative in alternatives.iter_mut().filter(|one| one.declared && !one.is_pool) {
            alternative.declared = !site.catalog.has_type(&alternative.hardware);
        }
        Self { request, chosen_resource, site: *site, alternatives }
    }

    /// Whether the pool's GPUs are of the right kind, however few they are.
    pub fn fits(&self, pool: &Pool) -> bool {
        if pool.class().is_some() || self.chosen_resource.is_some_and(|chosen| *chosen != pool.resource) {
            return false;
        }
        let is_chosen = self.chosen_resource.is_some();
        if pool.share().is_some() && !is_chosen {
            return false;
        }
        // Whatever is under the resource that the container would have had without us is what its writer expects.
        let is_expected = is_chosen || pool.resource == self.site.settings.resource;
        if !self.request.is_selective() {
            return is_expected || !(pool.shared || pool.is_sliced());
        }
        let can_be_selected = !pool.selector.is_empty();
        let sharing_fits = pool.shared == self.request.wants_shared() || (is_chosen && self.request.shared.is_none());
        let slicing_fits = !pool.is_sliced() || is_expected || !self.alternatives.is_empty();
        // Kubelet may hand out any card of a pool, so every one must fit.
        let card_fits = |card| self.has_type(card) && self.request.is_satisfied_by(card);
        can_be_selected && sharing_fits && slicing_fits && pool.cards.iter().all(card_fits)
    }

    pub fn has_room(&self, pool: &Pool) -> bool {
        pool.count >= self.request.count.unwrap_or(1)
    }

    /// A type with a node selector means nodes and not cards, but a time-sliced GPU can be found only by its card.
    pub fn has_type(&self, card: &Card) -> bool {
        let goes_by_card = |one: &Alternative| one.node_selector.is_empty() || self.request.wants_shared();
        self.alternatives.is_empty()
            || self.alternatives.iter().any(|one| goes_by_card(one) && one.hardware.matches(card))
    }

    /// Whether nodes of the type are up, and the policy tells of no other nodes of it.
    pub fn type_is_up(&self) -> bool {
        !self.names_nodes() && self.site.catalog.cards().any(|card| self.has_type(card))
    }

    /// Whether a node that the policy names for the type is up, and has enough GPUs under this resource.
    pub fn named_node_is_up(&self, resource: &ResourceName, terms: &[Term]) -> bool {
        let serves = |HostOffer { host, offer }: &HostOffer| {
            offer.pool(resource).is_some_and(|pool| self.has_room(pool))
                && terms.iter().any(|term| term.selects(host.as_ref()))
        };
        self.names_nodes() && self.site.catalog.hosts().iter().any(serves)
    }

    /// Whether some alternative has a node selector.
    fn names_nodes(&self) -> bool {
        self.alternatives.iter().any(|one| !one.node_selector.is_empty())
    }

    /// Whether any GPU will do, and nodes of unknown size may come: none is up, or the site has pools that scale from
    /// zero, which is why it declares types.
    pub fn any_node_may_come(&self) -> bool {
        let may_wait = self.site.policy.when_no_node_fits != WhenNoNodeFits::Deny && !self.request.is_selective();
        may_wait && (self.site.catalog.offers().is_empty() || self.site.expects_nodes())
    }

    pub fn tolerations(&self) -> Vec<Toleration> {
        self.alternatives.iter().flat_map(|alternative| &alternative.tolerations).cloned().collect()
    }

    /// The alternatives whose nodes may come. A declaration promises no shared GPUs.
    pub fn declared(&self) -> impl Iterator<Item = &Alternative> {
        self.alternatives.iter().filter(|alternative| alternative.declared && !self.request.wants_shared())
    }

    pub fn declared_under(&self, resource: &ResourceName) -> impl Iterator<Item = &Alternative> {
        self.declared().filter(move |alternative| self.resource_of(alternative) == resource)
    }

    /// The name under which a node that meets the request would offer its GPUs, going by the site's other nodes.
    pub fn likely_resource(&self) -> ResourceName {
        let default = &self.site.settings.resource;
        let first = self.alternatives.first();
        let has_slices_apart = self.site.catalog.pools().any(|pool| pool.is_sliced() && pool.resource != *default);
        let name = match first.and_then(|one| one.hardware.profile.as_ref()) {
            Some(profile) if has_slices_apart => format!("nvidia.com/mig-{}", profile.spelling()),
            _ => first.map_or(default, |one| self.resource_of(one)).to_string(),
        };
        let name = if self.request.wants_shared() { format!("{name}.shared") } else { name };
        name.parse().unwrap_or_else(|_| default.clone())
    }

    /// The name under which a node of this type will offer its GPUs.
    pub fn resource_of<'s>(&'s self, alternative: &'s Alternative) -> &'s ResourceName {
        if let Some(declared) = &alternative.resource {
            return declared;
        }
        let hardware = &alternative.hardware;
        for named in &self.site.settings.gpu_resources {
            if named.types.iter().any(|listed| covers(listed, hardware)) {
                return &named.name;
            }
        }
        for pool in self.site.catalog.pools() {
            if pool.is_sliced() && pool.cards.iter().all(|card| hardware.matches(card)) {
                return &pool.resource;
            }
        }
        &self.site.settings.resource
    }
}

/// `a100` covers itself and `a100-80gb`.
fn covers(listed: &GpuType, hardware: &GpuType) -> bool {
    let is_same_model = listed.memory_gb.is_none() && listed.key() == hardware.spelling();
    listed.key() == hardware.key() || is_same_model || listed.covers(hardware)
}
