//! One timer for each Workload, of which only so many fire in a second.

use std::collections::{BTreeSet, HashMap};

use crate::model::time::Time;

/// The timers, by the Workload's `namespace/name`.
#[derive(Default)]
pub struct Timers<const PER_SECOND: usize> {
    by_time: BTreeSet<(Time, String)>,
    due_at: HashMap<String, Time>,
    /// The second in which the last timers fired, and how many did.
    fired: (Time, usize),
}

impl<const PER_SECOND: usize> Timers<PER_SECOND> {
    pub fn set(&mut self, key: &str, time: Time) {
        if self.due_at.get(key) != Some(&time) {
            self.clear(key);
            self.due_at.insert(key.to_owned(), time);
            self.by_time.insert((time, key.to_owned()));
        }
    }

    /// Sets the timer, unless it is set for that time or sooner.
    pub fn set_at_latest(&mut self, key: &str, time: Time) {
        if self.due_at.get(key).is_none_or(|due| time < *due) {
            self.set(key, time);
        }
    }

    pub fn clear(&mut self, key: &str) {
        if let Some((key, time)) = self.due_at.remove_entry(key) {
            self.by_time.remove(&(time, key));
        }
    }

    /// Removes and returns the keys whose timers fire now.
    pub fn take_due(&mut self, now: Time) -> Vec<String> {
        let (second, count) = self.fired;
        let earlier = if second == now { count } else { 0 };
        let due = self.by_time.iter().take_while(|(time, _)| *time <= now);
        let keys: Vec<String> =
            due.take(PER_SECOND - earlier).map(|(_, key)| key.clone()).collect();
        for key in &keys {
            self.clear(key);
        }
        self.fired = (now, earlier + keys.len());
        keys
    }
}
