//! Applying a manifest again takes away what we changed at creation, and most templates cannot change. This puts those
//! changes back, from the stored object alone.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::changes::Plan;
use super::record::Record;
use crate::admission::annotations::{is_known, is_request};
use crate::admission::intent::EngineAffinity;
use crate::admission::request::{Memory, Request};
use crate::admission::resources::{ResourceKind, count_of};
use crate::admission::site::Site;
use crate::admission::template::{Amount, Container, PodTemplate, Resources};
use crate::admission::warning::Warning;
use crate::api::keys::RESOLVED;

/// Plans nothing unless we translated `stored`. Warns if the update asks for other GPUs than that has.
pub fn restoring(template: &PodTemplate, stored: &PodTemplate, site: &Site) -> Plan {
    let mut plan = Plan::default();
    let Some(resolved) = stored.annotation(RESOLVED) else {
        return plan;
    };
    let mut asks_for_others = false;
    for (key, value) in stored.metadata.iter().flat_map(|metadata| &metadata.annotations) {
        if is_known(key) {
            plan.annotate(template, key, value);
        }
        if is_request(key) && template.own_annotation(key).is_some_and(|new| contradicts(new, value)) {
            asks_for_others = true;
        }
    }
    // An annotation's count wins over the containers' own.
    let counts_matter = !has_request(template, |request| request.count.is_some());
    let stored_containers: BTreeMap<_, _> = stored.containers().map(|container| (&container.name, container)).collect();
    for position in template.positions() {
        let container = template.container(position);
        let Some(stored) = stored_containers.get(&container.name) else {
            continue;
        };
        plan.set_resources(template, position, with_stored_gpus(container, stored, site));
        if counts_matter && asks_for_another_count(container, stored, site) {
            asks_for_others = true;
        }
    }
    let mut spec = Cow::Borrowed(&template.spec);
    if let (Some(affinity), None) = (EngineAffinity::of(template), EngineAffinity::of(stored)) {
        plan.removes_affinity = true;
        spec.to_mut().remove_required_affinity();
        asks_for_others |=
            !has_request(template, |_| true) && !has_request(stored, |kept| kept.types == affinity.types);
    }
    // Only our additions come back, so that Kueue can still place a suspended Job.
    plan.placement = Record::of(stored).placement.lacking_in(&spec);
    if asks_for_others {
        plan.warnings.add(Warning::KeepsItsGpus(resolved.into()));
    }
    plan
}

/// The stored request may say more than the user's, since we write into it what others decided.
pub(super) fn contradicts(new: &str, stored: &str) -> bool {
    let (Ok(new), Ok(stored)) = (new.parse::<Request>(), stored.parse::<Request>()) else {
        return false;
    };
    // Release 0.1.0 stores MiB as whole GB.
    let is_same_memory = new.memory == stored.memory || new.memory.map(Memory::rounded_up_to_gb) == stored.memory;
    (new.count.is_some() && new.count != stored.count)
        || (!new.types.is_empty() && new.types != stored.types)
        || !is_same_memory
        || new.capability != stored.capability
        || (new.share.is_some() && new.share != stored.share)
        || new.shared != stored.shared
        || new.uuid != stored.uuid
}

/// Whether an annotation of the template or its owner has such a request.
fn has_request(template: &PodTemplate, is_such: impl Fn(&Request) -> bool) -> bool {
    let mut annotations = template.metadata.iter().chain(&template.owner).flat_map(|metadata| &metadata.annotations);
    annotations.any(|(key, text)| is_request(key) && text.parse().is_ok_and(|request| is_such(&request)))
}

fn gpu_amounts<'a>(container: &'a Container, site: &Site) -> Vec<Amount<'a>> {
    container.amounts().filter(|amount| ResourceKind::of(amount.resource, site).is_nvidia_gpu()).collect()
}

fn with_stored_gpus(container: &Container, stored: &Container, site: &Site) -> Resources {
    let mut resources = container.resources.clone().unwrap_or_default();
    for amount in gpu_amounts(container, site) {
        resources.remove(amount.resource);
    }
    for amount in gpu_amounts(stored, site) {
        if let Some(request) = amount.request {
            resources.requests.insert(amount.resource.into(), request.clone());
        }
        if let Some(limit) = amount.limit {
            resources.limits.insert(amount.resource.into(), limit.clone());
        }
    }
    resources
}

fn asks_for_another_count(container: &Container, stored: &Container, site: &Site) -> bool {
    let counts = |container| -> Vec<u32> {
        gpu_amounts(container, site).into_iter().filter_map(|amount| count_of(amount).ok()).collect()
    };
    let kept = counts(stored);
    counts(container).iter().any(|count| *count > 0 && !kept.contains(count))
}
