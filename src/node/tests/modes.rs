//! Which of kubelet's APIs offers each GPU.

use serde_json::json;

use super::node::*;
use crate::gpu::Gpu;
use crate::node::claims::slice_devices;
use crate::node::{Allocation, Allocations, ClaimService, Claims, Input, NodeRequests, OtherDriver, SavedState};

fn claimed(pod: &str, id: &str) -> Allocation {
    Allocation { resource: "gpuslot.io/gpu-claim".into(), ..allocation(pod, id) }
}

impl TestNode {
    pub fn in_dra_mode(gpus: Vec<Gpu>, flags: &[&str]) -> Self {
        let mut node = Self::serving(gpus, &[&["--mode=dra"], flags].concat());
        node.deliver(|delivery| delivery.has_cdi = true);
        node.apply(Input::ClaimService(ClaimService { is_published: true, ..ClaimService::default() }));
        node
    }

    fn label(&mut self, mode: &str) {
        self.apply(Input::Node(NodeRequests { mode_label: Some(mode.into()), ..NodeRequests::default() }));
    }

    fn published(&self) -> Vec<String> {
        slice_devices(&self.snapshot()).into_iter().map(|device| device.name).collect()
    }

    fn show_count(&mut self, count: u32) {
        self.apply(Input::Shown(serde_json::from_value(json!({"status": {"allocatable": {GPU: count}}})).unwrap()));
    }

    fn withdraw_slice(&mut self) {
        self.apply(Input::ClaimService(ClaimService { is_withdrawn: true, ..ClaimService::default() }));
    }
}

#[test]
fn claims_get_no_gpu_until_kubelet_has_none_and_every_holder_is_known() {
    let mut node = TestNode::serving(h100s(2), &["--has-dra=true"]);
    node.deliver(|delivery| delivery.has_cdi = true);
    node.show_count(2);
    node.apply(Input::Allocations(Allocations { is_complete: false, ..settled() }));
    node.label("DRA");
    assert_eq!((node.offered(GPU).len(), node.published().len()), (2, 0));
    node.show_count(0);
    node.wait(10);
    assert_eq!((node.offered(GPU).len(), node.published().len()), (0, 0));
    assert_eq!(node.reason(0), "the node is changing to the mode dra");
    node.hold(vec![allocation("earlier", "GPU-0")]);
    assert_eq!(node.published(), ["gpu-1"]);
    assert_eq!(Vec::from_iter(node.snapshot().listing.resources()), [resource(GPU)]);
    node.hold(vec![claimed("later", "GPU-1")]);
    assert_eq!((node.published().len(), node.snapshot().listing.resources().len()), (2, 0));
}

#[test]
fn kubelet_gets_no_gpu_until_the_slice_has_gone_and_a_restart_forgets_no_claim() {
    let mut node = TestNode::in_dra_mode(h100s(2), &[]);
    node.hold(vec![claimed("earlier", "GPU-0")]);
    node.label("devicePlugin");
    node.wait(10);
    assert_eq!((node.offered(GPU).len(), node.published().len()), (0, 0));
    node.withdraw_slice();
    assert_eq!(node.offered(GPU), ["GPU-1"]);

    let saved = SavedState::from_json(&node.state.saved().to_json()).unwrap();
    let mut node = TestNode::starting(h100s(2), &[], saved);
    node.start();
    assert_eq!(node.offered(GPU).len(), 0);
    node.withdraw_slice();
    assert_eq!((node.offered(GPU).len(), node.snapshot().claims), (2, Some(Claims::Past)));
}

#[test]
fn a_plugin_that_leaves_empties_its_slice_at_once_and_stays_for_a_pod_that_is_on_its_way() {
    let mut node = TestNode::in_dra_mode(h100s(1), &[]);
    node.show_count(0);
    node.apply(Input::Leaving);
    assert_eq!(node.published().len(), 0);
    node.wait(1);
    node.apply(Input::Allocations(Allocations { is_admitting: true, ..settled() }));
    node.wait(2);
    assert!(node.state.is_withdrawing());
    node.hold(Vec::new());
    node.wait(1);
    assert!(!node.state.is_withdrawing());
}

#[test]
fn a_label_that_cannot_be_followed_is_reported_and_changes_nothing() {
    for (flags, label, words) in
        [(&[][..], "dra", "installed for a cluster without it"), (&["--has-dra=true"], "drb", "\"drb\" is neither")]
    {
        let mut node = TestNode::serving(h100s(1), flags);
        node.label(label);
        let snapshot = node.snapshot();
        assert!(snapshot.problems[0].to_string().contains(words), "{:?}", snapshot.problems);
        assert_eq!((node.offered(GPU).len(), snapshot.claims), (1, None));
    }
}

#[test]
fn nothing_is_published_beside_another_driver_or_without_cdi_and_the_pod_is_unready_until_it_is() {
    let mut node = TestNode::in_dra_mode(h100s(1), &[]);
    assert!(node.snapshot().is_ready);
    let other_driver = Some(OtherDriver::Named("gpu.example.com".into()));
    node.apply(Input::ClaimService(ClaimService { other_driver, ..ClaimService::default() }));
    assert_eq!((node.published().len(), node.problems(), node.snapshot().is_ready), (0, vec!["AnotherPlugin"], false));
    node.apply(Input::ClaimService(ClaimService::default()));
    node.deliver(|_| {});
    assert_eq!((node.published().len(), node.problems()), (0, vec!["NoCdi"]));
}

#[test]
fn a_device_has_nvidias_attributes_and_the_smallest_comes_first() {
    let mut gpus = h100s(2);
    slice(&mut gpus[1], &["1g.10gb"]);
    let devices = slice_devices(&TestNode::in_dra_mode(gpus, &["--mig-strategy=mixed"]).snapshot());
    assert_eq!((devices[0].name.as_str(), devices[1].name.as_str()), ("mig-1-0", "gpu-0"));
    let expected = json!({
        "name": "mig-1-0",
        "capacity": {"gpu.nvidia.com/memory": {"value": "9984Mi"}},
        "attributes": {
            "gpu.nvidia.com/type": {"string": "mig"},
            "gpu.nvidia.com/uuid": {"string": "MIG-1-0"},
            "gpu.nvidia.com/parentUUID": {"string": "GPU-1"},
            "gpu.nvidia.com/profile": {"string": "1g.10gb"},
            "gpu.nvidia.com/productName": {"string": "NVIDIA H100 80GB HBM3"},
            "gpu.nvidia.com/architecture": {"string": "Hopper"},
            "gpu.nvidia.com/cudaComputeCapability": {"version": "9.0.0"},
            "gpu.nvidia.com/driverVersion": {"version": "580.65.6"},
            "gpuslot.io/class": {"string": "mig"},
            "gpuslot.io/shareable": {"bool": false},
            "resource.kubernetes.io/pciBusID": {"string": "0000:11:00.0"},
        },
    });
    assert_eq!(json!(devices[0]), expected);
}
