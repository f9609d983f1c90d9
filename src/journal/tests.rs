//! The journal on a store in memory that can fail at any write.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};
use xtask::samples;

use super::error::JournalError;
use super::memory::{Crash, MemoryStore};
use super::reader::Journal;
use super::store::BlobStore;
use super::writer::Writer;

use crate::evidence::entry::{Body, Entry};
use crate::evidence::replay::Replayer;
use crate::evidence::signing::Signer;
use crate::evidence::verify::{Summary, Verifier};
use crate::ledger::report::{By, Report, Totals};
use crate::ledger::tests::world::{Job, World};
use crate::model::calendar::{Window, Zone};
use crate::model::duration::Seconds;
use crate::model::gpus::GpuTime;
use crate::model::time::Time;
use crate::policy::settings::Retention;

/// A leader over a [`World`], which restarts whenever a write fails.
pub struct Leader {
    pub world: World,
    pub store: MemoryStore,
    pub retention: Retention,
    writer: Option<Writer<MemoryStore>>,
    /// Decisions before this are left out, as if they had expired.
    evidence_from: Time,
}

fn signer() -> Signer {
    Signer::from_pem(Signer::pem_from(&[7; 32]).as_bytes()).unwrap()
}

impl Leader {
    pub fn new(world: World) -> Self {
        Self {
            world,
            store: MemoryStore::default(),
            retention: Retention::default(),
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
            let (writer, book) = Writer::take_over(self.store.clone(), signer(), "USD").await?;
            self.writer = Some(writer);
            self.world.restart_from(book);
        }
        let (writer, world) = (self.writer.as_mut().unwrap(), &mut self.world);
        let mut plan = world.plan();
        plan.records
            .retain(|record| record.decision().is_none() || world.now >= self.evidence_from);
        if !plan.records.is_empty() {
            writer.append(&plan.records, &plan.rows, world.desk.book(), world.now).await?;
        }
        if let Some(since) = plan.history {
            writer
                .journal
                .usage(&self.store, since, Time::NEVER, |row| world.desk.recall(&row))
                .await?;
            world.desk.recalled();
        }
        if writer.is_due(world.now) {
            world.desk.tidy(world.now);
            writer.shorten(world.desk.book(), &self.retention, world.now).await?;
        }
        Ok(world.act(&plan))
    }

    /// Runs one job of two GPU-hours on each day.
    async fn work(&mut self, days: usize) {
        for _ in 0..days {
            let name = format!("job-{}", self.world.now.0);
            self.world.submit(&Job { name: &name, gpus: 2, limit: Some(7200), ..Job::ANY });
            self.settle().await;
            self.world.now.0 += 3600;
            self.world.finish(&name, self.world.now);
            self.settle().await;
            self.world.delete(&name);
            self.world.now.0 += 23 * 3600;
        }
    }

    /// Reads the journal as a command would, and returns its usage and the result of verifying it.
    async fn read(&self) -> (Totals, Summary) {
        let journal = Journal::open(&self.store).await.unwrap().unwrap();
        let mut report =
            Report::new(vec![By::Team], Window { start: Time(0), end: Time::NEVER }, Zone::UTC);
        journal.report(&self.store, &mut report, |_| true, self.world.now).await.unwrap();
        let mut verifier = Verifier::new(Some(journal.trusted.clone()), None);
        for batch in journal.export(&self.store).await.unwrap() {
            for value in serde_json::Deserializer::from_slice(&batch.unwrap()).into_iter() {
                verifier.take(0, &value.unwrap()).unwrap();
            }
        }
        (report.total, verifier.finish().unwrap())
    }
}

fn leader() -> Leader {
    let budget = samples::budget("b", &json!({"gpuHours": 1000}));
    Leader::new(World::new("2027-03-01T00:00:00Z", &[budget]))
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
        assert_eq!(
            leader.world.desk.balances(true, leader.world.now)[0]
                .1
                .gpu_hours
                .as_ref()
                .unwrap()
                .spent,
            "6"
        );
    }
}

#[tokio::test]
async fn among_many_open_runs_segments_are_merged_and_nothing_is_lost() {
    let mut leader = Leader::new(World::new("2027-03-01T00:00:00Z", &[]));
    let names: Vec<String> = (0..300).map(|index| format!("job-{index}")).collect();
    for name in &names {
        leader.world.submit(&Job { name, gpus: 1, limit: Some(7200), ..Job::ANY });
    }
    leader.settle().await;
    let (writer, book) = (leader.writer.as_mut().unwrap(), leader.world.desk.book());
    writer.compact(book, &leader.retention, leader.world.now).await.unwrap();
    let checkpoint = writer.journal.head.checkpoint.clone();
    leader.world.now.0 += 3600;
    for name in &names[..140] {
        leader.world.finish(name, leader.world.now);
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
    leader.world.submit(&Job::ANY);
    leader.settle().await;
    assert_eq!(leader.read().await.1.decisions, 1);
}

#[tokio::test]
async fn an_earlier_leader_cannot_write() {
    let mut old = leader();
    old.work(1).await;
    Writer::take_over(old.store.clone(), signer(), "USD").await.unwrap();
    old.world.submit(&Job::ANY);
    assert!(matches!(old.pass().await, Err(JournalError::Fenced)));
    assert!(!old.world.workloads["job"].is_running());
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
    let mut leader = Leader::new(World::new("2027-01-15T00:00:00Z", &[]));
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
                Body::Policy { digest, spec } => replayer.learn(digest, spec),
                Body::Decision(evidence) => {
                    assert!(replayer.decide(&evidence.inputs).unwrap().is_like(&evidence.decision))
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
    let mut leader = Leader::new(World::new(&end.minus(Seconds(366 * DAY)).to_string(), &[]));
    leader.evidence_from = end.minus(Seconds(98 * DAY));
    for hour in 0..365 * 24 {
        let names: Vec<String> =
            (0..137).map(|_| format!("train-{hour}-{:08x}", random.u32(..))).collect();
        for name in &names {
            let (team, flavor) =
                (format!("team-{}", random.u8(..50)), ["a100", "l4"][random.usize(..2)]);
            leader.world.submit(&Job {
                name,
                team: &team,
                flavor,
                gpus: random.u64(1..=8),
                limit: Some(7200),
                service: None,
            });
        }
        leader.settle().await;
        leader.world.now.0 += 3600;
        for name in &names {
            leader.world.finish(name, leader.world.now.minus(Seconds(random.u64(..3500))));
            leader.world.delete(name);
        }
        leader.world.started.clear();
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
