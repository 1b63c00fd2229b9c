//! The node at one moment. Every output is made from this.

use std::collections::{BTreeMap, BTreeSet};

use super::device::Device;
use super::labels::Labelling;
use super::listing::Listing;
use super::matches::Matches;
use super::problem::Problem;
use super::saved::Claims;
use super::selection::PodSelection;
use crate::api::dra::Mode;
use crate::api::gpu_node::{Phase, ShareLimit};
use crate::gpu::{CudaVersion, ResourceName, Usage, Uuid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub phase: Phase,
    /// For the readiness probe.
    pub is_ready: bool,
    pub mode: Mode,
    pub claims: Option<Claims>,
    pub node_uid: Option<String>,
    pub driver_version: Option<String>,
    pub cuda_version: Option<CudaVersion>,
    /// In PCI order. Empty while the plugin starts, and while it has no settings.
    pub devices: Vec<Device>,
    pub problems: Vec<Problem>,
    pub matches: Matches,
    /// Absent on a node with no shares.
    pub share_limit: Option<ShareLimit>,
    pub labelling: Labelling,
    /// Of the pods that depend on the Node's labels.
    pub selections: Vec<PodSelection>,
    /// What kubelet is answered from. It trails `devices` while one of them is being withdrawn.
    pub listing: Listing,
    /// How many of kubelet's reports have undone a withdrawal that it had just been told of.
    pub late_reports: u32,
    /// In DRA mode, the names under which a device plugin would offer the GPUs. Another plugin may give them out so.
    pub names_for_limits: BTreeSet<ResourceName>,
    /// The devices have every holder that there is.
    pub are_holders_known: bool,
    /// Kubelet has yet to admit some pod.
    pub is_admitting: bool,
}

/// What changes at every poll. It is kept apart, so that an idle node's snapshot stays the same.
#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// Of watched GPUs and their slices only, since the others' would grow old.
    pub usage: BTreeMap<Uuid, Usage>,
    /// By GPU, then by code.
    pub xid_counts: BTreeMap<Uuid, BTreeMap<u64, u64>>,
}
