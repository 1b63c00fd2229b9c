//! A task can use its GPU on every common kind of node. `tests/nvidia/stack-node` makes them, with NVIDIA's real
//! Container Toolkit and libcuda, and the chart is installed with no setting.

use std::fs;

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

const NVIDIA_DEFAULT: Node = Node("nvidia-default");
const NVIDIA_INSTALLED: Node = Node("nvidia-installed");
pub const OPERATOR: Node = Node("operator");
pub const DRIVER_ONLY: Node = Node("driver-only");
const NO_CDI: Node = Node("no-cdi");
const RED_HAT: Node = Node("red-hat");
const ALL: [Node; 6] = [NVIDIA_DEFAULT, NVIDIA_INSTALLED, OPERATOR, DRIVER_ONLY, NO_CDI, RED_HAT];

const NVIDIA_CLASS: Option<&str> = Some("nvidia");
const OWN_SPEC: &str = "run/cdi/gpuslot.io-gpu.json";

/// What the real libcuda of the lab's driver says that it is.
pub fn libcuda_version() -> &'static str {
    if std::env::var("LAB_DRIVER").unwrap() == "535" { "12020" } else { "12040" }
}

fn lab_on(nodes: &[Node]) -> Lab {
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"});
    // Another test may be making it too.
    until_eq(|| run("kubectl", &["apply", "-f", "-"], &class.to_string()).code, Some(0));
    Lab::using(nodes)
}

/// Not root, with no capability and a read-only root. `usable` lists the GPUs' files that it may open.
fn task(name: &str, node: Node, image: &str, class: Option<&str>) -> Value {
    let try_each = r#"for file in /dev/nvidia[0-9]*; do cat $file 2>&1 | grep -q 'No such device' && echo $file; done"#;
    let script = format!("echo uid=$(id -u); echo usable=$({try_each}); {REPORT}{STAY}");
    let restricted = json!({"runAsUser": 1000, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    let container =
        json!({"name": "main", "image": image, "command": ["sh", "-c", script], "securityContext": restricted});
    annotated(name, "h100:1")
        .with("/spec/containers", json!([container]))
        .with("/spec/nodeSelector", json!({"kubernetes.io/hostname": node.0}))
        .with("/spec/runtimeClassName", json!(class))
}

fn minor_of(node: Node, inside: &Inside) -> u32 {
    node.machine().gpus.iter().find(|gpu| inside.uuids() == [gpu.uuid.clone()]).unwrap().minor
}

/// Runs one task to its report and removes it.
#[track_caller]
fn assert_task_works(lab: &Lab, node: Node, image: &str, class: Option<&str>) -> Inside {
    let inside = lab.start(&task("task", node, image, class));
    let own_file = format!("/dev/nvidia{}", minor_of(node, &inside));
    let seen = ["uid", "libcuda", "usable", "CUDA_VISIBLE_DEVICES"].map(|key| inside.get(key).unwrap_or_default());
    assert_eq!(seen, ["1000", libcuda_version(), &own_file, "0"], "{} {image} {class:?}", node.0);
    lab.kubectl("exec task -- test -x /usr/bin/nvidia-smi").ok();
    lab.kubectl("delete pod task").ok();
    inside
}

/// `variable` is what `NVIDIA_VISIBLE_DEVICES` must be, where that is not the GPU's UUID.
fn assert_tasks_work(lab: &Lab, node: Node, class: Option<&str>, variable: Option<&str>) {
    for image in [DEBIAN_IMAGE, RED_HAT_IMAGE] {
        let inside = assert_task_works(lab, node, image, class);
        assert_eq!(inside.get("NVIDIA_VISIBLE_DEVICES"), variable.or(inside.get("GPUSLOT_UUIDS")), "{image} {class:?}");
    }
    // Root can make the other GPU's device file, and must still be unable to open it. This image has no glibc.
    let inside = lab.start(&task("root", node, IMAGE, class).with("/spec/containers/0/securityContext", json!({})));
    assert_eq!(inside.get("open").unwrap(), minor_of(node, &inside).to_string());
    lab.kubectl("delete pod root").ok();
}

fn own_spec(node: Node) -> String {
    fs::read_to_string(node.root().join(OWN_SPEC)).unwrap_or_default()
}

fn await_content_doctor() {
    until("doctor to be content", || gpuslot("doctor"), |doctor| doctor.code == Some(0));
}

/// NVIDIA's runtime, from version 1.18, replaces the UUIDs in `NVIDIA_VISIBLE_DEVICES` once it has read them.
const AS_NVIDIAS_RUNTIME_LEAVES_IT: Option<&str> = Some("void");

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn where_nvidias_runtime_is_the_default() {
    let lab = lab_on(&[NVIDIA_DEFAULT]);
    for class in [None, NVIDIA_CLASS] {
        assert_tasks_work(&lab, NVIDIA_DEFAULT, class, AS_NVIDIAS_RUNTIME_LEAVES_IT);
    }
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn where_nvidias_runtime_is_installed_but_not_the_default() {
    // DRA needs CDI, which the second node has off.
    let nodes = if in_dra_mode() { vec![NVIDIA_INSTALLED] } else { vec![NVIDIA_INSTALLED, RED_HAT] };
    let lab = lab_on(&nodes);
    until_contains(|| own_spec(NVIDIA_INSTALLED), "update-ldcache");
    for node in nodes {
        assert_tasks_work(&lab, node, None, None);
        assert_tasks_work(&lab, node, NVIDIA_CLASS, AS_NVIDIAS_RUNTIME_LEAVES_IT);
    }
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn beside_the_gpu_operator() {
    let lab = lab_on(&[OPERATOR]);
    for class in [None, NVIDIA_CLASS] {
        assert_tasks_work(&lab, OPERATOR, class, Some("void"));
    }
    assert!(own_spec(OPERATOR).contains("/usr/local/nvidia/toolkit/nvidia-cdi-hook"));
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn with_only_the_driver() {
    let lab = lab_on(&[DRIVER_ONLY]);
    assert_tasks_work(&lab, DRIVER_ONLY, None, None);
    assert!(own_spec(DRIVER_ONLY).contains("libcuda.so.1"));
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn with_neither_the_toolkit_nor_cdi() {
    let lab = lab_on(&[NO_CDI]);
    assert_tasks_work(&lab, NO_CDI, None, None);
    assert!(own_spec(NO_CDI).is_empty());
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn doctor_is_content_with_every_node() {
    let _lab = Lab::alone(&ALL);
    await_content_doctor();
    assert!(gpuslot("doctor").ok().contains("6 of 7 nodes advertise GPUs"));
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn the_operators_pause_closes_the_driver_and_its_upgrade_is_followed() {
    let (node, mut lab) = (OPERATOR, lab_on(&[OPERATOR]));
    let labels = [("device-plugin", "paused-for-driver-upgrade"), ("client", "paused-for-mig-change")];
    for (name, value) in labels {
        assert!(node.open_files().contains("nvidia0"));
        let label = format!("label --overwrite node operator nvidia.com/gpu.deploy.{name}");
        lab.change(&format!("{label}={value}"), &format!("{label}-"));
        until_eq(|| (node.open_files().len(), node.allocatable(GPU)), (0, "0".into()));
        until_contains(
            || gpuslot("status operator").ok(),
            &format!("the GPU Operator has paused the node (nvidia.com/gpu.deploy.{name}"),
        );
        if name == "client" {
            // A plugin that remembers nothing must not open the driver either.
            node.shell("rm /var/lib/gpuslot/faults.json").ok();
            node.restart_plugin();
            until_contains(|| node.plugin_log(), "phase=Released");
            assert!(node.open_files().is_empty() && !node.plugin_log().contains("Serving"));
        } else {
            lab.afterwards(move || {
                node.reboot();
                node.await_all_free();
            });
            upgrade_driver(node, "600.1.2");
        }
        kubectl(&format!("{label}=true")).ok();
        node.await_all_free();
        assert_task_works(&lab, node, DEBIAN_IMAGE, None);
    }
    assert!(own_spec(node).contains("libcuda.so.600.1.2") && own_spec(node).contains("update-ldcache"));
}

/// Gives the same libraries the names of another version.
fn upgrade_driver(node: Node, version: &str) {
    for stem in ["libcuda.so", "libnvidia-ml.so"] {
        let file = |suffix: &str| node.libraries().join(format!("{stem}.{suffix}"));
        fs::rename(file(&node.machine().driver_version), file(version)).unwrap();
        fs::remove_file(file("1")).unwrap();
        std::os::unix::fs::symlink(format!("{stem}.{version}"), file("1")).unwrap();
    }
    node.change(|machine| machine.driver_version = version.into());
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn the_spec_is_written_again_after_a_boot_and_nvidia_uvm_is_made() {
    let (node, mut lab) = (DRIVER_ONLY, lab_on(&[DRIVER_ONLY]));
    node.reboot();
    node.await_all_free();
    assert_task_works(&lab, node, RED_HAT_IMAGE, None);

    node.shell("rm /dev/nvidia-uvm").ok();
    await_finding("driver-only: /dev/nvidia-uvm is missing");
    until_eq(|| node.allocatable(GPU), "0");
    lab.afterwards(move || drop(node.shell("rm /usr/bin/nvidia-modprobe")));
    // The real one would load a kernel module.
    node.write("run/modprobe", "#!/bin/sh\n[ $1 = --unified-memory ] && mknod -m 666 /dev/nvidia-uvm c 510 0\n");
    node.shell("install /run/modprobe /usr/bin/nvidia-modprobe").ok();
    node.await_all_free();
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn a_container_restarts_on_a_cordoned_gpu_and_a_broken_toolkit_is_done_without() {
    let (node, mut lab) = (NVIDIA_INSTALLED, lab_on(&[NVIDIA_INSTALLED]));
    lab.afterwards(move || node.heal());
    let inside = lab.start(&task("holder", node, DEBIAN_IMAGE, None).with("/spec/restartPolicy", json!("Always")));
    gpuslot(&format!("cordon {} {}", node.0, inside.uuids()[0])).ok();
    until_eq(|| node.open_files().contains(&format!("nvidia{}", minor_of(node, &inside))), false);

    lab.afterwards(move || drop(node.shell("mv /usr/bin/nvidia-ctk.good /usr/bin/nvidia-ctk")));
    node.write("run/broken", "#!/bin/sh\necho saw $(ls /dev | grep 'nvidia[0-9]') >&2; exit 1\n");
    node.shell("mv /usr/bin/nvidia-ctk /usr/bin/nvidia-ctk.good && install /run/broken /usr/bin/nvidia-ctk").ok();
    let other = 1 - minor_of(node, &inside);
    await_finding(&format!("`/usr/bin/nvidia-ctk cdi generate` failed: saw nvidia{other}\n"));
    assert!(!own_spec(node).contains("hooks"));

    lab.kubectl("exec holder -- kill 1");
    let status = || lab.pod("holder")["status"]["containerStatuses"][0].clone();
    until("the restart", status, |status| status["restartCount"] == 1 && status["ready"] == true);
    assert_eq!(lab.inside("holder").get("libcuda"), Some(libcuda_version()));
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn nvidias_strategies_work_where_they_can_and_elsewhere_the_node_says_why() {
    drop(lab_on(&[]));
    let mut lab = Lab::alone(&ALL);
    lab.configure(json!({"deviceListStrategy": "cdi-cri"}));
    await_finding("no-cdi, red-hat: deviceListStrategy asks for CDI");
    for node in [NVIDIA_INSTALLED, OPERATOR, DRIVER_ONLY] {
        assert_task_works(&lab, node, DEBIAN_IMAGE, None);
    }
    assert_task_works(&lab, OPERATOR, DEBIAN_IMAGE, NVIDIA_CLASS);

    upgrade(&json!({"deviceListStrategy": "envvar"}));
    await_finding("nvidia-installed, red-hat: NVIDIA's container runtime is not known to be the default");
    await_finding(
        "operator: NVIDIA's container runtime would fail each task, because no CDI spec has management.nvidia.com/gpu=",
    );
    until_eq(|| ALL.map(|node| node.allocatable(GPU)), ["2", "2", "0", "0", "0", "2"]);
    assert_task_works(&lab, NVIDIA_DEFAULT, DEBIAN_IMAGE, None);
    assert_task_works(&lab, NVIDIA_INSTALLED, DEBIAN_IMAGE, NVIDIA_CLASS);
}

#[test]
#[ignore = "needs NVIDIA's software: make test-stacks"]
fn the_guard_leaves_the_operators_validator_its_gpus() {
    let mut lab = lab_on(&[]);
    lab.change(&format!("label namespace {} gpuslot.io/guard=enforce", lab.namespace), "version");
    let with_all =
        pod("validator").with("/spec/containers/0/env", json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]));
    let admitted = |pod: &Value| lab.dry_run(pod).json()["spec"]["containers"][0]["env"][0]["value"].clone();
    until_eq(|| admitted(&with_all), "void");
    let owner = json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "name": "cluster-policy", "uid": "1"});
    let validator = with_all
        .with("/metadata/ownerReferences", json!([owner]))
        .with("/spec/containers/0/securityContext", json!({"privileged": true}));
    assert_eq!(admitted(&validator), "all");
}
