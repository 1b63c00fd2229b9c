//! Claims and slices that others write.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use super::doctor;
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

fn claim(name: &str, requests: Value) -> Value {
    json!({
        "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name},
        "spec": {"devices": {"requests": requests}},
    })
}

/// With a selector as NVIDIA's manual would write it.
fn h100s(count: u32) -> Value {
    let nvidias = "device.attributes['gpu.nvidia.com']";
    let expression = format!(
        "{nvidias}.architecture == 'Hopper' && {nvidias}.cudaComputeCapability.isGreaterThan(semver('8.9.0')) \
         && device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))"
    );
    json!({"deviceClassName": "gpu.gpuslot.io", "count": count, "selectors": [{"cel": {"expression": expression}}]})
}

fn pod_with(name: &str, claims: Value, named: Value) -> Value {
    let pod = pod(name).with("/spec/resourceClaims", claims);
    pod.with("/spec/containers/0/resources", json!({"claims": named}))
}

fn slice(name: &str, driver: &str, node: &str, devices: Value) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    json!({
        "apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": name},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices},
    })
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn a_container_with_two_claims_of_its_own_has_variables_for_all_their_gpus() {
    let node = Node::H100;
    let lab = Lab::using(&[node]);
    let alternatives = json!([h100s(1).with("/name", json!("large"))]);
    let mut claims = Vec::new();
    for (name, request) in [("pair", json!({"exactly": h100s(2)})), ("either", json!({"firstAvailable": alternatives}))]
    {
        let claim = claim(name, json!([request.with("/name", json!("gpu"))]));
        lab.create(
            &claim.clone().with("/kind", json!("ResourceClaimTemplate")).with("/spec", json!({"spec": claim["spec"]})),
        );
        claims.push(json!({"name": name, "resourceClaimTemplateName": name}));
    }
    let named = json!([{"name": "pair"}, {"name": "either", "request": "gpu"}]);
    let inside = lab.start(&pod_with("own", claims.into(), named));
    assert_eq!(inside.uuids(), node.machine().uuids_in_pci_order()[..3]);
    assert_eq!(inside.get("CUDA_VISIBLE_DEVICES"), Some("0,1,2"));
    assert_eq!(inside.get("open").unwrap().split(' ').count(), 3);
    until_eq(|| node.states(), ["allocated", "allocated", "allocated", "free"]);
    until_eq(|| lab.usage("")["tasks"][0]["gpus"].as_array().map(Vec::len), Some(3));
}

/// The scheduler's fault is rare, so the test writes the second booking itself.
#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn a_gpu_that_is_booked_twice_is_refused_and_the_pod_is_told_why() {
    let node = Node::L40S;
    let lab = Lab::using(&[node]);
    let held = lab.start(&annotated("first", "l40s")).uuids();
    let booked = lab.kubectl("get resourceclaims -o json").json()["items"][0].take();
    // What is prepared must be known to the next plugin too.
    node.restart_plugin();
    until_eq(|| node.offered(), 2);
    lab.create(&claim("twin", booked["spec"]["devices"]["requests"].clone()));
    let status = json!({"status": {"allocation": booked["status"]["allocation"]}});
    let patch = format!(
        "-n {} patch resourceclaim twin --subresource status --type merge --patch-file /dev/stdin",
        lab.namespace
    );
    words_with_input("kubectl", &patch, &status).ok();
    lab.create(&pod_with("second", json!([{"name": "twin", "resourceClaimName": "twin"}]), json!([{"name": "twin"}])));

    let told = format!("{} was booked twice, and another pod has it", held[0]);
    until_contains(|| lab.kubectl("describe pod second").ok(), &told);
    assert!(doctor(&lab, "second").contains(&told));
    assert_eq!(lab.pod("second")["status"]["phase"], "Pending");
    lab.kubectl("delete pod first").ok();
    // Any change to the pod has kubelet try again at once.
    lab.kubectl("label pod second again=1").ok();
    assert_eq!(lab.inside("second").uuids(), held);
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn a_node_whose_gpus_another_plugin_or_driver_serves_offers_none() {
    let node = Node::SPARE;
    let mut lab = Lab::using(&[node]);
    let socket = node.root().join("var/lib/kubelet/device-plugins/nvidia-gpu.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    until_eq(|| node.published(), Some(Vec::new()));
    drop(listener);
    std::fs::remove_file(socket).unwrap();
    node.await_all_free();

    // It would wait five minutes for that driver to return.
    lab.afterwards(move || node.restart_plugin());
    lab.afterwards(|| drop(kubectl("delete resourceslices other")));
    let device = json!({"name": "gpu-0", "attributes": {"uuid": {"string": node.machine().gpus[0].uuid}}});
    lab.create(&slice("other", "gpu.example.com", "spare", json!([device])));
    until_eq(|| node.published(), Some(Vec::new()));
    await_finding("spare: no GPU is offered, because the DRA driver gpu.example.com serves this node's GPUs");
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn a_plugins_token_writes_only_its_own_slice() {
    let _lab = Lab::using(&[Node::H100, Node::MIXED]);
    let pod = Node::H100.plugin()["metadata"]["name"].as_str().unwrap().to_owned();
    let token =
        kubectl(&format!("-n gpuslot create token gpuslot-plugin --bound-object-kind Pod --bound-object-name {pod}"))
            .ok();
    let call = |verb: &str, path: &str, kind: &str, body: Value| {
        let url = format!("https://10.200.0.1:6443/apis/resource.k8s.io/v1/resourceslices{path}?dryRun=All");
        let headers = [format!("-HAuthorization: Bearer {token}"), format!("-HContent-Type: application/{kind}")];
        run("curl", &["-sk", &format!("-X{verb}"), &headers[0], &headers[1], "-d", &body.to_string(), &url], "").ok()
    };
    let change = |name: &str| call("PATCH", name, "merge-patch+json", json!({"spec": {"devices": []}}));
    let delete = |name: &str| call("DELETE", name, "json", json!({"dryRun": ["All"]}));
    let create = |name: &str, driver: &str, node: &str| call("POST", "", "json", slice(name, driver, node, json!([])));
    for allowed in [change("/h100.gpuslot.io"), delete("/h100.gpuslot.io")] {
        assert!(allowed.contains(r#""kind": "ResourceSlice""#), "{allowed}");
    }
    for refused in
        [change("/mixed.gpuslot.io"), delete("/mixed.gpuslot.io"), create("cpu.gpuslot.io", "gpuslot.io", "cpu")]
    {
        assert!(refused.contains("only about the node that it runs on"), "{refused}");
    }
    for refused in
        [create("cpu.gpuslot.io", "gpuslot.io", "h100"), create("h100.gpuslot.io", "gpu.example.com", "h100")]
    {
        assert!(refused.contains("only its own ResourceSlice"), "{refused}");
    }
}
