//! Stand-ins for the plugins, behind the API server's proxy.

use std::collections::HashMap;
use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::cluster::{Cluster, merged};

/// An answer that never goes on.
pub fn silence(_: &Uri, _: &HeaderMap) -> Response {
    Body::from_stream(futures::stream::pending::<Result<String, Infallible>>()).into_response()
}

/// A pod of the user's namespace that kept an L4 on the node `a` busy for an hour, with `patch` merged in. Its UID is
/// `uid-` and its name.
pub fn task(pod: &str, patch: Value) -> Value {
    let task = json!({
        "namespace": "gpuslot", "pod": pod, "container": "main", "podUid": format!("uid-{pod}"), "node": "a",
        "gpus": ["GPU-0"], "model": "NVIDIA L4", "type": "l4", "memoryMiB": 23034,
        "start": "2026-01-01T00:00:00Z", "end": "2026-01-01T01:00:00Z", "exitCode": 0,
        "gpuSeconds": 3600.0, "measuredSeconds": 3600.0, "meanUtilization": 0.8, "idleSeconds": 60.0, "unusedGpus": 0,
        "peakMemoryMiB": 9216,
    });
    merged(task, patch)
}

pub fn query_of(uri: &Uri) -> HashMap<String, String> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}

/// As a plugin answers, but for `since`, which is ignored.
fn records(tasks: &[Value], uri: &Uri, is_hiding: bool) -> Response {
    let query = query_of(uri);
    let filters = if is_hiding { &["podUid"][..] } else { &["podUid", "namespace", "pod"] };
    let matches = |task: &&Value| filters.iter().all(|key| query.get(*key).is_none_or(|value| task[key] == **value));
    let nameless = json!({"namespace": "", "pod": "", "container": "", "workflow": null, "run": null, "process": null});
    let patch = if is_hiding { nameless } else { json!({}) };
    let lines = tasks.iter().filter(matches).map(|task| format!("{}\n", merged(task.clone(), patch.clone())));
    String::from_iter(lines).into_response()
}

impl Cluster {
    pub fn serve_records(&self, node: &str, tasks: Vec<Value>) {
        self.serve_plugin(node, "usage", move |uri, _| records(&tasks, uri, false));
    }

    /// The plugin's pod is in the namespace `system`.
    pub fn serve_hidden_records(&self, node: &str, tasks: Vec<Value>) {
        let key = format!("key-{node}");
        self.api.merge(&format!("/api/v1/namespaces/system/pods/plugin-{node}"), &json!({"metadata": {"uid": key}}));
        self.serve_plugin(node, "usage", move |uri, headers| {
            records(&tasks, uri, headers.get("gpuslot-key").is_none_or(|given| *given != key))
        });
    }

    /// Gives the node's plugin an address, at which `page` answers this route.
    pub fn serve_plugin(&self, node: &str, route: &str, page: impl Fn(&Uri, &HeaderMap) -> Response + Send + 'static) {
        self.change_gpu_node(node, json!({"status": {"plugin": format!("system/plugin-{node}:9400")}}));
        self.api.serve(&format!("/api/v1/namespaces/system/pods/plugin-{node}:9400/proxy/{route}"), page);
    }

    pub fn serve_live(&self, node: &str, figures: Value) {
        self.serve_plugin(node, "live", move |_, _| Json(&figures).into_response());
    }
}
