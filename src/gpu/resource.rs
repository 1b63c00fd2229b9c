//! The names under which Kubernetes counts GPUs.

use std::borrow::Borrow;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_with::DeserializeFromStr;

use super::GpuType;
use crate::text::{is_dns_name, is_label};

pub const DEFAULT_RESOURCE: &str = "nvidia.com/gpu";

/// A valid name of an extended resource, such as `nvidia.com/gpu`, which is the default.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    derive_more::Deref,
    derive_more::Display,
)]
pub struct ResourceName(String);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a valid resource name, such as gpuslot.io/m10")]
pub struct ResourceNameError(String);

/// Gives some models a resource name of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedResource {
    pub name: ResourceName,
    /// Less the UUIDs, addresses and indices that are no type, which only the plugin can judge.
    #[serde(deserialize_with = "types_among")]
    pub types: Vec<GpuType>,
}

fn types_among<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<GpuType>, D::Error> {
    let entries = Vec::<Value>::deserialize(deserializer)?;
    let texts = entries.iter().map(|entry| entry.as_str().map_or_else(|| entry.to_string(), Into::into));
    Ok(texts.filter_map(|text| text.parse().ok()).collect())
}

impl Default for ResourceName {
    fn default() -> Self {
        Self(DEFAULT_RESOURCE.into())
    }
}

impl FromStr for ResourceName {
    type Err = ResourceNameError;

    fn from_str(text: &str) -> Result<Self, ResourceNameError> {
        let name = text.trim();
        let has_own_domain =
            name.split_once('/').is_some_and(|(domain, _)| is_dns_name(domain) && !domain.ends_with("kubernetes.io"));
        if has_own_domain && is_label(name, "") { Ok(Self(name.into())) } else { Err(ResourceNameError(name.into())) }
    }
}

/// A map by resource name can be asked with the text that a pod or kubelet gives.
impl Borrow<str> for ResourceName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl PartialEq<str> for ResourceName {
    fn eq(&self, text: &str) -> bool {
        self.0 == text
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_that_only_the_plugin_can_judge_does_not_spoil_the_types_beside_it() {
        let written = json!({"name": "gpuslot.io/set-apart", "types": ["0000:3b:00.0", 4090, "m10"]});
        let named = NamedResource::deserialize(written).unwrap();
        assert_eq!(named.types, ["4090", "m10"].map(|name| name.parse().unwrap()));
    }
}
