//! The last stage: a plan as a JSON patch. It decides nothing.
//!
//! The patch touches only leaves, so fields that we know nothing of survive.

mod claim;
mod operations;
mod packing;
mod train_job;

use std::borrow::Cow;

use json_patch::PatchOperation;
use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::placement::Placement;
use super::plan::{CommandField, ContainerPlan, EnvChange, Plan};
use super::template::{Container, Metadata, PodSpec, PodTemplate, Position, Quantities, Resources, Variable};
use super::workload::{RayGroup, Workload};
use crate::api::RUN_PATH;
use crate::api::dra::is_claimed;
use crate::api::keys::{CLAIM, PACKED_LABEL};
use crate::k8s::Labels;
use crate::k8s::affinity::Term;
use operations::Operations;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// `plan` must have been made for this template of the workload. The paths are those in the whole object.
pub fn emit(plan: &Plan, template: &PodTemplate, workload: &Workload) -> Vec<PatchOperation> {
    if let Some(train_job) = &workload.train_job {
        return train_job::emit(plan, template, train_job);
    }
    let mut operations = emit_template(plan, template);
    if let Some(count) = plan.ray_gpus
        && let Some(group) = workload.ray_group_of(template)
    {
        operations.extend(emit_ray_flag(count, group));
    }
    operations
}

fn emit_ray_flag(count: u32, group: &RayGroup) -> Vec<PatchOperation> {
    let mut patch = Operations::default();
    let path = PointerBuf::parse(&group.path).expect("the table of kinds has valid pointers");
    let place = group.gpu_count();
    let entry = Labels::from([(place.key.into(), count.to_string())]);
    patch.insert_all(&path.with_trailing_token(place.field), place.map.unwrap_or(&Labels::new()), &entry);
    patch.into_vec()
}

fn emit_template(plan: &Plan, pod: &PodTemplate) -> Vec<PatchOperation> {
    let mut patch = Operations::default();
    let root = PointerBuf::parse(&pod.path).expect("the table of kinds has valid pointers");
    emit_metadata(&mut patch, root.with_trailing_token("metadata"), plan, pod.metadata.as_ref());
    let spec = root.with_trailing_token("spec");
    for (&position, container_plan) in &plan.containers {
        emit_container(&mut patch, &container_path(&spec, position), container_plan, pod.container(position));
    }
    if plan.claim.is_some() || plan.removed_annotations.iter().any(|key| key == CLAIM) {
        claim::emit_for_pod(&mut patch, &spec, plan.claim.as_ref(), &pod.spec);
        for position in pod.positions() {
            claim::emit_for_container(
                &mut patch,
                &container_path(&spec, position),
                plan.claim.as_ref(),
                pod.container(position),
            );
        }
    }
    if plan.removes_node_name {
        patch.remove(spec.with_trailing_token("nodeName"));
    }
    let mut present = Cow::Borrowed(&pod.spec);
    if plan.removes_affinity {
        patch.remove(
            spec.with_trailing_token("affinity").with_trailing_token("nodeAffinity").with_trailing_token(REQUIRED),
        );
        present.to_mut().remove_required_affinity();
    }
    emit_placement(&mut patch, &spec, &plan.placement, &present);
    if let Some(packing) = &plan.packing {
        let mut affinity = pod.spec.affinity.clone();
        if !plan.placement.terms.is_empty() {
            affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        }
        packing::emit(&mut patch, &spec.with_trailing_token("affinity"), packing, affinity.as_ref());
    }
    patch.into_vec()
}

fn container_path(spec: &PointerBuf, position: Position) -> PointerBuf {
    let (list, index) = match position {
        Position::App(index) => ("containers", index),
        Position::Init(index) => ("initContainers", index),
        Position::Ephemeral(index) => ("ephemeralContainers", index),
    };
    spec.with_trailing_token(list).with_trailing_token(index)
}

fn emit_metadata(patch: &mut Operations, path: PointerBuf, plan: &Plan, present: Option<&Metadata>) {
    let labels = Labels::from_iter(plan.packing.iter().map(|_| (PACKED_LABEL.into(), "true".into())));
    if plan.annotations.is_empty() && plan.removed_annotations.is_empty() && labels.is_empty() {
        return;
    }
    let none = Metadata::default();
    if present.is_none() {
        patch.add(path.clone(), json!({}));
    }
    let present = present.unwrap_or(&none);
    patch.insert_all(&path.with_trailing_token("annotations"), &present.annotations, &plan.annotations);
    for key in &plan.removed_annotations {
        patch.remove(path.with_trailing_token("annotations").with_trailing_token(key));
    }
    patch.insert_all(&path.with_trailing_token("labels"), &present.labels, &labels);
}

fn emit_container(patch: &mut Operations, path: &PointerBuf, plan: &ContainerPlan, container: &Container) {
    if let Some(wanted) = &plan.resources {
        emit_resources(patch, path.with_trailing_token("resources"), wanted, container.resources.as_ref());
    }
    if let Some(change) = &plan.env {
        emit_env(patch, &path.with_trailing_token("env"), change, &container.env);
    }
    if let Some(field) = plan.wrap {
        let words = path.with_trailing_token(match field {
            CommandField::Command => "command",
            CommandField::Args => "args",
        });
        patch.add(words.with_trailing_token(0), json!(RUN_PATH));
        patch.add(words.with_trailing_token(1), json!("--"));
    }
}

fn emit_resources(patch: &mut Operations, path: PointerBuf, wanted: &Resources, present: Option<&Resources>) {
    let none = Resources::default();
    if present.is_none() {
        patch.add(path.clone(), json!({}));
    }
    let present = present.unwrap_or(&none).as_written();
    emit_quantities(patch, &path.with_trailing_token("limits"), &wanted.limits, &present.limits);
    emit_quantities(patch, &path.with_trailing_token("requests"), &wanted.requests, &present.requests);
}

fn emit_quantities(patch: &mut Operations, path: &PointerBuf, wanted: &Quantities, present: &Quantities) {
    let mut wanted = wanted.clone();
    wanted.retain(|name, _| !is_claimed(name));
    for name in present.keys() {
        if !wanted.contains_key(name) {
            patch.remove(path.with_trailing_token(name));
        }
    }
    patch.insert_all(path, present, &wanted);
}

fn emit_env(patch: &mut Operations, path: &PointerBuf, change: &EnvChange, present: &[Variable]) {
    match change {
        EnvChange::Void(name) => {
            let void = json!({"name": name, "value": "void"});
            for (index, variable) in present.iter().enumerate() {
                let is_void = variable.value == "void" && variable.value_from.is_none();
                if variable.name == *name && !is_void {
                    patch.replace(path.with_trailing_token(index), void.clone());
                }
            }
            if present.iter().all(|variable| variable.name != *name) {
                patch.append_all(path, present.len(), &[void]);
            }
        }
        EnvChange::Remove(variables) => {
            // From the end, so that the indices stay true.
            for variable in variables.iter().rev() {
                patch.remove(path.with_trailing_token(variable.index));
            }
        }
    }
}

fn emit_placement(patch: &mut Operations, path: &PointerBuf, placement: &Placement, spec: &PodSpec) {
    if placement.is_empty() {
        return;
    }
    patch.insert_all(&path.with_trailing_token("nodeSelector"), &spec.node_selector, &placement.node_selector);
    patch.append_all(&path.with_trailing_token("tolerations"), spec.tolerations.len(), &placement.tolerations);
    if let Some(name) = &placement.runtime_class {
        patch.add(path.with_trailing_token("runtimeClassName"), json!(name));
    }
    if !placement.terms.is_empty() {
        emit_affinity(patch, path.with_trailing_token("affinity"), placement, spec);
    }
}

/// Goes down as far as the pod's own affinity reaches, and adds the rest there.
fn emit_affinity(patch: &mut Operations, mut path: PointerBuf, placement: &Placement, spec: &PodSpec) {
    let terms: Value = placement.terms.iter().map(|term| json!({"matchExpressions": term})).collect();
    let Some(affinity) = &spec.affinity else {
        return patch.add(path, json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}));
    };
    path.push_back("nodeAffinity");
    let Some(node_affinity) = &affinity.node_affinity else {
        return patch.add(path, json!({REQUIRED: {"nodeSelectorTerms": terms}}));
    };
    path.push_back(REQUIRED);
    if node_affinity.required.is_none() {
        return patch.add(path, json!({"nodeSelectorTerms": terms}));
    }
    path.push_back("nodeSelectorTerms");
    if spec.required_terms().is_empty() {
        return patch.add(path, terms);
    }
    // From the end, so that the indices stay true.
    for (index, own_term) in spec.required_terms().iter().enumerate().rev() {
        emit_narrowed_term(patch, &path, index, own_term, &placement.narrowings(own_term));
    }
}

/// The pod's term gets the first narrowing, and a copy of it follows for each further one.
fn emit_narrowed_term(patch: &mut Operations, terms: &PointerBuf, index: usize, own: &Value, narrowings: &[Term]) {
    let own_length = own["matchExpressions"].as_array().map_or(0, Vec::len);
    for offset in 1..narrowings.len() {
        patch.copy(terms.with_trailing_token(index), terms.with_trailing_token(index + offset));
    }
    for (offset, narrowing) in narrowings.iter().enumerate() {
        let list = terms.with_trailing_token(index + offset).with_trailing_token("matchExpressions");
        patch.append_all(&list, own_length, narrowing.requirements());
    }
}
