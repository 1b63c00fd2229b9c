//! The names by which the plugin, the webhook and the chart meet in Dynamic Resource Allocation (DRA).
//!
//! Claims outlive a release, so none of these may ever change.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use crate::gpu::{ResourceName, Uuid};

pub const DRIVER: &str = "gpuslot.io";
/// The domain of our devices' attributes, so that a selector which was written for NVIDIA's driver holds for them.
pub const NVIDIA_DRIVER: &str = "gpu.nvidia.com";

/// Which of kubelet's APIs serves a node's GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, DeserializeFromStr)]
pub enum Mode {
    #[default]
    DevicePlugin,
    Dra,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is neither devicePlugin nor dra")]
pub struct ModeError(String);

/// One of the chart's DeviceClasses. Quotas count claims by these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// What a device plugin would offer under its default name: whole GPUs, and slices under the MIG strategy `single`.
    #[default]
    #[display("gpu")]
    Gpu,
    #[display("mig")]
    Mig,
    /// Part of the memory of a GPU of the first class.
    #[display("share")]
    Share,
}

impl FromStr for Mode {
    type Err = ModeError;

    fn from_str(text: &str) -> Result<Self, ModeError> {
        match text.trim().to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "deviceplugin" => Ok(Self::DevicePlugin),
            "dra" => Ok(Self::Dra),
            _ => Err(ModeError(text.into())),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::DevicePlugin => "devicePlugin",
            Self::Dra => "dra",
        })
    }
}

impl Class {
    /// As in `gpu.gpuslot.io`.
    pub fn device_class(self) -> String {
        format!("{self}.{DRIVER}")
    }

    /// The name by which our pools, reports and messages count its devices, as in `gpuslot.io/gpu-claim`. No node lists it.
    pub fn resource(self) -> ResourceName {
        format!("{DRIVER}/{self}-claim").parse().expect("it is a valid name")
    }

    /// `None` for any other resource.
    pub fn of_resource(name: &str) -> Option<Self> {
        match name.strip_prefix("gpuslot.io/")?.strip_suffix("-claim")? {
            "gpu" => Some(Self::Gpu),
            "mig" => Some(Self::Mig),
            "share" => Some(Self::Share),
            _ => None,
        }
    }

    /// That of a device which a claim holds.
    pub fn of_device(uuid: &Uuid, is_share: bool) -> Self {
        match is_share {
            true => Self::Share,
            false if uuid.starts_with("MIG-") => Self::Mig,
            false => Self::Gpu,
        }
    }

    /// The key by which a ResourceQuota limits it.
    pub fn quota_key(self) -> String {
        format!("{}.deviceclass.resource.k8s.io/devices", self.device_class())
    }
}

/// Whether the GPUs of this resource are had by a claim, and not by a limit.
pub fn is_claimed(resource: &str) -> bool {
    Class::of_resource(resource).is_some()
}

/// A device's name in its ResourceSlice. `None` for a slice on a driver before 470, whose UUID has slashes.
pub fn device_name(uuid: &Uuid) -> Option<String> {
    let name = uuid.to_ascii_lowercase();
    (Uuid::in_any_case(&name) == *uuid && !name.contains('/')).then_some(name)
}

/// The name of a node's ResourceSlice. The chart's admission policy allows no other.
pub fn slice_name(node: &str) -> String {
    format!("{node}.{DRIVER}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_stay() {
        let names = [Class::Gpu, Class::Mig, Class::Share].map(|class| (class.device_class(), class.resource()));
        let names = names.map(|(class, resource)| format!("{class} {resource} {:?}", Class::of_resource(&resource)));
        let expected = [
            "gpu.gpuslot.io gpuslot.io/gpu-claim Some(Gpu)",
            "mig.gpuslot.io gpuslot.io/mig-claim Some(Mig)",
            "share.gpuslot.io gpuslot.io/share-claim Some(Share)",
        ];
        assert_eq!(names, expected);
        assert_eq!(device_name(&"MIG-6a2b-1c".into()).unwrap(), "mig-6a2b-1c");
        assert_eq!(device_name(&"MIG-GPU-6a2b/1/0".into()), None);
    }

    #[test]
    fn a_mode_is_read_as_people_write_it() {
        assert_eq!(["DRA", " dra "].map(str::parse), [Ok(Mode::Dra), Ok(Mode::Dra)]);
        assert_eq!("device-plugin".parse(), Ok(Mode::DevicePlugin));
        assert_eq!("drA1".parse::<Mode>().unwrap_err().to_string(), "\"drA1\" is neither devicePlugin nor dra");
    }
}
