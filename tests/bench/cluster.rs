//! The plugin in its pod, then the webhook and `status` on a real API server that grows to 5,000 Nodes.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::{call, call_many, get};
use crate::measure::*;
use crate::wait::until_eq;
use crate::webhook::{EMPTY, OURS, Server, lab_file};

const NODES: usize = 5000;
const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
const GPU_NODES: &str = "/apis/gpuslot.io/v1alpha1/gpunodes";
/// In each, pods go through that webhook alone.
const NAMESPACES: [&str; 4] = ["ours", "empty", "none", "replay"];

/// Of the lab's processes, which are all that this one can see.
pub fn pids(command: &str) -> Vec<u32> {
    let found = Command::new("pgrep").args(["-f", &format!("^{command}")]).output().unwrap().stdout;
    String::from_utf8(found).unwrap().lines().map(|pid| pid.parse().unwrap()).collect()
}

fn pod(annotations: Value) -> Value {
    let container = json!({"name": "main", "image": "lab.test/busybox:1", "command": ["sleep", "2"]});
    json!({"metadata": {"generateName": "task-", "annotations": annotations}, "spec": {"restartPolicy": "Never", "containers": [container]}})
}

fn typed_pod() -> Value {
    pod(json!({"gpuslot.io/accelerator": "h100:1"}))
}

fn plugin_in_its_pod() {
    const TASKS: usize = 40;
    let writes = || std::fs::read_to_string(lab_file("gpuslot-writes.log")).unwrap().lines().count() as f64;
    let gpuslot = crate::program("gpuslot").display().to_string();
    until_eq(|| Command::new(&gpuslot).arg("doctor").output().unwrap().status.success(), true);
    let before = writes();
    for _ in 0..TASKS {
        call("POST", "/api/v1/namespaces/default/pods", &typed_pod());
    }
    let left = || {
        get("/api/v1/namespaces/default/pods?fieldSelector=status.phase!=Succeeded")["items"].as_array().unwrap().len()
    };
    until_eq(left, 0);
    quietly(&format!("{gpuslot} status --live"));
    let address = get(&format!("{GPU_NODES}/h100"))["status"]["plugin"].as_str().unwrap().replace("/", "/pods/");
    quietly(&format!("kubectl get --raw /api/v1/namespaces/{address}/proxy/metrics"));

    heading("The plugin in its pod, on 4 GPUs, after 40 tasks", "", "");
    let pid = pids("gpuslot plugin").into_iter().max_by_key(|pid| memory_mib(*pid, "VmRSS").to_bits()).unwrap();
    let cpu_percent = cpu_percent_over(pid, Duration::from_secs(40));
    row("resident memory, MiB", memory_mib(pid, "VmRSS"), None);
    row("idle CPU with its probes, % of a core", cpu_percent, None);
    row("writes to the API server for each task", (writes() - before) / TASKS as f64, None);
}

/// Points the chart's webhook entries at processes on loopback, and quietens the rest of the cluster.
fn use_local_webhooks() {
    quietly("kubectl -n gpuslot delete deployment gpuslot-webhook --cascade=foreground");
    quietly("kubectl config set-context --current --namespace gpuslot");
    for name in NAMESPACES {
        quietly(&format!("kubectl create namespace {name}"));
        quietly(&format!("kubectl -n {name} wait --for create serviceaccount/default"));
    }
    for pid in pids("kube-(scheduler|controller-manager)") {
        quietly(&format!("kill {pid}"));
    }
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(lab_file("tls.crt"), made.cert.pem()).unwrap();
    std::fs::write(lab_file("tls.key"), made.signing_key.serialize_pem()).unwrap();
    let chart = get(&format!("{CONFIGURATIONS}/gpuslot"));
    let entries = |namespace: &str, port: u16, path: &str| {
        let mut entries = chart["webhooks"].as_array().unwrap()[..2].to_vec();
        for entry in &mut entries {
            entry["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
            entry["clientConfig"] = json!({"url": format!("https://127.0.0.1:{port}/{path}"), "caBundle": BASE64_STANDARD.encode(made.cert.pem())});
        }
        entries
    };
    call("PATCH", &format!("{CONFIGURATIONS}/gpuslot"), &json!({"webhooks": entries("ours", OURS, "mutate")}));
    for (name, path) in [("empty", "mutate"), ("replay", "replay")] {
        call("POST", CONFIGURATIONS, &json!({"metadata": {"name": name}, "webhooks": entries(name, EMPTY, path)}));
    }
}

/// What our webhook changes in a typed pod. Replaying it shows the API server's own cost of applying it.
fn our_patch() -> String {
    let [before, after] = ["none", "ours"].map(|namespace| {
        let mut pod = typed_pod();
        pod["spec"]["automountServiceAccountToken"] = false.into();
        let pod = call("POST", &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"), &pod);
        json!({"metadata": {"annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]})
    });
    assert_ne!(before, after);
    BASE64_STANDARD.encode(json_patch::diff(&before, &after).to_string())
}

/// Takes the namespaces in shuffled turns, so that all meet the same noise.
fn pod_creation(title: &str, pod: &Value, namespaces: &[&str]) {
    const WARM_UP_ROUNDS: usize = 50;
    const MEASURED_ROUNDS: usize = 2000;
    let mut times = vec![Vec::new(); namespaces.len()];
    let mut turns = Vec::from_iter(0..namespaces.len());
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..WARM_UP_ROUNDS + MEASURED_ROUNDS {
        random.shuffle(&mut turns);
        for &turn in &turns {
            let path = format!("/api/v1/namespaces/{}/pods", namespaces[turn]);
            let took = elapsed_ms(|| call("POST", &path, pod));
            if round >= WARM_UP_ROUNDS {
                times[turn].push(took);
            }
        }
    }
    for percent in [50, 99] {
        let figures = Vec::from_iter(times.iter().map(|samples| percentile(samples.clone(), percent)));
        for (name, other) in namespaces.iter().zip(&figures).skip(1) {
            row(&format!("creating {title}, p{percent}, ms, beside \"{name}\""), figures[0], *other);
        }
    }
    for name in namespaces {
        quietly(&format!("kubectl delete --raw /api/v1/namespaces/{name}/pods"));
    }
}

/// Adds containers that each have so many variables.
fn enlarged(review: &Value, containers: usize, variables: usize) -> Value {
    let env = Vec::from_iter((0..variables).map(|n| json!({"name": format!("NAME_{n}"), "value": "v".repeat(60)})));
    let container =
        |n| json!({"name": format!("c{n}"), "env": env, "resources": {"requests": {"nvidia.com/gpu": "0"}}});
    let mut review = review.clone();
    let list = review["request"]["object"]["spec"]["containers"].as_array_mut().unwrap();
    list.extend((0..containers).map(container));
    review
}

fn set_rules(count: usize) {
    let rule = |n| json!({"match": {"namespace": ".*", "labels": {"dag_id": format!(".*STEP{n}.*")}}, "maxCount": 4});
    set_policy(&json!({"rules": Vec::from_iter((0..count).map(rule))}));
}

/// Returns once the webhook has loaded it.
pub fn set_policy(policy: &Value) {
    let policy = policy.to_string();
    call("PATCH", "/api/v1/namespaces/gpuslot/configmaps/gpuslot-policy", &json!({"data": {"policy.yaml": policy}}));
    let annotations = || get(&format!("{CONFIGURATIONS}/gpuslot"))["metadata"]["annotations"].take();
    until_eq(|| annotations()["gpuslot.io/policy-in-force"].take(), policy.as_str());
}

fn growth(ours: &Server, review: &Value) {
    heading("CPU for a review, ms", "ten times", "once");
    let cost = |containers, variables| ours.cpu_ms_per_review(&[enlarged(review, containers, variables)]);
    row("pod size: 5,000 variables, and 500", cost(1, 5000), cost(1, 500));
    row("containers: 500, and 50", cost(500, 1), cost(50, 1));
    set_rules(1000);
    let under_many_rules = cost(0, 0);
    set_rules(100);
    row("policy rules: 1,000, and 100", under_many_rules, cost(0, 0));
    set_rules(0);
}

/// The real node, with as many labels and images as one in a cloud.
pub fn cloud_node() -> Value {
    let mut node = get("/api/v1/nodes/h100");
    let image = |n| {
        let name = format!("registry.test/team/tool-{n}");
        json!({"sizeBytes": 1 << 30, "names": [format!("{name}@sha256:{n:064}"), format!("{name}:1.2.3")]})
    };
    node["status"]["images"] = (0..50).map(image).collect();
    for n in 0..40 {
        node["metadata"]["labels"][format!("feature.node.kubernetes.io/cpu-feature-{n}")] = "true".into();
    }
    node
}

/// The real node's status with its four GPUs doubled, and every second one held.
fn status_of_eight_gpus() -> Value {
    let mut status = get(&format!("{GPU_NODES}/h100"))["status"].take();
    let gpus = status["gpus"].as_array_mut().unwrap();
    gpus.extend_from_within(..);
    for (index, gpu) in gpus.iter_mut().enumerate() {
        gpu["index"] = index.to_string().into();
        if index % 2 == 0 {
            let pod = format!("nf-{index:032}");
            gpu["state"] = "allocated".into();
            gpu["holders"] = json!([{"namespace": "genomics", "pod": pod, "container": "main", "task": "ALIGN_1"}]);
        }
    }
    status
}

/// Adds `node-N` and its `GpuNode` for each number.
fn add_nodes(numbers: std::ops::Range<usize>) {
    let names = Vec::from_iter(numbers.map(|number| format!("node-{number}")));
    let model = cloud_node();
    let node = |name: &String| {
        let mut labels = model["metadata"]["labels"].clone();
        labels["kubernetes.io/hostname"] = name.as_str().into();
        let metadata = json!({"name": name, "labels": labels, "annotations": model["metadata"]["annotations"]});
        json!({"metadata": metadata, "status": model["status"]})
    };
    call_many("POST", names.iter().map(|name| ("/api/v1/nodes".into(), node(name))));

    let gpu_node =
        |name| json!({"apiVersion": "gpuslot.io/v1alpha1", "kind": "GpuNode", "metadata": {"name": name}, "spec": {}});
    call_many("POST", names.iter().map(|name| (GPU_NODES.into(), gpu_node(name))));
    let status = json!({"status": status_of_eight_gpus()});
    call_many("PATCH", names.iter().map(|name| (format!("{GPU_NODES}/{name}/status"), status.clone())));
}

/// While Nodes are updated 20 times a second, a little more than 5,000 kubelets report.
fn while_updating<T>(nodes: usize, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for turn in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
                let status = json!({"status": {"nodeInfo": {"bootID": fastrand::u64(..).to_string()}}});
                call("PATCH", &format!("/api/v1/nodes/node-{}/status", turn % nodes), &status);
                std::thread::sleep(Duration::from_millis(45));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Ordering::Relaxed);
        outcome.unwrap()
    })
}

pub fn run() {
    plugin_in_its_pod();
    use_local_webhooks();
    add_nodes(0..3);
    let reviews =
        ["airflow-request-only", "calrissian-min1-max4", "snakemake-default", "snakemake-scale0.pod"].map(review);
    webhook_in_a_small_cluster(&reviews);
    webhook_as_the_cluster_grows(&reviews[0]);
    status_in_a_large_cluster();
}

fn review(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(format!("tests/fixtures/reviews/{name}.json")).unwrap()).unwrap()
}

fn webhook_in_a_small_cluster(reviews: &[Value]) {
    let ours = Server::ours();
    let empty = Server::empty(&our_patch());
    heading("The webhook", "gpuslot", "empty");
    let [our_rate, empty_rate] = medians(5, || [&ours, &empty].map(|server| server.reviews_per_second(reviews)));
    row("reviews a second over TLS, on 4 connections", our_rate, empty_rate);
    row("CPU for a review, ms", ours.cpu_ms_per_review(reviews), empty.cpu_ms_per_review(reviews));
    heading("Through the API server", "gpuslot", "other");
    pod_creation("a plain pod", &pod(json!({})), &NAMESPACES[..3]);
    pod_creation("a typed pod", &typed_pod(), &NAMESPACES);
    growth(&ours, &reviews[0]);
}

/// A new webhook's first 20 s of reviews, while Nodes are updated.
struct FirstReviews {
    p50_ms: f64,
    p99_ms: f64,
    peak_mib: f64,
}

impl FirstReviews {
    fn measure(review: &Value, added_nodes: usize) -> Self {
        while_updating(added_nodes, || {
            let ours = Server::ours();
            let latencies = ours.latencies_ms(std::slice::from_ref(review), Duration::from_secs(20));
            Self {
                p50_ms: percentile(latencies.clone(), 50),
                p99_ms: percentile(latencies, 99),
                peak_mib: memory_mib(ours.pid(), "VmHWM"),
            }
        })
    }
}

fn webhook_as_the_cluster_grows(review: &Value) {
    // The lab has two nodes of its own.
    let added_nodes = NODES - 2;
    let mut typed = review.clone();
    typed["request"]["object"]["metadata"]["annotations"] = typed_pod()["metadata"]["annotations"].take();
    let few = FirstReviews::measure(&typed, 3);
    add_nodes(3..added_nodes);
    let node_kib = get("/api/v1/nodes/node-3").to_string().len() / 1024;
    let many = FirstReviews::measure(&typed, added_nodes);

    heading(&format!("The webhook, with Nodes of {node_kib} KiB"), "5,000", "5");
    row("a review, p50, ms", many.p50_ms, few.p50_ms);
    row("a review, p99, ms", many.p99_ms, few.p99_ms);
    row("peak memory, start included, MiB", many.peak_mib, few.peak_mib);
}

fn status_in_a_large_cluster() {
    heading("5,000 nodes and 40,000 GPUs", "status", "kubectl get");
    let lines = [&format!("{} status", crate::program("gpuslot").display()), "kubectl get gpunodes -o json"];
    let [status, kubectl] = medians(3, || lines.map(|line| elapsed_ms(|| quietly(line)) / 1e3));
    row("seconds", status, kubectl);
}
