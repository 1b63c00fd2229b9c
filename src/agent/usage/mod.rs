//! The reading and writing around the usage meter. It has a thread of its own, so nothing that serves kubelet waits
//! for it.

mod journal;
mod link;
mod metering;
mod owners;
mod report;
mod route;
mod storage;
mod task_files;

pub use link::{Link, prepare};
pub use metering::Latest;
pub use route::Records;
