//! An update that asks for other GPUs. It is translated afresh, and the API server or the kind's own webhook judges
//! that: a RayCluster may change, a suspended Job may from Kubernetes 1.36, and a running Job is refused aloud.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::changes::Plan;
use super::creation::for_new_template;
use super::differences::{NewEntry, changed_annotations, contradicting_annotations, requests_of};
use super::reapply::restoring;
use super::record::{Asked, Record, canonical, gpu_entries, names_gpus};
use crate::admission::annotations::is_users;
use crate::admission::denial::Denial;
use crate::admission::intent::{Ask, intent};
use crate::admission::misfit::Misfit;
use crate::admission::placement::Placement;
use crate::admission::request::Request;
use crate::admission::site::{Context, Site};
use crate::admission::template::{PodTemplate, Position, Resources};
use crate::admission::warning::Warning;
use crate::api::keys::{ACCELERATOR, CONTAINER, PLACEMENT, RESOLVED};
use crate::k8s::Labels;

/// The template as its sender means it: what was stored, with only the new requests laid over it.
struct Revision {
    template: PodTemplate,
    /// What its manifest asks for now. `None` if that of the stored template is not known.
    asked: Option<Asked>,
    has_new_request: bool,
    has_new_resources: bool,
    /// It has new words in `gpuslot.io/resolved`, as it does when a later webhook makes the API server call us again.
    may_be_translated: bool,
}

/// Puts back what was added to `stored`, unless the template asks for something else.
/// `is_frozen` if the API server refuses any change of it.
pub fn for_update(
    template: &PodTemplate,
    stored: &PodTemplate,
    is_frozen: bool,
    context: &Context,
    site: &Site,
) -> Result<Plan, Denial> {
    let Some(resolved) = stored.annotation(RESOLVED) else {
        let is_same = requests_of(template, site) == requests_of(stored, site);
        return if is_same { Ok(Plan::default()) } else { for_new_template(template, context, site) };
    };
    // An earlier pass has translated it afresh, or that of its owner.
    if template.annotation(PLACEMENT).is_some_and(|own| Some(own) != stored.annotation(PLACEMENT))
        && Record::of(template).asked.is_some()
    {
        return for_new_template(template, context, site);
    }
    let record = Record::of(stored);
    let mut restoring = restoring(template, stored, site);
    let mut revision = Revision::restored(template, stored, &restoring, &record);
    revision.take_requests(template, stored, &record, context, site);
    let has_new_request = revision.has_new_request;
    if !has_new_request && !revision.has_new_resources {
        return Ok(restoring);
    }
    // With no record, new resources cannot be told from those of the first manifest.
    let is_known = record.replaced.is_some();
    if is_known && template.annotation(RESOLVED).is_none() && record.placement.is_absent_from(&template.spec) {
        return for_new_template(template, context, site);
    }
    if is_known && let Some(plan) = revision.translate(template, &record.placement, context, site)? {
        return Ok(plan);
    }
    if !is_frozen {
        restoring.warnings.add(Warning::KeepsItsGpus(resolved.into()));
    } else if is_known || has_new_request {
        return Ok(Plan::default());
    }
    Ok(restoring)
}

fn was_given_a_share(ask: &Ask) -> bool {
    ask.request.share.is_some() && ask.own_share().is_some()
}

impl Revision {
    fn restored(sent: &PodTemplate, stored: &PodTemplate, restoring: &Plan, record: &Record) -> Self {
        let mut revision = Self {
            template: sent.clone(),
            asked: record.asked.clone(),
            has_new_request: false,
            has_new_resources: false,
            may_be_translated: sent.annotation(RESOLVED).is_some_and(|own| Some(own) != stored.annotation(RESOLVED)),
        };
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

    /// An annotation wins over a container's resources, so it is taken last.
    fn take_requests(
        &mut self,
        sent: &PodTemplate,
        stored: &PodTemplate,
        record: &Record,
        context: &Context,
        site: &Site,
    ) {
        let changes = match &record.asked {
            Some(asked) => changed_annotations(sent, stored, asked),
            None => contradicting_annotations(sent, stored),
        };
        let stored_intent = intent(stored, context, site).ok();
        let asks: BTreeMap<_, _> =
            stored_intent.iter().flat_map(|intent| intent.asks()).map(|ask| (&ask.container, ask)).collect();
        let stored_containers: BTreeMap<_, _> =
            stored.containers().map(|container| (&container.name, container)).collect();
        // A container that had GPUs may have been renamed.
        let names: BTreeSet<_> = sent.containers().map(|container| &container.name).collect();
        self.has_new_resources = asks.keys().any(|name| !names.contains(name));
        for position in sent.positions() {
            let container = sent.container(position);
            let ask = asks.get(&container.name).copied();
            let before = stored_containers.get(&container.name).and_then(|before| before.resources.as_ref());
            let mut known = gpu_entries(before, site);
            known.extend(record.replaced.iter().flat_map(|all| all.get(&container.name)).flatten().cloned());
            let had_own = record.asked.as_ref().is_some_and(|asked| asked.containers.contains(&container.name));
            let key = ask.and_then(|ask| ask.annotation.as_ref());
            let lost_annotation = key.is_some_and(|key| {
                changes.get(key) == Some(&None) || (key == ACCELERATOR && changes.contains_key(CONTAINER))
            });
            let is_dropped = if had_own { !names_gpus(container, site) } else { lost_annotation };

            if let Some(entry) = NewEntry::of(container, &known, site) {
                self.take_entry(position, &entry, ask, site);
            } else if is_dropped {
                self.drop_entries(position, key, site);
            } else if key.is_some_and(|key| changes.contains_key(key)) && ask.is_some_and(was_given_a_share) {
                // Left as it is, the share would pass for the container's own choice.
                self.clear_gpus(position, site).set(&site.settings.resource, 1);
            }
        }
        for (key, text) in changes {
            self.take_annotation(key, text, sent);
        }
    }

    /// `None` removes it.
    fn take_annotation(&mut self, key: String, text: Option<String>, sent: &PodTemplate) {
        self.has_new_request = true;
        if let Some(asked) = &mut self.asked {
            asked.annotations.remove(&key);
            asked.annotations.extend(text.as_deref().map(|text| (key.clone(), canonical(&key, text))));
            asked.inherited.remove(&key);
            if text.is_some() && text.as_ref() == sent.owner.as_ref().and_then(|owner| owner.annotations.get(&key)) {
                asked.inherited.insert(key.clone());
            }
        }
        match text {
            Some(text) => self.annotations().insert(key, text),
            None => self.annotations().remove(&key),
        };
    }

    /// The annotation with this key goes too, if we wrote it from those entries.
    fn drop_entries(&mut self, position: Position, key: Option<&String>, site: &Site) {
        self.has_new_resources = true;
        self.clear_gpus(position, site);
        let Some(asked) = &mut self.asked else {
            return;
        };
        asked.containers.remove(&self.template.container(position).name);
        if let Some(key) = key.filter(|key| !asked.annotations.contains_key(*key)) {
            self.annotations().remove(key);
        }
    }

    fn clear_gpus(&mut self, position: Position, site: &Site) -> &mut Resources {
        let resources = self.template.container_mut(position).resources.get_or_insert_default();
        for (name, _) in gpu_entries(Some(resources), site).iter().filter(|(_, count)| *count > 0) {
            resources.remove(name);
        }
        resources
    }

    /// The container's annotation follows, since it would otherwise win over the entry.
    fn take_entry(&mut self, position: Position, entry: &NewEntry, stored_ask: Option<&Ask>, site: &Site) {
        self.has_new_resources = true;
        self.clear_gpus(position, site).set(&entry.resource, entry.count);
        if let Some(asked) = &mut self.asked {
            asked.containers.insert(self.template.container(position).name.clone());
        }
        if let Some(Ask { annotation: Some(key), request, .. }) = stored_ask {
            let mut kept = if entry.has_new_name { Request::default() } else { request.clone() };
            // A rule's share was for the earlier count.
            let users = self.asked.as_ref().and_then(|asked| asked.annotations.get(key)?.parse::<Request>().ok());
            if users.is_none_or(|users| users.share.is_none()) {
                kept.share = None;
            }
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
        let has_earlier_terms = !earlier.is_absent_from(&self.template.spec);
        let fresh = match for_new_template(&self.template, context, site) {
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
        let record = Record { asked: self.asked.take(), ..Record::of(&self.template) };
        self.annotations().insert(PLACEMENT.into(), json!(record).to_string());
        let placement = record.placement;

        if has_earlier_terms && placement.terms != earlier.terms {
            return Ok(None);
        }
        // A second pass would name other sources, and must leave the first one's words.
        if self.may_be_translated && !plan.changes_resources() && Record::of(sent).placement == placement {
            self.annotations().retain(|key, _| key != RESOLVED && key != PLACEMENT);
        }
        let own_keys = sent.metadata.iter().flat_map(|metadata| metadata.annotations.keys());
        let is_dropped = |key: &&String| is_users(key) && self.template.own_annotation(key).is_none();
        plan.removed_annotations = own_keys.filter(is_dropped).cloned().collect();
        for (key, value) in self.annotations() {
            plan.annotate(sent, key, value);
        }
        Ok(Some(Plan { placement: fresh.placement, warnings: fresh.warnings, ..plan }))
    }
}
