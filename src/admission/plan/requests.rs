//! Planning what the requests of a new pod or template need: resources, placement and annotations.

use std::collections::BTreeSet;

use serde_json::json;

use super::changes::{Gpus, Plan, RuleOutcome};
use super::grants::{Grant, Grants, grants};
use super::record::Record;
use crate::admission::denial::Denial;
use crate::admission::intent::{ContainerIntent, Intent, Wants};
use crate::admission::placement::Placement;
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::admission::template::PodTemplate;
use crate::api::keys::{CONTAINER, PLACEMENT, RESOLVED};
use crate::gpu::DEFAULT_RESOURCE;
use crate::k8s::taints::toleration_of;

/// Denies what the policy forbids or no node could serve.
pub fn for_requests(intent: Intent, site: &Site) -> Result<Plan, Denial> {
    Ok(translate(intent, site)?.plan)
}

/// As `for_requests`, for the template of a Job or its like. That also gets the owner's annotations, for its pods'
/// sake, and a `Record`.
pub fn for_template(intent: Intent, site: &Site) -> Result<Plan, Denial> {
    let template = intent.pod;
    let Translation { mut plan, placement } = translate(intent, site)?;
    for (key, value) in template.inherited_annotations() {
        plan.annotations.entry(key.clone()).or_insert_with(|| value.clone());
    }
    if plan.annotations.contains_key(RESOLVED) {
        let record = Record::new(placement, &plan, template, site);
        plan.annotate(template, PLACEMENT, &json!(record).to_string());
    }
    Ok(plan)
}

/// For a pod whose template was translated. A LimitRange fills in only pods, and must not add to what was decided.
pub fn for_pod_of_template(intent: &Intent) -> Plan {
    let mut plan = Plan::default();
    for container in &intent.containers {
        let is_declined = matches!(container.wants, Wants::Declined(_));
        let mut resources = intent.pod.container(container.position).resources.clone().unwrap_or_default();
        for entry in container.resources.entries.iter().filter(|entry| entry.asks()) {
            if is_declined || (entry.is_default && container.resources.user_asks()) {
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
    if intent.containers.is_empty() {
        return Ok(Translation { plan, placement: Placement::default() });
    }
    let Grants { each: grants, mut placement } = grants(&intent, site, &mut plan.warnings)?;
    plan.rule_outcomes = apply_rules(&intent, &mut placement);
    plan_containers(&mut plan, &intent, &grants);
    remember_requests(&mut plan, &intent, &grants);

    // Installing gpuslot must change nothing in a pod that has no need of it.
    let rewrites = plan.changes_resources() || !plan.annotations.is_empty();
    let is_involved = intent.is_annotated || intent.engine.is_some() || rewrites || !placement.is_empty();
    if is_involved {
        tolerate_gpu_taints(&mut placement, &grants);
        plan.placement = placement.lacking_in(&pod.spec);
        // A second pass would name other sources, and must leave the first one's words.
        if rewrites || !plan.placement.is_empty() || pod.annotation(RESOLVED).is_none() {
            plan.annotate(pod, RESOLVED, &plan.summary());
        }
    }
    Ok(Translation { plan, placement })
}

/// Adds what the site's rules say. The pod's own node selector keys and runtime class win.
fn apply_rules(intent: &Intent, placement: &mut Placement) -> Vec<RuleOutcome> {
    let spec = &intent.pod.spec;
    let mut outcomes = Vec::new();
    let mut record = |field: &str, value: &str, source| {
        outcomes.push(RuleOutcome { field: field.into(), value: value.into(), source });
    };
    for (&key, wanted) in &intent.rules.node_selector {
        let field = format!("nodeSelector {key}");
        if let Some(own) = spec.node_selector.get(key) {
            record(&field, own, Source::Pod);
        } else {
            record(&field, wanted.value, Source::Policy(wanted.rule));
            placement.node_selector.insert(key.into(), wanted.value.into());
        }
    }
    if let Some(wanted) = intent.rules.runtime_class {
        if let Some(own) = &spec.runtime_class_name {
            record("runtimeClassName", own, Source::Pod);
        } else {
            record("runtimeClassName", wanted.value, Source::Policy(wanted.rule));
            placement.runtime_class = Some(wanted.value.into());
        }
    }
    for wanted in &intent.rules.tolerations {
        record("toleration", wanted.value.key.as_deref().unwrap_or_default(), Source::Policy(wanted.rule));
        placement.tolerate(wanted.value);
    }
    outcomes
}

fn plan_containers(plan: &mut Plan, intent: &Intent, grants: &[Grant]) {
    let mut grants = grants.iter();
    for container in &intent.containers {
        let gpus = match &container.wants {
            Wants::Gpus(_) => {
                let Grant { ask, resolution } = grants.next().expect("each ask has a grant");
                Gpus::Granted { ask: Box::new(ask.clone()), resource: resolution.resource.clone() }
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
    for Grant { ask, .. } in grants {
        if !ask.needs_repair && !matches!(ask.type_source, Source::Policy(_)) {
            continue;
        }
        let key = intent.annotation_for(ask);
        let request = ask.request.to_string();
        if intent.pod.annotation(&key) != Some(&request) {
            plan.annotations.insert(key, request);
        }
    }
}

/// Sites taint GPU nodes with the name of their resource, or with NVIDIA's whatever the resource is.
fn tolerate_gpu_taints(placement: &mut Placement, grants: &[Grant]) {
    let mut keys = BTreeSet::new();
    for grant in grants {
        keys.insert(grant.resolution.resource.as_str());
        keys.insert(DEFAULT_RESOURCE);
    }
    for key in keys {
        placement.tolerate(&toleration_of(key));
    }
}
