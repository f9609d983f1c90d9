//! Which held Workload waits for which limit, in order.
//!
//! When a limit gains room, only the first Workload that waits for it is looked at. The next is
//! looked at only once that one has stopped waiting. So a decision costs the same however many
//! Workloads are held.

use std::collections::{BTreeSet, HashMap};

use super::queue_key::QueueKey;
use crate::limits::fit::Fit;
use crate::limits::limit::LimitId;

/// What one held Workload waits for. The default is a Workload that waits for nothing.
#[derive(Default, PartialEq)]
pub struct Wait {
    /// The limits on which it keeps its place. Later work waits behind it on these, so that small
    /// jobs cannot starve a large one.
    pub keeps_place_on: Vec<LimitId>,
    /// The names of the budgets that hold it, including those that it may never fit.
    pub held_by_budgets: Vec<String>,
}

impl Wait {
    /// Returns the wait of a Workload that is held by the limits which it does not fit.
    pub fn for_limits(fit: &Fit) -> Self {
        // Work that may never fit keeps no place, or it could stop everything behind it for ever.
        if !fit.misfits().all(|(_, status)| status.is_waiting_for_turn()) {
            return Self::without_place(fit);
        }
        let keeps_place_on = fit.misfits().map(|(limit, _)| limit).collect();
        Self { keeps_place_on, ..Self::without_place(fit) }
    }

    /// Returns the wait of a Workload that would still be held if the limits had room.
    pub fn without_place(fit: &Fit) -> Self {
        let budgets = fit.misfits().filter_map(|(limit, _)| match limit {
            LimitId::Budget(name) => Some(name),
            LimitId::Cap(_) => None,
        });
        Self { keeps_place_on: Vec::new(), held_by_budgets: budgets.collect() }
    }
}

#[derive(Default)]
pub struct WaitQueue {
    waits: HashMap<QueueKey, Wait>,
    by_limit: HashMap<LimitId, BTreeSet<QueueKey>>,
    held_by_budget: HashMap<String, u32>,
    have_counts_changed: bool,
}

impl WaitQueue {
    /// Replaces what the Workload waits for. Returns the Workloads that are now first for a limit
    /// because it has left.
    pub fn set(&mut self, key: &QueueKey, wait: Wait) -> Vec<QueueKey> {
        let before = self.waits.remove(key).unwrap_or_default();
        let mut now_first = Vec::new();
        for limit in
            before.keeps_place_on.iter().filter(|limit| !wait.keeps_place_on.contains(limit))
        {
            let Some(queue) = self.by_limit.get_mut(limit) else { continue };
            queue.remove(key);
            match queue.first() {
                Some(first) if first > key => now_first.push(first.clone()),
                Some(_) => {}
                None => {
                    self.by_limit.remove(limit);
                }
            }
        }
        for limit in
            wait.keeps_place_on.iter().filter(|limit| !before.keeps_place_on.contains(limit))
        {
            self.by_limit.entry(limit.clone()).or_default().insert(key.clone());
        }
        if before.held_by_budgets != wait.held_by_budgets {
            self.have_counts_changed = true;
            for budget in before.held_by_budgets {
                self.held_by_budget.entry(budget).and_modify(|count| *count -= 1);
            }
            for budget in &wait.held_by_budgets {
                *self.held_by_budget.entry(budget.clone()).or_default() += 1;
            }
        }
        if wait != Wait::default() {
            self.waits.insert(key.clone(), wait);
        }
        now_first
    }

    pub fn first_for(&self, limit: &LimitId) -> Option<&QueueKey> {
        self.by_limit.get(limit)?.first()
    }

    pub fn first_for_each_limit(&self) -> impl Iterator<Item = &QueueKey> {
        self.by_limit.values().filter_map(BTreeSet::first)
    }

    pub fn all(&self) -> impl Iterator<Item = &QueueKey> {
        self.waits.keys()
    }

    /// Returns whether a Workload that comes before `key` keeps its place on the limit.
    pub fn has_work_ahead(&self, limit: &LimitId, key: &QueueKey) -> bool {
        self.first_for(limit).is_some_and(|first| first < key)
    }

    pub fn held_by(&self, budget: &str) -> u32 {
        self.held_by_budget.get(budget).copied().unwrap_or(0)
    }

    /// Returns whether any count of [`Self::held_by`] has changed since this was last called.
    pub fn take_counts_changed(&mut self) -> bool {
        std::mem::take(&mut self.have_counts_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kueue::KueueWorkload;

    #[test]
    fn only_the_first_to_leave_a_limit_wakes_the_next() {
        let key = |priority, arrival| {
            QueueKey::of(&KueueWorkload { priority, ..Default::default() }, arrival)
        };
        let (urgent, old, new) = (key(9, 3), key(0, 1), key(0, 2));
        let limit = LimitId::Budget("b".to_owned());
        let mut queue = WaitQueue::default();
        for key in [&old, &new, &urgent] {
            queue.set(
                key,
                Wait { keeps_place_on: vec![limit.clone()], held_by_budgets: vec!["b".to_owned()] },
            );
        }
        let is_behind = [&urgent, &old, &new].map(|key| queue.has_work_ahead(&limit, key));
        assert_eq!((is_behind, queue.held_by("b")), ([false, true, true], 3));

        assert_eq!(queue.set(&old, Wait::default()), []);
        assert_eq!(queue.set(&urgent, Wait::default()), [new]);
        assert_eq!(queue.held_by("b"), 1);
    }
}
