use std::collections::BTreeSet;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use crate::api_server::ApiServer;
use crate::kubelet::pod_resources;
use crate::node::*;
use crate::wait::{until_contains, until_eq};

/// The plugin's sockets that are in kubelet's folder.
fn sockets(node: &Node) -> Vec<PathBuf> {
    let paths = node.path("plugins").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.ends_with("kubelet.sock")).collect()
}

#[test]
fn it_registers_again_after_a_restart_a_removed_socket_and_an_ended_stream() {
    let mut node = Node::serving(four_gpus(), &[]);
    assert_eq!(node.kubelet.with_plugin(GPU, |plugin| plugin.request.version.clone()).unwrap(), "v1beta1");
    node.restart_kubelet();
    until_eq(|| node.kubelet.registration_count(), 1);
    std::fs::remove_file(&sockets(&node)[0]).unwrap();
    until_eq(|| node.kubelet.registration_count(), 2);
    node.kubelet.with_plugin(GPU, |plugin| plugin.stream.abort());
    until_eq(|| node.kubelet.registration_count(), 3);

    node.await_poll(0);
    assert_eq!(node.kubelet.registration_count(), 3, "it registers in a loop");
    node.allocate(GPU, &[node.uuid(0)]).unwrap();
    assert!(node.end(Signal::TERM).success());
    assert_eq!(sockets(&node), [] as [PathBuf; 0]);
    let registrations = node.kubelet.registrations.lock().unwrap();
    let paths = BTreeSet::from_iter(registrations.iter().map(|plugin| &plugin.request.endpoint));
    assert_eq!(paths.len(), 3, "a path was used again");
}

#[test]
fn the_longest_resource_name_is_registered() {
    let name = format!("{}.example.com/{}", "d".repeat(63), "g".repeat(63));
    let node = Node::serving(four_gpus(), &[&format!("--resource-name={name}")]);
    let socket = node.kubelet.with_plugin(&name, |plugin| plugin.request.endpoint.clone()).unwrap();
    assert!("/var/lib/kubelet/device-plugins/".len() + socket.len() <= 107, "{socket}");
}

#[test]
fn a_kubelet_that_restarts_is_no_problem() {
    let mut node = Node::serving(four_gpus(), &[]);
    node.kubelet.stop();
    node.await_poll(0);
    node.await_poll(0);
    node.restart_kubelet();
    node.await_out(&[]);
    assert!(!node.log().contains("NotRegistered"));
}

#[test]
fn it_registers_only_once_with_a_kubelet_that_comes_while_it_is_looking() {
    let mut node = Node::serving(four_gpus(), &[]);
    for restart in 0..200 {
        node.restart_kubelet();
        node.allocate(GPU, &[node.uuid(0)]).unwrap();
        assert_eq!(node.kubelet.registration_count(), 1, "at restart {restart}");
    }
}

#[test]
fn it_waits_for_a_kubelet_that_is_not_there_yet() {
    let mut node = Node::new(four_gpus());
    node.kubelet.stop();
    std::fs::remove_file(node.path("plugins/kubelet.sock")).unwrap();
    node.launch();
    until_contains(|| node.log(), "cannot reach kubelet at");
    assert!(node.get("/readyz").contains("503"));
    node.restart_kubelet();
    node.await_out(&[]);
}

#[test]
fn it_stands_down_for_nvidias_plugin_and_takes_over_from_its_dead_socket() {
    let mut node = Node::new(four_gpus());
    let other_plugin = UnixListener::bind(node.path("plugins/nvidia-gpu.sock")).unwrap();
    node.start();
    until_contains(
        || node.log(),
        "standing down, because another device plugin serves this node's GPUs on \"nvidia-gpu.sock\"",
    );
    node.await_poll(0);
    assert_eq!(node.kubelet.registration_count(), 0);
    drop(other_plugin);
    node.await_out(&[]);
}

#[test]
fn a_plugin_under_any_socket_name_counts_only_if_kubelet_says_it_has_our_resource() {
    let mut node = Node::new(four_gpus());
    let _other = UnixListener::bind(node.path("plugins/vendor.sock")).unwrap();
    node.kubelet
        .allocatable
        .lock()
        .unwrap()
        .extend([(GPU.into(), vec!["0".into()]), ("rdma/hca".into(), vec!["0".into()])]);
    node.start();
    until_contains(|| node.log(), "another device plugin serves nvidia.com/gpu");
    assert_eq!(node.kubelet.registration_count(), 0);
    node.kubelet.allocatable.lock().unwrap().remove(GPU);
    node.await_out(&[]);
}

#[test]
fn a_plugin_that_comes_later_is_not_disconnected() {
    let mut node = Node::serving(four_gpus(), &[]);
    let other_plugin = UnixListener::bind(node.path("plugins/nvidia-gpu.sock")).unwrap();
    until_contains(|| node.log(), "standing down");
    node.raise(2, 79);
    until_contains(|| node.log(), "Xid 79");
    node.await_poll(0);
    // Ending the stream would make kubelet drop the other plugin, and a new list would overwrite its own.
    assert_eq!(node.kubelet.with_plugin(GPU, |plugin| plugin.stream.is_finished()), Some(false));
    assert_eq!(node.lists(GPU).len(), 1);
    drop(other_plugin);
    node.await_out(&[2]);
    assert_eq!(node.kubelet.registration_count(), 2);
}

#[test]
fn gpus_under_a_name_of_our_own_are_not_offered_beside_a_plugin_that_comes_later() {
    let node = Node::serving(four_gpus(), &["--gpu-resource=gpuslot.io/own=h100"]);
    let other_plugin = UnixListener::bind(node.path("plugins/nvidia-gpu.sock")).unwrap();
    until_eq(|| node.unhealthy("gpuslot.io/own").len(), 4);
    drop(other_plugin);
    until_eq(|| node.unhealthy("gpuslot.io/own").len(), 0);
}

#[test]
fn no_gpu_is_offered_while_nvidias_dra_driver_serves_them() {
    let mut node = Node::new(four_gpus());
    let registry = node.path("var/lib/kubelet/plugins_registry");
    std::fs::create_dir_all(&registry).unwrap();
    let _domains = UnixListener::bind(registry.join("compute-domain.nvidia.com-reg.sock")).unwrap();
    node.start();
    node.await_poll(0);
    node.await_out(&[]);
    let _driver = UnixListener::bind(registry.join("gpu.nvidia.com-reg.sock")).unwrap();
    node.await_out(&[0, 1, 2, 3]);
    until_contains(|| node.log(), "NVIDIA's DRA driver serves this node's GPUs");
}

fn hold(node: &Node, pod: &str, resource: &str, id: String) {
    let devices = vec![pod_resources::ContainerDevices { resource_name: resource.into(), device_ids: vec![id] }];
    let containers = vec![pod_resources::ContainerResources { name: "main".into(), devices }];
    node.kubelet.pods.lock().unwrap().push(pod_resources::PodResources {
        name: pod.into(),
        namespace: "ns".into(),
        containers,
    });
}

#[test]
fn a_slice_is_not_offered_while_a_pod_holds_its_gpu_whole() {
    let mut machine = four_gpus();
    machine.gpus[2].slice(&[1]);
    let mut node = Node::new(machine);
    hold(&node, "old", GPU, node.uuid(2));
    node.flags.push("--mig-strategy=mixed".into());
    node.start();
    assert_eq!(node.unhealthy("nvidia.com/mig-1g.10gb").len(), 1);
}

#[test]
fn a_gpu_held_whole_is_not_offered_as_replicas_until_its_pod_ends() {
    let mut node = Node::new(four_gpus());
    hold(&node, "old", GPU, node.uuid(1));
    node.write("config", "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2}]}}");
    node.variables.push(("CONFIG_FILE", node.path("config").display().to_string()));
    node.start();
    let replicas = [0, 1].map(|replica| format!("{}::{replica}", node.uuid(1)));
    let first_list = node.lists(GPU).remove(0);
    assert!(first_list.iter().all(|device| (device.health == "Healthy") != replicas.contains(&device.id)));
    assert!(node.allocate(GPU, &replicas).unwrap_err().contains("under earlier settings"));
    node.kubelet.pods.lock().unwrap().clear();
    until_eq(|| node.unhealthy(GPU).len(), 0);
}

#[test]
fn a_held_gpu_that_is_out_is_healthy_until_a_new_kubelet_has_its_holder() {
    let mut node = Node::new(four_gpus());
    hold(&node, "task", GPU, node.uuid(1));
    node.start();
    node.raise(1, 79);
    node.raise(2, 79);
    node.await_out(&[1, 2]);

    let pods = node.kubelet.pods.lock().unwrap().clone();
    node.restart_kubelet();
    node.await_poll(0);
    assert_eq!((node.lists(GPU).len(), node.unhealthy(GPU)), (1, vec![node.uuid(2)]));
    *node.kubelet.pods.lock().unwrap() = pods;
    node.await_out(&[1, 2]);
}

#[test]
fn the_metrics_name_every_holder_of_a_shared_gpu() {
    let mut node = Node::new(four_gpus());
    for replica in 0..40 {
        hold(&node, &format!("task-{replica}"), GPU, format!("{}::{replica}", node.uuid(0)));
    }
    node.write("config", "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 40}]}}");
    node.variables.push(("CONFIG_FILE", node.path("config").display().to_string()));
    node.start();
    assert_eq!(node.get("/metrics").matches("\ngpuslot_gpu_holder{").count(), 40);
}

#[test]
fn without_a_usable_config_a_held_name_still_goes_when_its_pod_has() {
    let api = ApiServer::start();
    api.merge("/api/v1/nodes/a", &json!({}));
    let pod = json!({"metadata": {"namespace": "ns", "uid": "1"}, "status": {"phase": "Running", "startTime": "2026"}});
    api.merge("/api/v1/pods/task", &pod);
    let mut node = Node::new(four_gpus());
    hold(&node, "task", GPU, node.uuid(0));
    node.write("configs/default", "version: v2");
    node.flags.push(format!("--config-dir={}", node.path("configs").display()));
    node.variables.extend([("NODE_NAME", "a".into()), ("KUBECONFIG", api.kubeconfig().display().to_string())]);
    node.launch();
    assert_eq!(node.ids(GPU), [node.uuid(0)]);
    assert!(until_contains(|| node.get("/readyz"), "only v1 is known").contains("503"));
    api.merge("/api/v1/pods/task", &json!({"status": {"phase": "Succeeded"}}));
    until_eq(|| sockets(&node).len(), 0);
}
