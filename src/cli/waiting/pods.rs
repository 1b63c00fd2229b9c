//! Pods that have no node yet.

use jiff::Timestamp;
use kube::Client;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Hold, Waiter};
use crate::admission::queueing::QUEUE_LABEL;
use crate::admission::template::PodTemplate;
use crate::cli::connection::pages;
use crate::cli::kueue_objects::PodSet;
use crate::k8s::Labels;
use crate::k8s::workflow::task_of;

const UNPLACED_PODS: &str = "status.phase=Pending,spec.nodeName=";
/// Labels or annotations that name the Workload of a pod in a group. The first wins.
const WORKLOAD_KEYS: [&str; 2] = ["kueue.x-k8s.io/prebuilt-workload-name", "kueue.x-k8s.io/pod-group-name"];

pub struct UnplacedPod {
    pub template: PodTemplate,
    rest: Rest,
}

/// What admission's view of a pod lacks.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rest {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    uid: String,
    labels: Labels,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    priority: i32,
    scheduling_gates: Vec<Gate>,
}

#[derive(Deserialize)]
struct Gate {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    message: Option<String>,
}

pub async fn read(client: &Client, namespace: Option<&str>) -> kube::Result<Vec<UnplacedPod>> {
    let mut pods: Vec<UnplacedPod> = pages::pods(client, namespace, UNPLACED_PODS).await?;
    // A finalizer, such as Kueue's, keeps a deleted pod listed.
    pods.retain(|pod| pod.template.spec.node_name.is_empty() && pod.rest.metadata.deletion_timestamp.is_none());
    Ok(pods)
}

impl<'de> Deserialize<'de> for UnplacedPod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self {
            template: serde_json::from_str(raw.get()).map_err(Error::custom)?,
            rest: serde_json::from_str(raw.get()).map_err(Error::custom)?,
        })
    }
}

impl UnplacedPod {
    pub fn uid(&self) -> &str {
        &self.rest.metadata.uid
    }

    pub fn namespace(&self) -> &str {
        &self.rest.metadata.namespace
    }

    pub fn workload_name(&self) -> Option<&str> {
        WORKLOAD_KEYS.iter().find_map(|key| self.template.label(key).or(self.template.own_annotation(key)))
    }
}

impl From<UnplacedPod> for Waiter {
    fn from(UnplacedPod { template, rest: Rest { metadata, spec, status } }: UnplacedPod) -> Self {
        let hold = if spec.scheduling_gates.is_empty() {
            let scheduled = status.conditions.into_iter().find(|condition| condition.r#type == "PodScheduled");
            Hold::Scheduler(scheduled.and_then(|condition| condition.message))
        } else {
            Hold::Gates(spec.scheduling_gates.into_iter().map(|gate| gate.name).collect())
        };
        Self {
            namespace: metadata.namespace,
            name: format!("pod/{}", template.name()),
            task: task_of(&metadata.labels).cloned(),
            priority: spec.priority,
            since: metadata.creation_timestamp,
            queue: metadata.labels.get(QUEUE_LABEL).cloned(),
            hold,
            pod_sets: vec![PodSet { name: String::new(), count: 1, template }],
        }
    }
}
