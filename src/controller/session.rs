//! One term as leader: watch, plan, make the plan durable, then act on it.
//!
//! Any failure of the journal ends the term with nothing acted on. The next one starts from what the
//! API server has, exactly as after a crash, so there is one way to recover and it is always in use.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::announce::{self, Spans};
use super::status::LeaderStatus;
use super::{gates, job_reads, writes};
use crate::api::WORKLOADS;
use crate::cluster::cache::{Cache, with_live};
use crate::cluster::client::{Client, NamespacedClient};
use crate::cluster::now;
use crate::cluster::watch::{Change, follow};
use crate::journal::writer::Writer;
use crate::journal::{JournalError, keys};
use crate::ledger::desk::{Desk, OwnerRead, Plan, Record, Step, Write};
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;
use crate::model::workload::Owner;
use crate::policy::settings::Settings;
use crate::telemetry::metrics::METRICS;

/// Calls to the API server at once.
const MOST_CALLS: usize = 16;
const KEY_CHECK: Duration = Duration::from_secs(10);
/// Balances that only time has moved are written once in this many seconds.
const ALL_BALANCES: i64 = 60;

enum News {
    Workload(Box<KueueWorkload>),
    Deleted(Box<KueueWorkload>),
    Listed(HashSet<String>),
    Owner(String, OwnerRead),
    Written(Box<Write>, Option<String>),
    GateChecked { key: String, has_failed: bool },
}

pub async fn run(
    cluster: &NamespacedClient,
    cache: &Cache,
    leader_status: &watch::Sender<LeaderStatus>,
) -> Result<Infallible, JournalError> {
    let mut changes = cache.subscribe();
    let snapshot = cache.listed().await;
    let settings = Arc::clone(&snapshot.settings);
    let (mut writer, book) =
        Writer::take_over(cluster.clone(), keys::signer(cluster).await?, &settings.currency)
            .await?;
    let mut desk = Desk::new(snapshot, book);

    // The list starts only now, so it shows every Workload at least as new as any earlier leader
    // decided on. With an older view we might free GPUs that its Ready is about to hand out.
    let (sender, mut news) = unbounded_channel();
    let mut calls = Calls {
        client: cluster.client.clone(),
        news: sender.clone(),
        slots: Semaphore::new(MOST_CALLS).into(),
        tasks: JoinSet::new(),
    };
    calls.tasks.spawn(watch_workloads(cluster.client.clone(), Arc::clone(&settings), sender));
    tracing::info!(term = writer.journal.head.term, "deciding");

    let [mut tick, mut key_check] = [Duration::from_secs(1), KEY_CHECK].map(interval);
    [&mut tick, &mut key_check]
        .into_iter()
        .for_each(|timer| timer.set_missed_tick_behavior(MissedTickBehavior::Delay));
    let (mut batch, mut reported) = (Vec::new(), Time::default());
    loop {
        tokio::select! {
            _ = news.recv_many(&mut batch, 10_000) => {}
            _ = changes.changed() => desk.set_snapshot(cache.listed().await),
            _ = tick.tick() => {}
            _ = key_check.tick() => rotate_key(cluster, &mut writer).await,
        }
        let now = now();
        batch.drain(..).for_each(|news| tell(&mut desk, news, now));

        let mut spans = Spans::default();
        let Plan { records, rows, writes, owners, stray_gates, needs, history } =
            desk.plan(now, &mut || spans.new_id());
        calls.read_owners(owners, &settings);
        if !records.is_empty() {
            writer.append(&records, &rows, desk.book(), now).await?;
            records.iter().filter_map(Record::decision).for_each(|decided| spans.announce(decided));
        }
        calls.write(writes, &settings);
        calls.remove_stray_gates(stray_gates, &settings);
        if let Some(since) = history {
            writer.journal.usage(cluster, since, Time::NEVER, |row| desk.recall(&row)).await?;
            desk.recalled();
            tick.reset_immediately();
        } else if now != reported {
            let is_all = now.0 / ALL_BALANCES != reported.0 / ALL_BALANCES;
            let balances = desk.balances(is_all, now);
            leader_status.send_if_modified(|leader_status| leader_status.update(balances));
            METRICS.deciding.set(1);
            METRICS.held.set(desk.held_count().try_into().unwrap_or(i64::MAX));
            METRICS.journal_bytes.set(writer.journal.bytes().try_into().unwrap_or(i64::MAX));
            reported = now;
        }
        if writer.is_due(now) {
            desk.tidy(now);
            writer.shorten(desk.book(), &settings.retention, now).await?;
        }
        if !needs.is_empty() {
            match with_live(&cluster.client, desk.snapshot(), &needs).await {
                Ok(fuller) => {
                    desk.set_snapshot(Arc::new(fuller));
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

fn tell(desk: &mut Desk, news: News, now: Time) {
    match news {
        News::Workload(workload) => desk.observe(*workload, now),
        News::Deleted(workload) => desk.deleted(&workload, now),
        News::Listed(keys) => desk.listed(&keys, now),
        News::Owner(key, read) => desk.owner_read(&key, read, now),
        News::Written(write, version) => desk.written(&write, version, now),
        News::GateChecked { key, has_failed: true } => desk.ungating_failed(&key, now),
        News::GateChecked { has_failed: false, .. } => {}
    }
}

async fn watch_workloads(client: Client, settings: Arc<Settings>, news: UnboundedSender<News>) {
    let read = |key: &str, object: &serde_json::Value| {
        let read = KueueWorkload::read(&Field::root(&Json::of(object)), &settings.accelerators);
        read.inspect_err(
            |error| tracing::error!(workload = key, %error, "cannot read this Workload; it waits"),
        )
        .ok()
        .map(Box::new)
    };
    follow(client, WORKLOADS, |change| {
        let next = match change {
            Change::Put(key, object) => read(&key, &object).map(News::Workload),
            Change::Gone(key, object) => read(&key, &object).map(News::Deleted),
            Change::Listed(keys) => Some(News::Listed(keys)),
            Change::Absent => Some(News::Listed(HashSet::new())),
        };
        next.map(|next| news.send(next));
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

/// Calls under way. Dropping this stops them.
struct Calls {
    client: Client,
    news: UnboundedSender<News>,
    slots: Arc<Semaphore>,
    tasks: JoinSet<()>,
}

impl Calls {
    fn read_owners(&mut self, owners: Vec<(String, Vec<Owner>)>, settings: &Arc<Settings>) {
        for (key, owners) in owners {
            let (client, settings) = (self.client.clone(), Arc::clone(settings));
            self.spawn(async move {
                let read =
                    job_reads::read_owner(&client, &key, &owners, &settings.accelerators).await;
                News::Owner(key, read)
            });
        }
    }

    fn write(&mut self, writes: Vec<Write>, settings: &Arc<Settings>) {
        for write in writes {
            let (client, settings) = (self.client.clone(), Arc::clone(settings));
            self.spawn(async move {
                let is_resume = matches!(write.step, Step::Release { is_held: true, .. });
                let mut span = is_resume.then(|| announce::resume(&write));
                let outcome = writes::apply(&client, &settings.accelerators, &write).await;
                if let Err(error) = &outcome {
                    span.iter_mut().for_each(|span| span.fail(&error.to_string()));
                    // A conflict only means that the Workload has moved on, and is looked at again.
                    if !error.has_code(409) && !error.has_code(404) {
                        tracing::warn!(workload = write.key, %error, "cannot write to this Workload");
                    }
                }
News::Written(write.into(), outcome.ok())
            });
        }
    }

    fn remove_stray_gates(&mut self, jobs: Vec<(String, Owner)>, settings: &Arc<Settings>) {
        for (key, owner) in jobs {
            let (client, settings) = (self.client.clone(), Arc::clone(settings));
            self.spawn(async move {
                let outcome = gates::ungate_owner(&client, &key, &owner, &settings.accelerators).await;
                match &outcome {
                    Ok(true) => tracing::info!(workload = key, "removed the job's gate, which its Workload lacks"),
                    Ok(false) => {}
                    Err(error) => tracing::warn!(workload = key, %error, "cannot check the job's gate; trying again"),
                }
                News::GateChecked { key, has_failed: outcome.is_err() }
            });
        }
    }

    fn spawn(&mut self, call: impl Future<Output = News> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        let (slots, news) = (Arc::clone(&self.slots), self.news.clone());
        self.tasks.spawn(async move {
            let _slot = slots.acquire().await;
            let _ = news.send(call.await);
        });
    }
}
