//! What the site's rules add to a pod's placement.

use super::changes::RuleOutcome;
use crate::admission::intent::Intent;
use crate::admission::placement::Placement;
use crate::admission::source::Source;

/// Adds what the site's rules say. The pod's own node selector keys and runtime class win.
pub fn apply_rules(intent: &Intent, placement: &mut Placement) -> Vec<RuleOutcome> {
    let spec = &intent.pod.spec;
    let mut outcomes = Vec::new();
    let mut record = |field: &str, value: &str, source| {
        outcomes.push(RuleOutcome { field: field.into(), value: value.into(), source });
    };
    for (&key, wanted) in &intent.rules.node_selector {
        let field = format!("nodeSelector {key}");
        if let Some(own) = spec.node_selector.get(key) {
            record(&field, own, Source::Pod);
        } else {
            record(&field, wanted.value, Source::Policy(wanted.rule));
            placement.node_selector.insert(key.into(), wanted.value.into());
        }
    }
    if let Some(wanted) = intent.rules.runtime_class {
        if let Some(own) = &spec.runtime_class_name {
            record("runtimeClassName", own, Source::Pod);
        } else {
            record("runtimeClassName", wanted.value, Source::Policy(wanted.rule));
            placement.runtime_class = Some(wanted.value.into());
        }
    }
    for wanted in &intent.rules.tolerations {
        record("toleration", wanted.value.key.as_deref().unwrap_or_default(), Source::Policy(wanted.rule));
        placement.tolerate(wanted.value);
    }
    outcomes
}
