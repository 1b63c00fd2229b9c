//! What `status` calls free, held against the real scheduler.

use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::until_eq;

#[test]
fn a_new_pod_gets_a_free_gpu_and_none_that_is_reserved_or_drained() {
    let node = Node::H100;
    let mut lab = Lab::alone(&[node]);
    lab.change("taint node h100 nvidia.com/gpu=present:NoSchedule", "taint node h100 nvidia.com/gpu-");
    assert_eq!(node.states(), ["free"; 4]);
    lab.start(&annotated("plain", "h100"));
    lab.kubectl("delete pod plain").ok();

    lab.change("taint node h100 team=genomics:NoSchedule", "taint node h100 team-");
    until_eq(|| node.states(), ["reserved"; 4]);
    let page = gpuslot("status h100").ok();
    assert!(page.contains("reserved  for pods that tolerate the taint team=genomics:NoSchedule"), "{page}");
    lab.start(&annotated("member", "h100").with("/spec/tolerations", json!([{"key": "team", "operator": "Exists"}])));
    lab.kubectl("delete pod member").ok();

    lab.change("cordon h100", "uncordon h100");
    kubectl("taint node h100 team-").ok();
    until_eq(|| node.states(), ["drained"; 4]);
    lab.create(&annotated("later", "h100"));
    lab.await_unschedulable("later");
    kubectl("uncordon h100").ok();
    assert_eq!(lab.inside("later").uuids().len(), 1);
}
