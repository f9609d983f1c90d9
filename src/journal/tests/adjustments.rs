//! Adjustments in the journal: through crashes, checkpoints and the retention.

use super::*;
use crate::reconcile::tests::fake_cluster::request;

fn reprice() -> AdjustmentRequest {
    request("price", &json!({"reprice": {"flavor": "a100", "price": "3", "from": "2027-03-01"}}))
}

async fn work_and_adjust(leader: &mut Leader) {
    leader.work(1).await;
    let job = format!("Workload/job-{}", leader.cluster.now.0 - 86_400);
    leader.requests = vec![
        request("half", &json!({"refund": {"namespace": "ml", "workload": job, "percent": 50}})),
        request(
            "opening",
            &json!({"charge": {"team": "vision", "gpuHours": 7, "cost": "10", "at": "2027-03-01"}}),
        ),
        reprice(),
    ];
    leader.settle().await;
    leader.work(2).await;
}

#[tokio::test]
async fn a_crash_at_any_write_applies_each_adjustment_once() {
    let mut undisturbed = leader();
    work_and_adjust(&mut undisturbed).await;
    let writes = undisturbed.store.state().writes;
    for crash in (1..=writes).flat_map(|at| [Crash::Before(at), Crash::After(at)]) {
        let mut leader = leader();
        leader.store.state().crash = Some(crash);
        work_and_adjust(&mut leader).await;
        assert_eq!(leader.read().await.0.net().with_units("USD"), "12h, 23.00 USD", "{crash:?}");
        let journal = Journal::open(&leader.store).await.unwrap().unwrap();
        assert_eq!((journal.ledger.adjustments.count(), journal.head.format), (3, 2));
        let balances = leader.cluster.reconciler.take_balances(Refresh::All, leader.cluster.now);
        assert_eq!(balances[0].1.spent.time, 12 * GpuTime::HOUR.0);
    }
}

#[tokio::test]
async fn corrected_use_is_kept_for_as_long_as_a_report_shows_the_correction() {
    let mut leader = Leader::new(FakeCluster::new("2027-03-01T00:00:00Z", &[]));
    leader.retention.usage = Seconds(60 * 86_400);
    leader.work(80).await;
    let applied_at = leader.cluster.now;
    leader.requests = vec![reprice()];
    leader.settle().await;
    let adjusted = leader.read().await.0.adjusted.with_units("USD");
    assert_eq!(adjusted, "0h, 80.00 USD");

    leader.work(55).await;
    assert_eq!(leader.read().await.0.adjusted.with_units("USD"), adjusted);
    leader.work(10).await;
    let journal = Journal::open(&leader.store).await.unwrap().unwrap();
    assert_eq!(journal.usage_expired_until(), Some(applied_at.plus(Seconds(1))));
}
