//! Deciding which allowances to write: only those that have changed, and none too often.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;

use super::build;
pub use super::build::Sources;
use super::status::Allowance;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::snapshot::Snapshot;

pub const WRITES_PER_SECOND: usize = 5;
/// The least time between two writes of one allowance. Times are whole seconds, so this has one
/// more than a minute.
const WRITE_INTERVAL: Seconds = Seconds(61);
/// After this long an allowance is worked out again with no known cause, since time alone changes it.
const RECHECK_INTERVAL: Seconds = Seconds(60);
const RETRY_DELAY: Seconds = Seconds(10);
/// The most allowances that are worked out in one second. It bounds the delay that they add to a decision.
const CHECKS_PER_SECOND: usize = 50;

/// One write. Without an allowance, the object is deleted.
pub struct AllowanceWrite {
    pub namespace: String,
    pub allowance: Option<Allowance>,
}

#[derive(Default)]
pub struct Publisher {
    /// Each namespace that has a LocalQueue or an allowance.
    namespaces: BTreeMap<String, Published>,
    /// Whether the stored allowances have been listed. Nothing is written before that.
    has_listed: bool,
    /// It goes up with each change that could show in an allowance.
    revision: u64,
    writes_in_flight: usize,
}

#[derive(Default)]
struct Published {
    queues: BTreeSet<String>,
    /// What the cluster has, if it has an allowance.
    stored: Option<Hashes>,
    /// No write may start before this time.
    not_before: Time,
    /// When it was last found to be up to date or written.
    checked_at: Time,
    /// The revision at that time, unless the stored allowance has changed since.
    checked_revision: Option<u64>,
    /// When its capacity was last worked out.
    capacity_at: Time,
    is_being_written: bool,
}

/// An allowance without its time, in two parts.
#[derive(Clone, Copy, PartialEq)]
struct Hashes {
    capacity: u64,
    rest: u64,
}

impl Publisher {
    pub fn set_snapshot(&mut self, snapshot: &Snapshot) {
        self.namespaces.values_mut().for_each(|published| published.queues.clear());
        for (key, _) in snapshot.facts.local_queues.iter() {
            if let Some((namespace, queue)) = key.split_once('/') {
                let published = self.namespaces.entry(namespace.to_owned()).or_default();
                published.queues.insert(queue.to_owned());
            }
        }
        self.namespaces
            .retain(|_, it| !it.queues.is_empty() || it.stored.is_some() || it.is_being_written);
        self.note_change();
    }

    /// Notes that use, a price or a limit may have changed.
    pub fn note_change(&mut self) {
        self.revision += 1;
    }

    /// Takes the allowance that a namespace has, or None if it has been deleted. Its time tells a
    /// new leader when the last one wrote it.
    pub fn observe(&mut self, namespace: &str, stored: Option<Allowance>, now: Time) {
        let published = self.namespaces.entry(namespace.to_owned()).or_default();
        if let Some(as_of) = stored.as_ref().and_then(|it| it.as_of) {
            published.not_before = published.not_before.max(as_of.min(now).plus(WRITE_INTERVAL));
        }
        published.stored = stored.map(Hashes::of);
        published.checked_revision = None;
    }

    /// Takes the namespaces that have an allowance, at the end of a list.
    pub fn listed(&mut self, namespaces: &HashSet<&str>) {
        for (name, published) in &mut self.namespaces {
            published.stored.take_if(|_| !namespaces.contains(&**name));
        }
        self.has_listed = true;
        self.note_change();
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    /// Returns the next writes. Call it once a second, and report each with [`Self::write_ended`].
    pub fn take_writes(&mut self, sources: Sources<'_>) -> Vec<AllowanceWrite> {
        let (now, revision) = (sources.now, self.revision);
        let room = WRITES_PER_SECOND.saturating_sub(self.writes_in_flight);
        let mut due: Vec<(&String, &Published)> =
            self.namespaces.iter().filter(|(_, it)| it.is_due(revision, now)).collect();
        if !self.has_listed || room == 0 || due.is_empty() {
            return Vec::new();
        }
        due.sort_by_key(|(_, published)| published.checked_at);
        let due: Vec<_> = due
            .into_iter()
            .take(CHECKS_PER_SECOND)
            .map(|(name, it)| (&**name, &it.queues))
            .collect();
        let names: Vec<String> = due.iter().map(|(name, _)| (*name).to_owned()).collect();
        let allowances = build::allowances(&due, sources);

        let mut writes = Vec::new();
        for (namespace, mut allowance) in names.into_iter().zip(allowances) {
            let Some(published) = self.namespaces.get_mut(&namespace) else { continue };
            let has_queues = !published.queues.is_empty();
            let rest = has_queues.then(|| Hashes::of(allowance.clone()).rest);
            if rest != published.stored.map(|it| it.rest) || published.is_capacity_old(now) {
                let capacity = (writes.len() < room).then(|| (sources.capacity)(&namespace));
                let Some(capacity) = capacity.flatten() else { continue };
                (allowance.capacity, published.capacity_at) = (capacity, now);
                let wanted = has_queues.then_some(Allowance { as_of: Some(now), ..allowance });
                if wanted.clone().map(Hashes::of) != published.stored {
                    published.is_being_written = true;
                    writes.push(AllowanceWrite { namespace, allowance: wanted });
                }
            }
            (published.checked_at, published.checked_revision) = (now, Some(revision));
        }
        self.writes_in_flight += writes.len();
        writes
    }

    pub fn write_ended(&mut self, write: AllowanceWrite, is_stored: bool, now: Time) {
        self.writes_in_flight = self.writes_in_flight.saturating_sub(1);
        let Some(published) = self.namespaces.get_mut(&write.namespace) else { return };
        published.is_being_written = false;
        if is_stored {
            published.stored = write.allowance.map(Hashes::of);
            published.not_before = now.plus(WRITE_INTERVAL);
        } else {
            (published.not_before, published.checked_revision) = (now.plus(RETRY_DELAY), None);
            published.capacity_at = Time::default();
        }
    }
}

impl Published {
    /// A clock that has been set back delays nothing by more than the usual interval.
    fn is_due(&self, revision: u64, now: Time) -> bool {
        let must_wait = now < self.not_before && self.not_before <= now.plus(WRITE_INTERVAL);
        let may_have_changed = self.checked_revision != Some(revision) || self.is_capacity_old(now);
        !self.is_being_written && !must_wait && may_have_changed
    }

    fn is_capacity_old(&self, now: Time) -> bool {
        !(self.capacity_at..self.capacity_at.plus(RECHECK_INTERVAL)).contains(&now)
    }
}

impl Hashes {
    fn of(mut allowance: Allowance) -> Self {
        let capacity = hash_of(&std::mem::take(&mut allowance.capacity));
        Self { capacity, rest: hash_of(&Allowance { as_of: None, ..allowance }) }
    }
}

fn hash_of(value: &impl Serialize) -> u64 {
    let mut hasher = DefaultHasher::new();
    serde_json::to_vec(value).unwrap_or_default().hash(&mut hasher);
    hasher.finish()
}
