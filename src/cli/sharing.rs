//! How a table tells whole GPUs, time-sliced ones and shares apart.

use crate::gpu::Share;

/// As in `h100`, `h100 (shared)` or `h100 (20GB share)`.
pub fn type_cell(type_name: &str, is_shared: bool, share: Option<Share>) -> String {
    match share {
        Some(share) => format!("{type_name} ({share} share)"),
        None if is_shared => format!("{type_name} (shared)"),
        None => type_name.into(),
    }
}
