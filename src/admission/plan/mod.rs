//! The third stage: every decision about one pod template, as data. Nothing is changed here.

mod allowed;
mod changes;
mod decisions;
mod exposure;
mod flavors;
mod grants;
mod guard;
mod packing;
mod privileged;
mod reapply;
mod record;
mod requests;
mod revision;
mod run_mount;
mod verdict;

use std::collections::BTreeSet;

use super::site::{Context, Site};
use super::template::{PodTemplate, Position};
pub use changes::{CommandField, ContainerPlan, EnvChange, Packing, Plan};
pub use decisions::Decision;
pub use exposure::{Exposure, Remedy, UNGUARDED};
pub use guard::hides_gpus;
pub use reapply::for_update;
pub use requests::{for_pod_of_template, for_requests, for_template};
pub use revision::for_suspended_update;

/// Adds what only a new pod gets, and no template: the guard, `gpuslot-run` where it is privileged, and packing.
pub fn completed_for_pod(mut plan: Plan, pod: &PodTemplate, context: &Context, site: &Site) -> Plan {
    plan.packing = packing::packing(&plan, pod, site);
    if guard::applies(pod, &plan, context) {
        guard::guard(&mut plan, pod, pod.positions(), context.guard, site);
    }
    privileged::wrap_commands(&mut plan, pod, site);
    run_mount::warn_of_volumes_over_it(&mut plan, pod, site);
    plan
}

/// Guards those that `stored` lacks. The others cannot change.
pub fn for_ephemeral_containers(pod: &PodTemplate, stored: &PodTemplate, context: &Context, site: &Site) -> Plan {
    let mut plan = Plan::default();
    if !guard::applies(pod, &plan, context) {
        return plan;
    }
    let old_names: BTreeSet<_> = stored.spec.ephemeral_containers.iter().map(|old| &old.name).collect();
    let containers = pod.spec.ephemeral_containers.iter().enumerate();
    let new = containers.filter(|(_, container)| !old_names.contains(&container.name));
    guard::guard(&mut plan, pod, new.map(|(index, _)| Position::Ephemeral(index)), context.guard, site);
    plan
}
