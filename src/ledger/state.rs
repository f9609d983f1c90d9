//! The state that the ledger's events add up to.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::event::LedgerEvent;
use super::grants::GrantHistory;
use super::run::{Run, UsageRecord};
use crate::model::account::Consumer;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::time::Time;

/// For this long after a service loses a pod or a group, the next one counts as its replacement.
const REPLACEMENT_WINDOW: Seconds = Seconds(15 * 60);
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
    /// When each service recently lost a pod or a group, and with how many GPUs, by the service's uid.
    pub lost_replicas: BTreeMap<String, Vec<(Time, Gpus)>>,
    /// By budget name.
    pub grants: BTreeMap<String, GrantHistory>,
}

impl LedgerState {
    /// Applies the event. If it ends a run that used anything, returns that run's usage.
    pub fn apply(&mut self, event: &LedgerEvent) -> Option<UsageRecord> {
        match event {
            LedgerEvent::Reserve { run } => self.open(run),
            LedgerEvent::Begin { uid, at } => {
                let run = self.open_runs.get_mut(uid)?;
                run.began_at.get_or_insert(*at);
                self.started_jobs.insert(run.owner_uid.clone(), *at);
            }
            LedgerEvent::Resize { uid, at, allocations } => {
                let run = self.open_runs.get_mut(uid)?;
                let used = run.present_usage(*at);
                run.earlier_usage.extend(used);
                run.allocations.clone_from(allocations);
            }
            LedgerEvent::End { uid, at, is_estimated, may_return } => {
                let run = self.open_runs.remove(uid)?;
                if run.is_service && run.began_at.is_some() {
                    let lost = self.lost_replicas.entry(run.owner_uid.clone()).or_default();
                    lost.push((*at, run.gpus()));
                }
                if !may_return {
                    self.started_jobs.remove(&run.owner_uid);
                } else if let Some(last_seen) = self.started_jobs.get_mut(&run.owner_uid) {
                    *last_seen = *at;
                }
                let record = UsageRecord { is_estimated: *is_estimated, ..run.record_until(*at) };
                if !record.intervals.is_empty() {
                    return Some(record);
                }
            }
            LedgerEvent::SetGrants { budget, history } => {
                self.grants.insert(budget.clone(), history.clone());
            }
        }
        None
    }

    fn open(&mut self, run: &Run) {
        if self.open_runs.contains_key(&run.uid) {
            return;
        }
        // The new run takes the place of one replica that its service has lost.
        if let Some(lost) = self.lost_replicas.get_mut(&run.owner_uid) {
            lost.retain(|(at, _)| run.allowed_at < at.plus(REPLACEMENT_WINDOW));
            lost.pop();
        }
        self.open_runs.insert(run.uid.clone(), run.clone());
    }

    /// Returns the open run of the Workload with this uid.
    pub fn run(&self, uid: &str) -> Option<&Run> {
        self.open_runs.get(uid)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.open_runs.values()
    }

    /// Returns whether the job with this uid has run before and has not finished.
    pub fn has_started(&self, owner_uid: &str) -> bool {
        self.started_jobs.contains_key(owner_uid)
    }

    /// Returns whether a new pod or group of a service that wants `replicas` of them takes the place
    /// of another: one that has just gone, or one that a rolling update is about to stop.
    pub fn is_replacement(&self, owner_uid: &str, replicas: u64, gpus: Gpus, now: Time) -> bool {
        let mut lost = self.lost_replicas.get(owner_uid).into_iter().flatten();
        let peers = || self.runs().filter(|run| run.owner_uid == owner_uid && run.gpus() >= gpus);
        lost.any(|(at, had)| now < at.plus(REPLACEMENT_WINDOW) && *had >= gpus)
            || (self.has_started(owner_uid) && peers().count() as u64 >= replicas.max(1))
    }

    /// Drops the jobs and lost replicas that are too old to matter, which keeps checkpoints small.
    pub fn forget_old(&mut self, now: Time) {
        let running: HashSet<&String> = self.open_runs.values().map(|run| &run.owner_uid).collect();
        let oldest = now.minus(STOPPED_JOB_MEMORY);
        self.started_jobs
            .retain(|owner, last_seen| *last_seen >= oldest || running.contains(owner));
        self.lost_replicas
            .retain(|_, lost| lost.iter().any(|(at, _)| now < at.plus(REPLACEMENT_WINDOW)));
    }

    pub fn gpus_in_use(&self) -> HashMap<&Consumer, Gpus> {
        let mut in_use: HashMap<&Consumer, Gpus> = HashMap::new();
        for run in self.runs().filter(|run| !run.allocations.is_empty()) {
            *in_use.entry(&run.account.consumer).or_default() += run.gpus();
        }
        in_use
    }
}
