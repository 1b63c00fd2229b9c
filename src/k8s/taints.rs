//! Which taints keep a pod off a node, judged as the scheduler does.

use k8s_openapi::api::core::v1::{Taint, Toleration};

/// Taints under this prefix come and go with the node's condition.
const CONDITION_PREFIX: &str = "node.kubernetes.io/";

/// Those of a node that is ready, and takes no new pod all the same. Memory pressure stops only pods that request none.
const TROUBLES: [&str; 3] =
    ["node.kubernetes.io/disk-pressure", "node.kubernetes.io/pid-pressure", "node.kubernetes.io/network-unavailable"];

/// The key of a taint that keeps new pods off the node until it has recovered.
pub fn trouble(taints: &[Taint]) -> Option<&'static str> {
    TROUBLES.into_iter().find(|key| taints.iter().any(|taint| taint.key == *key))
}

/// The first taint that keeps a pod with these tolerations off the node for good.
pub fn untolerated<'a>(taints: &'a [Taint], tolerations: &[Toleration]) -> Option<&'a Taint> {
    let is_tolerated = |taint: &Taint| tolerations.iter().any(|toleration| tolerates(toleration, taint));
    taints.iter().find(|taint| is_permanent(taint) && !is_tolerated(taint))
}

pub fn is_permanent(taint: &Taint) -> bool {
    taint.effect != "PreferNoSchedule" && !taint.key.starts_with(CONDITION_PREFIX)
}

/// Tolerates the `NoSchedule` taint with this key, whatever its value.
pub fn toleration_of(key: &str) -> Toleration {
    Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let key = text(&toleration.key);
    let effect = text(&toleration.effect);
    let has_key = key.is_empty() || key == taint.key;
    let has_effect = effect.is_empty() || effect == taint.effect;
    let has_value = text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value);
    has_key && has_effect && has_value
}

/// To Kubernetes an absent text is an empty one.
fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    fn keeps_off(taint: Value, toleration: Value) -> bool {
        untolerated(&[Taint::deserialize(taint).unwrap()], &[Toleration::deserialize(toleration).unwrap()]).is_some()
    }

    #[test]
    fn only_a_permanent_taint_that_is_not_tolerated_keeps_a_pod_off() {
        let taint = || json!({"key": "pool", "value": "a", "effect": "NoSchedule"});
        assert!(!keeps_off(taint(), json!({"key": "pool", "value": "a"})));
        assert!(!keeps_off(taint(), json!({"operator": "Exists"})));
        assert!(keeps_off(taint(), json!({"key": "pool", "value": "b"})));
        assert!(keeps_off(taint(), json!({"key": "pool", "operator": "Exists", "effect": "NoExecute"})));

        let unrelated = || json!({"key": "other"});
        assert!(!keeps_off(json!({"key": "pool", "effect": "PreferNoSchedule"}), unrelated()));
        assert!(!keeps_off(json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}), unrelated()));
    }
}
