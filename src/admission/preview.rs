//! What would become of a manifest: the object is admitted, and then whatever the cluster's controllers make of it,
//! down to the pods.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::denial::Denial;
use super::kinds::{Action, Kind, POD};
use super::limits;
use super::plan::{Decision, Plan};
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
            let mut pods = Vec::new();
            for template in templates_of(kind, &raw(object))? {
                pods.extend(preview_child(kind, makes, &template, context, site)?);
            }
            Preview { object: object.clone(), pods }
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
    for (template, plan) in templates_of(kind, &raw(&object))?.iter().zip(admitted.plans) {
        if kind.is_pod() {
            pods.push(PodPreview { path: String::new(), pod: template.parse()?, template_plan: None, pod_plan: plan });
        } else if let Some(pod) = preview_child(kind, &POD, template, context, site)?.pop() {
            pods.push(PodPreview { template_plan: Some(plan), ..pod });
        }
    }
    Ok(Preview { object, pods })
}

/// Makes an object of a template as the owner's controller would, and follows that.
fn preview_child(
    owner: &Kind,
    kind: &'static Kind,
    template: &Part,
    context: &Context,
    site: &Site,
) -> Result<Vec<PodPreview>, PreviewError> {
    let mut child = Value::Object(template.parse()?);
    // Metadata of any other type is refused in the next step.
    if child["metadata"].is_object() || child["metadata"].is_null() {
        child["metadata"]["ownerReferences"] = json!([{"kind": owner.name}]);
    }
    let as_controller = Context { user: CONTROLLER_MANAGER, ..*context };
    let mut pods = preview(kind, &child, &as_controller, site)?.pods;
    for pod in &mut pods {
        pod.path.insert_str(0, &template.path);
    }
    Ok(pods)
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
