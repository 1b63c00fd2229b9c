//! Whether a pod that no node can run is denied, or admitted with a warning.

use super::grants::Grants;
use crate::admission::denial::Denial;
use crate::admission::engines::is_task;
use crate::admission::fit::Needs;
use crate::admission::intent::Intent;
use crate::admission::misfit::Misfit;
use crate::admission::policy::WhenNoNodeFits;
use crate::admission::resolve::Fit;
use crate::admission::site::Site;
use crate::admission::warning::{Warning, Warnings};

/// HAMi's scheduler counts these itself, and no node lists them.
const SCHEDULERS_OWN_RESOURCES: [&str; 3] =
    ["nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"];

/// The warnings that say why the pod will wait. There are none if some node could run it.
pub fn judge(intent: &Intent, grants: &Grants, needs: &Needs, site: &Site) -> Result<Warnings, Denial> {
    let mut warnings = Warnings::default();
    for grant in &grants.each {
        match &grant.resolution.fit {
            Fit::Now => {}
            Fit::AfterScaleUp | Fit::TooSmall(_) => warnings.add(Warning::WaitsForNode(grant.ask.request.clone())),
            Fit::Awaited(shortfall) => warnings.add(Warning::NoNodeFits(shortfall.to_string())),
        }
    }
    if !warnings.is_empty() {
        return Ok(warnings);
    }
    if let Err(denial) = grants.check_together(site) {
        if site.policy.when_no_node_fits != WhenNoNodeFits::Wait {
            return Err(denial);
        }
        warnings.add(Warning::NoNodeFits(denial.to_string()));
    } else if let Some(misfit) = needs.misfit(site.catalog) {
        if is_denied(&misfit, intent, grants, needs, site) {
            return Err(misfit.into());
        }
        warnings.add(Warning::NoNodeFits(misfit.to_string()));
    }
    Ok(warnings)
}

fn is_denied(misfit: &Misfit, intent: &Intent, grants: &Grants, needs: &Needs, site: &Site) -> bool {
    let plugin_may_return = needs.resources().any(|resource| site.catalog.may_return(resource));
    if misfit.may_pass() || plugin_may_return || is_for_declared_pool(intent, grants, site) {
        return false;
    }
    match site.policy.when_no_node_fits {
        WhenNoNodeFits::Deny => true,
        WhenNoNodeFits::Wait => false,
        WhenNoNodeFits::Auto => {
            let is_typed = grants.each.iter().any(|grant| !grant.ask.is_plain());
            (is_typed || is_task(intent.pod)) && site.has_all_its_nodes() && !has_own_scheduler(intent, needs)
        }
    }
}

fn is_for_declared_pool(intent: &Intent, grants: &Grants, site: &Site) -> bool {
    site.policy.declares_nodes(&intent.pod.spec.node_selector)
        || grants.each.iter().any(|grant| grant.resolution.is_declared)
}

/// Such a scheduler may know of resources and nodes that we do not.
fn has_own_scheduler(intent: &Intent, needs: &Needs) -> bool {
    !intent.pod.spec.has_stock_scheduler()
        || SCHEDULERS_OWN_RESOURCES.iter().any(|resource| needs.foreign.contains(resource))
}
