//! The DevicePlugin gRPC service of one resource.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{BoxStream, unfold};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tracing::{debug, warn};

use super::messages;
use super::readmission::KubeletId;
use super::usage::UsageOutlet;
use crate::gpu::ResourceName;
use crate::kubelet::Activity;
use crate::kubelet::api::device_plugin::device_plugin_server::DevicePlugin;
use crate::kubelet::api::device_plugin::{
    AllocateRequest, AllocateResponse, DevicePluginOptions, Empty, ListAndWatchResponse, PreStartContainerRequest,
    PreStartContainerResponse, PreferredAllocationRequest, PreferredAllocationResponse,
};
use crate::node::{MAX_FAILING_TIME, OtherPlugin, Refusal, Snapshot};

pub const OPTIONS: DevicePluginOptions =
    DevicePluginOptions { pre_start_required: false, get_preferred_allocation_available: true };

pub struct Service {
    pub resource: ResourceName,
    pub snapshots: watch::Receiver<Snapshot>,
    pub activity: Arc<Activity>,
    pub usage: UsageOutlet,
    /// The streams say nothing while it may serve this resource.
    pub other_plugin: watch::Receiver<Option<OtherPlugin>>,
    /// The kubelet that it serves, and the last one that has admitted its pods again.
    pub kubelet: KubeletId,
    pub readmitted: watch::Receiver<KubeletId>,
    pub open_streams: watch::Sender<u32>,
    /// Ends the streams.
    pub closed: CancellationToken,
}

/// One ListAndWatch call. It counts as open until it is dropped.
struct ListStream {
    resource: ResourceName,
    snapshots: watch::Receiver<Snapshot>,
    other_plugin: watch::Receiver<Option<OtherPlugin>>,
    kubelet: KubeletId,
    readmitted: watch::Receiver<KubeletId>,
    open_streams: watch::Sender<u32>,
    sent: Option<ListAndWatchResponse>,
}

impl ListStream {
    fn open(service: &Service) -> Self {
        service.open_streams.send_modify(|open| *open += 1);
        Self {
            resource: service.resource.clone(),
            snapshots: service.snapshots.clone(),
            other_plugin: service.other_plugin.clone(),
            kubelet: service.kubelet,
            readmitted: service.readmitted.clone(),
            open_streams: service.open_streams.clone(),
            sent: None,
        }
    }

    /// Each list makes kubelet rewrite its checkpoint, so only one that has changed is sent.
    async fn next_list(&mut self) -> Option<ListAndWatchResponse> {
        loop {
            let is_readmitting = *self.readmitted.borrow_and_update() != self.kubelet;
            let entries = self.snapshots.borrow_and_update().listing.entries(&self.resource, is_readmitting);
            let list = Some(messages::device_list(entries));
            let is_muted = self.other_plugin.borrow().as_ref().is_some_and(|other| other.may_serve(&self.resource));
            if !is_muted && self.sent != list {
                self.sent = list.clone();
                return list;
            }
            tokio::select! {
                changed = self.snapshots.changed() => changed.ok()?,
                changed = self.readmitted.changed() => changed.ok()?,
            }
        }
    }
}

impl Drop for ListStream {
    fn drop(&mut self) {
        self.open_streams.send_modify(|open| *open -= 1);
    }
}

impl Service {
    /// All of the containers get their devices, or none does.
    fn grant(&self, request: &AllocateRequest) -> Result<AllocateResponse, Refusal> {
        let snapshot = self.snapshots.borrow();
        let offer = snapshot.listing.offer(&self.resource);
        let mut response = AllocateResponse::default();
        let mut all_granted = Vec::new();
        for container in &request.container_requests {
            let ids = messages::requested_ids(container)?;
            let mut grant = offer.grant(&ids)?;
            all_granted.push_mut(self.usage.granted(ids)).add_to(&mut grant.edits);
            response.container_responses.push(messages::allocation(grant));
        }
        let handed_out = all_granted.iter().flat_map(|granted| &granted.devices).map(|id| id.uuid.clone()).collect();
        debug!(resource = self.resource.as_str(), devices = ?handed_out, "allocated");
        self.activity.note_granted(&self.resource, handed_out);
        for granted in all_granted {
            self.usage.tell_meter(granted);
        }
        Ok(response)
    }

    /// A refusal frees the pod's place, which the scheduler must no longer count on.
    async fn await_lower_count(&self) {
        let mut snapshots = self.snapshots.clone();
        let is_lower = async { snapshots.wait_for(|snapshot| !snapshot.listing.has_failing()).await.is_ok() };
        let _ = timeout(MAX_FAILING_TIME, is_lower).await;
    }
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Result<Response<DevicePluginOptions>, Status> {
        Ok(Response::new(OPTIONS))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let lists = unfold(ListStream::open(self), |mut stream| async { Some((stream.next_list().await?, stream)) });
        Ok(Response::new(lists.map(Ok).take_until(self.closed.clone().cancelled_owned()).boxed()))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<PreferredAllocationRequest>,
    ) -> Result<Response<PreferredAllocationResponse>, Status> {
        self.activity.note_call();
        let snapshot = self.snapshots.borrow();
        let offer = snapshot.listing.offer(&self.resource);
        let containers = request.get_ref().container_requests.iter();
        let container_responses = containers.map(|container| messages::preference(&offer, container)).collect();
        Ok(Response::new(PreferredAllocationResponse { container_responses }))
    }

    async fn allocate(&self, request: Request<AllocateRequest>) -> Result<Response<AllocateResponse>, Status> {
        self.activity.note_call();
        match self.grant(request.get_ref()) {
            Ok(response) => Ok(Response::new(response)),
            Err(refusal) => {
                warn!(resource = self.resource.as_str(), cause = refusal.to_string(), "refused an allocation");
                self.activity.note_refused(&self.resource);
                self.await_lower_count().await;
                Err(Status::failed_precondition(refusal.to_string()))
            }
        }
    }

    async fn pre_start_container(
        &self,
        _: Request<PreStartContainerRequest>,
    ) -> Result<Response<PreStartContainerResponse>, Status> {
        Ok(Response::new(PreStartContainerResponse {}))
    }
}
