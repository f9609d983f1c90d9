//! The life of a simulated container. It does no I/O, and its caller gives it the time.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::samples::Program;

/// The time from a pod's binding to the start of its container.
const START_DELAY: SignedDuration = SignedDuration::from_millis(500);
/// The kubelet waits at least this many seconds between SIGTERM and SIGKILL.
const MIN_GRACE_PERIOD: u64 = 2;

#[derive(Clone, Copy)]
pub struct Exit {
    pub at: Timestamp,
    pub code: u8,
}

pub struct Container {
    program: Program,
    /// When the current run starts, which may lie ahead.
    start: Timestamp,
    /// The end that SIGTERM has set.
    stop: Option<Exit>,
    pub restarts: u32,
    /// The state in which the run before this one ended.
    pub last_state: Value,
}

impl Container {
    pub fn new(program: Program, now: Timestamp) -> Self {
        Self { program, start: now + START_DELAY, stop: None, restarts: 0, last_state: json!({}) }
    }

    /// Sends SIGTERM, and SIGKILL after the grace period. Only the first call counts, because a real
    /// kubelet that is already waiting does not act on a shorter grace period.
    pub fn terminate(&mut self, now: Timestamp, grace_period: u64) {
        self.stop.get_or_insert(if self.program.ignores_sigterm && self.start <= now {
            Exit { at: now + seconds(grace_period.max(MIN_GRACE_PERIOD)), code: 137 }
        } else {
            Exit { at: now.max(self.start), code: 143 }
        });
    }

    pub fn is_terminating(&self) -> bool {
        self.stop.is_some()
    }

    /// How the current run ended, if it has.
    pub fn exit(&self, now: Timestamp) -> Option<Exit> {
        let own = self.program.seconds.map(|length| self.start + seconds(length));
        let own = own.map(|at| Exit { at, code: self.program.exit_code });
        own.into_iter().chain(self.stop).filter(|exit| exit.at <= now).min_by_key(|exit| exit.at)
    }

    /// Starts the next run: the first time at once, and then after 10 s, 20 s, and so on up to 5 min.
    pub fn restart(&mut self, now: Timestamp) {
        let back_off = if self.restarts == 0 { 0 } else { 300.min(5 << self.restarts.min(6)) };
        self.last_state = self.state(now);
        self.start = now + START_DELAY + seconds(back_off);
        self.restarts += 1;
    }

    /// The `state` of its entry in `containerStatuses`.
    pub fn state(&self, now: Timestamp) -> Value {
        let started = format!("{:.0}", self.start);
        match self.exit(now) {
            Some(Exit { at, code }) => {
                let reason = if code == 0 { "Completed" } else { "Error" };
                let finished = format!("{at:.0}");
                json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": finished}})
            }
            None if self.start <= now => json!({"running": {"startedAt": started}}),
            None if self.restarts == 0 => json!({"waiting": {"reason": "ContainerCreating"}}),
            None => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
        }
    }
}

fn seconds(count: u64) -> SignedDuration {
    SignedDuration::from_secs(count.min(u32::MAX.into()) as i64)
}
