//! Writing this node's ResourceSlice.

use anyhow::{Context, Result};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use crate::api::FIELD_MANAGER;
use crate::api::dra::{DRIVER, slice_name};
use crate::daemon::within_deadline;
use crate::k8s::dra::{API_VERSION, ResourceSlice, SliceDevice};

pub struct OwnSlice {
    api: Api<ResourceSlice>,
    node: String,
    pub name: String,
}

impl OwnSlice {
    pub fn new(client: &Client, node: &str) -> Self {
        Self { api: Api::all(client.clone()), node: node.into(), name: slice_name(node) }
    }

    /// Makes or replaces it, and returns it as it is stored. With the Node's UID, it goes when the Node does.
    pub async fn apply(
        &self,
        devices: &[SliceDevice],
        generation: i64,
        node_uid: Option<&str>,
        options: PatchParams,
    ) -> Result<ResourceSlice> {
        let owner = node_uid.map(|uid| json!({"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": uid}));
        let pool = json!({"name": self.node, "generation": generation, "resourceSliceCount": 1});
        let slice = json!({
            "apiVersion": API_VERSION,
            "kind": "ResourceSlice",
            "metadata": {"name": self.name, "ownerReferences": Vec::from_iter(owner)},
            "spec": {"driver": DRIVER, "nodeName": self.node, "pool": pool, "devices": devices},
        });
        let options = PatchParams { field_manager: Some(FIELD_MANAGER.into()), force: true, ..options };
        let stored = within_deadline(self.api.patch(&self.name, &options, &Patch::Apply(slice))).await;
        stored.context("cannot write the ResourceSlice")
    }

    pub async fn delete(&self) -> Result<()> {
        let deletion = async {
            match self.api.delete(&self.name, &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        within_deadline(deletion).await.context("cannot delete the ResourceSlice")
    }
}
