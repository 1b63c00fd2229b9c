//! Argo Workflows.

use serde_json::json;

use super::lab;
use crate::lab::*;
use crate::objects::*;
use crate::wait::until_eq;

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn an_annotated_step_gets_its_gpus_and_the_next_step_none() {
    let lab = lab();
    lab.kubectl("create role executor --verb create,patch --resource workflowtaskresults.argoproj.io").ok();
    lab.kubectl(&format!("create rolebinding executor --role executor --serviceaccount {}:default", lab.namespace))
        .ok();
    let reporting = json!({"image": IMAGE, "command": ["sh", "-c", REPORT]});
    let templates = json!([
        {"name": "all", "steps": [[{"name": "basecall", "template": "basecall"}], [{"name": "sum", "template": "sum"}]]},
        {"name": "basecall", "metadata": {"annotations": {"gpuslot.io/accelerator": "h100:4"}}, "container": reporting},
        {"name": "sum", "container": reporting},
    ]);
    lab.create(&json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "run"},
        "spec": {"entrypoint": "all", "templates": templates},
    }));
    until_eq(|| lab.kubectl("get workflow run -o jsonpath={.status.phase}").ok(), "Succeeded");

    let pods = lab.kubectl("get pods -o name").ok();
    let inside = |step: &str| lab.inside(&format!("{} -c main", pods.lines().find(|pod| pod.contains(step)).unwrap()));
    assert_eq!(inside("basecall").uuids(), Node::H100.machine().uuids_in_pci_order());
    assert_eq!(inside("sum").get("NVIDIA_VISIBLE_DEVICES"), Some("void"));
}
