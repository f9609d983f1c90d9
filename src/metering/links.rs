//! Finding a pod's runs by its links. A link is a uid, or a Workload's `namespace/name`.

use std::collections::HashMap;
use std::sync::Arc;

use super::span::hash;
use crate::ledger::run::Run;
use crate::ledger::state::LedgerState;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;

/// Returns the key of the job that the run belongs to. That is its Workload, so each pod of a
/// Deployment and each group of a LeaderWorkerSet is a job here. An elastic job keeps its pods from
/// one Workload to the next.
pub fn job_key(run: &Run) -> String {
    if run.is_elastic { run.owner_uid.clone() } else { run.workload_key() }
}

/// Returns the links that a run has by itself. Its Workload can add more.
pub fn run_links(run: &Run) -> Vec<String> {
    let mut links = vec![run.workload_key()];
    // A service's uid does not tell which of its Workloads a pod belongs to.
    if run.is_elastic || !run.is_service {
        links.push(run.owner_uid.clone());
    }
    links
}

/// Returns the links of the run, and the uids of the objects that own its Workload.
pub fn all_links(run: &Run, workload: &KueueWorkload) -> Vec<String> {
    // A LeaderWorkerSet owns a Workload for each group. Its pods name theirs.
    let owners = workload.owner.iter().filter(|owner| owner.kind != "LeaderWorkerSet");
    let mut links = run_links(run);
    links.extend(owners.chain(&workload.group_members).map(|owner| owner.uid.clone()));
    links
}

/// An open run, or one that ended lately, with its end.
#[derive(Clone, Copy)]
pub struct KnownRun<'a> {
    pub run: &'a Run,
    pub ended_at: Option<Time>,
}

/// The uids of the ledger's runs, by link. Every run is in here, so only a link's hash is kept.
#[derive(Default)]
pub struct RunIndex(HashMap<u64, Vec<Arc<str>>>);

impl RunIndex {
    pub fn of(ledger: &LedgerState) -> Self {
        let mut index = Self::default();
        let ended = ledger.pods.iter().flat_map(|pods| pods.ended_runs.values().flatten());
        for run in ledger.runs().chain(ended.map(|ended| &ended.run)) {
            index.add(&run.uid, &run_links(run));
        }
        index
    }

    pub fn add(&mut self, uid: &str, links: &[String]) {
        let uid: Arc<str> = uid.into();
        for link in links {
            let uids = self.0.entry(hash(link)).or_insert_with(|| Vec::with_capacity(1));
            if !uids.contains(&uid) {
                uids.push(Arc::clone(&uid));
            }
        }
    }

    /// Returns the runs with this link, oldest first.
    pub fn runs<'a>(&self, link: &str, ledger: &'a LedgerState) -> Vec<KnownRun<'a>> {
        let mut runs = Vec::new();
        for uid in self.0.get(&hash(link)).into_iter().flatten() {
            let ended = ledger.ended_runs(uid).iter();
            runs.extend(ended.map(|ended| KnownRun { run: &ended.run, ended_at: Some(ended.at) }));
            runs.extend(ledger.run(uid).map(|run| KnownRun { run, ended_at: None }));
        }
        runs.sort_by_key(|known| known.run.allowed_at);
        runs
    }

    /// Drops the runs that the ledger has forgotten.
    pub fn forget_ended(&mut self, ledger: &LedgerState) {
        self.0.retain(|_, uids| {
            uids.retain(|uid| ledger.run(uid).is_some() || !ledger.ended_runs(uid).is_empty());
            !uids.is_empty()
        });
    }
}
