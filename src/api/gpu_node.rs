//! `GpuNode`: the state of each GPU of one node, and what an administrator has asked of them.

use std::collections::BTreeMap;
use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::dra::is_claimed;
use crate::gpu::{Card, Mib, Share};

/// A GPU's reason has the name under which it is still held between these words. The command line reads it there.
pub const HELD_AS: [&str; 2] = ["held as ", " under earlier settings"];
/// The reason of a problem, by which the command line knows why a node has no ResourceSlice.
pub const CLAIMS_NOT_SERVED: &str = "ClaimsNotServed";
pub const MAX_REASON_LENGTH: usize = 256;
pub const MAX_USER_LENGTH: usize = 256;

/// What an administrator asks of a node's GPUs. Change it with `gpuslot cordon` and `gpuslot uncordon`.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "gpuslot.io", version = "v1alpha1", kind = "GpuNode", status = "GpuNodeStatus")]
#[kube(doc = "The GPUs of the Node of the same name.")]
#[kube(printcolumn = r#"{"name":"Model","type":"string","jsonPath":".status.model"}"#)]
#[kube(printcolumn = r#"{"name":"Total","type":"integer","jsonPath":".status.total"}"#)]
#[kube(printcolumn = r#"{"name":"Free","type":"integer","jsonPath":".status.free"}"#)]
#[kube(printcolumn = r#"{"name":"Unhealthy","type":"integer","jsonPath":".status.unhealthy"}"#)]
#[kube(printcolumn = r#"{"name":"Plugin","type":"string","jsonPath":".status.phase"}"#)]
#[serde(rename_all = "camelCase")]
pub struct GpuNodeSpec {
    /// GPUs that are taken out by hand, by UUID.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cordons: BTreeMap<String, Cordon>,
    /// Takes every GPU out, and has the plugin let go of the driver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cordon_all: Option<Cordon>,
    /// Faults to forget: the `faultSince` of each, by UUID. A later fault is not affected.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub clear_faults: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cordon {
    #[serde(default)]
    #[schemars(length(max = MAX_REASON_LENGTH))]
    pub reason: String,
    /// The user, as `gpuslot cordon` had it from the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_USER_LENGTH))]
    pub by: Option<String>,
    /// When, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub since: Option<String>,
}

/// What the node's plugin last reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
// `remote` turns the derived code into plain functions, which the two impls below wrap.
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct GpuNodeStatus {
    /// Starting, Serving, NoGpus, WaitingForDriver, StandingDown, Released or Stopped. More may be added.
    #[schemars(with = "String")]
    pub phase: Phase,
    pub model: String,
    pub total: u32,
    pub free: u32,
    pub unhealthy: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<String>,
    /// Where the plugin's live figures are: `<namespace>/<pod>:<port>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<String>,
    /// How a task is kept to its share of a GPU, on a node that has shares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_limit: Option<ShareLimit>,
    /// What is wrong with the node as a whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// For each setting that names GPUs, whether it finds one on this node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Phase {
    #[default]
    Starting,
    Serving,
    NoGpus,
    WaitingForDriver,
    StandingDown,
    Released,
    Stopped,
    /// Another release's phase. Never write it: the CRD of 0.1.0 refuses it.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ShareLimit {
    /// The driver refuses a task more memory than its share. Otherwise the plugin only watches.
    pub capped: bool,
    /// Why the driver does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The plugin evicts a pod that it finds with more than its share.
    pub evicts: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// One word, for programs.
    pub reason: String,
    pub message: String,
    pub remedy: String,
}

/// A whole GPU, or a MIG slice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuStatus {
    pub uuid: String,
    /// Its place in PCI order, as `nvidia-smi` counts while every GPU answers: `3`, or `3:1` for a slice.
    pub index: String,
    /// The UUID of the GPU that a slice is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(rename = "memoryMiB", skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci: Option<String>,
    /// Absent where the GPU is not advertised at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// How many containers may hold it at once, if it is time-sliced or cut into shares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The memory of each, if it is cut into shares.
    #[serde(rename = "shareMiB", skip_serializing_if = "Option::is_none")]
    pub share_mib: Option<u64>,
    /// How many of its replicas can be had now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_replicas: Option<u32>,
    /// The memory that shares can still have, if claims may share it.
    #[serde(rename = "freeMiB", skip_serializing_if = "Option::is_none")]
    pub free_mib: Option<u64>,
    /// free, allocated, occupied, unhealthy, cordoned or unknown. More may be added.
    #[schemars(with = "String")]
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// When the remembered fault began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_since: Option<String>,
    /// The `by` of its cordon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cordoned_by: Option<String>,
    /// The `since` of its cordon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cordoned_since: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// Processes that use it without holding it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<StrayProcess>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Free,
    Allocated,
    Occupied,
    Unhealthy,
    Cordoned,
    /// This and the next are the Node's doing. Only `gpuslot status` gives them.
    Reserved,
    Drained,
    /// Also what another release's state reads as.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Its names are empty where the site hides them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    /// The workflow task, where the engine labels one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// In place of the names, where the site hides them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    /// When kubelet admitted the pod, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// It has been seen with more memory than its share.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub over_share: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StrayProcess {
    pub pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(rename = "memoryMiB", skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    /// As `<namespace>/<name>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// In place of the names, where the site hides them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
}

impl GpuNodeStatus {
    /// Stands in for a status that this release cannot read. It differs from any that a plugin would write.
    pub fn unreadable(cause: impl fmt::Display) -> Self {
        let problem = Problem::new(
            "UnreadableStatus",
            format!("its GpuNode cannot be read: {cause}"),
            "Use the cluster's release of gpuslot",
        );
        Self { phase: Phase::Unknown, problems: vec![problem], ..Self::default() }
    }
}

impl Serialize for GpuNodeStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// Takes any JSON, so that a plugin can always read its cordons and replace the status.
impl<'de> Deserialize<'de> for GpuNodeStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = serde_json::Value::deserialize(deserializer)?;
        let mut track = serde_path_to_error::Track::new();
        match Self::deserialize(serde_path_to_error::Deserializer::new(written, &mut track)) {
            Ok(status) => Ok(status),
            Err(cause) => Ok(Self::unreadable(serde_path_to_error::Error::new(track.path(), cause))),
        }
    }
}

impl State {
    /// Those that a plugin reports.
    pub const ALL: [Self; 6] =
        [Self::Free, Self::Allocated, Self::Occupied, Self::Unhealthy, Self::Cordoned, Self::Unknown];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Problem {
    pub fn new(reason: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}. {}.", self.message, self.remedy)
    }
}

impl Holder {
    pub fn hidden(pod_uid: Option<String>) -> Self {
        Self { pod_uid, ..Self::default() }
    }

    pub fn is_hidden(&self) -> bool {
        self.pod.is_empty()
    }
}

/// The start of a UID tells pods apart.
fn hidden_pod(uid: &str) -> String {
    format!("hidden pod {uid:.8}").trim_end().into()
}

/// Its pod, as in `lab/train` or `hidden pod 1a2b3c4d`.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_hidden() {
            return f.write_str(&hidden_pod(self.pod_uid.as_deref().unwrap_or_default()));
        }
        write!(f, "{}/{}", self.namespace, self.pod)
    }
}

impl fmt::Display for StrayProcess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let memory = self.memory_mib.map(|mib| format!(", {mib} MiB")).unwrap_or_default();
        let pod = match (&self.pod, &self.pod_uid) {
            (Some(name), _) => format!(", pod {name}"),
            (None, Some(uid)) => format!(", {}", hidden_pod(uid)),
            (None, None) => String::new(),
        };
        write!(f, "{} (pid {}{memory}{pod})", self.name.as_deref().unwrap_or("a process"), self.pid)
    }
}

impl GpuStatus {
    pub fn card(&self) -> Card {
        Card {
            model: self.model.clone(),
            memory_mib: self.memory_mib.map(Mib),
            capability: None,
            profile: self.profile.clone().map(Into::into),
        }
    }

    /// The size of each, if it is cut into shares.
    pub fn share(&self) -> Option<Share> {
        Share::of_resource(self.resource.as_deref()?)
    }

    /// Whether it is had by a claim, and not by a limit.
    pub fn is_for_claims(&self) -> bool {
        self.resource.as_deref().is_some_and(is_claimed)
    }

    /// The whole GPU that cordons and faults are filed under.
    pub fn gpu_uuid(&self) -> &str {
        self.parent.as_deref().unwrap_or(&self.uuid)
    }

    /// Devices that a new container could get now.
    pub fn free_devices(&self) -> u32 {
        match self.state {
            State::Free => self.replicas.unwrap_or(1),
            State::Allocated => self.free_replicas.unwrap_or(0),
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;
    use serde_json::{Value, json};

    use super::*;

    fn serving() -> Value {
        let gpu = json!({"uuid": "GPU-a", "index": "0", "state": "free"});
        json!({"phase": "Serving", "model": "NVIDIA L4", "total": 1, "free": 1, "unhealthy": 0, "gpus": [gpu]})
    }

    /// Reads a GpuNode with this status, and checks that its cordon comes through.
    fn read(status: Value) -> GpuNodeStatus {
        let spec = json!({"cordons": {"GPU-a": {"reason": "fan", "until": "noon"}}, "drain": true});
        let object = json!({"metadata": {"name": "a"}, "spec": spec, "status": status});
        let gpu_node: GpuNode = serde_json::from_value(object).unwrap();
        assert_eq!(gpu_node.spec.cordons["GPU-a"].reason, "fan");
        gpu_node.status.unwrap()
    }

    #[test]
    fn unknown_fields_are_passed_over() {
        let mut newer = serving();
        newer["mode"] = json!("dra");
        newer["gpus"][0]["shares"] = json!([{"memoryMiB": 20480}]);
        assert_eq!(serde_json::to_value(read(newer)).unwrap(), serving());
    }

    #[test]
    fn an_unknown_phase_or_state_reads_as_unknown_and_the_rest_stays() {
        let mut newer = serving();
        newer["phase"] = json!("Draining");
        newer["gpus"][0]["state"] = json!("resting");
        let status = read(newer);
        assert_eq!(status.phase, Phase::Unknown);
        assert_eq!(status.gpus[0].state, State::Unknown);
        assert_eq!(status.gpus[0].uuid, "GPU-a");
        assert_eq!(status.problems, []);
    }

    #[test]
    fn a_status_that_cannot_be_read_says_so_and_does_not_hide_the_spec() {
        let mut newer = serving();
        newer["gpus"][0]["index"] = json!(0);
        let status = read(newer);
        assert_eq!(status.phase, Phase::Unknown);
        assert_eq!(status.gpus, []);
        assert_eq!(status.problems[0].reason, "UnreadableStatus");
        assert!(status.problems[0].message.contains("gpus[0].index: invalid type"), "{:?}", status.problems);
    }

    /// Helm rolls the CRD back before the plugins, which go on writing their own values.
    #[test]
    fn the_schema_takes_any_phase_and_any_state() {
        let crd = serde_json::to_string(&GpuNode::crd()).unwrap();
        assert!(!crd.contains(r#""enum":"#), "{crd}");
    }
}
