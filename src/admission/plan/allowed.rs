//! Holding a request to the types that the site's policy allows.

use crate::admission::claim::{Wanted, WantedByContainer};
use crate::admission::denial::{Denial, NotAllowed};
use crate::admission::engines::is_task;
use crate::admission::fit::Needs;
use crate::admission::intent::{Ask, Intent};
use crate::admission::placement::Placement;
use crate::admission::policy::{FromRule, WhenNoNodeFits};
use crate::admission::request::Request;
use crate::admission::resolve::{Resolution, awaited, resolve, resolve_class};
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::api::dra::is_claimed;
use crate::gpu::{GpuType, ResourceName};

pub type Allowed<'a> = FromRule<&'a [GpuType]>;

/// The same ask, for those of its types that are allowed. It is denied if there are none.
pub fn narrowed(ask: &Ask, allowed: Allowed, site: &Site) -> Result<Ask, Denial> {
    let types: Vec<_> = ask.request.types.iter().flat_map(|wanted| allowed_part(wanted, allowed.value, site)).collect();
    if types.is_empty() {
        return Err(refusal(ask.request.type_names(), allowed).into());
    }
    Ok(Ask { request: Request { types, ..ask.request.clone() }, ..ask.clone() })
}

/// As `narrowed`, where naming no type means each that is allowed.
pub fn within(ask: &Ask, allowed: Allowed, site: &Site) -> Result<Ask, Denial> {
    if ask.request.types.is_empty() { Ok(for_all(ask, allowed)) } else { narrowed(ask, allowed, site) }
}

fn for_all(ask: &Ask, allowed: Allowed) -> Ask {
    let request = Request { types: allowed.value.to_vec(), ..ask.request.clone() };
    Ask { request, type_source: Source::Allowed(allowed.rule), ..ask.clone() }
}

/// For an ask that names no type, and so means any that is allowed.
pub fn resolve_any<'a>(
    ask: &Ask,
    allowed: Allowed,
    intent: &Intent,
    site: &Site<'a>,
) -> Result<(Ask, Resolution<'a>), Denial> {
    let typed = for_all(ask, allowed);
    let request = &typed.request;
    let default = &site.settings.resource;
    let chosen = ask.chosen_resource(default);
    if let Some(resource) = chosen
        && allowed_nodes(resource, allowed, site).is_none()
    {
        return Err(refusal(resource.to_string(), allowed).into());
    }
    // A bare count takes whatever the default resource holds, such as time-sliced GPUs.
    let expected = chosen.or((!ask.request.is_selective()).then_some(default));
    let resolution = match resolve(request, expected, site).or_else(|_| resolve(request, chosen, site)) {
        Ok(resolution) => resolution,
        Err(shortfall) if may_wait(ask, intent, site) => awaited(request, chosen, shortfall, site),
        Err(shortfall) => return Err(Denial::NoAllowedNodeFits { rule: allowed.rule, shortfall: shortfall.into() }),
    };
    Ok((typed, resolution))
}

/// What keeps a pod whose resources are settled on the allowed types. It is empty if the pod can reach no other.
pub fn confinement(needs: &Needs, allowed: Allowed, site: &Site) -> Result<Placement, NotAllowed> {
    let mut placement = Placement::default();
    for name in needs.counts.keys().filter(|name| !is_claimed(name)) {
        let resolution = name.parse().ok().and_then(|resource| allowed_nodes(&resource, allowed, site));
        let terms = resolution.ok_or_else(|| refusal(name.clone(), allowed))?.terms;
        let mut others = site.catalog.hosts().iter().filter(|node| !terms.iter().any(|term| term.selects(&*node.host)));
        if !site.has_all_its_nodes() || !needs.can_be_judged(site.catalog) || others.any(|node| needs.could_use(node)) {
            placement.require(&terms);
        }
    }
    Ok(placement)
}

/// Keeps a claim that is settled to the allowed cards. Returns what else its pod needs for that.
pub fn confine_claim(claimed: &mut WantedByContainer, allowed: Allowed, site: &Site) -> Result<Placement, NotAllowed> {
    let request = Request { types: allowed.value.to_vec(), ..Request::default() };
    let names_nodes =
        allowed.value.iter().flat_map(|one| site.policy.alternatives(one)).any(|one| !one.node_selector.is_empty());
    let mut placement = Placement::default();
    for Wanted { class, choice, .. } in claimed.values_mut() {
        let refused = || refusal(class.resource().to_string(), allowed);
        let Some(widest) = resolve_class(&request, *class, site) else {
            // Its nodes may be away. It can wait for them if it names its cards and no other is within its reach.
            let mut cards =
                site.catalog.pools().filter(|pool| pool.class() == Some(*class)).flat_map(|pool| &pool.cards);
            if choice.models.is_empty() || cards.any(|card| choice.takes(card)) {
                return Err(refused());
            }
            continue;
        };
        let is_allowed = match choice.uuid.as_ref() {
            Some(uuid) => site.catalog.find_gpu(uuid).is_some_and(|(_, _, card)| widest.choice.takes(card)),
            None => choice.narrow_to(&widest.choice),
        };
        if !is_allowed {
            return Err(refused());
        }
        if names_nodes {
            placement.require(&widest.terms);
        }
    }
    Ok(placement)
}

/// `None` if no allowed type is offered under this name.
fn allowed_nodes<'a>(resource: &ResourceName, allowed: Allowed, site: &Site<'a>) -> Option<Resolution<'a>> {
    let request = Request { types: allowed.value.to_vec(), ..Request::default() };
    resolve(&request, Some(resource), site).ok().filter(|resolution| resolution.resource == *resource)
}

/// As `whenNoNodeFits` has it for the ask before it was narrowed.
fn may_wait(ask: &Ask, intent: &Intent, site: &Site) -> bool {
    match site.policy.when_no_node_fits {
        WhenNoNodeFits::Wait => true,
        WhenNoNodeFits::Deny => false,
        WhenNoNodeFits::Auto => ask.is_plain() && !(is_task(intent.pod) && site.has_all_its_nodes()),
    }
}

/// Names decide where they can, since they hold for nodes that are yet to come too.
fn allowed_part(wanted: &GpuType, allowed: &[GpuType], site: &Site) -> Vec<GpuType> {
    if is_named_by(wanted, allowed, site) {
        return vec![wanted.clone()];
    }
    let within_wanted = |one: &&GpuType| is_named_by(one, std::slice::from_ref(wanted), site);
    let narrower: Vec<_> = allowed.iter().filter(within_wanted).cloned().collect();
    if narrower.is_empty() && has_only_allowed_cards(wanted, allowed, site) {
        return vec![wanted.clone()];
    }
    narrower
}

/// Whether each product that `inner` can mean is of one of these types.
fn is_named_by(inner: &GpuType, outer: &[GpuType], site: &Site) -> bool {
    let outer = hardware_of(outer, site);
    let is_named = |inner: &GpuType| outer.iter().any(|one| one.key() == inner.key() || one.covers(inner));
    hardware_of(std::slice::from_ref(inner), site).iter().all(is_named)
}

/// For cards that the table of products lacks.
fn has_only_allowed_cards(wanted: &GpuType, allowed: &[GpuType], site: &Site) -> bool {
    let allowed = hardware_of(allowed, site);
    let mut cards = site.catalog.cards().filter(|card| wanted.matches(card));
    !site.policy.declares(wanted)
        && site.catalog.has_type(wanted)
        && cards.all(|card| allowed.iter().any(|one| one.matches(card)))
}

/// With aliases followed.
fn hardware_of(types: &[GpuType], site: &Site) -> Vec<GpuType> {
    types.iter().flat_map(|one| site.policy.alternatives(one)).map(|alternative| alternative.hardware).collect()
}

fn refusal(wanted: String, allowed: Allowed) -> NotAllowed {
    NotAllowed { wanted, allowed: allowed.value.iter().map(GpuType::to_string).collect(), rule: allowed.rule }
}
