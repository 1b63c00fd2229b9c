//! A Pod, as far as the plugin and `gpuslot status` read it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use super::demand::{Demand, Role};
use super::workflow::task_of;
use super::{Labels, quantity};

/// A field selector for the pods that have not ended.
pub const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Resource)]
#[resource(inherit = v1::Pod)]
#[serde(default)]
pub struct Pod {
    #[serde(deserialize_with = "super::lean_metadata")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    pub node_selector: Option<Labels>,
    pub affinity: Value,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    /// Of the pod as a whole. Each request replaces the sum of the containers'.
    pub resources: Resources,
    /// What its runtime class takes besides.
    pub overhead: Labels,
    pub resource_claims: Vec<PodClaim>,
}

/// One of a pod's claims. The spec names the object of one that exists, and the status that of one from a template.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub restart_policy: Option<String>,
    pub resources: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Labels,
    pub claims: Vec<ContainerClaim>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct ContainerClaim {
    /// That of a `PodClaim`.
    pub name: String,
    /// Without one, it has all the claim's devices.
    pub request: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    /// Set once kubelet has admitted the pod.
    pub start_time: Option<String>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
    pub resource_claim_statuses: Vec<PodClaim>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    /// As in `containerd://1a2b…`.
    #[serde(rename = "containerID")]
    pub container_id: Option<String>,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub terminated: Option<Termination>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Termination {
    #[serde(rename = "containerID")]
    pub container_id: Option<String>,
    pub exit_code: i32,
    pub finished_at: Option<Timestamp>,
}

impl Container {
    /// Its role, if it is an item of `initContainers`.
    fn init_role(&self) -> Role {
        Role::of_init_container(self.restart_policy.as_deref())
    }

    pub fn requested(&self, resource: &str) -> f64 {
        amount_in(&self.resources.requests, resource).unwrap_or(0.0)
    }
}

fn amount_in(amounts: &Labels, resource: &str) -> Option<f64> {
    quantity(amounts.get(resource)?)
}

impl Pod {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether the runtime has made one of its containers.
    pub fn has_started(&self) -> bool {
        let mut statuses = self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        statuses.any(|status| status.container_id.is_some())
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    pub fn task(&self) -> Option<&String> {
        task_of(self.labels())
    }

    pub fn required_terms(&self) -> &[Value] {
        let required = &self.spec.affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        required["nodeSelectorTerms"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Those that end before the pod's work starts, and so no sidecars. PodResources does not list them.
    pub fn init_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().filter(|container| container.init_role() == Role::Init)
    }

    /// The name of each of its ResourceClaims, after the name by which its containers know that.
    pub fn claims(&self) -> impl Iterator<Item = (&str, &str)> {
        let claims = self.spec.resource_claims.iter().chain(&self.status.resource_claim_statuses);
        claims.filter_map(|claim| Some((claim.name.as_str(), claim.resource_claim_name.as_deref()?)))
    }

    /// What the scheduler charges the node.
    pub fn requested(&self, resource: &str) -> f64 {
        let own = amount_in(&self.spec.resources.requests, resource);
        let overhead = amount_in(&self.spec.overhead, resource).unwrap_or(0.0);
        own.unwrap_or_else(|| self.requested_by_containers(resource)) + overhead
    }

    fn requested_by_containers(&self, resource: &str) -> f64 {
        let mut demand = Demand::default();
        for container in &self.spec.init_containers {
            demand.add(container.init_role(), container.requested(resource));
        }
        for container in &self.spec.containers {
            demand.add(Role::App, container.requested(resource));
        }
        demand.peak()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An app with one core, after a container with two and this restart policy, and an init container with four.
    fn pod_with(restart_policy: &str) -> Pod {
        let first = json!({"name": "first", "restartPolicy": restart_policy, "resources": {"requests": {"cpu": "2"}}});
        let second = json!({"name": "second", "resources": {"requests": {"cpu": "4"}}});
        let app = json!({"name": "app", "resources": {"requests": {"cpu": "1"}}});
        Pod::deserialize(json!({"spec": {"initContainers": [first, second], "containers": [app]}})).unwrap()
    }

    #[test]
    fn a_sidecar_is_charged_beside_a_later_init_container() {
        let pod = pod_with("Always");
        assert_eq!(pod.requested("cpu"), 6.0);
        assert_eq!(pod.init_containers().count(), 1);
    }

    #[test]
    fn no_other_restart_policy_makes_a_sidecar() {
        let pod = pod_with("OnFailure");
        assert_eq!(pod.requested("cpu"), 4.0);
        assert_eq!(pod.init_containers().count(), 2);
    }
}
