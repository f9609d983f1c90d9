//! Which Workload keeps a place on which limit, in order.
//!
//! The places stay from one pass to the next. When something changes on a limit, only the planned
//! Workloads that wait for it are planned again, with the first one past the backfill depth. So a
//! decision costs the same however many Workloads are held.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::planned_start::PlannedStart;
use super::queue_key::QueueKey;
use crate::limits::fit::Fit;
use crate::limits::limit::{FitStatus, LimitId};
use crate::limits::planner::{Place, Start};

/// Of the Workloads that the backfill depth of a limit does not bound, a change on that limit wakes
/// this many. Their timers wake the rest.
const MAX_OTHERS_WOKEN: usize = 100;

/// What one Workload waits for. The default is a Workload that waits for nothing.
#[derive(Default, PartialEq)]
pub struct Wait {
    pub place: Option<Arc<Place>>,
    /// The limits that hold it now.
    pub held_by: Vec<LimitId>,
    pub plan: Option<PlannedStart>,
}

impl Wait {
    /// Returns the wait of a held Workload that keeps nobody waiting.
    pub fn without_place(fit: &Fit) -> Self {
        // Work with no price waits for the price, and must not make its budget look exhausted.
        let misfits = fit.misfits().filter(|(_, status)| *status != FitStatus::Unpriced);
        Self { held_by: misfits.map(|(limit, _)| limit).collect(), ..Self::default() }
    }

    /// Returns whether a change on one of its limits has it planned again.
    pub fn is_planned(&self) -> bool {
        self.place.as_ref().is_some_and(|place| place.start != Start::Unplanned)
    }

    /// Returns the limits on which it is in some queue.
    fn limits(&self) -> Vec<LimitId> {
        self.place.as_ref().map_or_else(|| self.held_by.clone(), |place| place.limits())
    }
}

/// The Workloads on one limit.
#[derive(Default)]
struct LimitQueue {
    /// The planned places, including those of work that waits only for other limits.
    places: BTreeMap<QueueKey, Arc<Place>>,
    /// The part of `places` that waits for this limit. The backfill depth bounds it.
    waiting: BTreeSet<QueueKey>,
    unplanned: BTreeMap<QueueKey, Arc<Place>>,
    without_place: BTreeSet<QueueKey>,
}

impl LimitQueue {
    fn is_empty(&self) -> bool {
        self.places.is_empty() && self.unplanned.is_empty() && self.without_place.is_empty()
    }
}

#[derive(Default)]
pub struct WaitQueue {
    waits: HashMap<QueueKey, Wait>,
    by_limit: HashMap<LimitId, LimitQueue>,
    held_by_budget: HashMap<String, u32>,
    have_counts_changed: bool,
    have_plans_changed: bool,
}

impl WaitQueue {
    /// Replaces what the Workload waits for. Returns the limits on which that concerns later work.
    pub fn set(&mut self, key: &QueueKey, wait: Wait) -> Vec<LimitId> {
        let before = self.waits.remove(key).unwrap_or_default();
        let mut changed = Vec::new();
        if before.place != wait.place || (wait.place.is_none() && before.held_by != wait.held_by) {
            let (left, joined) = (before.limits(), wait.limits());
            for limit in &left {
                self.leave(limit, key);
            }
            for limit in &joined {
                self.join(limit, key, wait.place.as_ref());
            }
            changed = left;
            if wait.place.is_some() {
                changed.extend(joined);
            }
        }
        if budgets(&before).ne(budgets(&wait)) {
            self.have_counts_changed = true;
            for budget in budgets(&before) {
                self.held_by_budget.entry(budget.clone()).and_modify(|count| *count -= 1);
            }
            for budget in budgets(&wait) {
                *self.held_by_budget.entry(budget.clone()).or_default() += 1;
            }
        }
        self.have_plans_changed |=
            !PlannedStart::are_alike(before.plan.as_ref(), wait.plan.as_ref());
        if wait != Wait::default() {
            self.waits.insert(key.clone(), wait);
        }
        changed
    }

    fn join(&mut self, limit: &LimitId, key: &QueueKey, place: Option<&Arc<Place>>) {
        let queue = self.by_limit.entry(limit.clone()).or_default();
        let Some(place) = place else {
            queue.without_place.insert(key.clone());
            return;
        };
        if place.start == Start::Unplanned {
            queue.unplanned.insert(key.clone(), Arc::clone(place));
            return;
        }
        queue.places.insert(key.clone(), Arc::clone(place));
        if place.waits_for.contains(limit) {
            queue.waiting.insert(key.clone());
        }
    }

    fn leave(&mut self, limit: &LimitId, key: &QueueKey) {
        let Some(queue) = self.by_limit.get_mut(limit) else { return };
        queue.places.remove(key);
        queue.waiting.remove(key);
        queue.unplanned.remove(key);
        queue.without_place.remove(key);
        if queue.is_empty() {
            self.by_limit.remove(limit);
        }
    }

    /// Returns the places on the limit from the Workload `from` up to, but without, the Workload `to`.
    /// Of those past the backfill depth, only the very first matters.
    pub fn places_between<'a>(
        &'a self,
        limit: &LimitId,
        from: Option<&'a QueueKey>,
        to: &'a QueueKey,
    ) -> impl Iterator<Item = &'a Arc<Place>> {
        let range = (from.map_or(Bound::Unbounded, Bound::Included), Bound::Excluded(to));
        self.by_limit.get(limit).into_iter().flat_map(move |queue| {
            let unplanned = queue.unplanned.first_key_value();
            let unplanned = unplanned.filter(|(key, _)| from <= Some(*key) && *key < to);
            queue.places.range::<QueueKey, _>(range).chain(unplanned).map(|(_, place)| place)
        })
    }

    /// Returns the Workloads within the backfill depth that a change on the limit concerns. A change
    /// that one Workload makes concerns only those `after` it. It may also take room that is planned
    /// for work which so far waits only for other limits.
    pub fn concerned_by<'a>(
        &'a self,
        limit: &LimitId,
        after: Option<&'a QueueKey>,
    ) -> impl Iterator<Item = &'a QueueKey> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.by_limit.get(limit).into_iter().flat_map(move |queue| {
            let without_place = queue.without_place.range::<QueueKey, _>(range);
            let placed =
                after.into_iter().flat_map(move |_| queue.places.range::<QueueKey, _>(range));
            let waiting = queue.waiting.range::<QueueKey, _>(range);
            waiting
                .chain(without_place.take(MAX_OTHERS_WOKEN))
                .chain(placed.map(|(key, _)| key).take(MAX_OTHERS_WOKEN))
        })
    }

    /// Returns the first Workload past the backfill depth, if it comes `after` that one.
    pub fn first_unplanned(&self, limit: &LimitId, after: Option<&QueueKey>) -> Option<&QueueKey> {
        self.by_limit.get(limit)?.unplanned.keys().next().filter(|first| after < Some(first))
    }

    pub fn first_for_each_limit(&self) -> impl Iterator<Item = &QueueKey> {
        let firsts = self.by_limit.values();
        firsts.flat_map(|queue| {
            queue.waiting.first().into_iter().chain(queue.unplanned.keys().next())
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &QueueKey> {
        self.waits.keys()
    }

    /// Returns the Workloads that keep a place on the limit or are held by it, in order.
    pub fn on_limit(&self, limit: &LimitId) -> Vec<(&QueueKey, &Wait)> {
        let is_on_limit =
            |wait: &Wait| wait.held_by.contains(limit) || wait.limits().contains(limit);
        let mut found: Vec<_> = self.waits.iter().filter(|(_, wait)| is_on_limit(wait)).collect();
        found.sort_by_key(|(key, _)| *key);
        found
    }

    pub fn held_by(&self, budget: &str) -> u32 {
        self.held_by_budget.get(budget).copied().unwrap_or(0)
    }

    /// Returns whether any count of [`Self::held_by`] has changed since this was last called.
    pub fn take_counts_changed(&mut self) -> bool {
        std::mem::take(&mut self.have_counts_changed)
    }

    /// Returns whether any of [`Self::plans`] has changed since this was last called.
    pub fn take_plans_changed(&mut self) -> bool {
        std::mem::take(&mut self.have_plans_changed)
    }

    pub fn plans(&self) -> impl Iterator<Item = (&QueueKey, &PlannedStart)> {
        self.waits.iter().filter_map(|(key, wait)| Some((key, wait.plan.as_ref()?)))
    }
}

fn budgets(wait: &Wait) -> impl Iterator<Item = &String> {
    wait.held_by.iter().filter_map(|limit| match limit {
        LimitId::Budget(name) => Some(name),
        LimitId::Cap(_) => None,
    })
}
