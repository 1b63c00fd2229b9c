//! Planning for a new pod or template, by where it comes from. A child must get what a queue saw in its owner.

use serde_json::json;

use super::changes::Plan;
use super::grants::check_max_count;
use super::requests::{for_pod, for_settled, for_template};
use super::rules::apply_rules;
use super::{allowed, completion};
use crate::admission::denial::Denial;
use crate::admission::fit::Needs;
use crate::admission::intent::{Intent, intent};
use crate::admission::kinds::JOB;
use crate::admission::limits;
use crate::admission::placement::Placement;
use crate::admission::policy::FromRule;
use crate::admission::queueing::is_charged;
use crate::admission::site::{Context, Site};
use crate::admission::template::PodTemplate;
use crate::admission::warning::Warning;
use crate::api::keys::{CLAIM, PLACEMENT, REFUSED_LABEL, RESOLVED};
use crate::k8s::affinity::{Term, exists};

pub fn for_new_pod(pod: &PodTemplate, context: &Context, site: &Site) -> Result<Plan, Denial> {
    let plan = if context.is_made_by(&JOB, pod) {
        for_jobs_pod(pod, context, site)
    } else {
        for_any(intent(pod, context, site)?, for_pod, context, site)?
    };
    Ok(completion::completed(plan, pod, context, site))
}

pub fn for_new_template(template: &PodTemplate, context: &Context, site: &Site) -> Result<Plan, Denial> {
    let mut intent = intent(template, context, site)?;
    // The template that it is laid over may select nodes.
    if template.root.is_partial && !template.root.names_a_queue {
        intent.rules.drop_defaults();
    }
    // Its owner may be in a queue, which only its pods will show.
    let is_in_doubt = template.root.is_child && template.root.is_suspended;
    if is_in_doubt {
        intent.rules.default_share = None;
    }
    let plan = for_any(intent, for_template, context, site)?;
    Ok(if is_in_doubt && takes_more(&plan, template, site) { Plan::default() } else { plan })
}

fn for_any(
    mut intent: Intent,
    translate: fn(Intent, &Site) -> Result<Plan, Denial>,
    context: &Context,
    site: &Site,
) -> Result<Plan, Denial> {
    let pod = intent.pod;
    if is_settled(&intent) {
        return for_child(&intent, context, site);
    }
    if !is_charged(pod) {
        return translate(intent, site);
    }
    intent.rules.drop_defaults();
    let plan = translate(intent, site)?;
    if takes_more(&plan, pod, site) {
        return Err(Denial::Uncharged(plan.needs(pod, site).counts));
    }
    Ok(plan)
}

/// Whether it is made of a template that was translated, and still has the GPUs of that.
fn is_settled(intent: &Intent) -> bool {
    let is_translated = intent.pod.root.is_child && intent.pod.annotation(PLACEMENT).is_some();
    is_translated && intent.asks().all(|ask| ask.own_resource.is_some() && !ask.needs_repair)
}

/// Anyone can pose as a child, so the policy holds for it as it does for any pod.
fn for_child(intent: &Intent, context: &Context, site: &Site) -> Result<Plan, Denial> {
    let mut plan = for_settled(intent);
    let needs = plan.needs(intent.pod, site);
    check_max_count(needs.counts.values().copied().map(u64::from).sum(), &intent.rules)?;
    let mut placement = confine(&mut plan, intent.pod, context, site)?;
    plan.rule_outcomes = apply_rules(intent, &mut placement);
    plan.placement = placement.lacking_in(&intent.pod.spec);
    Ok(plan)
}

/// It is never denied, since nobody would see that. One that must not run is kept off every node.
fn for_jobs_pod(pod: &PodTemplate, context: &Context, site: &Site) -> Plan {
    let mut plan = match translated_jobs_pod(pod, context, site) {
        Ok(plan) => plan,
        Err(denial @ (Denial::Uncharged(_) | Denial::NotAllowed(_))) => return refused(pod, denial),
        Err(denial) => untranslated(pod, denial),
    };
    // Its Job may have been made or changed while the webhook was down.
    match confine(&mut plan, pod, context, site) {
        Ok(confinement) => plan.placement.require(&confinement.terms),
        Err(denial) => return refused(pod, denial),
    }
    match limits::check_affinity(&plan.placement, pod) {
        Ok(()) => plan,
        Err(denial) => refused(pod, denial),
    }
}

fn translated_jobs_pod(pod: &PodTemplate, context: &Context, site: &Site) -> Result<Plan, Denial> {
    let intent = intent(pod, context, site);
    if pod.annotation(RESOLVED).is_some() {
        return Ok(intent.map(|intent| for_settled(&intent)).unwrap_or_default());
    }
    let allowed = site.policy.widest_allowed_types(context.namespace, |key| pod.label(key));
    let mut intent = intent?;
    intent.rules.drop_defaults();
    intent.rules.allowed_types = allowed.as_ref().map(FromRule::as_slice);
    let plan = for_any(intent, for_pod, context, site)?;
    limits::check_affinity(&plan.placement, pod)?;
    Ok(plan)
}

/// Narrows the plan's claim to the allowed types, and returns the nodes that the pod must keep to.
fn confine(plan: &mut Plan, pod: &PodTemplate, context: &Context, site: &Site) -> Result<Placement, Denial> {
    let needs = plan.needs(pod, site);
    let widest = || site.policy.widest_allowed_types(context.namespace, |key| pod.label(key).or(pod.owner_label(key)));
    let Some(allowed) = (!needs.counts.is_empty()).then(widest).flatten() else {
        return Ok(Placement::default());
    };
    let mut placement = allowed::confinement(&needs, allowed.as_slice(), site)?;
    if let Some(mut claimed) = plan.claim_so_far(pod).map(|claim| claim.by_container()) {
        placement.require(&allowed::confine_claim(&mut claimed, allowed.as_slice(), site)?.terms);
        plan.annotations.insert(CLAIM.into(), json!(claimed).to_string());
    }
    Ok(placement.lacking_in(&pod.spec))
}

fn untranslated(pod: &PodTemplate, denial: Denial) -> Plan {
    let mut plan = Plan::default();
    let warning = Warning::NotTranslated(denial);
    if pod.annotation(RESOLVED).is_none() {
        plan.annotate(pod, RESOLVED, &warning.as_note());
    }
    plan.warnings.add(warning);
    plan
}

fn refused(pod: &PodTemplate, denial: Denial) -> Plan {
    let nowhere = Placement { terms: vec![Term::from(vec![exists(REFUSED_LABEL)])], ..Placement::default() };
    let mut plan = Plan { placement: nowhere.lacking_in(&pod.spec), ..Plan::default() };
    let warning = Warning::Refused(denial);
    if !plan.placement.is_empty() {
        plan.annotate(pod, RESOLVED, &warning.as_note());
    }
    plan.warnings.add(warning);
    plan
}

/// Whether the plan gives it GPUs that it does not name as it is written.
fn takes_more(plan: &Plan, pod: &PodTemplate, site: &Site) -> bool {
    let written = Needs::of(pod, site).counts;
    plan.needs(pod, site).counts.iter().any(|(resource, count)| written.get(resource).is_none_or(|own| own < count))
}
