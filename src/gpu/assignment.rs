//! What kubelet says that it has given to containers.

use std::collections::HashMap;
use std::path::PathBuf;

use super::{DeviceId, Mib};

/// One device of one container.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub device: DeviceId,
    /// As kubelet tells it. It may be a name that only an earlier plugin offered.
    pub resource: String,
    pub container: String,
    /// The memory that its claim has, if that is not all of the GPU's.
    pub share: Option<Mib>,
}

/// A pod as the PodResources API lists it: by name, and without its init containers.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedPod {
    pub namespace: String,
    pub name: String,
    pub assignments: Vec<Assignment>,
}

/// Kubelet's checkpoint, by the pod's UID. It has init containers too.
pub type Checkpoint = HashMap<String, Vec<Assignment>>;

/// One Allocate as the checkpoint has it, or one container's part of a claim that has been prepared.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Booking {
    pub pod_uid: String,
    pub container: String,
    pub devices: Vec<DeviceId>,
    /// The folder on the host in which the container looks for its usage.
    pub usage_folder: Option<PathBuf>,
    /// As an `Assignment` has it.
    pub share: Option<Mib>,
}
