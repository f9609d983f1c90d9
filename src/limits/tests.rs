//! The limits alone, and the webhook's use of them against the check's.

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::budget::all::Refresh;
use super::fit::{Fit, FitRequest};
use super::limit::{FitStatus, LimitId};
use super::{Limits, at_apply};
use crate::ledger::event::LedgerEvent;
use crate::ledger::state::LedgerState;
use crate::ledger::tests::{a100s, run};
use crate::model::duration::Seconds;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::time::Time;
use crate::policy::budget::status::PrintedBalance;
use crate::policy::demand::Demand;
use crate::policy::engine::Submission;
use crate::policy::finding::{Action, Code, Finding};
use crate::policy::pricing::Estimate;
use crate::policy::snapshot::Snapshot;
use crate::policy::tests::snapshot;
use crate::reconcile::decision::LimitFigures;

/// An hour before a daily budget resets.
fn now() -> Time {
    Time::parse("2027-03-10T23:00:00Z").unwrap()
}

fn with(objects: &[Value]) -> Snapshot {
    snapshot(&Value::Null, &[&[samples::namespace("ml", &json!({}))], objects].concat())
}

fn daily_budget(gpu_hours: u32) -> Value {
    samples::budget("b", &json!({"period": "Daily", "gpuHours": gpu_hours}))
}

/// Returns a ledger in which a one-hour run of this many GPUs has just begun, and the leader's limits.
fn with_run(snapshot: &Snapshot, gpus: u32) -> (LedgerState, Limits) {
    let mut ledger = LedgerState::default();
    ledger.apply(&LedgerEvent::Reserve { run: run("a", gpus, now()).into() });
    ledger.apply(&LedgerEvent::Begin { uid: "a".into(), at: now() });
    let mut limits = Limits::from_ledger(snapshot, &ledger);
    limits.advance(&ledger, now());
    limits.finish_loading_history();
    (ledger, limits)
}

fn demand(gpus: u32, hours: u64) -> Demand {
    Demand {
        account: run("any", 0, now()).account,
        estimate: Estimate { allocations: vec![a100s(gpus)], ..Estimate::default() },
        run_time: Some(Seconds(hours * 3600)),
        shutdown_time: Seconds(0),
        short_grace_period: Seconds(0),
        is_run_time_enforced: true,
    }
}

fn fit(limits: &Limits, demand: &Demand) -> Fit {
    let caps = limits.caps_for(&demand.account.consumer);
    limits.fit(FitRequest { demand, caps: &caps, running_on: &[], start: now() })
}

fn statuses(limits: &Limits, demand: &Demand) -> Vec<FitStatus> {
    fit(limits, demand).statuses().map(|(.., status)| status).collect()
}

#[test]
fn a_cap_counts_runs_and_says_when_it_gains_room() {
    let snapshot = with(&[samples::policy("p", &json!({"namespaceGPUQuota": {"ml": 8}}))]);
    let (ledger, mut limits) = with_run(&snapshot, 5);
    let by_size = [3, 4, 9].map(|gpus| statuses(&limits, &demand(gpus, 1)));
    assert_eq!(by_size, [[FitStatus::Fits], [FitStatus::Short], [FitStatus::Never]]);

    let caps = limits.caps_for(&demand(1, 1).account.consumer);
    let freed = limits.update_run(ledger.run("a"), None, now());
    assert_eq!(freed, [LimitId::Cap(caps[0].id.clone())]);
    assert_eq!(statuses(&limits, &demand(8, 1)), [FitStatus::Fits]);
}

#[test]
fn the_published_balance_gives_the_same_fit_as_the_ledger() {
    let (ledger, mut leader) = with_run(&with(&[daily_budget(10)]), 6);
    let (_, balance) = leader.take_balances(Refresh::All, &ledger, now()).remove(0);
    let budget = merged(daily_budget(10), &json!({"status": PrintedBalance::of(&balance)}));
    let published = Limits::from_published(&with(&[budget]), &demand(1, 1).account, now());

    let cases = [
        (demand(4, 1), FitStatus::Fits),
        (demand(5, 1), FitStatus::Short),
        // Only the first hour falls into today.
        (demand(2, 5), FitStatus::Fits),
        (demand(11, 1), FitStatus::Never),
    ];
    for (demand, status) in cases {
        let [by_leader, by_others] = [&leader, &published].map(|limits| fit(limits, &demand));
        assert_eq!(by_leader.budgets[0].status, status);
        assert_eq!(by_others.budgets[0].status, status);
        assert_eq!(
            LimitFigures::of_budget(&by_leader.budgets[0]),
            LimitFigures::of_budget(&by_others.budgets[0])
        );
    }
}

/// Returns a snapshot with a daily budget of 10 GPU-hours, none of it used today. A carry-over could give
/// tomorrow 20, but that is not known yet.
fn with_unused_budget() -> Snapshot {
    let status = json!({
        "periodStart": "2027-03-10T00:00:00Z", "periodEnd": "2027-03-11T00:00:00Z",
        "gpuHours": {"limit": "10", "spent": "0", "reserved": "0", "remaining": "10"},
    });
    with(&[merged(daily_budget(10), &json!({"spec": {"carryOverPercent": 100}, "status": status}))])
}

/// Returns the webhook's one finding on an elastic Job that is created with, or grows to, these GPUs.
fn finding_at_apply(snapshot: &Snapshot, old_gpus: Option<u64>, gpus: u64, hours: u64) -> Finding {
    let labels = json!({keys::QUEUE: "gpu", keys::MAX_EXEC_TIME: (hours * 3600).to_string()});
    let metadata = json!({"name": "x", "labels": labels, "annotations": {keys::ELASTIC: "true"}});
    let read = |gpus| {
        let job = samples::workload("Job", &metadata, &samples::template("x", gpus));
        let kind = snapshot.settings.catalogue.kind("batch", "Job").unwrap();
        kind.read(&Json::of(&job), snapshot.context("ml")).unwrap()
    };
    let (workload, old) = (&read(gpus), old_gpus.map(read));
    let submission = Submission {
        workload,
        old: old.as_ref(),
        update: Default::default(),
        requester: None,
        user_info: None,
        owner_role: None,
        now: now(),
        traceparent: None,
    };
    let [finding] = at_apply::validate(snapshot, &submission).findings.try_into().unwrap();
    finding
}

#[test]
fn the_webhook_warns_of_a_later_period_that_the_check_would_hold_for() {
    let snapshot = with_unused_budget();
    assert_eq!(statuses(&with_run(&snapshot, 0).1, &demand(1, 13)), [FitStatus::Oversize]);
    let finding = finding_at_apply(&snapshot, None, 1, 13);
    assert_eq!((finding.action, finding.code), (Action::Warn, Code::BudgetExhausted));
    assert!(
        finding.message.contains("would reserve 12 GPU-hours in a later period"),
        "{}",
        finding.message
    );
}

#[test]
fn only_the_present_period_refuses_a_scale_up() {
    let answers = [(12, 1), (4, 5)].map(|(gpus, hours)| {
        let finding = finding_at_apply(&with_unused_budget(), Some(1), gpus, hours);
        (finding.action, finding.code)
    });
    assert_eq!(
        answers,
        [(Action::Deny, Code::BudgetExhausted), (Action::Warn, Code::BudgetExhausted)]
    );
}

#[test]
fn a_cost_that_never_fits_only_warns_while_the_price_is_a_default() {
    let policy = samples::policy("p", &json!({"defaultGPUHourPrice": "1"}));
    let budget = samples::budget("b", &json!({"period": "Daily", "cost": "20"}));
    let finding = finding_at_apply(&with(&[policy, budget]), None, 1, 30);
    assert_eq!((finding.action, finding.code), (Action::Warn, Code::OverBudget));
    assert!(finding.message.contains("would use 24.00 USD in one period"), "{}", finding.message);
}
