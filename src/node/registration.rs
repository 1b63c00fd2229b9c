//! Where the front ends stand with kubelet and the API server.

use std::fmt;

use crate::api::nvidia_labels;
use crate::gpu::{DEFAULT_RESOURCE, ResourceName};

/// How the names of our sockets begin.
pub const SOCKET_PREFIX: &str = "gpuslot-";

#[derive(Clone, Debug, PartialEq)]
pub enum Registration {
    Registered,
    /// With the cause. It is tried again.
    Failed(String),
    /// Two plugins would hand out the same cards, so we offer none.
    StoodDown(OtherPlugin),
}

/// How another plugin for this node's GPUs was found.
#[derive(Clone, Debug, PartialEq)]
pub enum OtherPlugin {
    /// By the names of its sockets, in order. There is at least one.
    Sockets(Vec<String>),
    /// Kubelet says that one of our resources is served, and not by us.
    Resource(ResourceName),
}

/// Where the front end for claims stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimService {
    /// Kubelet knows the driver, and the node has its ResourceSlice.
    pub is_published: bool,
    /// The node has no slice, and has had none for so long that no claim is still on its way.
    pub is_withdrawn: bool,
    /// What keeps it from serving or publishing. It is tried again.
    pub failure: Option<String>,
    /// Why the cluster cannot share a GPU among claims.
    pub no_shares: Option<String>,
    pub other_driver: Option<OtherDriver>,
}

/// A DRA driver that hands out this node's GPUs.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum OtherDriver {
    #[display("NVIDIA's DRA driver")]
    Nvidias,
    #[display("the DRA driver {_0}")]
    Named(String),
}

impl OtherPlugin {
    pub fn is_gpuslot(&self) -> bool {
        matches!(self, Self::Sockets(names) if names.iter().any(|name| name.starts_with(SOCKET_PREFIX)))
    }

    /// Whether it may have taken this name from us. Kubelet would take what we say of the name for its word.
    pub fn may_serve(&self, resource: &ResourceName) -> bool {
        let in_nvidias_domain = resource.strip_prefix(nvidia_labels::PREFIX);
        match self {
            _ if self.is_gpuslot() || **resource == DEFAULT_RESOURCE => true,
            // NVIDIA's plugin names each socket for its resource.
            Self::Sockets(names) => {
                in_nvidias_domain.is_some_and(|name| names.contains(&format!("nvidia-{name}.sock")))
            }
            Self::Resource(served) => served == resource || in_nvidias_domain.is_some(),
        }
    }
}

impl fmt::Display for OtherPlugin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sockets(names) => write!(f, "another device plugin serves this node's GPUs on {:?}", names[0]),
            Self::Resource(name) => write!(f, "another device plugin serves {name} on this node"),
        }
    }
}
