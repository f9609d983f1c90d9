//! Finds jobs that have our admission gate while their Workload does not.
//!
//! With its `AdmissionGatedBy` feature off, Kueue makes the Workload without the job's gate. Once the
//! feature is on, Kueue tries to copy the gate, its own webhook refuses that, and it stops
//! reconciling the job. The job can then neither start, stop nor finish, so the gate must come off.
//!
//! Only the job shows whether it has a gate, so the job of every ungated GPU Workload is read once.

use std::collections::{BTreeSet, HashMap};

use crate::model::duration::Seconds;
use crate::model::time::Time;

/// A new leader has every job to read, so the reads are spread out.
const MAX_READS_PER_SECOND: usize = 20;
/// Most jobs are read for a decision within this time, which makes a separate read unnecessary.
const FIRST_DELAY: Seconds = Seconds(2);
const RETRY_DELAY: Seconds = Seconds(30);

/// The Workloads, by `namespace/name`, whose job has yet to be read for a stray gate.
#[derive(Default)]
pub struct StrayGates {
    by_time: BTreeSet<(Time, String)>,
    due_at: HashMap<String, Time>,
    /// The second in which the last reads were handed out, and how many there were.
    handed_out: (Time, usize),
}

impl StrayGates {
    /// Notes a Workload that has been seen without the gate.
    pub fn suspect(&mut self, key: &str, now: Time) {
        self.schedule(key, now.plus(FIRST_DELAY));
    }

    /// Notes that the Workload's job is known to have the gate, and puts it first.
    pub fn confirm(&mut self, key: &str) {
        self.schedule(key, Time::default());
    }

    /// Notes that reading or patching the job failed.
    pub fn retry(&mut self, key: &str, now: Time) {
        self.schedule(key, now.plus(RETRY_DELAY));
    }

    /// Notes that the Workload's job need not be read.
    pub fn clear(&mut self, key: &str) {
        if let Some((key, time)) = self.due_at.remove_entry(key) {
            self.by_time.remove(&(time, key));
        }
    }

    /// Removes and returns the Workloads whose jobs are to be read now.
    pub fn take_due(&mut self, now: Time) -> Vec<String> {
        let (second, count) = self.handed_out;
        let earlier = if second == now { count } else { 0 };
        let due = self.by_time.iter().take_while(|(time, _)| *time <= now);
        let keys: Vec<String> =
            due.take(MAX_READS_PER_SECOND - earlier).map(|(_, key)| key.clone()).collect();
        for key in &keys {
            self.clear(key);
        }
        self.handed_out = (now, earlier + keys.len());
        keys
    }

    fn schedule(&mut self, key: &str, time: Time) {
        self.clear(key);
        self.due_at.insert(key.to_owned(), time);
        self.by_time.insert((time, key.to_owned()));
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
