//! What packing gives a large task, and what it costs the scheduler.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::api::{call, call_many, get};
use crate::cluster::{cloud_node, pids, set_policy};
use crate::measure::*;
use crate::wait::until_eq;

const PODS: &str = "/api/v1/namespaces/default/pods";
const NODES: usize = 1000;
/// For which large tasks are sent, one after another.
const WINDOW: Duration = Duration::from_secs(100);
/// A small task runs for 4 to 8 s.
const MEAN_TASK_SECONDS: f64 = 6.0;

fn task(gpus: usize, seconds: f64) -> Value {
    let container = json!({"name": "main", "image": "lab.test/busybox:1", "command": ["sleep", seconds.to_string()]});
    let labels = json!({"nextflow.io/app": "nextflow"});
    let metadata =
        json!({"generateName": "task-", "labels": labels, "annotations": {"gpuslot.io/accelerator": gpus.to_string()}});
    json!({"metadata": metadata, "spec": {"restartPolicy": "Never", "containers": [container]}})
}

fn count_pods(fields: &str) -> usize {
    get(&format!("{PODS}?fieldSelector={fields}"))["items"].as_array().unwrap().len()
}

fn delete_pods() {
    call("DELETE", PODS, &json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0}));
}

/// Sends one-GPU tasks at random times, so that they ask for `load` GPUs on average. Each run gets the same ones.
fn stream_small_tasks(load: f64, is_done: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(1);
    while !is_done.load(Ordering::Relaxed) {
        call("POST", PODS, &task(1, MEAN_TASK_SECONDS - 2.0 + 4.0 * random.f64()));
        sleep(Duration::from_secs_f64(MEAN_TASK_SECONDS / load * (0.5 + random.f64())));
    }
}

/// The seconds for which each four-GPU task had no node. The last may be cut short by the end of the window.
fn waits_of_large_tasks(load: f64) -> Vec<f64> {
    let is_done = AtomicBool::new(false);
    let mut waits = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| stream_small_tasks(load, &is_done));
        let began = Instant::now();
        loop {
            // So that it meets the stream, and not what the one before it left.
            sleep(Duration::from_secs_f64(2.0 * MEAN_TASK_SECONDS));
            if began.elapsed() > WINDOW {
                break;
            }
            let name = call("POST", PODS, &task(4, 1.0))["metadata"]["name"].as_str().unwrap().to_owned();
            let sent = Instant::now();
            while get(&format!("{PODS}/{name}"))["spec"]["nodeName"].is_null() && began.elapsed() < WINDOW {
                sleep(Duration::from_millis(100));
            }
            waits.push(sent.elapsed().as_secs_f64());
        }
        is_done.store(true, Ordering::Relaxed);
    });
    until_eq(|| count_pods("status.phase!=Succeeded,status.phase!=Failed"), 0);
    delete_pods();
    waits
}

fn with_and_without<T>(measure: impl Fn() -> T) -> [T; 2] {
    [true, false].map(|packing| {
        set_policy(&json!({"packing": packing}));
        measure()
    })
}

fn waiting() {
    heading("A four-GPU task on two nodes of four", "packing", "without");
    for load in [2.0, 3.0, 5.0] {
        let [packed, spread] = with_and_without(|| waits_of_large_tasks(load));
        let both = |what: &str, of: fn(&[f64]) -> f64| {
            row(&format!("small tasks ask for {load}: {what}"), of(&packed), of(&spread))
        };
        both("large tasks sent", |waits| waits.len() as f64);
        both("median wait, s", |waits| percentile(waits.to_vec(), 50));
        both("longest wait, s", |waits| percentile(waits.to_vec(), 100));
    }
}

/// They have eight GPUs each, in two sizes, and no kubelet.
fn add_nodes() {
    // It would taint them for being silent.
    for pid in pids("kube-controller-manager") {
        quietly(&format!("kill {pid}"));
    }
    let mut model = cloud_node();
    for amounts in ["capacity", "allocatable"] {
        model["status"][amounts]["nvidia.com/gpu"] = "8".into();
    }
    let node = |number: usize| {
        let name = format!("node-{number}");
        let mut labels = model["metadata"]["labels"].clone();
        labels["kubernetes.io/hostname"] = name.as_str().into();
        let metadata = json!({"name": name, "labels": labels, "annotations": model["metadata"]["annotations"]});
        let text = json!({"metadata": metadata, "status": model["status"]}).to_string();
        let text =
            if number.is_multiple_of(2) { text.replace("81559", "40960").replace("80GiB", "40GiB") } else { text };
        ("/api/v1/nodes".to_owned(), serde_json::from_str(&text).unwrap())
    };
    call_many("POST", (0..NODES).map(node));
    let untainted = json!({"spec": {"taints": null}});
    call_many("PATCH", (0..NODES).map(|number| (format!("/api/v1/nodes/node-{number}"), untainted.clone())));
    quietly("kubectl cordon cpu h100 h100-twin");
}

/// The scheduler's CPU in ms for each of so many more pods.
fn scheduling_cost(pod: &Value, count: usize) -> f64 {
    let scheduler = pids("kube-scheduler")[0];
    let before = cpu_ms(scheduler);
    call_many("POST", (0..count).map(|_| (PODS.to_owned(), pod.clone())));
    // One pod is enough to know, and listing them all would load the API server.
    until_eq(|| count_pods("spec.nodeName=&limit=1"), 0);
    (cpu_ms(scheduler) - before) / count as f64
}

fn scheduling() {
    add_nodes();
    let (small, plain) = (task(1, 1.0), json!({"metadata": {"generateName": "web-"}, "spec": task(0, 1.0)["spec"]}));
    let [packed, spread] = with_and_without(|| {
        let [first, _, _, fourth] = [(); 4].map(|()| scheduling_cost(&small, 1000));
        let costs = [first, fourth, scheduling_cost(&plain, 500)];
        delete_pods();
        costs
    });
    heading("The scheduler's CPU for a pod among 1,000 Nodes, ms", "packing", "without");
    let rows = ["tasks 1 to 1,000", "tasks 3,001 to 4,000", "a pod without GPUs, beside 4,000 tasks"];
    for (index, what) in rows.into_iter().enumerate() {
        row(what, packed[index], spread[index]);
    }
}

pub fn run() {
    waiting();
    scheduling();
}
