//! The last step of a plan: the limits that stand for a claim become one.

use super::changes::Plan;
use crate::admission::claim::MAX_DEVICES;
use crate::admission::denial::Denial;
use crate::admission::template::PodTemplate;
use crate::api::keys::{CLAIM, NODE_LABEL};
use crate::api::pool::label_text;

/// `is_bound` if it is a pod that exists, whose `nodeName` is the scheduler's.
pub fn add_claim(plan: &mut Plan, pod: &PodTemplate, is_bound: bool) -> Result<(), Denial> {
    plan.claim = plan.claim_so_far(pod);
    plan.annotations.remove(CLAIM);
    let Some(claim) = plan.claim.clone() else {
        if !pod.claimed.is_empty() {
            plan.removed_annotations.push(CLAIM.into());
        }
        return Ok(());
    };
    if claim.device_count() > MAX_DEVICES {
        return Err(Denial::TooManyForClaim(claim.device_count()));
    }
    plan.annotate(pod, CLAIM, &claim.annotation());
    for position in pod.positions() {
        // No node has such a resource, so a limit that is really written must go.
        let written = pod.container(position).resources.as_ref().map(|resources| resources.as_written());
        if written.is_some_and(|written| written.has_claimed_gpus()) {
            plan.container(pod, position).resources = plan.resources(pod, position).cloned();
        }
    }
    // Only the scheduler gives a claim its devices, and it passes over a pod that names its node.
    if !is_bound && !pod.spec.node_name.is_empty() {
        plan.removes_node_name = true;
        plan.placement.node_selector.insert(NODE_LABEL.into(), label_text(&pod.spec.node_name));
    }
    Ok(())
}
