//! Our answers beside those of NVIDIA's plugin, for the same variables, config file and GPUs.
//!
//! The fixture holds what v0.20.0 answered. `make test-peer` asks a build of it again.

use nvml_sim::machines::{self, A100_80GB};
use serde_json::{Value, json};

use crate::kubelet::api::{ContainerAllocateResponse, Device, RegisterRequest};
use crate::node::{GPU, Node};
use crate::rig;
use crate::wait::until;

const FIXTURE: &str = "tests/fixtures/nvidia-plugin.json";

fn cases() -> Vec<Value> {
    serde_json::from_str(&std::fs::read_to_string(FIXTURE).unwrap()).unwrap()
}

fn node_for(case: &Value) -> Node {
    let layouts: Vec<Vec<u32>> = serde_json::from_value(case["slices"].clone()).unwrap();
    let mut machine = machines::with("peer", &vec![A100_80GB; layouts.len()]);
    for (gpu, sizes) in machine.gpus.iter_mut().zip(&layouts) {
        if !sizes.is_empty() {
            gpu.slice(sizes);
        }
    }
    let mut node = Node::new(machine);
    node.write("var/run/cdi/nvidia.json", &node.machine.cdi_spec());
    node.write("config.yaml", &case["config"].to_string());
    let variables = case["variables"].as_object().unwrap().clone().into_iter();
    node.variables.extend(variables.map(|(name, value)| (&*name.leak(), value.as_str().unwrap().into())));
    node.variables.push(("PASS_DEVICE_SPECS", "true".into()));
    node.variables.push(("CONFIG_FILE", node.path("config.yaml").to_string_lossy().into()));
    node
}

fn sorted(texts: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut texts: Vec<_> = texts.into_iter().map(Into::into).collect();
    texts.sort();
    texts
}

/// Each resource's registration, devices and answer to an Allocate of two, less the documented differences.
fn answers(node: &Node, case: &Value) -> Value {
    let count = case["answers"].as_object().unwrap().len();
    until("every registration", || node.kubelet.registration_count(), |now| *now >= count);
    let requests =
        Vec::from_iter(node.kubelet.registrations.lock().unwrap().iter().map(|plugin| plugin.request.clone()));
    let mut answers = json!({});
    for request in requests {
        let devices = node.lists(&request.resource_name).pop().unwrap();
        let ids = sorted(devices.iter().map(|device| &device.id));
        let allocation = node.allocate(&request.resource_name, &ids[..ids.len().min(2)]).ok();
        answers[&request.resource_name] = json!({
            "registration": describe_registration(&request),
            "devices": sorted(devices.iter().map(describe_device)),
            "allocation": allocation.as_ref().map(describe_allocation),
        });
    }
    answers
}

fn describe_registration(request: &RegisterRequest) -> String {
    let options = request.options.unwrap();
    let wants_pre_start = options.pre_start_required;
    let has_preferences = options.get_preferred_allocation_available;
    format!("{}, pre-start {wants_pre_start}, preferences {has_preferences}", request.version)
}

fn describe_device(device: &Device) -> String {
    let numa = device.topology.as_ref().map(|topology| topology.nodes[0].id);
    format!("{} {} {numa:?}", device.id, device.health)
}

fn describe_allocation(given: &ContainerAllocateResponse) -> Value {
    let variables = given.envs.iter().filter(|(name, _)| name.starts_with("NVIDIA_"));
    // We add gpuslot-run and, by default, the driver's libraries.
    let mounts =
        given.mounts.iter().filter(|mount| mount.container_path != "/opt/gpuslot" && !mount.host_path.contains(".so."));
    let cdi = cdi_devices(given);
    // Under CDI it leaves the device files to the spec, and we pass them as well.
    let files = if cdi.is_empty() { device_files(given) } else { Vec::new() };
    json!({
        "variables": sorted(variables.map(|(name, value)| format!("{name}={}", sorted(value.split(',')).join(",")))),
        "mounts": sorted(mounts.map(|mount| format!("{} {} {}", mount.host_path, mount.container_path, mount.read_only))),
        "files": files,
        "cdi": cdi,
    })
}

fn device_files(given: &ContainerAllocateResponse) -> Vec<String> {
    let files =
        given.devices.iter().map(|file| format!("{} {} {}", file.host_path, file.container_path, file.permissions));
    let mut files = sorted(files);
    files.dedup();
    files
}

/// Without their vendors. One in an annotation comes after that annotation's prefix.
fn cdi_devices(given: &ContainerAllocateResponse) -> Vec<String> {
    let without_vendor = |name: &str| name.rsplit('/').next().unwrap().to_owned();
    let mut devices = Vec::from_iter(given.cdi_devices.iter().map(|device| without_vendor(&device.name)));
    for (key, names) in &given.annotations {
        let prefix = key.split('/').next().unwrap();
        devices.extend(names.split(',').map(|name| format!("{prefix} {}", without_vendor(name))));
    }
    sorted(devices)
}

#[test]
fn we_answer_as_nvidias_plugin_does() {
    for case in cases() {
        let mut node = node_for(&case);
        node.start();
        let differences = json_patch::diff(&case["answers"], &answers(&node, &case));
        assert!(differences.is_empty(), "{} {}: {differences:#}", case["variables"], case["config"]);
    }
}

#[test]
#[ignore = "needs a build of NVIDIA's plugin: make test-peer"]
fn nvidias_plugin_answers_as_recorded() {
    let mut asked = cases();
    for case in &mut asked {
        rig::enter_sandbox();
        let mut node = node_for(case);
        node.launch_peer();
        case["answers"] = answers(&node, case);
    }
    if asked != cases() {
        std::fs::write(FIXTURE, serde_json::to_string_pretty(&asked).unwrap() + "\n").unwrap();
        panic!("it answers otherwise; see `git diff {FIXTURE}`");
    }
}

/// Files that are untidy, or that ask for what gpuslot does not do, with the devices that we offer of two GPUs.
const LOOSE_FILES: [(&str, usize); 9] = [
    ("flags: {renameByDefault: true}\nsharing: {timeSlicing: {resources: [{name: gpu, replicas: 4}]}}", 8),
    ("Version: ''\nFLAGS: {migstrategy: none, plugin: {deviceIdStrategy: index}}\nsharing:", 2),
    ("flags: {failOnInitError: yes, gdsEnabled: off}", 2),
    ("sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2, replicas: 3}]}}", 6),
    ("version: v1\n---\nversion: v2", 2),
    ("resources: {gpus: [{pattern: '*', name: card}]}", 2),
    ("imex: {channelIDs: [0]}", 2),
    ("flags: {plugin: {deviceListStrategy: []}}", 2),
    ("sharing: {timeSlicing: {resources: [{name: gpu, replicas: 1500}]}}", 2000),
];

fn node_with(config: &str) -> Node {
    let mut node = Node::new(machines::with("peer", &[A100_80GB; 2]));
    node.write("config.yaml", config);
    node.variables.push(("CONFIG_FILE", node.path("config.yaml").to_string_lossy().into()));
    node
}

#[test]
fn we_offer_gpus_with_each_loose_file() {
    for (config, devices) in LOOSE_FILES {
        let mut node = node_with(config);
        node.start();
        assert_eq!((node.ids(GPU).len(), node.unhealthy(GPU).len()), (devices, 0), "{config}");
    }
}

#[test]
#[ignore = "needs a build of NVIDIA's plugin: make test-peer"]
fn nvidias_plugin_offers_gpus_with_each_loose_file() {
    for (config, devices) in LOOSE_FILES {
        rig::enter_sandbox();
        let mut node = node_with(config);
        node.launch_peer();
        assert!(node.ids(GPU).len() >= devices, "{config}");
    }
}
