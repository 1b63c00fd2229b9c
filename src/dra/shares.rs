//! Whether the cluster can share a GPU among claims.

use anyhow::Result;
use kube::Client;
use kube::api::PatchParams;

use super::own_slice::OwnSlice;
use crate::daemon::within_deadline;
use crate::k8s::dra::SliceDevice;

pub const GATE_IS_OFF: &str = "the cluster has the feature gate DRAConsumableCapacity off";

/// Why it cannot, or `None` if it can. An earlier scheduler than `since` looks at the wrong GPU's free memory.
pub async fn obstacle(client: &Client, slice: &OwnSlice, since: u32) -> Result<Option<String>> {
    let version = within_deadline(client.apiserver_version()).await?;
    // A cloud may write `34+`.
    let minor: u32 = version.minor.trim_end_matches('+').parse()?;
    if minor < since {
        return Ok(Some(format!("Kubernetes 1.{minor} cannot share GPUs rightly; that needs 1.{since}")));
    }
    // With the gate off, the API server drops the field and says nothing.
    let trial = SliceDevice { name: "trial".into(), allow_multiple_allocations: true, ..SliceDevice::default() };
    let stored = slice.apply(&[trial], 0, None, PatchParams::default().dry_run()).await?;
    Ok((!is_any_shared(&stored.spec.devices)).then(|| GATE_IS_OFF.into()))
}

pub fn is_any_shared(devices: &[SliceDevice]) -> bool {
    devices.iter().any(|device| device.allow_multiple_allocations)
}
