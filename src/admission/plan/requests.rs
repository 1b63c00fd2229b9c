//! Planning what the requests of a new pod or template need: resources, placement and annotations.

use std::borrow::Cow;
use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Toleration;
use serde_json::json;

use super::changes::{Gpus, Plan};
use super::grants::{Grant, Grants};
use super::record::Record;
use super::rules::apply_rules;
use super::{flavors, sides, verdict};
use crate::admission::denial::Denial;
use crate::admission::fit::foreign_gpus;
use crate::admission::intent::{ContainerIntent, Intent, Wants};
use crate::admission::placement::{MAX_TERMS, Placement};
use crate::admission::queueing::may_be_queued;
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::admission::template::PodTemplate;
use crate::admission::warning::{Warning, Warnings};
use crate::api::dra::is_claimed;
use crate::api::keys::{CLAIM, CONTAINER, PLACEMENT, RESOLVED};
use crate::k8s::affinity::Term;

/// Denies what the policy forbids or no node could serve.
pub fn for_pod(intent: Intent, site: &Site) -> Result<Plan, Denial> {
    let pod = intent.pod;
    let Translation { mut plan, placement } = translate(intent, site)?;
    // `kubectl apply` replaces a list whole, and would take away what was added to one of the manifest's.
    let adds_to_tolerations = !plan.placement.tolerations.is_empty() && has_own_tolerations(pod);
    let adds_to_terms = !plan.placement.terms.is_empty() && !pod.spec.required_terms().is_empty();
    if !pod.root.has_owner && (adds_to_tolerations || adds_to_terms || plan.changes_resources()) {
        let record = Record::new(placement, &plan, pod, site);
        if adds_to_tolerations || adds_to_terms || record.replaces_some() {
            plan.annotate(pod, PLACEMENT, &json!(record).to_string());
        }
    }
    Ok(plan)
}

/// The API server gives each pod tolerations of a node's conditions, at each update too.
fn has_own_tolerations(pod: &PodTemplate) -> bool {
    let is_default = |one: &Toleration| {
        one.toleration_seconds.is_some() && one.key.as_ref().is_some_and(|key| key.starts_with("node.kubernetes.io/"))
    };
    !pod.spec.tolerations.iter().all(is_default)
}

/// As `for_pod`, for the template of a Job or its like. That also gets the owner's annotations, for its pods' sake,
/// and a `Record`.
pub fn for_template(intent: Intent, site: &Site) -> Result<Plan, Denial> {
    let template = intent.pod;
    let Translation { mut plan, placement } = translate(intent, site)?;
    for (key, value) in template.inherited_annotations() {
        plan.annotations.entry(key.clone()).or_insert_with(|| value.clone());
    }
    let earlier = Record::of(template);
    // What an earlier pass wrote is written anew, since an update must get back the same list in the same order.
    let narrows = |term: &Term| earlier.placement.terms.iter().any(|wider| term.includes(wider));
    if !plan.placement.terms.is_empty() && earlier.placement.is_whole_affinity_of(&template.spec) {
        plan.removes_affinity |= plan.placement.terms.iter().all(narrows);
    }
    if plan.annotations.contains_key(RESOLVED) || !plan.placement.is_empty() {
        let record = Record::new(placement, &plan, template, site).after(earlier, &plan);
        plan.annotate(template, PLACEMENT, &json!(record).to_string());
    }
    Ok(plan)
}

/// For what is made of a template that was translated. A LimitRange fills in only pods, and must not add to what was
/// decided.
pub fn for_settled(intent: &Intent) -> Plan {
    let mut plan = Plan::default();
    for container in &intent.containers {
        let is_declined = matches!(container.wants, Wants::Declined(_));
        let mut resources = intent.pod.container(container.position).resources.clone().unwrap_or_default();
        for entry in container.resources.entries.iter().filter(|entry| entry.asks()) {
            // No node serves both a limit and a claim.
            let gives_way = container.resources.user_asks() || !intent.pod.claimed.is_empty();
            if is_declined || (entry.is_default && gives_way) {
                resources.set(&entry.name, 0);
            }
        }
        plan.set_resources(intent.pod, container.position, resources);
    }
    plan
}

struct Translation {
    plan: Plan,
    /// All that the pod must have, of which the plan holds the part that it lacks.
    placement: Placement,
}

fn translate(mut intent: Intent, site: &Site) -> Result<Translation, Denial> {
    let pod = intent.pod;
    let mut plan = Plan { warnings: std::mem::take(&mut intent.warnings), ..Plan::default() };
    let foreign = foreign_gpus(pod, site);
    if intent.containers.is_empty() && foreign.is_empty() {
        return Ok(Translation { plan, placement: Placement::default() });
    }
    let (intent, mut grants) = sides::choose(intent, site, &mut plan.warnings)?;
    let mut placement = std::mem::take(&mut grants.placement);
    plan.rule_outcomes = apply_rules(&intent, &mut placement);
    plan_containers(&mut plan, &intent, &grants.each, site);
    if let Some(claim) = grants.claim().filter(|_| !pod.root.is_partial) {
        plan.annotate(pod, CLAIM, &claim.annotation());
    }
    remember_requests(&mut plan, &intent, &grants.each);

    // Installing gpuslot must change nothing in a pod that has no need of it.
    let rewrites = plan.changes_resources() || !plan.annotations.is_empty();
    let is_task = intent.engine.is_some() && !intent.containers.is_empty();
    let is_involved = intent.is_annotated || is_task || rewrites || !placement.is_empty();
    if is_involved {
        grants.tolerate_gpu_taints(&mut placement);
    }
    let waits = why_it_waits(&intent, &grants, &placement, foreign, site)?;
    if is_involved && may_be_queued(pod) && !grants.each.is_empty() {
        let of_rules = Placement { terms: Vec::new(), ..placement.clone() };
        placement.terms =
            flavors::restated(&placement.terms, &grants.needs(&pod.spec).placed(&of_rules), &grants, site);
    }
    place(&mut plan, &mut placement, &intent)?;

    // A second pass would name other sources, and must leave the first one's words.
    let is_first_pass = rewrites || !plan.placement.is_empty() || pod.annotation(RESOLVED).is_none();
    if is_first_pass && (is_involved || !waits.is_empty()) {
        // Most engines drop warnings, and their users can read them here.
        let summary = (!intent.containers.is_empty()).then(|| plan.summary());
        let words: Vec<_> = summary.into_iter().chain(waits.iter().map(Warning::as_note)).collect();
        plan.annotate(pod, RESOLVED, &words.join("; "));
    }
    plan.warnings.extend(waits);
    Ok(Translation { plan, placement })
}

fn why_it_waits(
    intent: &Intent,
    grants: &Grants,
    placement: &Placement,
    foreign: BTreeSet<&str>,
    site: &Site,
) -> Result<Warnings, Denial> {
    let spec = intent.spec();
    let mut placement = Cow::Borrowed(placement);
    if intent.pod.owner.is_some() {
        // Many API servers add these to each pod that is made of a template.
        grants.tolerate_gpu_taints(placement.to_mut());
    }
    let mut needs = grants.needs(&spec).placed(&placement);
    needs.foreign = foreign;
    verdict::judge(intent, grants, &needs, site)
}

/// Plans the part of the placement that the pod lacks. An affinity that named a type is written anew, without that.
fn place(plan: &mut Plan, placement: &mut Placement, intent: &Intent) -> Result<(), Denial> {
    let Some(affinity) = &intent.engine_affinity else {
        plan.placement = placement.lacking_in(&intent.pod.spec);
        return Ok(());
    };
    placement.require(&affinity.other_terms);
    if placement.terms.len() > MAX_TERMS {
        return Err(Denial::TooManyTerms);
    }
    plan.removes_affinity = true;
    plan.placement = placement.lacking_in(&intent.pod.spec.with_required_terms(&[]));
    Ok(())
}

fn plan_containers(plan: &mut Plan, intent: &Intent, grants: &[Grant], site: &Site) {
    let mut grants = grants.iter();
    for container in &intent.containers {
        let gpus = match &container.wants {
            Wants::Gpus(_) => {
                let Grant { ask, resolution } = grants.next().expect("each ask has a grant");
                // A TrainJob cannot have a claim. It counts its GPUs by the limit, and its JobSet gets the claim.
                let is_left_to_child = intent.pod.root.is_partial && is_claimed(&resolution.resource);
                let resource = if is_left_to_child { &site.settings.resource } else { &resolution.resource };
                Gpus::Granted { ask: Box::new(ask.clone()), resource: resource.clone() }
            }
            Wants::Declined(key) => Gpus::Declined(key.clone()),
            Wants::Zero => Gpus::NotAsked,
        };
        plan_resources(plan, intent.pod, container, &gpus);
        plan.container(intent.pod, container.position).gpus = gpus;
    }
}

/// Of its GPU entries the container keeps one that is right already, and those that are to say zero.
fn plan_resources(plan: &mut Plan, pod: &PodTemplate, container: &ContainerIntent, gpus: &Gpus) {
    let mut resources = pod.container(container.position).resources.clone().unwrap_or_default();
    let mut has_grant = false;
    for entry in &container.resources.entries {
        match gpus {
            Gpus::Granted { ask, resource } if entry.gives(resource, ask.count()) => has_grant = true,
            _ if entry.is_valid_zero => {}
            _ if entry.must_stay() => resources.set(&entry.name, 0),
            _ => resources.remove(&entry.name),
        }
    }
    if let Gpus::Granted { ask, resource } = gpus
        && !has_grant
    {
        resources.set(resource, ask.count());
    }
    plan.set_resources(pod, container.position, resources);
}

/// What only the old resource name or the policy knew must be there for a later pass.
fn remember_requests(plan: &mut Plan, intent: &Intent, grants: &[Grant]) {
    if let Some(name) = intent.container_to_name() {
        plan.annotate(intent.pod, CONTAINER, name);
    }
    for (written, Grant { ask, .. }) in intent.asks().zip(grants) {
        let has_default_share = ask.request.share.is_some() && matches!(ask.share_source, Some(Source::Policy(_)));
        if !ask.needs_repair && !matches!(ask.type_source, Source::Policy(_)) && !has_default_share {
            continue;
        }
        let key = intent.annotation_for(ask);
        let mut request = ask.request.clone();
        // A later pass finds the allowed types in the policy again, and the manifest may be applied again as it is.
        if !matches!(ask.type_source, Source::Policy(_)) {
            request.types.clone_from(&written.request.types);
        }
        let request = request.to_string();
        if intent.pod.annotation(&key) != Some(&request) {
            plan.annotations.insert(key, request);
        }
    }
}
