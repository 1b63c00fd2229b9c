//! Waiting for a condition, rather than for a time.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Generous, since it is only ever used up by a failing test, and CI shares two cores.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Looks until what it sees satisfies `is_right`, and returns that.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, is_right: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = look();
        if is_right(&seen) {
            return seen;
        }
        assert!(began.elapsed() < WAIT_TIMEOUT, "gave up waiting for {what}; last saw {seen:#?}");
        std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(500)));
    }
}

#[track_caller]
pub fn until_eq<T: Debug + PartialEq<U>, U: Debug>(look: impl FnMut() -> T, expected: U) {
    until(&format!("{expected:?}"), look, |seen| *seen == expected);
}

#[track_caller]
pub fn until_contains(look: impl FnMut() -> String, expected: &str) -> String {
    until(&format!("{expected:?}"), look, |seen| seen.contains(expected))
}
