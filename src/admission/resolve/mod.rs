//! From one container's request to the resource name and the nodes that can meet it.

mod claims;
mod search;
mod share;
mod shortfall;
mod terms;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Toleration;

use super::claim::Choice;
use super::denial::Shortfall;
use super::request::Request;
use super::site::Site;
use crate::api::dra::Class;
use crate::api::pool::Pool;
use crate::gpu::{ResourceName, Share};
use crate::k8s::affinity::Term;
use search::Search;

#[derive(Clone, Debug)]
pub struct Resolution<'a> {
    pub resource: ResourceName,
    /// Empty where any node with the resource will do.
    pub terms: Vec<Term>,
    pub tolerations: Vec<Toleration>,
    /// What a claim selects its cards by.
    pub choice: Choice,
    /// The known pools of that resource that fit, however few GPUs they have.
    pub pools: Vec<&'a Pool>,
    /// Those that would do too, under another resource name.
    pub passed_over: Vec<&'a Pool>,
    /// Nodes that are not up yet may meet it, so the known pools prove nothing.
    pub is_open_ended: bool,
    /// The policy tells of nodes for it, so it is never denied.
    pub is_declared: bool,
    pub fit: Fit,
}

/// How the nodes that are up meet a request that is not denied.
#[derive(Clone, Debug)]
pub enum Fit {
    Now,
    /// None does, and the policy tells of nodes that may come.
    AfterScaleUp,
    /// Nodes of its type are up and fall short, and the policy tells of no others.
    TooSmall(Shortfall),
    /// None does, and the policy lets any request wait.
    Awaited(Shortfall),
}

impl<'a> Resolution<'a> {
    /// For a plain limit, which needs no translation.
    pub fn as_written(resource: &ResourceName, site: &Site<'a>) -> Self {
        Self {
            resource: resource.clone(),
            terms: Vec::new(),
            tolerations: Vec::new(),
            choice: Choice::default(),
            pools: site.catalog.pools().filter(|pool| pool.resource == *resource).collect(),
            passed_over: Vec::new(),
            is_open_ended: !site.catalog.has_resource(resource),
            is_declared: site.policy.declares_resource(resource),
            fit: Fit::Now,
        }
    }

    fn by_claim(found: claims::Found<'a>, search: &Search, fit: Fit) -> Self {
        Self {
            resource: found.class.resource(),
            terms: found.terms,
            tolerations: search.tolerations(),
            choice: found.choice,
            pools: found.pools,
            passed_over: Vec::new(),
            is_open_ended: !matches!(fit, Fit::Now),
            is_declared: false,
            fit,
        }
    }

    pub fn is_share(&self) -> bool {
        is_share(&self.resource)
    }
}

/// In either mode.
pub fn is_share(resource: &str) -> bool {
    Share::of_resource(resource).is_some() || Class::of_resource(resource) == Some(Class::Share)
}

fn needs_claim(request: &Request, site: &Site) -> bool {
    site.catalog.is_for_claims() || request.uuid.is_some()
}

/// Fails if no node that is up can meet the request, and none that the policy tells of.
/// With `chosen_resource`, only pools of that name are looked at. Without it, no share is.
pub fn resolve<'a>(
    request: &Request,
    chosen_resource: Option<&ResourceName>,
    site: &Site<'a>,
) -> Result<Resolution<'a>, Shortfall> {
    if needs_claim(request, site) {
        return resolve_claim(&Search::new(request, chosen_resource, site), site);
    }
    if let Some(share) = chosen_resource.and_then(|name| Share::of_resource(name))
        && request.is_selective()
    {
        let shortfall = || Shortfall::NotAsShare { request: request.clone().into(), resource: share.resource() };
        return resolve_share(request, share, site).ok_or_else(shortfall);
    }
    let search = Search::new(request, chosen_resource, site);
    let mut pools: Vec<_> = site.catalog.pools().filter(|pool| search.fits(pool)).collect();
    let Some(resource) = choose_resource(&search, &pools) else {
        return Err(shortfall::of(&search, &pools));
    };
    let has_room = pools.iter().any(|pool| search.has_room(pool));
    let too_small = (!has_room && search.type_is_up()).then(|| shortfall::of(&search, &pools));
    let mut passed_over: Vec<_> = pools.extract_if(.., |pool| pool.resource != *resource).collect();
    passed_over.retain(|pool| search.has_room(pool));
    let terms = terms::selecting(&search, resource, &pools);
    let fit = if has_room || search.named_node_is_up(resource, &terms) {
        Fit::Now
    } else {
        too_small.map_or(Fit::AfterScaleUp, Fit::TooSmall)
    };
    let is_declared = search.declared_under(resource).next().is_some();
    Ok(Resolution {
        resource: resource.clone(),
        terms,
        tolerations: search.tolerations(),
        choice: Choice::default(),
        is_open_ended: search.any_node_may_come() || is_declared,
        is_declared,
        pools,
        passed_over,
        fit,
    })
}

/// `None` if no node that is up has cards of the request's types in this class.
pub fn resolve_class<'a>(request: &Request, class: Class, site: &Site<'a>) -> Option<Resolution<'a>> {
    let search = Search::new(request, None, site);
    let found = claims::any_of(&search, class, &Vec::from_iter(site.catalog.pools()))?;
    Some(Resolution::by_claim(found, &search, Fit::Now))
}

/// No autoscaler adds a node for a claim where it has none to copy, so the policy's declared types promise nothing.
fn resolve_claim<'a>(search: &Search, site: &Site<'a>) -> Result<Resolution<'a>, Shortfall> {
    match claims::whole(search, &Vec::from_iter(site.catalog.pools())) {
        Ok(found) => Ok(Resolution::by_claim(found, search, Fit::Now)),
        Err(Shortfall::NoGpuNodes(_)) if search.any_node_may_come() => {
            Ok(Resolution::by_claim(claims::awaited(search), search, Fit::AfterScaleUp))
        }
        Err(shortfall) => Err(shortfall),
    }
}

/// `None` if no node that is up can meet the request with a share of this size. A claim has the size that it asks for.
pub fn resolve_share<'a>(request: &Request, share: Share, site: &Site<'a>) -> Option<Resolution<'a>> {
    if needs_claim(request, site) {
        let search = Search::new(request, None, site);
        let found = claims::share(&search, &Vec::from_iter(site.catalog.pools()))?;
        return Some(Resolution::by_claim(found, &search, Fit::Now));
    }
    let resource = share.resource();
    let search = Search::new(request, Some(&resource), site);
    let found = share::find(&search, share, site.catalog.pools().filter(|pool| pool.resource == resource))?;
    Some(Resolution {
        terms: found.terms,
        tolerations: search.tolerations(),
        choice: Choice::default(),
        pools: found.pools,
        passed_over: Vec::new(),
        is_open_ended: false,
        is_declared: false,
        fit: Fit::Now,
        resource,
    })
}

/// For a request that `resolve` cannot meet, and that is to wait for a node which does.
pub fn awaited<'a>(
    request: &Request,
    chosen_resource: Option<&ResourceName>,
    shortfall: Shortfall,
    site: &Site<'a>,
) -> Resolution<'a> {
    let search = Search::new(request, chosen_resource, site);
    // A claim is never time-sliced, and never for a resource of the site's own.
    if needs_claim(request, site) && chosen_resource.is_none() && (!request.wants_shared() || request.uuid.is_some()) {
        return Resolution::by_claim(claims::awaited(&search), &search, Fit::Awaited(shortfall));
    }
    let mut pools: Vec<_> = site.catalog.pools().filter(|pool| search.fits(pool)).collect();
    let of_small_pool = pools.iter().map(|pool| &pool.resource).min_by_key(|name| **name != site.settings.resource);
    let resource = chosen_resource.or(of_small_pool).cloned().unwrap_or_else(|| search.likely_resource());
    pools.retain(|pool| pool.resource == resource);
    Resolution {
        terms: terms::awaiting(&search, &resource, &pools),
        tolerations: search.tolerations(),
        choice: Choice::default(),
        is_open_ended: true,
        is_declared: false,
        fit: Fit::Awaited(shortfall),
        resource,
        pools,
        passed_over: Vec::new(),
    }
}

/// A container can name only one resource: the default where that fits, and else the one with the most GPUs.
fn choose_resource<'a>(search: &'a Search, fitting: &[&'a Pool]) -> Option<&'a ResourceName> {
    let default = &search.site.settings.resource;
    let roomy = fitting.iter().filter(|pool| search.has_room(pool));
    let mut candidates: BTreeSet<_> = roomy.map(|pool| &pool.resource).collect();
    candidates.extend(search.declared().map(|alternative| search.resource_of(alternative)));
    if candidates.contains(default) {
        return Some(default);
    }
    if candidates.is_empty() && search.any_node_may_come() {
        return Some(search.chosen_resource.unwrap_or(default));
    }
    if candidates.len() < 2 {
        return candidates.pop_first();
    }
    candidates.into_iter().min_by_key(|resource| Reverse(gpus_under(resource, fitting, search)))
}

/// In the whole cluster, of the fitting pools that have room.
fn gpus_under(resource: &ResourceName, fitting: &[&Pool], search: &Search) -> u64 {
    let pools = search.site.catalog.hosts().iter().filter_map(|node| node.offer.pool(resource));
    pools.filter(|pool| search.has_room(pool) && fitting.contains(pool)).map(|pool| u64::from(pool.count)).sum()
}
