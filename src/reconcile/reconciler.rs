//! The reconciler: it takes in what the watches report, and gives out a plan.

use std::collections::HashSet;
use std::sync::Arc;

use super::accounting::Accounting;
use super::checks::CheckedQueues;
use super::pass::Pass;
use super::plan::{OwnerRead, Plan};
use super::stray_gates::StrayGates;
use super::tracked::TrackedWorkload;
use super::work_queue::WorkQueue;
use super::workloads::Workloads;
use super::write::WorkloadWrite;
use crate::ledger::event::LedgerEvent;
use crate::ledger::meter::{self, Deletion};
use crate::ledger::run::UsageRecord;
use crate::ledger::state::LedgerState;
use crate::limits::Limits;
use crate::limits::budget::all::Refresh;
use crate::model::balance::Balance;
use crate::model::kueue::{KueueWorkload, has_our_gate};
use crate::model::pod::PodSet;
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::snapshot::Snapshot;

/// The leader's state for one term.
pub struct Reconciler {
    snapshot: Arc<Snapshot>,
    accounting: Accounting,
    workloads: Workloads,
    queue: WorkQueue,
    checked_queues: CheckedQueues,
    stray_gates: StrayGates,
    /// Whether the first list of Workloads is complete. Nothing is decided on part of a list.
    has_listed: bool,
    /// What has come up since the last plan was given out.
    plan: Plan,
}

impl Reconciler {
    /// `ledger` is the state that the journal holds.
    pub fn new(snapshot: Arc<Snapshot>, ledger: LedgerState) -> Self {
        Self {
            accounting: Accounting { limits: Limits::from_ledger(&snapshot, &ledger), ledger },
            snapshot,
            workloads: Workloads::default(),
            queue: WorkQueue::default(),
            checked_queues: CheckedQueues::default(),
            stray_gates: StrayGates::default(),
            has_listed: false,
            plan: Plan::default(),
        }
    }

    /// Makes one pass, and returns all that has to be done. `new_id` names each decision.
    pub fn plan(&mut self, now: Time, new_id: &mut dyn FnMut() -> String) -> Plan {
        self.queue.wake_by_time(now);
        if self.accounting.limits.have_budgets_changed(now) {
            self.queue.wake_all_waiting();
        }
        let grant_changes = self.accounting.limits.advance(&self.accounting.ledger, now);
        self.record(grant_changes, now);

        self.plan.history_needed_from = self.accounting.limits.history_needed_from();
        if self.is_ready() {
            let overdrawn = self.accounting.limits.overdrawn_runs(&self.accounting.ledger, now);
            if !overdrawn.is_empty() {
                self.mark_due_where(|workload| overdrawn.contains_key(&workload.uid));
            }
            if self.observe_checked_queues() {
                self.mark_due_where(KueueWorkload::is_running);
            }
            let Self { snapshot, accounting, workloads, queue, checked_queues, plan, .. } = self;
            Pass {
                snapshot,
                accounting,
                workloads,
                queue,
                checked_queues,
                plan,
                overdrawn,
                now,
                new_id,
            }
            .run();
        }

        for name in self.stray_gates.take_due(now) {
            if let Some(owner) =
                self.workloads.get(&name).and_then(|tracked| tracked.workload.owner.clone())
            {
                self.plan.stray_gates.push((name, owner));
            }
        }
        std::mem::take(&mut self.plan)
    }

    /// Takes new policies and facts. Every unfinished Workload is evaluated again.
    pub fn set_snapshot(&mut self, snapshot: Arc<Snapshot>) {
        self.accounting.limits.set_snapshot(&snapshot, &self.accounting.ledger);
        self.snapshot = snapshot;
        self.checked_queues = CheckedQueues::default();
        for tracked in self.workloads.iter_mut() {
            tracked.forget_evaluation();
        }
        self.mark_due_where(|workload| workload.finished.is_none());
    }

    /// Takes one version of a Workload. Each version is metered at once, so that a run which starts and
    /// ends between two passes is charged.
    pub fn workload_changed(&mut self, workload: KueueWorkload, now: Time) {
        let name = workload.key();
        if self.workloads.get(&name).is_some_and(|known| known.workload.uid != workload.uid) {
            self.remove(&name, Deletion::Missed, now);
        }
        self.meter(&workload, now);

        let known = self.workloads.get(&name);
        // When we release a Workload, we take the gate off its job ourselves.
        let may_have_gated_job =
            known.is_none_or(|known| known.workload.is_gated() && known.released_at.is_none());
        if workload.is_gated() || workload.finished.is_some() {
            self.stray_gates.clear(&name);
        } else if may_have_gated_job && workload.pod_sets.iter().any(PodSet::is_accelerated) {
            self.stray_gates.suspect(&name, now);
        }

        let old_key = known.map(TrackedWorkload::queue_key);
        let tracked = self.workloads.put(workload, now);
        // No pass runs during the first list, so every Workload would otherwise be in memory at full size.
        if self.accounting.ledger.run(&tracked.workload.uid).is_none() {
            tracked.drop_unused_fields();
        }
        let key = tracked.queue_key();
        if let Some(old_key) = old_key
            && old_key != key
        {
            self.queue.remove(&old_key);
        }
        self.queue.mark_due(key);
    }

    /// Takes the last version of a Workload that has been deleted.
    pub fn workload_deleted(&mut self, workload: &KueueWorkload, now: Time) {
        self.meter(workload, now);
        self.remove(&workload.key(), Deletion::Seen, now);
    }

    /// Takes the `namespace/name` of every Workload, at the end of a list. Any other Workload, and any
    /// run without a Workload, has been deleted unseen.
    pub fn list_ended(&mut self, names: &HashSet<String>, now: Time) {
        let missing: Vec<String> =
            self.workloads.names().filter(|name| !names.contains(*name)).cloned().collect();
        for name in missing {
            self.remove(&name, Deletion::Missed, now);
        }
        let uids: HashSet<&String> =
            self.workloads.iter().map(|tracked| &tracked.workload.uid).collect();
        let orphans = self.accounting.ledger.runs().filter(|run| !uids.contains(&run.uid));
        let events: Vec<LedgerEvent> =
            orphans.flat_map(|run| meter::deleted(run, Deletion::Missed, now)).collect();
        self.record(events, now);
        self.has_listed = true;
    }

    /// Takes the result of one of a plan's `owners_to_read`.
    pub fn owner_was_read(&mut self, name: &str, read: OwnerRead, now: Time) {
        let Some(tracked) = self.workloads.get_mut(name).filter(|tracked| tracked.awaits_owner())
        else {
            return;
        };
        match &read {
            OwnerRead::Found(job) if !has_our_gate(&job.annotations) => {
                self.stray_gates.clear(name)
            }
            OwnerRead::Found(_) if !tracked.workload.is_gated() => self.stray_gates.confirm(name),
            _ => {}
        }
        tracked.owner_was_read(read, now);
    }

    /// Takes the result of one of a plan's `writes`: the version that it made, or None if it failed.
    pub fn write_ended(&mut self, write: &WorkloadWrite, new_version: Option<String>, now: Time) {
        if let Some(tracked) = self.workloads.get_mut(&write.key)
            && tracked.workload.uid == write.uid
        {
            tracked.write_ended(write, new_version, now);
            self.queue.mark_due(tracked.queue_key());
        }
    }

    /// Notes that one of a plan's `stray_gates` could not be checked or taken off.
    pub fn ungating_failed(&mut self, name: &str, now: Time) {
        self.stray_gates.retry(name, now);
    }

    /// Takes one of the ended runs that a plan's `history_needed_from` asks for.
    pub fn load_history(&mut self, record: &UsageRecord) {
        self.accounting.limits.load_history(record);
    }

    pub fn finish_loading_history(&mut self) {
        self.accounting.limits.finish_loading_history();
    }

    /// Returns the balances to publish. There are none until the reconciler is ready to decide.
    pub fn take_balances(&mut self, refresh: Refresh, now: Time) -> Vec<(Arc<Budget>, Balance)> {
        if !self.is_ready() {
            return Vec::new();
        }
        let refresh = if self.queue.waiting.take_counts_changed() { Refresh::All } else { refresh };
        let mut balances =
            self.accounting.limits.take_balances(refresh, &self.accounting.ledger, now);
        for (budget, balance) in &mut balances {
            balance.held = self.queue.waiting.held_by(&budget.name);
        }
        balances
    }

    /// Drops from the ledger what is too old to matter. It is called before a checkpoint.
    pub fn forget_old(&mut self, now: Time) {
        self.accounting.ledger.forget_old(now);
    }

    pub fn ledger(&self) -> &LedgerState {
        &self.accounting.ledger
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn held_count(&self) -> usize {
        self.workloads.held_count()
    }

    fn is_ready(&self) -> bool {
        self.has_listed && self.accounting.limits.history_needed_from().is_none()
    }

    /// Returns whether a due Workload shows that another ClusterQueue has our check.
    fn observe_checked_queues(&mut self) -> bool {
        let mut has_new_queue = false;
        for tracked in self.queue.due().filter_map(|key| self.workloads.get(&key.name)) {
            has_new_queue |= self.checked_queues.observe(&tracked.workload, &self.snapshot.facts);
        }
        has_new_queue
    }

    fn mark_due_where(&mut self, is_wanted: impl Fn(&KueueWorkload) -> bool) {
        let wanted = self.workloads.iter().filter(|tracked| is_wanted(&tracked.workload));
        self.queue.mark_all_due(wanted.map(TrackedWorkload::queue_key));
    }

    fn remove(&mut self, name: &str, deletion: Deletion, now: Time) {
        let Some(tracked) = self.workloads.remove(name) else { return };
        self.queue.remove(&tracked.queue_key());
        self.stray_gates.clear(name);
        if let Some(run) = self.accounting.ledger.run(&tracked.workload.uid) {
            self.record(meter::deleted(run, deletion, now), now);
        }
    }

    fn meter(&mut self, workload: &KueueWorkload, now: Time) {
        self.record(self.accounting.meter(workload, &self.snapshot.settings.catalogue, now), now);
    }

    fn record(&mut self, events: Vec<LedgerEvent>, now: Time) {
        self.accounting.record(events, &mut self.plan, &mut self.queue, now);
    }
}
