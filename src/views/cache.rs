//! What the console has last read. It is kept so that a large or unreachable cluster still gives a
//! page quickly.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::watch;

use super::decisions::{DecisionLog, JournalExport};
use super::installation;
use super::listing::Unavailable;
use super::overview::Overview;
use crate::api::WORKLOADS;
use crate::cluster::client::NamespacedClient;
use crate::cluster::now;
use crate::cluster::reader::ClusterReader;
use crate::model::duration::Seconds;
use crate::policy::settings::Settings;

/// How long a page waits for a refresh before it shows the previous overview.
const REFRESH_WAIT: Duration = Duration::from_millis(500);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The age at which an overview is called stale. The console's style sheet uses the same time.
const STALE_AFTER: Seconds = Seconds(60);
const MAX_NAMESPACES: usize = 16;

pub struct ViewCache {
    pub cluster: NamespacedClient,
    pub settings: Arc<Settings>,
    /// The overview of each namespace. The key None is the whole cluster.
    overviews: Mutex<HashMap<Option<String>, watch::Sender<CachedOverview>>>,
    /// The decisions, with the signed head of the journal that they were read from.
    decision_log: tokio::sync::Mutex<Option<(String, Arc<DecisionLog>)>>,
}

#[derive(Clone, Default)]
pub struct CachedOverview {
    /// The result of the last refresh that succeeded.
    latest: Option<Arc<Overview>>,
    /// Why the most recent refresh failed, if it did.
    failure: Option<String>,
    is_refreshing: bool,
    refreshed_at: Option<Instant>,
}

/// Says that an overview is out of date.
#[derive(Serialize)]
pub struct Staleness {
    pub age: Seconds,
    /// Why it could not be refreshed. If this is None, a refresh is under way.
    pub failure: Option<String>,
}

impl CachedOverview {
    pub fn get(&self) -> Result<&Overview, Unavailable> {
        self.latest
            .as_deref()
            .ok_or_else(|| Unavailable::Unreachable(self.failure.clone().unwrap_or_default()))
    }

    pub fn staleness(&self) -> Option<Staleness> {
        let age = now().since(self.latest.as_ref()?.read_at);
        (self.failure.is_some() || age >= STALE_AFTER)
            .then(|| Staleness { age, failure: self.failure.clone() })
    }

    fn is_refresh_due(&self) -> bool {
        !self.is_refreshing
            && self.refreshed_at.is_none_or(|time| time.elapsed() > MIN_REFRESH_INTERVAL)
    }
}

impl ViewCache {
    pub async fn open(cluster: NamespacedClient) -> anyhow::Result<Self> {
        let settings = installation::reader(&cluster, None).await?.snapshot.settings;
        Ok(Self {
            cluster,
            settings,
            overviews: Mutex::default(),
            decision_log: tokio::sync::Mutex::default(),
        })
    }

    /// Starts an uncached read of the cluster.
    pub fn reader(&self) -> ClusterReader {
        ClusterReader::new(self.cluster.client.clone(), Arc::clone(&self.settings))
    }

    /// The namespace to start in: None, for all of them, if the viewer may list Workloads
    /// everywhere, and otherwise the context's.
    pub async fn default_namespace(&self) -> Option<String> {
        let client = &self.cluster.client;
        if client.may_list(WORKLOADS).await {
            None
        } else {
            Some(client.default_namespace().to_owned())
        }
    }

    /// Starts a refresh in the background, unless one is under way or has only just ended.
    pub fn refresh(&self, namespace: Option<String>) -> watch::Receiver<CachedOverview> {
        let mut overviews = self.overviews.lock().unwrap_or_else(PoisonError::into_inner);
        if overviews.len() > MAX_NAMESPACES {
            overviews.retain(|cached, _| cached.is_none() || *cached == namespace);
        }
        let sender = overviews.entry(namespace.clone()).or_default().clone();
        let receiver = sender.subscribe();
        if receiver.borrow().is_refresh_due() {
            sender.send_modify(|cached| cached.is_refreshing = true);
            let reader = self.reader();
            tokio::spawn(async move {
                let result = Overview::read(reader, namespace.as_deref()).await;
                sender.send_modify(|cached| {
                    cached.is_refreshing = false;
                    cached.refreshed_at = Some(Instant::now());
                    cached.failure = result.as_ref().err().map(ToString::to_string);
                    if let Ok(overview) = result {
                        cached.latest = Some(Arc::new(overview));
                    }
                });
            });
        }
        receiver
    }

    /// Refreshes the overview and waits for it: without limit the first time, and briefly after that.
    pub async fn overview(&self, namespace: Option<String>) -> CachedOverview {
        let mut receiver = self.refresh(namespace);
        let wait =
            if receiver.borrow().refreshed_at.is_some() { REFRESH_WAIT } else { Duration::MAX };
        let _ = tokio::time::timeout(wait, receiver.wait_for(|cached| !cached.is_refreshing)).await;
        receiver.borrow().clone()
    }

    /// The journal's decisions. They are read and verified again only when the journal's head changes.
    pub async fn decision_log(&self) -> Result<Arc<DecisionLog>, Unavailable> {
        let head = installation::read_journal(&self.cluster, async |journal| {
            Ok(journal.signed_head.to_string())
        });
        let head = head.await.map_err(Unavailable::from_journal_error)?;
        let mut cached = self.decision_log.lock().await;
        if let Some((cached_head, log)) = &*cached
            && *cached_head == head
        {
            return Ok(Arc::clone(log));
        }
        let export = JournalExport::from_cluster(&self.cluster)
            .await
            .map_err(Unavailable::from_journal_error)?;
        let log = Arc::new(DecisionLog::read(export));
        *cached = Some((head, Arc::clone(&log)));
        Ok(log)
    }
}
