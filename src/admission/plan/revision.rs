//! An update that asks for other GPUs while its Job is suspended. It is translated afresh, and the API server judges
//! it: from Kubernetes 1.36 the resources may change, and an older one refuses that aloud.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::changes::Plan;
use super::reapply::{contradicts, for_update};
use super::record::{GpuEntry, Record, gpu_entries};
use super::requests::for_template;
use crate::admission::annotations::is_request;
use crate::admission::denial::Denial;
use crate::admission::intent::{Ask, intent};
use crate::admission::misfit::Misfit;
use crate::admission::placement::Placement;
use crate::admission::request::Request;
use crate::admission::site::{Context, Site};
use crate::admission::template::{Container, PodTemplate, Position};
use crate::admission::warning::Warning;
use crate::api::keys::{PLACEMENT, RESOLVED};
use crate::k8s::Labels;

/// The template as its sender means it: what was stored, with only the new requests laid over it.
struct Revision {
    template: PodTemplate,
    is_changed: bool,
    /// It has new words in `gpuslot.io/resolved`, as it does when a later webhook makes the API server call us again.
    may_be_translated: bool,
}

/// A container's entry that is neither in the stored template nor in the manifest that it came from.
struct NewEntry {
    resource: String,
    count: u32,
    has_new_name: bool,
}

/// As `for_update`, unless it asks for something else than `stored`.
pub fn for_suspended_update(
    template: &PodTemplate,
    stored: &PodTemplate,
    context: &Context,
    site: &Site,
) -> Result<Plan, Denial> {
    let mut restoring = for_update(template, stored, site);
    let Some(resolved) = stored.annotation(RESOLVED) else {
        return Ok(restoring);
    };
    let record = Record::of(stored);
    let mut revision = Revision::restored(template, stored, &restoring);
    revision.take_resources(template, stored, &record, context, site);
    revision.take_annotations(template, stored);
    if !revision.is_changed {
        return Ok(restoring);
    }
    // With no record, a change cannot be told from the first manifest.
    if record.replaced.is_some()
        && let Some(plan) = revision.translate(template, &record.placement, context, site)?
    {
        return Ok(plan);
    }
    restoring.warnings.add(Warning::JobKeepsItsGpus(resolved.into()));
    Ok(restoring)
}

impl Revision {
    fn restored(sent: &PodTemplate, stored: &PodTemplate, restoring: &Plan) -> Self {
        let may_be_translated = sent.annotation(RESOLVED).is_some_and(|own| Some(own) != stored.annotation(RESOLVED));
        let mut revision = Self { template: sent.clone(), is_changed: false, may_be_translated };
        for position in sent.positions() {
            revision.template.container_mut(position).resources = restoring.resources(sent, position).cloned();
        }
        revision.annotations().extend(restoring.annotations.clone());
        revision.annotations().retain(|key, _| key != RESOLVED && key != PLACEMENT);
        revision
    }

    fn annotations(&mut self) -> &mut Labels {
        &mut self.template.metadata.get_or_insert_default().annotations
    }

    fn take_annotations(&mut self, sent: &PodTemplate, stored: &PodTemplate) {
        for (key, text) in sent.annotations().filter(|(key, _)| is_request(key)) {
            let is_inherited_again = sent.own_annotation(key).is_none() && stored.annotation(key).is_some();
            if !is_inherited_again && stored.annotation(key).is_none_or(|before| contradicts(text, before)) {
                self.annotations().insert(key.clone(), text.clone());
                self.is_changed = true;
            }
        }
    }

    fn take_resources(
        &mut self,
        sent: &PodTemplate,
        stored: &PodTemplate,
        record: &Record,
        context: &Context,
        site: &Site,
    ) {
        let stored_intent = intent(stored, context, site).ok();
        let asks: BTreeMap<_, _> =
            stored_intent.iter().flat_map(|intent| intent.asks()).map(|ask| (&ask.container, ask)).collect();
        let stored_containers: BTreeMap<_, _> =
            stored.containers().map(|container| (&container.name, container)).collect();
        for position in sent.positions() {
            let container = sent.container(position);
            let Some(before) = stored_containers.get(&container.name) else {
                continue;
            };
            let mut known = gpu_entries(before.resources.as_ref(), site);
            known.extend(record.replaced.iter().flat_map(|all| all.get(&container.name)).flatten().cloned());
            if let Some(entry) = NewEntry::of(container, &known, site) {
                self.take_entry(position, &entry, asks.get(&container.name).copied(), site);
            }
        }
    }

    /// The container's annotation follows, since it would otherwise win over the entry.
    fn take_entry(&mut self, position: Position, entry: &NewEntry, stored_ask: Option<&Ask>, site: &Site) {
        self.is_changed = true;
        let resources = self.template.container_mut(position).resources.get_or_insert_default();
        for (name, _) in gpu_entries(Some(resources), site).iter().filter(|(_, count)| *count > 0) {
            resources.remove(name);
        }
        resources.set(&entry.resource, entry.count);

        if let Some(Ask { annotation: Some(key), request, .. }) = stored_ask {
            let kept = if entry.has_new_name { Request::default() } else { request.clone() };
            self.annotations().insert(key.clone(), Request { count: Some(entry.count), ..kept }.to_string());
        }
    }

    /// The plan for `sent`. `None` if it needs other nodes, and our earlier terms are woven into its own affinity.
    fn translate(
        mut self,
        sent: &PodTemplate,
        earlier: &Placement,
        context: &Context,
        site: &Site,
    ) -> Result<Option<Plan>, Denial> {
        let removes_affinity = earlier.is_whole_affinity_of(&sent.spec);
        if removes_affinity {
            self.template.spec.remove_required_affinity();
        }
        let has_earlier_terms = !earlier.terms.is_empty() && earlier.lacking_in(&self.template.spec).terms.is_empty();
        let fresh = match for_template(intent(&self.template, context, site)?, site) {
            Err(Denial::Misfit(Misfit::Excluded { .. })) if has_earlier_terms => return Ok(None),
            planned => planned?,
        };
        let mut plan = Plan { removes_affinity: removes_affinity || fresh.removes_affinity, ..Plan::default() };
        for position in sent.positions() {
            plan.set_resources(sent, position, fresh.resources(&self.template, position).cloned().unwrap_or_default());
        }

        // A plain limit gets neither of these, and the stored ones must not stay.
        let empty_record = Record::new(Placement::default(), &fresh, &self.template, site);
        self.annotations().insert(PLACEMENT.into(), json!(empty_record).to_string());
        self.annotations().insert(RESOLVED.into(), fresh.summary());
        self.annotations().extend(fresh.annotations);
        let placement = Record::of(&self.template).placement;

        if has_earlier_terms && placement.terms != earlier.terms {
            return Ok(None);
        }
        // A second pass would name other sources, and must leave the first one's words.
        if self.may_be_translated && !plan.changes_resources() && Record::of(sent).placement == placement {
            self.annotations().retain(|key, _| key != RESOLVED && key != PLACEMENT);
        }
        for (key, value) in self.annotations() {
            plan.annotate(sent, key, value);
        }
        Ok(Some(Plan { placement: fresh.placement, warnings: fresh.warnings, ..plan }))
    }
}

impl NewEntry {
    /// Of several, the one with the most GPUs: a zero beside it only takes away the earlier resource.
    fn of(container: &Container, known: &BTreeSet<GpuEntry>, site: &Site) -> Option<Self> {
        let names: BTreeSet<_> = known.iter().map(|(name, _)| name).collect();
        let mut entries = gpu_entries(container.resources.as_ref(), site);
        entries.retain(|entry| !known.contains(entry) && (entry.1 > 0 || names.contains(&entry.0)));
        let (resource, count) = entries.into_iter().max_by_key(|(_, count)| *count)?;
        Some(Self { has_new_name: !names.contains(&resource), resource, count })
    }
}
