//! Between the node's types and kubelet's messages.

use std::path::Path;

use crate::gpu::DeviceId;
use crate::kubelet::api::device_plugin::{
    CdiDevice, ContainerAllocateRequest, ContainerAllocateResponse, ContainerPreferredAllocationRequest,
    ContainerPreferredAllocationResponse, Device, DeviceSpec, ListAndWatchResponse, Mount, NumaNode, TopologyInfo,
};
use crate::node::{Entry, Grant, Offer, Refusal};

pub fn device_list(entries: Vec<Entry>) -> ListAndWatchResponse {
    let device = |Entry { id, is_healthy, numa }| Device {
        id: id.to_string(),
        health: if is_healthy { "Healthy" } else { "Unhealthy" }.into(),
        topology: numa.map(|id| TopologyInfo { nodes: vec![NumaNode { id: id.into() }] }),
    };
    ListAndWatchResponse { devices: entries.into_iter().map(device).collect() }
}

/// IDs that are not ours are passed over, since an error would fail the pod.
pub fn preference(
    offer: &Offer,
    request: &ContainerPreferredAllocationRequest,
) -> ContainerPreferredAllocationResponse {
    let parsed = |ids: &[String]| Vec::from_iter(ids.iter().filter_map(|id| DeviceId::parse(id)));
    let count = usize::try_from(request.allocation_size).unwrap_or(0);
    let chosen = offer.prefer(&parsed(&request.available_device_ids), &parsed(&request.must_include_device_ids), count);
    ContainerPreferredAllocationResponse { device_ids: chosen.iter().map(ToString::to_string).collect() }
}

pub fn requested_ids(request: &ContainerAllocateRequest) -> Result<Vec<DeviceId>, Refusal> {
    request.devices_ids.iter().map(|id| DeviceId::parse(id).ok_or_else(|| Refusal::UnknownDevice(id.clone()))).collect()
}

pub fn allocation(Grant { edits, cdi }: Grant) -> ContainerAllocateResponse {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let mounts = edits.mounts.iter().map(|mount| Mount {
        container_path: text(&mount.container_path),
        host_path: text(&mount.host_path),
        read_only: mount.is_read_only(),
    });
    let devices = edits.device_nodes.iter().map(|node| DeviceSpec {
        container_path: text(&node.path),
        host_path: text(node.host_path()),
        permissions: "rw".into(),
    });
    ContainerAllocateResponse {
        envs: edits.variables().map(|(name, value)| (name.into(), value.into())).collect(),
        mounts: mounts.collect(),
        devices: devices.collect(),
        annotations: cdi.annotations,
        cdi_devices: cdi.devices.into_iter().map(|name| CdiDevice { name }).collect(),
    }
}
