//! The third stage: every decision about one pod template, as data. Nothing is changed here.

mod allowed;
mod changes;
mod choice;
mod claiming;
mod completion;
mod creation;
mod decisions;
mod differences;
mod exposure;
mod flavors;
mod grants;
mod guard;
mod packing;
mod privileged;
mod ray;
mod reapply;
mod record;
mod requests;
mod revision;
mod rules;
mod run_mount;
mod shares;
mod sides;
mod verdict;

use std::collections::BTreeSet;

use super::site::{Context, Site};
use super::template::{PodTemplate, Position};
pub use changes::{CommandField, ContainerPlan, EnvChange, Packing, Plan};
pub use claiming::add_claim;
pub use creation::{for_new_pod, for_new_template};
pub use decisions::Decision;
pub use exposure::{Exposure, Remedy, UNGUARDED};
pub use guard::hides_gpus;
pub use ray::ray_gpus;
pub use reapply::restoring;
pub use revision::for_update;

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
