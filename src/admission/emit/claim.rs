//! The webhook's claim, in the pod's list and in each container's.

use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::operations::Operations;
use crate::admission::claim::{CLAIM_NAME, Claim};
use crate::admission::template::{Container, PodSpec};

pub fn emit_for_pod(patch: &mut Operations, spec_path: &PointerBuf, claim: Option<&Claim>, spec: &PodSpec) {
    let entry = |template: Option<String>| json!({"name": CLAIM_NAME, "resourceClaimTemplateName": template});
    let wanted = claim.map(|claim| entry(Some(claim.template_name())));
    let present = spec.our_claim().map(|(index, present)| (index, entry(present.resource_claim_template_name.clone())));
    emit_entry(patch, &spec_path.with_trailing_token("resourceClaims"), spec.resource_claims.len(), wanted, present);
}

/// The container must have `resources` by now, if it is to have the claim.
pub fn emit_for_container(patch: &mut Operations, path: &PointerBuf, claim: Option<&Claim>, container: &Container) {
    let entry = |request: Option<String>| json!({"name": CLAIM_NAME, "request": request});
    let wanted = claim.and_then(|claim| claim.request_of(&container.name)).map(|request| entry(Some(request)));
    let resources = container.resources.as_ref();
    let present =
        resources.and_then(|own| own.our_claim()).map(|(index, present)| (index, entry(present.request.clone())));
    let list = path.with_trailing_token("resources").with_trailing_token("claims");
    emit_entry(patch, &list, resources.map_or(0, |own| own.claims.len()), wanted, present);
}

fn emit_entry(
    patch: &mut Operations,
    list: &PointerBuf,
    length: usize,
    wanted: Option<Value>,
    present: Option<(usize, Value)>,
) {
    match (wanted, present) {
        (Some(wanted), None) => patch.append_all(list, length, &[wanted]),
        (Some(wanted), Some((index, present))) if wanted != present => {
            patch.replace(list.with_trailing_token(index), wanted)
        }
        (None, Some((index, _))) => patch.remove(list.with_trailing_token(index)),
        _ => {}
    }
}
