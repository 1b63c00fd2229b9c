//! A plan for a TrainJob, as its resources and a runtime patch of our own.
//!
//! A runtime patch replaces the runtime's lists, so it holds no more than it must: the request, which the JobSet's
//! translation finds there, and for Kueue the nodes.

use json_patch::PatchOperation;
use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::operations::Operations;
use crate::admission::annotations::is_users;
use crate::admission::plan::Plan;
use crate::admission::template::PodTemplate;
use crate::admission::workload::TrainJob;
use crate::api::keys::{PLACEMENT, RESOLVED};
use crate::gpu::DEFAULT_RESOURCE;
use crate::k8s::Labels;

const MANAGER: &str = "gpuslot.io/webhook";
const OUR_POD: &str = "/trainingRuntimeSpec/template/spec/replicatedJobs/0/template/spec/template";

pub fn emit(plan: &Plan, template: &PodTemplate, train_job: &TrainJob) -> Vec<PatchOperation> {
    let mut pod = train_job.noted_pod();
    json_patch::patch(&mut pod, &super::emit_template(plan, template)).expect("a plan's patch applies to its template");

    let mut patch = Operations::default();
    let (mut notes, mut requests) = (Labels::new(), Labels::new());
    for (key, value) in &plan.annotations {
        let wanted = if TrainJob::OWN_ANNOTATIONS.contains(&key.as_str()) { &mut notes } else { &mut requests };
        wanted.insert(key.clone(), value.clone());
    }
    // Each pass finds the tolerations lacking, and would name other sources.
    if requests.is_empty() && !plan.changes_resources() && train_job.annotations.contains_key(RESOLVED) {
        notes.remove(RESOLVED);
    }
    patch.insert_all(&pointer("/metadata/annotations"), &train_job.annotations, &notes);
    if plan.changes_resources() {
        if train_job.trainer.is_none() {
            patch.add(pointer("/spec/trainer"), json!({}));
        }
        patch.add(pointer("/spec/trainer/resourcesPerNode"), pod["spec"]["containers"][0]["resources"].clone());
    }

    let patches = train_job.runtime_patches.as_deref().unwrap_or_default();
    let position = patches.iter().position(|one| one["manager"] == MANAGER);
    let present = position.and_then(|position| patches[position].pointer(OUR_POD)).cloned().unwrap_or(json!({}));
    let wanted = our_pod(&present, &requests, plan, template, &pod);
    match position {
        _ if wanted == present => {}
        Some(position) => patch
            .replace(pointer("/spec/runtimePatches").with_trailing_token(position), runtime_patch(&wanted, train_job)),
        None => patch.append_all(&pointer("/spec/runtimePatches"), patches.len(), &[runtime_patch(&wanted, train_job)]),
    }
    patch.into_vec()
}

/// `translated` is the template with the whole plan carried out.
fn our_pod(present: &Value, requests: &Labels, plan: &Plan, template: &PodTemplate, translated: &Value) -> Value {
    let mut wanted = present.clone();
    let removed = plan.removed_annotations.iter().map(|key| (key, None));
    for (key, value) in requests.iter().map(|(key, value)| (key, Some(value))).chain(removed) {
        if is_users(key) {
            json_patch::merge(&mut wanted, &json!({"metadata": {"annotations": {key: value}}}));
        }
    }
    // One that is suspended later must not change then, while its pods still run.
    let is_new_and_suspended = template.root.is_suspended && plan.annotations.contains_key(PLACEMENT);
    if template.root.names_a_queue || is_new_and_suspended {
        for field in fields_for_kueue(plan, translated) {
            json_patch::merge(&mut wanted, &json!({"spec": {field: null}}));
            json_patch::merge(&mut wanted, &json!({"spec": {field: translated["spec"][field]}}));
        }
    }
    wanted
}

/// Those of the pod's spec that the plan changes, and by which Kueue chooses a flavor.
fn fields_for_kueue(plan: &Plan, translated: &Value) -> Vec<&'static str> {
    let placement = &plan.placement;
    let limits = &translated["spec"]["containers"][0]["resources"]["limits"];
    let is_for_gpus = |key: &String| key == DEFAULT_RESOURCE || limits.get(key).is_some();
    let fields = [
        ("affinity", plan.removes_affinity || !placement.terms.is_empty()),
        ("nodeSelector", !placement.node_selector.is_empty()),
        ("tolerations", !placement.tolerations.iter().all(|one| one.key.as_ref().is_some_and(is_for_gpus))),
    ];
    fields.into_iter().filter(|(_, is_changed)| *is_changed).map(|(field, _)| field).collect()
}

fn runtime_patch(pod: &Value, train_job: &TrainJob) -> Value {
    let jobs =
        train_job.trainer_jobs().iter().map(|name| json!({"name": name, "template": {"spec": {"template": pod}}}));
    json!({"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": Vec::from_iter(jobs)}}}})
}

fn pointer(path: &str) -> PointerBuf {
    PointerBuf::parse(path).expect("a valid pointer")
}
