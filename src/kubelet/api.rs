//! Kubelet's gRPC APIs, and how to reach them.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tonic::transport::{Channel, Endpoint};

pub mod device_plugin {
    tonic::include_proto!("v1beta1");
}

pub mod dra {
    tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1");
}

pub mod plugin_registration {
    tonic::include_proto!("pluginregistration");
}

pub mod pod_resources {
    tonic::include_proto!("v1");
}

/// `timeout` bounds the connection, and then each call on it.
pub async fn connect(socket: &Path, timeout: Duration) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("unix:{}", socket.display()))?;
    Ok(endpoint.connect_timeout(timeout).timeout(timeout).connect().await?)
}
