//! Long lists, a page at a time.

use kube::Client;
use kube::api::ListParams;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// As kubectl's. Thousands of pods at once could outlast a call's time limit.
const PAGE_SIZE: u32 = 500;

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: Metadata,
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    r#continue: String,
}

/// The path of a collection under a root such as `/api/v1`, in one namespace or in all.
pub fn path(root: &str, plural: &str, namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{plural}"),
    }
}

pub async fn all<T: DeserializeOwned>(client: &Client, path: String, params: ListParams) -> kube::Result<Vec<T>> {
    let collection = kube::core::Request::new(path);
    let mut params = params.limit(PAGE_SIZE);
    let mut items = Vec::new();
    loop {
        let page: Page<T> = client.request(collection.list(&params).map_err(kube::Error::BuildRequest)?).await?;
        items.extend(page.items);
        if page.metadata.r#continue.is_empty() {
            return Ok(items);
        }
        params = params.continue_token(&page.metadata.r#continue);
    }
}

/// Those that a field selector picks.
pub async fn pods<T: DeserializeOwned>(client: &Client, namespace: Option<&str>, fields: &str) -> kube::Result<Vec<T>> {
    all(client, path("/api/v1", "pods", namespace), ListParams::default().fields(fields)).await
}
