//! What the rules know of the cluster around a workload.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::claims::Devices;
use super::field::{Field, Read};
use super::keys;
use super::labels::Labels;
use super::placement::Toleration;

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
}

impl FactKind {
    pub const ALL: [Self; 9] = [
        Self::Namespace,
        Self::LocalQueue,
        Self::ClusterQueue,
        Self::ResourceFlavor,
        Self::AdmissionCheck,
        Self::ResourceClaimTemplate,
        Self::ResourceClaim,
        Self::TrainingRuntime,
        Self::ClusterTrainingRuntime,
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

    /// There is a claim for every pod with a device, and a workload seldom names one.
    pub fn is_read_on_demand(self) -> bool {
        self == Self::ResourceClaim
    }
}

/// One object, named `name` or `namespace/name`, that is known neither to exist nor to be absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    pub kind: FactKind,
    pub key: String,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.key)
    }
}

/// `Ok(None)` is an object known not to exist.
pub type Lookup<'a, T> = Result<Option<&'a T>, Need>;

pub trait Fact: Clone + PartialEq {
    fn read(object: &Field<'_>) -> Read<Self>;
}

/// Cheap to clone: a snapshot shares each table until that table changes.
#[derive(Clone, Debug)]
pub struct Table<T> {
    kind: FactKind,
    known: Arc<HashMap<String, Option<Arc<T>>>>,
}

impl<T: Fact> Table<T> {
    fn of(kind: FactKind) -> Self {
        Self { kind, known: Arc::default() }
    }

    pub fn get(&self, key: &str) -> Lookup<'_, T> {
        let known = self.known.get(key).map(Option::as_deref);
        known.ok_or_else(|| Need { kind: self.kind, key: key.to_owned() })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.known.iter().filter_map(|(key, fact)| Some((key.as_str(), fact.as_deref()?)))
    }

    /// Records the object, or that there is none. True if that is news.
    pub fn set(&mut self, key: &str, fact: Option<T>) -> bool {
        // Queues change their status with every job; that must not copy the table.
        let changed = self.known.get(key).map(Option::as_deref) != Some(fact.as_ref());
        if changed {
            Arc::make_mut(&mut self.known).insert(key.to_owned(), fact.map(Arc::new));
        }
        changed
    }
}

/// A table, whatever it holds.
pub trait AnyTable {
    /// Records the object, or that there is none. True if that is news.
    fn learn(&mut self, key: &str, object: Option<&Field<'_>>) -> Read<bool>;

    /// Makes unknown again whatever `keep` turns down.
    fn retain(&mut self, keep: &dyn Fn(&str) -> bool);
}

impl<T: Fact> AnyTable for Table<T> {
    fn learn(&mut self, key: &str, object: Option<&Field<'_>>) -> Read<bool> {
        Ok(self.set(key, object.map(T::read).transpose()?))
    }

    fn retain(&mut self, keep: &dyn Fn(&str) -> bool) {
        Arc::make_mut(&mut self.known).retain(|key, _| keep(key));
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
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            namespaces: Table::of(FactKind::Namespace),
            local_queues: Table::of(FactKind::LocalQueue),
            cluster_queues: Table::of(FactKind::ClusterQueue),
            flavors: Table::of(FactKind::ResourceFlavor),
            checks: Table::of(FactKind::AdmissionCheck),
            claim_templates: Table::of(FactKind::ResourceClaimTemplate),
            claims: Table::of(FactKind::ResourceClaim),
            runtimes: Table::of(FactKind::TrainingRuntime),
            cluster_runtimes: Table::of(FactKind::ClusterTrainingRuntime),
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
        }
    }

    /// The names of a namespace's LocalQueues, sorted.
    pub fn queues_in(&self, namespace: &str) -> Vec<&str> {
        let names = self.local_queues.iter().filter_map(|(key, _)| {
            key.split_once('/').and_then(|(within, name)| (within == namespace).then_some(name))
        });
        let mut names: Vec<&str> = names.collect();
        names.sort_unstable();
        names
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub labels: Labels,
}

impl Fact for Namespace {
    fn read(object: &Field<'_>) -> Read<Self> {
        Ok(Self { labels: object.labels("metadata.labels")? })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LocalQueue {
    pub cluster_queue: String,
}

impl Fact for LocalQueue {
    fn read(object: &Field<'_>) -> Read<Self> {
        Ok(Self { cluster_queue: object.string("spec.clusterQueue")? })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterQueue {
    pub groups: Vec<ResourceGroup>,
    pub checks: Vec<AttachedCheck>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceGroup {
    pub resources: Vec<String>,
    pub flavors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttachedCheck {
    pub name: String,
    /// Empty for every flavor.
    pub on_flavors: Vec<String>,
}

impl Fact for ClusterQueue {
    fn read(object: &Field<'_>) -> Read<Self> {
        let groups = object.list("spec.resourceGroups", |group| {
            Ok(ResourceGroup {
                resources: group.strings("coveredResources")?,
                flavors: group.list("flavors", |flavor| flavor.string("name"))?,
            })
        })?;
        let checks = object.list("spec.admissionChecksStrategy.admissionChecks", |check| {
            Ok(AttachedCheck {
                name: check.string("name")?,
                on_flavors: check.strings("onFlavors")?,
            })
        })?;
        Ok(Self { groups, checks })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flavor {
    pub name: String,
    pub node_labels: Labels,
    /// Our annotations: its model and its price.
    pub annotations: Labels,
    #[serde(skip)]
    pub taints: Vec<Taint>,
    #[serde(skip)]
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Fact for Flavor {
    fn read(object: &Field<'_>) -> Read<Self> {
        let taint = |taint: &Field<'_>| {
            let (key, value) = (taint.string("key")?, taint.string("value")?);
            Ok(Taint { key, value, effect: taint.string("effect")? })
        };
        Ok(Self {
            name: object.string("metadata.name")?,
            node_labels: object.labels("spec.nodeLabels")?,
            annotations: object.labels_where("metadata.annotations", keys::is_read_annotation)?,
            taints: object.list("spec.nodeTaints", taint)?,
            tolerations: object.list("spec.tolerations", Toleration::read)?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AdmissionCheck {
    pub is_ours: bool,
    pub parameters: Option<Parameters>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameters {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Fact for AdmissionCheck {
    fn read(object: &Field<'_>) -> Read<Self> {
        let given = object.at("spec.parameters")?;
        let parameters = Parameters {
            group: given.string("apiGroup")?,
            kind: given.string("kind")?,
            name: given.string("name")?,
        };
        Ok(Self {
            is_ours: object.string("spec.controllerName")? == keys::CONTROLLER,
            parameters: given.is_present().then_some(parameters),
        })
    }
}

/// The spec of what a TrainJob is made from.
#[derive(Clone, Debug, PartialEq)]
pub struct Runtime(pub serde_json::Value);

impl Fact for Runtime {
    fn read(object: &Field<'_>) -> Read<Self> {
        Ok(Self(object.at("spec")?.to_value()))
    }
}
