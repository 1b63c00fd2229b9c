//! Kubelet's side of the wire.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use tokio::net::UnixListener;
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};

use api::device_plugin_client::DevicePluginClient;
use api::registration_server::{Registration, RegistrationServer};
use pod_resources::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer};

pub mod api {
    tonic::include_proto!("v1beta1");
}

pub mod pod_resources {
    tonic::include_proto!("v1");
}

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Plugin {
    pub request: api::RegisterRequest,
    pub client: DevicePluginClient<Channel>,
    /// Every list that its stream has sent.
    pub lists: Arc<Mutex<Vec<Vec<api::Device>>>>,
    pub stream: AbortHandle,
}

#[derive(Clone, Default)]
pub struct Kubelet {
    folder: PathBuf,
    stop: CancellationToken,
    pub registrations: Arc<Mutex<Vec<Plugin>>>,
    pub pods: Arc<Mutex<Vec<pod_resources::PodResources>>>,
    pub allocatable: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
    allocatable_calls: Arc<AtomicUsize>,
}

impl Kubelet {
    /// Like the real one, it first removes every socket in the plugins' folder.
    pub fn start(folder: &Path, pod_resources_socket: &Path) -> Self {
        let _runtime = RUNTIME.enter();
        let sockets =
            folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([pod_resources_socket.into()]);
        for path in sockets {
            let _ = std::fs::remove_file(path);
        }
        let kubelet = Self { folder: folder.into(), ..Self::default() };
        let listen = |path: &Path| UnixListenerStream::new(UnixListener::bind(path).unwrap());
        let stopped = || kubelet.stop.clone().cancelled_owned();
        RUNTIME.spawn(Server::builder().serve_with_incoming_shutdown(
            PodResourcesListerServer::new(kubelet.clone()),
            listen(pod_resources_socket),
            stopped(),
        ));
        RUNTIME.spawn(Server::builder().serve_with_incoming_shutdown(
            RegistrationServer::new(kubelet.clone()),
            listen(&folder.join("kubelet.sock")),
            stopped(),
        ));
        kubelet
    }

    pub fn stop(&self) {
        self.stop.cancel();
        for plugin in self.registrations.lock().unwrap().iter() {
            plugin.stream.abort();
        }
    }

    pub fn registration_count(&self) -> usize {
        self.registrations.lock().unwrap().len()
    }

    pub fn allocatable_calls(&self) -> usize {
        self.allocatable_calls.load(Ordering::Relaxed)
    }

    pub fn with_plugin<T>(&self, resource: &str, read: impl FnOnce(&Plugin) -> T) -> Option<T> {
        self.registrations.lock().unwrap().iter().rfind(|plugin| plugin.request.resource_name == resource).map(read)
    }
}

#[tonic::async_trait]
impl Registration for Kubelet {
    async fn register(&self, request: Request<api::RegisterRequest>) -> Result<Response<api::Empty>, Status> {
        let request = request.into_inner();
        let endpoint =
            Endpoint::from_shared(format!("unix:{}", self.folder.join(&request.endpoint).display())).unwrap();
        let mut client =
            DevicePluginClient::new(endpoint.connect().await.map_err(|error| Status::unavailable(error.to_string()))?);
        let options = client.get_device_plugin_options(api::Empty {}).await?.into_inner();
        assert!(options.get_preferred_allocation_available && !options.pre_start_required);
        let mut updates = client.list_and_watch(api::Empty {}).await?.into_inner();
        let lists = Arc::<Mutex<Vec<_>>>::default();
        let received = lists.clone();
        let stream = tokio::spawn(async move {
            while let Ok(Some(list)) = updates.message().await {
                received.lock().unwrap().push(list.devices);
            }
        });
        self.registrations.lock().unwrap().push(Plugin { request, client, lists, stream: stream.abort_handle() });
        Ok(Response::new(api::Empty {}))
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Kubelet {
    async fn list(
        &self,
        _: Request<pod_resources::ListPodResourcesRequest>,
    ) -> Result<Response<pod_resources::ListPodResourcesResponse>, Status> {
        Ok(Response::new(pod_resources::ListPodResourcesResponse { pod_resources: self.pods.lock().unwrap().clone() }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<pod_resources::AllocatableResourcesRequest>,
    ) -> Result<Response<pod_resources::AllocatableResourcesResponse>, Status> {
        self.allocatable_calls.fetch_add(1, Ordering::Relaxed);
        let served = self.allocatable.lock().unwrap().clone().into_iter();
        let devices = served
            .map(|(resource_name, device_ids)| pod_resources::ContainerDevices { resource_name, device_ids })
            .collect();
        Ok(Response::new(pod_resources::AllocatableResourcesResponse { devices }))
    }
}
