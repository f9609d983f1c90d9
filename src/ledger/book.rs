//! The fold over the journal: which runs are open, and what has been used.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::budget::terms::Terms;
use super::run::{Row, Run};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::assess::Share;
use crate::policy::caps::Holder;

/// A change to the book. A run is named by its Workload's uid. Applied twice, it does nothing more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    Reserve { run: Box<Run> },
    Begin { uid: String, at: Time },
    Resize { uid: String, at: Time, shares: Vec<Share> },
    End { uid: String, at: Time, is_estimated: bool, may_return: bool },
    Terms { budget: String, terms: Terms },
}

impl Event {
    pub fn uid(&self) -> Option<&str> {
        match self {
            Self::Reserve { run } => Some(&run.uid),
            Self::Begin { uid, .. } | Self::Resize { uid, .. } | Self::End { uid, .. } => Some(uid),
            Self::Terms { .. } => None,
        }
    }
}

/// How long after a service loses a pod or a group the next one counts as its replacement.
const VACANCY: Seconds = Seconds(15 * 60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Book {
    /// By Workload uid.
    open: BTreeMap<String, Run>,
    /// Jobs that have run and not finished, by uid, with when that was last so. Kueue replaces a
    /// resized job's Workload with one that remembers nothing.
    has_run: BTreeMap<String, Time>,
    /// The pods or groups that services have lately lost, by the service's uid.
    vacancies: BTreeMap<String, Vec<(Time, Gpus)>>,
    /// By budget.
    terms: BTreeMap<String, Terms>,
}

impl Book {
    /// Returns the row of a run that this ends, if it used anything.
    pub fn apply(&mut self, event: &Event) -> Option<Row> {
        match event {
            Event::Reserve { run } => {
                if !self.open.contains_key(&run.uid) {
                    if let Some(vacancies) = self.vacancies.get_mut(&run.owner_uid) {
                        vacancies.retain(|(at, _)| run.allowed < at.plus(VACANCY));
                        vacancies.pop();
                    }
                    self.open.insert(run.uid.clone(), Run::clone(run));
                }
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
                if run.is_service && run.began.is_some() {
                    self.vacancies
                        .entry(run.owner_uid.clone())
                        .or_default()
                        .push((*at, run.gpus()));
                }
                if !may_return {
                    self.has_run.remove(&run.owner_uid);
                } else if let Some(last) = self.has_run.get_mut(&run.owner_uid) {
                    *last = *at;
                }
                return Some(run.row(*at, *is_estimated)).filter(|row| !row.stretches.is_empty());
            }
            Event::Terms { budget, terms } => {
                drop(self.terms.insert(budget.clone(), terms.clone()))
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

    pub fn terms(&self, budget: &str) -> Option<&Terms> {
        self.terms.get(budget)
    }

    /// Whether a new pod or group of a service that wants `groups` of them takes the place of
    /// another: one that has just gone, or one that a rolling update is about to stop.
    pub fn is_replacement(&self, owner_uid: &str, groups: u64, gpus: Gpus, now: Time) -> bool {
        let mut vacancies = self.vacancies.get(owner_uid).into_iter().flatten();
        let peers = || self.runs().filter(|run| run.owner_uid == owner_uid && run.gpus() >= gpus);
        vacancies.any(|(at, had)| now < at.plus(VACANCY) && *had >= gpus)
            || (self.has_run(owner_uid) && peers().count() as u64 >= groups.max(1))
    }

    /// A job that has been stopped for a month, and has no Workload that remembers it, starts anew.
    pub fn tidy(&mut self, now: Time) {
        let running: HashSet<&String> = self.open.values().map(|run| &run.owner_uid).collect();
        let oldest = now.minus(Seconds(30 * 86_400));
        self.has_run.retain(|owner, last| *last >= oldest || running.contains(owner));
        self.vacancies.retain(|_, lost| lost.iter().any(|(at, _)| now < at.plus(VACANCY)));
    }

    pub fn in_use(&self) -> HashMap<&Holder, Gpus> {
        let mut in_use: HashMap<&Holder, Gpus> = HashMap::new();
        for run in self.runs().filter(|run| !run.shares.is_empty()) {
            *in_use.entry(&run.account.holder).or_default() += run.gpus();
        }
        in_use
    }
}
