//! Which parts of the configuration have changed, so that work from before a change gets a grace period.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::evaluation::Evaluation;
use crate::model::facts::Table;
use crate::model::time::Time;
use crate::policy::snapshot::Snapshot;

/// What a change concerns.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    /// A new leader does not know what has changed before its term.
    Everything,
    /// The namespace's labels, or a policy or an exception that applies to it.
    Namespace(String),
    Budget(String),
    Flavor(String),
    PriorityClass(String),
}

/// When a change was seen.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: Time,
    /// How many Workloads the leader had seen by then. Times are whole seconds, so they cannot tell.
    pub arrivals: u64,
}

/// The last change of each subject in this term.
#[derive(Default)]
pub struct ConfigChanges(HashMap<Subject, Moment>);

impl ConfigChanges {
    /// Notes the end of the term's first list of Workloads. Any later list changes nothing.
    pub fn workloads_listed(&mut self, arrivals: u64) {
        self.0.entry(Subject::Everything).or_insert(Moment { time: Time::default(), arrivals });
    }

    pub fn note(&mut self, old: &Snapshot, new: &Snapshot, moment: Moment) {
        let mut subjects: Vec<Subject> = Vec::new();
        let policies: BTreeSet<&str> =
            differing(old.policies(), new.policies()).map(|it| it.name.as_str()).collect();
        for (name, namespace) in new.facts.namespaces.iter() {
            let is_relabelled =
                matches!(old.facts.namespaces.get(name), Ok(Some(was)) if was != namespace);
            let matches_one =
                |it: &Snapshot| it.matching(name, true).any(|(it, _)| policies.contains(&*it.name));
            if is_relabelled || (!policies.is_empty() && (matches_one(old) || matches_one(new))) {
                subjects.push(Subject::Namespace(name.to_owned()));
            }
        }
        let exceptions = differing(&old.exceptions, &new.exceptions);
        subjects
            .extend(exceptions.flat_map(|it| it.spec.namespaces.clone()).map(Subject::Namespace));
        subjects.extend(
            differing(old.budgets(), new.budgets()).map(|it| Subject::Budget(it.name.clone())),
        );
        let (old, new) = (&old.facts, &new.facts);
        subjects.extend(changed(&old.flavors, &new.flavors).map(Subject::Flavor));
        let of_kueue = changed(&old.workload_priority_classes, &new.workload_priority_classes);
        let classes = of_kueue.chain(changed(&old.priority_classes, &new.priority_classes));
        subjects.extend(classes.map(Subject::PriorityClass));
        self.0.extend(subjects.into_iter().map(|subject| (subject, moment)));
    }

    /// Returns whether anything that the job is judged by may have changed since it was accepted.
    /// `arrival` is its Workload's number in the order in which the leader saw them.
    pub fn affect(&self, evaluation: &Evaluation, arrival: u64, snapshot: &Snapshot) -> bool {
        let Evaluation { job, demand, offers, .. } = evaluation;
        let budgets =
            snapshot.budgets_for(&demand.account).map(|it| Subject::Budget(it.name.clone()));
        let flavors =
            offers.iter().flat_map(|it| &it.flavors).map(|it| Subject::Flavor(it.name.clone()));
        let class = job.assigned_class.iter().map(|it| Subject::PriorityClass(it.name.clone()));
        let subjects = [Subject::Everything, Subject::Namespace(job.namespace.clone())];
        let mut changes = subjects
            .into_iter()
            .chain(budgets)
            .chain(flavors)
            .chain(class)
            .filter_map(|it| self.0.get(&it));
        changes.any(|change| arrival <= change.arrivals || job.created < change.time)
    }
}

/// Returns the objects that are in only one of the lists. An unchanged object is shared by both.
fn differing<'a, T>(old: &'a [Arc<T>], new: &'a [Arc<T>]) -> impl Iterator<Item = &'a Arc<T>> {
    let only_in = |one: &'a [Arc<T>], other: &[Arc<T>]| {
        let others: BTreeSet<*const T> = other.iter().map(Arc::as_ptr).collect();
        one.iter().filter(move |object| !others.contains(&Arc::as_ptr(object)))
    };
    only_in(old, new).chain(only_in(new, old))
}

/// Returns the names of the objects that have been added, changed or removed.
fn changed<'a, T: Clone + PartialEq>(
    old: &'a Table<T>,
    new: &'a Table<T>,
) -> impl Iterator<Item = String> {
    let names = old.iter().chain(new.iter()).map(|(name, _)| name);
    names
        .filter(|name| old.get(name).ok().flatten() != new.get(name).ok().flatten())
        .map(str::to_owned)
}
