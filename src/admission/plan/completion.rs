//! What only a new pod gets, and no template: the guard, `gpuslot-run` where it is privileged, and packing.

use super::changes::Plan;
use super::{guard, packing, privileged, run_mount};
use crate::admission::site::{Context, Site};
use crate::admission::template::PodTemplate;

pub fn completed(mut plan: Plan, pod: &PodTemplate, context: &Context, site: &Site) -> Plan {
    plan.packing = packing::packing(&plan, pod, site);
    if guard::applies(pod, &plan, context) {
        guard::guard(&mut plan, pod, pod.positions(), context.guard, site);
    }
    privileged::wrap_commands(&mut plan, pod, site);
    run_mount::warn_of_volumes_over_it(&mut plan, pod, site);
    plan
}
