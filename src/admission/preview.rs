//! What would become of a manifest: the object is admitted, and then whatever the cluster's controllers make of it,
//! down to the pods.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::daemon_set::stray_pods;
use super::denial::Denial;
use super::kinds::{Action, DAEMON_SET, Family, JOB, Kind, POD, TEMPLATE};
use super::limits;
use super::plan::{Decision, Plan};
use super::queueing::{PARENT_ANNOTATION, QUEUE_LABEL};
use super::review::{Operation, admit};
use super::site::{CONTROLLER_MANAGER, Context, Site};
use super::template::PodTemplate;
use super::warning::Warning;
use super::workload::{Part, Unreadable, Workload, templates_of};

pub struct Preview {
    /// The object as the webhook leaves it.
    pub object: Value,
    /// One for each pod template.
    pub pods: Vec<PodPreview>,
    /// Those that belong to none of its pods.
    pub warnings: Vec<Warning>,
}

pub struct PodPreview {
    /// The JSON pointer of its template in the object.
    pub path: String,
    /// The pod that runs in the end.
    pub pod: PodTemplate,
    /// The plan for the template that it is made of, if the webhook patches that.
    template_plan: Option<Plan>,
    pod_plan: Plan,
}

#[derive(Debug, thiserror::Error)]
pub enum PreviewError {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("it has no containers")]
    NoContainers,
    /// A fault of ours.
    #[error("the patch does not apply: {0}")]
    Patch(#[from] json_patch::PatchError),
}

pub fn preview(kind: &'static Kind, object: &Value, context: &Context, site: &Site) -> Result<Preview, PreviewError> {
    let preview = match kind.action {
        Action::Patch => preview_patched(kind, object, context, site)?,
        Action::Check { makes } => {
            let mut preview = Preview { object: object.clone(), pods: Vec::new(), warnings: Vec::new() };
            for (path, mut template) in templates_of(kind, &raw(object))? {
                // Kueue's webhook does this, after ours.
                if kind.name == "StatefulSet" && object["metadata"]["labels"][QUEUE_LABEL].is_string() {
                    json_patch::merge(
                        &mut template,
                        &json!({"metadata": {"annotations": {PARENT_ANNOTATION: "statefulset"}}}),
                    );
                }
                let child = preview_child(kind, makes, &path, template.clone(), context, site)?;
                if kind.name == DAEMON_SET.name
                    && let [made] = child.pods.as_slice()
                {
                    preview.warnings.extend(stray_pods(&Part::whole(&raw(&template)).parse()?, &made.pod, site));
                }
                preview.pods.extend(child.pods);
                preview.warnings.extend(child.warnings);
            }
            preview
        }
    };
    if preview.pods.is_empty() {
        return Err(PreviewError::NoContainers);
    }
    Ok(preview)
}

fn preview_patched(
    kind: &'static Kind,
    object: &Value,
    context: &Context,
    site: &Site,
) -> Result<Preview, PreviewError> {
    let json = raw(object);
    limits::check_size([&*json])?;
    let workload = Workload::read(kind, &json)?;
    if workload.templates.iter().any(|template| template.spec.containers.is_empty()) {
        return Err(PreviewError::NoContainers);
    }
    let admitted = admit(&workload, &Operation::Create, context, site)?;
    let mut object = object.clone();
    json_patch::patch(&mut object, &admitted.patch)?;

    let mut pods = Vec::new();
    for ((path, template), plan) in templates_of(kind, &raw(&object))?.into_iter().zip(admitted.plans) {
        if kind.is_pod() {
            let pod = Part::whole(&raw(&template)).parse()?;
            pods.push(PodPreview { path, pod, template_plan: None, pod_plan: plan });
            continue;
        }
        let maker = if path.ends_with(TEMPLATE) || kind.family == Family::Trainer { &JOB } else { kind };
        if let Some(pod) = preview_child(maker, &POD, &path, template, context, site)?.pods.pop() {
            pods.push(PodPreview { template_plan: Some(plan), ..pod });
        }
    }
    Ok(Preview { object, pods, warnings: admitted.own_warnings })
}

/// Makes an object of the template at `path` as the owner's controller would, and follows that.
fn preview_child(
    owner: &Kind,
    kind: &'static Kind,
    path: &str,
    mut child: Value,
    context: &Context,
    site: &Site,
) -> Result<Preview, PreviewError> {
    // Metadata of any other type is refused in the next step.
    if child["metadata"].is_object() || child["metadata"].is_null() {
        child["metadata"]["ownerReferences"] = json!([{"kind": owner.name}]);
    }
    if let Family::Labelling(label) = owner.family {
        json_patch::merge(&mut child, &json!({"metadata": {"labels": {label: owner.name}}}));
    }
    let as_controller = Context { user: CONTROLLER_MANAGER, ..*context };
    let mut preview = preview(kind, &child, &as_controller, site)?;
    for pod in &mut preview.pods {
        pod.path.insert_str(0, path);
    }
    Ok(preview)
}

fn raw(object: &Value) -> Box<RawValue> {
    to_raw_value(object).expect("a Value is always JSON")
}

impl PodPreview {
    /// Requests are decided at the first of the template and the pod, and isolation always at the pod.
    pub fn decisions(&self) -> Vec<Decision> {
        let mut decisions = self.template_plan.as_ref().unwrap_or(&self.pod_plan).request_decisions();
        decisions.extend(self.pod_plan.pod_decisions());
        decisions
    }

    /// Each once, though the template and the pod may both give it.
    pub fn warnings(&self) -> Vec<&Warning> {
        let mut warnings: Vec<_> = self.template_plan.iter().flat_map(|plan| plan.warnings.iter()).collect();
        for warning in self.pod_plan.warnings.iter() {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        warnings
    }
}
