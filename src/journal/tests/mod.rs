//! The journal on a store in memory that can fail at any write.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};
use xtask::samples;

use super::StillNeeded;
use super::error::JournalError;
use super::memory::{Crash, MemoryStore};
use super::reader::Journal;
use super::store::BlobStore;
use super::writer::Writer;

use crate::evidence::replay::{ReplayError, Replayer};
use crate::evidence::signing::Signer;
use crate::evidence::stored::{Body, Entry, StoredAs};
use crate::evidence::verify::{Summary, Verifier};
use crate::ledger::adjusting::{AdjustmentBatch, AdjustmentRequest, ClosedTimes};
use crate::ledger::report::{GroupBy, Totals, UsageReport};
use crate::limits::budget::all::Refresh;
use crate::model::calendar::{Window, Zone};
use crate::model::duration::Seconds;
use crate::model::gpus::GpuTime;
use crate::model::time::Time;
use crate::policy::compile::Policy;
use crate::policy::settings::Retention;
use crate::reconcile::decision::Decision;
use crate::reconcile::plan::JournalRecord;
use crate::reconcile::tests::fake_cluster::{FakeCluster, Job};

/// A leader over a [`FakeCluster`], which restarts whenever a write fails.
pub struct Leader {
    pub cluster: FakeCluster,
    pub store: MemoryStore,
    pub retention: Retention,
    /// What an archive has yet to copy.
    pub uncopied: StillNeeded,
    /// The adjustments that have no answer yet.
    pub requests: Vec<AdjustmentRequest>,
    /// The seed of the signing key.
    pub key: u8,
    writer: Option<Writer<MemoryStore>>,
    /// Decisions before this are left out, as if they had expired.
    evidence_from: Time,
}

fn signer() -> Signer {
    signer_from(7)
}

fn signer_from(seed: u8) -> Signer {
    Signer::from_pem(Signer::pem_from(&[seed; 32]).as_bytes()).unwrap()
}

impl Leader {
    pub fn new(cluster: FakeCluster) -> Self {
        Self {
            cluster,
            store: MemoryStore::default(),
            retention: Retention::default(),
            uncopied: StillNeeded::NOTHING,
            requests: Vec::new(),
            key: 7,
            writer: None,
            evidence_from: Time(0),
        }
    }

    pub async fn settle(&mut self) {
        loop {
            match self.pass().await {
                Ok(true) => {}
                Ok(false) => return,
                Err(JournalError::Api(_)) => {
                    self.writer = None;
                    self.store.state().is_down = false;
                }
                Err(error) => panic!("{error}"),
            }
        }
    }

    async fn pass(&mut self) -> Result<bool, JournalError> {
        if self.writer.is_none() {
            let (writer, ledger) =
                Writer::take_over(self.store.clone(), signer_from(self.key), "USD").await?;
            self.writer = Some(writer);
            self.cluster.restart_from(ledger);
        }
        let (writer, cluster) = (self.writer.as_mut().unwrap(), &mut self.cluster);
        let mut plan = cluster.plan();
        plan.records.retain(|record| {
            matches!(record, JournalRecord::Event(_)) || cluster.now >= self.evidence_from
        });
        writer.append(&plan, cluster.now).await?;
        if let Some(since) = plan.history_needed_from {
            writer
                .journal
                .usage(&self.store, since, Time::NEVER, |record| {
                    cluster.reconciler.load_history(&record)
                })
                .await?;
            cluster.reconciler.finish_loading_history();
        }
        if writer.is_due(cluster.now) {
            cluster.reconciler.forget_old(cluster.now);
            let usage_from =
                cluster.reconciler.earliest_relevant_use().min(self.uncopied.usage_from);
            let needed = StillNeeded { usage_from, ..self.uncopied };
            writer
                .shorten(cluster.reconciler.ledger(), &self.retention, needed, cluster.now)
                .await?;
        }
        if cluster.act(&plan) {
            return Ok(true);
        }
        if self.requests.is_empty() {
            return Ok(false);
        }
        let (journal, now) = (&writer.journal, cluster.now);
        let closed =
            ClosedTimes { expired_until: journal.usage_expired_until(), archived: Vec::new() };
        let mut batch =
            AdjustmentBatch::new(self.requests.clone(), cluster.reconciler.ledger(), &closed, now);
        journal.usage(&self.store, Time(0), now, |record| batch.add(&record)).await?;
        cluster.reconciler.adjust(&batch.finish(cluster.reconciler.ledger()), now);
        let plan = cluster.plan();
        writer.append(&plan, now).await?;
        self.requests.clear();
        cluster.act(&plan);
        Ok(true)
    }

    /// Runs one job of two GPU-hours on each day.
    pub async fn work(&mut self, days: usize) {
        for _ in 0..days {
            let name = format!("job-{}", self.cluster.now.0);
            self.cluster.submit(&Job { name: &name, gpus: 2, limit: Some(7200), ..Job::ANY });
            self.settle().await;
            self.cluster.now.0 += 3600;
            self.cluster.finish(&name, self.cluster.now);
            self.settle().await;
            self.cluster.delete(&name);
            self.cluster.now.0 += 23 * 3600;
        }
    }

    /// Reads the journal as a command would, and returns its usage and the result of verifying it.
    pub async fn read(&self) -> (Totals, Summary) {
        let journal = Journal::open(&self.store).await.unwrap().unwrap();
        let mut report = UsageReport::new(
            vec![GroupBy::Team],
            Window { start: Time(0), end: Time::NEVER },
            Zone::UTC,
        );
        journal.report(&self.store, &mut report, |_, _, _| true, self.cluster.now).await.unwrap();
        let mut verifier = Verifier::new(Some(journal.trusted.clone()), None);
        for batch in journal.export(&self.store).await.unwrap() {
            for value in serde_json::Deserializer::from_slice(&batch.unwrap()).into_iter() {
                verifier.take(0, &value.unwrap()).unwrap();
            }
        }
        (report.total, verifier.finish().unwrap())
    }
}

pub fn leader() -> Leader {
    let budget = samples::budget("b", &json!({"gpuHours": 1000}));
    Leader::new(FakeCluster::new("2027-03-01T00:00:00Z", &[budget]))
}

#[tokio::test]
async fn a_crash_at_any_write_neither_loses_nor_doubles_a_charge() {
    let mut undisturbed = leader();
    undisturbed.work(3).await;
    let writes = undisturbed.store.state().writes;
    assert!(writes > 40, "{writes}");
    for crash in (1..=writes).flat_map(|at| [Crash::Before(at), Crash::After(at)]) {
        let mut leader = leader();
        leader.store.state().crash = Some(crash);
        leader.work(3).await;
        let (totals, summary) = leader.read().await;
        assert_eq!(
            (totals.amount.time, totals.runs, summary.decisions),
            (6 * GpuTime::HOUR.0, 3, 3),
            "{crash:?}"
        );
        let balances = leader.cluster.reconciler.take_balances(Refresh::All, leader.cluster.now);
        assert_eq!(balances[0].1.spent.time, 6 * GpuTime::HOUR.0);
    }
}

#[tokio::test]
async fn among_many_open_runs_segments_are_merged_and_nothing_is_lost() {
    let mut leader = Leader::new(FakeCluster::new("2027-03-01T00:00:00Z", &[]));
    let names: Vec<String> = (0..300).map(|index| format!("job-{index}")).collect();
    for name in &names {
        leader.cluster.submit(&Job { name, gpus: 1, limit: Some(7200), ..Job::ANY });
    }
    leader.settle().await;
    let (writer, ledger) = (leader.writer.as_mut().unwrap(), leader.cluster.reconciler.ledger());
    writer
        .compact(ledger, &leader.retention, StillNeeded::NOTHING, leader.cluster.now)
        .await
        .unwrap();
    let checkpoint = writer.journal.head.checkpoint.clone();
    leader.cluster.now.0 += 3600;
    for name in &names[..140] {
        leader.cluster.finish(name, leader.cluster.now);
        leader.settle().await;
    }
    let head = &leader.writer.as_ref().unwrap().journal.head;
    assert_eq!((head.segments.len(), &head.checkpoint), (2 + 12, &checkpoint));
    let (totals, summary) = leader.read().await;
    assert_eq!(
        ((totals.amount - totals.running).time, summary.decisions),
        (140 * GpuTime::HOUR.0, 300)
    );
}

#[tokio::test]
async fn a_segment_that_was_refused_with_a_conflict_is_not_taken_as_stored() {
    let mut leader = leader();
    leader.settle().await;
    leader.store.state().refuses_next_part = true;
    leader.cluster.submit(&Job::ANY);
    leader.settle().await;
    assert_eq!(leader.read().await.1.decisions, 1);
}

#[tokio::test]
async fn an_earlier_leader_cannot_write() {
    let mut old = leader();
    old.work(1).await;
    Writer::take_over(old.store.clone(), signer(), "USD").await.unwrap();
    old.cluster.submit(&Job::ANY);
    assert!(matches!(old.pass().await, Err(JournalError::Fenced)));
    assert!(!old.cluster.workloads["job"].is_running());
}

#[tokio::test]
async fn evidence_expires_before_usage_and_what_is_left_verifies() {
    let mut leader = leader();
    leader.retention = Retention {
        evidence: Seconds(20 * 86_400),
        usage: Seconds(100 * 86_400),
        evidence_mib: 100,
    };
    leader.work(100).await;
    let (totals, summary) = leader.read().await;
    assert!(totals.runs == 100 && (20..=30).contains(&summary.decisions), "{summary:?}");
    leader.retention.evidence_mib = 0;
    leader.work(100).await;
    let (totals, summary) = leader.read().await;
    assert!((100..=133).contains(&totals.runs) && summary.decisions <= 1, "{totals:?}");
    assert!(leader.store.list_parts().await.unwrap().len() < 12);
    let journal = Journal::open(&leader.store).await.unwrap().unwrap();
    let expired_days =
        journal.usage_expired_until().unwrap().since(Time::parse("2027-03-01T00:00:00Z").unwrap());
    assert_eq!(expired_days.0.div_ceil(86_400), 200 - totals.runs);
}

#[tokio::test]
async fn retention_never_refills_a_budget() {
    let once = json!({"gpuHours": 1000, "period": "Once", "start": "2027-03-01T00:00:00Z"});
    let mut leader =
        Leader::new(FakeCluster::new("2027-03-01T00:00:00Z", &[samples::budget("b", &once)]));
    leader.retention.usage = Seconds(86_400);
    leader.work(70).await;
    leader.writer = None;
    leader.settle().await;
    let balances = leader.cluster.reconciler.take_balances(Refresh::All, leader.cluster.now);
    assert_eq!(balances[0].1.spent.time, 140 * GpuTime::HOUR.0);
}

#[tokio::test]
async fn another_currency_is_refused_rather_than_added_up() {
    let mut leader = leader();
    leader.work(1).await;
    let refusal = Writer::take_over(leader.store, signer(), "EUR").await.err().unwrap();
    assert!(refusal.to_string().contains("its amounts are in USD"));
}

/// The fixture stands for what users have stored, so it is never rewritten.
fn format_1_backup() -> Vec<ConfigMap> {
    let file = std::fs::read(xtask::repo("tests/fixtures/journal-format-1.json")).unwrap();
    let mut list: Value = serde_json::from_slice(&file).unwrap();
    serde_json::from_value(list["items"].take()).unwrap()
}

#[test]
fn config_maps_are_written_with_the_names_labels_and_keys_of_format_1() {
    let contents = |mut all: Vec<ConfigMap>| {
        all.sort_by_key(|map| map.metadata.name.clone());
        let written =
            |map: ConfigMap| (map.metadata.name, map.metadata.labels, map.data, map.binary_data);
        all.into_iter().map(written).collect::<Vec<_>>()
    };
    let rewritten = MemoryStore::restore(format_1_backup()).backup();
    for map in &rewritten {
        let is_part = map.labels()["gpugate.dev/journal"] == "part";
        assert_eq!(map.immutable == Some(true), is_part, "{}", map.name_any());
    }
    assert_eq!(contents(rewritten), contents(format_1_backup()));
}

#[tokio::test]
async fn a_journal_in_format_1_verifies_replays_and_can_be_appended_to() {
    let mut leader = Leader::new(FakeCluster::new("2027-01-15T00:00:00Z", &[]));
    leader.store = MemoryStore::restore(format_1_backup());
    let (totals, summary) = leader.read().await;
    assert_eq!(
        (
            summary.entries,
            summary.decisions,
            totals.runs,
            (totals.amount - totals.running).time / 840
        ),
        (103, 30, 25, 557)
    );

    let (journal, mut replayer) =
        (Journal::open(&leader.store).await.unwrap().unwrap(), Replayer::default());
    for batch in journal.export(&leader.store).await.unwrap() {
        let lines = batch.unwrap();
        for line in serde_json::Deserializer::from_slice(&lines)
            .into_iter::<Value>()
            .map(Result::unwrap)
            .filter(|line| line["type"] != "head")
        {
            match serde_json::from_value::<Entry>(line).unwrap().body {
                Body::Policy { digest, spec } => replayer.add_policy(digest, spec),
                Body::Decision(evidence) => {
                    assert!(
                        replayer
                            .decide(&evidence)
                            .unwrap()
                            .has_same_reason(&Decision::from_stored(evidence.decision))
                    )
                }
                Body::Ledger(_) => {}
            }
        }
    }
    leader.work(2).await;
    assert_eq!(leader.read().await.0.runs, totals.runs + 2);
}

#[tokio::test]
#[ignore = "it makes the input of `cargo xtask bench year`"]
async fn write_a_year() {
    const DAY: u64 = 86_400;
    let (end, mut random) = (crate::cluster::now(), fastrand::Rng::with_seed(840));
    let mut leader = Leader::new(FakeCluster::new(&end.minus(Seconds(366 * DAY)).to_string(), &[]));
    leader.evidence_from = end.minus(Seconds(98 * DAY));
    for hour in 0..365 * 24 {
        let names: Vec<String> =
            (0..137).map(|_| format!("train-{hour}-{:08x}", random.u32(..))).collect();
        for name in &names {
            let (team, flavor) =
                (format!("team-{}", random.u8(..50)), ["a100", "l4"][random.usize(..2)]);
            leader.cluster.submit(&Job {
                name,
                team: &team,
                flavor,
                gpus: random.u64(1..=8),
                limit: Some(7200),
                service: None,
            });
        }
        leader.settle().await;
        leader.cluster.now.0 += 3600;
        for name in &names {
            leader.cluster.finish(name, leader.cluster.now.minus(Seconds(random.u64(..3500))));
            leader.cluster.delete(name);
        }
        leader.cluster.started.clear();
    }
    leader.settle().await;
    let mut rows = 0;
    Journal::open(&leader.store)
        .await
        .unwrap()
        .unwrap()
        .usage(&leader.store, Time(0), Time::NEVER, |_| rows += 1)
        .await
        .unwrap();
    assert_eq!(rows, 365 * 24 * 137);
    let objects = json!(leader.store.backup());
    std::fs::write(std::env::var_os("GPUGATE_YEAR").unwrap(), objects.to_string()).unwrap();
}

mod adjustments;
mod newer_version;

#[tokio::test]
async fn a_decision_by_a_house_rule_moves_the_journal_to_format_2() {
    let mut leader = leader();
    let rule = json!({"name": "small", "expression": "workload.gpus < 2.0"});
    leader.cluster.apply(samples::policy("default", &json!({"validations": [rule]})));
    for (name, gpus, format) in [("small", 1, 1), ("large", 2, 2)] {
        leader.cluster.submit(&Job { name, gpus, limit: Some(7200), ..Job::ANY });
        leader.settle().await;
        assert_eq!(leader.writer.as_ref().unwrap().journal.head.format, format);
    }
}

#[tokio::test]
async fn a_new_rule_on_cpu_cannot_be_replayed_on_the_entries_of_the_first_release() {
    let store = MemoryStore::restore(format_1_backup());
    let journal = Journal::open(&store).await.unwrap().unwrap();
    let lines: Vec<u8> = journal.export(&store).await.unwrap().flat_map(Result::unwrap).collect();
    for (expression, not_replayable) in
        [("workload.gpus > 0.0", 0), ("workload.podSets.all(p, p.cpu < 1.0)", 30)]
    {
        let spec =
            json!({"version": "1", "validations": [{"name": "new", "expression": expression}]});
        let (mut replayer, mut count) =
            (Replayer::new(vec![Policy::compile("trial", &spec).into()]), 0);
        let entries = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
        for entry in entries.filter_map(|line| serde_json::from_value::<Entry>(line.unwrap()).ok())
        {
            match entry.body {
                Body::Policy { digest, spec } => replayer.add_policy(digest, spec),
                Body::Decision(it) => {
                    count +=
                        usize::from(matches!(replayer.decide(&it), Err(ReplayError::LacksInput(_))))
                }
                Body::Ledger(_) => {}
            }
        }
        assert_eq!(count, not_replayable, "{expression}");
    }
}
