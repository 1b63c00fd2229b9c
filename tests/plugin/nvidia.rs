//! NVIDIA's settings: ways to hand over devices, MIG and time-slicing.

use nvml_sim::machines::{self, A100_80GB};
use nvml_sim::{Machine, UNKNOWN_ERROR, Xid};

use crate::node::*;
use crate::wait::{until_contains, until_eq};

const SMALL: &str = "nvidia.com/mig-1g.10gb";

fn sliced(layouts: &[&[u32]]) -> Machine {
    let mut machine = machines::with("mig", &vec![A100_80GB; layouts.len()]);
    for (gpu, sizes) in machine.gpus.iter_mut().zip(layouts) {
        if !sizes.is_empty() {
            gpu.slice(sizes);
        }
    }
    machine
}

fn slice(node: &Node, gpu: usize, position: usize) -> String {
    node.machine.gpus[gpu].mig.as_ref().unwrap()[position].uuid.clone()
}

fn replicas(uuid: &str, count: u32) -> Vec<String> {
    (0..count).map(|replica| format!("{uuid}::{replica}")).collect()
}

#[test]
fn volume_mounts_and_index_ids() {
    let node = Node::serving(
        four_gpus(),
        &[
            "--device-list-strategy=envvar,volume-mounts",
            "--device-id-strategy=index",
            "--gds-enabled",
            "--mofed-enabled=false",
        ],
    );
    let grant = node.allocate(GPU, &[node.uuid(2)]).unwrap();
    assert_eq!(variable(&grant, "NVIDIA_VISIBLE_DEVICES"), Some("/var/run/nvidia-container-devices"));
    let mount = &grant.mounts[0];
    assert_eq!(
        (&mount.container_path[..], &mount.host_path[..], mount.read_only),
        ("/var/run/nvidia-container-devices/2", "/dev/null", false)
    );
    assert_eq!((variable(&grant, "NVIDIA_GDS"), variable(&grant, "NVIDIA_MOFED")), (Some("enabled"), None));
    assert_eq!(variable(&grant, "GPUSLOT_UUIDS"), Some(&node.uuid(2)[..]));
}

#[test]
fn a_variable_wins_over_the_file_and_a_flag_over_both() {
    let mut node = Node::with_config(four_gpus(), "flags: {nvidiaDevRoot: /file, plugin: {deviceIDStrategy: index}}");
    let host_path = |node: &Node| node.allocate(GPU, &[node.uuid(0)]).unwrap().devices.pop().unwrap().host_path;
    for root in ["file", "variable", "flag"] {
        node.machine.furnish(&node.path(root), false).unwrap();
    }
    node.await_out(&[]);
    assert_eq!(host_path(&node), "/file/dev/nvidia1");
    node.restart(|node| node.variables.push(("NVIDIA_DEV_ROOT", "/variable".into())));
    assert_eq!(host_path(&node), "/variable/dev/nvidia1");
    node.restart(|node| node.flags.push("--nvidia-dev-root=/flag".into()));
    assert_eq!(host_path(&node), "/flag/dev/nvidia1");
    assert_eq!(variable(&node.allocate(GPU, &[node.uuid(3)]).unwrap(), "NVIDIA_VISIBLE_DEVICES"), Some("3"));
}

#[test]
fn a_card_in_mig_mode_is_never_offered_whole() {
    let mut machine = sliced(&[&[1, 1], &[], &[], &[]]);
    machine.gpus[1].mig = Some(Vec::new());
    let mut node = Node::serving(machine, &[]);
    assert_eq!(node.ids(GPU), [node.uuid(2), node.uuid(3)]);
    until_contains(|| node.log(), "GPU 1 is in MIG mode and migStrategy is none");

    node.change(|machine| machine.gpus[2].fail = [("nvmlDeviceGetMigMode".into(), UNKNOWN_ERROR)].into());
    until_eq(|| node.unhealthy(GPU), [node.uuid(2)]);
    until_contains(|| node.log(), "NVML does not tell whether it is in MIG mode");
    node.change(|machine| machine.gpus[2].fail.clear());
    until_eq(|| node.unhealthy(GPU).len(), 0);
}

#[test]
fn a_failed_mig_query_keeps_the_slices_listed_and_withholds_them() {
    let mut node = Node::serving(sliced(&[&[1, 1], &[]]), &["--mig-strategy=mixed"]);
    node.change(|machine| machine.gpus[0].fail = [("nvmlDeviceGetMigMode".into(), UNKNOWN_ERROR)].into());
    until_eq(|| node.unhealthy(SMALL), [slice(&node, 0, 0), slice(&node, 0, 1)]);
    assert!(node.lists(GPU).iter().all(|list| list.len() == 1));
}

#[test]
fn mig_single_offers_slices_as_gpus_only_while_all_are_alike() {
    let mut node = Node::serving(sliced(&[&[3, 3], &[3]]), &["--mig-strategy=single", "--device-id-strategy=index"]);
    assert_eq!(node.ids(GPU), [slice(&node, 0, 0), slice(&node, 0, 1), slice(&node, 1, 0)]);
    assert_eq!(variable(&node.allocate(GPU, &[slice(&node, 0, 1)]).unwrap(), "NVIDIA_VISIBLE_DEVICES"), Some("0:1"));
    node.change(|machine| machine.gpus[1].mig = None);
    until_contains(|| node.log(), "the MIG strategy is single, but the node has whole GPUs and 3g.40gb");
    until_eq(|| node.kubelet.with_plugin(GPU, |plugin| plugin.stream.is_finished()), Some(true));
}

#[test]
fn mig_mixed_names_each_profile_and_follows_faults_and_new_layouts() {
    let mut node = Node::serving(sliced(&[&[1, 1, 3], &[]]), &["--mig-strategy=mixed"]);
    let small = [slice(&node, 0, 0), slice(&node, 0, 1)];
    assert_eq!((node.ids(GPU), node.ids(SMALL)), (vec![node.uuid(1)], small.to_vec()));
    let grant = node.allocate(SMALL, &small).unwrap();
    let capabilities = [147, 148, 156, 157].map(|minor| format!("/dev/nvidia-caps/nvidia-cap{minor}"));
    assert_eq!(
        (files(&grant)[3], &files(&grant)[4..]),
        ("/dev/nvidia1", &capabilities.each_ref().map(String::as_str)[..])
    );
    assert_eq!(
        (variable(&grant, "NVIDIA_VISIBLE_DEVICES"), variable(&grant, "CUDA_VISIBLE_DEVICES")),
        (Some(&small.join(",")[..]), None)
    );

    node.change(|machine| machine.gpus[0].slice(&[1, 1, 2]));
    assert_eq!(node.ids("nvidia.com/mig-2g.20gb"), [slice(&node, 0, 2)]);
    node.change(|machine| machine.xids.push(Xid { gpu: 0, code: 48, gpu_instance: Some(2) }));
    until_eq(|| node.unhealthy(SMALL), [small[1].clone()]);
    until_contains(|| node.log(), &format!("Run `gpuslot cordon NODE {}`, and reset it", node.uuid(0)));
    until_eq(|| node.unhealthy("nvidia.com/mig-2g.20gb").len(), 0);
    node.raise(0, 79);
    until_eq(|| (node.unhealthy(SMALL).len(), node.unhealthy("nvidia.com/mig-2g.20gb").len()), (2, 1));
    assert!(node.unhealthy(GPU).is_empty());
}

#[test]
fn replicas_count_once_spread_or_pack_and_fail_together() {
    let config = |policy| {
        format!(
            "flags: {{plugin: {{sharedDevicesAllocationPolicy: {policy}}}}}\nsharing: {{timeSlicing: {{resources: [{{name: nvidia.com/gpu, replicas: 3}}]}}}}"
        )
    };
    let mut node = Node::with_config(sliced(&[&[], &[]]), &config("distributed"));
    let [first, second] = [0, 1].map(|index| replicas(&node.uuid(index), 3));
    assert_eq!(node.ids(GPU), [first.clone(), second.clone()].concat());
    let grant = node.allocate(GPU, &first[..2]).unwrap();
    let variables =
        ["NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPUSLOT_COUNT"].map(|name| variable(&grant, name).unwrap());
    assert_eq!((variables, files(&grant).len()), ([&node.uuid(0), "0", "1"], 4));
    assert!(node.allocate(GPU, &[format!("{}::3", node.uuid(0))]).is_err());

    let free = [&first[..], &second[1..]].concat();
    assert!(first.contains(&node.prefer(GPU, &free, &[], 1)[0]));
    node.write("config.yaml", &config("packed"));
    until_eq(|| second.contains(&node.prefer(GPU, &free, &[], 1)[0]), true);
    node.raise(1, 79);
    until_eq(|| node.unhealthy(GPU), second);
}

#[test]
fn some_gpus_can_be_shared_under_another_name_and_a_bad_config_changes_nothing() {
    let config = "sharing:\n  timeSlicing:\n    renameByDefault: true\n    failRequestsGreaterThanOne: true\n    resources:\n    - {name: gpu, replicas: 2, devices: [0]}\n    - {name: gpu, replicas: 4, devices: ['1'], rename: quarter}\n";
    let mut node = Node::with_config(four_gpus(), config);
    let halves = replicas(&node.uuid(0), 2);
    assert_eq!(
        (node.ids("nvidia.com/gpu.shared"), node.ids("nvidia.com/quarter")),
        (halves.clone(), replicas(&node.uuid(1), 4))
    );
    assert!(node.allocate("nvidia.com/gpu.shared", &halves).unwrap_err().contains("failRequestsGreaterThanOne"));
    node.allocate(GPU, &[node.uuid(2), node.uuid(3)]).unwrap();

    node.write("config.yaml", "flags: {migStrategy: mixd}");
    until_contains(|| node.log(), "flags.migStrategy: \"mixd\" is not one of");
    node.await_poll(0);
    node.allocate("nvidia.com/gpu.shared", &halves[..1]).unwrap();
    node.write("config.yaml", "");
    until_eq(|| node.ids(GPU).len(), 4);
}

#[test]
fn the_device_list_stays_below_kubelets_message_limit() {
    let machine = machines::with("large", &[A100_80GB; 72]);
    let node = Node::with_config(machine, "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 1000}]}}");
    // The stand-in kubelet has gRPC's own limit, as the real one does.
    assert_eq!(node.ids(GPU).len(), 72 * 455);
    until_contains(|| node.log(), "so each GPU has 455");
}
