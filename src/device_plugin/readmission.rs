//! Learns when a kubelet that has started has admitted its pods again.
//!
//! It fails a running pod that has an idle GPU container, such as a finished init container, unless that container's
//! devices are healthy. So until then, every device that a pod holds is listed as healthy.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::sleep;

use super::folder::FileIdentity;
use super::front_end::FrontEnd;
use crate::gpu::ListedPod;
use crate::kubelet::pod_resources;
use crate::node::{Allocation, Snapshot};

/// Kubelet gets its pods a second after it starts, or whenever the API server is back.
const ASK_PERIOD: Duration = Duration::from_secs(1);
/// Kubelet lists a pod just before it admits it.
const ADMISSION_TIME: Duration = Duration::from_secs(1);

/// A kubelet, known by its socket. `None` is no kubelet.
pub type KubeletId = Option<FileIdentity>;

/// Sets `readmitted` to each `running` kubelet once it has the pods that hold GPUs.
pub async fn follow(
    mut front_end: FrontEnd,
    mut running: watch::Receiver<KubeletId>,
    readmitted: watch::Sender<KubeletId>,
) -> Result<()> {
    let mut noticed = (None, Instant::now());
    loop {
        let kubelet = *running.wait_for(|running| running.is_some() && *running != *readmitted.borrow()).await?;
        if noticed.0 != kubelet {
            noticed = (kubelet, Instant::now());
        }
        let snapshot = front_end.snapshots.wait_for(|snapshot| !snapshot.listing.held.is_empty()).await?.clone();
        if *running.borrow() != kubelet {
            continue;
        }
        // A kubelet that allocates has its pods, and a List could then make it give a device twice.
        if front_end.activity.has_called_since(noticed.1) || lists_every_holder(&front_end, &snapshot).await {
            sleep(ADMISSION_TIME).await;
            readmitted.send_replace(kubelet);
        } else {
            sleep(ASK_PERIOD).await;
        }
    }
}

async fn lists_every_holder(front_end: &FrontEnd, snapshot: &Snapshot) -> bool {
    if snapshot.is_admitting || !front_end.activity.is_quiet() {
        return false;
    }
    let listed = pod_resources::list(&front_end.pod_resources_socket).await;
    listed.is_ok_and(|listed| snapshot.listing.held.iter().all(|allocation| has_holder(&listed, allocation)))
}

fn has_holder(listed: &[ListedPod], allocation: &Allocation) -> bool {
    listed.iter().any(|pod| pod.namespace == allocation.holder.namespace && pod.name == allocation.holder.pod)
}
