//! The plugin on NVIDIA's real NVML. What the library opens, counts and delivers is real, and the kernel is a stand-in.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nvml_sim::machines::{self, H100};

use crate::api_server::ApiServer;
use crate::container::{Container, build_kernel_program, output_of};
use crate::hardware::assert_agrees_with_nvidia_smi;
use crate::node::*;
use crate::rig;
use crate::tasks::{cgroup_of, has_measured};
use crate::wait::{until, until_contains, until_eq};

fn node_with(gpus: usize) -> Node {
    Node::on_real_nvml(machines::with("real", &vec![H100; gpus]))
}

fn was_ever_out(node: &Node, gpu: usize) -> bool {
    node.lists(GPU).iter().flatten().any(|device| device.id == node.uuid(gpu) && device.health != "Healthy")
}

/// Raises an Xid, and waits until the plugin has counted it.
fn raise_and_await(node: &Node, gpu: usize, code: u64) {
    node.raise_in_kernel(gpu, code);
    until_contains(|| node.get("/metrics"), &format!("uuid=\"{}\",xid=\"{code}\"", node.uuid(gpu)));
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn a_faulty_gpu_is_let_go_and_the_other_stays_open_and_watched() {
    let mut node = node_with(2);
    node.start();
    assert!(!node.could_reset(1), "the check cannot see an open GPU");
    node.raise_in_kernel(1, 48);
    node.await_out(&[1]);
    until_eq(|| node.could_reset(1), true);

    // This spans two looks at the faulty GPU.
    let (began, mut samples, mut free) = (Instant::now(), 0, 0);
    while began.elapsed() < Duration::from_secs(30) {
        samples += 1;
        free += usize::from(node.could_reset(1));
        assert!(!node.could_reset(0), "the healthy GPU was closed");
        std::thread::sleep(Duration::from_millis(200));
    }
    println!("the faulty GPU was free in {free} of {samples} samples");
    assert!(free * 100 >= samples * 95);
    assert!(fs::exists("/dev/nvidia0").unwrap() && fs::exists("/dev/nvidia1").unwrap(), "the node's /dev was covered");
    assert!(!was_ever_out(&node, 0));
    node.raise_in_kernel(0, 48);
    node.await_out(&[0, 1]);
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn no_xid_of_a_healthy_gpu_is_missed_while_another_is_closed_and_looked_at() {
    let mut node = node_with(8);
    rig::describe("open-ms", "1500");
    // Each Xid has a code of its own, so that one which comes twice cannot make up for one that is missed.
    node.flags = vec!["--ignore-xids=xids".into(), "--fatal-xids=48".into()];
    node.start();
    node.raise_in_kernel(1, 48);

    let (mut codes, mut closings, mut was_closed) = (1000.., 0, false);
    // It is closed at the change of children, and again after each of two looks.
    let raise_one_more = || {
        raise_and_await(&node, 0, codes.next().unwrap());
        let is_closed = node.could_reset(1);
        closings += usize::from(is_closed && !was_closed);
        was_closed = is_closed;
        closings
    };
    until("two looks", raise_one_more, |closings| *closings == 3);
    println!("all of {} Xids were heard", codes.start - 1000);
    node.await_out(&[1]);
    assert!(!was_ever_out(&node, 0));
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn a_healthy_gpu_that_cannot_be_opened_for_a_while_returns_by_itself() {
    let mut node = node_with(2);
    // If it were counted as two faults, it would stay out for this long.
    node.flags.push("--fault-backoff=1h".into());
    node.start();
    node.mark(0, "dead", "");
    // The next child cannot open GPU 0.
    node.raise_in_kernel(1, 48);
    node.await_out(&[0, 1]);
    until_contains(|| node.log(), "is unhealthy: it does not answer. It returns when it does");
    until_eq(|| node.could_reset(0), true);
    node.unmark(0, "dead");
    node.await_out(&[1]);
    raise_and_await(&node, 0, 13);
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn a_lost_gpu_keeps_its_number_and_the_others_keep_theirs_and_their_xids() {
    let mut node = node_with(3);
    node.flags.push("--device-id-strategy=index".into());
    node.start();
    let visible = |node: &Node| {
        variable(&node.allocate(GPU, &[node.uuid(2)]).unwrap(), "NVIDIA_VISIBLE_DEVICES").map(String::from)
    };
    assert_eq!(visible(&node).unwrap(), "2");
    node.mark(1, "lost", "");
    raise_and_await(&node, 2, 13);
    node.await_out(&[1]);
    until_contains(|| node.log(), &format!("run `gpuslot uncordon NODE {}`", node.uuid(1)));

    until_contains(|| fs::read_to_string(node.path("state/faults.json")).unwrap_or_default(), "it is lost");
    node.restart(|_| ());
    node.await_out(&[1]);
    for gpu in 0..3 {
        assert!(node.state_metric(gpu).contains(&format!("index=\"{gpu}\"")), "{}", node.state_metric(gpu));
    }
    // To NVIDIA's toolkit, the last GPU is now number 1.
    until_eq(|| visible(&node), Some(node.uuid(2)));
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn a_gpu_that_is_dead_at_boot_is_reported_and_served_once_it_answers() {
    let mut node = node_with(3);
    node.mark(1, "dead", "");
    // After a boot, NVML itself has to make these.
    for minor in 0..3 {
        fs::remove_file(format!("/dev/nvidia{minor}")).unwrap();
    }
    node.start();
    assert_eq!((node.ids(GPU), node.unhealthy(GPU)), (vec![node.uuid(0), node.uuid(2)], vec![]));
    until_contains(|| node.log(), &format!("the GPU at {} does not answer", node.machine.gpus[1].pci_address()));
    assert!(node.state_metric(2).contains("index=\"2\""));

    node.unmark(1, "dead");
    until_eq(|| node.ids(GPU).len(), 3);
    node.await_out(&[]);
    assert!(!node.get("/metrics").contains("GpuUnreadable"));
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn gpus_wait_for_their_fabric_and_for_nvidia_uvm() {
    let mut node = node_with(3);
    // The kernel's states are 2 for "in progress" and 3 for "complete".
    for (gpu, state_and_status) in [(0, "2 0"), (1, "3 64"), (2, "3 0")] {
        node.mark(gpu, "fabric", state_and_status);
    }
    fs::rename("/dev/nvidia-uvm", "/dev/later").unwrap();
    node.start();
    node.await_out(&[0, 1, 2]);
    until_contains(|| node.log(), "/dev/nvidia-uvm is missing or its module is not loaded, and CUDA cannot start");
    fs::rename("/dev/later", "/dev/nvidia-uvm").unwrap();
    node.await_out(&[0, 1]);
    for reason in ["has not joined its NVSwitch fabric yet", "could not join its NVSwitch fabric"] {
        assert!(node.log().contains(reason), "{reason}");
    }
    node.mark(0, "fabric", "3 0");
    node.await_out(&[1]);
    assert!(node.lists(GPU).iter().all(|list| list[1].health != "Healthy"));
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn compute_graphics_and_mps_processes_all_occupy_a_gpu() {
    let mut node = node_with(4);
    node.start();
    let line =
        |(gpu, kind): (usize, &str)| format!("{} {kind} {} 900\n", node.machine.gpus[gpu].minor, std::process::id());
    rig::describe("processes", &[(0, "compute"), (1, "graphics"), (2, "mps")].map(line).concat());
    node.await_out(&[0, 1, 2]);
    until_contains(|| node.log(), &format!("(pid {}, 900 MiB)", std::process::id()));
    rig::describe("processes", "");
    node.await_out(&[]);
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn power_notices_and_nvlink_reports_leave_a_gpu_in_service() {
    let mut node = node_with(2);
    node.start();
    raise_and_await(&node, 0, 162);
    raise_and_await(&node, 0, 145);
    node.raise_in_kernel(1, 74);
    node.await_out(&[1]);
    assert!(!was_ever_out(&node, 0));
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn the_plugin_agrees_with_nvidia_smi_on_order_names_memory_and_device_files() {
    let mut node = node_with(3);
    node.start();
    assert_agrees_with_nvidia_smi(&node, |arguments| {
        let mut command = Command::new(rig::driver_root().join("usr/bin/nvidia-smi"));
        output_of(command.args(arguments).envs(rig::variables()).env("LD_LIBRARY_PATH", rig::library_folder()))
    });
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn with_only_what_allocate_hands_out_libcuda_loads_and_nvidia_smi_sees_one_gpu() {
    let mut node = node_with(3);
    node.start();
    let (grant, program) = (node.allocate(GPU, &[node.uuid(1)]).unwrap(), build_kernel_program(&node.path("")));
    let container = Container { grant: &grant, program: &program, extra_variables: rig::variables() };
    assert_eq!(
        container.run(&["/usr/bin/nvidia-smi", "-L"]),
        format!("GPU 0: NVIDIA H100 80GB HBM3 (UUID: {})\n", node.uuid(1))
    );
    // The stand-in knows too little for CUDA to start.
    let printed = container.run(&[program.to_str().unwrap()]);
    assert!(printed.starts_with("libcuda=loaded\ncuInit failed"), "{printed}");
}

/// NVML's own figure for each process leaves out the time in which the GPU was idle, and would be twice these.
#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn two_tasks_on_a_shared_gpu_get_their_own_parts_of_a_load_that_comes_in_bursts() {
    let api = ApiServer::start();
    let mut node = node_with(1);
    node.join(&api);
    node.write("config.yaml", "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}");
    node.flags.push(format!("--config-file={}", node.path("config.yaml").display()));
    // Any two processes will do, since their cgroups are covered over.
    let mut sleepers = [0, 1].map(|_| Command::new("cat").stdin(Stdio::piped()).spawn().unwrap());
    let [large, small] = sleepers.each_ref().map(Child::id);
    rig::describe("processes", &format!("0 compute {large} 9000\n0 compute {small} 2000\n"));
    // In each second the GPU is busy for a third with one, for a sixth with the other, and then idle.
    let now = jiff::Timestamp::now().as_second();
    let bursts = (now..now + 200)
        .map(|second| second * 1000 - 50)
        .map(|ms| format!("0 {large} 100 {ms} {}\n0 {small} 100 {} {}\n", ms + 333, ms + 333, ms + 500));
    rig::describe("loads", &String::from_iter(bursts));
    for (name, pid) in [("large", large), ("small", small)] {
        node.write(name, &cgroup_of(name));
        rustix::mount::mount_bind(node.path(name), format!("/proc/{pid}/cgroup")).unwrap();
    }
    node.start();

    let tasks = [("large", 0), ("small", 1)]
        .map(|(name, replica)| node.run_task(&api, name, &format!("{}::{replica}", node.uuid(0))));
    for (task, utilization, mib) in [(&tasks[0], 1.0 / 3.0, 9000), (&tasks[1], 1.0 / 6.0, 2000)] {
        let record = node.await_record(task, has_measured(15.0));
        assert!((record["meanUtilization"].as_f64().unwrap() - utilization).abs() < 0.05, "{record}");
        assert_eq!(record["peakMemoryMiB"], mib);
    }
    for sleeper in &mut sleepers {
        sleeper.wait().unwrap();
    }
}

#[test]
#[ignore = "needs root and NVIDIA's libraries: make test-nvidia"]
fn a_library_from_before_615_offers_shares_and_says_that_it_cannot_cap_them() {
    let mut node = node_with(2);
    node.flags.push("--shares=[{gpus: 1, into: 4}]".into());
    node.start();
    until_contains(|| node.log(), "shares are only watched: the driver has no limits on memory");
    node.await_shares();
}
