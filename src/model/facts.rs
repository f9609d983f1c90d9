//! What the rules know of the cluster around a workload.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::devices::Devices;
use super::field::{Field, Read};
use super::keys;
use super::labels::Labels;
use super::placement::Flavor;
use super::priority::{ClassKind, ClassRef, PriorityClass};
use super::queues::{ClusterQueue, Cohort, LocalQueue};

/// The kinds of object that facts come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FactKind {
    Namespace,
    LocalQueue,
    ClusterQueue,
    ResourceFlavor,
    AdmissionCheck,
    ResourceClaimTemplate,
    ResourceClaim,
    TrainingRuntime,
    ClusterTrainingRuntime,
    Cohort,
    WorkloadPriorityClass,
    PriorityClass,
}

impl FactKind {
    pub const ALL: [Self; 12] = [
        Self::Namespace,
        Self::LocalQueue,
        Self::ClusterQueue,
        Self::ResourceFlavor,
        Self::AdmissionCheck,
        Self::ResourceClaimTemplate,
        Self::ResourceClaim,
        Self::TrainingRuntime,
        Self::ClusterTrainingRuntime,
        Self::Cohort,
        Self::WorkloadPriorityClass,
        Self::PriorityClass,
    ];

    pub fn is_namespaced(self) -> bool {
        matches!(
            self,
            Self::LocalQueue
                | Self::ResourceClaimTemplate
                | Self::ResourceClaim
                | Self::TrainingRuntime
        )
    }

    /// Returns whether objects of this kind are fetched one at a time instead of being watched.
    /// There is a ResourceClaim for every pod with a device, and a workload seldom names one.
    pub fn is_read_on_demand(self) -> bool {
        self == Self::ResourceClaim
    }

    /// Returns whether gpugate runs without the right to read this kind, as it must under the first
    /// release's chart.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Cohort | Self::WorkloadPriorityClass | Self::PriorityClass)
    }
}

/// An object that has not been read, so gpugate does not know whether it exists. The key is `name`
/// or `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MissingFact {
    pub kind: FactKind,
    pub key: String,
}

impl fmt::Display for MissingFact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.key)
    }
}

/// The result of looking up an object. `Ok(None)` means that the object is known not to exist.
pub type Lookup<'a, T> = Result<Option<&'a T>, MissingFact>;

/// The known objects of one kind. A table is cheap to clone, because the clones share their entries
/// until one of them changes.
#[derive(Clone, Debug)]
pub struct Table<T> {
    kind: FactKind,
    known: Arc<HashMap<String, Option<Arc<T>>>>,
    /// Whether gpugate may not read the kind. An unknown object then counts as absent.
    pub is_forbidden: bool,
}

impl<T: Clone + PartialEq> Table<T> {
    fn new(kind: FactKind) -> Self {
        Self { kind, known: Arc::default(), is_forbidden: false }
    }

    pub fn get(&self, key: &str) -> Lookup<'_, T> {
        let known = self.known.get(key).map(Option::as_deref);
        match known {
            Some(known) => Ok(known),
            None if self.is_forbidden => Ok(None),
            None => Err(MissingFact { kind: self.kind, key: key.to_owned() }),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.known.iter().filter_map(|(key, fact)| Some((key.as_str(), fact.as_deref()?)))
    }

    /// Returns the keys for which the other table has something else. Returns None if only one of
    /// the two may be read.
    fn differing_keys<'a>(&'a self, other: &'a Self) -> Option<Vec<&'a str>> {
        let mut keys = Vec::new();
        if !Arc::ptr_eq(&self.known, &other.known) {
            // The cache's next snapshot does not know what the leader has found to be absent.
            let differs = |(key, fact): &(&String, &Option<Arc<T>>)| {
                other.known.get(*key).unwrap_or(&None) != *fact
            };
            let changed = self.known.iter().filter(differs);
            let added = other.known.keys().filter(|key| !self.known.contains_key(*key));
            keys.extend(changed.map(|(key, _)| key).chain(added).map(String::as_str));
        }
        (self.is_forbidden == other.is_forbidden).then_some(keys)
    }

    /// Records the object, or that it does not exist. Returns whether anything changed.
    pub fn set(&mut self, key: &str, fact: Option<T>) -> bool {
        // A queue's status changes with every job. Such an update must not copy the table.
        let changed = self.known.get(key).map(Option::as_deref) != Some(fact.as_ref());
        if changed {
            Arc::make_mut(&mut self.known).insert(key.to_owned(), fact.map(Arc::new));
        }
        changed
    }
}

/// The operations on a [`Table`] that do not depend on the type of its objects.
pub trait AnyTable {
    /// Returns whether the object has been read, or is known not to exist.
    fn knows(&self, key: &str) -> bool;

    /// Records that there is no such object.
    fn set_absent(&mut self, key: &str);

    /// Makes every object whose key fails `keep` unknown again.
    fn retain(&mut self, keep: &dyn Fn(&str) -> bool);

    /// Records whether gpugate lacks the right to read the kind. Returns whether that has changed.
    fn set_forbidden(&mut self, is_forbidden: bool) -> bool;
}

impl<T: Clone + PartialEq> AnyTable for Table<T> {
    fn knows(&self, key: &str) -> bool {
        self.known.contains_key(key)
    }

    fn set_absent(&mut self, key: &str) {
        self.set(key, None);
    }

    fn retain(&mut self, keep: &dyn Fn(&str) -> bool) {
        Arc::make_mut(&mut self.known).retain(|key, _| keep(key));
    }

    fn set_forbidden(&mut self, is_forbidden: bool) -> bool {
        std::mem::replace(&mut self.is_forbidden, is_forbidden) != is_forbidden
    }
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub namespaces: Table<Namespace>,
    pub local_queues: Table<LocalQueue>,
    pub cluster_queues: Table<ClusterQueue>,
    pub flavors: Table<Flavor>,
    pub checks: Table<AdmissionCheck>,
    pub claim_templates: Table<Devices>,
    pub claims: Table<Devices>,
    pub runtimes: Table<Runtime>,
    pub cluster_runtimes: Table<Runtime>,
    pub cohorts: Table<Cohort>,
    pub workload_priority_classes: Table<PriorityClass>,
    pub priority_classes: Table<PriorityClass>,
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            namespaces: Table::new(FactKind::Namespace),
            local_queues: Table::new(FactKind::LocalQueue),
            cluster_queues: Table::new(FactKind::ClusterQueue),
            flavors: Table::new(FactKind::ResourceFlavor),
            checks: Table::new(FactKind::AdmissionCheck),
            claim_templates: Table::new(FactKind::ResourceClaimTemplate),
            claims: Table::new(FactKind::ResourceClaim),
            runtimes: Table::new(FactKind::TrainingRuntime),
            cluster_runtimes: Table::new(FactKind::ClusterTrainingRuntime),
            cohorts: Table::new(FactKind::Cohort),
            workload_priority_classes: Table::new(FactKind::WorkloadPriorityClass),
            priority_classes: Table::new(FactKind::PriorityClass),
        }
    }
}

impl Facts {
    pub fn table(&mut self, kind: FactKind) -> &mut dyn AnyTable {
        match kind {
            FactKind::Namespace => &mut self.namespaces,
            FactKind::LocalQueue => &mut self.local_queues,
            FactKind::ClusterQueue => &mut self.cluster_queues,
            FactKind::ResourceFlavor => &mut self.flavors,
            FactKind::AdmissionCheck => &mut self.checks,
            FactKind::ResourceClaimTemplate => &mut self.claim_templates,
            FactKind::ResourceClaim => &mut self.claims,
            FactKind::TrainingRuntime => &mut self.runtimes,
            FactKind::ClusterTrainingRuntime => &mut self.cluster_runtimes,
            FactKind::Cohort => &mut self.cohorts,
            FactKind::WorkloadPriorityClass => &mut self.workload_priority_classes,
            FactKind::PriorityClass => &mut self.priority_classes,
        }
    }

    /// Returns the keys of the objects of one kind that differ. Returns None if all of them may.
    pub fn differing_keys<'a>(&'a self, other: &'a Self, kind: FactKind) -> Option<Vec<&'a str>> {
        match kind {
            FactKind::Namespace => self.namespaces.differing_keys(&other.namespaces),
            FactKind::LocalQueue => self.local_queues.differing_keys(&other.local_queues),
            FactKind::ClusterQueue => self.cluster_queues.differing_keys(&other.cluster_queues),
            FactKind::ResourceFlavor => self.flavors.differing_keys(&other.flavors),
            FactKind::AdmissionCheck => self.checks.differing_keys(&other.checks),
            FactKind::ResourceClaimTemplate => {
                self.claim_templates.differing_keys(&other.claim_templates)
            }
            FactKind::ResourceClaim => self.claims.differing_keys(&other.claims),
            FactKind::TrainingRuntime => self.runtimes.differing_keys(&other.runtimes),
            FactKind::ClusterTrainingRuntime => {
                self.cluster_runtimes.differing_keys(&other.cluster_runtimes)
            }
            FactKind::Cohort => self.cohorts.differing_keys(&other.cohorts),
            FactKind::WorkloadPriorityClass => {
                self.workload_priority_classes.differing_keys(&other.workload_priority_classes)
            }
            FactKind::PriorityClass => {
                self.priority_classes.differing_keys(&other.priority_classes)
            }
        }
    }

    pub fn classes(&self, kind: ClassKind) -> &Table<PriorityClass> {
        match kind {
            ClassKind::WorkloadPriorityClass => &self.workload_priority_classes,
            ClassKind::PriorityClass => &self.priority_classes,
        }
    }

    pub fn set_class(&mut self, class: &ClassRef, fact: Option<PriorityClass>) {
        match class.kind {
            ClassKind::WorkloadPriorityClass => {
                self.workload_priority_classes.set(&class.name, fact)
            }
            ClassKind::PriorityClass => self.priority_classes.set(&class.name, fact),
        };
    }

    /// Returns the known classes of both kinds.
    pub fn all_classes(&self) -> impl Iterator<Item = (ClassRef, &PriorityClass)> {
        [ClassKind::WorkloadPriorityClass, ClassKind::PriorityClass].into_iter().flat_map(|kind| {
            let classes = self.classes(kind).iter();
            classes.map(move |(name, class)| (ClassRef { kind, name: name.to_owned() }, class))
        })
    }

    /// Returns the PriorityClass of the pods that name none.
    pub fn default_class(&self) -> Option<ClassRef> {
        let defaults = self.priority_classes.iter().filter(|(_, class)| class.is_default);
        let name = defaults.map(|(name, _)| name).min()?.to_owned();
        Some(ClassRef { kind: ClassKind::PriorityClass, name })
    }

    /// Returns a LocalQueue and its ClusterQueue, if both are known.
    pub fn queues_behind(
        &self,
        namespace: &str,
        queue: &str,
    ) -> Option<(&LocalQueue, &ClusterQueue)> {
        let local = self.local_queues.get(&[namespace, "/", queue].concat()).ok()??;
        Some((local, self.cluster_queues.get(&local.cluster_queue).ok()??))
    }

    /// Returns the names of a namespace's LocalQueues, sorted.
    pub fn queues_in(&self, namespace: &str) -> Vec<&str> {
        let names = self.local_queues.iter().filter_map(|(key, _)| {
            key.split_once('/')
                .and_then(|(queue_namespace, name)| (queue_namespace == namespace).then_some(name))
        });
        let mut names: Vec<&str> = names.collect();
        names.sort_unstable();
        names
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    pub labels: Labels,
    /// Only house rules read these. None in a journal entry that no such rule was a part of.
    pub annotations: Option<Labels>,
}

impl Namespace {
    pub fn read(object: &Field<'_>) -> Read<Self> {
        let annotations =
            object.labels_where("metadata.annotations", |key| key != keys::LAST_APPLIED);
        Ok(Self { labels: object.labels("metadata.labels")?, annotations: annotations.ok() })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AdmissionCheck {
    pub is_ours: bool,
    pub is_multikueue: bool,
    pub parameters: Option<Parameters>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameters {
    pub group: String,
    pub kind: String,
    pub name: String,
}

/// The spec of a TrainingRuntime or ClusterTrainingRuntime, from which a TrainJob gets its pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Runtime(pub serde_json::Value);

impl Runtime {
    pub fn read(object: &Field<'_>) -> Read<Self> {
        Ok(Self(object.at("spec")?.to_whole_value()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_is_absent_from_one_table_and_unknown_to_the_other_has_not_changed() {
        let unread = Table::<u8>::new(FactKind::Namespace);
        let mut read = unread.clone();
        read.set("absent", None);
        read.set("deleted", Some(1));
        assert_eq!(read.differing_keys(&unread), Some(vec!["deleted"]));
    }
}
