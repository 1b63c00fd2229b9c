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
    pub flags: Option<Labels>,
}

impl RayGroup {
    pub const GPU_FLAG: &str = "num-gpus";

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

    pub fn gpu_flag(&self) -> Option<&str> {
        self.flags.as_ref()?.get(Self::GPU_FLAG).map(String::as_str)
    }
}
