//! What this version does with a journal that a newer one has written to.

use serde_json::{Value, json};

use super::{Leader, leader, signer};
use crate::evidence::replay::Replayer;
use crate::evidence::stored::{Body, Entry, Head, StoredAs};
use crate::evidence::{chain, digest};
use crate::journal::StillNeeded;
use crate::journal::reader::Journal;
use crate::journal::store::{HeadContent, HeadStore};
use crate::journal::writer::Writer;
use crate::journal::{blobs, codec};
use crate::model::time::Time;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::reconcile::decision::{Decision, Outcome};
use crate::reconcile::tests::fake_cluster::{FakeCluster, Job};

async fn entries(leader: &Leader) -> Vec<Value> {
    let journal = Journal::open(&leader.store).await.unwrap().unwrap();
    let lines: Vec<u8> =
        journal.export(&leader.store).await.unwrap().flat_map(Result::unwrap).collect();
    serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap).collect()
}

async fn entry_with(leader: &Leader, key: &str) -> Value {
    entries(leader).await.into_iter().find(|entry| entry.get(key).is_some()).unwrap()
}

/// Appends these entries as a newer version would, and lets it edit the head.
async fn append(leader: &mut Leader, bodies: Vec<Value>, edit: impl FnOnce(&mut Head)) {
    let stored = leader.store.read_head().await.unwrap().unwrap();
    let (mut head, _) = Head::open(&serde_json::from_str(&stored.value.signed).unwrap()).unwrap();
    for mut entry in bodies {
        head.tip.last += 1;
        let link = json!({"seq": head.tip.last, "time": leader.cluster.now, "prev": head.tip.hash});
        json_patch::merge(&mut entry, &link);
        head.tip.hash = digest::without(&entry, &chain::UNHASHED_KEYS);
        entry["hash"] = json!(head.tip.hash);
        entry["signature"] = json!(signer().sign(&head.tip.hash));
        let line = codec::compress(format!("{entry}\n").as_bytes());
        head.segments.push(blobs::write(&leader.store, "segment", head.term, &line).await.unwrap());
    }
    edit(&mut head);
    let content = HeadContent { signed: head.signed(&signer()).to_string(), ..stored.value };
    leader.store.write_head(content, Some(&stored.version)).await.unwrap();
    leader.writer = None;
}

async fn refusal(leader: Leader) -> (Option<&'static str>, String) {
    let error = Writer::take_over(leader.store, signer(), "USD").await.err().unwrap();
    (error.lasting_reason(), error.to_string())
}

#[tokio::test]
async fn the_journal_stays_in_format_1_until_pods_are_metered() {
    let mut leader = leader();
    leader.work(1).await;
    assert_eq!(entries(&leader).await.last().unwrap()["format"], 1);
    (leader.cluster.pods.is_watched, leader.writer) = (true, None);
    leader.work(1).await;
    assert_eq!(entries(&leader).await.last().unwrap()["format"], 2);
    assert_eq!(leader.read().await.0.runs, 2);
}

#[tokio::test]
async fn a_newer_format_or_ledger_event_stops_it_with_a_reason_of_its_own() {
    let (mut newer_format, mut newer_event) = (leader(), leader());
    newer_format.work(1).await;
    append(&mut newer_format, Vec::new(), |head| head.format = 3).await;
    let (reason, message) = refusal(newer_format).await;
    assert!(reason == Some("JournalTooNew") && message.contains("has format 3"), "{message}");

    newer_event.work(1).await;
    append(&mut newer_event, vec![json!({"type": "ledger", "event": "gift"})], |_| {}).await;
    let (reason, message) = refusal(newer_event).await;
    assert!(reason == Some("JournalTooNew") && message.contains("event \"gift\""), "{message}");
}

#[tokio::test]
async fn unknown_keys_and_codes_are_skipped_and_survive_a_checkpoint() {
    let mut leader = Leader::new(FakeCluster::new("2027-03-01T00:00:00Z", &[]));
    leader.cluster.submit(&Job::ANY);
    leader.settle().await;
    let (mut decision, mut reserve) =
        (entry_with(&leader, "envelope").await, entry_with(&leader, "run").await);
    decision["decision"]["code"] = "from_the_future".into();
    decision["inputs"]["standing"] = "unheardOf".into();
    let end = json!({"type": "ledger", "event": "end", "uid": "job", "at": leader.cluster.now, "isEstimated": false, "mayReturn": true, "mood": 1});
    reserve["run"]["colour"] = "teal".into();
    let edit = |head: &mut Head| drop(head.unknown_keys.insert("archive".into(), 7.into()));
    append(&mut leader, vec![decision, end, reserve], edit).await;

    leader.settle().await;
    let (writer, ledger) = (leader.writer.as_mut().unwrap(), leader.cluster.reconciler.ledger());
    writer
        .compact(ledger, &leader.retention, StillNeeded::NOTHING, leader.cluster.now)
        .await
        .unwrap();
    assert_eq!(leader.read().await.1.decisions, 2);
    let journal = Journal::open(&leader.store).await.unwrap().unwrap();
    assert_eq!(json!(journal.ledger.to_stored())["open"]["job"]["colour"], "teal");
    assert_eq!(journal.signed_head["archive"], 7);
}

#[tokio::test]
async fn a_replay_skips_a_policy_field_that_it_does_not_know() {
    let mut leader = Leader::new(FakeCluster::new("2027-03-01T00:00:00Z", &[]));
    leader.cluster.submit(&Job::ANY);
    leader.settle().await;
    let mut policy = entry_with(&leader, "spec").await;
    json_patch::merge(&mut policy["spec"], &json!({"houseRules": [1], "match": {"phase": "moon"}}));
    let mut replayer = Replayer::default();
    replayer.add_policy(policy["digest"].as_str().unwrap().to_owned(), policy["spec"].take());

    let mut entry = entry_with(&leader, "envelope").await;
    entry["decision"]["code"] = "from_the_future".into();
    let Body::Decision(evidence) = serde_json::from_value::<Entry>(entry).unwrap().body else {
        panic!()
    };
    assert_eq!(evidence.decision.unknown_code(), Some("from_the_future"));
    let replayed = replayer.decide(&evidence).unwrap();
    assert_eq!(replayed, Decision::from_stored(evidence.decision));
}

#[test]
fn a_hold_with_an_unknown_code_is_still_a_hold() {
    let annotation = json!({"id": "1", "time": Time(0), "decision": "HOLD", "code": "from_the_future", "message": ""});
    let annotation: DecisionAnnotation = serde_json::from_value(annotation).unwrap();
    assert_eq!((annotation.decision.outcome, annotation.decision.code), (Outcome::Hold, None));
}
