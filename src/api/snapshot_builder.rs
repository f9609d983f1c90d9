//! Turning Kubernetes objects into a [`Snapshot`].
//!
//! Watches, listings, live reads and files all go through this one builder, so an object means the
//! same wherever it came from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::kueue;
use super::meta::{decode, explain};
use crate::model::devices::Devices;
use crate::model::facts::{FactKind, Facts, MissingFact, Namespace, Runtime};
use crate::model::field::{Field, Malformed, Read};
use crate::model::json::Json;
use crate::model::priority::PriorityClass;
use crate::policy::budget::Budget;
use crate::policy::budget::status::PrintedBalance;
use crate::policy::compile::Policy;
use crate::policy::exception::Exception;
use crate::policy::snapshot::Snapshot;

/// A kind of object that goes into a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InputKind {
    Policy,
    Budget,
    Exception,
    Fact(FactKind),
}

impl InputKind {
    /// gpugate's own kinds.
    pub const OWN: [Self; 3] = [Self::Policy, Self::Budget, Self::Exception];

    /// The kinds that are listed or watched in full. Any other is read by name when a rule needs it.
    pub fn listed() -> impl Iterator<Item = Self> {
        let facts = FactKind::ALL.into_iter().filter(|kind| !kind.is_read_on_demand());
        Self::OWN.into_iter().chain(facts.map(Self::Fact))
    }
}

/// What adding an object changed in the snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Changed {
    Nothing,
    /// Only a budget's status. It affects warnings, but no decision.
    Balance,
    /// Something that decisions rest on.
    Inputs,
}

/// Edits a snapshot one object at a time. A `key` is `name` or `namespace/name`.
pub struct SnapshotBuilder {
    snapshot: Snapshot,
    policies: Edits<Policy>,
    budgets: Edits<Budget>,
    exceptions: Edits<Exception>,
}

impl SnapshotBuilder {
    /// Starts from the contents of `snapshot`, which may be empty.
    pub fn new(snapshot: Snapshot) -> Self {
        Self { snapshot, policies: Edits(None), budgets: Edits(None), exceptions: Edits(None) }
    }

    /// Adds an object, or replaces the one with the same key.
    ///
    /// A fact that cannot be read is an error, and becomes unknown. An invalid policy, budget or
    /// exception is added with its [validation errors](Self::validation_errors), because leaving it
    /// out would let work through.
    pub fn put(
        &mut self,
        kind: InputKind,
        key: &str,
        object: &Value,
    ) -> Result<Changed, Malformed> {
        let snapshot = &mut self.snapshot;
        let spec = object.get("spec").unwrap_or(&Value::Null);
        let inputs_changed = match kind {
            InputKind::Policy => self.policies.put(snapshot.policies(), key, spec),
            InputKind::Exception => self.exceptions.put(&snapshot.exceptions, key, spec),
            InputKind::Budget => {
                let balances = Arc::make_mut(&mut snapshot.balances);
                match PrintedBalance::read(object) {
                    Some(balance) => balances.insert(key.to_owned(), Arc::new(balance)),
                    None => balances.remove(key),
                };
                self.budgets.put(snapshot.budgets(), key, spec)
            }
            InputKind::Fact(kind) => {
                let changed = put_fact(&mut snapshot.facts, kind, key, object);
                if changed.is_err() {
                    snapshot.facts.table(kind).retain(&|other| other != key);
                }
                changed?
            }
        };
        Ok(match kind {
            _ if inputs_changed => Changed::Inputs,
            InputKind::Budget => Changed::Balance,
            _ => Changed::Nothing,
        })
    }

    /// Records that a needed object does not exist, so that the rules stop asking for it.
    pub fn put_absent(&mut self, need: &MissingFact) {
        self.snapshot.facts.table(need.kind).set_absent(&need.key);
    }

    /// Records whether gpugate lacks the right to read a kind. Returns whether that has changed.
    pub fn set_forbidden(&mut self, kind: FactKind, is_forbidden: bool) -> bool {
        self.snapshot.facts.table(kind).set_forbidden(is_forbidden)
    }

    /// Records a ResourceClaimTemplate that asks for no accelerator.
    pub fn put_empty_claim_template(&mut self, key: &str) {
        self.snapshot.facts.claim_templates.set(key, Some(Devices::default()));
    }

    /// Removes the objects of this kind whose keys fail `keep`. A removed fact becomes unknown, not
    /// absent, because it may be created again before a watch says so.
    pub fn retain(&mut self, kind: InputKind, keep: impl Fn(&str) -> bool) {
        let snapshot = &mut self.snapshot;
        match kind {
            InputKind::Policy => self.policies.retain(snapshot.policies(), keep),
            InputKind::Exception => self.exceptions.retain(&snapshot.exceptions, keep),
            InputKind::Budget => {
                Arc::make_mut(&mut snapshot.balances).retain(|name, _| keep(name));
                self.budgets.retain(snapshot.budgets(), keep);
            }
            InputKind::Fact(kind) => snapshot.facts.table(kind).retain(&keep),
        }
    }

    /// What is wrong with the spec of a policy, budget or exception that has been added.
    pub fn validation_errors(&self, kind: InputKind, name: &str) -> &[Malformed] {
        let snapshot = &self.snapshot;
        let errors = match kind {
            InputKind::Policy => self.policies.get(snapshot.policies(), name).map(|p| &p.errors),
            InputKind::Budget => self.budgets.get(snapshot.budgets(), name).map(|b| &b.errors),
            InputKind::Exception => {
                self.exceptions.get(&snapshot.exceptions, name).map(|e| &e.errors)
            }
            InputKind::Fact(_) => None,
        };
        errors.map_or(&[], Vec::as_slice)
    }

    /// Returns the snapshot with every edit so far. It shares whatever did not change with the last one.
    pub fn build(&mut self) -> Snapshot {
        if let Some(policies) = self.policies.0.take() {
            self.snapshot.set_policies(policies.into_values());
        }
        if let Some(budgets) = self.budgets.0.take() {
            self.snapshot.set_budgets(budgets.into_values());
        }
        if let Some(exceptions) = self.exceptions.0.take() {
            self.snapshot.exceptions = exceptions.into_values().collect();
        }
        self.snapshot.clone()
    }
}

/// Returns whether anything changed.
fn put_fact(facts: &mut Facts, kind: FactKind, key: &str, object: &Value) -> Read<bool> {
    fn read<T>(object: &Value, read: fn(&Field<'_>) -> Read<T>) -> Read<Option<T>> {
        read(&Field::root(&Json::of(object))).map(Some)
    }
    fn translate<V: DeserializeOwned, T>(object: &Value, to_model: fn(&V) -> T) -> Read<Option<T>> {
        let view = decode(object.clone()).map_err(|error| explain(&error, object))?;
        Ok(Some(to_model(&view)))
    }
    Ok(match kind {
        FactKind::LocalQueue => {
            facts.local_queues.set(key, translate(object, kueue::LocalQueue::to_model)?)
        }
        FactKind::ClusterQueue => {
            facts.cluster_queues.set(key, translate(object, kueue::ClusterQueue::to_model)?)
        }
        FactKind::ResourceFlavor => {
            facts.flavors.set(key, translate(object, kueue::ResourceFlavor::to_model)?)
        }
        FactKind::AdmissionCheck => {
            facts.checks.set(key, translate(object, kueue::AdmissionCheck::to_model)?)
        }
        FactKind::Namespace => facts.namespaces.set(key, read(object, Namespace::read)?),
        FactKind::ResourceClaimTemplate => {
            facts.claim_templates.set(key, read(object, Devices::read)?)
        }
        FactKind::ResourceClaim => facts.claims.set(key, read(object, Devices::read)?),
        FactKind::TrainingRuntime => facts.runtimes.set(key, read(object, Runtime::read)?),
        FactKind::ClusterTrainingRuntime => {
            facts.cluster_runtimes.set(key, read(object, Runtime::read)?)
        }
        FactKind::Cohort => facts.cohorts.set(key, translate(object, kueue::Cohort::to_model)?),
        FactKind::WorkloadPriorityClass => {
            facts.workload_priority_classes.set(key, read(object, PriorityClass::read)?)
        }
        FactKind::PriorityClass => {
            facts.priority_classes.set(key, read(object, PriorityClass::read)?)
        }
    })
}

/// One of gpugate's own kinds, compiled from its spec.
trait Compiled {
    fn from_spec(name: &str, spec: &Value) -> Self;
    fn name(&self) -> &str;
    fn source(&self) -> &Value;
}

macro_rules! impl_compiled {
    ($($kind:ty),*) => {$(
        impl Compiled for $kind {
            fn from_spec(name: &str, spec: &Value) -> Self {
                Self::compile(name, spec)
            }

            fn name(&self) -> &str {
                &self.name
            }

            fn source(&self) -> &Value {
                &self.source
            }
        }
    )*};
}

impl_compiled!(Policy, Budget, Exception);

/// All objects of one kind by name, or None if none has changed since the last build. Collecting the
/// edits means that a listing of many policies builds their index once.
///
/// Each method takes `built`, the objects that the snapshot has now.
struct Edits<T>(Option<BTreeMap<String, Arc<T>>>);

impl<T: Compiled> Edits<T> {
    fn get<'a>(&'a self, built: &'a [Arc<T>], name: &str) -> Option<&'a Arc<T>> {
        match &self.0 {
            Some(edited) => edited.get(name),
            None => built.iter().find(|object| object.name() == name),
        }
    }

    /// Compiles the spec unless it is known already. Returns whether anything changed.
    fn put(&mut self, built: &[Arc<T>], name: &str, spec: &Value) -> bool {
        if self.get(built, name).is_some_and(|known| known.source() == spec) {
            return false;
        }
        self.edit(built).insert(name.to_owned(), Arc::new(T::from_spec(name, spec)));
        true
    }

    fn retain(&mut self, built: &[Arc<T>], keep: impl Fn(&str) -> bool) {
        self.edit(built).retain(|name, _| keep(name));
    }

    fn edit(&mut self, built: &[Arc<T>]) -> &mut BTreeMap<String, Arc<T>> {
        self.0.get_or_insert_with(|| {
            built.iter().map(|object| (object.name().to_owned(), Arc::clone(object))).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::snapshot::FactSource;

    const NAMESPACE: InputKind = InputKind::Fact(FactKind::Namespace);

    fn builder() -> SnapshotBuilder {
        SnapshotBuilder::new(Snapshot::new(FactSource::Cluster, Arc::default()))
    }

    #[test]
    fn a_new_budget_status_changes_the_balance_and_keeps_the_compiled_budget() {
        let mut builder = builder();
        let budget = |hours, held| json!({"spec": {"gpuHours": hours}, "status": {"held": held, "periodStart": "2027-01-01T00:00:00Z"}});
        assert_eq!(builder.put(InputKind::Budget, "b", &budget(10, 0)), Ok(Changed::Inputs));
        let before = builder.build();
        assert_eq!(builder.put(InputKind::Budget, "b", &budget(10, 3)), Ok(Changed::Balance));
        let after = builder.build();
        assert_eq!((before.balances["b"].held, after.balances["b"].held), (0, 3));
        assert!(Arc::ptr_eq(&before.budgets()[0], &after.budgets()[0]));
        assert_eq!(builder.put(InputKind::Budget, "b", &budget(20, 3)), Ok(Changed::Inputs));
    }

    #[test]
    fn edits_to_a_built_snapshot_replace_and_remove_by_name() {
        let policy = |version| json!({"spec": {"version": version}});
        let mut first = builder();
        for name in ["kept", "removed", "replaced"] {
            first.put(InputKind::Policy, name, &policy("1")).unwrap();
        }
        let mut second = SnapshotBuilder::new(first.build());
        assert_eq!(second.put(InputKind::Policy, "kept", &policy("1")), Ok(Changed::Nothing));
        second.put(InputKind::Policy, "replaced", &policy("2")).unwrap();
        second.retain(InputKind::Policy, |name| name != "removed");
        let snapshot = second.build();
        let found: Vec<_> =
            snapshot.policies().iter().map(|p| (&*p.name, &*p.spec.version)).collect();
        assert_eq!(found, [("kept", "1"), ("replaced", "2")]);
    }

    #[test]
    fn a_fact_that_becomes_unreadable_is_unknown_until_it_is_read_again() {
        let mut builder = builder();
        builder.put(NAMESPACE, "ml", &json!({"metadata": {"labels": {"team": "a"}}})).unwrap();
        assert!(builder.put(NAMESPACE, "ml", &json!({"metadata": {"labels": 7}})).is_err());
        let need = builder.build().facts.namespaces.get("ml").unwrap_err();
        builder.put_absent(&need);
        assert_eq!(builder.build().facts.namespaces.get("ml"), Ok(None));
    }
}
