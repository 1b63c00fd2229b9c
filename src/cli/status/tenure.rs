//! For how long a GPU has been held and idle.

use jiff::Timestamp;

use super::report::{Report, Row};
use crate::text::duration;

/// A shorter pause is a task between two batches.
const MIN_IDLE_SECONDS: u64 = 60;

/// As in `held 3d2h, idle 2d23h`. `None` if neither is known.
pub fn in_words(row: &Row, now: Option<Timestamp>) -> Option<String> {
    let starts = row.gpu.holders.iter().filter_map(|holder| holder.since.as_ref()?.parse::<Timestamp>().ok());
    let held = starts.min().map(|since| match now {
        Some(now) => format!("held {}", duration(now.duration_since(since).as_secs_f64())),
        None => format!("held since {since}"),
    });
    let idle = row.live.as_ref().and_then(|usage| usage.idle_seconds);
    let idle = idle.filter(|seconds| *seconds >= MIN_IDLE_SECONDS && !row.gpu.holders.is_empty());
    let idle = idle.map(|seconds| format!("idle {}", duration(seconds as f64)));
    let parts = Vec::from_iter(held.into_iter().chain(idle));
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Leaves only whether each GPU is idle.
pub fn stop_idle_clocks(report: &mut Report) {
    for seconds in report.gpus.iter_mut().filter_map(|row| row.live.as_mut()?.idle_seconds.as_mut()) {
        *seconds = if *seconds >= MIN_IDLE_SECONDS { MIN_IDLE_SECONDS } else { 0 };
    }
}
