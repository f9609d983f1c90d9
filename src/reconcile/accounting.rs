//! The ledger and the limits, which must see the same events.

use super::plan::{JournalRecord, Plan};
use super::work_queue::WorkQueue;
use crate::ledger::event::LedgerEvent;
use crate::ledger::meter;
use crate::ledger::state::LedgerState;
use crate::limits::Limits;
use crate::model::catalogue::Catalogue;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;

pub struct Accounting {
    pub ledger: LedgerState,
    pub limits: Limits,
}

impl Accounting {
    /// Applies the events to the ledger and the limits, and adds them to the plan. Wakes the work
    /// that waits for any room which they free.
    pub fn record(
        &mut self,
        events: impl IntoIterator<Item = LedgerEvent>,
        plan: &mut Plan,
        queue: &mut WorkQueue,
        now: Time,
    ) {
        for event in events {
            let before = event.uid().and_then(|uid| self.ledger.run(uid)).cloned();
            let usage = self.ledger.apply(&event);
            let after = event.uid().and_then(|uid| self.ledger.run(uid));
            queue.wake_first_for(&self.limits.update_run(before.as_ref(), after, now));
            if let Some(usage) = usage {
                self.limits.charge(&usage);
                plan.usage.push(usage);
            }
            plan.records.push(JournalRecord::Event(event));
        }
    }

    /// Returns the events that bring the Workload's run up to date, if it has an open one.
    pub fn meter(
        &self,
        workload: &KueueWorkload,
        catalogue: &Catalogue,
        now: Time,
    ) -> Vec<LedgerEvent> {
        match self.ledger.run(&workload.uid) {
            Some(run) => meter::read(run, workload, catalogue, now),
            None => Vec::new(),
        }
    }
}
