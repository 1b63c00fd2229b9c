//! An upgrade to a plugin that does not become ready.

use std::collections::BTreeSet;

use serde_json::json;

use crate::lab::*;
use crate::wait::until_eq;

fn plugin_pods() -> BTreeSet<String> {
    pods_of("plugin").iter().map(|pod| pod["metadata"]["uid"].to_string()).collect()
}

#[test]
fn a_rollout_stops_at_the_first_plugin_that_is_not_ready_and_helm_fails() {
    let mut lab = Lab::alone(&[]);
    let before = plugin_pods();
    // Helm 3 compares an upgrade with the last one that succeeded, and so would leave what a failed one added.
    let revision = words("helm", "status gpuslot -n gpuslot -o json").json()["version"].take();
    lab.afterwards(move || {
        words("helm", &format!("rollback gpuslot {revision} -n gpuslot")).ok();
        await_rollout();
    });
    let unreadable = json!({"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "absent"}}});
    let values = json!({"plugin": {"env": [unreadable], "maxUnavailable": null}});
    let labs_values = std::env::var("LAB_VALUES").unwrap();
    let line = format!("upgrade gpuslot charts/gpuslot -n gpuslot -f {labs_values} -f - --wait --timeout 5s");
    words_with_input("helm", &line, &values).fails_with("deadline");

    let updated = "-n gpuslot get daemonset gpuslot-plugin -o jsonpath={.status.updatedNumberScheduled}";
    until_eq(|| kubectl(updated).ok(), "1");
    assert_eq!(before.difference(&plugin_pods()).count(), 1);
}
