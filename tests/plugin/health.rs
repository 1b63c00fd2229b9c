use std::fs;

use nvml_sim::machines::{self, A100, H100, M10};
use nvml_sim::{EVERY_CALL, GPU_IS_LOST, Gpu};
use rustix::process::Signal;

use crate::node::*;
use crate::processes;
use crate::wait::{until_contains, until_eq};

const FAULT_FILE: &str = "state/faults.json";

fn lose(gpu: &mut Gpu) {
    gpu.fail.insert(EVERY_CALL.into(), GPU_IS_LOST);
}

/// Each GPU gets one of the causes.
fn apply_in_turn(causes: &[fn(&mut Gpu)], gpus: &mut [Gpu]) {
    for (cause, gpu) in causes.iter().zip(gpus) {
        cause(gpu);
    }
}

fn await_stored(node: &Node, text: &str) {
    until_contains(|| fs::read_to_string(node.path(FAULT_FILE)).unwrap_or_default(), text);
}

#[test]
fn only_a_gpus_own_fault_takes_it_out() {
    let mut node = Node::serving(four_gpus(), &[]);
    for harmless in [13, 31, 43, 45] {
        node.raise(0, harmless);
    }
    node.raise(2, 777);
    node.await_out(&[2]);
    // The Xids of different GPUs arrive in any order.
    until_contains(
        || node.get("/metrics"),
        &format!("gpuslot_gpu_xids_total{{uuid=\"{}\",xid=\"45\"}} 1", node.uuid(0)),
    );
    assert!(node.allocate(GPU, &[node.uuid(2)]).unwrap_err().contains("Xid 777"));
    node.allocate(GPU, &[node.uuid(0)]).unwrap();
}

#[test]
fn nvidias_variables_adjust_which_xids_count() {
    let mut node = Node::new(four_gpus());
    node.variables = vec![("DP_DISABLE_HEALTHCHECKS", "109, 48".into()), ("DP_ENABLE_HEALTHCHECKS", "13".into())];
    node.start();
    node.raise(0, 109);
    node.raise(1, 13);
    node.await_out(&[1]);
}

#[test]
fn polls_find_what_raises_no_event_at_the_start_and_later() {
    let causes: [fn(&mut Gpu); 4] =
        [lose, |gpu| gpu.recovery_action = 1, |gpu| gpu.remap_failed = true, |gpu| gpu.uncorrected_ecc = 1];
    let mut machine = machines::with("test", &[H100, H100, M10, H100, H100, H100, M10, H100, H100]);
    apply_in_turn(&causes[1..], &mut machine.gpus);
    let mut node = Node::serving(machine, &[]);
    assert_eq!(
        node.lists(GPU)[0].iter().filter(|device| device.health == "Unhealthy").count(),
        3,
        "offered before it was checked"
    );

    node.change(|machine| apply_in_turn(&causes, &mut machine.gpus[3..]));
    fs::remove_file(node.path("dev/nvidia8")).unwrap();
    node.await_out(&[0, 1, 2, 3, 4, 5, 6, 7]);
    for cause in
        ["it is lost", "asks for a reset", "row remapping failed", "uncorrectable ECC", "/dev/nvidia8 is missing"]
    {
        until_contains(|| node.log(), cause);
    }
    node.write("dev/nvidia8", "");
    node.await_out(&[0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn it_serves_beside_a_gpu_that_was_lost_before_it_started() {
    let mut node = Node::serving(four_gpus(), &[]);
    await_stored(&node, &node.uuid(1));
    node.restart(|node| node.change(|machine| lose(&mut machine.gpus[1])));
    node.await_out(&[1]);

    // With no memory of it, not even its UUID is known.
    node.restart(|node| fs::remove_dir_all(node.path("state")).unwrap());
    assert_eq!(node.ids(GPU), [0, 2, 3].map(|index| node.uuid(index)));
    until_contains(|| node.log(), &format!("the GPU at {} does not answer", node.machine.gpus[1].pci_address()));
    node.allocate(GPU, &[node.uuid(0)]).unwrap();
}

#[test]
fn a_fault_outlives_restarts_and_ends_with_a_new_boot() {
    let mut node = Node::serving(four_gpus(), &[]);
    node.raise(1, 79);
    node.await_out(&[1]);
    node.restart_kubelet();
    node.await_out(&[1]);
    await_stored(&node, "Xid 79");
    node.restart(|_| ());
    node.await_poll(0);
    assert!(node.lists(GPU).iter().all(|list| list[1].health == "Unhealthy"));

    node.restart(|node| node.write("proc/sys/kernel/random/boot_id", "second"));
    node.await_out(&[]);
}

#[test]
fn a_faulty_gpu_can_be_reset_while_the_others_stay_watched_and_then_returns() {
    let mut node = Node::serving(four_gpus(), &[]);
    assert!(!node.could_reset(1));
    node.change(|machine| machine.gpus[1].recovery_action = 1);
    node.raise(1, 119);
    node.await_out(&[1]);
    until_eq(|| [0, 1].map(|index| node.could_reset(index)), [false, true]);
    node.await_poll(0);
    node.raise(3, 48);
    node.await_out(&[1, 3]);

    node.change(|machine| machine.gpus[1].recovery_action = 0);
    node.await_out(&[3]);
    until_contains(|| node.log(), "is back in service");
}

#[test]
fn a_reloaded_driver_is_evidence_and_a_second_fault_waits_out_its_time() {
    let mut node = Node::serving(four_gpus(), &["--fault-backoff=1h"]);
    let reload = |node: &Node, earlier: &str| {
        fs::rename(node.path("sys/module/nvidia"), node.path(earlier)).unwrap();
        fs::create_dir(node.path("sys/module/nvidia")).unwrap();
    };
    node.raise(0, 48);
    node.await_out(&[0]);
    reload(&node, "first-module");
    node.await_out(&[]);
    until_eq(|| node.could_reset(0), false);
    node.await_poll(0);
    node.await_poll(0);

    node.raise(0, 48);
    node.await_out(&[0]);
    reload(&node, "second-module");
    await_stored(&node, "\"recovered\": true");
    node.await_poll(0);
    assert_eq!(node.unhealthy(GPU), [node.uuid(0)]);
}

#[test]
fn a_hung_call_withdraws_its_gpu_and_delays_nothing() {
    let mut node = Node::serving(four_gpus(), &[]);
    node.change(|machine| machine.gpus[2].hang = vec!["nvmlDeviceGetPowerUsage".into()]);
    node.await_out(&[2]);
    until_contains(|| node.log(), "an NVML call has hung");
    until_eq(|| node.could_reset(2), true);
    node.restart_kubelet();
    node.allocate(GPU, &[node.uuid(0)]).unwrap();
    node.await_poll(3);
    node.change(|machine| machine.gpus[2].hang.clear());
    node.await_out(&[]);
}

#[test]
fn a_hung_driver_withdraws_every_gpu_and_the_plugin_still_stops() {
    let mut node = Node::serving(four_gpus(), &[]);
    node.change(|machine| {
        for gpu in &mut machine.gpus {
            gpu.hang = vec![EVERY_CALL.into()];
        }
    });
    node.await_out(&[0, 1, 2, 3]);
    until_contains(|| node.log(), "NVML has hung");
    assert!(node.get("/healthz").contains("200 OK"));
    assert!(node.end(Signal::TERM).success());
}

#[test]
fn the_other_gpus_xids_are_heard_while_a_poll_hangs() {
    let mut node = Node::serving(four_gpus(), &["--ignore-xids=xids"]);
    node.change(|machine| machine.gpus[0].hang = vec!["nvmlDeviceGetPowerUsage".into()]);
    let mut codes = 1000..;
    let raise_one_more = || {
        let code = codes.next().unwrap();
        node.raise(1, code);
        until_contains(|| node.get("/metrics"), &format!("xid=\"{code}\""));
        node.could_reset(0)
    };
    until_eq(raise_one_more, true);
}

#[test]
fn a_killed_child_is_replaced_and_no_gpu_is_withdrawn() {
    let mut node = Node::serving(four_gpus(), &[]);
    let [_parent, plugin, child] = node.processes()[..] else { panic!("{:?}", node.processes()) };
    assert!(processes::nvidia_files(plugin).is_empty() && processes::nvidia_files(child).len() == 4);
    node.signal(child, Signal::KILL);
    node.await_poll(0);
    node.raise(1, 79);
    node.await_out(&[1]);
    assert_eq!(node.lists(GPU).len(), 2);
}

#[test]
fn a_gpu_on_which_nvml_keeps_crashing_is_out_alone_until_it_answers() {
    for function in ["nvmlDeviceGetPowerUsage", EVERY_CALL] {
        let mut node = Node::serving(four_gpus(), &[]);
        node.change(|machine| machine.gpus[2].crash = vec![function.into()]);
        node.await_out(&[2]);
        until_contains(|| node.log(), "an NVML call has crashed");
        node.await_poll(3);
        node.change(|machine| machine.gpus[2].crash.clear());
        node.await_out(&[]);
    }
}

#[test]
fn a_child_that_hangs_dies_with_a_killed_plugin() {
    let mut node = Node::serving(four_gpus(), &[]);
    let child = node.processes()[2];
    node.signal(child, Signal::STOP);
    node.end(Signal::KILL);
    until_eq(|| processes::nvidia_files(child).len(), 0);
}

#[test]
fn a_contained_ecc_error_leaves_a_gpu_and_its_slices_in_service() {
    let mut machine = machines::with("test", &[A100; 3]);
    machine.gpus[1].slice(&[1, 1]);
    let mut node = Node::serving(machine, &["--mig-strategy=mixed"]);
    for gpu in 0..3 {
        node.change(|machine| machine.gpus[gpu].uncorrected_ecc = 1);
        node.raise(gpu, 94);
    }
    node.await_poll(2);
    node.raise(2, 95);
    until_eq(|| node.unhealthy(GPU), [node.uuid(2)]);
    assert!(node.unhealthy("nvidia.com/mig-1g.5gb").is_empty());
}

#[test]
fn an_nvlink_report_takes_a_gpu_out_only_with_a_recovery_action() {
    let mut node = Node::serving(four_gpus(), &[]);
    node.raise(0, 145);
    node.change(|machine| machine.gpus[1].recovery_action = 1);
    node.raise(1, 145);
    node.await_out(&[1]);
    until_contains(
        || node.log(),
        &format!("the driver asks for a reset. Reset it with `nvidia-smi -r -i {}`", node.uuid(1)),
    );
}

#[test]
fn a_remembered_cordon_keeps_its_gpu_from_ever_being_opened() {
    let mut node = Node::serving(four_gpus(), &[]);
    await_stored(&node, &node.uuid(2));
    node.restart(|node| {
        let mut stored: serde_json::Value = serde_json::from_slice(&fs::read(node.path(FAULT_FILE)).unwrap()).unwrap();
        stored["spec"] = serde_json::json!({"cordons": {node.uuid(2): {}}});
        node.write(FAULT_FILE, &stored.to_string());
        // Any call about it would show.
        node.change(|machine| machine.gpus[2].crash = vec![EVERY_CALL.into()]);
    });
    node.await_out(&[2]);
    node.await_poll(0);
    assert!(node.could_reset(2) && !node.log().contains("crashed"));
}

#[test]
fn the_healthy_gpus_stay_watched_while_no_new_child_can_start() {
    let mut node = Node::serving(four_gpus(), &[]);
    fs::rename(node.path("dev/nvidiactl"), node.path("dev/away")).unwrap();
    node.raise(0, 79);
    until_contains(|| node.log(), "the set of watched GPUs cannot be changed yet");
    node.raise(1, 79);
    node.await_out(&[0, 1]);
    fs::rename(node.path("dev/away"), node.path("dev/nvidiactl")).unwrap();
    until_eq(|| [0, 1, 2].map(|gpu| node.could_reset(gpu)), [true, true, false]);
}

#[test]
fn a_faulty_gpu_is_closed_though_the_only_other_one_is_stuck() {
    let mut node = Node::serving(machines::with("test", &[H100; 2]), &[]);
    node.change(|machine| machine.gpus[0].crash = vec!["nvmlDeviceGetPowerUsage".into()]);
    node.await_out(&[0]);
    node.await_poll(1);
    node.raise(1, 79);
    until_eq(|| node.could_reset(1), true);
}

#[test]
fn a_reloaded_driver_may_give_a_dead_gpus_minor_number_to_another() {
    let mut node = Node::serving(four_gpus(), &[]);
    node.change(|machine| lose(&mut machine.gpus[0]));
    await_stored(&node, "it is lost");
    node.restart(|node| {
        fs::rename(node.path("sys/module/nvidia"), node.path("earlier-module")).unwrap();
        fs::create_dir(node.path("sys/module/nvidia")).unwrap();
        node.change(|machine| {
            machine.gpus[1].minor -= 1;
            machine.gpus[2].minor -= 1;
        });
    });
    node.await_out(&[0]);
    assert_eq!(files(&node.allocate(GPU, &[node.uuid(1)]).unwrap()).last(), Some(&"/dev/nvidia1"));
}

#[test]
fn a_fault_file_that_cannot_be_read_is_set_aside_and_reported() {
    for content in ["{\"version\": 1, \"rec", "{\"version\": 2}", ""] {
        let mut node = Node::new(four_gpus());
        node.write(FAULT_FILE, content);
        node.start();
        node.await_out(&[]);
        until_contains(|| node.log(), "it was set aside as");
        let files = node.path("state").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let aside: Vec<_> = files
            .filter(|path| path.to_string_lossy().contains("unreadable"))
            .map(|path| fs::read_to_string(path).unwrap())
            .collect();
        assert_eq!(aside, [content]);
    }
}

#[test]
fn the_first_format_of_the_fault_file_still_opens() {
    let mut node = Node::new(four_gpus());
    let stored = include_str!("../fixtures/faults-v1.json")
        .replace("GPU-faulty", &node.uuid(0))
        .replace("GPU-cordoned", &node.uuid(2));
    node.write(FAULT_FILE, &stored);
    fs::remove_dir(node.path("sys/module/nvidia")).unwrap();
    node.start();
    node.await_out(&[0, 2]);
    until_contains(|| node.log(), "is unhealthy: Xid 79 (fell off the bus). Reboot the node");
    until_contains(|| node.log(), "is cordoned: fan rattles");
}

#[test]
fn a_disk_that_cannot_be_written_stops_nothing() {
    let mut node = Node::new(four_gpus());
    node.write("state", "a file where the folder should be");
    node.start();
    node.raise(1, 79);
    node.await_out(&[1]);
    until_contains(|| node.log(), "cannot be written");
    assert!(
        node.allocate(GPU, &[node.uuid(0)]).unwrap().mounts.iter().all(|mount| mount.container_path != "/opt/gpuslot")
    );
    fs::remove_file(node.path("state")).unwrap();
    await_stored(&node, "Xid 79");
}

#[test]
fn a_thousand_harmless_xids_make_ten_lines_of_log() {
    let mut node = Node::serving(four_gpus(), &[]);
    let harmless = nvml_sim::Xid { gpu: 0, code: 31, gpu_instance: None };
    node.change(|machine| machine.xids.extend(vec![harmless; 1000]));
    until_contains(|| node.get("/metrics"), "\"31\"} 1000");
    assert_eq!(node.log().matches("leaves the GPU healthy").count(), 10);
}
