//! A node that changes its mode under running pods. It runs whichever mode the chart has.

use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

#[test]
fn a_node_switches_either_way_and_offers_each_gpu_as_its_holder_ends() {
    if kubectl("get deviceclass gpu.gpuslot.io").code != Some(0) {
        helm("upgrade --dry-run=server", &json!({"mode": "dra"})).fails_with("needs Kubernetes 1.34 or later");
        return;
    }
    let node = Node::SPARE;
    let mut lab = Lab::alone(&[node]);
    lab.afterwards(move || {
        kubectl("label node spare gpuslot.io/mode-").ok();
        until_eq(|| node.published().is_some(), in_dra_mode());
        node.await_all_free();
    });
    let task = |name: &str| limited(name, GPU, 1, "spare");
    let is_claimed = |name: &str| lab.pod(name)["spec"]["resourceClaims"].is_array();
    node.switch_to(&lab, "devicePlugin");
    let by_limit = lab.start(&task("by-limit")).uuids();

    node.switch_to(&lab, "dra");
    let by_claim = lab.start(&task("by-claim")).uuids();
    assert_eq!(node.published(), Some(by_claim.clone()));
    assert_eq!((node.allocatable(GPU).as_str(), is_claimed("by-claim")), ("0", true));
    assert_ne!(by_claim, by_limit);
    lab.create(&task("next-claim"));
    lab.await_unschedulable("next-claim");
    assert_eq!(lab.pod("by-limit")["status"]["phase"], "Running");
    lab.kubectl("delete pod by-limit").ok();
    assert_eq!(lab.inside("next-claim").uuids(), by_limit);
    lab.kubectl("delete pod next-claim").ok();

    node.switch_to(&lab, "devicePlugin");
    // A new plugin must learn of the claim before it offers anything.
    node.restart_plugin();
    assert_eq!(lab.start(&task("again-limit")).uuids(), by_limit);
    assert_eq!((node.published(), is_claimed("again-limit")), (None, false));
    lab.create(&task("last"));
    lab.await_unschedulable("last");
    until_contains(|| gpuslot("status spare").out, "held as gpuslot.io/gpu-claim");
    assert_eq!(lab.pod("by-claim")["status"]["phase"], "Running");
    lab.kubectl("delete pod by-claim --timeout 60s").ok();
    assert_eq!(lab.inside("last").uuids(), by_claim);
}
