//! One change to one object, taken through the stages.

use json_patch::Patch;

use super::denial::Denial;
use super::emit::emit;
use super::intent::intent;
use super::kinds::KINDS;
use super::limits;
use super::plan::{self, Plan};
use super::site::{Context, Site};
use super::template::PodTemplate;
use super::warning::Warning;
use super::workload::Workload;
use crate::api::keys::RESOLVED;

/// What is being done to an object.
pub enum Operation {
    Create,
    /// A Job, or its like, is sent again.
    Update {
        stored: Workload,
    },
    AddEphemeralContainers {
        stored: Workload,
    },
}

#[derive(Debug, Default)]
pub struct Admitted {
    /// One for each of the workload's templates, in their order.
    pub plans: Vec<Plan>,
    /// Carries out all the plans.
    pub patch: Patch,
}

/// An update is denied only past a limit, or for a new request. Admitting the patched object again changes nothing.
pub fn admit(workload: &Workload, operation: &Operation, context: &Context, site: &Site) -> Result<Admitted, Denial> {
    let mut admitted = Admitted::default();
    for template in &workload.templates {
        limits::check_containers(template)?;
        let plan = match operation {
            Operation::Create if workload.kind.is_pod() => plan_pod(template, context, site)?,
            Operation::Create => plan::for_template(intent(template, context, site)?, site)?,
            Operation::Update { stored } => match counterpart(template, stored) {
                Some(before) if stored.is_suspended => plan::for_suspended_update(template, before, context, site)?,
                Some(stored) => plan::for_update(template, stored, site),
                None => Plan::default(),
            },
            Operation::AddEphemeralContainers { stored } => match counterpart(template, stored) {
                Some(stored) => plan::for_ephemeral_containers(template, stored, context, site),
                None => Plan::default(),
            },
        };
        limits::check_affinity(&plan.placement, template)?;
        admitted.patch.0.extend(emit(&plan, template));
        admitted.plans.push(plan);
    }
    Ok(admitted)
}

fn counterpart<'a>(template: &PodTemplate, stored: &'a Workload) -> Option<&'a PodTemplate> {
    stored.templates.iter().find(|stored| stored.path == template.path)
}

fn plan_pod(pod: &PodTemplate, context: &Context, site: &Site) -> Result<Plan, Denial> {
    let is_of_admitted_template = KINDS.iter().any(|kind| kind.is_patched() && context.is_made_by(kind, pod));
    if !is_of_admitted_template {
        return Ok(plan::completed_for_pod(plan::for_requests(intent(pod, context, site)?, site)?, pod, context, site));
    }
    let planned = plan_pod_of_admitted_template(pod, context, site).and_then(|plan| {
        let plan = plan::completed_for_pod(plan, pod, context, site);
        limits::check_affinity(&plan.placement, pod)?;
        Ok(plan)
    });
    // Nobody would see a denial, and the Job would wait for ever.
    Ok(planned.unwrap_or_else(|denial| {
        let mut untranslated = Plan::default();
        let warning = Warning::NotTranslated(denial);
        if pod.annotation(RESOLVED).is_none() {
            untranslated.annotations.insert(RESOLVED.into(), warning.as_note());
        }
        untranslated.warnings.add(warning);
        plan::completed_for_pod(untranslated, pod, context, site)
    }))
}

/// A Job's pod must get what Kueue and quotas saw in the template.
fn plan_pod_of_admitted_template(pod: &PodTemplate, context: &Context, site: &Site) -> Result<Plan, Denial> {
    let intent = intent(pod, context, site);
    if pod.annotation(RESOLVED).is_some() {
        return Ok(intent.map(|intent| plan::for_pod_of_template(&intent)).unwrap_or_default());
    }
    let mut intent = intent?;
    intent.rules.default_type = None;
    plan::for_requests(intent, site)
}

impl Admitted {
    pub fn warnings(&self) -> impl Iterator<Item = &Warning> {
        self.plans.iter().flat_map(|plan| plan.warnings.iter())
    }
}
