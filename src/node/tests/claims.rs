//! What a claim's containers get, and when they must wait.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::node::*;
use crate::api::gpu_node::GpuNodeSpec;
use crate::k8s::dra::ResourceClaim;
use crate::k8s::pod::Pod;
use crate::node::claims::{ClaimRefusal, PodClaims, Preparation, Prepared};
use crate::node::delivery::Delivery;
use crate::node::{Allocation, ClaimService, Claims, Input};

const SHARING: &str = "--shares=[{into: 2}]";

fn result(request: &str, device: &str) -> Value {
    json!({"request": request, "driver": "gpuslot.io", "device": device})
}

fn share(mib: u32) -> Value {
    let mut result = result("gpus", "gpu-0");
    result["consumedCapacity"] = json!({"gpu.nvidia.com/memory": format!("{mib}Mi")});
    result
}

/// The pod has one claim, whose UID is `uid`. Each container is its name and the requests that it names.
fn prepare(
    node: &TestNode,
    results: Value,
    containers: &[(&str, &[&str])],
    others: &[&Prepared],
) -> Result<Prepared, ClaimRefusal> {
    let container = |(name, requests): &(&str, &[&str])| {
        let claims = Vec::from_iter(requests.iter().map(|request| json!({"name": "own", "request": request})));
        json!({"name": name, "resources": {"claims": claims}})
    };
    let spec =
        json!({"containers": Vec::from_iter(containers.iter().map(container)), "resourceClaims": [{"name": "own"}]});
    let status = json!({"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "made"}]});
    let pod: Pod = serde_json::from_value(json!({"metadata": {"uid": "own"}, "spec": spec, "status": status})).unwrap();
    let claim = json!({"metadata": {"name": "made", "uid": "uid"}, "status": {"allocation": {"devices": {"results": results}}}});
    let claims: [ResourceClaim; 1] = [serde_json::from_value(claim).unwrap()];
    let snapshot = node.snapshot();
    let own = ["CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES"].map(String::from);
    let preparation = Preparation {
        of_pod: PodClaims { pod: &pod, claims: &claims, devices: &snapshot.devices },
        own_variables: &BTreeMap::from([("with-own".into(), own.into())]),
        config: &snapshot.listing.container_config,
        usage_root: None,
    };
    preparation.prepare("uid", others)
}

fn prepare_one(node: &TestNode, result: Value, others: &[&Prepared]) -> Result<Prepared, ClaimRefusal> {
    prepare(node, json!([result]), &[("main", &["gpus"])], others)
}

#[test]
fn a_claim_gets_what_allocate_would_give_under_a_name_that_stays() {
    let results =
        json!([result("gpus/near", "gpu-1"), result("gpus/near", "gpu-0"), {"request": "nic", "driver": "other"}]);
    let prepared = prepare(&TestNode::in_dra_mode(h100s(2), &[]), results, &[("main", &["gpus"])], &[]).unwrap();
    let by_limit = TestNode::serving(h100s(2), &[]).snapshot();
    let grant = by_limit.listing.offer(&resource(GPU)).grant(&ids(&["GPU-0", "GPU-1"])).unwrap();
    let [request] = &prepared.requests[..] else { panic!("{prepared:?}") };
    assert_eq!((request.cdi_name.as_str(), &request.edits), ("uid-gpus", &grant.edits));
}

#[test]
fn variables_list_all_of_a_containers_gpus_and_give_way_to_its_own() {
    let node = TestNode::in_dra_mode(h100s(2), &[]);
    let variables = |containers: &[(&str, &[&str])]| {
        let prepared = prepare(&node, json!([result("a", "gpu-0"), result("b", "gpu-1")]), containers, &[]).unwrap();
        assert_eq!(prepared.requests[0].edits.device_nodes.len(), 1);
        prepared.requests[0].edits.env.join(" ")
    };
    let of_both =
        "CUDA_VISIBLE_DEVICES=0,1 GPUSLOT_COUNT=2 GPUSLOT_UUIDS=GPU-0,GPU-1 NVIDIA_VISIBLE_DEVICES=GPU-0,GPU-1";
    assert_eq!(variables(&[("with-own", &["a", "b"])]), of_both);
    assert_eq!(
        variables(&[("one", &["a"]), ("both", &["a", "b"])]),
        "CUDA_DEVICE_ORDER=PCI_BUS_ID NVIDIA_VISIBLE_DEVICES=GPU-0"
    );
}

#[test]
fn a_gpu_is_refused_while_another_holds_it_or_it_has_a_fault() {
    let mut node = TestNode::in_dra_mode(h100s(3), &[]);
    let booked_twice = |uuid: &str| Err(ClaimRefusal::BookedTwice(uuid.into()));
    let first = prepare_one(&node, result("gpus", "gpu-0"), &[]).unwrap();
    assert_eq!(prepare_one(&node, result("gpus", "gpu-0"), &[&first]), booked_twice("GPU-0"));
    assert_eq!(prepare(&node, json!([result("a", "gpu-0"), result("b", "gpu-0")]), &[], &[]), booked_twice("GPU-0"));
    let mut monitor = result("gpus", "gpu-0");
    monitor["adminAccess"] = true.into();
    let monitor = prepare_one(&node, monitor, &[&first]).unwrap();
    assert_eq!(prepare_one(&node, result("gpus", "gpu-0"), &[&monitor]).as_ref(), Ok(&first));

    node.hold(vec![allocation("by-limit", "GPU-1")]);
    assert_eq!(prepare_one(&node, result("gpus", "gpu-1"), &[]), booked_twice("GPU-1"));
    node.raise("GPU-2", 79, None);
    assert!(prepare_one(&node, result("gpus", "gpu-2"), &[]).unwrap_err().to_string().contains("Xid 79"));
    assert_eq!(prepare_one(&node, result("gpus", "gpu-9"), &[]), Err(ClaimRefusal::Unknown("GPU-9".into())));
}

#[test]
fn a_cordon_spares_a_claim_and_hides_no_missing_driver() {
    let mut node = TestNode::in_dra_mode(h100s(1), &[]);
    let spec = GpuNodeSpec { cordon_all: Some(Default::default()), ..GpuNodeSpec::default() };
    node.apply(Input::Spec(spec));
    assert!(prepare_one(&node, result("gpus", "gpu-0"), &[]).is_ok());
    node.apply(Input::Delivery(Delivery { epoch: "of another load".into(), ..Delivery::default() }.into()));
    assert!(
        prepare_one(&node, result("gpus", "gpu-0"), &[]).unwrap_err().to_string().contains("driver is not running")
    );
}

#[test]
fn a_claim_that_comes_after_a_switch_waits_until_the_device_plugin_withholds_its_gpu() {
    let mut node = TestNode::serving(h100s(1), &[]);
    node.apply(Input::ClaimsFound);
    assert_eq!(node.offered(GPU).len(), 0);
    node.apply(Input::ClaimService(ClaimService { is_withdrawn: true, ..ClaimService::default() }));
    assert!(prepare_one(&node, result("gpus", "gpu-0"), &[]).unwrap_err().to_string().contains("is changing to"));
    node.hold(vec![Allocation { resource: "gpuslot.io/gpu-claim".into(), ..allocation("own", "GPU-0") }]);
    assert_eq!((node.offered(GPU).len(), node.snapshot().claims), (0, Some(Claims::Possible)));
    assert!(prepare_one(&node, result("gpus", "gpu-0"), &[]).is_ok());
}

#[test]
fn shares_never_add_up_to_more_than_the_card() {
    let node = TestNode::in_dra_mode(h100s(1), &[]);
    let half = prepare_one(&node, share(40_000), &[]).unwrap();
    assert!(half.requests[0].edits.env.contains(&"GPUSLOT_MEMORY_MIB=40000".into()));
    assert!(prepare_one(&node, share(41_559), &[&half]).is_ok());
    for too_much in [share(41_560), share(81_559), result("gpus", "gpu-0")] {
        assert_eq!(prepare_one(&node, too_much, &[&half]), Err(ClaimRefusal::BookedTwice("GPU-0".into())));
    }
    assert_eq!(prepare_one(&node, share(81_559), &[]).unwrap().requests[0].share, None);
}

#[test]
fn a_gpu_can_be_shared_only_where_the_site_and_the_cluster_allow_it() {
    let mut node = TestNode::in_dra_mode(h100s(1), &[SHARING]);
    assert_eq!(node.snapshot().devices[0].memory_for_claims().unwrap().0, 81_559);
    let no_shares = Some("the gate is off".into());
    node.apply(Input::ClaimService(ClaimService { no_shares, ..Default::default() }));
    assert_eq!((node.snapshot().devices[0].memory_for_claims(), node.problems()), (None, vec!["NotCut"]));
}
