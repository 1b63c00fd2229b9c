//! Which resource and which nodes each container gets, and whether one node can serve them all.

use std::collections::BTreeSet;

use super::allowed;
use super::rules::apply_rules;
use crate::admission::catalog::NodeOffer;
use crate::admission::claim::{Claim, Wanted};
use crate::admission::denial::{ContainerRequest, Denial};
use crate::admission::fit::{Holding, Needs, foreign_gpus};
use crate::admission::intent::{Ask, Intent};
use crate::admission::misfit::Misfit;
use crate::admission::placement::{MAX_TERMS, Placement};
use crate::admission::policy::{MatchedRules, WhenNoNodeFits};
use crate::admission::resolve::{Fit, Resolution, awaited, resolve};
use crate::admission::site::Site;
use crate::admission::template::PodSpec;
use crate::admission::warning::{Warning, Warnings};
use crate::api::dra::{Class, is_claimed};
use crate::api::pool::Pool;
use crate::gpu::DEFAULT_RESOURCE;
use crate::k8s::demand::Demand;
use crate::k8s::taints::toleration_of;

/// One container's request, and how it is met.
pub struct Grant<'a> {
    pub ask: Ask,
    /// Its terms and tolerations have moved to the pod's placement, so that memory does not grow with each container.
    pub resolution: Resolution<'a>,
}

#[derive(Default)]
pub struct Grants<'a> {
    /// One for each container that asks, in the pod's order.
    pub each: Vec<Grant<'a>>,
    /// The nodes that suit every container.
    pub placement: Placement,
}

impl Grant<'_> {
    pub fn warn(&self, warnings: &mut Warnings) {
        let Self { ask, resolution } = self;
        let each_pool =
            |is_such: fn(&&Pool) -> bool| !resolution.pools.is_empty() && resolution.pools.iter().all(is_such);
        if ask.count() > 1 && each_pool(|pool| pool.is_sliced()) {
            warnings.add(Warning::SeveralSlices { container: ask.container.clone(), count: ask.count() });
        }
        let is_time_sliced = ask.request.wants_shared() || each_pool(|pool| pool.is_time_sliced());
        if is_time_sliced && ask.count() > 1 {
            warnings.add(Warning::SeveralReplicas { container: ask.container.clone(), count: ask.count() });
        }
        if is_time_sliced && let Some(memory) = ask.request.memory {
            warnings.add(Warning::MemoryNotBooked(memory));
        }
        // Whoever wrote a resource name has chosen it.
        let is_open = ask.annotation.is_some() || !ask.request.types.is_empty();
        if is_open && !resolution.passed_over.is_empty() {
            let cards = resolution.passed_over.iter().flat_map(|pool| &pool.cards);
            warnings.add(Warning::OtherResourceDropped {
                request: ask.request.clone(),
                resource: resolution.resource.clone(),
                types: cards.map(|card| card.type_name().unwrap_or_else(|| "other".into())).collect(),
            });
        }
    }
}

pub fn grant_of<'a>(ask: &Ask, intent: &Intent, site: &Site<'a>) -> Result<Grant<'a>, Denial> {
    let ask = match intent.rules.allowed_types {
        Some(allowed) if ask.request.types.is_empty() => {
            let (ask, resolution) = allowed::resolve_any(ask, allowed, intent, site)?;
            return Ok(Grant { ask, resolution });
        }
        Some(allowed) => allowed::narrowed(ask, allowed, site)?,
        None => ask.clone(),
    };
    Ok(Grant { resolution: resolution_of(&ask, site)?, ask })
}

fn resolution_of<'a>(ask: &Ask, site: &Site<'a>) -> Result<Resolution<'a>, Denial> {
    if let Some(resource) = &ask.own_resource
        && ask.is_plain()
        && ask.request.types.is_empty()
    {
        return Ok(Resolution::as_written(resource, site));
    }
    let chosen_resource = ask.chosen_resource(&site.settings.resource);
    match resolve(&ask.request, chosen_resource, site) {
        Err(shortfall) if site.policy.when_no_node_fits == WhenNoNodeFits::Wait => {
            Ok(awaited(&ask.request, chosen_resource, shortfall, site))
        }
        resolved => Ok(resolved?),
    }
}

impl<'a> Grants<'a> {
    pub fn add(&mut self, Grant { ask, mut resolution }: Grant<'a>) -> Result<(), Denial> {
        let terms = std::mem::take(&mut resolution.terms);
        if terms.len() > MAX_TERMS {
            return Err(Denial::TooManyTerms);
        }
        self.placement.require(&terms);
        if self.placement.terms.len() > MAX_TERMS {
            return Err(Denial::TooManyTerms);
        }
        for toleration in std::mem::take(&mut resolution.tolerations) {
            self.placement.tolerate(&toleration);
        }
        self.each.push(Grant { ask, resolution });
        Ok(())
    }

    /// Of a pod with this spec, before the placement is added.
    pub fn needs<'s>(&self, spec: &'s PodSpec) -> Needs<'s> {
        let mut holdings = Vec::new();
        for Grant { ask, resolution } in &self.each {
            holdings.push(Holding { role: ask.role, resource: &resolution.resource, count: ask.count() });
        }
        Needs::new(spec, &holdings).with_claim(self.claim())
    }

    /// `None` if the GPUs come by limits.
    pub fn claim(&self) -> Option<Claim> {
        let wanted = self.each.iter().filter_map(|Grant { ask, resolution }| {
            let class = Class::of_resource(&resolution.resource)?;
            Some((
                ask.container.as_str(),
                ask.role,
                Wanted { class, count: ask.count(), choice: resolution.choice.clone() },
            ))
        });
        Claim::new(wanted.collect())
    }

    /// Whether a node that is up could run the pod. A taint counts against that, since other GPUs may be free of it.
    pub fn can_run(&self, intent: &Intent, site: &Site) -> bool {
        matches!(self.misfit(intent, site), None | Some(Misfit::Away { .. }))
    }

    /// With all that the site's rules and the webhook will add to the pod.
    pub fn misfit(&self, intent: &Intent, site: &Site) -> Option<Misfit> {
        let mut placement = self.placement.clone();
        apply_rules(intent, &mut placement);
        self.tolerate_gpu_taints(&mut placement);
        self.needs(&intent.spec()).placed(&placement).misfit(site.catalog)
    }

    /// Sites taint GPU nodes with the name of their resource, or with NVIDIA's whatever the resource is.
    pub fn tolerate_gpu_taints(&self, placement: &mut Placement) {
        let mut keys = BTreeSet::new();
        for grant in &self.each {
            keys.extend(Some(grant.resolution.resource.as_str()).filter(|resource| !is_claimed(resource)));
            keys.insert(DEFAULT_RESOURCE);
        }
        for key in keys {
            placement.tolerate(&toleration_of(key));
        }
    }

    /// Denies types that no one node has.
    pub fn check_together(&self, site: &Site) -> Result<(), Denial> {
        let grants = &self.each;
        let is_as_written = grants.iter().all(|grant| grant.ask.is_plain() && grant.ask.request.types.is_empty());
        let is_open_ended = grants.iter().any(|grant| grant.resolution.is_open_ended);
        if grants.len() < 2 || is_as_written || is_open_ended {
            return Ok(());
        }
        if site.catalog.offers().iter().any(|offer| serves_all(offer, grants)) {
            return Ok(());
        }
        let request_of = |grant: &Grant| ContainerRequest {
            container: grant.ask.container.clone(),
            request: grant.ask.request.clone(),
        };
        Err(Denial::NotTogether(grants.iter().map(request_of).collect()))
    }

    /// What would keep the pod off every node for good, with the node selector of the site's rules too.
    pub fn misfit_under_rules(&self, intent: &Intent, site: &Site) -> Option<Misfit> {
        let spec = &intent.pod.spec;
        let has_selection = !spec.node_selector.is_empty() || !spec.required_terms().is_empty();
        // The rules may well be for a pool that has no node up.
        let may_come = !has_selection && !site.has_all_its_nodes();
        if may_come || self.each.iter().any(|grant| !matches!(grant.resolution.fit, Fit::Now)) {
            return None;
        }
        let mut placement = self.placement.clone();
        apply_rules(intent, &mut placement);
        let mut needs = self.needs(spec).placed(&placement);
        needs.foreign = foreign_gpus(intent.pod, site);
        needs.misfit(site.catalog).filter(|misfit| !misfit.may_pass())
    }
}

/// The most GPUs that these containers hold at one time.
pub fn held_at_once<'a>(asks: impl Iterator<Item = &'a Ask>) -> u64 {
    let mut demand = Demand::default();
    for ask in asks {
        demand.add(ask.role, ask.count().into());
    }
    demand.peak() as u64
}

pub fn check_max_count(total: u64, rules: &MatchedRules) -> Result<(), Denial> {
    match rules.max_count {
        Some(max) if total > max.value.into() => {
            Err(Denial::OverMaxCount { total, allowed: max.value, rule: max.rule })
        }
        _ => Ok(()),
    }
}

fn serves_all(offer: &NodeOffer, grants: &[Grant]) -> bool {
    let each_has_a_pool =
        grants.iter().all(|grant| offer.pools.iter().any(|pool| grant.resolution.pools.contains(&pool)));
    let each_pool_has_room = offer.pools.iter().all(|pool| {
        let takers = grants.iter().filter(|grant| grant.resolution.resource == pool.resource);
        held_at_once(takers.map(|grant| &grant.ask)) <= pool.count.into()
    });
    each_has_a_pool && each_pool_has_room
}
