//! Pods and Jobs for tests, and what they report from inside.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::lab::Lab;
use crate::wait::{until, until_contains};

pub const IMAGE: &str = "lab.test/busybox:1";
/// These two have glibc too, laid out as their distributions have it.
pub const DEBIAN_IMAGE: &str = "lab.test/debian:1";
pub const RED_HAT_IMAGE: &str = "lab.test/redhat:1";
pub const GPU: &str = "nvidia.com/gpu";

/// No driver stands behind the device files, so one that may be opened gives ENXIO, and one that may not gives EPERM.
pub const REPORT: &str = r#"
env
echo libcuda=$(load-libcuda)
echo files=$(find /dev -name 'nvidia*' -type c | sort)
for minor in 0 1 2 3; do
  mknod /gpu$minor c 195 $minor
  case $(cat /gpu$minor 2>&1) in *"No such device"*) open="$open $minor" ;; *"not permitted"*) forbidden="$forbidden $minor" ;; esac
done
echo open=${open# }; echo forbidden=${forbidden# }; echo reported=yes
"#;
pub const STAY: &str = "trap exit TERM; sleep 3600 & wait";

pub fn container(name: &str) -> Value {
    json!({"name": name, "image": IMAGE, "command": ["sh", "-c", format!("{REPORT}{STAY}")]})
}

/// A pod that reports what it has, and stays.
pub fn pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container("main")]},
    })
}

/// It asks for GPUs by our annotation, as in `h100:2`.
pub fn annotated(name: &str, request: &str) -> Value {
    pod(name).with("/metadata/annotations", json!({"gpuslot.io/accelerator": request}))
}

/// It asks for GPUs by a plain limit, on one node.
pub fn limited(name: &str, resource: &str, count: u32, node: &str) -> Value {
    let pod = pod(name).with("/spec/containers/0/resources", json!({"limits": {resource: count}}));
    pod.with("/spec/nodeSelector", json!({"kubernetes.io/hostname": node}))
}

/// As Nextflow makes one: the same metadata serves the Job and its template.
pub fn job_of(pod: &Value) -> Value {
    let template = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": pod["metadata"], "spec": {"backoffLimit": 0, "template": template}})
}

pub fn template_of(pod: &Value) -> Value {
    let annotations = pod["metadata"].get("annotations").cloned().unwrap_or(json!({}));
    json!({"metadata": {"annotations": annotations}, "spec": pod["spec"]})
}

/// A Deployment, a StatefulSet, a DaemonSet or a CronJob that makes this pod.
pub fn maker_of(kind: &str, pod: &Value) -> Value {
    let metadata = json!({"name": pod["metadata"]["name"]});
    if kind == "CronJob" {
        let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job_of(pod)["spec"]}});
        return json!({"apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec});
    }
    let labels = json!({"app": metadata["name"]});
    let mut template =
        json!({"metadata": {"labels": labels, "annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]});
    template["spec"]["restartPolicy"] = "Always".into();
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn from_nextflow(pod: Value) -> Value {
    pod.with("/metadata/labels", json!({"nextflow.io/app": "nextflow", "nextflow.io/processName": "ALIGN", "nextflow.io/taskName": "ALIGN_sample_1"}))
}

pub trait Edit {
    /// Sets the field at a JSON pointer whose parent exists.
    fn with(self, pointer: &str, value: Value) -> Value;
}

impl Edit for Value {
    fn with(mut self, pointer: &str, value: Value) -> Value {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.pointer_mut(parent).unwrap()[key] = value;
        self
    }
}

/// What `REPORT` printed: the container's variables, and `libcuda`, `files`, `open` and `forbidden`.
#[derive(Debug, PartialEq)]
pub struct Inside(BTreeMap<String, String>);

impl Inside {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn uuids(&self) -> Vec<String> {
        self.get("GPUSLOT_UUIDS").unwrap_or_default().split_terminator(',').map(Into::into).collect()
    }
}

impl Lab {
    /// Waits for the report of a pod, or of `job/NAME`, or of `POD -c CONTAINER`.
    pub fn inside(&self, pod: &str) -> Inside {
        let log = until_contains(|| self.kubectl(&format!("logs {pod}")).out, "reported=yes");
        let pairs = log.lines().filter_map(|line| line.split_once('='));
        Inside(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Creates the pod, and waits for its report.
    pub fn start(&self, pod: &Value) -> Inside {
        self.inside(self.create(pod)["metadata"]["name"].as_str().unwrap())
    }

    /// Waits until the scheduler has placed the pod.
    pub fn node_of(&self, pod: &str) -> String {
        until(
            "a node",
            || self.kubectl(&format!("get pod {pod} -o jsonpath={{.spec.nodeName}}")).ok(),
            |node| !node.is_empty(),
        )
    }

    /// Waits until the scheduler has tried the pod and failed.
    pub fn await_unschedulable(&self, pod: &str) {
        until_contains(|| self.pod(pod)["status"]["conditions"].to_string(), "Unschedulable");
    }
}
