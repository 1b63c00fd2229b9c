//! How values become the plugin's DaemonSet.

use serde_json::{Map, Value, json};

use super::{CHART, Rendered};

#[test]
fn one_plugin_changes_at_a_time_unless_more_are_asked_for() {
    let at_once = |plugin: Value| {
        let chart = Rendered::with_only(json!({"plugin": plugin}));
        chart.get("DaemonSet", "gpuslot-plugin")["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"].clone()
    };
    assert_eq!(at_once(json!({})), 1);
    assert_eq!(at_once(json!({"maxUnavailable": 20})), 20);
    assert_eq!(at_once(json!({"maxUnavailable": "10%"})), "10%");
}

#[test]
fn a_uuid_an_address_and_an_index_reach_the_plugin() {
    let uuid = "GPU-00000001-0000-0000-0000-000000000000";
    for (gpus, texts) in
        [(json!([0]), vec!["0"]), (json!([uuid, "0000:3b:00.0", "2", 3]), vec![uuid, "0000:3b:00.0", "2", "3"])]
    {
        let values = json!({"excludeGpus": gpus, "gpuResources": [{"name": "gpuslot.io/own", "types": gpus}]});
        let chart = Rendered::with_only(values);
        let container = &chart.get("DaemonSet", "gpuslot-plugin")["spec"]["template"]["spec"]["containers"][0];
        for expected in [
            json!({"name": "GPUSLOT_EXCLUDE_GPUS", "value": texts.join(",")}),
            json!({"name": "GPUSLOT_GPU_RESOURCES", "value": format!("gpuslot.io/own={}", texts.join("|"))}),
        ] {
            assert!(container["env"].as_array().unwrap().contains(&expected), "{expected} in {container:#}");
        }
    }
}

#[test]
fn admission_is_given_only_what_it_can_read_as_a_type() {
    let named = |types: Value| json!([{"name": "gpuslot.io/own", "types": types}]);
    let chart = Rendered::with_only(json!({"gpuResources": named(json!([4090, "0000:3b:00.0", "m10"]))}));
    let annotations = &chart.get("MutatingWebhookConfiguration", "gpuslot")["metadata"]["annotations"];
    let settings: Value = serde_json::from_str(annotations["gpuslot.io/settings"].as_str().unwrap()).unwrap();
    assert_eq!(settings["gpuResources"], named(json!(["4090", "m10"])));
}

/// A null for each value under `path` that the last release's list of names lacks. Helm drops a key that is null.
fn nulls_for_new_values(schema: &Value, path: &str, released: &str) -> Value {
    let mut nulls = Map::new();
    for (key, property) in schema["properties"].as_object().unwrap() {
        let path = format!("{path}.{key}");
        if !released.lines().any(|line| line == path) {
            nulls.insert(key.clone(), Value::Null);
        } else if property["properties"].is_object() {
            nulls.insert(key.clone(), nulls_for_new_values(property, &path, released));
        }
    }
    nulls.into()
}

/// `helm upgrade --reuse-values` takes the old chart's defaults in place of the new one's.
#[test]
fn the_last_releases_values_give_the_same_objects_as_the_defaults() {
    let schema = serde_json::from_slice(&std::fs::read(format!("{CHART}/values.schema.json")).unwrap()).unwrap();
    let released = std::fs::read_to_string("tests/released/recorded/interface.txt").unwrap();
    let nulls = nulls_for_new_values(&schema, "value ", &released);
    assert_eq!(Rendered::with_only(nulls).0, Rendered::with_only(json!({})).0);
}
