//! The current snapshot, kept up to date from watches.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwapOption;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::{ApiError, Client};
use super::watch::{Change, follow};
use crate::api::{BUDGETS, EXCEPTIONS, POLICIES, Resource};
use crate::model::facts::{FactKind, Need};
use crate::model::field::Field;
use crate::model::json::Json;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;
use crate::policy::compile::Policy;
use crate::policy::exception::Exception;
use crate::policy::settings::Settings;
use crate::policy::snapshot::{Snapshot, Source};

/// Readers take a whole snapshot with no lock. There is none until everything has been listed.
#[derive(Default)]
pub struct Cache {
    current: ArcSwapOption<Snapshot>,
    changes: watch::Sender<()>,
}

impl Cache {
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.current.load_full()
    }

    pub fn publish(&self, snapshot: Snapshot) {
        self.current.store(Some(Arc::new(snapshot)));
        self.changes.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The snapshot, once there is one.
    pub async fn listed(&self) -> Arc<Snapshot> {
        let mut changes = self.subscribe();
        loop {
            if let Some(snapshot) = self.snapshot() {
                return snapshot;
            }
            let _ = changes.changed().await;
        }
    }

    /// Starts the watches that fill the cache.
    pub fn follow(
        self: &Arc<Self>,
        client: &Client,
        settings: Arc<Settings>,
        tasks: &mut JoinSet<()>,
    ) {
        let watched = FactKind::ALL
            .into_iter()
            .filter(|kind| !kind.is_read_on_demand())
            .map(Watched::Fact)
            .chain([Watched::Policies, Watched::Budgets, Watched::Exceptions]);
        let builder = Arc::new(Mutex::new(Builder {
            snapshot: Snapshot::new(Source::Cluster, settings),
            policies: Compiled::default(),
            budgets: Compiled::default(),
            exceptions: Compiled::default(),
            unlisted: watched.clone().collect(),
        }));
        for watched in watched {
            let (cache, builder) = (Arc::clone(self), Arc::clone(&builder));
            tasks.spawn(follow(client.clone(), watched.resource(), move |change| {
                let mut builder = builder.lock().unwrap_or_else(PoisonError::into_inner);
                // Kueue may be absent. Without our own CRDs, "no policies" would be a guess.
                if matches!(
                    (&change, watched),
                    (Change::Listed(_), _) | (Change::Absent, Watched::Fact(_))
                ) {
                    builder.unlisted.remove(&watched);
                }
                let is_news = match watched {
                    Watched::Fact(kind) => builder.fact(kind, change),
                    Watched::Policies => builder.policy(&change),
                    Watched::Budgets => builder.budget(&change),
                    Watched::Exceptions => builder.exception(&change),
                };
                match (builder.unlisted.is_empty(), is_news, watched) {
                    (true, true, _) => cache.publish(builder.snapshot.clone()),
                    // A new balance matters to warnings alone, and is no reason to judge anything again.
                    (true, false, Watched::Budgets) => {
                        cache.current.store(Some(builder.snapshot.clone().into()))
                    }
                    _ => {}
                }
            }));
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Watched {
    Fact(FactKind),
    Policies,
    Budgets,
    Exceptions,
}

impl Watched {
    fn resource(self) -> Resource {
        match self {
            Self::Fact(kind) => kind.into(),
            Self::Policies => POLICIES,
            Self::Budgets => BUDGETS,
            Self::Exceptions => EXCEPTIONS,
        }
    }
}

/// The objects of one of our own kinds, by name, each with the spec that it was compiled from.
struct Compiled<T>(BTreeMap<String, (Value, Arc<T>)>);

impl<T> Default for Compiled<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Compiled<T> {
    /// All of them, if this changed a spec.
    fn take(
        &mut self,
        change: &Change,
        compile: fn(&str, &Value) -> T,
    ) -> Option<impl Iterator<Item = Arc<T>>> {
        match change {
            Change::Put(name, object) => {
                let spec = object.get("spec").unwrap_or(&Value::Null);
                if self.0.get(name).is_some_and(|(known, _)| known == spec) {
                    return None;
                }
                self.0.insert(name.clone(), (spec.clone(), Arc::new(compile(name, spec))));
            }
            Change::Gone(name, _) => drop(self.0.remove(name)),
            Change::Listed(names) => self.0.retain(|name, _| names.contains(name)),
            Change::Absent => self.0.clear(),
        }
        Some(self.0.values().map(|(_, compiled)| Arc::clone(compiled)))
    }
}

struct Builder {
    snapshot: Snapshot,
    policies: Compiled<Policy>,
    budgets: Compiled<Budget>,
    exceptions: Compiled<Exception>,
    unlisted: HashSet<Watched>,
}

impl Builder {
    fn fact(&mut self, kind: FactKind, change: Change) -> bool {
        let table = self.snapshot.facts.table(kind);
        match change {
            Change::Put(key, object) => {
                match table.learn(&key, Some(&Field::root(&Json::of(&object)))) {
                    Ok(is_news) => return is_news,
                    Err(error) => {
                        tracing::warn!(?kind, key, %error, "cannot read this object");
                        table.retain(&|other| other != key);
                    }
                }
            }
            // Forgotten, not noted as absent: it may be back before the watch says so.
            Change::Gone(key, _) => table.retain(&|other| other != key),
            Change::Listed(keys) => table.retain(&|key| keys.contains(key)),
            Change::Absent => table.retain(&|_| false),
        }
        true
    }

    fn policy(&mut self, change: &Change) -> bool {
        let policies = self.policies.take(change, Policy::compile);
        policies.map(|policies| self.snapshot.set_policies(policies)).is_some()
    }

    fn exception(&mut self, change: &Change) -> bool {
        let exceptions = self.exceptions.take(change, Exception::compile);
        exceptions.map(|exceptions| self.snapshot.exceptions = exceptions.collect()).is_some()
    }

    fn budget(&mut self, change: &Change) -> bool {
        let balances = Arc::make_mut(&mut self.snapshot.balances);
        match change {
            Change::Put(name, object) => {
                drop(balances.insert(name.clone(), Balance::on(object).into()))
            }
            Change::Gone(name, _) => drop(balances.remove(name)),
            Change::Listed(_) | Change::Absent => {}
        }
        let budgets = self.budgets.take(change, Budget::compile);
        budgets.map(|budgets| self.snapshot.set_budgets(budgets)).is_some()
    }
}

/// A copy of the snapshot that also knows these objects, read live. A watch lags its API server,
/// so an object that the cache lacks may have been created a moment ago.
pub async fn with_live(
    client: &Client,
    snapshot: &Snapshot,
    needs: &[Need],
) -> Result<Snapshot, ApiError> {
    let mut fuller = snapshot.clone();
    for need in needs {
        let object = client.get(need.kind.into(), &need.key).await?;
        let object = object.as_ref().map(Json::of);
        let learned = fuller
            .facts
            .table(need.kind)
            .learn(&need.key, object.as_ref().map(Field::root).as_ref());
        learned.map_err(|error| ApiError::Transport(format!("{need} is unreadable: {error}")))?;
    }
    Ok(fuller)
}
