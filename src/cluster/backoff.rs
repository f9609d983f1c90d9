//! Growing delays between attempts at something that keeps failing.

use std::time::{Duration, Instant};

const RESET_AFTER_SECONDS: u64 = 30;
const MAX_DOUBLINGS: u32 = 6;

/// An exponential backoff with jitter that resets only after a time with no failure.
///
/// A list can succeed and its watch fail each time, so a backoff that any success resets would never grow.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    last_failure: Option<Instant>,
}

impl Backoff {
    /// Records a failure, and returns how long to wait.
    pub fn next(&mut self) -> Duration {
        let previous = self.last_failure.replace(Instant::now());
        if previous.is_some_and(|time| time.elapsed().as_secs() > RESET_AFTER_SECONDS) {
            self.failures = 0;
        }
        self.failures = (self.failures + 1).min(MAX_DOUBLINGS);
        Duration::from_millis(fastrand::u64(50..100) << self.failures)
    }
}
