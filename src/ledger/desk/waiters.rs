//! Who waits for which limit, in order.
//!
//! When a limit gains room, only its first waiter is looked at, and then the next only if that one
//! has stopped waiting for it. So a decision costs the same however many Workloads are held.

use std::collections::{BTreeSet, HashMap};

use super::item::Rank;
use crate::policy::caps::CapId;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    Cap(CapId),
    Budget(String),
}

/// What one held Workload waits for.
#[derive(Default, PartialEq)]
pub struct Wait {
    /// The limits on which it keeps its place, and so keeps later work waiting.
    pub limits: Vec<Limit>,
    /// The budgets that hold it, those that it may never fit included.
    pub budgets: Vec<String>,
}

#[derive(Default)]
pub struct Waiters {
    waits: HashMap<Rank, Wait>,
    lines: HashMap<Limit, BTreeSet<Rank>>,
    by_budget: HashMap<String, u32>,
    /// Whether a count in `by_budget` has moved since this was last reset.
    pub has_changed: bool,
}

impl Waiters {
    /// Replaces what it waited for. Returns those who have thereby become first for a limit.
    pub fn set(&mut self, rank: &Rank, wait: Wait) -> Vec<Rank> {
        let before = self.waits.remove(rank).unwrap_or_default();
        let mut woken = Vec::new();
        for limit in before.limits.iter().filter(|limit| !wait.limits.contains(limit)) {
            let Some(line) = self.lines.get_mut(limit) else { continue };
            line.remove(rank);
            match line.first() {
                Some(next) => woken.extend((next > rank).then(|| next.clone())),
                None => drop(self.lines.remove(limit)),
            }
        }
        for limit in wait.limits.iter().filter(|limit| !before.limits.contains(limit)) {
            self.lines.entry(limit.clone()).or_default().insert(rank.clone());
        }
        if before.budgets != wait.budgets {
            self.has_changed = true;
            before
                .budgets
                .into_iter()
                .for_each(|budget| *self.by_budget.entry(budget).or_insert(1) -= 1);
            wait.budgets
                .iter()
                .for_each(|budget| *self.by_budget.entry(budget.clone()).or_default() += 1);
        }
        if wait != Wait::default() {
            self.waits.insert(rank.clone(), wait);
        }
        woken
    }

    pub fn first(&self, limit: &Limit) -> Option<&Rank> {
        self.lines.get(limit)?.first()
    }

    pub fn firsts(&self) -> impl Iterator<Item = &Rank> {
        self.lines.values().filter_map(BTreeSet::first)
    }

    pub fn all(&self) -> impl Iterator<Item = &Rank> {
        self.waits.keys()
    }

    /// Whether work ahead of this rank waits for the limit.
    pub fn blocks(&self, limit: &Limit, rank: &Rank) -> bool {
        self.first(limit).is_some_and(|first| first < rank)
    }

    pub fn held_by(&self, budget: &str) -> u32 {
        self.by_budget.get(budget).copied().unwrap_or(0)
    }
}
