//! Tasks on a test node, as kubelet and the API server would show them to the plugin.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use prost::Message;
use serde_json::{Value, json};

use crate::api_server::ApiServer;
use crate::kubelet::pod_resources::{ContainerDevices, ContainerResources, PodResources};
use crate::node::{GPU, Node};
use crate::wait::until;

const CHECKPOINT: &str = "plugins/kubelet_internal_checkpoint";

pub struct Task {
    pub name: String,
    pub uid: String,
    /// What the task finds at `GPUSLOT_USAGE_FILE`, by its path on the host.
    usage_file: Option<PathBuf>,
}

fn uid_of(pod: &str) -> String {
    format!("{:0>32}", String::from_iter(pod.bytes().map(|byte| format!("{byte:02x}"))))
}

/// What a process of this pod has in `/proc/PID/cgroup`.
pub fn cgroup_of(pod: &str) -> String {
    format!("0::/kubepods/pod{}/{}\n", uid_of(pod), "c0ffee12".repeat(8))
}

impl Task {
    pub fn own_usage(&self) -> Value {
        let text = std::fs::read(self.usage_file.as_ref().unwrap());
        text.map_or(Value::Null, |text| serde_json::from_slice(&text).unwrap())
    }

    /// Its container exits, and its pod ends.
    pub fn end(&self, api: &ApiServer, exit_code: i32) {
        let state = json!({"terminated": {"exitCode": exit_code, "finishedAt": Timestamp::now()}});
        let status = json!({"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": state}]});
        api.merge(&format!("/api/v1/pods/{}", self.name), &json!({"status": status}));
    }
}

impl Node {
    /// Call this before the plugin starts.
    pub fn join(&mut self, api: &ApiServer) {
        api.merge("/api/v1/nodes/a", &json!({}));
        self.variables.push(("KUBECONFIG", api.kubeconfig().display().to_string()));
        self.variables.push(("NODE_NAME", "a".into()));
        self.variables.push(("GPUSLOT_USAGE_DIR", self.path("run/usage").display().to_string()));
    }

    /// Gives the device to a pod in the namespace `lab`, which only kubelet knows of.
    pub fn admit(&self, name: &str, device: &str) -> Task {
        self.admit_with(name, GPU, device)
    }

    fn admit_with(&self, name: &str, resource: &str, device: &str) -> Task {
        let uid = uid_of(name);
        let grant = self.allocate(resource, &[device.into()]).unwrap();
        let earlier = std::fs::read(self.path(CHECKPOINT)).unwrap_or(br#"{"Data": {"PodDeviceEntries": []}}"#.into());
        let mut checkpoint: Value = serde_json::from_slice(&earlier).unwrap();
        checkpoint["Data"]["PodDeviceEntries"].as_array_mut().unwrap().push(json!({
            "PodUID": uid, "ContainerName": "main", "ResourceName": resource, "DeviceIDs": {"0": [device]},
            "AllocResp": BASE64_STANDARD.encode(grant.encode_to_vec()),
        }));
        self.write(CHECKPOINT, &checkpoint.to_string());

        let devices = vec![ContainerDevices { resource_name: resource.into(), device_ids: vec![device.into()] }];
        let containers = vec![ContainerResources { name: "main".into(), devices }];
        self.kubelet.pods.lock().unwrap().push(PodResources { name: name.into(), namespace: "lab".into(), containers });
        let usage_file = grant.envs.get("GPUSLOT_USAGE_FILE").map(|inside| {
            let (folder, file) = inside.rsplit_once('/').unwrap();
            let mount = grant.mounts.iter().find(|mount| mount.container_path == folder).unwrap();
            assert!(mount.read_only);
            PathBuf::from(&mount.host_path).join(file)
        });
        Task { name: name.into(), uid, usage_file }
    }

    pub fn run_task(&self, api: &ApiServer, name: &str, device: &str) -> Task {
        self.run_task_with(api, name, GPU, device)
    }

    pub fn run_task_with(&self, api: &ApiServer, name: &str, resource: &str, device: &str) -> Task {
        let task = self.admit_with(name, resource, device);
        let labels = json!({"nextflow.io/processName": "ALIGN", "nextflow.io/runName": "tiny_curie"});
        // The zero is a LimitRange's.
        let requests = json!({resource: "1", "gpuslot.io/share-1gb": "0"});
        let pod = json!({
            "metadata": {"namespace": "lab", "uid": task.uid, "labels": labels},
            "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
            "status": {"phase": "Running", "startTime": Timestamp::now()},
        });
        api.merge(&format!("/api/v1/pods/{name}"), &pod);
        task
    }

    pub fn records(&self, query: &str) -> Vec<Value> {
        self.records_with(query, "")
    }

    pub fn records_with(&self, query: &str, headers: &str) -> Vec<Value> {
        let answer = self.get_with(&format!("/usage?{query}"), headers);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.contains("200 OK"), "{answer}");
        body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits until the pod has one record, and that is right.
    #[track_caller]
    pub fn await_record(&self, task: &Task, is_right: impl Fn(&Value) -> bool) -> Value {
        let is_its = |record: &Value| record["pod"] == task.name || record["podUid"] == task.uid;
        let own = || Vec::from_iter(self.records("").into_iter().filter(is_its));
        until("a record", own, |records| matches!(&records[..], [record] if is_right(record))).remove(0)
    }
}

pub fn has_measured(seconds: f64) -> impl Fn(&Value) -> bool {
    move |record| record["measuredSeconds"].as_f64() >= Some(seconds)
}

pub fn has_ended(record: &Value) -> bool {
    record["end"].is_string()
}
