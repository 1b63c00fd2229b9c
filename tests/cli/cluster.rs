//! A cluster on the stand-in API server, for the commands that read one.

use std::process::Command;

use serde_json::{Value, json};

use crate::api_server::{ApiServer, CONFIGURATION};

pub const GPU_NODES: &str = "/apis/gpuslot.io/v1alpha1/gpunodes";

pub struct Cluster {
    pub api: ApiServer,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// A free, whole GPU, as a plugin reports it.
pub fn gpu(index: &str, model: &str) -> Value {
    let uuid = format!("GPU-{}-{index}", model.to_lowercase());
    let model = format!("NVIDIA {model}");
    json!({"uuid": uuid, "index": index, "model": model, "memoryMiB": 24576, "resource": "nvidia.com/gpu", "state": "free"})
}

pub fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

impl Outcome {
    /// Asserts that `doctor` found a problem, and said each of these things.
    #[track_caller]
    pub fn finds(&self, texts: &[&str]) {
        assert!(self.code == 1 && texts.iter().all(|text| self.out.contains(text)), "{texts:?} in {self:#?}");
    }
}

impl Cluster {
    /// gpuslot is installed, with an empty policy and no nodes.
    pub fn new() -> Self {
        let cluster = Self { api: ApiServer::start() };
        cluster.annotate("gpuslot.io/policy-in-force", "{}");
        cluster
    }

    /// Annotates the webhook configuration.
    pub fn annotate(&self, key: &str, value: &str) {
        self.api.merge(CONFIGURATION, &json!({"metadata": {"annotations": {key: value}}}));
    }

    /// A ready node whose plugin serves these GPUs.
    pub fn add_node(&self, name: &str, labels: Value, gpus: &[Value]) {
        let mut allocatable = json!({"cpu": "8", "memory": "16Gi"});
        for gpu in gpus {
            let pool = gpus.iter().filter(|other| other["resource"] == gpu["resource"]);
            let count: u64 = pool.map(|one| one["replicas"].as_u64().unwrap_or(1)).sum();
            allocatable[gpu["resource"].as_str().unwrap()] = json!(count.to_string());
        }
        let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
        self.api.merge(&format!("/api/v1/nodes/{name}"), &json!({"metadata": {"labels": labels}, "status": status}));
        let report = json!({"phase": "Serving", "model": "", "total": 0, "free": 0, "unhealthy": 0, "gpus": gpus});
        self.change_gpu_node(name, json!({"spec": {}, "status": report}));
    }

    pub fn change_gpu_node(&self, name: &str, patch: Value) {
        self.api.merge(&format!("{GPU_NODES}/{name}"), &patch);
    }

    /// A pod with this request, as admission has left it: one GPU, two cores, and `spec` merged in.
    pub fn add_pod(&self, name: &str, request: &str, spec: Value) {
        let container = json!({"name": "main", "resources": {"requests": {"nvidia.com/gpu": "1", "cpu": "2"}}});
        let spec = merged(json!({"containers": [container]}), spec);
        let pod = json!({"metadata": {"annotations": {"gpuslot.io/accelerator": request}}, "spec": spec});
        self.api.merge(&format!("/api/v1/pods/{name}"), &pod);
    }

    /// Publishes the node's pool of L4s under this resource name, as its plugin would.
    pub fn add_pool(&self, node: &str, resource: &str, count: u32) {
        let pools = json!([{"resource": resource, "count": count, "cards": [{"model": "NVIDIA L4"}]}]).to_string();
        let counts = json!({resource: count.to_string()});
        let status = json!({"capacity": counts, "allocatable": counts});
        let patch = json!({"metadata": {"annotations": {"gpuslot.io/pools": pools}}, "status": status});
        self.api.merge(&format!("/api/v1/nodes/{node}"), &patch);
    }

    /// What `doctor` says of a pod that asks for this many GPUs, with `patch` merged in.
    pub fn doctor_of_pod(&self, count: u32, patch: Value) -> Outcome {
        let container = json!({"name": "main", "resources": {"limits": {"nvidia.com/gpu": count.to_string()}}});
        let pod = merged(json!({"spec": {"containers": [container]}}), patch);
        self.api.merge("/api/v1/namespaces/gpuslot/pods/task", &pod);
        self.run("doctor task")
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuslot"));
        command.env_clear().env("KUBECONFIG", self.api.kubeconfig()).args(line.split(' '));
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        let output = self.command(line).output().unwrap();
        Outcome {
            code: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        let outcome = self.run(&format!("{line} -o json"));
        assert_eq!(outcome.code, 0, "{outcome:?}");
        serde_json::from_str(&outcome.out).unwrap()
    }

    /// The rows of `status` with these options, each as `node/index state`.
    #[track_caller]
    pub fn rows(&self, options: &str) -> Vec<String> {
        let report = self.json(format!("status {options}").trim_end());
        let mut rows = Vec::new();
        for row in report["gpus"].as_array().unwrap() {
            let [node, index, state] = ["node", "index", "state"].map(|field| row[field].as_str().unwrap());
            rows.push(format!("{node}/{index} {state}"));
        }
        rows
    }
}
