//! The reconciler: it takes in what the watches report, and gives out a plan.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::accounting::Accounting;
use super::affected::Affected;
use super::checks::CheckedQueues;
use super::config_changes::{ConfigChanges, Moment};
use super::outlook::Outlook;
use super::pass::Pass;
use super::plan::{OwnerRead, Plan};
use super::planned_start::{PlannedStart, PlannedStarts};
use super::stray_gates::StrayGates;
use super::timers::Timers;
use super::tracked::TrackedWorkload;
use super::work_queue::WorkQueue;
use super::workloads::Workloads;
use super::write::WorkloadWrite;
use crate::ledger::adjusting::AdjustmentPlan;
use crate::ledger::event::LedgerEvent;
use crate::ledger::meter::{self, Deletion};
use crate::ledger::run::UsageRecord;
use crate::ledger::state::LedgerState;
use crate::limits::budget::all::Refresh;
use crate::limits::{Limits, MovedCaps};
use crate::metering::meter::{PodEvent, PodMeter};
use crate::model::account::Consumer;
use crate::model::balance::Balance;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::kueue::{KueueWorkload, has_our_gate};
use crate::model::pod::PodSet;
use crate::model::time::Time;
use crate::policy::budget::Budget;
use crate::policy::snapshot::Snapshot;

/// The most plans that are published, so that they fit one ConfigMap.
const MAX_PUBLISHED_PLANS: usize = 1000;

/// Kueue leaves a Workload as it is when its job's labels or estimate are edited. So the job of a held
/// Workload is read again after this time, and only so many are read in a second.
const JOB_REREAD_PERIOD: Seconds = Seconds(15);
const MAX_REREADS_PER_SECOND: usize = 2;

/// The leader's state for one term.
pub struct Reconciler {
    snapshot: Arc<Snapshot>,
    accounting: Accounting,
    workloads: Workloads,
    /// Since when each Workload that cannot be decoded has been so, by `namespace/name`.
    unreadable: HashMap<String, Time>,
    queue: WorkQueue,
    checked_queues: CheckedQueues,
    config_changes: ConfigChanges,
    stray_gates: StrayGates,
    job_rereads: Timers<MAX_REREADS_PER_SECOND>,
    /// The uids of the services that have lost a Workload or a run since the last pass.
    shrunk_services: HashSet<String>,
    /// Whether the first list of Workloads is complete. Nothing is decided on part of a list.
    has_listed: bool,
    /// What has come up since the last plan was given out.
    plan: Plan,
}

impl Reconciler {
    /// `ledger` is the state that the journal holds.
    pub fn new(snapshot: Arc<Snapshot>, ledger: LedgerState) -> Self {
        Self {
            accounting: Accounting::new(&snapshot, ledger),
            snapshot,
            workloads: Workloads::default(),
            unreadable: HashMap::new(),
            queue: WorkQueue::default(),
            checked_queues: CheckedQueues::default(),
            config_changes: ConfigChanges::default(),
            stray_gates: StrayGates::default(),
            job_rereads: Timers::default(),
            shrunk_services: HashSet::new(),
            has_listed: false,
            plan: Plan::default(),
        }
    }

    /// Makes one pass, and returns all that has to be done. `new_id` names each decision.
    pub fn plan(&mut self, now: Time, new_id: &mut dyn FnMut() -> String) -> Plan {
        self.queue.wake_by_time(now);
        self.fire_timers(now);
        self.wake_held_replicas();
        if self.accounting.limits.have_budgets_changed(&self.accounting.ledger, now) {
            self.queue.wake_all_waiting();
        }
        let grant_changes = self.accounting.limits.advance(&self.accounting.ledger, now);
        self.record(grant_changes, now);
        self.accounting.settle_pods(&mut self.plan, &mut self.queue, now);

        self.plan.history_needed_from = self.accounting.limits.history_needed_from();
        if self.is_ready(now) {
            let overdrawn = self.accounting.limits.overdrawn_runs(&self.accounting.ledger, now);
            if !overdrawn.is_empty() {
                self.mark_due_where(|workload| overdrawn.contains_key(&workload.uid));
            }
            if self.observe_checked_queues() {
                self.mark_due_where(KueueWorkload::is_running);
            }
            let Self {
                snapshot,
                accounting,
                workloads,
                queue,
                checked_queues,
                config_changes,
                plan,
                ..
            } = self;
            Pass {
                snapshot,
                accounting,
                workloads,
                queue,
                checked_queues,
                config_changes,
                plan,
                overdrawn,
                now,
                new_id,
            }
            .run();
            self.plan.published =
                self.accounting.take_published(!self.plan.records.is_empty(), now);
        }

        for name in self.stray_gates.take_due(now) {
            if let Some(owner) =
                self.workloads.get(&name).and_then(|tracked| tracked.workload.owner.clone())
            {
                self.plan.stray_gates.push((name, owner));
            }
        }
        self.plan.pod_lookups = self.accounting.pods.take_lookups();
        std::mem::take(&mut self.plan)
    }

    /// Takes new policies and facts. The unfinished Workloads that they affect are evaluated again.
    pub fn set_snapshot(&mut self, snapshot: Arc<Snapshot>, now: Time) {
        let affected = Affected::between(&self.snapshot, &snapshot);
        let Accounting { limits, ledger, .. } = &mut self.accounting;
        let mut moved = MovedCaps::default();
        if affected.may_move_caps {
            let moment = Moment { time: now, arrivals: self.workloads.arrivals() };
            self.config_changes.note(&self.snapshot, &snapshot, moment);
            moved = limits.set_snapshot(&snapshot, ledger);
        } else {
            limits.set_snapshot_with_same_caps(&snapshot);
        }
        self.snapshot = snapshot;
        if affected.is_cluster_wide {
            self.checked_queues = CheckedQueues::default();
        }
        self.queue.wake_for(&moved.limits);
        for tracked in self.workloads.iter_mut().filter(|it| it.workload.finished.is_none()) {
            let has_moved = tracked.team().is_some_and(|team| moved.teams.contains(team));
            if has_moved || affected.includes(&tracked.workload) {
                tracked.forget_evaluation();
                self.queue.mark_due(tracked.queue_key());
            }
        }
    }

    /// Takes one version of a Workload. Each version is metered at once, so that a run which starts and
    /// ends between two passes is charged.
    pub fn workload_changed(&mut self, workload: KueueWorkload, now: Time) {
        let name = workload.key();
        self.unreadable.remove(&name);
        if self.workloads.get(&name).is_some_and(|known| known.workload.uid != workload.uid) {
            self.remove(&name, Deletion::Missed, now);
        }
        self.accounting.link_pods(&workload);
        self.meter(&workload, now);
        // Most Workloads of a cluster have completed, and nothing more is decided about those.
        if workload.has_completed() && self.accounting.ledger.run(&workload.uid).is_none() {
            return self.remove(&name, Deletion::Seen, now);
        }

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
        let strict_flavors =
            super::kueue_queue::flavors_in_strict_queue(&workload, self.limits().snapshot());
        let tracked = self.workloads.put(workload, now);
        tracked.strict_flavors = strict_flavors;
        // No pass runs during the first list, so every Workload would otherwise be in memory at full size.
        if self.accounting.ledger.run(&tracked.workload.uid).is_none() {
            tracked.drop_unused_fields();
        }
        if tracked.could_be_freed_by_edit() {
            self.job_rereads.set_at_latest(&name, now.plus(JOB_REREAD_PERIOD));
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
        self.key_deleted(&workload.key(), now);
    }

    /// Notes that the Workload with this `namespace/name` has been deleted.
    pub fn key_deleted(&mut self, name: &str, now: Time) {
        self.unreadable.remove(name);
        self.remove(name, Deletion::Seen, now);
    }

    /// Notes a version of a Workload that cannot be decoded, and so gets no answer.
    pub fn workload_unreadable(&mut self, name: String, now: Time) {
        self.unreadable.entry(name).or_insert(now);
    }

    /// Stops decisions until the next [`Self::list_ended`].
    pub fn list_began(&mut self) {
        self.has_listed = false;
    }

    /// Takes the last version of a Workload that was deleted while there was no leader. `at` is when
    /// its deletion was asked for, if the Workload says.
    pub fn workload_deleted_earlier(
        &mut self,
        workload: &KueueWorkload,
        at: Option<Time>,
        now: Time,
    ) {
        self.accounting.link_pods(workload);
        self.meter(workload, now);
        let Some(run) = self.accounting.ledger.run(&workload.uid) else { return };
        if let Some(at) = at {
            self.record(meter::deleted(run, Deletion::At(at), now), now);
        } else {
            self.accounting.deleted_in_outage.insert(workload.uid.clone());
        }
    }

    /// Makes decisions wait for a list of pods. The last leader had settled the use by pods up to
    /// `checked_until`.
    pub fn expect_pods(&mut self, checked_until: Option<Time>) {
        self.accounting.pods.expect_pods(checked_until);
    }

    pub fn take_pod_event(&mut self, event: PodEvent, now: Time) {
        self.accounting.take_pod_event(event, now);
    }

    /// Takes the `namespace/name` of every Workload, at the end of a list. Any other Workload, and any
    /// run without a Workload, has been deleted unseen.
    pub fn list_ended(&mut self, names: &HashSet<String>, now: Time) {
        let missing: Vec<String> =
            self.workloads.names().filter(|name| !names.contains(*name)).cloned().collect();
        for name in missing {
            self.remove(&name, Deletion::Missed, now);
        }
        let listed = self.workloads.iter().map(|tracked| &tracked.workload.uid);
        let uids: HashSet<&String> = listed.chain(&self.accounting.deleted_in_outage).collect();
        let orphans = self.accounting.ledger.runs().filter(|run| !uids.contains(&run.uid));
        let events: Vec<LedgerEvent> =
            orphans.flat_map(|run| meter::deleted(run, Deletion::Missed, now)).collect();
        self.record(events, now);
        self.unreadable.retain(|name, _| names.contains(name));
        self.has_listed = true;
        self.config_changes.workloads_listed(self.workloads.arrivals());
        self.accounting.workloads_listed(now);
    }

    /// Takes the result of one of a plan's `owners_to_read`.
    pub fn owner_was_read(&mut self, name: &str, read: OwnerRead, now: Time) {
        let Some(tracked) = self.workloads.get_mut(name) else { return };
        if !tracked.awaits_owner() {
            if let OwnerRead::Found(job) = read
                && tracked.take_edited_job(job)
            {
                self.queue.mark_due(tracked.queue_key());
            }
            return;
        }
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

    /// Returns whether the ledger is up to date, so that an adjustment would see all use.
    pub fn can_adjust(&self, now: Time) -> bool {
        self.is_ready(now) && self.accounting.pods.can_reprice()
    }

    /// Applies the adjustments. They count once the next plan's records are in the journal.
    pub fn adjust(&mut self, adjustments: &AdjustmentPlan, now: Time) {
        self.accounting.adjust(adjustments, &mut self.plan, &mut self.queue, now);
    }

    /// Returns the balances to publish. There are none until the reconciler is ready to decide.
    pub fn take_balances(
        &mut self,
        refresh: Refresh<'_>,
        now: Time,
    ) -> Vec<(Arc<Budget>, Balance)> {
        if !self.is_ready(now) {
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

    /// Returns whether any planned start has changed since this was last called.
    pub fn take_plans_changed(&mut self) -> bool {
        self.queue.waiting.take_plans_changed()
    }

    /// Returns the plans of the first held Workloads. They hold until one changes, so all are as of `now`.
    pub fn planned_starts(&self, now: Time) -> PlannedStarts {
        let mut plans: Vec<_> = self.queue.waiting.plans().collect();
        plans.sort_unstable_by_key(|(key, plan)| (plan.start.is_none(), *key));
        let first = plans.into_iter().take(MAX_PUBLISHED_PLANS);
        first
            .map(|(key, plan)| (key.name.clone(), PlannedStart { as_of: now, ..plan.clone() }))
            .collect()
    }

    /// Drops from the ledger what is too old to matter. It is called before a checkpoint.
    pub fn forget_old(&mut self, now: Time) {
        self.accounting.ledger.forget_old(now);
    }

    /// Takes the GPUs in use as the leader has published them. Only a reconciler that follows no pods
    /// needs them: they show lingering pods some seconds before the ledger does.
    pub fn count_published(&mut self, in_use: &[(Consumer, Gpus)], now: Time) {
        self.accounting.count_unsettled_pods(in_use, now);
    }

    pub fn outlook(&self, now: Time) -> Outlook<'_> {
        let Accounting { limits, ledger, .. } = &self.accounting;
        Outlook::new(limits, ledger, &self.workloads, &self.queue.waiting, now)
    }

    pub fn ledger(&self) -> &LedgerState {
        &self.accounting.ledger
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Returns the `namespace/name` of each Workload that the next pass looks at.
    #[cfg(test)]
    pub fn due(&self) -> Vec<&str> {
        self.queue.due().map(|key| key.name.as_str()).collect()
    }

    pub fn is_in_burst(&self, now: Time) -> bool {
        self.queue.burst.is_on(now)
    }

    pub fn held_count(&self) -> usize {
        self.workloads.held_count()
    }

    /// Returns how long the Workload that has waited longest for our answer has waited.
    pub fn longest_unanswered(&self, now: Time) -> Seconds {
        let due =
            self.queue.due().filter_map(|key| self.workloads.get(&key.name)?.unanswered_since);
        due.chain(self.unreadable.values().copied()).min().map_or(Seconds(0), |it| now.since(it))
    }

    pub fn limits(&self) -> &Limits {
        &self.accounting.limits
    }

    pub fn pod_meter(&self) -> &PodMeter {
        &self.accounting.pods
    }

    /// Returns the time of the earliest use that a budget's balance depends on.
    pub fn earliest_relevant_use(&self) -> Time {
        self.accounting.limits.earliest_relevant_use()
    }

    /// Returns whether all that decisions rest on is known.
    pub fn is_ready(&self, now: Time) -> bool {
        self.has_listed
            && self.accounting.pods.is_ready(now)
            && self.accounting.limits.history_needed_from().is_none()
    }

    /// Returns whether a due Workload shows that another ClusterQueue has our check.
    fn observe_checked_queues(&mut self) -> bool {
        let mut has_new_queue = false;
        for tracked in self.queue.due().filter_map(|key| self.workloads.get(&key.name)) {
            has_new_queue |= self.checked_queues.observe(&tracked.workload, &self.snapshot.facts);
        }
        has_new_queue
    }

    fn fire_timers(&mut self, now: Time) {
        for name in self.job_rereads.take_due(now) {
            if let Some(tracked) =
                self.workloads.get(&name).filter(|it| it.could_be_freed_by_edit())
            {
                self.job_rereads.set(&name, now.plus(JOB_REREAD_PERIOD));
                self.plan.owners_to_read.push((name, tracked.workload.job_references().to_vec()));
            }
        }
        let renewals = self.queue.renewals.take_due(now).into_iter().map(|name| (name, true));
        let rechecks = self.queue.rechecks.take_due(now).into_iter().map(|name| (name, false));
        for (name, is_renewal) in renewals.chain(rechecks) {
            if let Some(tracked) = self.workloads.get_mut(&name) {
                tracked.is_renewal_due |= is_renewal && tracked.workload.is_held();
                self.queue.mark_due(tracked.queue_key());
            }
        }
    }

    fn mark_due_where(&mut self, is_wanted: impl Fn(&KueueWorkload) -> bool) {
        let wanted = self.workloads.iter().filter(|tracked| is_wanted(&tracked.workload));
        self.queue.mark_all_due(wanted.map(TrackedWorkload::queue_key));
    }

    fn remove(&mut self, name: &str, deletion: Deletion, now: Time) {
        let Some(tracked) = self.workloads.remove(name) else { return };
        self.queue.remove(&tracked.queue_key());
        self.stray_gates.clear(name);
        self.job_rereads.clear(name);
        if let Some(run) = self.accounting.ledger.run(&tracked.workload.uid) {
            self.record(meter::deleted(run, deletion, now), now);
        }
        self.shrunk_services.extend(tracked.service_uid().map(str::to_owned));
    }

    /// Looks again at the held replicas of each service that has lost one. It may have been scaled
    /// down, or have a gap now, and either can make a held replica a replacement.
    fn wake_held_replicas(&mut self) {
        let services = std::mem::take(&mut self.shrunk_services);
        if services.is_empty() {
            return;
        }
        for key in self.queue.waiting.all().cloned().collect::<Vec<_>>() {
            if let Some(tracked) = self.workloads.get_mut(&key.name)
                && tracked.service_uid().is_some_and(|uid| services.contains(uid))
            {
                tracked.forget_owner();
                self.queue.mark_due(key);
            }
        }
    }

    fn meter(&mut self, workload: &KueueWorkload, now: Time) {
        self.record(self.accounting.meter(workload, &self.snapshot, now), now);
    }

    fn record(&mut self, events: Vec<LedgerEvent>, now: Time) {
        let ended = events.iter().filter(|event| matches!(event, LedgerEvent::End { .. }));
        let runs = ended.filter_map(|event| self.accounting.ledger.run(event.uid()?));
        self.shrunk_services
            .extend(runs.filter(|run| run.is_service).map(|it| it.owner_uid.clone()));
        self.accounting.record(events, &mut self.plan, &mut self.queue, now);
    }
}
