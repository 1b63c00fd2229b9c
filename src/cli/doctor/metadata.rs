//! Objects of any kind, by the little of their metadata that doctor reads.

use jiff::Timestamp;
use kube::Client;
use kube::api::ListParams;
use serde::Deserialize;

use crate::cli::connection::pages::{Extent, sift};
use crate::k8s::Labels;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<Reference>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub uid: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

/// What `keep` makes of each object of the collection at `path`.
pub async fn list<Kept>(
    client: &Client,
    path: &str,
    params: ListParams,
    mut keep: impl FnMut(Metadata) -> Option<Kept>,
) -> kube::Result<Vec<Kept>> {
    sift(client, path, params, Extent::Metadata, |object: Object| keep(object.metadata)).await
}

pub async fn names(client: &Client, path: &str) -> kube::Result<Vec<String>> {
    list(client, path, ListParams::default(), |metadata| Some(metadata.name)).await
}
