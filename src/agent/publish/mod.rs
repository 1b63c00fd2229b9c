//! The agent's side of the API server: its Node, its `GpuNode` and events.

mod cluster;
pub mod counts;
pub mod events;
mod publisher;

pub use cluster::Cluster;
pub use publisher::Publishing;
