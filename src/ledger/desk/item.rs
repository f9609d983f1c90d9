//! One Workload on the desk, with the little that is remembered about it.

use std::cmp::Reverse;
use std::sync::Arc;

use super::judging::Judged;
use super::{Step, Write};
use crate::ledger::note::Note;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;
use crate::model::workload::Workload;

/// By priority, then age. Creation times are whole seconds, so arrival breaks the tie.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank {
    priority: Reverse<i64>,
    created: Time,
    arrival: u64,
    pub key: String,
}

pub enum OwnerState {
    Unread,
    Reading,
    RetryAt(Time),
    Known(Option<Box<Workload>>),
}

enum Writing {
    No,
    InFlight,
    /// Done, and the watch has not brought this version yet.
    Awaits(String),
    RetryAt(Time),
}

pub struct Item {
    pub workload: KueueWorkload,
    arrival: u64,
    pub changed: Time,
    pub owner: OwnerState,
    pub judged: Option<Arc<Judged>>,
    /// The note that is on the object.
    pub stored: Option<Box<Note>>,
    /// A note that is in the journal and not on the object yet, kept so that a retry records no second one.
    pub recorded: Option<Box<Note>>,
    pub released: Option<Time>,
    writing: Writing,
    failures: u32,
}

impl Item {
    pub fn new(mut workload: KueueWorkload, arrival: u64, now: Time) -> Self {
        Self {
            stored: take_note(&mut workload),
            workload,
            arrival,
            changed: now,
            owner: OwnerState::Unread,
            judged: None,
            recorded: None,
            released: None,
            writing: Writing::No,
            failures: 0,
        }
    }

    pub fn updated(mut self, mut workload: KueueWorkload, now: Time) -> Self {
        // The owner is read again with each change of spec, which a resume is too.
        if workload.generation != self.workload.generation
            && matches!(self.owner, OwnerState::Known(_))
        {
            self.owner = OwnerState::Unread;
        }
        if matches!(self.writing, Writing::RetryAt(_)) {
            self.writing = Writing::No;
        }
        let stored = take_note(&mut workload);
        let recorded = self
            .recorded
            .take()
            .filter(|note| stored.as_ref().is_none_or(|stored| stored.id != note.id));
        Self { workload, changed: now, judged: None, stored, recorded, ..self }
    }

    pub fn rank(&self) -> Rank {
        let KueueWorkload { priority, created, .. } = self.workload;
        Rank {
            priority: Reverse(priority),
            created,
            arrival: self.arrival,
            key: self.workload.key(),
        }
    }

    pub fn note(&self) -> Option<&Note> {
        self.recorded.as_deref().or(self.stored.as_deref())
    }

    /// Most Workloads need nothing of us for most of their lives, and a cluster has many.
    pub fn rest(&mut self) {
        (self.judged, self.owner) = (None, OwnerState::Unread);
        self.shed();
    }

    /// Drops what nothing reads before the Workload's next version, which brings it all back.
    pub fn shed(&mut self) {
        let workload = &mut self.workload;
        if workload.finished.is_some() {
            let KueueWorkload { pod_sets, annotations, checks, admission, .. } = workload;
            (*pod_sets, *annotations, *checks, *admission, self.stored) = Default::default();
            self.recorded = None;
        } else if workload.admission.is_none()
            && !workload.is_gated()
            && !workload.is_held()
            && self.released.is_none()
        {
            workload.pod_sets = Vec::new();
        } else {
            return;
        }
        let labels = std::mem::take(&mut workload.labels).into_iter();
        workload.labels = labels
            .filter(|(key, _)| [keys::HELD, keys::VARIANT_PARENT].contains(&key.as_str()))
            .collect();
    }

    /// Whether what we see of it may be about to change by our own hand.
    pub fn is_busy(&self, now: Time) -> bool {
        match &self.writing {
            Writing::No => false,
            Writing::InFlight => true,
            Writing::RetryAt(time) => now < *time,
            // Versions are numbers on every API server. If not, the next write merely conflicts.
            Writing::Awaits(version) => version
                .parse::<u128>()
                .ok()
                .zip(self.workload.version.parse::<u128>().ok())
                .is_some_and(|(ours, seen)| seen < ours),
        }
    }

    pub fn write(&mut self, step: Step) -> Write {
        self.writing = Writing::InFlight;
        let traceparent = self.judged.as_ref().and_then(|judged| judged.workload.traceparent());
        Write { traceparent: traceparent.map(str::to_owned), ..Write::to(&self.workload, step) }
    }

    pub fn written(&mut self, base: &str, version: Option<String>, now: Time) {
        self.writing = match version {
            Some(version) => {
                self.failures = 0;
                Writing::Awaits(version)
            }
            // It lost a race with a change that we have seen since.
            None if base != self.workload.version && self.failures < 3 => {
                self.failures += 1;
                Writing::No
            }
            None => Writing::RetryAt(self.back_off(now)),
        };
    }

    pub fn back_off(&mut self, now: Time) -> Time {
        self.failures += 1;
        now.plus(Seconds(u64::from(self.failures).min(15)))
    }
}

fn take_note(workload: &mut KueueWorkload) -> Option<Box<Note>> {
    let note = Note::on(workload);
    workload.annotations.remove(keys::DECISION);
    note.map(Box::new)
}
