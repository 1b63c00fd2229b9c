//! A stand-in for the API server, on loopback. It gets, lists, watches and merge-patches JSON objects.
//!
//! It checks no schema, so a test can store what another release would have written.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

pub const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gpuslot";

/// It stops when it is dropped. An object is known by its path, such as `/api/v1/nodes/a`.
pub struct ApiServer {
    store: Arc<Mutex<Store>>,
    folder: TempDir,
    runtime: Runtime,
}

#[derive(Default)]
struct Store {
    objects: BTreeMap<String, Value>,
    version: u64,
    watches: Vec<Watch>,
    /// How many patches clients have sent.
    patches: usize,
    /// The status with which requests fail, by how their path ends.
    failing: BTreeMap<String, StatusCode>,
    failures: usize,
    /// What is no object, by path: a pod's log, or its answer through the proxy.
    pages: BTreeMap<String, Page>,
}

type Page = Box<dyn Fn(&Uri, &HeaderMap) -> Response + Send>;

struct Watch {
    collection: String,
    events: mpsc::UnboundedSender<Result<String, Infallible>>,
}

impl ApiServer {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let folder = tempfile::tempdir().unwrap();
        write_kubeconfig(folder.path(), &format!("http://{}", listener.local_addr().unwrap()));
        let server = Self { store: Arc::default(), folder, runtime };
        server.runtime.spawn(axum::serve(listener, server.router()).into_future());
        server
    }

    /// For a test that serves the same objects in a way of its own.
    pub fn router(&self) -> Router {
        Router::new().fallback(answer).with_state(self.store.clone())
    }

    /// Its namespace is `gpuslot`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// Applies a merge patch to the object, and creates it first if need be.
    pub fn merge(&self, path: &str, patch: &Value) {
        self.store().merge(path, patch);
    }

    /// Has `page` answer the requests for this path, whatever their query.
    #[allow(dead_code, reason = "only the command line asks for such pages")]
    pub fn serve(&self, path: &str, page: impl Fn(&Uri, &HeaderMap) -> Response + Send + 'static) {
        self.store().pages.insert(path.into(), Box::new(page));
    }

    pub fn get(&self, path: &str) -> Value {
        self.store().objects[path].clone()
    }

    pub fn patches(&self) -> usize {
        self.store().patches
    }

    /// Until [`Self::recover`], each request whose path ends so fails.
    pub fn fail(&self, path_end: &str, status: u16) {
        self.store().failing.insert(path_end.into(), StatusCode::from_u16(status).unwrap());
    }

    pub fn recover(&self) {
        self.store().failing.clear();
    }

    /// How many requests [`Self::fail`] has failed.
    pub fn failures(&self) -> usize {
        self.store().failures
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }
}

fn write_kubeconfig(folder: &Path, server: &str) {
    let config = json!({
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "users": [{"name": "test", "user": {}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "gpuslot"}}],
        "current-context": "test",
    });
    std::fs::write(folder.join("kubeconfig"), config.to_string()).unwrap();
}

async fn answer(
    State(store): State<Arc<Mutex<Store>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut store = store.lock().unwrap();
    let path = uri.path();
    if let Some((_, &status)) = store.failing.iter().find(|(path_end, _)| path.ends_with(*path_end)) {
        store.failures += 1;
        return failure(status);
    }
    if let Some(page) = store.pages.get(path) {
        return page(&uri, &headers);
    }
    // No object of these tests has a name that ends in an s, and every collection's does.
    let is_collection = path.ends_with('s');
    match method {
        Method::GET if uri.query().is_some_and(|query| query.contains("watch=true")) => store.watch(path),
        Method::GET if is_collection => store.list(path, uri.query().unwrap_or_default()),
        Method::GET => store.get(path),
        Method::POST if path.ends_with("/selfsubjectreviews") => store.get(&format!("{path}/answer")),
        Method::PATCH => store.patch(path, &serde_json::from_slice(&body).unwrap()),
        _ => failure(StatusCode::METHOD_NOT_ALLOWED),
    }
}

fn failure(status: StatusCode) -> Response {
    let message = status.canonical_reason().unwrap();
    let body =
        json!({"status": "Failure", "code": status.as_u16(), "message": message, "reason": message.replace(' ', "")});
    (status, Json(body)).into_response()
}

fn collection_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

impl Store {
    fn get(&self, path: &str) -> Response {
        match self.objects.get(path) {
            Some(object) => Json(object).into_response(),
            None => failure(StatusCode::NOT_FOUND),
        }
    }

    /// Selectors are ignored.
    fn items(&self, collection: &str) -> Vec<&Value> {
        let members = self.objects.iter().filter(|(path, _)| collection_of(path) == collection);
        members.map(|(_, object)| object).collect()
    }

    /// A page's token is the number of items before it.
    fn list(&self, collection: &str, query: &str) -> Response {
        let number = |key: &str| query.split('&').find_map(|pair| pair.strip_prefix(key)?.parse::<usize>().ok());
        let start = number("continue=").unwrap_or(0);
        let mut items: Vec<_> = self.items(collection).into_iter().skip(start).collect();
        let mut metadata = json!({"resourceVersion": self.version.to_string()});
        if let Some(limit) = number("limit=").filter(|limit| *limit < items.len()) {
            items.truncate(limit);
            metadata["continue"] = (start + limit).to_string().into();
        }
        Json(json!({"metadata": metadata, "items": items})).into_response()
    }

    /// It begins with every object, so that no change since the client's list is missed.
    fn watch(&mut self, collection: &str) -> Response {
        let (events, receiver) = mpsc::unbounded_channel();
        let watch = Watch { collection: collection.into(), events };
        for object in self.items(collection) {
            watch.send(object);
        }
        self.watches.push(watch);
        Body::from_stream(UnboundedReceiverStream::new(receiver)).into_response()
    }

    fn patch(&mut self, path: &str, patch: &Value) -> Response {
        self.patches += 1;
        let Some(object) = self.objects.get(path) else {
            return failure(StatusCode::NOT_FOUND);
        };
        let expected_version = &patch["metadata"]["resourceVersion"];
        if expected_version.is_string() && *expected_version != object["metadata"]["resourceVersion"] {
            return failure(StatusCode::CONFLICT);
        }
        self.merge(path, patch);
        self.get(path)
    }

    fn merge(&mut self, path: &str, patch: &Value) {
        let (collection, name) = path.rsplit_once('/').unwrap();
        let object = self.objects.entry(path.into()).or_insert_with(|| json!({"metadata": {"name": name}}));
        json_patch::merge(object, patch);
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        for watch in self.watches.iter().filter(|watch| watch.collection == collection) {
            watch.send(object);
        }
    }
}

impl Watch {
    fn send(&self, object: &Value) {
        // Its client may have gone.
        let _ = self.events.send(Ok(format!("{}\n", json!({"type": "MODIFIED", "object": object}))));
    }
}
