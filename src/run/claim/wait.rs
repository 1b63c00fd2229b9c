//! When a waiting claim looks again, speaks, and gives up.

use std::time::{Duration, Instant};

use crate::message;

/// The kernel can wait for one lock, but not for the first of several.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// Those ahead may all be killed at once.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A wait that is over sooner is not worth a message.
const QUIET_TIME: Duration = Duration::from_millis(100);
/// Each later message comes after twice the time, so that a long wait in a busy queue does not fill a log.
const SECOND_MESSAGE_TIME: Duration = Duration::from_secs(5);

pub struct Wait {
    began: Instant,
    timeout: Duration,
    /// Since `began`.
    next_message_time: Duration,
    last_message: String,
}

impl Wait {
    pub fn new(timeout: Option<Duration>) -> Self {
        let timeout = timeout.unwrap_or(Duration::MAX);
        Self { began: Instant::now(), timeout, next_message_time: QUIET_TIME, last_message: String::new() }
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    /// The further back a claim is in line, the less often it looks.
    pub fn pause(&self, places_back: u32, at_most: Duration) {
        let pause = POLL_PERIOD * places_back.saturating_mul(2).max(1);
        std::thread::sleep(pause.min(MAX_PAUSE).min(at_most).min(self.time_left()));
    }

    pub fn is_time_to_speak(&self) -> bool {
        self.began.elapsed() >= self.next_message_time
    }

    /// Prints it, unless that is what it said last.
    pub fn say(&mut self, message: String) {
        self.next_message_time = SECOND_MESSAGE_TIME.max(self.began.elapsed() * 2);
        if message != self.last_message {
            message::say(&message);
            self.last_message = message;
        }
    }
}
