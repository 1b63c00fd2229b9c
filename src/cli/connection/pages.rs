//! Lists that may be too long to hold at once, such as a large cluster's pods.

use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// As kubectl's.
const PAGE_SIZE: u32 = 500;

/// How much of each object the API server is to send.
#[derive(Clone, Copy)]
pub enum Extent {
    Whole,
    Metadata,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    /// It is null in an empty list of metadata.
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageMetadata {
    r#continue: String,
}

/// Reads the collection at a path such as `/api/v1/pods`. Only what `keep` returns outlives its page.
pub async fn sift<T: DeserializeOwned, Kept>(
    client: &Client,
    path: &str,
    params: ListParams,
    extent: Extent,
    mut keep: impl FnMut(T) -> Option<Kept>,
) -> kube::Result<Vec<Kept>> {
    let collection = Request::new(path);
    let mut params = params.limit(PAGE_SIZE);
    let mut kept = Vec::new();
    loop {
        let request = match extent {
            Extent::Whole => collection.list(&params),
            Extent::Metadata => collection.list_metadata(&params),
        };
        let page: Page<T> = client.request(request.map_err(kube::Error::BuildRequest)?).await?;
        kept.extend(page.items.into_iter().flatten().filter_map(&mut keep));
        if page.metadata.r#continue.is_empty() {
            return Ok(kept);
        }
        params = params.continue_token(&page.metadata.r#continue);
    }
}

/// The path of a collection under a root such as `/api/v1`, in one namespace or in all.
pub fn path(root: &str, plural: &str, namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
        None => format!("{root}/{plural}"),
    }
}

pub async fn all<T: DeserializeOwned>(client: &Client, path: &str) -> kube::Result<Vec<T>> {
    sift(client, path, ListParams::default(), Extent::Whole, Some).await
}

/// Those that a field selector picks.
pub async fn pods<T: DeserializeOwned>(client: &Client, namespace: Option<&str>, fields: &str) -> kube::Result<Vec<T>> {
    sift(client, &path("/api/v1", "pods", namespace), ListParams::default().fields(fields), Extent::Whole, Some).await
}
