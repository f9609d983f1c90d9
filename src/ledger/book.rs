//! The fold over the journal: which runs are open, and what has been used.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::run::{Row, Run};
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::assess::Share;
use crate::policy::caps::Holder;

/// A change to the book. Each names its run by the Workload's uid, and does nothing a second time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    Reserve { run: Box<Run> },
    Begin { uid: String, at: Time },
    Resize { uid: String, at: Time, shares: Vec<Share> },
    End { uid: String, at: Time, is_estimated: bool, may_return: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Book {
    /// By Workload uid.
    open: BTreeMap<String, Run>,
    /// Jobs that have run and not finished, by uid, with when that was last so. Kueue replaces a
    /// resized job's Workload with one that remembers nothing.
    has_run: BTreeMap<String, Time>,
}

impl Book {
    /// Returns the row of a run that this ends, if it used anything.
    pub fn apply(&mut self, event: &Event) -> Option<Row> {
        match event {
            Event::Reserve { run } => {
                self.open.entry(run.uid.clone()).or_insert_with(|| Run::clone(run));
            }
            Event::Begin { uid, at } => {
                let run = self.open.get_mut(uid)?;
                run.began.get_or_insert(*at);
                self.has_run.insert(run.owner_uid.clone(), *at);
            }
            Event::Resize { uid, at, shares } => {
                let run = self.open.get_mut(uid)?;
                let ended: Vec<_> = run.present(*at).collect();
                run.past.extend(ended);
                run.shares.clone_from(shares);
            }
            Event::End { uid, at, is_estimated, may_return } => {
                let run = self.open.remove(uid)?;
                if !may_return {
                    self.has_run.remove(&run.owner_uid);
                } else if let Some(last) = self.has_run.get_mut(&run.owner_uid) {
                    *last = *at;
                }
                return Some(run.row(*at, *is_estimated)).filter(|row| !row.stretches.is_empty());
            }
        }
        None
    }

    pub fn run(&self, uid: &str) -> Option<&Run> {
        self.open.get(uid)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.open.values()
    }

    pub fn has_run(&self, owner_uid: &str) -> bool {
        self.has_run.contains_key(owner_uid)
    }

    /// Forgets the jobs whose last run ended before this.
    pub fn forget_before(&mut self, time: Time) {
        let running: std::collections::HashSet<&String> =
            self.open.values().map(|run| &run.owner_uid).collect();
        self.has_run.retain(|owner, last| *last >= time || running.contains(owner));
    }

    pub fn in_use(&self) -> HashMap<&Holder, Gpus> {
        let mut in_use: HashMap<&Holder, Gpus> = HashMap::new();
        for run in self.runs().filter(|run| !run.shares.is_empty()) {
            *in_use.entry(&run.account.holder).or_default() += run.gpus();
        }
        in_use
    }
}
