//! Choosing among the ways to meet a pod's requests: with the site's defaults, or without.

use super::allowed;
use super::grants::{Grant, Grants, check_max_count, grant_of, held_at_once};
use crate::admission::denial::Denial;
use crate::admission::intent::Intent;
use crate::admission::resolve::{Fit, resolve};
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::admission::warning::{Warning, Warnings};
use crate::gpu::GpuType;

/// Denies what the policy forbids, and a request that no node could meet. The pod as a whole is judged later.
pub fn grants<'a>(intent: &Intent, site: &Site<'a>, warnings: &mut Warnings) -> Result<Grants<'a>, Denial> {
    check_max_count(held_at_once(intent.asks()), &intent.rules)?;
    let mut grants = Grants::default();
    for ask in intent.asks() {
        grants.add(grant_of(ask, intent, site)?)?;
    }

    // A default never makes a pod fail: where it cannot be met, the pod goes without.
    if let Some(default) = intent.rules.default_type
        && !default.value.is_empty()
        && !intent.pod.spec.selects_nodes()
    {
        match with_default_type(intent, default.value, default.rule, site) {
            Ok(typed) => match typed.misfit_under_rules(intent, site) {
                Some(misfit) => warnings.add(Warning::DefaultTypeSkipped(misfit.to_string())),
                None => grants = typed,
            },
            Err(denial) => warnings.add(Warning::DefaultTypeSkipped(denial.to_string())),
        }
    }
    for grant in &grants.each {
        grant.warn(warnings);
    }
    Ok(grants)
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
            typed.add(grant_of(&ask, intent, site)?)?;
            continue;
        }
        ask.request.types = types.to_vec();
        ask.type_source = Source::Policy(rule);
        if let Some(allowed) = intent.rules.allowed_types {
            ask = allowed::narrowed(&ask, allowed, site)?;
        }
        let resolution = resolve(&ask.request, None, site)?;
        if let Fit::TooSmall(shortfall) = resolution.fit {
            return Err(shortfall.into());
        }
        typed.add(Grant { ask, resolution })?;
    }
    typed.check_together(site)?;
    Ok(typed)
}
