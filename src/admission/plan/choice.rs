//! Choosing among the ways to meet a pod's requests: with shares or whole GPUs, and with the site's default type or
//! without.

use super::allowed;
use super::grants::{Grant, Grants, check_max_count, grant_of, held_at_once};
use super::shares::Shares;
use crate::admission::denial::Denial;
use crate::admission::intent::{Ask, Intent};
use crate::admission::policy::FromRule;
use crate::admission::resolve::{Fit, resolve};
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::admission::warning::{Warning, Warnings};
use crate::gpu::GpuType;

type DefaultType<'a> = FromRule<&'a [GpuType]>;

/// Denies what the policy forbids, and a request that no node could meet. The pod as a whole is judged later.
pub fn grants<'a>(intent: &Intent, site: &Site<'a>, warnings: &mut Warnings) -> Result<Grants<'a>, Denial> {
    check_max_count(held_at_once(intent.asks()), &intent.rules)?;
    let grants = match Shares::wanted_by(intent, site) {
        Some(shares) => {
            let mut grants = preferring_shares(&shares, intent, site, warnings)?;
            shares.note_unmet_default(&mut grants);
            grants
        }
        None => as_named(intent, site, warnings)?,
    };
    for grant in &grants.each {
        grant.warn(warnings);
    }
    Ok(grants)
}

fn preferring_shares<'a>(
    shares: &Shares<'_, 'a>,
    intent: &Intent,
    site: &Site<'a>,
    warnings: &mut Warnings,
) -> Result<Grants<'a>, Denial> {
    let asks: Vec<_> = intent.asks().cloned().collect();
    if let Some(default) = default_type(intent) {
        let typed: Vec<_> = asks.iter().map(|ask| typed(ask, default, site).unwrap_or_else(|| ask.clone())).collect();
        if let Some(grants) = shares.that_run(&typed) {
            return Ok(grants);
        }
        // Of two defaults that cannot both hold, that of the later rule does. A share that was asked for always does.
        let type_wins = asks.iter().all(|ask| ask.request.share.is_none())
            && intent.rules.default_share.is_some_and(|share| share.rule <= default.rule);
        if type_wins && let Ok(grants) = with_default_type(intent, default, site) {
            return Ok(grants);
        }
    }
    if let Some(grants) = shares.that_run(&asks) {
        return Ok(grants);
    }
    as_named(intent, site, warnings).or_else(|denial| shares.anywhere(&asks).ok_or(denial))
}

/// With no share but one that a container's own resources name.
fn as_named<'a>(intent: &Intent, site: &Site<'a>, warnings: &mut Warnings) -> Result<Grants<'a>, Denial> {
    let mut grants = Grants::default();
    for ask in intent.asks() {
        grants.add(grant_of(ask, intent, site)?)?;
    }

    // A default never makes a pod fail: where it cannot be met, the pod goes without.
    if let Some(default) = default_type(intent) {
        match with_default_type(intent, default, site) {
            Ok(typed) => grants = typed,
            Err(cause) => warnings.add(Warning::DefaultTypeSkipped(cause)),
        }
    }
    Ok(grants)
}

fn default_type<'a>(intent: &Intent<'a>) -> Option<DefaultType<'a>> {
    intent.rules.default_type.filter(|default| !default.value.is_empty() && !intent.pod.spec.selects_nodes())
}

/// `None` if the container chose a type or a resource, or asks for a share, which no slice has.
fn typed(ask: &Ask, default: DefaultType, site: &Site) -> Option<Ask> {
    if !ask.request.types.is_empty()
        || ask.request.uuid.is_some()
        || ask.chosen_resource(&site.settings.resource).is_some()
    {
        return None;
    }
    let mut ask = ask.clone();
    ask.request.types = default.value.to_vec();
    ask.type_source = Source::Policy(default.rule);
    (ask.request.share.is_none() || !ask.request.names_a_slice()).then_some(ask)
}

/// An error says why the pod could not run with it.
fn with_default_type<'a>(intent: &Intent, default: DefaultType, site: &Site<'a>) -> Result<Grants<'a>, String> {
    let grants = typed_grants(intent, default, site).map_err(|denial| denial.to_string())?;
    match grants.misfit_under_rules(intent, site) {
        Some(misfit) => Err(misfit.to_string()),
        None => Ok(grants),
    }
}

fn typed_grants<'a>(intent: &Intent, default: DefaultType, site: &Site<'a>) -> Result<Grants<'a>, Denial> {
    let mut grants = Grants::default();
    for ask in intent.asks() {
        let Some(mut ask) = typed(ask, default, site) else {
            grants.add(grant_of(ask, intent, site)?)?;
            continue;
        };
        if let Some(allowed) = intent.rules.allowed_types {
            ask = allowed::narrowed(&ask, allowed, site)?;
        }
        let resolution = resolve(&ask.request, None, site)?;
        if let Fit::TooSmall(shortfall) = resolution.fit {
            return Err(shortfall.into());
        }
        grants.add(Grant { ask, resolution })?;
    }
    grants.check_together(site)?;
    Ok(grants)
}
