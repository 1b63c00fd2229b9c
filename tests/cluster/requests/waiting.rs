//! What no node can run is denied or warned of, and the scheduler agrees.

use serde_json::{Value, json};

use super::set_policy;
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains};

fn on_any_node(pod: Value) -> Value {
    pod.with("/spec/nodeSelector", Value::Null)
}

#[test]
fn a_task_that_fits_nowhere_is_denied_and_any_other_pod_waits_with_its_cause() {
    let lab = Lab::using(&[Node::H100]);
    let cause = "no node can give 64 of nvidia.com/gpu: the most on one node is";
    let large = on_any_node(limited("large", GPU, 64, ""));
    let task = from_nextflow(large.clone());
    for object in [job_of(&task), task] {
        lab.dry_run(&object).fails_with(cause);
    }

    let created = lab.send("create", &large);
    assert!(created.err.contains(cause), "{created:?}");
    lab.await_unschedulable("large");
    let resolved = lab.pod("large")["metadata"]["annotations"]["gpuslot.io/resolved"].to_string();
    let findings = gpuslot(&format!("doctor large -n {}", lab.namespace)).out;
    assert!(resolved.contains(cause) && findings.contains(cause), "{resolved}\n{findings}");
}

#[test]
fn under_wait_a_request_runs_once_its_node_has_come() {
    let node = Node::L40S;
    let mut lab = Lab::alone(&[node]);
    lab.afterwards(|| set_policy("{}\n"));
    let pod = annotated("task", "l40s").with("/spec/nodeSelector", json!({"lab.test/late": "true"}));
    lab.dry_run(&pod).fails_with("its nodeSelector excludes every node that can give it 1 of nvidia.com/gpu (l40s)");

    set_policy("whenNoNodeFits: wait\n");
    until("both replicas to follow", || lab.send("create", &pod), |sent| sent.code == Some(0));
    lab.await_unschedulable("task");
    lab.change("label node l40s lab.test/late=true", "label node l40s lab.test/late-");
    assert_eq!(lab.inside("task").uuids().len(), 1);
    until_contains(|| lab.dry_run(&annotated("other", "b200")).err, "Warning: no node that is up can run the pod");
}

#[test]
fn toils_job_runs_on_the_type_that_its_affinity_names_and_can_be_applied_again() {
    let node = Node::L40S;
    let lab = Lab::using(&[node]);
    let term = json!({"matchExpressions": [{"key": "accelerator", "operator": "In", "values": ["nvidia-l40s"]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let pod = on_any_node(limited("toil", GPU, 2, "")).with("/spec/affinity", json!({"nodeAffinity": required}));
    let job = job_of(&pod.with("/metadata/labels", json!({"toil_run": "run"})));
    lab.send("apply", &job).ok();
    assert_eq!(lab.inside("job/toil").uuids(), node.machine().uuids_in_pci_order());
    assert_eq!(lab.send("apply", &job).err, "");
}
