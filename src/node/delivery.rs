//! How the driver's libraries reach a task. The node says what its devices are (`Needs`), and the agent looks at the
//! host and answers with what Allocate must hand out (`Delivery`).

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::cdi::{DeviceNode, Mount};
use super::config::Settings;
use super::problem::Problem;
use crate::gpu::{Installation, Uuid};

/// The kind of device in the CDI spec that we write.
pub const OWN_KIND: &str = "gpuslot.io/gpu";
/// The kind in the spec that NVIDIA's toolkit writes.
pub const TOOLKIT_KIND: &str = "nvidia.com/gpu";

#[derive(Clone, Debug, PartialEq)]
pub struct Needs {
    /// The boot and the load of the driver.
    pub epoch: String,
    pub driver_version: String,
    pub installation: Installation,
    /// Every GPU and slice, those that are out too.
    pub devices: Vec<NeededDevice>,
    /// The minor numbers of the GPUs that no program of ours may open.
    pub hidden: BTreeSet<u32>,
    pub settings: Settings,
}

/// A GPU or a slice.
#[derive(Clone, Debug, PartialEq)]
pub struct NeededDevice {
    pub uuid: Uuid,
    /// What NVIDIA's toolkit knows it by: its UUID or its index.
    pub toolkit_id: String,
    pub files: Vec<String>,
    pub is_watched: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Delivery {
    /// That of the `Needs` which this answers.
    pub epoch: String,
    /// The devices that may be offered, each with what NVIDIA's toolkit knows it by.
    pub toolkit_ids: BTreeMap<Uuid, String>,
    /// The folder on the host that has `dev/nvidia*`.
    pub dev_root: PathBuf,
    /// The devices' files that it lacks.
    pub missing_files: BTreeSet<String>,
    /// For every container, beside those of its GPUs.
    pub device_nodes: Vec<DeviceNode>,
    pub mounts: Vec<Mount>,
    pub variable: Variable,
    pub cdi: Option<Cdi>,
    /// The container runtime resolves CDI names, whether or not the driver comes that way.
    pub has_cdi: bool,
    /// Why no task could use a GPU. None is offered then.
    pub obstacle: Option<Problem>,
    pub warnings: Vec<Problem>,
}

/// What Allocate puts in `NVIDIA_VISIBLE_DEVICES`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Variable {
    #[default]
    Unset,
    Ids,
    /// The folder in which a mount names each GPU.
    VolumeMounts,
    /// Tells NVIDIA's runtime to add nothing.
    Void,
}

/// How a container's CDI devices are named to the runtime.
#[derive(Clone, Debug, PartialEq)]
pub struct Cdi {
    pub spec: WhoseSpec,
    pub in_field: bool,
    pub in_annotation: bool,
    /// For every container.
    pub extra_names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhoseSpec {
    Ours,
    Toolkits,
}

/// A device's name in our spec. Old drivers put slashes in a slice's UUID, and CDI allows none.
pub fn own_name(uuid: &Uuid) -> String {
    uuid.replace('/', "_")
}

impl Needs {
    pub fn watched_devices(&self) -> impl Iterator<Item = &NeededDevice> {
        self.devices.iter().filter(|device| device.is_watched)
    }
}

impl Delivery {
    pub fn toolkit_id<'a>(&'a self, uuid: &'a Uuid) -> &'a str {
        self.toolkit_ids.get(uuid).unwrap_or(uuid)
    }
}
