//! The groups of a Ray cluster, each of which has the flags of its start command beside its template.

use serde::Deserialize;

use super::part::{Part, Unreadable};
use crate::admission::kinds::Kind;
use crate::k8s::Labels;

/// The head, or one group of workers.
#[derive(Debug, Deserialize)]
#[serde(expecting = "an object")]
pub struct RayGroup {
    /// Its JSON pointer.
    #[serde(skip)]
    pub path: String,
    /// The flags of `ray start`.
    #[serde(rename = "rayStartParams")]
    flags: Option<Labels>,
    /// The newer way to say the same. KubeRay refuses a group that has both.
    resources: Option<Labels>,
}

impl RayGroup {
    pub(super) fn read_all(kind: &Kind, whole: &Part) -> Result<Vec<Self>, Unreadable> {
        let mut groups = Vec::new();
        for pointer in kind.templates.iter().filter_map(|pointer| pointer.strip_suffix("/template")) {
            for part in whole.find(pointer)? {
                let group = part.parse()?;
                groups.push(Self { path: part.path, ..group });
            }
        }
        Ok(groups)
    }

    pub fn gpu_count(&self) -> GpuCount<'_> {
        match self.resources.as_ref().filter(|resources| !resources.is_empty()) {
            Some(resources) => {
                let own_key = resources.keys().find(|key| key.to_ascii_lowercase().ends_with("gpu"));
                GpuCount { field: "resources", map: Some(resources), key: own_key.map_or("GPU", String::as_str) }
            }
            None => GpuCount { field: "rayStartParams", map: self.flags.as_ref(), key: "num-gpus" },
        }
    }
}

/// Where a group says how many GPUs it has.
pub struct GpuCount<'a> {
    pub field: &'static str,
    pub map: Option<&'a Labels>,
    pub key: &'a str,
}

impl<'a> GpuCount<'a> {
    pub fn value(&self) -> Option<&'a str> {
        self.map?.get(self.key).map(String::as_str)
    }
}
