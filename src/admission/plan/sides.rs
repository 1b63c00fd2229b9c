//! Whether a pod's GPUs come by limits or by a claim. A node serves only one of the two, so admission must choose.

use super::choice;
use super::grants::{Grants, check_max_count};
use crate::admission::denial::{Denial, Shortfall};
use crate::admission::intent::Intent;
use crate::admission::queueing::is_charged;
use crate::admission::resolve::Fit;
use crate::admission::site::Site;
use crate::admission::warning::Warnings;
use crate::api::dra::is_claimed;
use crate::api::keys::{NODE_LABEL, RESOLVED};

/// The pod's requests, as they are put to the nodes of one mode.
struct Attempt<'i, 'a> {
    intent: Intent<'i>,
    side: Site<'a>,
    grants: Result<Grants<'a>, Denial>,
    warnings: Warnings,
}

/// How well an attempt has gone. An earlier field counts for more, and `true` is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    /// It gives no limit on the side of claims, and no claim on the other.
    suits_its_side: bool,
    runs_with_share: bool,
    runs: bool,
    /// Only a taint, say, is in its way.
    nearly_runs: bool,
    /// An autoscaler can add a node for a limit.
    has_nodes_to_come: bool,
    /// Some node has such cards, though something else keeps the pod off it.
    has_cards: bool,
    has_nodes: bool,
    is_granted: bool,
    knows_type: bool,
}

/// Returns the intent as it was put to the nodes that won.
pub fn choose<'i, 'a>(
    intent: Intent<'i>,
    site: &Site<'a>,
    warnings: &mut Warnings,
) -> Result<(Intent<'i>, Grants<'a>), Denial> {
    let has_choice = site.settings.prefers_claims() || !site.catalog.for_claims().offers().is_empty();
    let spec = &intent.pod.spec;
    let is_bound_to_claims =
        spec.node_selector.contains_key(NODE_LABEL) || site.catalog.for_claims().host(&spec.node_name).is_some();
    let best = if is_bound_to_claims {
        Attempt::new(intent, site.for_claims())
    } else if has_choice && intent.asks().next().is_some() {
        let mut sides = [site.for_claims(), site.for_limits()];
        if prefers_claims(&intent, site) {
            sides.reverse();
        }
        // Of equals the last wins.
        let attempts = sides.map(|side| Attempt::new(intent.clone(), side));
        attempts.into_iter().max_by_key(|attempt| attempt.merit(site)).expect("there are two")
    } else {
        Attempt::new(intent, *site)
    };
    // Each side knows only its own types, and the user should hear of all.
    if has_choice && !best.knows_type() {
        Attempt::new(best.intent.clone(), *site).grants?;
    }
    warnings.extend(best.warnings);
    let grants = best.grants?;
    // Kubelet ignores a limit on a resource that its node lacks, and would start the pod with no GPU.
    if is_bound_to_claims && let Some(limit) = grants.each.iter().find(|grant| !is_claimed(&grant.resolution.resource))
    {
        return Err(Denial::NoSuchLimit(limit.resolution.resource.clone()));
    }
    if let Some(claim) = grants.claim() {
        check_max_count(claim.device_count().into(), &best.intent.rules)?;
    }
    Ok((best.intent, grants))
}

/// A pod keeps the form that an earlier pass gave it or a queue has counted, and else follows the chart's `mode`.
fn prefers_claims(intent: &Intent, site: &Site) -> bool {
    let has_claim = intent.asks().any(|ask| ask.own_resource.as_ref().is_some_and(|own| is_claimed(own)));
    let keeps_limits = is_charged(intent.pod) || intent.pod.annotation(RESOLVED).is_some();
    has_claim || (site.settings.prefers_claims() && !keeps_limits)
}

impl<'i, 'a> Attempt<'i, 'a> {
    fn new(intent: Intent<'i>, side: Site<'a>) -> Self {
        let intent = intent.restated_for(&side);
        let mut warnings = Warnings::default();
        Self { grants: choice::grants(&intent, &side, &mut warnings), intent, side, warnings }
    }

    fn merit(&self, site: &Site) -> Merit {
        let grants = self.grants.as_ref().ok();
        let met_now = grants.filter(|grants| grants.each.iter().all(|grant| matches!(grant.resolution.fit, Fit::Now)));
        let running = met_now.filter(|grants| grants.can_run(&self.intent, &self.side));
        let is_expected = |grants: &Grants| {
            let is_declared = grants.each.iter().any(|grant| grant.resolution.is_declared);
            site.policy.declares_nodes(&self.intent.pod.spec.node_selector)
                || (site.expects_nodes() && (is_declared || self.is_any_type()))
        };
        let mut resources = grants.iter().flat_map(|grants| &grants.each).map(|grant| &grant.resolution.resource);
        Merit {
            suits_its_side: resources.all(|resource| is_claimed(resource) == self.side.catalog.is_for_claims()),
            runs_with_share: running.is_some_and(|grants| grants.each.iter().any(|grant| grant.resolution.is_share())),
            runs: running.is_some(),
            nearly_runs: met_now
                .is_some_and(|grants| grants.misfit(&self.intent, &self.side).is_none_or(|misfit| misfit.may_pass())),
            has_nodes_to_come: running.is_none()
                && !self.side.catalog.is_for_claims()
                && grants.is_some_and(is_expected),
            has_cards: met_now.is_some() && !self.side.catalog.offers().is_empty(),
            has_nodes: !self.side.catalog.offers().is_empty(),
            is_granted: grants.is_some(),
            knows_type: self.knows_type(),
        }
    }

    fn is_any_type(&self) -> bool {
        self.intent.asks().all(|ask| !ask.request.is_selective())
    }

    fn knows_type(&self) -> bool {
        use Shortfall::{NoTypes, UnknownType, UnknownUuid};
        !matches!(self.grants, Err(Denial::NoNodeFits(UnknownType { .. } | NoTypes { .. } | UnknownUuid(_))))
    }
}
