//! The order in which caps and budgets let work through.

use std::cmp::Reverse;

use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;

/// A Workload's place in every queue of the reconciler. The smallest key goes first: the highest
/// priority, and then the oldest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueKey {
    priority: Reverse<i64>,
    created: Time,
    /// Creation times are whole seconds, so the order of arrival breaks a tie.
    arrival: u64,
    /// The Workload's `namespace/name`.
    pub name: String,
}

impl QueueKey {
    pub fn of(workload: &KueueWorkload, arrival: u64) -> Self {
        Self {
            priority: Reverse(workload.priority),
            created: workload.created,
            arrival,
            name: workload.key(),
        }
    }
}
