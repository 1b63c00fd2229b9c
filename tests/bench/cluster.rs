//! The plugin in its pod, then the webhook and `status` on a real API server that grows to 5,000 Nodes.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::{call, call_many, get};
use crate::measure::*;
use crate::wait::until_eq;
use crate::webhook::{EMPTY, OURS, Server, tls_file};

const NODES: usize = 5000;
const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
const GPU_NODES: &str = "/apis/gpuslot.io/v1alpha1/gpunodes";
/// In each, pods go through that webhook alone.
const NAMESPACES: [&str; 4] = ["ours", "empty", "none", "replay"];

/// Of the lab's processes, which are all that this one can see.
fn pids(command: &str) -> Vec<u32> {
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
    let writes = || std::fs::read_to_string(tls_file("gpuslot-writes.log")).unwrap().lines().count() as f64;
    let gpuslot = crate::program("gpuslot").display().to_string();
    until_eq(|| Command::new(&gpuslot).arg("doctor").output().unwrap().status.success(), true);
    let before = writes();
    (0..TASKS).for_each(|_| drop(call("POST", "/api/v1/namespaces/default/pods", &typed_pod())));
    let left = || {
        get("/api/v1/namespaces/default/pods?fieldSelector=status.phase!=Succeeded")["items"].as_array().unwrap().len()
    };
    until_eq(left, 0);
    quietly(&format!("{gpuslot} status --live"));
    let address = get(&format!("{GPU_NODES}/h100"))["status"]["plugin"].as_str().unwrap().replace("/", "/pods/");
    quietly(&format!("kubectl get --raw /api/v1/namespaces/{address}/proxy/metrics"));

    heading("The plugin in its pod, on 4 GPUs, after 40 tasks", "", "");
    let pid = pids("gpuslot plugin").into_iter().max_by_key(|pid| memory_mib(*pid, "VmRSS").to_bits()).unwrap();
    let cpu = cpu_ms(pid);
    std::thread::sleep(Duration::from_secs(40));
    row("resident memory, MiB", memory_mib(pid, "VmRSS"), None);
    row("idle CPU with its probes, % of a core", (cpu_ms(pid) - cpu) / 400.0, None);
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
    pids("kube-(scheduler|controller-manager)").iter().for_each(|pid| quietly(&format!("kill {pid}")));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(tls_file("tls.crt"), made.cert.pem()).unwrap();
    std::fs::write(tls_file("tls.key"), made.signing_key.serialize_pem()).unwrap();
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
    let mut times = vec![Vec::new(); namespaces.len()];
    let (mut turns, mut random) = (Vec::from_iter(0..namespaces.len()), fastrand::Rng::with_seed(1));
    for round in 0..2050 {
        random.shuffle(&mut turns);
        for &turn in &turns {
            let path = format!("/api/v1/namespaces/{}/pods", namespaces[turn]);
            let took = elapsed_ms(|| call("POST", &path, pod));
            times[turn].extend((round >= 50).then_some(took));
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

fn growth(ours: &Server, review: &Value) {
    heading("CPU for a review, ms", "ten times", "once");
    let with = |containers: usize, variables: usize| {
        let env = Vec::from_iter((0..variables).map(|n| json!({"name": format!("NAME_{n}"), "value": "v".repeat(60)})));
        let container =
            |n| json!({"name": format!("c{n}"), "env": env, "resources": {"requests": {"nvidia.com/gpu": "0"}}});
        let mut review = review.clone();
        review["request"]["object"]["spec"]["containers"]
            .as_array_mut()
            .unwrap()
            .extend((0..containers).map(container));
        ours.cpu_ms_per_review(&[review])
    };
    row("pod size: 5,000 variables, and 500", with(1, 5000), with(1, 500));
    row("containers: 500, and 50", with(500, 1), with(50, 1));
    let ruled = |count: usize| {
        let rule =
            |n| json!({"match": {"namespace": ".*", "labels": {"dag_id": format!(".*STEP{n}.*")}}, "maxCount": 4});
        let policy = json!({"rules": Vec::from_iter((0..count).map(rule))}).to_string();
        call(
            "PATCH",
            "/api/v1/namespaces/gpuslot/configmaps/gpuslot-policy",
            &json!({"data": {"policy.yaml": policy}}),
        );
        until_eq(
            || {
                get(&format!("{CONFIGURATIONS}/gpuslot"))["metadata"]["annotations"]["gpuslot.io/policy-in-force"]
                    .clone()
            },
            &policy[..],
        );
        with(0, 0)
    };
    row("policy rules: 1,000, and 100", ruled(1000), ruled(100));
    ruled(0);
}

/// Copies of the real node, each with 8 GPUs and the labels and images of one in a cloud.
fn add_nodes(numbers: std::ops::Range<usize>) -> usize {
    let (mut node, mut gpu_node) = (get("/api/v1/nodes/h100"), get(&format!("{GPU_NODES}/h100")));
    let image = |n| json!({"sizeBytes": 1 << 30, "names": [format!("registry.test/team/tool-{n}@sha256:{n:064}"), format!("registry.test/team/tool-{n}:1.2.3")]});
    node["status"]["images"] = (0..50).map(image).collect();
    node["spec"] = json!({});
    (0..40).for_each(|n| {
        node["metadata"]["labels"][format!("feature.node.kubernetes.io/cpu-feature-{n}")] = "true".into()
    });
    let name = |number: usize| format!("node-{number}");
    let named = |number| {
        let mut metadata = json!({"name": name(number), "labels": node["metadata"]["labels"], "annotations": node["metadata"]["annotations"]});
        metadata["labels"]["kubernetes.io/hostname"] = name(number).into();
        ("/api/v1/nodes".into(), json!({"metadata": metadata, "status": node["status"]}))
    };
    call_many("POST", numbers.clone().map(named));

    let mut gpus = [0, 1].map(|_| gpu_node["status"]["gpus"].as_array().unwrap().clone()).concat();
    for (index, gpu) in gpus.iter_mut().enumerate() {
        gpu["index"] = index.to_string().into();
        if index % 2 == 0 {
            gpu["state"] = "allocated".into();
            gpu["holders"] = json!([{"namespace": "genomics", "pod": format!("nf-{index:032}"), "container": "main", "task": "ALIGN_1"}]);
        }
    }
    gpu_node["status"]["gpus"] = gpus.into();
    let empty = |number| json!({"apiVersion": "gpuslot.io/v1alpha1", "kind": "GpuNode", "metadata": {"name": name(number)}, "spec": {}});
    call_many("POST", numbers.clone().map(|number| (GPU_NODES.into(), empty(number))));
    let status = json!({"status": gpu_node["status"]});
    call_many("PATCH", numbers.clone().map(|number| (format!("{GPU_NODES}/{}/status", name(number)), status.clone())));
    get(&format!("/api/v1/nodes/{}", name(numbers.start))).to_string().len()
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
    let read =
        |name| serde_json::from_slice(&std::fs::read(format!("tests/fixtures/reviews/{name}.json")).unwrap()).unwrap();
    let reviews: [Value; 4] =
        ["airflow-request-only", "calrissian-min1-max4", "snakemake-default", "snakemake-scale0.pod"].map(read);

    let ours = Server::ours();
    let empty = Server::empty(&our_patch());
    heading("The webhook", "gpuslot", "empty");
    let [our_rate, empty_rate] = medians(5, || [&ours, &empty].map(|server| server.reviews_per_second(&reviews)));
    row("reviews a second over TLS, on 4 connections", our_rate, empty_rate);
    row("CPU for a review, ms", ours.cpu_ms_per_review(&reviews), empty.cpu_ms_per_review(&reviews));
    heading("Through the API server", "gpuslot", "other");
    pod_creation("a plain pod", &pod(json!({})), &NAMESPACES[..3]);
    pod_creation("a typed pod", &typed_pod(), &NAMESPACES);
    growth(&ours, &reviews[0]);
    drop(ours);

    let mut typed = reviews[0].clone();
    typed["request"]["object"]["metadata"]["annotations"] = typed_pod()["metadata"]["annotations"].take();
    let from_its_start = |nodes| {
        while_updating(nodes, || {
            let ours = Server::ours();
            let latencies = ours.latencies_ms(std::slice::from_ref(&typed), Duration::from_secs(20));
            [percentile(latencies.clone(), 50), percentile(latencies, 99), memory_mib(ours.pid(), "VmHWM")]
        })
    };
    let few = from_its_start(3);
    let size = add_nodes(3..NODES - 2);
    let many = from_its_start(NODES - 2);
    heading(&format!("The webhook, with Nodes of {} KiB", size >> 10), "5,000", "5");
    for (at, what) in ["a review, p50, ms", "a review, p99, ms", "peak memory, start included, MiB"].iter().enumerate()
    {
        row(what, many[at], few[at]);
    }

    heading("5,000 nodes and 40,000 GPUs", "status", "kubectl get");
    let lines = [&format!("{} status", crate::program("gpuslot").display()), "kubectl get gpunodes -o json"];
    let [status, kubectl] = medians(3, || lines.map(|line| elapsed_ms(|| quietly(line)) / 1e3));
    row("seconds", status, kubectl);
}
