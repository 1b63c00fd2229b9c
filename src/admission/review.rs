//! One change to one object, taken through the stages.

use std::collections::BTreeMap;

use json_patch::Patch;

use super::claim::Claim;
use super::denial::Denial;
use super::emit::emit;
use super::limits;
use super::plan::{self, Plan};
use super::site::{Context, Site};
use super::template::PodTemplate;
use super::warning::{MAX_WARNINGS, Warning};
use super::workload::Workload;

/// What is being done to an object.
pub enum Operation {
    Create,
    Update { stored: Workload },
    AddEphemeralContainers { stored: Workload },
}

#[derive(Debug, Default)]
pub struct Admitted {
    /// One for each of the workload's templates, in their order.
    pub plans: Vec<Plan>,
    /// Carries out all the plans.
    pub patch: Patch,
    /// Those that belong to none of its templates.
    pub own_warnings: Vec<Warning>,
}

/// An update is denied only past a limit, or for a new request. Admitting the patched object again changes nothing.
pub fn admit(workload: &Workload, operation: &Operation, context: &Context, site: &Site) -> Result<Admitted, Denial> {
    limits::check_workload(workload)?;
    let stored_templates = match operation {
        Operation::Create => &[][..],
        Operation::Update { stored } | Operation::AddEphemeralContainers { stored } => &stored.templates,
    };
    let stored_templates: BTreeMap<_, _> = stored_templates.iter().map(|template| (&template.key, template)).collect();
    let mut admitted = Admitted { own_warnings: workload.warnings.clone(), ..Admitted::default() };
    let mut growth = limits::Growth::default();
    for template in &workload.templates {
        let stored = stored_templates.get(&template.key).copied();
        let mut plan = plan_for(workload, template, operation, stored, context, site)?;
        if let Some(group) = workload.ray_group_of(template) {
            plan.ray_gpus = plan::ray_gpus(&plan, template, group, stored, site);
        }
        if !matches!(operation, Operation::AddEphemeralContainers { .. }) {
            plan::add_claim(&mut plan, template, workload.kind.is_pod() && stored.is_some())?;
        }
        limits::check_affinity(&plan.placement, template)?;
        let operations = emit(&plan, template, workload);
        if workload.templates.len() > 1 {
            growth.add(&operations)?;
        }
        admitted.patch.0.extend(operations);
        admitted.plans.push(plan);
    }
    Ok(admitted)
}

fn plan_for(
    workload: &Workload,
    template: &PodTemplate,
    operation: &Operation,
    stored: Option<&PodTemplate>,
    context: &Context,
    site: &Site,
) -> Result<Plan, Denial> {
    match (operation, stored) {
        (_, None) if workload.kind.is_pod() => plan::for_new_pod(template, context, site),
        (_, None) => plan::for_new_template(template, context, site),
        (Operation::AddEphemeralContainers { .. }, Some(stored)) => {
            Ok(plan::for_ephemeral_containers(template, stored, context, site))
        }
        (_, Some(stored)) if workload.kind.is_pod() => Ok(plan::restoring(template, stored, site)),
        (_, Some(stored)) => {
            let is_frozen = !workload.kind.is_custom() && !stored.root.is_suspended;
            plan::for_update(template, stored, is_frozen, context, site)
        }
    }
}

impl Admitted {
    /// By the name of its template, which must exist before a pod can start.
    pub fn claims(&self) -> BTreeMap<String, &Claim> {
        self.plans.iter().filter_map(|plan| plan.claim.as_ref()).map(|claim| (claim.template_name(), claim)).collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Warning> {
        let of_templates = self.plans.iter().flat_map(|plan| plan.warnings.iter());
        self.own_warnings.iter().chain(of_templates).take(MAX_WARNINGS)
    }
}
