//! The pod meter: pods and runs come in, and present use and settlements go out.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::attribution::Attributor;
use super::job::{JobContext, MeteredJob};
use super::jobs::Jobs;
use super::links::{self, KnownRun, RunIndex};
use super::lookup::{Found, Lookup, Lookups};
use super::present::{PresentUse, Replacements};
use crate::ledger::pod_use::{ENDED_RUN_MEMORY, Settlement};
use crate::ledger::run::Run;
use crate::ledger::state::LedgerState;
use crate::model::calendar::Window;
use crate::model::duration::Seconds;
use crate::model::gpu_pod::GpuPod;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::money::Money;
use crate::model::time::{Interval, Time};
use crate::policy::snapshot::Snapshot;

/// The journal gets at most one settlement in this time.
const SETTLEMENT_INTERVAL: Seconds = Seconds(5);
/// A change is settled only once it is this old. By then both watches have normally reported it, so
/// a pod and a Workload that end together leave nothing.
const SETTLEMENT_DELAY: Seconds = Seconds(3);
/// A pod that is reported later than this, after others, is charged only for this much of its past.
/// It must be less than [`ENDED_RUN_MEMORY`], or a pod could outlast the memory of its run.
const MAX_LATENESS: Seconds = Seconds(60);
const CLEANUP_INTERVAL: Seconds = Seconds(60);
/// How long a new leader's decisions wait for the lookups of the pods that it has listed.
const MAX_WAIT_FOR_LOOKUPS: Seconds = Seconds(10);

/// What the watch of pods reports.
pub enum PodEvent {
    Changed(Box<GpuPod>),
    Deleted(Box<GpuPod>),
    /// The pod was deleted while there was no leader.
    DeletedEarlier(Box<GpuPod>),
    /// A list has ended, and these are the uids of its pods. With `missed_since`, any pod that was
    /// deleted after that time has gone unreported.
    Listed {
        uids: HashSet<String>,
        missed_since: Option<Time>,
    },
    /// The watch has failed, and nothing is settled until it has resumed or listed again.
    Interrupted,
    Resumed,
    /// gpugate may not watch pods, so decisions go on without them.
    Forbidden,
    LookedUp(Box<(Lookup, Found)>),
}

/// All that the meter reads beside its own state.
#[derive(Clone, Copy)]
pub struct MeterContext<'a> {
    pub snapshot: &'a Snapshot,
    pub ledger: &'a LedgerState,
    pub now: Time,
}

/// How far the first list of pods has come.
enum Phase {
    Listing {
        /// The uids of the listed pods that say they ended before `final_before`.
        ended_earlier: HashSet<String>,
    },
    /// The list has ended, and these pods of it wait to be attributed to a job.
    Attributing {
        uids: HashSet<String>,
        ended_earlier: HashSet<String>,
        listed_at: Time,
        has_missed_pods: bool,
    },
    Metering,
}

impl Default for Phase {
    fn default() -> Self {
        Self::Listing { ended_earlier: HashSet::new() }
    }
}

/// The last version of a pod that has not been attributed to a job yet.
struct PodUpdate {
    pod: GpuPod,
    /// The pod's end, if it has ended and its own times do not say when.
    end_if_unknown: Time,
    deleted_at: Option<Time>,
}

#[derive(Default)]
pub struct PodMeter {
    phase: Phase,
    /// Whether decisions wait for the first list.
    is_awaited: bool,
    is_interrupted: bool,
    /// Whether every Workload is known. Before that, a queued pod could be taken for an unqueued one.
    has_workloads: bool,
    runs: RunIndex,
    /// The uids of the runs that are MultiKueue copies.
    copies: HashSet<String>,
    jobs: Jobs,
    /// By pod uid. The values are boxed, because the table keeps the size that the first list gave it.
    unattributed: HashMap<String, Box<PodUpdate>>,
    lookups: Lookups,
    /// By job key.
    replacements: BTreeMap<String, Replacements>,
    /// The keys of the jobs that the next settlement looks at.
    unsettled: BTreeSet<String>,
    /// The keys of jobs that change by themselves, with when.
    wakeups: BTreeSet<(Time, String)>,
    unseen: Vec<Window>,
    /// When the watch last came back after a gap. Settlements wait until one can reach this time, so the
    /// watch has caught up by then, and a span with estimated use is settled in one piece.
    resumed_at: Time,
    /// Nothing before this time is worked out again.
    final_before: Time,
    /// The latest time at which a pod is known to have started or ended.
    latest_pod_time: Time,
    /// The latest [`GpuPod::job_pod_deleted_at`] that has been seen.
    last_job_pod_deletion: Time,
    /// How far the last attempt at a settlement got, by the leader's clock. The ledger's `settled_until`
    /// moves only when a settlement has something to record, so it can be much older.
    checked_until: Option<Time>,
    settlements: Interval,
    cleanups: Interval,
    ended_run_cleanups: Interval,
}

impl PodMeter {
    pub fn new(ledger: &LedgerState) -> Self {
        Self {
            runs: RunIndex::of(ledger),
            jobs: Jobs::restored(ledger),
            final_before: ledger.pods.as_ref().map_or(Time::default(), |pods| pods.settled_until),
            ..Self::default()
        }
    }

    /// Makes decisions wait for a list of pods. The last leader had settled all up to `checked_until`.
    pub fn expect_pods(&mut self, checked_until: Option<Time>) {
        self.is_awaited = true;
        self.final_before = self.final_before.max(checked_until.unwrap_or_default());
    }

    /// Returns whether the GPUs that pods hold are known as well as they can be.
    pub fn is_ready(&self, now: Time) -> bool {
        match self.phase {
            _ if !self.is_awaited => true,
            Phase::Listing { .. } => false,
            Phase::Attributing { listed_at, .. } => now.since(listed_at) >= MAX_WAIT_FOR_LOOKUPS,
            Phase::Metering => true,
        }
    }

    pub fn is_metering(&self) -> bool {
        matches!(self.phase, Phase::Metering) && !self.is_interrupted
    }

    pub fn checked_until(&self) -> Option<Time> {
        self.checked_until
    }

    pub fn replacements(&self) -> impl Iterator<Item = &Replacements> {
        self.replacements.values()
    }

    /// Returns None while an earlier deletion may be missing from [`Self::replacements`], as during a list.
    pub fn last_job_pod_deletion(&self) -> Option<Time> {
        let is_complete = self.is_metering()
            && self.unattributed.values().all(|it| it.pod.job_pod_deleted_at().is_none());
        is_complete.then_some(self.last_job_pod_deletion)
    }

    pub fn take_lookups(&mut self) -> Vec<Lookup> {
        self.lookups.take_to_start()
    }

    pub fn take(&mut self, event: PodEvent, context: MeterContext<'_>) {
        let now = context.now;
        let is_known =
            |uid| self.jobs.find_pod(uid).is_some() || self.unattributed.contains_key(uid);
        match event {
            PodEvent::Changed(pod) => {
                let end_if_unknown = if is_known(&pod.uid) { now } else { Time::default() };
                self.observe(PodUpdate { pod: *pod, end_if_unknown, deleted_at: None }, context);
            }
            // An unknown pod has ended long ago, or never had a node.
            PodEvent::Deleted(pod) if !is_known(&pod.uid) => {}
            PodEvent::Deleted(pod) => self.observe(
                PodUpdate { pod: *pod, end_if_unknown: now, deleted_at: Some(now) },
                context,
            ),
            PodEvent::DeletedEarlier(pod) => {
                let end_if_unknown = Time::default();
                self.observe(
                    PodUpdate { pod: *pod, end_if_unknown, deleted_at: Some(now) },
                    context,
                );
            }
            PodEvent::Listed { uids, missed_since } => self.listed(&uids, missed_since, context),
            PodEvent::Interrupted => self.is_interrupted = true,
            PodEvent::Resumed if !self.is_interrupted => {}
            PodEvent::Resumed => (self.is_interrupted, self.resumed_at) = (false, now),
            PodEvent::Forbidden => (self.is_awaited, self.is_interrupted) = (false, true),
            PodEvent::LookedUp(answer) => {
                let (lookup, found) = *answer;
                let uids = self.lookups.answer(lookup, found);
                self.attribute_waiting(uids, context);
            }
        }
    }

    /// Notes that every Workload is known now.
    pub fn workloads_listed(&mut self, context: MeterContext<'_>) {
        self.has_workloads = true;
        self.attribute_waiting(self.unattributed.keys().cloned().collect(), context);
    }

    /// Notes how the pods of a Workload that has a run are found.
    pub fn link_workload(&mut self, workload: &KueueWorkload, run: &Run) {
        self.runs.add(&run.uid, &links::all_links(run, workload));
        if run.allocations.is_empty() && workload.labels.contains_key(keys::MULTIKUEUE_ORIGIN) {
            self.copies.insert(run.uid.clone());
        }
    }

    /// Notes that a run has been opened, has changed or has ended.
    pub fn run_changed(&mut self, run: &Run) {
        self.jobs.edit(&links::job_key(run));
    }

    /// Gives a run that is about to be opened the pods that it has already, which have been unqueued
    /// so far. Returns the time up to which they have been charged as such, if they have.
    pub fn adopt_pods(&mut self, workload: &KueueWorkload, run: &Run, now: Time) -> Option<Time> {
        let (key, links) = (links::job_key(run), links::all_links(run, workload));
        let mut found = Vec::new();
        for uid in self.jobs.unqueued_pods_linked_to(&links) {
            let own_job = self.jobs.jobs_of_pod(uid).find(|job| job.shared_gpus.is_none());
            if let Some(job) = own_job.filter(|job| job.is_unqueued()) {
                found.push((uid.to_owned(), job.pods.key.clone(), job.was_charged()));
            }
        }
        if !found.is_empty() && self.jobs.get(&key).is_none() {
            self.jobs.insert(MeteredJob::of_run(KnownRun { run, ended_at: None }));
        }
        let charged_until = found.iter().any(|(.., was_charged)| *was_charged).then_some(now);
        for (uid, from, _) in found {
            self.jobs.move_pod(&uid, &from, &key, charged_until);
        }
        charged_until
    }

    /// Returns whether every pod of the first list has been given to its job, or none will be.
    pub fn knows_first_list(&self) -> bool {
        !self.is_awaited || matches!(self.phase, Phase::Metering)
    }

    /// Returns when the last of the run's pods ended or was asked to, if all have.
    pub fn pods_stopped_at(&self, run: &Run) -> Option<Time> {
        Some(self.jobs.get(&links::job_key(run))?.pods_stopped_at()?.max(self.final_before))
    }

    /// Returns whether the run's job has been charged for lingering pods.
    pub fn has_charged_lingering(&self, run: &Run) -> bool {
        self.jobs.get(&links::job_key(run)).is_some_and(MeteredJob::was_charged)
    }

    /// Returns the present use of each job for which it may have changed, by job key.
    pub fn take_changes(&mut self, context: MeterContext<'_>) -> Vec<(String, Option<PresentUse>)> {
        let MeterContext { snapshot, ledger, now } = context;
        while self.wakeups.first().is_some_and(|(time, _)| *time <= now) {
            self.jobs.changed.extend(self.wakeups.pop_first().map(|(_, key)| key));
        }
        let mut changes = Vec::new();
        for key in std::mem::take(&mut self.jobs.changed) {
            let Some(job) = self.jobs.get_mut(&key) else { continue };
            self.unsettled.insert(key.clone());
            if !job.pods.source.fills_limits(&snapshot.settings) {
                continue;
            }
            let runs = self.runs.runs(&key, ledger);
            if let Some(newest) = runs.last() {
                job.take_terms_from(*newest);
                job.is_charged_elsewhere = self.copies.contains(&newest.run.uid);
            }
            let context = JobContext { runs: &runs, final_before: self.final_before, now };
            self.wakeups.extend(job.next_deadline(now).map(|time| (time, key.clone())));
            match job.replacements(context).filter(|_| matches!(self.phase, Phase::Metering)) {
                Some(replacements) => self.replacements.insert(key.clone(), replacements),
                None => self.replacements.remove(&key),
            };
            changes.push((key, job.present_use(context)));
        }
        changes
    }

    /// Returns the next settlement, if one is due and anything has changed. The first is returned
    /// even if nothing has, since it records when metering began.
    pub fn settle(&mut self, ledger: &LedgerState, now: Time) -> Option<Settlement> {
        if self.cleanups.is_due(CLEANUP_INTERVAL, now) {
            self.clean_up(ledger);
        }
        // The clock may have been set back.
        self.resumed_at = self.resumed_at.min(now);
        if !self.is_metering() || !self.settlements.is_due(SETTLEMENT_INTERVAL, now) {
            return None;
        }
        let Some(stored) = &ledger.pods else {
            return Some(Settlement { until: self.final_before, ..Settlement::default() });
        };
        // A pod that waits for a lookup has use which is yet to be worked out.
        let waiting = self.unattributed.values().filter_map(|it| Some(it.pod.binding.as_ref()?.1));
        let until = waiting.fold(now.minus(SETTLEMENT_DELAY), Time::min);
        if until < self.resumed_at {
            return None;
        }
        let unchanged = Settlement { until: stored.settled_until, ..Settlement::default() };
        let mut settlement =
            Settlement { unseen: std::mem::take(&mut self.unseen), ..unchanged.clone() };
        for key in std::mem::take(&mut self.unsettled) {
            let Some(job) = self.jobs.get_mut(&key) else { continue };
            let runs = self.runs.runs(&key, ledger);
            let context = JobContext { runs: &runs, final_before: self.final_before, now };
            let since = job.pods.since;
            let next_change = job.settle(ledger.pod_use(&key), until, context, &mut settlement);
            if job.pods.since != since {
                self.jobs.changed.insert(key.clone());
            }
            self.wakeups.extend(next_change.map(|time| (time, key)));
        }
        let latest = self.latest_pod_time.min(until).max(settlement.until);
        self.final_before = self.final_before.max(latest.minus(MAX_LATENESS));
        self.checked_until = Some(until);
        (settlement != unchanged).then_some(settlement)
    }

    /// Returns whether [`Self::reprice`] would reach all the pods that are metered.
    pub fn can_reprice(&self) -> bool {
        !self.is_awaited || self.is_metering()
    }

    /// Charges the pods on this flavor at another price from `at` on, and returns the settlement that
    /// says so. A job whose pods hold nothing beyond its run takes its prices from that run.
    pub fn reprice(
        &mut self,
        (flavor, price, at): (&str, Money, Time),
        ledger: &LedgerState,
        now: Time,
    ) -> Option<Settlement> {
        let until = ledger.pods.as_ref().filter(|_| self.is_metering())?.settled_until;
        let is_affected = |job: &&MeteredJob| job.pods.has_flavor(flavor) && job.had_begun_by(at);
        let keys: BTreeSet<String> =
            self.jobs.iter().filter(is_affected).map(|job| job.pods.key.clone()).collect();
        let mut open = Vec::new();
        for key in &keys {
            let runs = self.runs.runs(key, ledger);
            let context = JobContext { runs: &runs, final_before: self.final_before, now };
            let Some(job) = self.jobs.edit(key) else { continue };
            let has_use = job.has_unsettled_use(context);
            if has_use || job.is_unqueued() {
                job.edit().reprice(flavor, price, at);
            }
            if has_use {
                open.push(Arc::clone(&job.pods));
            }
        }
        (!open.is_empty()).then(|| Settlement { until, open, ..Settlement::default() })
    }

    /// Returns a settlement that only lets the ledger forget ended runs. It is for a moment at which
    /// the journal is written anyway, so that it costs no write of its own.
    pub fn forget_ended_runs(&mut self, ledger: &LedgerState, now: Time) -> Option<Settlement> {
        let (stored, checked_until) = (ledger.pods.as_ref()?, self.checked_until?);
        if !self.ended_run_cleanups.is_due(CLEANUP_INTERVAL, now) {
            return None;
        }
        let ends = || stored.ended_runs.values().flatten().map(|ended| ended.at);
        let until = ends().filter(|end| *end <= checked_until).max()?;
        if ends().min()? >= until.minus(ENDED_RUN_MEMORY) {
            return None;
        }
        self.final_before = self.final_before.max(until.minus(MAX_LATENESS));
        Some(Settlement { until, ..Settlement::default() })
    }

    fn observe(&mut self, update: PodUpdate, context: MeterContext<'_>) {
        let PodUpdate { pod, end_if_unknown, deleted_at } = &update;
        self.last_job_pod_deletion =
            self.last_job_pod_deletion.max(pod.job_pod_deleted_at().unwrap_or_default());
        let known = self.jobs.find_pod(&pod.uid);
        let end = pod.ended_at(*end_if_unknown).or(pod.termination.map(|it| it.deadline));
        if known.is_none() && end.is_some_and(|end| end <= self.final_before) {
            self.unattributed.remove(&pod.uid);
            if let Phase::Listing { ended_earlier } = &mut self.phase
                && end != Some(Time::default())
            {
                ended_earlier.insert(pod.uid.clone());
            }
            return;
        }
        // A pod's claims and flavor are known only once it has a node.
        let needs_attribution = known.is_none_or(|(_, span)| {
            pod.binding.is_some() && (span.from.is_none() || span.has_uncounted_claim)
        });
        if needs_attribution {
            if !self.has_workloads {
                self.unattributed.insert(pod.uid.clone(), update.into());
                return;
            }
            let MeterContext { snapshot, ledger, .. } = context;
            let Self { runs, jobs, lookups, .. } = &*self;
            let attributor = Attributor { snapshot, ledger, runs, jobs, lookups };
            match attributor.attribute(pod, known.map(|(key, _)| key)) {
                Ok(parts) => {
                    for part in parts {
                        self.jobs.add(pod, part);
                    }
                }
                Err(lookup) => {
                    self.lookups.wait_for(lookup, pod.uid.clone());
                    self.unattributed.insert(pod.uid.clone(), update.into());
                    return;
                }
            }
        }
        self.unattributed.remove(&pod.uid);
        let bound_at = pod.binding.as_ref().map(|(_, bound_at)| *bound_at);
        let latest = bound_at.max(pod.finished_at).unwrap_or_default();
        self.latest_pod_time = self.latest_pod_time.max(latest);
        self.jobs.edit_pod(&pod.uid, |job| {
            if let Some(span) = job.spans.get_mut(&pod.uid) {
                span.update(pod, *end_if_unknown);
                if let Some(at) = deleted_at {
                    span.end(*at);
                }
            }
        });
    }

    fn attribute_waiting(&mut self, uids: Vec<String>, context: MeterContext<'_>) {
        for uid in uids {
            if let Some(update) = self.unattributed.remove(&uid) {
                self.observe(*update, context);
            }
        }
    }

    fn listed(
        &mut self,
        uids: &HashSet<String>,
        missed_since: Option<Time>,
        context: MeterContext<'_>,
    ) {
        let MeterContext { ledger, now, .. } = context;
        self.is_interrupted = false;
        if matches!(self.phase, Phase::Listing { .. }) && ledger.pods.is_none() {
            self.final_before = now;
        }
        let missed =
            missed_since.map(|since| Window { start: since.max(self.final_before), end: now });
        let missed = missed.filter(|window| window.start < window.end);
        self.unseen.extend(missed);
        if missed.is_some() {
            self.resumed_at = now;
        }

        let gone = self.jobs.pod_uids().filter(|uid| !uids.contains(*uid));
        for uid in gone.cloned().collect::<Vec<_>>() {
            self.jobs.edit_pod(&uid, |job| job.end_unseen(&uid, missed, now));
        }
        for (_, update) in self.unattributed.iter_mut().filter(|(uid, _)| !uids.contains(*uid)) {
            update.deleted_at.get_or_insert(now);
        }
        if let Phase::Listing { ended_earlier } = &mut self.phase {
            self.phase = Phase::Attributing {
                uids: self.unattributed.keys().cloned().collect(),
                ended_earlier: std::mem::take(ended_earlier),
                listed_at: now,
                has_missed_pods: missed.is_some(),
            };
        }
    }

    /// Once every pod of the first list has been attributed to a job, compares them with what the ledger had. A job
    /// that lacks a pod is charged the most that it can have used.
    pub fn finish_first_list(&mut self, ledger: &LedgerState) {
        let Phase::Attributing { uids, ended_earlier, listed_at, has_missed_pods } =
            &mut self.phase
        else {
            return;
        };
        uids.retain(|uid| self.unattributed.contains_key(uid));
        if !uids.is_empty() || !self.has_workloads {
            return;
        }
        let (final_before, now) = (self.final_before, *listed_at);
        for key in self.jobs.iter().map(|job| job.pods.key.clone()).collect::<Vec<_>>() {
            let Some(job) = self.jobs.edit(&key) else { continue };
            let Some(until) = job.assumed_until.take() else { continue };
            let runs = self.runs.runs(&key, ledger);
            if *has_missed_pods
                && !job.knows_counted_pods(ended_earlier)
                && !job.has_found_all(JobContext { runs: &runs, final_before, now })
            {
                job.assumed_until = Some(until.min(now));
                job.mark_estimated(Window { start: final_before, end: until.min(now) });
            }
        }
        self.phase = Phase::Metering;
    }

    fn clean_up(&mut self, ledger: &LedgerState) {
        self.jobs.forget_before(self.final_before, &self.unsettled);
        self.runs.forget_ended(ledger);
        self.copies.retain(|uid| ledger.run(uid).is_some() || !ledger.ended_runs(uid).is_empty());
        let waiting: HashSet<&str> = self.unattributed.keys().map(String::as_str).collect();
        self.lookups.forget_answers(&waiting);
    }
}
