//! The table of kinds, held to the kinds' own CRDs. The paths here are read from their schemas.

use serde_json::{Value, json};

use super::lab;
use super::processes::{CRDS, crds_in};
use crate::lab::*;
use crate::objects::*;

/// They have pod templates that no queue reads, or that are copied into a kind that is translated.
const LEFT_TO_THEIR_CHILDREN: [&str; 4] = ["Workload", "RayCronJob", "TrainingRuntime", "ClusterTrainingRuntime"];

/// The least that a schema takes, with a GPU request in each pod template. `None` if it needs and has nothing.
/// Adds the JSON pointer of each template to `found`.
fn filled(schema: &Value, path: &str, found: &mut Vec<String>) -> Option<Value> {
    if schema.pointer("/properties/spec/properties/containers/items/properties/image").is_some() {
        found.push(path.into());
        return Some(template_of(&annotated("work", "h100:2")));
    }
    // Kueue's webhook would turn its absence into a null, which the CRD refuses.
    if path.ends_with("/rayStartParams") {
        return Some(json!({}));
    }
    if schema["items"].is_object() {
        return Some(json!([filled(&schema["items"], &format!("{path}/0"), found)?]));
    }
    if schema["additionalProperties"].is_object() {
        return Some(json!({"Worker": filled(&schema["additionalProperties"], &format!("{path}/Worker"), found)?}));
    }
    let fields = schema["properties"].as_object()?.iter();
    let inner =
        fields.filter_map(|(name, field)| Some((name.clone(), filled(field, &format!("{path}/{name}"), found)?)));
    let mut object = Some(Value::from_iter(inner)).filter(|object| *object != json!({}))?;
    for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if object[name].is_null() {
            object[name] = if schema["properties"][name]["type"] == "integer" { json!(1) } else { json!("work") };
        }
    }
    Some(object)
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn every_pod_template_of_each_crd_is_translated_and_can_be_applied_again() {
    let lab = lab();
    let mut kinds = Vec::new();
    for crd in CRDS.into_iter().flat_map(crds_in) {
        let (group, kind) = (crd["spec"]["group"].as_str().unwrap(), crd["spec"]["names"]["kind"].as_str().unwrap());
        let stored =
            crd["spec"]["versions"].as_array().unwrap().iter().find(|version| version["storage"] == true).unwrap();
        let mut paths = Vec::new();
        let spec = filled(&stored["schema"]["openAPIV3Schema"]["properties"]["spec"], "/spec", &mut paths);
        if paths.is_empty() || LEFT_TO_THEIR_CHILDREN.contains(&kind) {
            continue;
        }
        let version = format!("{group}/{}", stored["name"].as_str().unwrap());
        let mut manifest = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "work"}, "spec": spec});
        if let Some(job) = manifest.pointer_mut("/spec/replicatedJobs/0/template/spec") {
            job["completionMode"] = "Indexed".into();
        }
        let explained = words_with_input(GPUSLOT, "explain -f - -o json", &manifest).json();
        for path in &paths {
            assert_eq!(
                explained.pointer(path).unwrap()["spec"]["containers"][0]["resources"]["limits"][GPU],
                "2",
                "{kind} {path}"
            );
        }
        // The cluster has the newer MPIJob.
        if version != "kubeflow.org/v1" || kind != "MPIJob" {
            assert_stored_translated(&lab, &manifest, &paths);
        }
        kinds.push(kind.to_owned());
    }
    kinds.sort();
    let expected = "JAXJob Job JobSet LeaderWorkerSet MPIJob MPIJob PaddleJob PyTorchJob RayCluster RayJob RayService TFJob XGBoostJob";
    assert_eq!(kinds.join(" "), expected);
}

fn assert_stored_translated(lab: &Lab, manifest: &Value, paths: &[String]) {
    // KubeRay writes a RayService back with its defaults, and so comes to own its lists.
    for verb in ["apply", "apply --server-side --force-conflicts"] {
        let stored = lab.send(verb, manifest).json();
        for path in paths {
            let template = stored.pointer(path).unwrap();
            assert_eq!(template["spec"]["containers"][0]["resources"]["limits"][GPU], "2", "{manifest} {path}");
            assert!(template["metadata"]["annotations"]["gpuslot.io/placement"].is_string(), "{manifest} {path}");
        }
        let again = lab.send(verb, manifest);
        assert_eq!(again.err, "", "{manifest}");
        let again = again.json();
        for path in paths {
            assert_eq!(again.pointer(path), stored.pointer(path), "{manifest} {path}");
        }
        words_with_input("kubectl", &format!("-n {} delete --cascade=foreground -f -", lab.namespace), manifest).ok();
    }
}
