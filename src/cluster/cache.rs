//! The current snapshot, kept up to date from watches.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwapOption;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::{ApiError, Client};
use super::watch::{Change, follow};
use crate::api::Resource;
use crate::api::snapshot_builder::{Changed, InputKind, SnapshotBuilder};
use crate::model::facts::MissingFact;
use crate::policy::settings::Settings;
use crate::policy::snapshot::{FactSource, Snapshot};

/// Holds the latest snapshot, which readers take without a lock.
#[derive(Default)]
pub struct Cache {
    current: ArcSwapOption<Snapshot>,
    changes: watch::Sender<()>,
}

impl Cache {
    /// Returns None until every watched kind has been listed once.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.current.load_full()
    }

    /// Replaces the snapshot, and wakes the subscribers.
    pub fn publish(&self, snapshot: Snapshot) {
        self.current.store(Some(Arc::new(snapshot)));
        self.changes.send_replace(());
    }

    /// The receiver wakes whenever something that decisions rest on has changed.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Waits until there is a snapshot, and returns it.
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
        let updater = Arc::new(Mutex::new(Updater {
            cache: Arc::clone(self),
            builder: SnapshotBuilder::new(Snapshot::new(FactSource::Cluster, settings)),
            unlisted: InputKind::listed().collect(),
        }));
        for kind in InputKind::listed() {
            let updater = Arc::clone(&updater);
            tasks.spawn(follow(client.clone(), kind.into(), move |change| {
                updater.lock().unwrap_or_else(PoisonError::into_inner).on_change(kind, change);
            }));
        }
    }
}

/// Applies the changes from all watches to one builder, and publishes the result.
struct Updater {
    cache: Arc<Cache>,
    builder: SnapshotBuilder,
    /// The kinds whose first list has not ended. Nothing is published while there are any.
    unlisted: HashSet<InputKind>,
}

impl Updater {
    fn on_change(&mut self, kind: InputKind, change: Change) {
        let changed = self.apply(kind, change);
        if !self.unlisted.is_empty() {
            return;
        }
        match changed {
            Changed::Inputs => self.cache.publish(self.builder.build()),
            // A balance affects only warnings, so subscribers need not judge anything again.
            Changed::Balance => self.cache.current.store(Some(Arc::new(self.builder.build()))),
            Changed::Nothing => {}
        }
    }

    fn apply(&mut self, kind: InputKind, change: Change) -> Changed {
        match change {
            Change::Put(key, object) => match self.builder.put(kind, &key, &object) {
                Ok(changed) => return changed,
                Err(error) => {
                    let kind = Resource::from(kind).kind;
                    tracing::warn!(kind, key, %error, "cannot read this object");
                }
            },
            Change::Gone(key, _) => self.builder.retain(kind, |other| other != key),
            Change::Listed(keys) => {
                self.builder.retain(kind, |key| keys.contains(key));
                self.unlisted.remove(&kind);
                if let InputKind::Fact(kind) = kind {
                    self.builder.set_forbidden(kind, false);
                }
            }
            Change::Forbidden => match kind {
                // Once a kind has been listed, its last copy is better than none, and the watch resumes.
                InputKind::Fact(fact) if fact.is_optional() && self.unlisted.contains(&kind) => {
                    self.unlisted.remove(&kind);
                    if !self.builder.set_forbidden(fact, true) {
                        return Changed::Nothing;
                    }
                }
                _ => return Changed::Nothing,
            },
            Change::Absent => {
                self.builder.retain(kind, |_| false);
                // Kueue and the other sources of facts are optional. Our own CRDs are not: without
                // them, an empty list of policies would only be a guess.
                if matches!(kind, InputKind::Fact(_)) {
                    self.unlisted.remove(&kind);
                }
            }
        }
        Changed::Inputs
    }
}

/// Reads the needed objects from the API server, and returns a copy of the snapshot with them added.
/// A watch lags behind, so an object that the cache lacks may have been created a moment ago.
pub async fn with_live(
    client: &Client,
    snapshot: &Snapshot,
    needs: &[MissingFact],
) -> Result<Snapshot, ApiError> {
    let mut builder = SnapshotBuilder::new(snapshot.clone());
    for need in needs {
        let unreadable = |error| ApiError::Transport(format!("{need} is unreadable: {error}"));
        match client.get(need.kind.into(), &need.key).await? {
            Some(object) => {
                builder.put(InputKind::Fact(need.kind), &need.key, &object).map_err(unreadable)?;
            }
            None => builder.put_absent(need),
        }
    }
    Ok(builder.build())
}
