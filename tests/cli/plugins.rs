//! Stand-ins for the plugins, behind the API server's proxy.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::cluster::Cluster;

/// An answer that never goes on.
pub fn silence(_: &Uri, _: &HeaderMap) -> Response {
    Body::from_stream(futures::stream::pending::<Result<String, Infallible>>()).into_response()
}

impl Cluster {
    /// Gives the node's plugin an address, at which `page` answers this route.
    pub fn serve_plugin(&self, node: &str, route: &str, page: impl Fn(&Uri, &HeaderMap) -> Response + Send + 'static) {
        self.change_gpu_node(node, json!({"status": {"plugin": format!("system/plugin-{node}:9400")}}));
        self.api.serve(&format!("/api/v1/namespaces/system/pods/plugin-{node}:9400/proxy/{route}"), page);
    }

    pub fn serve_live(&self, node: &str, figures: Value) {
        self.serve_plugin(node, "live", move |_, _| Json(&figures).into_response());
    }
}
