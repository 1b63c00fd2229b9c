//! Telling our annotations of a pod apart.

use crate::api::keys::{ACCELERATOR, CLAIM, CONTAINER, FOR_CONTAINER, GUARD, PLACEMENT, RESOLVED, RUN};

/// Whether its value is a `Request`.
pub fn is_request(key: &str) -> bool {
    key == ACCELERATOR || key.starts_with(FOR_CONTAINER)
}

/// The annotations that a user writes, which a Job passes on to its template.
pub fn is_users(key: &str) -> bool {
    is_request(key) || [CONTAINER, GUARD, RUN].contains(&key)
}

/// One that a user or the webhook writes.
pub fn is_known(key: &str) -> bool {
    is_users(key) || [RESOLVED, PLACEMENT, CLAIM].contains(&key)
}

/// It is under our domain, and means nothing.
pub fn is_misspelt(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or_default();
    domain.to_ascii_lowercase().ends_with("gpuslot.io") && !is_known(key)
}
