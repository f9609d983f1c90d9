//! Finds jobs that have our admission gate while their Workload does not.
//!
//! With its `AdmissionGatedBy` feature off, Kueue makes the Workload without the job's gate. Once the
//! feature is on, Kueue tries to copy the gate, its own webhook refuses that, and it stops
//! reconciling the job. The job can then neither start, stop nor finish, so the gate must come off.
//!
//! Only the job shows whether it has a gate, so the job of every ungated GPU Workload is read once.

use super::timers::Timers;
use crate::model::duration::Seconds;
use crate::model::time::Time;

/// A new leader has every job to read, so the reads are spread out.
const MAX_READS_PER_SECOND: usize = 20;
/// Most jobs are read for a decision within this time, which makes a separate read unnecessary.
const FIRST_DELAY: Seconds = Seconds(2);
const RETRY_DELAY: Seconds = Seconds(30);

/// The Workloads, by `namespace/name`, whose job has yet to be read for a stray gate.
#[derive(Default)]
pub struct StrayGates(Timers<MAX_READS_PER_SECOND>);

impl StrayGates {
    /// Notes a Workload that has been seen without the gate.
    pub fn suspect(&mut self, key: &str, now: Time) {
        self.0.set(key, now.plus(FIRST_DELAY));
    }

    /// Notes that the Workload's job is known to have the gate, and puts it first.
    pub fn confirm(&mut self, key: &str) {
        self.0.set(key, Time::default());
    }

    /// Notes that reading or patching the job failed.
    pub fn retry(&mut self, key: &str, now: Time) {
        self.0.set(key, now.plus(RETRY_DELAY));
    }

    /// Notes that the Workload's job need not be read.
    pub fn clear(&mut self, key: &str) {
        self.0.clear(key);
    }

    /// Removes and returns the Workloads whose jobs are to be read now.
    pub fn take_due(&mut self, now: Time) -> Vec<String> {
        self.0.take_due(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_are_spread_out_and_a_known_gate_goes_first() {
        let mut gates = StrayGates::default();
        for index in 0..30 {
            gates.suspect(&format!("ml/{index:02}"), Time(100));
        }
        gates.clear("ml/00");
        gates.confirm("ml/29");
        assert_eq!(gates.take_due(Time(101)), ["ml/29"]);
        let counts = [102, 102, 103, 104].map(|now| gates.take_due(Time(now)).len());
        assert_eq!(counts, [20, 0, 8, 0]);

        gates.retry("ml/07", Time(104));
        assert!(gates.take_due(Time(133)).is_empty());
        assert_eq!(gates.take_due(Time(134)), ["ml/07"]);
    }
}
