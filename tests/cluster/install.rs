//! Installing, uninstalling, and nodes that are not ready for GPUs.

mod managed;
mod rollout;

use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

#[test]
fn gpu_nodes_are_labelled_and_a_cpu_node_is_left_alone() {
    let _lab = Lab::using(&[Node::H100]);
    let labels = Node::H100.object()["metadata"]["labels"].clone();
    for (key, value) in [
        ("gpuslot.io/model", "NVIDIA-H100-80GB-HBM3"),
        ("gpuslot.io/count", "4"),
        ("gpuslot.io/memory", "81559"),
        ("gpuslot.io/compute-capability", "9.0"),
        ("gpuslot.io/type.h100", "true"),
        ("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3"),
        ("nvidia.com/gpu.count", "4"),
        ("nvidia.com/gpu.memory", "81559"),
        ("nvidia.com/gpu.family", "hopper"),
        ("nvidia.com/gpu.replicas", "1"),
        ("nvidia.com/gpu.mode", "compute"),
        ("nvidia.com/cuda.driver-version.revision", "06"),
        ("nvidia.com/cuda.runtime-version.full", "13.0"),
        ("nvidia.com/mig.capable", "true"),
    ] {
        assert_eq!(labels[key], value, "{key}");
    }
    let table = kubectl("get gpunodes h100").ok();
    let cells: Vec<_> = table.split_whitespace().collect();
    assert_eq!(cells.join(" "), "NAME MODEL TOTAL FREE UNHEALTHY PLUGIN h100 NVIDIA H100 80GB HBM3 4 4 0 Serving");

    let cpu = Node("cpu");
    assert!(!cpu.object().to_string().contains("gpuslot.io/"));
    assert!(!cpu.plugin_log().contains("WARN"), "{}", cpu.plugin_log());
    kubectl("get gpunode cpu").fails_with("NotFound");
}

#[test]
fn labels_outlast_an_absent_driver_and_follow_a_changed_one() {
    let node = Node::SPARE;
    let mut lab = Lab::using(&[node]);
    let label = |key: &str| node.object()["metadata"]["labels"][key].clone();
    lab.afterwards(move || {
        node.shell("rm -rf /run/nvidia");
        node.reboot();
        node.await_all_free();
    });
    node.shell("mv /usr/lib/*/lib*.so.580.65.06 /run/ && rm /dev/nvidiactl").ok();
    node.restart_plugin();
    until_contains(
        || node.describe(),
        "waiting for the NVIDIA driver: libnvidia-ml.so.1 is neither under the driver root",
    );
    until_eq(|| node.plugin()["status"]["containerStatuses"][0]["ready"].clone(), true);
    until_eq(|| node.allocatable(GPU), "0");
    assert_eq!(label("gpuslot.io/type.a100"), "true");
    let findings = gpuslot("doctor");
    assert!(findings.code == Some(1) && findings.out.contains("spare: waiting for the NVIDIA driver"), "{findings:?}");

    // The GPU Operator mounts its driver container's root later, and that makes the device files.
    let mut machine = node.machine();
    for gpu in &mut machine.gpus {
        gpu.name = "NVIDIA A800 80GB PCIe".into();
    }
    node.shell("mkdir -p /run/nvidia/driver && mount -t tmpfs driver /run/nvidia/driver").ok();
    let libraries = "run/nvidia/driver/usr/lib64";
    node.shell(&format!("mkdir -p /{libraries}")).ok();
    machine.write_to(&node.root().join(libraries)).unwrap();
    node.shell(&format!("cp /run/lib*.so.580.65.06 /{libraries}")).ok();
    node.shell(&format!("ln -s /usr/lib64/libnvidia-ml.so.580.65.06 /{libraries}/libnvidia-ml.so.1")).ok();
    node.shell("mknod -m 666 /dev/nvidiactl c 195 255").ok();
    until_eq(|| label("gpuslot.io/type.a800"), "true");
    assert_eq!(label("gpuslot.io/type.a100"), json!(null));
    until_eq(|| lab.dry_run(&annotated("task", "a800:2")).code, Some(0));
    assert_eq!(lab.start(&annotated("task", "a800:2")).uuids(), machine.uuids_in_pci_order());
}

#[test]
fn an_unprivileged_plugin_cannot_start_nvml() {
    let lab = Lab::using(&[]);
    let container = json!({
        "name": "plugin", "image": "lab.test/gpuslot:1", "terminationMessagePath": "/log",
        "args": ["plugin", "--host-root=/host", "--fail-on-init-error"],
        "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": true}, {"name": "dev", "mountPath": "/dev"}],
    });
    let volumes = json!([{"name": "host", "hostPath": {"path": "/"}}, {"name": "dev", "hostPath": {"path": "/dev"}}]);
    let weak = pod("weak").with("/spec/containers", json!([container])).with("/spec/volumes", volumes);
    lab.create(&weak.with("/spec/nodeName", json!("mixed")));
    until_contains(|| lab.kubectl("logs weak").out, "does not have permission");
}

fn objects_of_gpuslot() -> Vec<String> {
    let kinds = "pods,secrets,configmaps,services,resourcequotas,mutatingwebhookconfigurations,\
        validatingadmissionpolicies,crds,clusterroles";
    let names = kubectl(&format!("-n gpuslot get {kinds} -o name")).ok();
    names.lines().filter(|name| name.contains("gpuslot")).map(Into::into).collect()
}

#[test]
fn uninstalling_leaves_nothing_in_the_way_and_the_plain_manifests_work_too() {
    let mut lab = Lab::alone(&[Node::H100]);
    let running = lab.start(&annotated("running", "h100:3"));
    lab.afterwards(|| {
        kubectl("delete -f deploy/gpuslot.yaml --ignore-not-found --timeout 2m").ok();
        helm("upgrade --install --create-namespace --wait", &json!({})).ok();
        until_eq(webhook_answers, true);
    });
    words("helm", "uninstall gpuslot -n gpuslot --wait").ok();
    until("every object to go", objects_of_gpuslot, Vec::is_empty);
    lab.start(&annotated("afterwards", "h100:1"));
    assert!(gpuslot("doctor").out.contains("gpuslot is not installed"));
    assert!(gpuslot(&format!("doctor afterwards -n {}", lab.namespace)).out.contains("the webhook did not see it"));

    let manifests = std::fs::read_to_string("deploy/gpuslot.yaml").unwrap();
    let image = format!("gpuslot:{}", env!("CARGO_PKG_VERSION"));
    run("kubectl", &["apply", "-f", "-"], &manifests.replace(&image, "lab.test/gpuslot:1")).ok();
    await_rollout();
    until_eq(|| lab.dry_run(&annotated("plain", "h100:1")).code, Some(0));
    let plain = lab.start(&annotated("plain", "h100:1"));
    assert!(!running.uuids().contains(&plain.uuids()[0]));
    kubectl("create --dry-run=server -f deploy/examples").ok();

    // Without gpuResources, the mixed node cannot take a typed request.
    let advice = "gpuResources: [{name: gpuslot.io/m10, types: [m10]}]";
    until_contains(|| lab.dry_run(&annotated("m10", "m10")).err, advice);
    let findings = until_contains(|| gpuslot("doctor").out, "mixed: nvidia.com/gpu mixes m10 and a10");
    assert!(findings.contains(advice), "{findings}");
}
