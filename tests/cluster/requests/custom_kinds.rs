//! The kinds that a CRD defines, on CRDs that take any field. `make test-integrations` has the real ones.

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::until_eq;

/// One keeps its templates in a list, and the other in a map.
const KINDS: [(&str, &str, &str); 2] = [
    ("ray.io", "RayCluster", "/spec/workerGroupSpecs/0/template"),
    ("kubeflow.org", "PyTorchJob", "/spec/pytorchReplicaSpecs/Worker/template"),
];

fn manifest(group: &str, kind: &str, pod: &Value) -> Value {
    let replicas = json!({"groupName": "gpu", "replicas": 1, "template": template_of(pod)});
    let spec = match kind {
        "RayCluster" => json!({"workerGroupSpecs": [replicas]}),
        _ => json!({"pytorchReplicaSpecs": {"Worker": replicas}}),
    };
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "work"}, "spec": spec})
}

/// They stay for the rest of the run.
fn define_kinds(lab: &Lab) {
    for (group, kind, _) in KINDS {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
        });
        words_with_input("kubectl", "apply -f -", &crd).ok();
        until_eq(|| lab.dry_run(&manifest(group, kind, &pod("work"))).code, Some(0));
    }
}

#[test]
fn a_custom_kind_is_translated_applied_again_and_changed() {
    let lab = Lab::using(&[]);
    define_kinds(&lab);
    for (group, kind, path) in KINDS {
        for (pod, limits) in [
            (annotated("work", "h100:4"), json!({GPU: "4"})),
            (annotated("work", "m10:2"), json!({"gpuslot.io/m10": "2"})),
            (pod("work"), Value::Null),
        ] {
            let stored = lab.send("apply", &manifest(group, kind, &pod)).json();
            let has = &stored.pointer(path).unwrap()["spec"]["containers"][0]["resources"]["limits"];
            assert_eq!(*has, limits, "{kind}");
            assert_eq!(lab.send("apply", &manifest(group, kind, &pod)).json()["spec"], stored["spec"], "{kind}");
        }
        lab.dry_run(&manifest(group, kind, &annotated("work", "h100:5")).with("/metadata/name", json!("large")))
            .fails_with("the most on one node is 4");
    }
}

/// For a test that has stopped the webhook.
pub fn assert_only_those_with_a_request_are_refused(lab: &Lab) {
    define_kinds(lab);
    for (group, kind, _) in KINDS {
        lab.dry_run(&manifest(group, kind, &limited("work", GPU, 1, "h100"))).ok();
        lab.dry_run(&manifest(group, kind, &annotated("work", "h100"))).fails_with("\"workloads.gpuslot.io\"");
    }
}
