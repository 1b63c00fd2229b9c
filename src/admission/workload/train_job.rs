//! A TrainJob has no pod template. It has the resources of its trainer, and patches that Kubeflow Trainer lays over the
//! template of a runtime, which we cannot see. So a template is made of those parts.

use serde::Deserialize;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::part::{Part, Unreadable};
use crate::admission::template::{Metadata, PodTemplate};
use crate::api::keys::{PLACEMENT, RESOLVED};
use crate::k8s::Labels;

/// Under MPI it is the first of the trainer's nodes.
const LAUNCHER: &str = "launcher";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct TrainJob {
    pub trainer: Option<Trainer>,
    runtime_ref: Value,
    pub runtime_patches: Option<Vec<Value>>,
    /// Those of the TrainJob itself.
    #[serde(skip)]
    pub annotations: Labels,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct Trainer {
    resources_per_node: Option<Value>,
}

impl TrainJob {
    /// The name of the trainer's container, and of a Job in each runtime that Kubeflow ships.
    pub const NODE: &str = "node";
    /// They stay on the TrainJob, since its JobSet is translated with the runtime's template in sight.
    pub const OWN_ANNOTATIONS: [&str; 2] = [RESOLVED, PLACEMENT];

    pub(super) fn read(whole: &Part, metadata: &Metadata) -> Result<Self, Unreadable> {
        let spec = whole.find("/spec")?.pop().map(|spec| spec.parse::<Self>()).transpose()?;
        Ok(Self { annotations: metadata.annotations.clone(), ..spec.unwrap_or_default() })
    }

    /// The names of the runtime's Jobs that get the trainer's resources. Trainer refuses a patch for one that it lacks.
    pub fn trainer_jobs(&self) -> &'static [&'static str] {
        let is_shipped_for_mpi =
            ["deepspeed-distributed", "mlx-distributed"].iter().any(|name| self.runtime_ref["name"] == *name);
        let has_launcher = is_shipped_for_mpi || self.patched_jobs().any(|job| job["name"] == LAUNCHER);
        if has_launcher { &[Self::NODE, LAUNCHER] } else { &[Self::NODE] }
    }

    fn patched_jobs(&self) -> impl Iterator<Item = &Value> {
        let patches = self.runtime_patches.iter().flatten();
        patches
            .filter_map(|patch| patch.pointer("/trainingRuntimeSpec/template/spec/replicatedJobs")?.as_array())
            .flatten()
    }

    /// What it says of its trainer's pods.
    pub fn pod(&self) -> Value {
        let mut pod = json!({"metadata": {}, "spec": {}});
        let of_trainer = self.patched_jobs().filter(|job| job["name"] == Self::NODE);
        for template in of_trainer.filter_map(|job| job.pointer("/template/spec/template")) {
            json_patch::merge(&mut pod, template);
        }
        let resources = self.trainer.as_ref().and_then(|trainer| trainer.resources_per_node.as_ref());
        let containers = json!([{"name": Self::NODE, "resources": resources}]);
        json_patch::merge(&mut pod, &json!({"spec": {"containers": containers, "initContainers": null}}));
        pod
    }

    /// The same, with what the webhook has noted of it.
    pub fn noted_pod(&self) -> Value {
        let mut pod = self.pod();
        for key in Self::OWN_ANNOTATIONS {
            json_patch::merge(&mut pod, &json!({"metadata": {"annotations": {key: self.annotations.get(key)}}}));
        }
        pod
    }

    /// Its path is empty, since a plan for it is carried out on `noted_pod`.
    pub(super) fn template(&self) -> Result<PodTemplate, Unreadable> {
        let json = to_raw_value(&self.noted_pod()).expect("a Value is always JSON");
        Part::whole(&json).parse()
    }
}
