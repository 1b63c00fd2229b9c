//! `gpuslot status` and `queue`, occupied GPUs and metrics.

mod hidden_names;
mod queue;
mod states;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nvml_sim::Process;
use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Allocation {
    uuid: String,
    pod: String,
}

/// With one space between columns.
fn squeezed(table: &str) -> String {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

fn allocations_in_status(nodes: &[Node]) -> BTreeSet<Allocation> {
    let mut allocations = BTreeSet::new();
    for gpu in nodes.iter().flat_map(|node| node.gpus()) {
        for holder in gpu["holders"].as_array().into_iter().flatten() {
            let uuid = gpu["uuid"].as_str().unwrap().into();
            allocations.insert(Allocation { uuid, pod: holder["pod"].as_str().unwrap().into() });
        }
    }
    allocations
}

/// Waits until `status` shows just what these containers report. Each is `POD`, or `POD -c CONTAINER`.
fn await_agreement(lab: &Lab, nodes: &[Node], containers: &[&str]) {
    let mut reported = BTreeSet::new();
    for container in containers {
        let pod = container.split(' ').next().unwrap();
        for uuid in lab.inside(container).uuids() {
            reported.insert(Allocation { uuid, pod: pod.into() });
        }
    }
    until("status to agree", || allocations_in_status(nodes), |shown| *shown == reported);
}

/// The pod's page, once promtool has found no fault with it.
fn metrics(pod: &Value) -> String {
    let page = words("curl", &format!("-sf http://{}:9400/metrics", pod["status"]["podIP"].as_str().unwrap())).ok();
    run("promtool", &["check", "metrics"], &format!("{page}\n")).ok();
    page
}

#[test]
fn a_gpu_with_a_stray_process_is_shown_withheld_and_given_back() {
    let node = Node::L40S;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || node.heal());
    let start = "ln -sf /bin/sleep '/run/train\x1b[2J'; setsid '/run/train\x1b[2J' 600 >/dev/null 2>&1 & echo $!";
    let pid = node.shell(start).ok().parse().unwrap();
    node.change(|machine| machine.gpus[1].processes.push(Process::compute(pid, 40_000)));
    until_contains(|| gpuslot("status l40s").ok(), &format!("occupied  train\u{fffd}[2J (pid {pid}, 40000 MiB)"));
    node.await_withdrawal_to(1);

    let gpus = node.machine().gpus;
    assert_eq!(lab.start(&annotated("first", "l40s")).uuids(), [gpus[0].uuid.clone()]);
    lab.create(&annotated("second", "l40s"));
    lab.await_unschedulable("second");
    until_contains(
        || gpuslot(&format!("doctor second -n {}", lab.namespace)).out,
        "l40s: 0 free, 1 allocated, 1 occupied",
    );
    node.shell(&format!("kill {pid}")).ok();
    node.change(|machine| machine.gpus[1].processes.clear());
    assert_eq!(lab.inside("second").uuids(), [gpus[1].uuid.clone()]);
}

#[test]
fn status_agrees_with_the_pods_as_they_come_and_go_and_after_a_plugin_restart() {
    let nodes = [Node::H100, Node::MIXED];
    let lab = Lab::using(&nodes);
    let in_init = pod("init").with("/spec/initContainers", json!([container("prepare")]));
    lab.create(&in_init.with("/metadata/annotations", json!({"accelerator.gpuslot.io/prepare": "a10"})));
    lab.create(&from_nextflow(annotated("a", "h100:3")));
    lab.create(&annotated("b", "m10:2"));
    await_agreement(&lab, &nodes, &["a", "b", "init -c prepare"]);
    lab.create(&annotated("c", "h100:2"));
    lab.create(&limited("elsewhere", GPU, 1, "cpu"));
    lab.await_unschedulable("c");

    // Other tests have pods that wait too.
    let table = squeezed(&gpuslot(&format!("status -n {} -l gpuslot.io/type.h100", lab.namespace)).ok());
    assert!(table.contains(&format!("80Gi allocated {}/a (ALIGN_sample_1); held ", lab.namespace)), "{table}");
    assert!(table.ends_with("PODS WAITING\nh100 1 of 4 1 1\n") && !table.contains('\x1b'), "{table}");
    let free = gpuslot(&format!("status -n {} --free --type Tesla_M10 -o json", lab.namespace)).json();
    assert_eq!(free["gpus"].as_array().unwrap().len(), 1);
    let summary = json!({"type": "m10", "shared": false, "free": 1, "total": 3, "largestRequest": 1, "waitingPods": 0, "states": {"allocated": 2, "free": 1}});
    assert_eq!(free["types"], json!([summary]));
    let wide = squeezed(&gpuslot("status mixed -o wide --live").ok());
    assert!(wide.contains(&format!("allocated 0% 0Gi {} 0000:1d:00.0 ", Node::MIXED.machine().gpus[1].uuid)), "{wide}");
    assert!(wide.contains("/init; held "), "{wide}");
    assert!(metrics(&Node::H100.plugin()).contains(r#"holder_pod="a",holder_container="main"} 1"#));
    assert!(metrics(&pods_of("webhook")[0]).contains("\ngpuslot_policy_valid "));

    lab.kubectl("exec a -- kill 1");
    lab.kubectl("delete pod b").ok();
    await_agreement(&lab, &nodes, &["c", "init -c prepare"]);
    for node in nodes {
        node.restart_plugin();
    }
    lab.create(&annotated("d", "h100:2"));
    await_agreement(&lab, &nodes, &["c", "d", "init -c prepare"]);
}

#[test]
fn a_gpu_that_no_pod_could_get_is_never_shown_as_free() {
    let node = Node::MIXED;
    let mut lab = Lab::using(&[node]);
    // Under `timeout`, so that reading from it cannot hang.
    let mut watch = Command::new("timeout");
    watch.args(["90", GPUSLOT, "status", "mixed", "--watch"]).stdout(Stdio::piped());
    let mut watch = watch.spawn().unwrap();
    let mut shown = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(shown.any(|line| line.ends_with("free")));
    lab.change("cordon mixed", "uncordon mixed");
    assert!(shown.any(|line| line.ends_with("drained  the node is unschedulable")));
    words("kill", &watch.id().to_string()).ok();
    watch.wait().unwrap();
    kubectl("uncordon mixed").ok();

    // Kubelet waits longer before each restart, and so the gap grows until it shows.
    lab.afterwards(move || node.restart_plugin());
    let after_a_kill = |command: &str| {
        node.signal("KILL", "gpuslot plugin");
        gpuslot(command).out
    };
    // In DRA mode the cause depends on how far the last plugin got.
    let cause = if in_dra_mode() { "" } else { "kubelet hears nothing from the plugin" };
    until_contains(|| after_a_kill("status mixed"), &format!("unknown  {cause}"));
    until_contains(|| after_a_kill("doctor"), "mixed: it advertises no GPUs, because its plugin is not running");

    lab.afterwards(move || node.lab("restart-kubelet"));
    node.signal("STOP", "kubelet");
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    kubectl(&format!("patch node mixed --subresource status -p {not_ready}")).ok();
    let says_so = |gpu: &Value| gpu["state"] == "unknown" && gpu["reason"] == "the node is not ready";
    until("every GPU to be unknown", || node.gpus(), |gpus| !gpus.is_empty() && gpus.iter().all(says_so));
    await_finding("mixed: the node is not ready");
}

/// The lab's kubeconfig, with a context for each group in which a member of it is impersonated.
fn kubeconfig_for(groups: &[&str]) -> Value {
    let mut config = kubectl("config view --raw -o json").json();
    let token = config["users"][0]["user"]["token"].clone();
    for group in groups {
        let user = json!({"name": group, "user": {"token": token, "as": "someone", "as-groups": [group]}});
        config["users"].as_array_mut().unwrap().push(user);
        let context = json!({"name": group, "context": {"cluster": "lab", "user": group}});
        config["contexts"].as_array_mut().unwrap().push(context);
    }
    config
}

/// Runs kubectl or gpuslot as a member of the group, whose kubeconfig has this namespace.
fn run_as(group: &str, namespace: &str, program: &str, line: &str) -> Outcome {
    let mut config = kubeconfig_for(&[group]);
    config["contexts"].as_array_mut().unwrap().last_mut().unwrap()["context"]["namespace"] = namespace.into();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    words(program, &format!("{line} --kubeconfig {} --context {group}", file.path().display()))
}

#[test]
fn a_viewer_sees_the_gpus_and_is_told_what_is_left_out() {
    let _lab = Lab::using(&[Node::H100]);
    let config = kubeconfig_for(&["viewers", "strangers"]);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config"), config.to_string()).unwrap();
    std::os::unix::fs::symlink(GPUSLOT, folder.path().join("kubectl-gpuslot")).unwrap();
    let path = format!("PATH={}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let plugin = |line: &str| {
        words("env", &format!("{path} kubectl gpuslot {line} --kubeconfig {}/config", folder.path().display()))
    };

    let seen = plugin("status h100 --live --context viewers");
    assert_eq!(seen.err, "note: you may not list all pods, so waiting pods and free CPU and memory are left out");
    assert!(squeezed(&seen.out).contains("h100 3 NVIDIA H100 80GB HBM3 80Gi free 0% 0Gi\n"), "{seen:?}");
    plugin("explain -f deploy/examples/typed-pod.yaml --context viewers").ok();
    assert!(plugin("doctor --context viewers").out.contains("skipped  the webhook was not tried"));
    plugin("cordon h100 0 --context viewers").fails_with("forbidden");
    plugin("status --context strangers").fails_with("gpuslot-viewer");
}

#[test]
fn an_idle_cluster_sees_no_write_for_a_minute() {
    let node = Node::H100;
    let mut lab = Lab::alone(&[node, Node::A100, Node::L40S, Node::MIXED, Node::SPARE]);
    lab.afterwards(move || node.heal());
    let writes = || std::fs::read_to_string(lab_folder().join("gpuslot-writes.log")).unwrap();
    let at_first = writes().len();
    lab.start(&annotated("steady", "h100:4"));
    until_eq(|| node.states(), ["allocated"; 4]);
    assert!(gpuslot("doctor").ok().contains("5 of 6 nodes advertise GPUs, and none has a problem"));

    // The load changes all the while, as it does under a real task.
    let await_load = |percent| {
        node.change(|machine| machine.gpus[0].utilization = percent);
        let first_gpu = || gpuslot("status h100 --live -o json").json()["gpus"][0].clone();
        until_eq(|| first_gpu()["live"]["utilizationPercent"].take(), percent);
    };
    await_load(100);
    let before = writes().len();
    assert!(before > at_first, "the log misses writes");
    let began = Instant::now();
    for percent in (0..100).cycle() {
        if began.elapsed() >= Duration::from_secs(60) {
            break;
        }
        await_load(percent);
    }
    assert_eq!(&writes()[before..], "");
}
