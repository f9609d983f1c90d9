//! What the console reads, and keeps so that a large or unreachable cluster still gives a page.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::api::WORKLOADS;
use crate::cluster::client::{ApiError, NamespacedClient};
use crate::cluster::reader::ClusterReader;
use crate::evidence::entry::{Body, Entry};
use crate::evidence::verify::{Breach, Summary, Verifier};
use crate::journal::JournalError;
use crate::journal::reader::Journal;
use crate::policy::settings::Settings;
use crate::views::decisions::Line;
use crate::views::decisions::export::Source;
use crate::views::installation;
use crate::views::overview::Overview;

/// How long a page waits for a new reading before it shows the last one, and says so.
const PATIENCE: Duration = Duration::from_millis(500);
const FRESH: Duration = Duration::from_secs(1);
const MOST_NAMESPACES: usize = 16;

pub struct Sources {
    pub cluster: NamespacedClient,
    pub settings: Arc<Settings>,
    readings: Mutex<HashMap<String, watch::Sender<Reading>>>,
    chain: tokio::sync::Mutex<Option<(String, Arc<Chain>)>>,
}

#[derive(Clone, Default)]
pub struct Reading {
    /// The last that succeeded.
    pub overview: Option<Arc<Overview>>,
    /// Why the one after it did not.
    pub failure: Option<String>,
    pub is_under_way: bool,
    ended: Option<Instant>,
}

/// The journal's decisions, oldest first, and whether it verifies.
pub struct Chain {
    pub lines: Vec<Line>,
    pub state: Result<Summary, String>,
}

/// Why there is nothing to show from a source.
pub enum Lack {
    Forbidden(String),
    Unreachable(String),
    Damaged(String),
    Empty(String),
}

impl Lack {
    pub fn of_journal(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(JournalError::Api(error)) if error.has_code(403) => {
                Self::Forbidden("gpugate's journal".to_owned())
            }
            Some(JournalError::Api(error)) => Self::Unreachable(error.to_string()),
            Some(_) => Self::Damaged(error.to_string()),
            None if error.is::<ApiError>() => Self::Unreachable(error.to_string()),
            None => Self::Empty(format!("Nothing is recorded: {error}.")),
        }
    }
}

impl Sources {
    pub async fn open(cluster: NamespacedClient) -> anyhow::Result<Self> {
        let settings = installation::reader(&cluster, None).await?.snapshot.settings;
        Ok(Self {
            cluster,
            settings,
            readings: Mutex::default(),
            chain: tokio::sync::Mutex::default(),
        })
    }

    pub fn survey(&self) -> ClusterReader {
        ClusterReader::new(self.cluster.client.clone(), Arc::clone(&self.settings))
    }

    pub async fn first_namespace(&self, named: Option<String>) -> String {
        let client = &self.cluster.client;
        match named {
            Some(namespace) => namespace,
            None if client.may_list(WORKLOADS).await => String::new(),
            None => client.default_namespace().to_owned(),
        }
    }

    /// Starts a reading, unless one is under way or has only just ended.
    pub fn refresh(&self, namespace: &str) -> watch::Receiver<Reading> {
        let mut readings = self.readings();
        if readings.len() > MOST_NAMESPACES {
            readings.retain(|known, _| known.is_empty() || known == namespace);
        }
        let sender = readings.entry(namespace.to_owned()).or_default().clone();
        let is_due = |reading: &Reading| {
            !reading.is_under_way && reading.ended.is_none_or(|ended| ended.elapsed() > FRESH)
        };
        let receiver = sender.subscribe();
        if is_due(&receiver.borrow()) {
            sender.send_modify(|reading| reading.is_under_way = true);
            let (survey, namespace) =
                (self.survey(), Some(namespace.to_owned()).filter(|name| !name.is_empty()));
            tokio::spawn(async move {
                let read = Overview::read(survey, namespace.as_deref()).await;
                sender.send_modify(|reading| {
                    let (overview, failure) =
                        (reading.overview.take(), read.as_ref().err().map(ApiError::to_string));
                    *reading = Reading {
                        overview: read.ok().map(Arc::new).or(overview),
                        failure,
                        is_under_way: false,
                        ended: Some(Instant::now()),
                    };
                });
            });
        }
        receiver
    }

    pub async fn overview(&self, namespace: &str) -> Reading {
        let mut receiver = self.refresh(namespace);
        let patience = if receiver.borrow().ended.is_some() { PATIENCE } else { Duration::MAX };
        let _ = tokio::time::timeout(patience, receiver.wait_for(|reading| !reading.is_under_way))
            .await;
        receiver.borrow().clone()
    }

    /// Read again only when the journal has another head.
    pub async fn chain(&self) -> Result<Arc<Chain>, Lack> {
        let head = installation::read_journal(&self.cluster, async |journal: &Journal| {
            Ok(journal.signed_head.to_string())
        })
        .await;
        let (head, mut kept) =
            (head.map_err(|error| Lack::of_journal(&error))?, self.chain.lock().await);
        if let Some((_, chain)) = kept.as_ref().filter(|(known, _)| *known == head) {
            return Ok(Arc::clone(chain));
        }
        let source =
            Source::from_cluster(&self.cluster).await.map_err(|error| Lack::of_journal(&error))?;
        let chain = Arc::new(Chain::of(source));
        *kept = Some((head, Arc::clone(&chain)));
        Ok(chain)
    }

    fn readings(&self) -> MutexGuard<'_, HashMap<String, watch::Sender<Reading>>> {
        self.readings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Chain {
    fn of(source: Source) -> Self {
        let (mut lines, mut verifier) = (Vec::new(), Verifier::new(source.trusted.clone(), None));
        let read = source.values(|number, value| {
            verifier.take(number, &value)?;
            if let Ok(entry) = serde_json::from_value::<Entry>(value)
                && let Body::Decision(evidence) = &entry.body
            {
                lines.push(Line::of(&entry, evidence));
            }
            Ok(())
        });
        let state = read
            .map_err(|error| error.to_string())
            .and_then(|()| verifier.finish().map_err(|breach: Breach| breach.to_string()));
        Self { lines, state }
    }
}
