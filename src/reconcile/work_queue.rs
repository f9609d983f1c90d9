//! The Workloads that are due, which the next pass looks at, and what puts a held Workload back among them.

use std::collections::BTreeSet;

use super::queue_key::QueueKey;
use super::wait_queue::{Wait, WaitQueue};
use crate::limits::limit::LimitId;
use crate::model::duration::Seconds;
use crate::model::time::{Interval, Time};

/// How often the first Workload that waits for each limit is looked at with no other cause. Time
/// alone can make room, as when a grant starts to count or a reservation moves on.
const RECHECK_INTERVAL: Seconds = Seconds(10);

/// Most Workloads are in neither queue, because they need nothing until they change. One that is held
/// is in the wait queue, and also among the due ones while something may have changed for it.
#[derive(Default)]
pub struct WorkQueue {
    due: BTreeSet<QueueKey>,
    pub waiting: WaitQueue,
    rechecks: Interval,
    /// The limits in which the last pass set room aside. That room may be free again by the next.
    provisionally_used: Vec<LimitId>,
}

impl WorkQueue {
    /// Makes the Workload due. Returns whether it was not due before.
    pub fn mark_due(&mut self, key: QueueKey) -> bool {
        self.due.insert(key)
    }

    pub fn mark_all_due(&mut self, keys: impl IntoIterator<Item = QueueKey>) {
        self.due.extend(keys);
    }

    pub fn due(&self) -> impl Iterator<Item = &QueueKey> {
        self.due.iter()
    }

    pub fn pop_due(&mut self) -> Option<QueueKey> {
        self.due.pop_first()
    }

    /// Leaves a held Workload in the wait queue alone, until one of its limits wakes it.
    pub fn park(&mut self, key: &QueueKey) {
        self.due.remove(key);
    }

    /// Takes the Workload out of both queues, and wakes those that waited right behind it.
    pub fn remove(&mut self, key: &QueueKey) {
        self.due.remove(key);
        self.due.extend(self.waiting.set(key, Wait::default()));
    }

    /// Wakes the first Workload that waits for each of these limits.
    pub fn wake_first_for(&mut self, limits: &[LimitId]) {
        self.due.extend(limits.iter().filter_map(|limit| self.waiting.first_for(limit)).cloned());
    }

    pub fn wake_all_waiting(&mut self) {
        self.due.extend(self.waiting.all().cloned());
    }

    /// Notes that a pass has set room aside in these limits.
    pub fn note_provisional_use(&mut self, limits: impl IntoIterator<Item = LimitId>) {
        self.provisionally_used.extend(limits);
    }

    /// Wakes the Workloads for which the passing of time may have made room.
    pub fn wake_by_time(&mut self, now: Time) {
        if self.rechecks.is_due(RECHECK_INTERVAL, now) {
            self.due.extend(self.waiting.first_for_each_limit().cloned());
        }
        let limits = std::mem::take(&mut self.provisionally_used);
        self.wake_first_for(&limits);
    }
}
