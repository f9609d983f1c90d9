//! A value that is read in the background, so that a large or unreachable cluster still gives a page quickly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::listing::Unavailable;
use crate::cluster::now;
use crate::model::time::Time;

/// How long a page waits for a new reading before it shows the previous one, or says that it is loading.
const WAIT: Duration = Duration::from_millis(400);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// A page that shows a reading which ended longer ago than this loads again when the next is there.
const OUTDATED_AFTER: Duration = Duration::from_secs(10);

pub struct Cache<T> {
    /// What is read, in words.
    subject: &'static str,
    state: watch::Sender<Reading<T>>,
}

pub struct Reading<T> {
    subject: &'static str,
    /// The last value that was read, with when that began.
    latest: Option<(Arc<T>, Time)>,
    /// Why the most recent attempt failed, if it did.
    failure: Option<Unavailable>,
    is_refreshing: bool,
    ended_at: Option<Instant>,
}

impl<T> Clone for Reading<T> {
    fn clone(&self) -> Self {
        Self { latest: self.latest.clone(), failure: self.failure.clone(), ..*self }
    }
}

/// Why a reading is not the cluster's present state.
pub enum Staleness {
    /// It could not be read again, for this cause.
    Unreachable(String),
    /// A newer reading is under way.
    Refreshing,
}

impl<T> Reading<T> {
    pub fn get(&self) -> Result<Arc<T>, Unavailable> {
        let missing = || self.failure.clone().unwrap_or(Unavailable::Loading(self.subject));
        self.latest.as_ref().map(|(value, _)| Arc::clone(value)).ok_or_else(missing)
    }

    pub fn read_at(&self) -> Option<Time> {
        self.latest.as_ref().map(|(_, time)| *time)
    }

    pub fn staleness(&self) -> Option<Staleness> {
        self.latest.as_ref()?;
        match &self.failure {
            Some(failure) => Some(Staleness::Unreachable(failure.sentence())),
            None => self
                .ended_at
                .filter(|it| it.elapsed() > OUTDATED_AFTER)
                .map(|_| Staleness::Refreshing),
        }
    }
}

impl<T: Send + Sync + 'static> Cache<T> {
    pub fn new(subject: &'static str) -> Self {
        let empty =
            Reading { subject, latest: None, failure: None, is_refreshing: false, ended_at: None };
        Self { subject, state: watch::Sender::new(empty) }
    }

    pub fn latest(&self) -> Option<Arc<T>> {
        self.state.borrow().get().ok()
    }

    /// Starts `read` in the background, unless a reading is under way or has only just ended.
    fn refresh(&self, read: impl AsyncFnOnce() -> Result<T, Unavailable> + Send + 'static) {
        let is_due = self.state.send_if_modified(|state| {
            let is_due =
                !state.is_refreshing && state.ended_at.is_none_or(|it| it.elapsed() > MIN_INTERVAL);
            state.is_refreshing |= is_due;
            is_due
        });
        if !is_due {
            return;
        }
        let (state, subject, began) = (self.state.clone(), self.subject, now());
        // Decoding thousands of objects would block an async worker.
        let reading = tokio::task::spawn_blocking(move || Handle::current().block_on(read()));
        tokio::spawn(async move {
            let failed = |_| Err(Unavailable::Unreachable(format!("reading {subject} has failed")));
            let result = reading.await.unwrap_or_else(failed);
            state.send_modify(|state| {
                (state.is_refreshing, state.ended_at) = (false, Some(Instant::now()));
                state.failure = result.as_ref().err().cloned();
                // Only an outage leaves the last value worth showing.
                if !matches!(result, Err(Unavailable::Unreachable(_))) {
                    state.latest = result.ok().map(|value| (Arc::new(value), began));
                }
            });
        });
    }

    /// Refreshes the value, and waits briefly for that.
    pub async fn read(
        &self,
        read: impl AsyncFnOnce() -> Result<T, Unavailable> + Send + 'static,
    ) -> Reading<T> {
        self.refresh(read);
        let mut receiver = self.state.subscribe();
        let _ = tokio::time::timeout(WAIT, receiver.wait_for(|state| !state.is_refreshing)).await;
        receiver.borrow().clone()
    }
}
