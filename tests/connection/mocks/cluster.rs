//! The stand-in API server, over TLS, with one GPU.

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use serde_json::json;

use super::{REMOTE_HOST, serve_https};
use crate::api_server::{ApiServer, CONFIGURATION};

pub const MODEL: &str = "L4";

pub struct Cluster {
    pub api: ApiServer,
    pub port: u16,
}

impl Cluster {
    pub fn start() -> Self {
        Self::behind(|request, next| next.run(request))
    }

    /// Each request goes to `front`, which may pass it on.
    pub fn behind<F>(front: impl Fn(Request, Next) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let api = ApiServer::start();
        api.merge(CONFIGURATION, &json!({"metadata": {"annotations": {"gpuslot.io/policy-in-force": "{}"}}}));
        let cluster = Self { port: serve_https(api.router().layer(from_fn(front))), api };
        cluster.set_model(MODEL);
        cluster
    }

    pub fn set_model(&self, model: &str) {
        let gpu = json!({"uuid": "GPU-0", "index": "0", "model": model, "resource": "nvidia.com/gpu", "state": "free"});
        let report = json!({"phase": "Serving", "model": "", "total": 1, "free": 1, "unhealthy": 0, "gpus": [gpu]});
        self.api.merge("/apis/gpuslot.io/v1alpha1/gpunodes/a", &json!({"spec": {}, "status": report}));
    }

    pub fn url(&self) -> String {
        format!("https://{REMOTE_HOST}:{}", self.port)
    }
}
