//! Real Kueue, JobSet, KubeRay, Kubeflow Trainer and Argo Workflows. `make test-integrations` builds them.

mod argo;
mod crds;
mod kueue;
mod processes;
mod ray;
mod trainer;

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::template_of;
use crate::wait::{until, until_eq};

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// Every GPU is free, and the controllers run.
fn lab() -> Lab {
    let mut lab = Lab::alone(&[Node::H100, Node::A100, Node::MIXED]);
    processes::start();
    let namespace = lab.namespace.clone();
    // Kueue's objects cannot go while they are in use.
    lab.afterwards(move || {
        let kinds = "workflows,trainjobs,jobsets,rayjobs,rayclusters,statefulsets,jobs,pods,workloads,localqueues";
        for kind in kinds.split(',') {
            kubectl(&format!("-n {namespace} delete {kind} --all --timeout 60s")).ok();
        }
        kubectl("delete clusterqueues,resourceflavors,workloadpriorityclasses --all --timeout 60s").ok();
    });
    lab
}

fn apply(objects: &[Value]) {
    words_with_input("kubectl", "apply -f -", &json!({"apiVersion": "v1", "kind": "List", "items": objects})).ok();
}

/// What `gpuslot kueue` prints for this namespace, with a quota of two H100s.
fn printed_queues(lab: &Lab) -> Vec<Value> {
    let printed = gpuslot(&format!("kueue -n {}", lab.namespace)).ok();
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&printed).unwrap();
    let queue = objects.iter_mut().find(|object| object["kind"] == "ClusterQueue").unwrap();
    let groups = queue["spec"]["resourceGroups"].as_array_mut().unwrap();
    let mut flavors = groups.iter_mut().flat_map(|group| group["flavors"].as_array_mut().unwrap());
    let quota = &mut flavors.find(|flavor| flavor["name"] == "h100").unwrap()["resources"][0]["nominalQuota"];
    assert_eq!(*quota, 4);
    *quota = 2.into();
    objects
}

fn queued(mut object: Value) -> Value {
    object["metadata"]["labels"][QUEUE_LABEL] = "gpus".into();
    object
}

fn job_set_of(pod: &Value) -> Value {
    // JobSet fills in the mode only at creation, so a manifest without it cannot be applied twice.
    let job =
        json!({"name": "node", "template": {"spec": {"completionMode": "Indexed", "template": template_of(pod)}}});
    let metadata = json!({"name": pod["metadata"]["name"]});
    json!({"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": metadata, "spec": {"replicatedJobs": [job]}})
}

/// A controller's webhook writes an empty `metadata` where the manifest has none, which means the same.
#[track_caller]
fn assert_same_spec(one: &Value, other: &Value) {
    let [one, other] = [one, other].map(|object| object["spec"].to_string().replace(r#""metadata":{},"#, ""));
    assert_eq!(one, other);
}

impl Lab {
    fn list(&self, what: &str) -> Vec<Value> {
        self.kubectl(&format!("get {what} -o json")).json()["items"].as_array().unwrap().clone()
    }

    /// Null until Kueue has made one for the object of this name.
    fn workload_of(&self, name: &str) -> Value {
        let is_its = |workload: &Value| workload["metadata"]["ownerReferences"][0]["name"] == name;
        self.list("workloads").into_iter().find(is_its).unwrap_or_default()
    }

    /// As in `2 of h100`, for each of its pod sets that has GPUs. It is empty while the object waits.
    fn charge_of(&self, name: &str) -> String {
        let workload = self.workload_of(name);
        let mut charges = Vec::new();
        for pod_set in workload["status"]["admission"]["podSetAssignments"].as_array().into_iter().flatten() {
            let usage = pod_set["resourceUsage"].as_object().into_iter().flatten();
            for (resource, count) in usage.filter(|(resource, _)| resource.contains('/')) {
                charges.push(format!("{count} of {}", pod_set["flavors"][resource]).replace('"', ""));
            }
        }
        charges.join(", ")
    }

    fn await_charge(&self, name: &str, expected: &str) {
        until_eq(|| self.charge_of(name), expected);
    }

    /// Waits for a running pod whose name begins so, and returns its name.
    fn running_pod(&self, prefix: &str) -> String {
        let find = || {
            let live = self.list("pods --field-selector status.phase=Running").into_iter();
            let mut names = live
                .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
                .map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned());
            names.find(|name| name.starts_with(prefix))
        };
        until(&format!("a pod of {prefix}"), find, Option::is_some).unwrap()
    }

    #[track_caller]
    fn assert_runs_on(&self, prefix: &str, count: usize, node: Node) {
        let uuids = self.inside(&self.running_pod(prefix)).uuids();
        let own = node.machine().uuids_in_pci_order();
        assert!(uuids.len() == count && uuids.iter().all(|uuid| own.contains(uuid)), "{prefix}: {uuids:?}");
    }

    /// Asserts that it is accepted in silence, and changes nothing.
    #[track_caller]
    fn assert_applies_again(&self, manifest: &Value) {
        let name = format!("{}/{}", manifest["kind"].as_str().unwrap(), manifest["metadata"]["name"].as_str().unwrap());
        let stored = self.kubectl(&format!("get {name} -o json")).json();
        let again = self.send("apply", manifest);
        assert_eq!(again.err, "", "{name}");
        assert_same_spec(&again.json(), &stored);
    }
}
