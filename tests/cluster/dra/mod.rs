//! What only DRA mode does. `make test-dra` runs these, and the tests of allocation, faults, visibility and usage too.

mod claims;
mod shares;
mod switching;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::allocation::models;
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

fn doctor(lab: &Lab, pod: &str) -> String {
    gpuslot(&format!("doctor {pod} -n {}", lab.namespace)).out
}

fn templates(lab: &Lab) -> usize {
    lab.kubectl("get resourceclaimtemplates -o name").ok().lines().count()
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn a_mixed_node_is_one_pool() {
    let node = Node::MIXED;
    let lab = Lab::using(&[node]);
    let machine = node.machine();
    let with_libc = |pod: Value| pod.with("/spec/containers/0/image", json!(DEBIAN_IMAGE));
    // The plain limit comes first, and must leave the A10.
    let plain = lab.start(&with_libc(limited("plain", GPU, 1, "mixed")));
    let a10 = lab.start(&with_libc(annotated("a10", "a10")));
    let m10s = lab.start(&with_libc(annotated("m10s", "m10:2")));
    let cards = [&plain, &a10, &m10s].map(|task| models(task, &machine).join(" + "));
    assert_eq!(cards, ["Tesla M10", "NVIDIA A10", "Tesla M10 + Tesla M10"]);
    assert_eq!(BTreeSet::from_iter([&plain, &a10, &m10s].iter().flat_map(|task| task.uuids())).len(), 4);
    for (task, ordinals) in [(&plain, "0"), (&a10, "0"), (&m10s, "0,1")] {
        let own = machine.gpus.iter().filter(|gpu| task.uuids().contains(&gpu.uuid));
        let minors = BTreeSet::from_iter(own.map(|gpu| gpu.minor.to_string()));
        assert_eq!(task.get("open").unwrap(), Vec::from_iter(minors).join(" "));
        assert_eq!(task.get("CUDA_VISIBLE_DEVICES"), Some(ordinals));
        assert_eq!(task.get("NVIDIA_VISIBLE_DEVICES"), task.get("GPUSLOT_UUIDS"));
        assert!(task.get("libcuda").unwrap().parse::<u32>().is_ok(), "{task:?}");
    }
    lab.kubectl("exec plain -- /opt/gpuslot/gpuslot-run --version").ok();

    lab.create(&limited("fifth", GPU, 1, "mixed"));
    lab.await_unschedulable("fifth");
    until_contains(|| doctor(&lab, "fifth"), "mixed: 0 free, 4 allocated");
    lab.kubectl("delete pod a10").ok();
    assert_eq!(lab.inside("fifth").uuids(), a10.uuids());
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn a_pod_gets_the_gpu_or_the_node_that_it_names_and_a_dry_run_makes_nothing() {
    let node = Node::A100;
    let lab = Lab::using(&[node]);
    let uuid = node.machine().uuids_in_pci_order().remove(2);
    let request = format!("uuid: {}", uuid.to_uppercase());
    lab.dry_run(&annotated("probe", &request)).ok();
    assert_eq!(templates(&lab), 0);
    assert_eq!(lab.start(&annotated("first", &request)).uuids(), [uuid]);
    lab.create(&annotated("second", &request));
    lab.await_unschedulable("second");
    until_contains(|| doctor(&lab, "second"), "a100: 0 free, 1 allocated");
    assert_eq!(templates(&lab), 1);
    let unknown = "uuid: GPU-12345678-1234-1234-1234-123456789abc";
    lab.dry_run(&annotated("probe", unknown)).fails_with("no node in DRA mode has GPU-12345678");
    lab.dry_run(&annotated("probe", "m10:4")).fails_with("the most on one node is 3");

    let mut named = pod("named").with("/spec/nodeName", json!("a100"));
    named["spec"]["containers"][0]["resources"] = json!({"limits": {GPU: 2}});
    named["spec"]["containers"][0]["env"] = json!([{"name": "CUDA_VISIBLE_DEVICES", "value": "1"}]);
    let inside = lab.start(&named);
    assert_eq!((inside.uuids().len(), inside.get("CUDA_VISIBLE_DEVICES")), (2, Some("1")));
    assert_eq!(lab.node_of("named"), "a100");
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn a_deployments_pod_has_the_same_gpu_after_a_reboot_and_slices_return_after_a_kubelet_restart() {
    let node = Node::SPARE;
    let mut lab = Lab::using(&[node]);
    let removal = format!("-n {} delete deployment served --cascade foreground", lab.namespace);
    lab.afterwards(move || drop(kubectl(&removal)));
    // So that the Deployment has another GPU than the first free one.
    lab.start(&limited("filler", GPU, 1, "spare"));
    lab.create(&maker_of("Deployment", &limited("served", GPU, 1, "spare")));
    let before = lab.inside("deployment/served");
    lab.kubectl("delete pod filler").ok();

    let slice = || kubectl("get resourceslice spare.gpuslot.io -o jsonpath={.metadata.uid}").out;
    let old_slice = slice();
    node.restart_kubelet();
    until("a new slice", slice, |uid| !uid.is_empty() && *uid != old_slice);
    until_eq(|| node.offered(), 2);

    let status =
        || lab.kubectl("get pods -l app=served -o json").json()["items"][0]["status"]["containerStatuses"][0].take();
    assert_eq!(status()["restartCount"], 0);
    node.reboot();
    until("the container to start again", status, |now| now["restartCount"] == 1 && now["ready"] == true);
    let after = lab.inside("deployment/served");
    for key in ["HOSTNAME", "GPUSLOT_UUIDS", "open", "files"] {
        assert_eq!(after.get(key), before.get(key), "{key}");
    }
    let is_recorded = |task: &Value| task["pod"] == after.get("HOSTNAME").unwrap() && task["end"].is_null();
    until(
        "a record since the reboot",
        || lab.usage(""),
        |usage| usage["tasks"].as_array().unwrap().iter().any(is_recorded),
    );
    assert_ne!(lab.start(&limited("next", GPU, 1, "spare")).uuids(), before.uuids());
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn a_job_can_be_applied_again_and_gets_its_template_back() {
    let lab = Lab::using(&[Node::L40S]);
    let job = job_of(&limited("job", GPU, 1, "l40s")).with("/spec/suspend", json!(true));
    let stored = lab.send("apply", &job).json();
    assert_eq!(lab.send("apply", &job).json()["spec"]["template"], stored["spec"]["template"]);
    lab.kubectl("delete resourceclaimtemplates --all").ok();
    lab.send("apply", &job.with("/spec/suspend", json!(false))).ok();
    assert_eq!(lab.inside("job/job").uuids().len(), 1);
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn doctor_names_the_quota_that_claims_escape_and_the_one_that_holds_them() {
    let lab = Lab::using(&[Node::L40S]);
    let key = "gpu.gpuslot.io.deviceclass.resource.k8s.io/devices";
    lab.kubectl("create quota limits --hard requests.nvidia.com/gpu=0").ok();
    let said = until_contains(|| gpuslot("doctor").out, &format!("{}/limits", lab.namespace));
    assert!(said.contains(&format!("add {key}")), "{said}");

    lab.kubectl(&format!("create quota claims --hard {key}=1")).ok();
    until_contains(|| lab.kubectl("get quota claims -o jsonpath={.status.used}").ok(), key);
    lab.start(&annotated("first", "l40s"));
    lab.create(&annotated("second", "l40s"));
    let said = until_contains(|| doctor(&lab, "second"), "its claim cannot be made");
    assert!(said.contains("exceeded quota: claims"), "{said}");

    lab.kubectl("create quota templates --hard count/resourceclaimtemplates.resource.k8s.io=0").ok();
    let send = || lab.send("create", &annotated("third", "l40s:2"));
    send().fails_with("cannot make the ResourceClaimTemplate");
}

#[test]
#[ignore = "needs mode: dra; make test-dra"]
fn without_the_feature_gate_a_share_is_a_whole_gpu() {
    let mut lab = Lab::alone(&[Node::SPARE]);
    lab.configure(shares::values());
    until_contains(|| gpuslot("doctor").out, "has the feature gate DRAConsumableCapacity off");
    let inside = lab.start(&annotated("task", "share: 3GB"));
    assert_eq!((inside.uuids().len(), inside.get("GPUSLOT_MEMORY_MIB")), (1, None));
}
