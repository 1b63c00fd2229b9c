//! The lab's API server, spoken to in plain JSON.

use std::sync::LazyLock;

use futures::StreamExt;
use serde_json::Value;

use crate::kubelet::RUNTIME;

static CLIENT: LazyLock<kube::Client> = LazyLock::new(|| RUNTIME.block_on(kube::Client::try_default()).unwrap());

fn send(method: &str, path: &str, body: &Value) -> impl Future<Output = Value> + use<> {
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = axum::http::Request::builder().method(method).uri(path).header("content-type", kind);
    let (client, request) = (CLIENT.clone(), request.body(body.to_string().into_bytes()).unwrap());
    async move { client.request(request).await.unwrap() }
}

pub fn call(method: &str, path: &str, body: &Value) -> Value {
    RUNTIME.block_on(send(method, path, body))
}

pub fn get(path: &str) -> Value {
    call("GET", path, &Value::Null)
}

pub fn call_many(method: &str, calls: impl Iterator<Item = (String, Value)>) {
    LazyLock::force(&CLIENT);
    let sending = futures::stream::iter(calls).map(|(path, body)| send(method, &path, &body));
    RUNTIME.block_on(sending.buffer_unordered(8).count());
}
