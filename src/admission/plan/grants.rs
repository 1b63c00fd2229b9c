//! Which resource and which nodes each container gets, and whether one node can serve them all.

use std::collections::BTreeSet;

use crate::admission::catalog::NodeOffer;
use crate::admission::denial::{ContainerRequest, Denial};
use crate::admission::intent::{Ask, Intent};
use crate::admission::placement::{MAX_TERMS, Placement};
use crate::admission::resolve::{Fit, Resolution, resolve};
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::admission::template::PodSpec;
use crate::admission::warning::{Warning, Warnings};
use crate::gpu::GpuType;
use crate::k8s::demand::Demand;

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

/// Denies what the policy forbids or no node could serve.
pub fn grants<'a>(intent: &Intent, site: &Site<'a>, warnings: &mut Warnings) -> Result<Grants<'a>, Denial> {
    check_max_count(intent)?;
    let mut grants = Grants::default();
    for ask in intent.asks() {
        grants.add(ask.clone(), resolution_of(ask, site)?)?;
    }
    check_together(&grants.each, site)?;

    // A default never makes a pod fail: where it cannot be met, the pod goes without.
    if let Some(default) = intent.rules.default_type
        && !default.value.is_empty()
        && !intent.pod.spec.selects_nodes()
    {
        match with_default_type(intent, default.value, default.rule, site) {
            Ok(typed) => grants = typed,
            Err(denial) => warnings.add(Warning::DefaultTypeSkipped(denial)),
        }
    }
    for grant in &grants.each {
        if !matches!(grant.resolution.fit, Fit::Now) {
            warnings.add(Warning::WaitsForNode(grant.ask.request.clone()));
        }
    }
    if let Some(warning) = misfit(&grants.each, &intent.pod.spec, site) {
        warnings.add(warning);
    }
    Ok(grants)
}

/// A warning if the nodes that the pod names cannot serve it. It is no denial, since such a node may be starting.
fn misfit(grants: &[Grant], spec: &PodSpec, site: &Site) -> Option<Warning> {
    let is_bound = !spec.node_name.is_empty();
    // A plain limit with a selector is the usual way to wait for a pool that scales from zero.
    let needs_check = |grant: &&Grant| {
        is_bound
            || (!spec.node_selector.is_empty() && !grant.ask.is_plain() && matches!(grant.resolution.fit, Fit::Now))
    };
    let mut to_check = grants.iter().filter(needs_check).peekable();
    to_check.peek()?;
    let offers: BTreeSet<_> = site.catalog.offers_selected_by(spec).collect();
    let unmet = to_check.find(|grant| !offers.iter().any(|offer| serves(offer, grant)))?;
    let request = unmet.ask.request.clone();
    Some(if is_bound {
        Warning::NamedNodeFallsShort { node: spec.node_name.clone(), request }
    } else {
        Warning::SelectedNodesFallShort(request)
    })
}

fn serves(offer: &NodeOffer, Grant { ask, resolution }: &Grant) -> bool {
    let Some(pool) = offer.pool(&resolution.resource) else {
        return false;
    };
    pool.count >= ask.count() && (resolution.names_nodes || resolution.pools.contains(&pool))
}

fn resolution_of<'a>(ask: &Ask, site: &Site<'a>) -> Result<Resolution<'a>, Denial> {
    match &ask.own_resource {
        Some(resource) if ask.is_plain() => Ok(Resolution::as_written(resource, site)),
        _ => Ok(resolve(&ask.request, ask.chosen_resource(&site.settings.resource), site)?),
    }
}

impl<'a> Grants<'a> {
    fn add(&mut self, ask: Ask, mut resolution: Resolution<'a>) -> Result<(), Denial> {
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
}

/// The most GPUs that these containers hold at one time.
fn held_at_once<'a>(asks: impl Iterator<Item = &'a Ask>) -> u64 {
    let mut demand = Demand::default();
    for ask in asks {
        demand.add(ask.role, ask.count().into());
    }
    demand.peak() as u64
}

fn check_max_count(intent: &Intent) -> Result<(), Denial> {
    let total = held_at_once(intent.asks());
    match intent.rules.max_count {
        Some(max) if total > max.value.into() => {
            Err(Denial::OverMaxCount { total, allowed: max.value, rule: max.rule })
        }
        _ => Ok(()),
    }
}

fn check_together(grants: &[Grant], site: &Site) -> Result<(), Denial> {
    let is_as_written = grants.iter().all(|grant| grant.ask.is_plain() && grant.ask.request.types.is_empty());
    let is_open_ended = grants.iter().any(|grant| grant.resolution.is_open_ended);
    if grants.len() < 2 || is_as_written || is_open_ended {
        return Ok(());
    }
    if site.catalog.offers().iter().any(|offer| serves_all(offer, grants)) {
        return Ok(());
    }
    let request_of =
        |grant: &Grant| ContainerRequest { container: grant.ask.container.clone(), request: grant.ask.request.clone() };
    Err(Denial::NotTogether(grants.iter().map(request_of).collect()))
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

/// The grants, with these types for each container that chose no type and no resource.
fn with_default_type<'a>(
    intent: &Intent,
    types: &[GpuType],
    rule: usize,
    site: &Site<'a>,
) -> Result<Grants<'a>, Denial> {
    let mut typed = Grants::default();
    for ask in intent.asks() {
        let mut ask = ask.clone();
        if !ask.request.types.is_empty() || ask.chosen_resource(&site.settings.resource).is_some() {
            let resolution = resolution_of(&ask, site)?;
            typed.add(ask, resolution)?;
            continue;
        }
        ask.request.types = types.to_vec();
        ask.type_source = Source::Policy(rule);
        let resolution = resolve(&ask.request, None, site)?;
        if let Fit::TooSmall(shortfall) = resolution.fit {
            return Err(shortfall.into());
        }
        typed.add(ask, resolution)?;
    }
    check_together(&typed.each, site)?;
    Ok(typed)
}
