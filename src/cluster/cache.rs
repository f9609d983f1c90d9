//! The current snapshot, kept up to date from watches.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwapOption;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::{ApiError, Client};
use super::watch::{Change, follow};
use crate::api::{POLICIES, Resource};
use crate::model::facts::{FactKind, Need};
use crate::model::field::Field;
use crate::model::json::Json;
use crate::policy::compile::Policy;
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
        let watched = FactKind::ALL.map(Some).into_iter().chain([None]);
        let resource = |kind: Option<FactKind>| kind.map_or(POLICIES, Resource::from);
        let builder = Arc::new(Mutex::new(Builder {
            snapshot: Snapshot::new(Source::Cluster, settings),
            policies: BTreeMap::new(),
            unlisted: watched.clone().map(resource).collect(),
        }));
        for kind in watched {
            let (cache, builder) = (Arc::clone(self), Arc::clone(&builder));
            tasks.spawn(follow(client.clone(), resource(kind), move |change| {
                let mut builder = builder.lock().unwrap_or_else(PoisonError::into_inner);
                // Kueue may be absent. Without our own CRD, "no policies" would be a guess.
                if matches!((&change, kind), (Change::Listed(_), _) | (Change::Absent, Some(_))) {
                    builder.unlisted.remove(&resource(kind));
                }
                let is_news = match kind {
                    Some(kind) => builder.fact(kind, change),
                    None => builder.policy(change),
                };
                if is_news && builder.unlisted.is_empty() {
                    cache.publish(builder.snapshot.clone());
                }
            }));
        }
    }
}

struct Builder {
    snapshot: Snapshot,
    policies: BTreeMap<String, Arc<Policy>>,
    unlisted: HashSet<Resource>,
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

    fn policy(&mut self, change: Change) -> bool {
        match change {
            Change::Put(name, object) => {
                let spec = object.get("spec").unwrap_or(&Value::Null);
                if self.policies.get(&name).is_some_and(|policy| policy.source == *spec) {
                    return false;
                }
                let policy = Policy::compile(&name, spec);
                if let Some(mistake) = policy.mistakes.first() {
                    tracing::error!(policy = name, %mistake, "malformed policy");
                }
                self.policies.insert(name, Arc::new(policy));
            }
            Change::Gone(name, _) => drop(self.policies.remove(&name)),
            Change::Listed(names) => self.policies.retain(|name, _| names.contains(name)),
            Change::Absent => self.policies.clear(),
        }
        self.snapshot.set_policies(self.policies.values().cloned());
        true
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
