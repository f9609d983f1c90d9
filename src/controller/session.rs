//! One term as leader: watch, plan, make the plan durable, then act on it.
//!
//! Any failure of the journal ends the term before the plan is acted on. The next term starts from what
//! the API server has, exactly as after a crash. So there is only one way to recover, and every start
//! exercises it.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::decision_log::{self, DecisionReporter};
use super::status::LeaderStatus;
use super::{gates, job_reads, writes};
use crate::api::WORKLOADS;
use crate::api::kueue;
use crate::api::meta::decode;
use crate::cluster::cache::{Cache, with_live};
use crate::cluster::client::{Client, NamespacedClient};
use crate::cluster::now;
use crate::cluster::watch::{Change, follow};
use crate::journal::writer::Writer;
use crate::journal::{JournalError, keys};
use crate::limits::budget::all::Refresh;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;
use crate::model::workload::Owner;
use crate::policy::settings::Settings;
use crate::reconcile::plan::OwnerRead;
use crate::reconcile::reconciler::Reconciler;
use crate::reconcile::write::{WorkloadChange, WorkloadWrite};
use crate::telemetry::metrics::METRICS;

const MAX_CONCURRENT_CALLS: usize = 16;
const KEY_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// How often the balances that have changed only with the passing of time are written.
const BALANCE_REFRESH_SECONDS: i64 = 60;

/// What the watch and the calls to the API server report. A string is a Workload's `namespace/name`.
enum Event {
    WorkloadChanged(Box<KueueWorkload>),
    WorkloadDeleted(Box<KueueWorkload>),
    ListEnded(HashSet<String>),
    OwnerRead(String, OwnerRead),
    /// Holds the version that the write made, or None if it failed.
    WriteEnded(Box<WorkloadWrite>, Option<String>),
    GateChecked {
        key: String,
        has_failed: bool,
    },
}

pub async fn run(
    cluster: &NamespacedClient,
    cache: &Cache,
    leader_status: &watch::Sender<LeaderStatus>,
) -> Result<Infallible, JournalError> {
    let mut changes = cache.subscribe();
    let snapshot = cache.listed().await;
    let settings = Arc::clone(&snapshot.settings);
    let (mut writer, ledger) =
        Writer::take_over(cluster.clone(), keys::signer(cluster).await?, &settings.currency)
            .await?;
    let mut reconciler = Reconciler::new(snapshot, ledger);

    // The list starts only now, so it shows every Workload at least as new as any earlier leader
    // decided on. With an older list we might end the run of a Workload that the last leader has just
    // allowed, and give its GPUs away twice.
    let (sender, mut events) = unbounded_channel();
    let mut calls = Calls {
        client: cluster.client.clone(),
        events: sender.clone(),
        slots: Semaphore::new(MAX_CONCURRENT_CALLS).into(),
        tasks: JoinSet::new(),
    };
    calls.tasks.spawn(watch_workloads(cluster.client.clone(), Arc::clone(&settings), sender));
    tracing::info!(term = writer.journal.head.term, "deciding");

    let [mut tick, mut key_check] = [Duration::from_secs(1), KEY_CHECK_INTERVAL].map(interval);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    key_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut batch, mut reported) = (Vec::new(), Time::default());
    loop {
        tokio::select! {
            _ = events.recv_many(&mut batch, 10_000) => {}
            _ = changes.changed() => reconciler.set_snapshot(cache.listed().await),
            _ = tick.tick() => {}
            _ = key_check.tick() => rotate_key(cluster, &mut writer).await,
        }
        let now = now();
        for event in batch.drain(..) {
            deliver(event, &mut reconciler, now);
        }

        let mut reporter = DecisionReporter::default();
        let plan = reconciler.plan(now, &mut || reporter.new_id());
        calls.read_owners(&plan.owners_to_read, &settings);
        if !plan.records.is_empty() {
            writer.append(&plan.records, &plan.usage, reconciler.ledger(), now).await?;
            for decision in plan.decisions() {
                reporter.report(decision);
            }
        }
        calls.write(plan.writes, &settings);
        calls.remove_stray_gates(plan.stray_gates, &settings);
        if let Some(since) = plan.history_needed_from {
            writer
                .journal
                .usage(cluster, since, Time::NEVER, |record| reconciler.load_history(&record))
                .await?;
            reconciler.finish_loading_history();
            tick.reset_immediately();
        } else if now != reported {
            let is_refresh_due =
                now.0 / BALANCE_REFRESH_SECONDS != reported.0 / BALANCE_REFRESH_SECONDS;
            let balances = reconciler
                .take_balances(if is_refresh_due { Refresh::All } else { Refresh::Changed }, now);
            leader_status.send_if_modified(|leader_status| leader_status.update(balances));
            METRICS.deciding.set(1);
            METRICS.held.set(reconciler.held_count().try_into().unwrap_or(i64::MAX));
            METRICS.journal_bytes.set(writer.journal.bytes().try_into().unwrap_or(i64::MAX));
            reported = now;
        }
        if writer.is_due(now) {
            reconciler.forget_old(now);
            writer.shorten(reconciler.ledger(), &settings.retention, now).await?;
        }
        if !plan.missing_facts.is_empty() {
            match with_live(&cluster.client, reconciler.snapshot(), &plan.missing_facts).await {
                Ok(extended) => {
                    reconciler.set_snapshot(Arc::new(extended));
                    tick.reset_immediately();
                }
                Err(error) => {
                    tracing::warn!(%error, "live read failed");
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }
}

fn deliver(event: Event, reconciler: &mut Reconciler, now: Time) {
    match event {
        Event::WorkloadChanged(workload) => reconciler.workload_changed(*workload, now),
        Event::WorkloadDeleted(workload) => reconciler.workload_deleted(&workload, now),
        Event::ListEnded(keys) => reconciler.list_ended(&keys, now),
        Event::OwnerRead(key, read) => reconciler.owner_was_read(&key, read, now),
        Event::WriteEnded(write, version) => reconciler.write_ended(&write, version, now),
        Event::GateChecked { key, has_failed: true } => reconciler.ungating_failed(&key, now),
        Event::GateChecked { has_failed: false, .. } => {}
    }
}

async fn watch_workloads(client: Client, settings: Arc<Settings>, events: UnboundedSender<Event>) {
    let read = |key: &str, object| match decode::<kueue::Workload>(object) {
        Ok(workload) => Some(Box::new(workload.to_model(&settings.catalogue))),
        Err(error) => {
            tracing::error!(workload = key, %error, "cannot read this Workload; it waits");
            None
        }
    };
    follow(client, WORKLOADS, |change| {
        let event = match change {
            Change::Put(key, object) => read(&key, object).map(Event::WorkloadChanged),
            Change::Gone(key, object) => read(&key, object).map(Event::WorkloadDeleted),
            Change::Listed(keys) => Some(Event::ListEnded(keys)),
            Change::Absent => Some(Event::ListEnded(HashSet::new())),
        };
        if let Some(event) = event {
            // A send fails only when the term has ended.
            let _ = events.send(event);
        }
    })
    .await;
}

/// Takes up a new key from the Secret. Until that works, the old one goes on signing.
async fn rotate_key(cluster: &NamespacedClient, writer: &mut Writer<NamespacedClient>) {
    let published = async {
        let signer = keys::signer(cluster).await?;
        keys::publish(cluster, &signer.public_key()).await.map(|_| signer)
    };
    match published.await {
        Ok(signer) if signer.public_key() == writer.signer.public_key() => {}
        Ok(signer) => {
            tracing::info!(key = signer.public_key().id(), "signing with a new key");
            writer.signer = signer;
        }
        Err(error) => tracing::warn!(%error, "cannot check for a new signing key"),
    }
}

/// The calls to the API server that are under way. Dropping this cancels them.
struct Calls {
    client: Client,
    events: UnboundedSender<Event>,
    slots: Arc<Semaphore>,
    tasks: JoinSet<()>,
}

impl Calls {
    fn read_owners(&mut self, owners: &[(String, Vec<Owner>)], settings: &Arc<Settings>) {
        for (key, owners) in owners.iter().cloned() {
            let (client, settings) = (self.client.clone(), Arc::clone(settings));
            self.spawn(async move {
                let read = job_reads::read_owner(&client, &key, &owners, &settings.catalogue).await;
                Event::OwnerRead(key, read)
            });
        }
    }

    fn write(&mut self, writes: Vec<WorkloadWrite>, settings: &Arc<Settings>) {
        for write in writes {
            let (client, settings) = (self.client.clone(), Arc::clone(settings));
            self.spawn(async move {
                let is_resume = matches!(write.change, WorkloadChange::Release { is_held: true, .. });
                let mut span = is_resume.then(|| decision_log::resume_span(&write));
                let outcome = writes::apply(&client, &settings.catalogue, &write).await;
                if let Err(error) = &outcome {
                    if let Some(span) = &mut span { span.fail(&error.to_string()); }
                    // A conflict only means that the Workload has moved on, and is looked at again.
                    if !error.has_code(409) && !error.has_code(404) {
                        tracing::warn!(workload = write.key, %error, "cannot write to this Workload");
                    }
                }
Event::WriteEnded(write.into(), outcome.ok())
            });
        }
    }

    fn remove_stray_gates(&mut self, jobs: Vec<(String, Owner)>, settings: &Arc<Settings>) {
        for (key, owner) in jobs {
            let (client, settings) = (self.client.clone(), Arc::clone(settings));
            self.spawn(async move {
                let outcome = gates::ungate_owner(&client, &key, &owner, &settings.catalogue).await;
                match &outcome {
                    Ok(true) => tracing::info!(workload = key, "removed the job's gate, which its Workload lacks"),
                    Ok(false) => {}
                    Err(error) => tracing::warn!(workload = key, %error, "cannot check the job's gate; trying again"),
                }
                Event::GateChecked { key, has_failed: outcome.is_err() }
            });
        }
    }

    fn spawn(&mut self, call: impl Future<Output = Event> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        let (slots, events) = (Arc::clone(&self.slots), self.events.clone());
        self.tasks.spawn(async move {
            let _slot = slots.acquire().await;
            let _ = events.send(call.await);
        });
    }
}
