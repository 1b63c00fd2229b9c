//! How a node keeps tasks to their shares, in the words that `status` and `doctor` have in common.

use crate::api::gpu_node::{GpuNodeStatus, Phase, ShareLimit};

/// `None` also where the plugin does not serve, since it then neither caps nor watches.
pub fn in_force(report: &GpuNodeStatus) -> Option<&ShareLimit> {
    report.share_limit.as_ref().filter(|_| report.phase == Phase::Serving)
}

pub fn in_words(limit: &ShareLimit) -> &'static str {
    match (limit.capped, limit.evicts) {
        (true, false) => "the driver caps each share's memory",
        (true, true) => "the driver caps each share's memory, and the plugin evicts a pod that takes more all the same",
        (false, false) => "shares are watched and not capped: a pod that takes more memory is marked, and runs on",
        (false, true) => "shares are watched and not capped: a pod that takes more memory is evicted",
    }
}
