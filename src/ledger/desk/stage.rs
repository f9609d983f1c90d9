//! Where a Workload stands with us.

use super::item::Item;
use super::{Desk, Step};
use crate::ledger::decision::Outcome;
use crate::ledger::meter;
use crate::ledger::note::Note;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::kueue::{CheckEntry, KueueWorkload};
use crate::model::time::Time;
use crate::policy::route::carries_check;

/// How long work that was let through keeps its room while it waits for Kueue's quota. After that,
/// others get their turn: its queue may be full while theirs is not.
const PROMISE: Seconds = Seconds(60);

#[derive(Debug, PartialEq)]
pub enum Stage {
    /// Nothing to do until it changes.
    Idle,
    /// Nothing to do yet, but time alone can change that.
    Pending,
    /// It is decided, and the object has to be brought in line.
    Due(Box<Step>),
    /// Its pods run, and no run counts them.
    Uncounted,
    /// Its pods run, and a budget says that they must stop.
    Overdrawn,
    /// It has quota, and Kueue waits for our answer.
    Asking,
    /// Gated or held.
    Waiting,
    /// Just let through, and on its way to quota.
    Promised,
}

impl Desk {
    pub(super) fn entries<'a>(
        &'a self,
        workload: &'a KueueWorkload,
    ) -> impl Iterator<Item = &'a CheckEntry> {
        let is_ours = |entry: &&CheckEntry| {
            self.snapshot
                .facts
                .checks
                .get(&entry.name)
                .ok()
                .flatten()
                .is_some_and(|check| check.is_ours)
        };
        workload.checks.iter().filter(is_ours)
    }

    /// All our entries, unless all are as wanted. An apply that left one out would give up its fields.
    pub(super) fn entries_unless(
        &self,
        workload: &KueueWorkload,
        is_right: impl Fn(&CheckEntry) -> bool,
    ) -> Vec<String> {
        let is_stale = !self.entries(workload).all(is_right);
        self.entries(workload).filter(|_| is_stale).map(|entry| entry.name.clone()).collect()
    }

    pub(super) fn entries_not(&self, workload: &KueueWorkload, state: &str) -> Vec<String> {
        self.entries_unless(workload, |entry| entry.state == state)
    }

    pub(super) fn stage(&self, item: &Item, now: Time) -> Stage {
        let workload = &item.workload;
        let run = self.book.run(&workload.uid);
        if workload.finished.is_some() || workload.labels.contains_key(keys::VARIANT_PARENT) {
            return if run.is_some() && meter::is_replaced(workload) {
                Stage::Pending
            } else {
                Stage::Idle
            };
        }
        let asks_us = self.entries(workload).next().is_some();
        let due = |step: Option<Step>| step.map_or(Stage::Idle, |step| Stage::Due(step.into()));
        if let Some(run) = run {
            if self.overdrawn.contains_key(&run.uid) && workload.is_active {
                return Stage::Overdrawn;
            }
            if !workload.is_active {
                return Stage::Idle;
            }
            let note = item.note().filter(|note| note.id == run.decision).cloned();
            if let Some(step) = self.answer(item, note.unwrap_or_else(|| Note::allowing(run))) {
                return Stage::Due(step.into());
            }
            // Kueue stops a Workload that has a time limit of its own.
            return match (run.began, run.run_time) {
                (Some(began), Some(left)) if run.is_bound && workload.time_limit.is_none() => {
                    let run_time = Seconds(run.ran_before.0 + left.0);
                    match now < began.plus(left) {
                        true => Stage::Pending,
                        false => Stage::Due(Step::StopAtRunTime { run_time }.into()),
                    }
                }
                _ => Stage::Idle,
            };
        }
        match &workload.admission {
            Some(admission) if workload.is_running() => {
                match asks_us || self.queue_asks_us(&admission.cluster_queue, workload) {
                    true => Stage::Uncounted,
                    false => Stage::Idle,
                }
            }
            _ if !workload.is_active && workload.is_held() => Stage::Waiting,
            // Kueue puts a Rejected entry back to Pending as it evicts, and the reason would be lost.
            _ if !workload.is_active => {
                match item.stored.as_deref().cloned().filter(|note| note.is(Outcome::Deny)) {
                    Some(_) if !is_settled(item, now) => Stage::Pending,
                    note => due(note.and_then(|note| self.answer(item, note))),
                }
            }
            Some(_) if workload.evicted.is_some() || !asks_us => Stage::Idle,
            Some(_) if self.entries_not(workload, "Rejected").is_empty() => Stage::Idle,
            Some(_) if self.predecessor(workload).is_some() => Stage::Uncounted,
            Some(_) => Stage::Asking,
            None if workload.is_held() || workload.is_gated() => Stage::Waiting,
            // Without quota nothing resets an entry: a Retry would block the queue, and a Ready would
            // let Kueue admit on any flavor without asking.
            None => match self.entries_not(workload, "Pending") {
                checks if !checks.is_empty() => {
                    due(Some(Step::Release { checks, is_held: false, gates: None }))
                }
                _ if item.released.is_some_and(|time| now < time.plus(PROMISE)) => Stage::Promised,
                _ => Stage::Idle,
            },
        }
    }

    /// The step that makes the object show this note, unless it does.
    pub(super) fn answer(&self, item: &Item, note: Note) -> Option<Step> {
        let (state, message) = (note.state(), note.message());
        let checks = self.entries_unless(&item.workload, |entry| {
            entry.state == state && (state != "Retry" || entry.message == message)
        });
        let annotates = match &item.stored {
            Some(stored) => stored.id != note.id,
            None => !self.starts_on(&item.workload, &note),
        };
        (annotates || !checks.is_empty()).then_some(Step::Answer { note, annotates, checks })
    }

    /// Whether this plain ALLOW is all that Kueue waits for. Its note then follows the admission:
    /// written first it would delay the start, and written next it would race Kueue's own write.
    fn starts_on(&self, workload: &KueueWorkload, note: &Note) -> bool {
        note.is(Outcome::Allow)
            && note.decision.figures.is_none()
            && workload.admitted.is_none()
            && self.entries(workload).count() == workload.checks.len()
    }

    /// The running elastic slice that this one takes over from.
    pub(super) fn predecessor(&self, workload: &KueueWorkload) -> Option<&KueueWorkload> {
        let earlier = &self.items.get(workload.annotations.get(keys::REPLACES_SLICE)?)?.workload;
        let runs_on = earlier.admitted.is_some() && earlier.evicted.is_none();
        let was_stopped =
            workload.ran_before.is_some() || self.items.get(&workload.key())?.stored.is_some();
        (runs_on && !was_stopped && earlier.owner == workload.owner).then_some(earlier)
    }

    fn queue_asks_us(&self, name: &str, workload: &KueueWorkload) -> bool {
        let facts = &self.snapshot.facts;
        let Ok(Some(queue)) = facts.cluster_queues.get(name) else {
            return self.asking_queues.contains(name);
        };
        let mut flavors =
            workload.admission.iter().flat_map(|a| &a.assignments).flat_map(|a| a.flavors.values());
        flavors.any(|flavor| carries_check(queue, Some(flavor), facts) == Ok(true))
            || (queue.checks.is_empty() && self.asking_queues.contains(name))
    }
}

/// Whether Kueue has dealt with a deactivation. It resets our entry as it does, so a reason written
/// before then is lost.
pub fn is_settled(item: &Item, now: Time) -> bool {
    item.workload.evicted.is_some()
        || (item.workload.admission.is_none() && now.since(item.changed) > Seconds(2))
}

/// Whether a held Workload that fits, but still shows quota, should keep its room. One with no pods
/// shows it for ever, and resuming it then would have Kueue count that quota twice.
pub fn is_about_to_clear(item: &Item, now: Time) -> bool {
    now.since(item.changed) < PROMISE
}
