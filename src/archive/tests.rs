//! Archives in a folder, of a journal in memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::json;
use xtask::process::Scratch;

use super::piece::Piece;
use super::writer::ArchiveWriter;
use super::{Archive, ArchiveError, Bucket};
use crate::evidence::stored::PublicKey;
use crate::journal::reader::Journal;
use crate::journal::tests::{Leader, leader};
use crate::journal::{StillNeeded, codec};
use crate::ledger::report::UsageReport;
use crate::model::calendar::{Window, Zone};
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::reconcile::tests::fake_cluster::{FakeCluster, request};

type Files = BTreeMap<String, Vec<u8>>;

struct Folder {
    bucket: Bucket,
    path: PathBuf,
    _scratch: Scratch,
}

impl Folder {
    fn with(files: &Files) -> Self {
        let scratch = Scratch::new().unwrap();
        for (name, bytes) in files {
            scratch.write(&format!("an archive/{name}"), bytes).unwrap();
        }
        let path = scratch.path("an archive");
        Self {
            bucket: Bucket::open(&format!("file://{}", path.display())).unwrap(),
            path,
            _scratch: scratch,
        }
    }

    async fn files(&self) -> Files {
        let names = self.bucket.list().await.unwrap().pieces.into_iter().map(|it| it.to_string());
        names.map(|name| (name.clone(), fs::read(self.path.join(name)).unwrap())).collect()
    }

    /// Makes one run, which adds this month unless the archive has it.
    async fn copy(&self, leader: &Leader, month: &str) -> Result<(), ArchiveError> {
        let mut writer = ArchiveWriter::open(&self.bucket, &Default::default()).await?;
        let journal = Journal::open(&leader.store).await?.unwrap();
        writer.copy(&journal, &leader.store, leader.cluster.now).await?;
        if !writer.has_month(month) {
            writer
                .add_month(month, &journal, format!("{month} of key {}", leader.key).into_bytes())
                .await?;
        }
        writer.finish(false).await
    }

    /// Returns the number of the last entry, or what is wrong.
    async fn verify(&self, keys: Option<Vec<PublicKey>>) -> Result<u64, String> {
        let verified = async { Archive::open(self.bucket.clone()).await?.verify(keys, None).await };
        match verified.await {
            Ok((summary, _)) => Ok(summary.tip.map_or(0, |tip| tip.last)),
            Err(error @ ArchiveError::Damaged { .. }) => Err(error.to_string()),
            Err(error) => panic!("{error}"),
        }
    }

    async fn total(&self) -> String {
        let archived =
            Archive::open(self.bucket.clone()).await.unwrap().into_journal().await.unwrap();
        let mut report =
            UsageReport::new(Vec::new(), Window { start: Time(0), end: Time::NEVER }, Zone::UTC);
        archived
            .journal
            .report(&archived.parts, &mut report, |_, _, _| true, archived.metered_until)
            .await
            .unwrap();
        report.total.net().with_units("USD")
    }
}

/// Returns a leader that has worked for 20 days, and its archive after each of two runs.
async fn two_runs(key: u8) -> (Leader, [Files; 2]) {
    let (mut leader, folder) = (leader(), Folder::with(&Files::new()));
    leader.key = key;
    leader.cluster.now.0 += i64::from(key);
    leader.work(10).await;
    folder.copy(&leader, "2027-01").await.unwrap();
    let first = folder.files().await;
    let reprice = json!({"reprice": {"flavor": "a100", "price": "3", "from": "2027-03-01"}});
    leader.requests = vec![request("price", &reprice)];
    leader.settle().await;
    leader.work(10).await;
    folder.copy(&leader, "2027-02").await.unwrap();
    (leader, [first, folder.files().await])
}

/// Returns the names that a run has added, in the order in which it writes them.
fn in_written_order(before: &Files, after: &Files) -> Vec<String> {
    let mut pieces: Vec<Piece> = after
        .keys()
        .filter(|it| !before.contains_key(*it))
        .filter_map(|it| Piece::parse(it))
        .collect();
    pieces.sort();
    // The month comes between the run's two receipts.
    let count = pieces.len();
    pieces.swap(count - 1, count - 2);
    pieces.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn a_run_that_is_cut_off_after_any_piece_leaves_a_whole_archive_that_the_next_run_completes()
{
    let (leader, [first, second]) = two_runs(7).await;
    let last = leader.read().await.1.tip.unwrap().last;
    let order =
        [in_written_order(&Files::new(), &first), in_written_order(&first, &second)].concat();
    assert!(order.len() >= 11, "{order:?}");
    for count in 1..=order.len() {
        let written: Files =
            order[..count].iter().map(|name| (name.clone(), second[name].clone())).collect();
        let folder = Folder::with(&written);
        assert!(
            folder.verify(None).await.is_ok(),
            "{:?}: {:?}",
            order[count - 1],
            folder.verify(None).await
        );
        folder.copy(&leader, "2027-02").await.unwrap();
        assert_eq!(
            (folder.verify(None).await, &*folder.total().await),
            (Ok(last), "40h, 110.00 USD")
        );
        let completed = folder.files().await;
        assert!(written.iter().all(|(name, bytes)| completed[name] == *bytes));
        folder.copy(&leader, "2027-02").await.unwrap();
        assert!(folder.files().await == completed, "a repeated run has written something");
    }
}

#[tokio::test]
async fn of_two_runs_at_once_the_slower_loses_and_changes_nothing() {
    let (mut leader, [_, files]) = two_runs(7).await;
    let folder = Folder::with(&files);
    let mut slower = ArchiveWriter::open(&folder.bucket, &Default::default()).await.unwrap();
    leader.work(1).await;
    folder.copy(&leader, "2027-02").await.unwrap();
    let by_faster = folder.files().await;
    leader.work(1).await;
    let journal = Journal::open(&leader.store).await.unwrap().unwrap();
    let lost = slower.copy(&journal, &leader.store, leader.cluster.now).await;
    assert!(matches!(lost, Err(ArchiveError::Taken(Piece::Entries(_)))), "{lost:?}");
    assert!(folder.files().await == by_faster);
    folder.copy(&leader, "2027-02").await.unwrap();
    assert_eq!(folder.verify(None).await, Ok(journal.head.tip.last));
}

#[tokio::test]
async fn a_missing_changed_or_foreign_piece_fails_by_its_name() {
    let ((leader, [_, files]), (_, [_, of_other_cluster])) = (two_runs(7).await, two_runs(8).await);
    let keys = Journal::open(&leader.store).await.unwrap().unwrap().trusted;
    let last_receipt = Piece::Receipt(4).to_string();
    let mut cases: Vec<(String, Option<Vec<u8>>)> = Vec::new();
    for (name, bytes) in &files {
        let mut flipped = bytes.clone();
        flipped[bytes.len() / 2] ^= 1;
        let others = [
            flipped,
            bytes[..bytes.len() / 2].to_vec(),
            Vec::new(),
            of_other_cluster[name].clone(),
        ];
        cases.extend(others.map(|other| (name.clone(), Some(other))));
        // An archive without its last receipt is one whose last run was cut off.
        cases.extend((*name != last_receipt).then(|| (name.clone(), None)));
    }
    let entries = of_other_cluster[&Piece::Entries(1).to_string()].clone();
    let next = Piece::Entries(leader.read().await.1.tip.unwrap().last + 1);
    for added in [Piece::Entries(2), next, Piece::Entries(9999), Piece::Month("2020-01".into())] {
        cases.push((added.to_string(), Some(entries.clone())));
    }
    for added in
        [Piece::Receipt(5).to_string(), Piece::Receipt(9).to_string(), "journal/notes.txt".into()]
    {
        cases.push((added, Some(of_other_cluster[&last_receipt].clone())));
    }
    for (name, replacement) in cases {
        let mut damaged = files.clone();
        match &replacement {
            Some(bytes) => damaged.insert(name.clone(), bytes.clone()),
            None => damaged.remove(&name),
        };
        let folder = Folder::with(&damaged);
        for keys in [None, Some(keys.clone())] {
            let outcome = folder.verify(keys).await;
            assert!(outcome.as_ref().is_err_and(|it| it.contains(&name)), "{name}: {outcome:?}");
        }
    }
    let forged = Folder::with(&of_other_cluster).verify(Some(keys)).await.unwrap_err();
    assert!(forged.contains("which is not one of the trusted keys"), "{forged}");
}

#[tokio::test]
async fn another_journal_is_not_added_to_an_archive() {
    let (_, [_, files]) = two_runs(7).await;
    let (mut restored, mut other) = (leader(), leader());
    other.key = 8;
    for (leader, days, cause) in [
        (&mut other, 1, "a key that this cluster has never had"),
        (&mut restored, 1, "after a restore"),
    ] {
        for days in [days, 30] {
            leader.work(days).await;
            let folder = Folder::with(&files);
            let error = folder.copy(leader, "2027-03").await.unwrap_err();
            assert!(
                matches!(&error, ArchiveError::OtherJournal(it) if it.contains(cause)),
                "{error}"
            );
            assert!(folder.files().await == files);
        }
    }
}

#[tokio::test]
async fn the_retention_waits_for_the_archive_which_then_reports_what_the_cluster_has_forgotten() {
    let mut leader = Leader::new(FakeCluster::new("2027-03-01T00:00:00Z", &[]));
    (leader.retention.evidence, leader.retention.usage) = (Seconds(86_400), Seconds(86_400));
    let journal = async |leader: &Leader| Journal::open(&leader.store).await.unwrap().unwrap();
    leader.work(20).await;
    let (folder, first) = (Folder::with(&Files::new()), journal(&leader).await.head.first);
    assert!(first > 1);
    folder.copy(&leader, "2027-01").await.unwrap();

    let copied = journal(&leader).await.head.tip.last;
    leader.uncopied = StillNeeded { usage_from: Time(0), entries_from: copied + 1 };
    leader.work(40).await;
    let waiting = journal(&leader).await;
    assert!(waiting.head.first <= copied + 1);
    assert!(
        waiting.usage_expired_until().is_none()
            && waiting.overdue_bytes(&leader.retention, copied + 1) > 0
            && waiting.overdue_bytes(&leader.retention, u64::MAX) == 0
    );
    folder.copy(&leader, "2027-01").await.unwrap();

    leader.uncopied =
        StillNeeded { entries_from: waiting.head.tip.last + 1, ..StillNeeded::NOTHING };
    leader.work(2).await;
    let shortened = journal(&leader).await;
    assert!(shortened.usage_expired_until().is_some() && shortened.head.first > copied);
    folder.copy(&leader, "2027-01").await.unwrap();
    assert_eq!(folder.verify(None).await, Ok(shortened.head.tip.last));
    assert_eq!(folder.total().await, "124h, 310.00 USD");

    leader.uncopied = StillNeeded::NOTHING;
    leader.work(20).await;
    let error = folder.copy(&leader, "2027-01").await.unwrap_err().to_string();
    assert!(error.contains("which have expired"), "{error}");
}

#[test]
fn a_url_that_is_no_archive_is_refused() {
    for url in [
        "/tmp/archive",
        "archive",
        "file://relative/path",
        "file:relative",
        "https://example.com/a",
        "s3:///a",
        "memory:///",
    ] {
        assert!(
            Bucket::open(url).err().unwrap().to_string().contains("is not a URL such as"),
            "{url}"
        );
    }
    let error = Bucket::open("s3://key:secret@bucket/a").err().unwrap().to_string();
    assert!(error.contains("no password") && !error.contains("secret@"), "{error}");
}

#[tokio::test]
async fn a_report_refuses_an_edited_piece_that_has_no_receipt() {
    let (_, [_, mut files]) = two_runs(7).await;
    files.retain(|name, _| !name.starts_with("receipts/") && !name.starts_with("focus/"));
    let (name, last) = files.iter_mut().rfind(|(name, _)| name.starts_with("journal/")).unwrap();
    let lines = String::from_utf8(codec::decompress(last).unwrap()).unwrap();
    *last = codec::compress(lines.replacen("2027", "2028", 1).as_bytes());
    let name = name.clone();
    let folder = Folder::with(&files);
    let read = Archive::open(folder.bucket.clone()).await.unwrap().into_journal().await;
    let error = read.err().unwrap().to_string();
    assert!(error.starts_with(&name) && error.contains("has been edited"), "{error}");
}

#[tokio::test]
async fn a_charge_that_a_months_file_lacks_is_noticed() {
    let (mut leader, [_, files]) = two_runs(7).await;
    let charge = |name, at| request(name, &json!({"charge": {"team": "a", "cost": "1", "at": at}}));
    leader.requests = vec![charge("late", "2027-02-10"), charge("in-time", "2027-03-02")];
    leader.settle().await;
    let folder = Folder::with(&files);
    folder.copy(&leader, "2027-03").await.unwrap();
    let writer = ArchiveWriter::open(&folder.bucket, &Default::default()).await.unwrap();
    let journal = Journal::open(&leader.store).await.unwrap().unwrap();
    assert_eq!(writer.missed_charges(&journal, &Zone::UTC), ["late"]);
}
