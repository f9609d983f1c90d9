//! What refunds, reprices and charges do to budgets and to reports.

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::fake_cluster::{FakeCluster, Job, request};
use super::fake_pods::{pod, pod_of};
use crate::ledger::adjusting::{AdjustmentBatch, AdjustmentRequest, ClosedTimes};
use crate::ledger::report::GroupBy::{self, Price, Source, UsageMonth};
use crate::model::calendar::{Period, Window, Zone};
use crate::model::duration::Seconds;
use crate::model::time::Time;

const HOUR: u64 = 3600;

/// Returns a cluster on 30 March with a monthly budget of 100.00. An a100 costs 2.50.
fn cluster(spec: Value) -> FakeCluster {
    let budget = samples::budget("b", &merged(json!({"cost": "100"}), &spec));
    FakeCluster::new("2027-03-30T00:00:00Z", &[budget])
}

fn job(name: &str, gpus: u64, hours: u64) -> Job<'_> {
    Job { name, gpus, limit: Some(hours * HOUR), ..Job::ANY }
}

fn run(cluster: &mut FakeCluster, name: &str, gpus: u64, hours: u64) {
    assert_eq!(cluster.ask(&job(name, gpus, hours)), "ALLOW");
    cluster.now.0 += (hours * HOUR) as i64;
    cluster.finish(name, cluster.now);
    cluster.settle();
}

pub fn refund(job: &str, more: Value) -> Value {
    json!({"refund": merged(json!({"namespace": "ml", "workload": format!("Workload/{job}")}), &more)})
}

fn reprice(price: &str, more: Value) -> Value {
    json!({"reprice": merged(json!({"flavor": "a100", "from": "2027-03-01", "price": price}), &more)})
}

fn charge(cost: &str, at: &str) -> Value {
    json!({"charge": {"team": "vision", "cost": cost, "at": at}})
}

/// Limit, spent, reserved and remaining.
fn money(cluster: &mut FakeCluster) -> [String; 4] {
    let figures = cluster.balance("b").cost.unwrap();
    [figures.limit, figures.spent, figures.reserved, figures.remaining]
}

fn month(cluster: &FakeCluster, month: &str, by: &[GroupBy]) -> Vec<String> {
    let window = Zone::UTC.window(Period::Monthly, Zone::UTC.parse(month).unwrap());
    let lines = cluster.report_on(by, window).lines.into_iter();
    let words = |key: Vec<Option<String>>| key.into_iter().flatten().collect::<Vec<_>>().join(" ");
    lines
        .map(|(key, totals)| format!("{}: {}", words(key), totals.net().with_units("USD")))
        .collect()
}

#[test]
fn a_refund_starts_held_work_and_refunds_stop_at_what_was_charged() {
    let mut cluster = cluster(json!({}));
    run(&mut cluster, "killed", 8, 4);
    assert_eq!(cluster.ask(&job("next", 4, 6)), "HOLD budget_exhausted");
    assert_eq!(cluster.adjust("a", refund("killed", json!({"percent": 60}))), "-19.2h, -48.00 USD");
    assert_eq!(cluster.state("next"), "ALLOW");
    assert_eq!(cluster.adjust("b", refund("killed", json!({"percent": 60}))), "-12.8h, -32.00 USD");
    assert_eq!(cluster.adjust("c", refund("killed", json!({}))), "AlreadyRefunded");
    assert_eq!(money(&mut cluster), ["100.00", "0.00", "60.00", "40.00"]);
    assert_eq!(
        month(&cluster, "2027-03", &[Source]),
        ["adjustment: -32h, -80.00 USD", "queued: 32h, 80.00 USD"]
    );
}

#[test]
fn refunds_of_odd_shares_and_spans_cancel_the_charge_exactly() {
    let mut cluster = cluster(json!({}));
    cluster.now.0 += 17;
    run(&mut cluster, "odd", 1, 1);
    let middle = "2027-03-30T00:23:41Z";
    let parts = [
        json!({"percent": 33.33}),
        json!({"percent": 0.07, "to": middle}),
        json!({"percent": 66.61, "from": middle}),
        json!({}),
    ];
    for (index, part) in parts.into_iter().enumerate() {
        assert!(cluster.adjust(&format!("r{index}"), refund("odd", part)).contains("USD"));
    }
    assert_eq!(cluster.report(&[]).total.net(), Default::default());
    let amounts = cluster.reconciler.ledger().adjustments.iter().map(|it| it.amount);
    assert_eq!(amounts.reduce(std::ops::Add::add), Some(cluster.report(&[]).total.adjusted));
}

#[test]
fn a_refund_of_running_work_gives_back_no_more_than_it_turns_out_to_have_used() {
    let mut cluster = cluster(json!({}));
    cluster.ask(&job("late", 4, 4));
    let ended = cluster.now.plus(Seconds(HOUR));
    cluster.wait(2 * HOUR);
    assert_eq!(cluster.adjust("r", refund("late", json!({}))), "-8h, -20.00 USD");
    assert_eq!(money(&mut cluster), ["100.00", "0.00", "20.00", "80.00"]);
    cluster.finish("late", ended);
    assert_eq!(money(&mut cluster), ["100.00", "0.00", "0.00", "100.00"]);
    assert_eq!(cluster.report(&[]).total.net(), Default::default());
}

#[test]
fn two_reprices_end_at_the_later_price_and_leave_refunded_use_free() {
    let mut cluster = cluster(json!({}));
    run(&mut cluster, "kept", 2, 5);
    run(&mut cluster, "killed", 2, 1);
    cluster.adjust("r", refund("killed", json!({})));
    assert_eq!(cluster.adjust("up", reprice("4", json!({}))), "0h, 15.00 USD");
    assert_eq!(cluster.adjust("down", reprice("1.10", json!({}))), "0h, -29.00 USD");
    assert_eq!(money(&mut cluster)[1], "11.00");
    assert_eq!(
        month(&cluster, "2027-03", &[Price]),
        ["1.10: 10h, 11.00 USD", "2.50: 0h, 0.00 USD", "4.00: 0h, 0.00 USD"]
    );
}

#[test]
fn a_reprice_with_no_end_moves_running_work_to_the_new_price_and_new_work_to_none() {
    for (to, total) in [(Value::Null, "16.00"), (json!("2027-03-30T01:00:00Z"), "11.50")] {
        let mut cluster = cluster(json!({}));
        cluster.ask(&job("running", 1, 4));
        cluster.wait(HOUR);
        assert_eq!(cluster.adjust("p", reprice("4", json!({"to": to}))), "0h, 1.50 USD");
        cluster.restart();
        cluster.wait(3 * HOUR);
        cluster.finish("running", cluster.now);
        assert_eq!(money(&mut cluster)[1], total);
        run(&mut cluster, "new", 1, 1);
        assert!(month(&cluster, "2027-03", &[GroupBy::Workload])[0].ends_with("new: 1h, 2.50 USD"));
    }
}

#[test]
fn a_reprice_keeps_the_factor_of_the_priority_class() {
    let class =
        samples::workload_priority_class("urgent", 9, &json!({"gpugate.dev/price-factor": "2"}));
    let mut cluster = FakeCluster::new("2027-03-30T00:00:00Z", &[class]);
    let reference =
        json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "urgent"});
    cluster.submit_with(&job("urgent", 1, 2), &json!({"spec": {"priorityClassRef": reference}}));
    cluster.settle();
    cluster.wait(HOUR);
    assert_eq!(cluster.adjust("p", reprice("3", json!({}))), "0h, 1.00 USD");
    cluster.wait(HOUR);
    assert_eq!(cluster.report(&[]).total.net().with_units("USD"), "2h, 12.00 USD");
}

#[test]
fn lingering_and_unqueued_pods_go_on_at_the_new_price_through_a_restart() {
    let budget = samples::budget("b", &json!({"cost": "100"}));
    let mut cluster = FakeCluster::with_pods(&json!({"countUnqueued": true}), &[budget]);
    cluster.ask(&Job { name: "orphaned", ..Job::ANY });
    cluster.start_pod(pod_of("orphaned", "lingers", 1));
    cluster.start_pod(pod("unqueued", 2));
    cluster.wait(HOUR);
    cluster.delete("orphaned");
    cluster.wait(10);
    cluster.wait(HOUR - 10);
    assert_eq!(cluster.adjust("p", reprice("1", json!({}))), "0h, -9.00 USD");
    cluster.wait(HOUR / 2);
    cluster.restart();
    cluster.wait(HOUR / 2);
    cluster.finish_pod("lingers");
    cluster.finish_pod("unqueued");
    cluster.wait(10);
    assert_eq!(
        month(&cluster, "2027-03", &[Source]),
        [
            "adjustment: 0h, -9.00 USD",
            "lingering: 2h, 3.50 USD",
            "queued: 1h, 2.50 USD",
            "unqueued: 6h, 12.00 USD"
        ]
    );
    assert_eq!(money(&mut cluster)[1], "9.00");
}

#[test]
fn a_reprice_does_not_prolong_a_run_whose_end_is_seen_after_it() {
    let mut cluster = cluster(json!({}));
    cluster.ask(&job("late", 1, 4));
    cluster.wait(HOUR);
    let end = cluster.now;
    cluster.wait(HOUR);
    cluster.adjust("p", reprice("1", json!({})));
    cluster.finish("late", end);
    cluster.wait(10);
    assert_eq!(
        month(&cluster, "2027-03", &[Source]),
        ["adjustment: 0h, -1.50 USD", "queued: 1h, 2.50 USD"]
    );
}

#[test]
fn reprices_do_not_prolong_a_pod_whose_end_is_seen_after_them() {
    // The pod ends before the first reprice, between the two, or after both.
    for (hours, unqueued, adjustment) in
        [(1, "1h, 2.50", "0h, 1.50"), (3, "3h, 6.00", "0h, 6.00"), (5, "5h, 11.00", "0h, 9.00")]
    {
        let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
        cluster.start_pod(pod("late", 1));
        let end = cluster.now.plus(Seconds(hours * HOUR));
        for (name, price) in [("down", "1"), ("up", "4")] {
            cluster.wait(10);
            cluster.wait(2 * HOUR - 10);
            cluster.adjust(name, reprice(price, json!({})));
        }
        cluster.wait(HOUR);
        cluster.finish_pod_at("late", end);
        cluster.wait(10);
        assert_eq!(
            month(&cluster, "2027-03", &[Source]),
            [format!("adjustment: {adjustment} USD"), format!("unqueued: {unqueued} USD")]
        );
    }
}

#[test]
fn use_that_begins_just_before_a_reprice_goes_on_at_the_new_price_through_a_restart() {
    for seconds in 0..10 {
        let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
        cluster.ask(&Job { name: "orphaned", ..Job::ANY });
        cluster.start_pod(pod_of("orphaned", "lingers", 1));
        cluster.wait(HOUR - 4);
        cluster.delete("orphaned");
        cluster.start_pod(pod("unqueued", 1));
        cluster.wait(1);
        cluster.adjust("p", reprice("1", json!({})));
        (0..seconds).for_each(|_| cluster.wait(1));
        cluster.restart();
        cluster.wait(HOUR + 1 - seconds);
        cluster.finish_pod("lingers");
        cluster.finish_pod("unqueued");
        cluster.wait(10);
        assert_eq!(month(&cluster, "2027-03", &[]), [": 3h, 3.00 USD"], "{seconds}");
    }
}

#[test]
fn a_pod_that_ends_just_before_a_reprice_and_a_restart_is_charged_once() {
    for seconds in 0..10 {
        let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
        cluster.start_pod(pod("unqueued", 1));
        cluster.wait(HOUR - 10);
        cluster.wait(10);
        cluster.finish_pod("unqueued");
        cluster.adjust("p", reprice("1", json!({})));
        (0..seconds).for_each(|_| cluster.wait(1));
        cluster.restart();
        cluster.wait(10);
        assert_eq!(month(&cluster, "2027-03", &[]), [": 1h, 1.00 USD"], "{seconds}");
    }
}

#[test]
fn a_budget_takes_a_refund_in_the_month_of_the_use_and_a_report_when_it_was_applied() {
    let mut cluster = cluster(json!({"carryOverPercent": 100}));
    cluster.wait(46 * HOUR);
    run(&mut cluster, "overnight", 4, 3);
    let march = month(&cluster, "2027-03", &[Source]);
    assert_eq!(money(&mut cluster), ["180.00", "10.00", "0.00", "170.00"]);
    cluster.adjust("r", refund("overnight", json!({})));
    assert_eq!(money(&mut cluster), ["200.00", "0.00", "0.00", "200.00"]);
    assert_eq!(month(&cluster, "2027-03", &[Source]), march);
    assert_eq!(
        month(&cluster, "2027-04", &[Source, UsageMonth]),
        [
            "adjustment 2027-03: -8h, -20.00 USD",
            "adjustment 2027-04: -4h, -10.00 USD",
            "queued 2027-04: 4h, 10.00 USD"
        ]
    );
}

#[test]
fn a_charge_counts_in_the_period_of_its_date_and_a_credit_is_never_lost() {
    let mut cluster = cluster(json!({"scope": {"team": "vision"}}));
    assert_eq!(cluster.adjust("old", charge("70", "2027-02-28")), "0h, 70.00 USD");
    assert_eq!(cluster.adjust("opening", charge("30", "2027-03-01")), "0h, 30.00 USD");
    cluster
        .adjust("other", merged(charge("5", "2027-03-01"), &json!({"charge": {"team": "speech"}})));
    assert_eq!(money(&mut cluster), ["100.00", "30.00", "0.00", "70.00"]);
    assert_eq!(month(&cluster, "2027-02", &[Source]), ["adjustment: 0h, 70.00 USD"]);

    assert_eq!(cluster.adjust("credit", charge("-50", "2027-03-02")), "0h, -50.00 USD");
    assert_eq!(money(&mut cluster), ["120.00", "0.00", "0.00", "120.00"]);
    run(&mut cluster, "first", 8, 4);
    cluster.apply(samples::budget("b", &json!({"cost": "101", "scope": {"team": "vision"}})));
    assert_eq!(money(&mut cluster), ["101.00", "60.00", "0.00", "41.00"]);
}

#[test]
fn a_name_is_applied_once() {
    let mut cluster = cluster(json!({}));
    for _ in 0..2 {
        assert_eq!(cluster.adjust("opening", charge("30", "2027-03-01")), "0h, 30.00 USD");
        assert_eq!(cluster.adjust("opening", charge("31", "2027-03-01")), "NameUsed");
        cluster.restart();
    }
    assert_eq!(money(&mut cluster)[1], "30.00");
}

#[test]
fn an_adjustment_that_fails_names_the_cause_and_changes_nothing() {
    let mut cluster = cluster(json!({}));
    run(&mut cluster, "ran", 2, 2);
    let time = |text| Zone::UTC.parse(text).unwrap();
    let closed = ClosedTimes {
        expired_until: Some(time("2027-03-30T01:00:00Z")),
        archived: vec![(
            "s3://a".into(),
            Window { start: time("2027-03-30T01:00:00Z"), end: time("2027-03-30T01:30:00Z") },
        )],
    };
    let cases = [
        (refund("other", json!({})), "NoUse", "No use by \"Workload/other\" in namespace ml"),
        (refund("ran", json!({"namespace": "hr"})), "NoUse", "in namespace hr"),
        (
            reprice("1", json!({"flavor": "l4", "from": "2027-03-30T01:00:00Z"})),
            "NoUse",
            "of flavor \"l4\"",
        ),
        (refund("ran", json!({})), "NotRetained", "usage before 2027-03-30T01:00:00Z has expired"),
        (reprice("1", json!({})), "NotRetained", "It reaches back to 2027-03-01T00:00:00Z"),
        (charge("1", "2027-03-01"), "NotRetained", "It reaches back"),
        (
            charge("1", "2027-03-30T01:10:00Z"),
            "MonthArchived",
            "that s3://a has. Date it at 2027-03-30T01:30:00Z or later",
        ),
        (refund("ran", json!({"percent": 101})), "Malformed", "spec.refund.percent"),
    ];
    for (spec, reason, words) in cases {
        let failure = cluster.adjust_all(&[("a", spec)], &closed).remove(0).unwrap_err();
        assert!(failure.reason == reason && failure.message.contains(words), "{failure:?}");
    }
    let ledger = cluster.reconciler.ledger();
    let anonymous = AdjustmentRequest { author: None, ..request("a", &charge("1", "2027-03-01")) };
    let batch = AdjustmentBatch::new(vec![anonymous], ledger, &ClosedTimes::default(), cluster.now);
    assert_eq!(batch.finish(ledger).outcomes[0].1.as_ref().unwrap_err().reason, "NoAuthor");
    assert_eq!((ledger.adjustments.count(), &*money(&mut cluster)[1]), (0, "10.00"));
}

#[test]
fn a_failure_in_a_batch_has_no_effect_on_the_adjustments_after_it() {
    let mut cluster = cluster(json!({}));
    run(&mut cluster, "ran", 2, 2);
    let middle = "2027-03-30T01:00:00Z";
    let closed = ClosedTimes { expired_until: Time::parse(middle), archived: Vec::new() };
    let specs =
        [("all", refund("ran", json!({}))), ("half", refund("ran", json!({"from": middle})))];
    assert_eq!(cluster.adjust_all(&specs, &closed).len(), 1);
    let half = cluster.adjust_all(&specs[1..], &closed).remove(0).unwrap();
    assert_eq!(half.amount.with_units("USD"), "-2h, -5.00 USD");
}

#[test]
fn taking_back_a_charge_restores_the_grant_that_paid_for_it() {
    let mut cluster = cluster(json!({"grants": [{"name": "year", "cost": "1000"}]}));
    cluster.settle();
    cluster.adjust("mistake", charge("1000", "2027-03-30"));
    cluster.adjust("undo", charge("-1000", "2027-03-30"));
    assert_eq!(money(&mut cluster), ["1100.00", "0.00", "0.00", "1100.00"]);
    cluster.wait(72 * HOUR);
    assert_eq!(money(&mut cluster), ["1100.00", "0.00", "0.00", "1100.00"]);
}

#[test]
fn the_check_decides_by_the_figures_that_the_status_shows_after_a_credit() {
    let mut cluster = cluster(json!({}));
    cluster.adjust("opening", charge("1000", "2027-03-01"));
    cluster.adjust("credit", charge("-1020", "2027-03-01"));
    assert_eq!(cluster.ask(&job("large", 4, 11)), "ALLOW");
    assert_eq!(cluster.ask(&job("next", 4, 2)), "HOLD budget_exhausted");
    let message = cluster.annotation("next").message();
    assert!(message.contains("used 90.00, asked 20.00, limit 100.00 USD"), "{message}");
}

#[test]
fn after_a_restore_an_adjustment_is_applied_again_as_of_its_first_time() {
    let mut cluster = cluster(json!({}));
    cluster.ask(&job("long", 1, 10));
    let first_time = cluster.now.plus(Seconds(HOUR));
    cluster.wait(4 * HOUR);
    let specs = [refund("long", json!({})), reprice("1", json!({})), charge("7", "2027-03-01")];
    let requests = specs.iter().zip(["a", "b", "c"]).map(|(spec, name)| AdjustmentRequest {
        applied_at: Some(first_time),
        ..request(name, spec)
    });
    let closed =
        ClosedTimes { expired_until: None, archived: vec![("s3://a".into(), Window::ALL)] };
    let ledger = cluster.reconciler.ledger();
    let plan =
        AdjustmentBatch::new(requests.collect(), ledger, &closed, cluster.now).finish(ledger);
    assert!(plan.new.len() == 3 && plan.new.iter().all(|it| it.applied_at == first_time));
    cluster.reconciler.adjust(&plan, cluster.now);
    assert_eq!(money(&mut cluster)[1], "10.00");
}

#[test]
fn a_reprice_that_is_applied_again_spares_the_pods_that_began_after_its_first_time() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
    cluster.start_pod(pod("earlier", 1));
    cluster.wait(HOUR);
    let applied_at = Some(cluster.now);
    cluster.wait(HOUR);
    cluster.start_pod(pod("later", 1));
    cluster.wait(HOUR);

    let again = AdjustmentRequest { applied_at, ..request("p", &reprice("1", json!({}))) };
    let ledger = cluster.reconciler.ledger();
    let batch = AdjustmentBatch::new(vec![again], ledger, &ClosedTimes::default(), cluster.now);
    let plan = batch.finish(ledger);
    cluster.reconciler.adjust(&plan, cluster.now);
    cluster.wait(HOUR);
    assert_eq!(
        month(&cluster, "2027-03", &[GroupBy::Workload]),
        ["ml/Pod/earlier: 4h, 4.00 USD", "ml/Pod/later: 2h, 5.00 USD"]
    );
}
