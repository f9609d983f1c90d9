//! The state that the ledger's events add up to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::adjustments::Adjustments;
use super::event::LedgerEvent;
use super::grants::GrantHistory;
use super::pod_use::{EndedRun, PodLedger, PodUse};
use super::run::{Run, Source, UsageRecord};
use super::services::LostReplica;
use super::unknown::UnknownKeys;
use crate::model::account::{Account, Consumer};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;
use crate::policy::settings::Settings;

/// A job that has been stopped for this long counts as new, unless its Workload remembers a run.
const STOPPED_JOB_MEMORY: Seconds = Seconds(30 * 86_400);

/// The open runs, and the little that is remembered of ended ones.
///
/// The fields are public so that a checkpoint can store them. Only [`Self::apply`] and
/// [`Self::forget_old`] change them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LedgerState {
    /// By Workload uid.
    pub open_runs: BTreeMap<String, Run>,
    /// The jobs that have run and not finished, by uid, with when each last began or ended a run.
    /// Kueue replaces a resized job's Workload with one that remembers no earlier run.
    pub started_jobs: BTreeMap<String, Time>,
    /// The pods and groups that each service has lost lately, by the service's uid.
    pub lost_replicas: BTreeMap<String, Vec<LostReplica>>,
    /// When the run of a Workload ended, by Workload uid, if the Workload may still show it as
    /// running. A second run for that Workload is charged only from then.
    pub charged_until: BTreeMap<String, Time>,
    /// By budget name.
    pub grants: BTreeMap<String, GrantHistory>,
    /// None until pods have been metered, which takes journal format 2.
    pub pods: Option<PodLedger>,
    /// They are kept for ever, so that no name is applied twice.
    pub adjustments: Arc<Adjustments>,
    pub unknown_keys: UnknownKeys,
}

impl LedgerState {
    /// Applies the event, and returns the usage that it completes.
    pub fn apply(&mut self, event: &LedgerEvent) -> Vec<UsageRecord> {
        match event {
            LedgerEvent::Reserve { run } => self.open(run),
            LedgerEvent::Begin { uid, at } => {
                if let Some(run) = self.open_runs.get_mut(uid) {
                    run.began_at.get_or_insert(*at);
                    self.started_jobs.insert(run.owner_uid.clone(), *at);
                }
            }
            LedgerEvent::Resize { uid, at, allocations } => {
                if let Some(run) = self.open_runs.get_mut(uid) {
                    let used = run.present_usage(*at);
                    run.earlier_usage.extend(used);
                    run.allocations.clone_from(allocations);
                }
            }
            LedgerEvent::End { uid, at, is_estimated, may_return } => {
                let Some(run) = self.open_runs.remove(uid) else { return Vec::new() };
                let record = UsageRecord { is_estimated: *is_estimated, ..run.record_until(*at) };
                if *may_return && (*is_estimated || run.is_elastic) {
                    self.charged_until.insert(uid.clone(), *at);
                }
                if !may_return {
                    self.started_jobs.remove(&run.owner_uid);
                }
                self.remember_ended(run, *at);
                if !record.intervals.is_empty() {
                    return vec![record];
                }
            }
            LedgerEvent::SetGrants { budget, history } => {
                self.grants.insert(budget.clone(), history.clone());
            }
            LedgerEvent::SettlePods(settlement) => {
                let first = || PodLedger { since: settlement.until, ..PodLedger::default() };
                self.pods.get_or_insert_with(first).apply(settlement);
                return settlement.usage.clone();
            }
            LedgerEvent::Adjust(adjustment) => {
                Arc::make_mut(&mut self.adjustments).push(Arc::clone(adjustment));
            }
        }
        Vec::new()
    }

    fn open(&mut self, run: &Run) {
        if self.open_runs.contains_key(&run.uid) {
            return;
        }
        // The new run takes the place of one replica that its service has lost.
        if let Some(lost) = self.lost_replicas.get_mut(&run.owner_uid) {
            lost.retain(|lost| lost.is_recent(run.allowed_at));
            lost.pop();
        }
        self.charged_until.remove(&run.uid);
        self.open_runs.insert(run.uid.clone(), run.clone());
    }

    fn remember_ended(&mut self, run: Run, at: Time) {
        if run.is_service && run.began_at.is_some() {
            let Run { steady_rate, allowed_at, .. } = run;
            let lost =
                LostReplica { at, gpus: run.gpus(), rate: run.rate(), steady_rate, allowed_at };
            self.lost_replicas.entry(run.owner_uid.clone()).or_default().push(lost);
        }
        if let Some(last_seen) = self.started_jobs.get_mut(&run.owner_uid) {
            *last_seen = at;
        }
        if let Some(pods) = &mut self.pods {
            pods.ended_runs.entry(run.uid.clone()).or_default().push(EndedRun { run, at });
        }
    }

    /// Returns the open run of the Workload with this uid.
    pub fn run(&self, uid: &str) -> Option<&Run> {
        self.open_runs.get(uid)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.open_runs.values()
    }

    /// Returns whether another slice of the same elastic job has taken over this Workload's run.
    pub fn was_taken_over(&self, workload: &KueueWorkload) -> bool {
        workload.is_running()
            && self.charged_until.contains_key(&workload.uid)
            && workload.owner.as_ref().is_some_and(|owner| {
                self.runs().any(|run| run.is_elastic && run.owner_uid == owner.uid)
            })
    }

    /// Returns whether the job with this uid has run before and has not finished.
    pub fn has_started(&self, owner_uid: &str) -> bool {
        self.started_jobs.contains_key(owner_uid)
    }

    /// Returns the runs of the Workload with this uid that ended lately.
    pub fn ended_runs(&self, uid: &str) -> &[EndedRun] {
        self.pods.as_ref().and_then(|pods| pods.ended_runs.get(uid)).map_or(&[], Vec::as_slice)
    }

    pub fn pod_use(&self, key: &str) -> Option<&Arc<PodUse>> {
        self.pods.as_ref()?.open.get(key)
    }

    pub fn pod_uses(&self) -> impl Iterator<Item = &Arc<PodUse>> {
        self.pods.iter().flat_map(|pods| pods.open.values())
    }

    /// Returns what the open runs have used so far, and what pods have held since their last change.
    pub fn open_use(&self, now: Time) -> impl Iterator<Item = UsageRecord> {
        self.open_use_of(|_| true, now)
    }

    /// As [`Self::open_use`], for some of the accounts.
    pub fn open_use_of(
        &self,
        is_wanted: impl Fn(&Account) -> bool + Copy,
        now: Time,
    ) -> impl Iterator<Item = UsageRecord> {
        let runs = self.runs().filter(move |run| is_wanted(&run.account));
        let pods = self.pod_uses().filter(move |pods| is_wanted(&pods.account));
        runs.map(move |run| run.record_until(run.latest_end(now)))
            .chain(pods.map(move |pods| pods.record_until(now)))
    }

    /// Drops the jobs and lost replicas that are too old to matter, which keeps checkpoints small.
    pub fn forget_old(&mut self, now: Time) {
        let running: HashSet<&String> = self.open_runs.values().map(|run| &run.owner_uid).collect();
        let oldest = now.minus(STOPPED_JOB_MEMORY);
        self.started_jobs
            .retain(|owner, last_seen| *last_seen >= oldest || running.contains(owner));
        self.lost_replicas.retain(|_, lost| lost.iter().any(|lost| lost.is_recent(now)));
        self.charged_until.retain(|_, at| *at >= oldest);
    }

    /// Returns the GPUs of the open runs that count against caps.
    pub fn admitted_gpus(&self) -> HashMap<&Consumer, Gpus> {
        let mut admitted: HashMap<&Consumer, Gpus> = HashMap::new();
        for run in self.runs().filter(|run| !run.allocations.is_empty()) {
            *admitted.entry(&run.account.consumer).or_default() += run.capped_gpus();
        }
        admitted
    }

    /// Returns the GPUs in use by the name of each source, as of the last settlement.
    pub fn gpus_by_source(&self, now: Time) -> BTreeMap<&'static str, Gpus> {
        let mut by_source = BTreeMap::from([
            (Source::Queued.name(), self.runs().map(Run::gpus).sum()),
            (Source::Lingering.name(), Gpus::ZERO),
            (Source::Unqueued.name(), Gpus::ZERO),
        ]);
        for pods in self.pod_uses() {
            *by_source.entry(pods.source.name()).or_default() += pods.gpus_at(now);
        }
        by_source
    }

    /// Returns the GPUs that fill caps under these settings: those of the open runs, and those that
    /// pods held beyond them at the last settlement.
    pub fn gpus_in_use(&self, settings: &Settings, now: Time) -> HashMap<&Consumer, Gpus> {
        let mut in_use = self.admitted_gpus();
        for pods in self.pod_uses().filter(|pods| pods.fills_limits(settings)) {
            *in_use.entry(&pods.account.consumer).or_default() +=
                pods.gpus_at(now) + pods.pending_gpus;
        }
        in_use
    }
}
