//! What our programs write for each other through the API server.
//!
//! Neighbouring releases run together during an upgrade. So everything here is read leniently, one object at a time:
//! a field or a value that a later release has added must not fail a reader.

pub mod dra;
pub mod gpu_node;
pub mod installation;
pub mod keys;
pub mod nvidia_labels;
pub mod policy_record;
pub mod pool;
pub mod settings;
pub mod usage;

/// Who writes, in the API server's records.
pub const FIELD_MANAGER: &str = "gpuslot";
/// Where a GPU container finds `gpuslot-run`.
pub const RUN_PATH: &str = "/opt/gpuslot/gpuslot-run";
