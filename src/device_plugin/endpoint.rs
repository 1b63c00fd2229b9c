//! The socket on which one resource is served, and its registration with one kubelet.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{Stream, TryStreamExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::Server;
use tracing::info;

use super::folder::FileIdentity;
use super::front_end::{Connections, FrontEnd};
use super::readmission::KubeletId;
use super::service::{OPTIONS, Service};
use crate::gpu::ResourceName;
use crate::kubelet::api;
use crate::kubelet::api::device_plugin::RegisterRequest;
use crate::kubelet::api::device_plugin::device_plugin_server::DevicePluginServer;
use crate::kubelet::api::device_plugin::registration_client::RegistrationClient;
use crate::node::SOCKET_PREFIX;

/// Kubelet itself gives up on dialling us after 10 s.
const REGISTER_TIMEOUT: Duration = Duration::from_secs(11);

/// Dropping this ends the service and removes the socket.
pub struct Endpoint {
    pub path: PathBuf,
    /// The kubelet that it is registered with.
    pub kubelet: KubeletId,
    connections: watch::Sender<Connections>,
    closed: CancellationToken,
}

impl Endpoint {
    /// Serves first, because kubelet dials back within the call. `hung_up` is told when kubelet stops listening.
    pub async fn register(service: Service, front_end: &FrontEnd, hung_up: Arc<Notify>) -> Result<Self> {
        let FrontEnd { kubelet_socket, connections, .. } = front_end;
        let kubelet = service.kubelet;
        let channel = api::connect(kubelet_socket, REGISTER_TIMEOUT).await;
        let channel = channel.with_context(|| format!("cannot reach kubelet at {}", kubelet_socket.display()))?;
        // A second registration with one kubelet can keep it from ever noticing that we have gone.
        ensure!(FileIdentity::of(kubelet_socket) == kubelet, "kubelet has just restarted");

        let resource = service.resource.to_string();
        let name = socket_name(&service.resource);
        let path = kubelet_socket.with_file_name(&name);
        let listener =
            UnixListener::bind(&path).with_context(|| format!("cannot make the socket {}", path.display()))?;
        let endpoint = Self { kubelet, path, connections: connections.clone(), closed: service.closed.clone() };
        // Both end with the endpoint.
        tokio::spawn(close_on_hang_up(service.open_streams.subscribe(), service.closed.clone(), hung_up));
        tokio::spawn(serve(service, endpoint.accept_from(listener)));

        let request = RegisterRequest {
            version: "v1beta1".into(),
            endpoint: name,
            resource_name: resource.clone(),
            options: Some(OPTIONS),
        };
        let answer = RegistrationClient::new(channel).register(request).await;
        answer.with_context(|| format!("kubelet did not register {resource}"))?;
        info!(resource, "registered with kubelet");
        Ok(endpoint)
    }

    /// The first connection is kubelet's, and a copy of it is kept. Later ones only ask whether the socket is alive.
    fn accept_from(&self, listener: UnixListener) -> impl Stream<Item = io::Result<UnixStream>> + use<> {
        let (mut path, connections, closed) = (Some(self.path.clone()), self.connections.clone(), self.closed.clone());
        UnixListenerStream::new(listener).inspect_ok(move |connection| {
            if let Some(path) = path.take().filter(|_| !closed.is_cancelled())
                && let Ok(copy) = connection.as_fd().try_clone_to_owned()
            {
                connections.send_modify(|connections| drop(connections.insert(path, copy)));
            }
        })
    }

    /// Kubelet still listens, and could dial the socket again.
    pub fn is_alive(&self) -> bool {
        !self.closed.is_cancelled() && self.path.exists()
    }

    pub fn close(&self) {
        self.closed.cancel();
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close();
        self.connections.send_if_modified(|connections| connections.remove(&self.path).is_some());
        let _ = std::fs::remove_file(&self.path);
    }
}

/// A new one each time, since kubelet 1.37 ignores a path that it still knows. A socket's path has at most 107 bytes.
fn socket_name(resource: &ResourceName) -> String {
    format!("{SOCKET_PREFIX}{:.32}-{:08x}.sock", resource.replace('/', "_"), fastrand::u32(..))
}

async fn serve(
    service: Service,
    incoming: impl Stream<Item = io::Result<UnixStream>>,
) -> Result<(), tonic::transport::Error> {
    let closed = service.closed.clone().cancelled_owned();
    Server::builder().serve_with_incoming_shutdown(DevicePluginServer::new(service), incoming, closed).await
}

/// Closes the endpoint when its last stream ends, or if none is opened in time.
async fn close_on_hang_up(mut open_streams: watch::Receiver<u32>, closed: CancellationToken, hung_up: Arc<Notify>) {
    let last_stream_ends = async {
        if let Ok(Ok(())) = timeout(REGISTER_TIMEOUT, open_streams.changed()).await {
            let _ = open_streams.wait_for(|open| *open == 0).await;
        }
    };
    if closed.run_until_cancelled(last_stream_ends).await.is_some() {
        closed.cancel();
        hung_up.notify_one();
    }
}
