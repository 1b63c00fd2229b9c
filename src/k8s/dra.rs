//! The objects of Dynamic Resource Allocation, as far as we read and write them.
//!
//! k8s-openapi has them only in a build for Kubernetes 1.34 and later, and we also serve older clusters.

use std::collections::BTreeMap;

use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::DefaultOnNull;

pub const API_VERSION: &str = "resource.k8s.io/v1";

/// The devices that one driver offers on one node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    #[serde(deserialize_with = "super::lean_metadata")]
    pub metadata: ObjectMeta,
    pub spec: SliceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    pub driver: String,
    pub node_name: String,
    pub pool: SlicePool,
    /// The API server writes an empty list as null.
    #[serde(deserialize_with = "serde_with::As::<DefaultOnNull>::deserialize")]
    pub devices: Vec<SliceDevice>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlicePool {
    pub generation: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceDevice {
    pub name: String,
    /// Each is an object with one key, which is its type, as in `{"string": "gpu"}`.
    pub attributes: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, Value>,
    /// An API server without consumable capacity drops it in silence.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_multiple_allocations: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    #[serde(deserialize_with = "super::lean_metadata")]
    pub metadata: ObjectMeta,
    pub status: ClaimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    allocation: ClaimAllocation,
    pub reserved_for: Vec<Consumer>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClaimAllocation {
    devices: AllocatedDevices,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct AllocatedDevices {
    results: Vec<AllocatedDevice>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocatedDevice {
    /// As `REQUEST/ALTERNATIVE` where the request has alternatives.
    request: String,
    pub driver: String,
    pub device: String,
    /// For a monitor, which holds nothing.
    pub admin_access: bool,
    pub consumed_capacity: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Consumer {
    pub resource: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceClaimTemplate {
    pub api_version: String,
    pub kind: String,
    pub metadata: ObjectMeta,
    pub spec: Value,
}

impl ResourceClaim {
    pub fn devices(&self) -> &[AllocatedDevice] {
        &self.status.allocation.devices.results
    }
}

impl AllocatedDevice {
    /// As a container names it. One that was told the alternative's name would start with no device.
    pub fn request(&self) -> &str {
        self.request.split('/').next().unwrap_or_default()
    }
}

macro_rules! served_as {
    ($kind:ident, $plural:literal, $scope:ty) => {
        impl k8s_openapi::Resource for $kind {
            const API_VERSION: &str = API_VERSION;
            const GROUP: &str = "resource.k8s.io";
            const VERSION: &str = "v1";
            const KIND: &str = stringify!($kind);
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $kind {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

served_as!(ResourceSlice, "resourceslices", ClusterResourceScope);
served_as!(ResourceClaim, "resourceclaims", NamespaceResourceScope);
served_as!(ResourceClaimTemplate, "resourceclaimtemplates", NamespaceResourceScope);
