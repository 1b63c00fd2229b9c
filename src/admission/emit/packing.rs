//! Packing as the preferred terms of a pod's affinity.

use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::operations::Operations;
use crate::admission::plan::Packing;
use crate::admission::template::Affinity;
use crate::api::keys::PACKED_LABEL;

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// `present` is the affinity at `path`, with what the patch has added so far.
pub fn emit(patch: &mut Operations, path: &PointerBuf, packing: &Packing, present: Option<&Affinity>) {
    if present.is_none() {
        patch.add(path.clone(), json!({}));
    }
    let packed_pods = json!({
        "labelSelector": {"matchLabels": {PACKED_LABEL: "true"}},
        // Every namespace, since teams share the nodes.
        "namespaceSelector": {},
        "topologyKey": "kubernetes.io/hostname",
    });
    let has_pod_affinity = present.is_some_and(|affinity| affinity.pod_affinity.is_some());
    let terms = json!([{"weight": packing.weight, "podAffinityTerm": packed_pods}]);
    prefer(patch, path.with_trailing_token("podAffinity"), has_pod_affinity, terms);

    if !packing.smaller_cards.is_empty() {
        let has_node_affinity = present.is_some_and(|affinity| affinity.node_affinity.is_some());
        let as_json = |(weight, term): &(_, _)| json!({"weight": weight, "preference": {"matchExpressions": term}});
        let terms = packing.smaller_cards.iter().map(as_json).collect();
        prefer(patch, path.with_trailing_token("nodeAffinity"), has_node_affinity, terms);
    }
}

fn prefer(patch: &mut Operations, path: PointerBuf, is_present: bool, terms: Value) {
    if is_present {
        patch.add(path.with_trailing_token(PREFERRED), terms);
    } else {
        patch.add(path, json!({PREFERRED: terms}));
    }
}
