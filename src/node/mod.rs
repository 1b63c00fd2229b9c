//! What the plugin knows of its node, and what follows from it. Nothing here reads a clock or a file, or takes a lock.
//!
//! `NodeState::apply` takes each `Input` with the time. `NodeState::snapshot` gives a `Snapshot`, from which every
//! output is made: kubelet's device list or the ResourceSlice, what a container gets, labels, the `GpuNode`, events
//! and metrics.

mod allocations;
pub mod caps;
pub mod cdi;
mod choice;
pub mod claims;
pub mod config;
pub mod delivery;
mod device;
mod edits;
pub mod events;
mod health;
mod host;
mod input;
mod labels;
mod layout;
mod listing;
mod matches;
mod occupancy;
mod offer;
mod pod_index;
mod problem;
mod registration;
mod saved;
mod selection;
mod snapshot;
mod state;
pub mod status;
#[cfg(test)]
mod tests;
mod unavailable;
pub mod usage;
mod withdrawal;

pub use allocations::{Allocation, Allocations};
pub use device::Device;
pub use host::{HostFacts, HostProcess, Processes};
pub use input::{Input, NodeRequests, Now};
pub use listing::{Counts, Entry};
pub use offer::{Grant, Offer, Refusal};
pub use pod_index::PodIndex;
pub use problem::{HostRead, Problem};
pub use registration::{ClaimService, OtherDriver, OtherPlugin, Registration, SOCKET_PREFIX};
pub use saved::{Claims, SavedState};
pub use snapshot::{Figures, Snapshot};
pub use state::{MustExit, NodeState};
pub use withdrawal::{MAX_FAILING_TIME, overstated};
