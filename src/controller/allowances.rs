//! Keeping the GPUAllowances up to date: their watch, their writes, and the history that they need.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

use super::calls::Calls;
use super::event::{Event, EventSender};
use crate::allowance::NAME;
use crate::allowance::publisher::{AllowanceWrite, Publisher, Sources, WRITES_PER_SECOND};
use crate::allowance::spending::SpendingHistory;
use crate::allowance::status::Allowance;
use crate::api::ALLOWANCES;
use crate::cluster::client::{ApiError, Client, NamespacedClient};
use crate::cluster::watch::{Change, follow};
use crate::journal::JournalError;
use crate::journal::reader::Journal;
use crate::model::time::Time;
use crate::reconcile::plan::Plan;
use crate::reconcile::reconciler::Reconciler;

/// After this much of each second, the capacity of no further namespace is worked out. Decisions wait meanwhile.
const CAPACITY_TIME: Duration = Duration::from_millis(20);

pub struct Allowances {
    pub publisher: Publisher,
    /// None until it has been read from the journal.
    history: Option<SpendingHistory>,
    writes: UnboundedSender<AllowanceWrite>,
}

/// What the watch reports. An allowance is decoded first, because its JSON is many times larger.
pub enum AllowanceEvent {
    /// The namespace has this allowance, or none.
    Stored(String, Option<Box<Allowance>>),
    /// These are the keys of all allowances.
    Listed(HashSet<String>),
    /// Holds whether the write succeeded.
    WriteEnded(Box<AllowanceWrite>, bool),
}

impl Allowances {
    pub fn start(client: &Client, calls: &mut Calls, events: &EventSender) -> Self {
        let (writes, queued) = unbounded_channel();
        calls.start_watch(write_in_turn(client.clone(), queued, events.clone()));
        let events = events.clone();
        calls.start_watch(follow(client.clone(), ALLOWANCES, move |change| {
            if let Some(event) = event_for(change) {
                events.send(Event::Allowance(event));
            }
        }));
        Self { publisher: Publisher::default(), history: None, writes }
    }

    pub fn take(&mut self, event: AllowanceEvent, now: Time) {
        match event {
            AllowanceEvent::Stored(namespace, stored) => {
                self.publisher.observe(&namespace, stored.map(|it| *it), now);
            }
            AllowanceEvent::Listed(keys) => {
                self.publisher.listed(&keys.iter().filter_map(|key| namespace_of(key)).collect());
            }
            AllowanceEvent::WriteEnded(write, is_stored) => {
                self.publisher.write_ended(*write, is_stored, now);
            }
        }
    }

    /// Takes a plan whose records are in the journal.
    pub fn note(&mut self, plan: &Plan) {
        if !plan.records.is_empty() {
            self.publisher.note_change();
        }
        if let Some(history) = &mut self.history {
            plan.usage.iter().for_each(|record| history.add(record));
        }
    }

    /// Starts the writes that are due. Call it once a second.
    pub async fn publish(
        &mut self,
        cluster: &NamespacedClient,
        journal: &Journal,
        reconciler: &Reconciler,
        now: Time,
    ) -> Result<(), JournalError> {
        if !reconciler.is_ready(now) || !self.publisher.has_listed() {
            return Ok(());
        }
        let ledger = reconciler.ledger();
        let history = match self.history.take().filter(|it| it.is_current(&ledger.adjustments, now))
        {
            Some(history) => history,
            None => {
                let mut history = SpendingHistory::new(Arc::clone(&ledger.adjustments), now);
                let from = history.use_needed().start;
                journal.usage(cluster, from, Time::NEVER, |record| history.add(&record)).await?;
                history
            }
        };
        let history = self.history.insert(history);
        let outlook = reconciler.outlook(now);
        let started = OnceCell::new();
        let capacity = &|namespace: &str| {
            let has_time = started.get_or_init(Instant::now).elapsed() < CAPACITY_TIME;
            has_time.then(|| outlook.capacity_for_tenants(namespace))
        };
        let sources = Sources { limits: reconciler.limits(), ledger, history, capacity, now };
        for write in self.publisher.take_writes(sources) {
            // A send fails only when the term has ended.
            let _ = self.writes.send(write);
        }
        Ok(())
    }
}

/// Returns the namespace in the key of an allowance that has our name.
fn namespace_of(key: &str) -> Option<&str> {
    key.split_once('/').filter(|(_, name)| *name == NAME).map(|(namespace, _)| namespace)
}

fn event_for(change: Change) -> Option<AllowanceEvent> {
    Some(match change {
        Change::Put(key, object) => {
            let status = object.get("status").and_then(|it| Allowance::deserialize(it).ok());
            AllowanceEvent::Stored(
                namespace_of(&key)?.to_owned(),
                Some(status.unwrap_or_default().into()),
            )
        }
        Change::Gone(key, _) => AllowanceEvent::Stored(namespace_of(&key)?.to_owned(), None),
        Change::Listed(keys) => AllowanceEvent::Listed(keys),
        Change::Absent | Change::Forbidden => return None,
    })
}

/// Makes the writes one after another, no faster than their rate.
async fn write_in_turn(
    client: Client,
    mut writes: UnboundedReceiver<AllowanceWrite>,
    events: EventSender,
) {
    let spacing = Duration::from_secs(1).div_f64(WRITES_PER_SECOND as f64);
    while let Some(write) = writes.recv().await {
        let next = Instant::now() + spacing;
        let outcome = apply(&client, &write).await;
        if let Err(error) = &outcome {
            tracing::warn!(namespace = write.namespace, %error, "cannot write its GPUAllowance");
        }
        events.send(Event::Allowance(AllowanceEvent::WriteEnded(write.into(), outcome.is_ok())));
        sleep_until(next).await;
    }
}

async fn apply(client: &Client, write: &AllowanceWrite) -> Result<(), ApiError> {
    let AllowanceWrite { namespace, allowance } = write;
    let Some(allowance) = allowance else {
        return client.delete(ALLOWANCES, &format!("{namespace}/{NAME}")).await;
    };
    let object = json!({
        "apiVersion": ALLOWANCES.api_version,
        "kind": ALLOWANCES.kind,
        "metadata": {"namespace": namespace, "name": NAME},
        "status": allowance,
    });
    client.apply(ALLOWANCES, &object).await
}
