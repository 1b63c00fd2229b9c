//! The agent's side of the API server: its Node, its `GpuNode` and events.

mod cluster;
pub mod counts;
mod crash;
pub mod events;
mod publisher;

pub use cluster::{Cluster, connect};
pub use crash::CrashedNode;
pub use publisher::Publishing;
