//! KubeRay tells Ray how many GPUs a node has, but only for the resource names that it takes for GPUs.

use super::changes::Plan;
use crate::admission::resources::{ResourceKind, count_of};
use crate::admission::site::Site;
use crate::admission::template::{PodTemplate, Position, Resources};
use crate::admission::workload::RayGroup;
use crate::api::keys::RESOLVED;

/// The count to write into the group's flags. One that the user wrote stays. `stored` is what an update replaces.
pub fn ray_gpus(
    plan: &Plan,
    template: &PodTemplate,
    group: &RayGroup,
    stored: Option<&PodTemplate>,
    site: &Site,
) -> Option<u32> {
    let is_translated = plan.annotations.contains_key(RESOLVED) || template.annotation(RESOLVED).is_some();
    let main = template.positions().next().filter(|first| is_translated && *first == Position::App(0))?;
    let gpus = gpus_in(plan.resources(template, main), site);
    let Some(flag) = group.gpu_count().value() else {
        return gpus.filter(|(name, _)| !is_known_to_kuberay(name)).map(|(_, count)| count);
    };
    let (name, count) = gpus_in(stored?.spec.containers.first()?.resources.as_ref(), site)?;
    let is_ours = !is_known_to_kuberay(name) && flag == count.to_string();
    is_ours.then(|| gpus.map_or(0, |(_, count)| count))
}

fn gpus_in<'a>(resources: Option<&'a Resources>, site: &Site) -> Option<(&'a str, u32)> {
    let ours = resources?.amounts().filter(|amount| ResourceKind::of(amount.resource, site).is_nvidia_gpu());
    ours.map(|amount| (amount.resource, count_of(amount).unwrap_or(0))).find(|(_, count)| *count > 0)
}

/// As its `IsGPUResourceKey` has it.
fn is_known_to_kuberay(resource: &str) -> bool {
    let is_plain_slice = resource.strip_prefix("nvidia.com/mig-").is_some_and(|profile| {
        profile.split_once("g.").is_some_and(|(slices, size)| slices.parse::<u32>().is_ok() && size.ends_with("gb"))
    });
    resource.ends_with("gpu") || is_plain_slice
}
