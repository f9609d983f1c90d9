//! The console's connection to the cluster, and what it has read there.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::cache::{Cache, Reading};
use super::decisions::DecisionLog;
use super::local_reconciler::LocalReconciler;
use super::overview::Overview;
use crate::api::WORKLOADS;
use crate::cluster::access::{Access, may_i, who_am_i};
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::connection::Connection;

const MAX_NAMESPACES: usize = 16;
/// How long a page waits to learn who the viewer is, once the connection has been renewed.
const VIEWER_WAIT: Duration = Duration::from_millis(500);

/// Keeps a session, and starts another when the kubeconfig changes or the cluster has been lost.
pub struct Sessions {
    connection: Connection,
    current: tokio::sync::Mutex<Arc<Session>>,
}

pub struct Session {
    pub cluster: NamespacedClient,
    pub viewer: Viewer,
    /// The kubeconfig that it was started with.
    fingerprint: Option<String>,
    has_failed: AtomicBool,
    caches: Arc<Caches>,
}

#[derive(Clone)]
pub struct Viewer {
    pub name: Option<String>,
    /// The context's namespace, if the viewer may not list the Workloads of all.
    pub home: Option<String>,
}

struct Caches {
    /// The overview of each namespace. The key None is the whole cluster.
    overviews: Mutex<HashMap<Option<String>, Arc<Cache<Overview>>>>,
    reconciler: Cache<LocalReconciler>,
    decisions: Cache<DecisionLog>,
}

impl Default for Caches {
    fn default() -> Self {
        Self {
            overviews: Mutex::default(),
            reconciler: Cache::new("the plan"),
            decisions: Cache::new("the journal"),
        }
    }
}

impl Viewer {
    async fn read(cluster: &NamespacedClient) -> Result<Self, ApiError> {
        let (client, all_workloads) = (&cluster.client, Access::to("list", WORKLOADS));
        let (name, sees_all) = tokio::join!(who_am_i(client), may_i(client, &all_workloads));
        Ok(Self {
            name: name.ok().flatten(),
            home: (!sees_all?).then(|| client.default_namespace().to_owned()),
        })
    }
}

impl Sessions {
    pub async fn open(connection: Connection) -> Result<Self, ApiError> {
        let (fingerprint, cluster) = (connection.fingerprint(), connection.open().await?);
        let (viewer, has_failed) = (Viewer::read(&cluster).await?, AtomicBool::new(false));
        let session = Session { cluster, viewer, fingerprint, has_failed, caches: Arc::default() };
        Ok(Self { connection, current: Arc::new(session).into() })
    }

    pub async fn current(&self) -> Arc<Session> {
        let mut current = self.current.lock().await;
        let fingerprint = self.connection.fingerprint();
        let has_changed = fingerprint != current.fingerprint;
        // A kubeconfig that is being rewritten cannot be read for a moment, and the old session goes on.
        if (has_changed || current.has_failed.load(Ordering::Relaxed))
            && let Ok(cluster) = self.connection.open().await
        {
            let viewer = tokio::time::timeout(VIEWER_WAIT, Viewer::read(&cluster))
                .await
                .ok()
                .and_then(Result::ok);
            // Other credentials may have other rights, so nothing that the old ones have read is shown.
            let caches = if has_changed { Arc::default() } else { Arc::clone(&current.caches) };
            let has_failed = AtomicBool::new(viewer.is_none());
            let viewer = viewer.unwrap_or_else(|| current.viewer.clone());
            *current = Arc::new(Session { cluster, viewer, fingerprint, has_failed, caches });
        }
        Arc::clone(&current)
    }
}

impl Session {
    /// Has the next page connect anew, which also renews a token that comes from a file or a plugin.
    pub fn note_failure(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    pub async fn overview(&self, namespace: Option<String>) -> Reading<Overview> {
        let cache = {
            let mut overviews =
                self.caches.overviews.lock().unwrap_or_else(PoisonError::into_inner);
            if overviews.len() > MAX_NAMESPACES {
                overviews.retain(|cached, _| cached.is_none() || *cached == namespace);
            }
            Arc::clone(
                overviews
                    .entry(namespace.clone())
                    .or_insert_with(|| Cache::new("the cluster").into()),
            )
        };
        let cluster = self.cluster.clone();
        cache.read(async move || Overview::read(&cluster, namespace).await).await
    }

    pub async fn reconciler(&self) -> Reading<LocalReconciler> {
        let cluster = self.cluster.clone();
        self.caches.reconciler.read(async move || LocalReconciler::read(&cluster).await).await
    }

    pub async fn decisions(&self) -> Reading<DecisionLog> {
        let (cluster, earlier) = (self.cluster.clone(), self.caches.decisions.latest());
        self.caches.decisions.read(async move || DecisionLog::read(&cluster, earlier).await).await
    }
}
