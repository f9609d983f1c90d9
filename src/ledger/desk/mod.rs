//! The leader's view of every Workload, and what to do about each.
//!
//! A step is worked out from what the Workload looks like now, never from what was done before, so
//! a leader can stop anywhere and the next one carries on.

mod answers;
mod item;
mod judging;
mod pass;
mod stage;
mod stray_gates;
mod usage;
mod waiters;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use self::item::{Item, OwnerState, Rank};
use self::stray_gates::StrayGates;
use self::usage::Usage;
use self::waiters::{Limit, Wait, Waiters};
use super::book::{Book, Event};
use super::budget::pressure::Pressure;
use super::budget::purses::Purses;
use super::decision::Inputs;
use super::meter;
use super::note::Note;
use super::run::Row;
use crate::model::duration::Seconds;
use crate::model::facts::Need;
use crate::model::gpus::Gpus;
use crate::model::kueue::{KueueWorkload, has_our_gate};
use crate::model::pod::PodSet;
use crate::model::time::Time;
use crate::model::workload::{Owner, Workload};
use crate::policy::assess::Demand;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;
use crate::policy::caps::Caps;
use crate::policy::compile::Policy;
use crate::policy::snapshot::Snapshot;

pub use self::judging::check_fault;

/// What one pass wants done. The records must be durable before any of the writes is made.
#[derive(Default)]
pub struct Plan {
    pub records: Vec<Record>,
    /// The runs that the records end.
    pub rows: Vec<Row>,
    pub writes: Vec<Write>,
    /// Owners to read, with the key of the Workload that they are for. Only a pod group has several.
    pub owners: Vec<(String, Vec<Owner>)>,
    /// Jobs to take our gate off, if they have it, with the key of the Workload that lacks it.
    pub stray_gates: Vec<(String, Owner)>,
    pub needs: Vec<Need>,
    /// A budget lacks the runs that ended since this time. Nothing is decided until it has them.
    pub history: Option<Time>,
}

pub enum Record {
    Event(Event),
    Decision(Box<Decided>),
}

impl Record {
    pub fn decision(&self) -> Option<&Decided> {
        if let Self::Decision(decided) = self { Some(decided) } else { None }
    }
}

pub struct Decided {
    /// The Workload's `namespace/name`.
    pub key: String,
    pub note: Note,
    pub inputs: Inputs,
    pub demand: Demand,
    pub policies: Vec<Arc<Policy>>,
    /// The exceptions that were used.
    pub waivers: Vec<String>,
}

/// Changes to one Workload, to be made only if it is still at `version`.
#[derive(Clone, Debug)]
pub struct Write {
    pub key: String,
    pub uid: String,
    pub version: String,
    pub owner: Option<Owner>,
    /// Of the review that let the job in.
    pub traceparent: Option<String>,
    pub step: Step,
}

impl Write {
    pub fn to(workload: &KueueWorkload, step: Step) -> Self {
        let KueueWorkload { uid, version, owner, .. } = workload;
        Self {
            key: workload.key(),
            uid: uid.clone(),
            version: version.clone(),
            owner: owner.clone(),
            traceparent: None,
            step,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Writes the note if told to, then sets these check entries to the state that it calls for.
    Answer { note: Note, annotates: bool, checks: Vec<String> },
    /// Deactivates it, which is the one way to free its quota at once and get it back later.
    Stop { note: Note },
    /// Deactivates a pod group for good, because it has used up this run time.
    StopAtRunTime { run_time: Seconds },
    /// Sets these check entries back to Pending, then lifts the hold and the gate where it has them.
    Release { checks: Vec<String>, is_held: bool, gates: Option<String> },
}

/// How the read of an owner came out.
pub enum OwnerRead {
    Found(Box<Workload>),
    Gone,
    Forbidden,
    Failed,
}

pub struct Desk {
    snapshot: Arc<Snapshot>,
    caps: Caps,
    book: Book,
    purses: Purses,
    /// The running Workloads that a spent budget stops, by uid.
    overdrawn: HashMap<String, Pressure>,
    usage: Usage,
    /// By `namespace/name`.
    items: HashMap<String, Box<Item>>,
    /// How many of them are held.
    held: usize,
    /// The Workloads to look at in the next pass, in the order in which limits let work through.
    line: BTreeSet<Rank>,
    waiters: Waiters,
    /// When the first waiter of every limit is next looked at, for what time alone has changed.
    next_round: Time,
    /// The limits of which the last pass promised some room. A promise can lapse.
    promised: Vec<Limit>,
    /// ClusterQueues that have been seen to ask us. Kueue adds our entry to running Workloads one by
    /// one, and they must all be counted before anything new is allowed.
    asking_queues: HashSet<String>,
    stray_gates: StrayGates,
    arrivals: u64,
    /// Nothing is decided on half a list.
    has_listed: bool,
    plan: Plan,
}

impl Desk {
    pub fn new(snapshot: Arc<Snapshot>, book: Book) -> Self {
        let caps = Caps::of(&snapshot);
        Self {
            usage: Usage::of(&book, &caps, &snapshot),
            caps,
            purses: Purses::new(&snapshot.settings.currency),
            overdrawn: HashMap::new(),
            held: 0,
            waiters: Waiters::default(),
            next_round: Time::default(),
            promised: Vec::new(),
            snapshot,
            book,
            items: HashMap::new(),
            line: BTreeSet::new(),
            asking_queues: HashSet::new(),
            stray_gates: StrayGates::default(),
            arrivals: 0,
            has_listed: false,
            plan: Plan::default(),
        }
    }

    pub fn book(&self) -> &Book {
        &self.book
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn held_count(&self) -> usize {
        self.held
    }

    pub fn tidy(&mut self, now: Time) {
        self.book.tidy(now);
    }

    /// One of the ended runs that the plan's `history` asked for.
    pub fn recall(&mut self, row: &Row) {
        self.purses.recall(row);
    }

    pub fn recalled(&mut self) {
        self.purses.recalled();
    }

    /// The budgets whose balance has moved by more than the passing of time, or all of them.
    pub fn balances(&mut self, is_all: bool, now: Time) -> Vec<(Arc<Budget>, Balance)> {
        if !self.has_listed || self.purses.lacks_since().is_some() {
            return Vec::new();
        }
        let is_all = std::mem::take(&mut self.waiters.has_changed) || is_all;
        let mut balances = self.purses.balances(is_all, &self.book, now);
        for (budget, balance) in &mut balances {
            balance.held = self.waiters.held_by(&budget.name);
        }
        balances
    }

    /// Everything is judged afresh.
    pub fn set_snapshot(&mut self, snapshot: Arc<Snapshot>) {
        self.caps = Caps::of(&snapshot);
        self.usage = Usage::of(&self.book, &self.caps, &snapshot);
        self.snapshot = snapshot;
        self.asking_queues.clear();
        self.items.values_mut().for_each(|item| item.judged = None);
        self.line.extend(
            self.items
                .values()
                .filter(|item| item.workload.finished.is_none())
                .map(|item| item.rank()),
        );
    }

    /// Takes each version in turn, so that a run that starts and ends between two passes is metered.
    pub fn observe(&mut self, workload: KueueWorkload, now: Time) {
        let key = workload.key();
        if self.items.get(&key).is_some_and(|item| item.workload.uid != workload.uid) {
            self.remove(&key, now, false);
        }
        self.meter(&workload, now);
        // We take the gate off the job ourselves when we release a Workload.
        let may_have_gated_job = self
            .items
            .get(&key)
            .is_none_or(|item| item.workload.is_gated() && item.released.is_none());
        if workload.is_gated() || workload.finished.is_some() {
            self.stray_gates.clear(&key);
        } else if may_have_gated_job && workload.pod_sets.iter().any(PodSet::is_accelerated) {
            self.stray_gates.suspect(&key, now);
        }
        self.held += usize::from(workload.is_held());
        let mut item = match self.items.remove(&key) {
            Some(item) => {
                let rank = item.rank();
                self.held -= usize::from(item.workload.is_held());
                let item = Box::new(item.updated(workload, now));
                if rank != item.rank() {
                    self.withdraw(&rank);
                }
                item
            }
            None => {
                self.arrivals += 1;
                Box::new(Item::new(workload, self.arrivals, now))
            }
        };
        // No pass is made until a list has ended, and by then all of it would be in memory.
        if self.book.run(&item.workload.uid).is_none() {
            item.shed();
        }
        self.line.insert(item.rank());
        self.items.insert(key, item);
    }

    pub fn deleted(&mut self, workload: &KueueWorkload, now: Time) {
        self.meter(workload, now);
        self.remove(&workload.key(), now, true);
    }

    /// These are all the Workloads there are; any other went unseen.
    pub fn listed(&mut self, keys: &HashSet<String>, now: Time) {
        let missing: Vec<String> =
            self.items.keys().filter(|key| !keys.contains(*key)).cloned().collect();
        missing.iter().for_each(|key| self.remove(key, now, false));
        let known: HashSet<&String> = self.items.values().map(|item| &item.workload.uid).collect();
        let lost = self.book.runs().filter(|run| !known.contains(&run.uid));
        let events: Vec<Event> = lost.flat_map(|run| meter::gone(run, now, false)).collect();
        self.record(events, now);
        self.has_listed = true;
    }

    pub fn owner_read(&mut self, key: &str, read: OwnerRead, now: Time) {
        let Some(item) =
            self.items.get_mut(key).filter(|item| matches!(item.owner, OwnerState::Reading))
        else {
            return;
        };
        match &read {
            OwnerRead::Found(job) if !has_our_gate(&job.annotations) => self.stray_gates.clear(key),
            OwnerRead::Found(_) if !item.workload.is_gated() => self.stray_gates.confirm(key),
            _ => {}
        }
        item.owner = match read {
            OwnerRead::Found(owner) => OwnerState::Known(Some(owner)),
            OwnerRead::Gone => OwnerState::Known(None),
            // Running work is better counted by its pods' labels than left to stall every decision.
            OwnerRead::Forbidden if item.workload.is_running() => OwnerState::Known(None),
            OwnerRead::Forbidden | OwnerRead::Failed => OwnerState::RetryAt(item.back_off(now)),
        };
    }

    /// One of the plan's `stray_gates` could not be checked or taken off.
    pub fn ungating_failed(&mut self, key: &str, now: Time) {
        self.stray_gates.retry(key, now);
    }

    /// A write has ended: with the Workload's new version, or None if it failed.
    pub fn written(&mut self, write: &Write, version: Option<String>, now: Time) {
        if let Some(item) =
            self.items.get_mut(&write.key).filter(|item| item.workload.uid == write.uid)
        {
            item.written(&write.version, version, now);
            self.line.insert(item.rank());
        }
    }

    fn meter(&mut self, workload: &KueueWorkload, now: Time) {
        let events = self
            .book
            .run(&workload.uid)
            .map(|run| meter::read(run, workload, &self.snapshot.settings.accelerators, now));
        self.record(events.unwrap_or_default(), now);
    }

    fn remove(&mut self, key: &str, now: Time, was_seen: bool) {
        let Some(item) = self.items.remove(key) else { return };
        self.held -= usize::from(item.workload.is_held());
        self.withdraw(&item.rank());
        let events = self.book.run(&item.workload.uid).map(|run| meter::gone(run, now, was_seen));
        self.record(events.unwrap_or_default(), now);
    }

    fn withdraw(&mut self, rank: &Rank) {
        self.line.remove(rank);
        self.line.extend(self.waiters.set(rank, Wait::default()));
    }

    fn wake(&mut self, limits: impl IntoIterator<Item = Limit>) {
        self.line
            .extend(limits.into_iter().filter_map(|limit| self.waiters.first(&limit).cloned()));
    }

    fn record(&mut self, events: impl IntoIterator<Item = Event>, now: Time) {
        for event in events {
            let size =
                |book: &Book| book.run(event.uid()?).map(|run| (run.account.clone(), run.gpus()));
            let (before, row, after) =
                (size(&self.book), self.book.apply(&event), size(&self.book));
            let [from, to] =
                [&before, &after].map(|size| size.as_ref().map_or(Gpus::ZERO, |(_, gpus)| *gpus));
            if let Some((account, _)) = before.or(after).filter(|_| from != to) {
                let caps = self.caps.on(&self.snapshot, &account.holder);
                self.usage.change(&account.holder, &caps, from, to);
                if to < from {
                    let budgets = self.purses.names(&account).into_iter().map(Limit::Budget);
                    self.wake(caps.into_iter().map(|cap| Limit::Cap(cap.id)).chain(budgets));
                }
            }
            if let Some(uid) = event.uid() {
                self.purses.update(uid, self.book.run(uid), now);
            }
            row.iter().for_each(|row| self.purses.settle(row));
            self.plan.rows.extend(row);
            self.plan.records.push(Record::Event(event));
        }
    }
}
