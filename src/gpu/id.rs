//! The ways to name a GPU, a slice or a replica.

use std::borrow::Borrow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// NVML's name for a GPU or a MIG slice, such as `GPU-6a2b…`.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    derive_more::Deref,
    derive_more::Display,
    derive_more::From,
)]
#[from(String, &str)]
pub struct Uuid(String);

/// What kubelet books: a GPU or a slice, or one replica of it, which is written `<uuid>::<n>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId {
    pub uuid: Uuid,
    pub replica: Option<u32>,
}

/// A place in PCI order, written `3`, or `3:1` for a slice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeviceIndex {
    pub gpu: u32,
    pub slice: Option<u32>,
}

/// A map by UUID can be asked with the text that a `GpuNode` gives.
impl Borrow<str> for Uuid {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Uuid {
    /// As NVML spells it: `GPU` or `MIG` in upper case, and the rest in lower.
    pub fn in_any_case(text: &str) -> Self {
        let (kind, rest) = text.split_once('-').unwrap_or_default();
        Self(format!("{}-{}", kind.to_ascii_uppercase(), rest.to_ascii_lowercase()))
    }
}

impl DeviceId {
    /// `None` for the ID of another kind of device, such as a network card.
    pub fn parse(text: &str) -> Option<Self> {
        if !text.starts_with("GPU-") && !text.starts_with("MIG-") {
            return None;
        }
        match text.split_once("::") {
            Some((uuid, replica)) => Some(Self { uuid: uuid.into(), replica: Some(replica.parse().ok()?) }),
            None => Some(Self { uuid: text.into(), replica: None }),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.replica {
            Some(replica) => write!(f, "{}::{replica}", self.uuid),
            None => write!(f, "{}", self.uuid),
        }
    }
}

impl fmt::Display for DeviceIndex {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.slice {
            Some(slice) => write!(f, "{}:{slice}", self.gpu),
            None => write!(f, "{}", self.gpu),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_written_as_it_was_read_and_other_devices_are_not_read() {
        for text in ["GPU-a", "GPU-a::0", "MIG-b::12", "MIG-GPU-a/1/0"] {
            assert_eq!(DeviceId::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(DeviceId::parse("GPU-a::3"), Some(DeviceId { uuid: "GPU-a".into(), replica: Some(3) }));
        for text in ["", "0", "mlx5_0", "GPU-a::", "GPU-a::x"] {
            assert_eq!(DeviceId::parse(text), None, "{text}");
        }
    }
}
