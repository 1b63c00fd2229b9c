//! Usage records, from NVML's samples to the route, the log, the metrics and the task's own file.

use std::fs;

use nvml_sim::Process;
use rustix::mount::{MountFlags, mount};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::api_server::ApiServer;
use crate::node::*;
use crate::rig;
use crate::tasks::{cgroup_of, has_ended, has_measured};
use crate::wait::{until, until_contains, until_eq};

/// Its first GPU is 70% busy all the time, so that no figure depends on when a sample is taken.
fn busy_node(api: &ApiServer) -> Node {
    let mut machine = four_gpus();
    machine.gpus[0].utilization = 70;
    let mut node = Node::new(machine);
    node.join(api);
    node
}

fn stored_lines(node: &Node) -> usize {
    let files = fs::read_dir(node.path("state/usage")).into_iter().flatten().map(|entry| entry.unwrap().path());
    let journal = files.filter(|path| path.to_str().unwrap().ends_with(".v1.jsonl"));
    journal.map(|path| fs::read_to_string(path).unwrap().lines().count()).sum()
}

#[test]
fn a_task_keeps_its_figures_through_a_restart_and_its_record_through_a_crash() {
    let api = ApiServer::start();
    let mut node = busy_node(&api);
    node.start();
    let [task, neighbour] = [("train", 0), ("other", 1)].map(|(name, gpu)| node.run_task(&api, name, &node.uuid(gpu)));
    node.write("proc/40/cgroup", &cgroup_of("train"));
    node.change(|machine| machine.gpus[0].processes.push(Process::compute(40, 9000)));
    node.raise(0, 31);
    let before = node.await_record(&task, |record| record["peakMemoryMiB"] == 9000 && record["xids"] == json!([31]));
    node.change(|machine| machine.gpus[0].processes[0].memory_mib = 100);

    assert!(node.end(Signal::TERM).success());
    node.start();
    let measured = before["measuredSeconds"].as_f64().unwrap_or(0.0);
    node.await_record(&task, has_measured(measured + 3.0));
    task.end(&api, 3);
    let record = node.await_record(&task, has_ended);
    assert_eq!(record["start"], before["start"]);
    let figures = ["meanUtilization", "peakMemoryMiB", "xids", "exitCode", "type"].map(|field| record[field].clone());
    assert_eq!(figures, [json!(0.7), json!(9000), json!([31]), json!(3), json!("h100")]);
    // The simulator draws 270 W at this load, and counts it in steps of a sixth of a second.
    let watts = record["energyJoules"].as_f64().unwrap() / record["measuredSeconds"].as_f64().unwrap();
    assert!((230.0..310.0).contains(&watts), "{record}");

    until_eq(|| stored_lines(&node), 1);
    let record = node.await_record(&task, has_ended);
    assert_eq!(task.own_usage(), record);
    assert_eq!(neighbour.own_usage()["pod"], "other");
    node.restart(|_| {});
    node.await_record(&neighbour, |record| !has_ended(record));
    assert_eq!(node.records("pod=train"), [record]);
}

#[test]
fn a_record_is_one_line_of_the_log_and_is_counted_in_the_metrics() {
    let api = ApiServer::start();
    let mut node = busy_node(&api);
    node.start();
    let task = node.run_task(&api, "train", &node.uuid(0));
    let idle = node.run_task(&api, "notebook", &node.uuid(1));
    node.await_record(&task, has_measured(1.0));
    task.end(&api, 0);
    let record = node.await_record(&task, has_ended);

    let log = node.log();
    let [line] = Vec::from_iter(log.lines().filter(|line| line.contains(" usage namespace=")))[..] else {
        panic!("{log}");
    };
    for (field, value) in record.as_object().unwrap() {
        let value = value.get(0).unwrap_or(value);
        assert!(line.contains(&format!(" {field}={value}")), "{field}={value} is not in {line}");
    }

    node.await_record(&idle, has_measured(15.0));
    let metrics = node.get("/metrics");
    let value = |series: &str| {
        let line =
            metrics.lines().find(|line| line.starts_with(series)).unwrap_or_else(|| panic!("{series}: {metrics}"));
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let total = |name: &str| value(&format!(r#"gpuslot_usage_{name}_total{{holder_namespace="lab",type="h100"}}"#));
    assert_eq!(total("tasks"), 1.0);
    assert!((total("busy_seconds") - 0.7 * record["measuredSeconds"].as_f64().unwrap()).abs() < 0.01, "{metrics}");
    assert!(total("idle_seconds") >= 10.0 && total("gpu_seconds") >= total("measured_seconds"), "{metrics}");
    assert!(value(&format!("gpuslot_gpu_idle_seconds{{uuid=\"{}\"", node.uuid(1))) >= 10.0);
    assert_eq!(metrics.matches("gpuslot_gpu_held_seconds{").count(), 1, "{metrics}");
}

#[test]
fn hidden_names_are_given_only_to_whoever_knows_the_plugins_pod() {
    let api = ApiServer::start();
    let mut node = busy_node(&api);
    node.flags = vec!["--hide-names=true".into(), "--pod-uid=the-key".into()];
    node.start();
    let [ended, running] =
        [("secret-1", 0), ("secret-2", 1)].map(|(name, gpu)| node.run_task(&api, name, &node.uuid(gpu)));
    node.await_record(&running, |_| true);
    ended.end(&api, 0);
    until_eq(|| stored_lines(&node), 1);

    for page in
        [node.get("/usage"), node.get_with("/usage", "gpuslot-key: wrong\r\n"), node.get("/metrics"), node.log()]
    {
        let names = ["secret", "ALIGN", "tiny_curie", "\"lab\""];
        assert!(page.contains(&ended.uid) || page.contains("gpuslot_usage_tasks"), "{page}");
        assert!(!names.iter().any(|name| page.contains(name)), "{page}");
    }
    // A filter would tell whose they are.
    assert_eq!(node.records("namespace=elsewhere&pod=guess").len(), 2);
    let pods = |query| {
        Vec::from_iter(node.records_with(query, "gpuslot-key: the-key\r\n").iter().map(|record| record["pod"].clone()))
    };
    assert_eq!(pods("namespace=lab"), ["secret-1", "secret-2"]);
    assert_eq!(pods("namespace=elsewhere"), Vec::<Value>::new());
    assert_eq!(running.own_usage()["pod"], "secret-2");
}

#[test]
fn the_route_picks_records_and_passes_over_what_is_none() {
    let mut node = Node::new(four_gpus());
    let record = |number: usize| {
        json!({"namespace": format!("team-{}", number % 2), "pod": format!("pod-{number}"), "container": "main",
               "podUid": format!("uid-{number}"), "node": "a", "gpus": ["GPU-a"], "gpuSeconds": 1.0,
               "start": "2026-01-01T00:00:00Z", "end": format!("2026-01-{:02}T00:00:00Z", 1 + number / 1000)})
    };
    // Many pieces long, and as an editor on another system would save it.
    let mut lines = Vec::from_iter((0..3000).map(|number| format!("{}\r\n", record(number))));
    lines.insert(1500, "{\"namespace\": \"torn\n\n".into());
    node.write("state/usage/1767225600000.v1.jsonl", &lines.concat());
    node.write("state/usage/running.v1.json", "[{\"torn");
    node.start();
    assert_eq!(node.records(""), Vec::from_iter((0..3000).map(record)));
    assert_eq!(node.records("since=2026-01-03T00:00:00Z&namespace=team-1").len(), 500);
    assert_eq!(node.records("podUid=uid-2999"), [record(2999)]);
    let refusal = node.get("/usage?since=yesterday");
    assert!(refusal.contains("400") && refusal.contains("since must be a time such as"), "{refusal}");
    until_eq(|| fs::read_to_string(node.path("state/usage/running.v1.unreadable")).unwrap_or_default(), "[{\"torn");
}

#[test]
fn without_the_api_server_a_task_is_known_from_kubelet() {
    let mut machine = four_gpus();
    machine.gpus[0].utilization = 70;
    let mut node = Node::serving(machine, &[]);
    let task = node.admit("train", &node.uuid(0));
    node.change(|machine| machine.gpus[0].processes.push(Process::compute(40, 9000)));
    node.await_record(&task, |record| record["peakMemoryMiB"] == 9000 && record["meanUtilization"] == 0.7);
    node.kubelet.pods.lock().unwrap().clear();
    assert_eq!(node.await_record(&task, has_ended)["peakMemoryMiB"], 9000);
}

#[test]
fn nvml_failing_while_it_samples_takes_no_gpu_out() {
    let mut machine = four_gpus();
    machine.gpus[0].hang.push("nvmlDeviceGetSamples".into());
    for gpu in [1, 2] {
        machine.gpus[gpu].crash.push("nvmlDeviceGetTotalEnergyConsumption".into());
    }
    let mut node = Node::serving(machine, &[]);
    for gpu in 0..3 {
        node.admit(&format!("task-{gpu}"), &node.uuid(gpu));
        let minor = node.machine.gpus[gpu].minor;
        until_contains(|| node.log(), &format!("/dev/nvidia{minor} is not measured"));
        node.await_poll(gpu);
    }
    node.await_record(&node.admit("sound", &node.uuid(3)), has_measured(2.0));
    assert!(node.lists(GPU).iter().flatten().all(|device| device.health == "Healthy"), "{}", node.log());
}

#[test]
#[ignore = "needs root: make test-nvidia"]
fn a_full_disk_stops_no_task_and_loses_no_record() {
    rig::keep_mounts_private();
    let api = ApiServer::start();
    let mut node = busy_node(&api);
    let disk = node.path("state/usage");
    fs::create_dir_all(&disk).unwrap();
    mount("tmpfs", &disk, "tmpfs", MountFlags::empty(), c"size=64k").unwrap();
    fs::write(disk.join("ballast"), [0; 64 << 10]).unwrap();
    node.start();
    for name in ["first", "second"] {
        let task = node.run_task(&api, name, &node.uuid(0));
        node.await_record(&task, has_measured(0.5));
        task.end(&api, 0);
        node.await_record(&task, has_ended);
    }
    until_contains(|| node.log(), "usage cannot be written (no storage space)");
    assert!(node.unhealthy(GPU).is_empty() && stored_lines(&node) == 0);

    fs::remove_file(disk.join("ballast")).unwrap();
    until("both to be stored", || stored_lines(&node), |lines| *lines == 2);
    node.restart(|_| {});
    assert_eq!(Vec::from_iter(node.records("").iter().map(|record| record["pod"].clone())), ["first", "second"]);
    node.end(Signal::TERM);
    rustix::mount::unmount(&disk, rustix::mount::UnmountFlags::DETACH).unwrap();
}
