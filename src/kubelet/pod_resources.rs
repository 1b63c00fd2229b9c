//! Asking kubelet who holds a device, and which resources are served.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::api::connect;
use super::api::pod_resources::pod_resources_lister_client::PodResourcesListerClient;
use super::api::pod_resources::{AllocatableResourcesRequest, ListPodResourcesRequest, PodResources};
use crate::gpu::{Assignment, DeviceId, ListedPod};

const LIST_TIMEOUT: Duration = Duration::from_secs(1);
/// Registration waits for this answer.
const SERVED_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_LIST_SIZE: usize = 16 << 20;

/// Every pod's GPUs, under whatever resource name. During an allocation this can make kubelet give a device twice.
pub async fn list(socket: &Path) -> Result<Vec<ListedPod>> {
    let channel = connect(socket, LIST_TIMEOUT).await?;
    let mut client = PodResourcesListerClient::new(channel).max_decoding_message_size(MAX_LIST_SIZE);
    let response = client.list(ListPodResourcesRequest {}).await?.into_inner();
    Ok(response.pod_resources.into_iter().map(listed_pod).collect())
}

fn listed_pod(pod: PodResources) -> ListedPod {
    let mut assignments = Vec::new();
    for container in &pod.containers {
        for devices in &container.devices {
            for device in devices.device_ids.iter().filter_map(|id| DeviceId::parse(id)) {
                let resource = devices.resource_name.clone();
                assignments.push(Assignment { device, resource, container: container.name.clone(), share: None });
            }
        }
    }
    ListedPod { namespace: pod.namespace, name: pod.name, assignments }
}

/// The resources that have a live plugin. Kubelet marks a resource's devices unhealthy when its plugin goes.
pub async fn served_resources(socket: &Path) -> Result<Vec<String>> {
    let mut client = PodResourcesListerClient::new(connect(socket, SERVED_TIMEOUT).await?);
    let response = client.get_allocatable_resources(AllocatableResourcesRequest {}).await?.into_inner();
    let with_devices = response.devices.into_iter().filter(|devices| !devices.device_ids.is_empty());
    Ok(with_devices.map(|devices| devices.resource_name).collect())
}
