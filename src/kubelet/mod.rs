//! Kubelet's APIs and files, and a record of what it has asked of us.

mod activity;
pub mod api;
pub mod checkpoint;
pub mod pod_resources;

pub use activity::{Activity, QUIET_TIME};
