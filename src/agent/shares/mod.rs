//! Keeping each container to its share of a GPU.
//!
//! Where the driver can limit a cgroup, a CDI hook has the plugin set that limit before the container starts (`capper`).
//! On every node the meter sees who has more than their share, and the site may have such a pod evicted (`eviction`).

mod capper;
pub mod eviction;
mod hook;

pub use capper::Capper;
