//! The ledger, the pod meter and the limits, which must see the same events.

use std::collections::{BTreeMap, BTreeSet};

use super::checks;
use super::plan::{JournalRecord, Plan};
use super::work_queue::WorkQueue;
use crate::ledger::adjusting::AdjustmentPlan;
use crate::ledger::event::LedgerEvent;
use crate::ledger::meter::{self, Deletion, PodLocation};
use crate::ledger::pod_use::Settlement;
use crate::ledger::run::Run;
use crate::ledger::state::LedgerState;
use crate::limits::Limits;
use crate::limits::caps::present_consumer;
use crate::limits::published::{Published, ReplacementLimits};
use crate::metering::meter::{MeterContext, PodEvent, PodMeter};
use crate::metering::present::PresentUse;
use crate::model::account::{Account, Consumer};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::kueue::KueueWorkload;
use crate::model::time::{Interval, Time};
use crate::policy::snapshot::Snapshot;

/// How often the GPUs in use are published when the journal is not written anyway.
const PUBLISH_INTERVAL: Seconds = Seconds(5);

pub struct Accounting {
    pub ledger: LedgerState,
    pub pods: PodMeter,
    pub limits: Limits,
    /// The uids of the runs whose Workload was deleted at an unknown time while there was no leader.
    pub deleted_in_outage: BTreeSet<String>,
    /// The replacement limits that were last published. None until this term has published.
    replacement_limits: Option<ReplacementLimits>,
    publications: Interval,
}

impl Accounting {
    pub fn new(snapshot: &Snapshot, ledger: LedgerState) -> Self {
        Self {
            limits: Limits::from_ledger(snapshot, &ledger),
            pods: PodMeter::new(&ledger),
            ledger,
            deleted_in_outage: BTreeSet::new(),
            replacement_limits: None,
            publications: Interval::default(),
        }
    }

    /// Applies the events to the ledger and the limits, and adds them to the plan. Wakes the work
    /// whose plan they may change.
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
            queue.wake_for(&self.limits.update_run(before.as_ref(), after, now));
            if let Some(run) = after.or(before.as_ref()) {
                self.pods.run_changed(run);
            }
            for usage in usage {
                self.limits.charge(&usage);
                plan.usage.push(usage);
            }
            plan.records.push(JournalRecord::Event(event));
        }
    }

    /// Tells the limits what pods hold now. It must be called between a change of a run or a pod and
    /// the next decision, or the GPUs of a lingering pod could be given away.
    pub fn count_pods(&mut self, queue: &mut WorkQueue, now: Time) {
        let context = MeterContext { snapshot: self.limits.snapshot(), ledger: &self.ledger, now };
        for (key, present) in self.pods.take_changes(context) {
            queue.wake_for(&self.limits.update_pods(key, present, now));
        }
    }

    /// Tells the limits of the GPUs that are `published` as in use, and that the ledger does not have.
    pub fn count_unsettled_pods(&mut self, published: &[(Consumer, Gpus)], now: Time) {
        let snapshot = self.limits.snapshot();
        let mut unsettled: BTreeMap<Consumer, Gpus> = published.iter().cloned().collect();
        for (consumer, gpus) in self.ledger.gpus_in_use(&snapshot.settings, now) {
            let present = present_consumer(snapshot, consumer);
            unsettled.entry(present).and_modify(|left| *left = *left - gpus);
        }
        for (consumer, gpus) in unsettled.into_iter().filter(|(_, gpus)| *gpus > Gpus::ZERO) {
            let (key, account) =
                (format!("{consumer:?}"), Account { consumer, ..Account::default() });
            let run = Run { uid: key.clone(), account, began_at: Some(now), ..Run::default() };
            self.limits.update_pods(key, Some(PresentUse { gpus, is_stopping: false, run }), now);
        }
    }

    /// Records the use by pods if that is due, and then counts them.
    pub fn settle_pods(&mut self, plan: &mut Plan, queue: &mut WorkQueue, now: Time) {
        self.pods.finish_first_list(&self.ledger);
        if self.pods.knows_first_list() {
            let ends = self.end_runs_deleted_in_outage(now);
            self.record(ends, plan, queue, now);
        }
        self.count_pods(queue, now);
        let mut settlement = self.pods.settle(&self.ledger, now);
        if settlement.is_none() && !plan.records.is_empty() {
            settlement = self.pods.forget_ended_runs(&self.ledger, now);
        }
        let parts = settlement.into_iter().flat_map(Settlement::split);
        self.record(parts.map(|part| LedgerEvent::SettlePods(part.into())), plan, queue, now);
        self.count_pods(queue, now);
    }

    /// Records the adjustments, and moves running work to its new prices.
    pub fn adjust(
        &mut self,
        adjustments: &AdjustmentPlan,
        plan: &mut Plan,
        queue: &mut WorkQueue,
        now: Time,
    ) {
        self.record(adjustments.new.iter().cloned().map(LedgerEvent::Adjust), plan, queue, now);
        for (flavor, price, since) in &adjustments.running_prices {
            let repriced = |run: &Run| {
                let allocations: Vec<_> =
                    run.allocations.iter().map(|it| it.repriced(flavor, *price)).collect();
                (allocations != run.allocations && run.allowed_at <= *since)
                    .then(|| LedgerEvent::Resize { uid: run.uid.clone(), at: *since, allocations })
            };
            let mut events: Vec<LedgerEvent> = self.ledger.runs().filter_map(repriced).collect();
            let settlement = self.pods.reprice((flavor, *price, *since), &self.ledger, now);
            let parts = settlement.into_iter().flat_map(Settlement::split);
            events.extend(parts.map(|part| LedgerEvent::SettlePods(part.into())));
            self.record(events, plan, queue, now);
        }
    }

    /// A job's pods are deleted together with its Workload, so their times stand in for its own.
    fn end_runs_deleted_in_outage(&mut self, now: Time) -> Vec<LedgerEvent> {
        let uids = std::mem::take(&mut self.deleted_in_outage);
        let end = |run: &Run| {
            let deletion = self.pods.pods_stopped_at(run).map_or(Deletion::Missed, Deletion::At);
            meter::deleted(run, deletion, now)
        };
        uids.iter().filter_map(|uid| self.ledger.run(uid)).flat_map(end).collect()
    }

    pub fn take_pod_event(&mut self, event: PodEvent, now: Time) {
        let context = MeterContext { snapshot: self.limits.snapshot(), ledger: &self.ledger, now };
        self.pods.take(event, context);
    }

    pub fn workloads_listed(&mut self, now: Time) {
        let context = MeterContext { snapshot: self.limits.snapshot(), ledger: &self.ledger, now };
        self.pods.workloads_listed(context);
    }

    /// Lets the Workload's pods find its run, if it has one or has just had one.
    pub fn link_pods(&mut self, workload: &KueueWorkload) {
        let ended = self.ledger.ended_runs(&workload.uid).last().map(|ended| &ended.run);
        if let Some(run) = self.ledger.run(&workload.uid).or(ended) {
            self.pods.link_workload(workload, run);
        }
    }

    /// Returns the event that opens the run. A Workload that is running already may have been charged
    /// for a part of its time, under an earlier run or for its pods, and is not charged for that again.
    pub fn reserve(&mut self, workload: &KueueWorkload, mut run: Run, now: Time) -> LedgerEvent {
        self.pods.link_workload(workload, &run);
        if workload.is_running() {
            let for_pods = self.pods.adopt_pods(workload, &run, now);
            let mut for_run = self.ledger.charged_until.get(&run.uid).copied();
            if for_run.is_some() && self.pods.has_charged_lingering(&run) {
                for_run = Some(now);
            }
            run.charged_from = for_pods.max(for_run);
        }
        LedgerEvent::Reserve { run: run.into() }
    }

    /// Returns the events that bring the Workload's run up to date, if it has an open one.
    pub fn meter(
        &self,
        workload: &KueueWorkload,
        snapshot: &Snapshot,
        now: Time,
    ) -> Vec<LedgerEvent> {
        let Some(run) = self.ledger.run(&workload.uid) else { return Vec::new() };
        let is_dispatched = checks::is_dispatched(workload, &snapshot.facts);
        let pods = if is_dispatched { PodLocation::Worker } else { PodLocation::ThisCluster };
        meter::read(run, workload, pods, &snapshot.settings.catalogue, now)
    }

    /// Returns what the webhook has to know, if that has changed. A change in the GPUs in use alone
    /// causes a write only now and then.
    pub fn take_published(&mut self, is_writing: bool, now: Time) -> Option<Published> {
        let replacements = self.pods.replacements();
        let published_deletion = self.replacement_limits.as_ref().map(|it| it.last_deletion);
        let replacement_limits = ReplacementLimits {
            jobs: replacements.filter_map(|it| self.limits.replacement_limit(it)).collect(),
            last_deletion: self
                .pods
                .last_job_pod_deletion()
                .or(published_deletion)
                .unwrap_or_default(),
        };
        let is_due = self.replacement_limits.as_ref() != Some(&replacement_limits)
            || (self.limits.cap_usage().has_changed()
                && (is_writing || self.publications.is_due(PUBLISH_INTERVAL, now)));
        if !is_due {
            return None;
        }
        self.replacement_limits = Some(replacement_limits.clone());
        Some(Published { in_use: self.limits.take_gpus_in_use(), replacement_limits })
    }
}
