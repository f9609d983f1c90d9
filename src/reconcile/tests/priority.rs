//! Preemption within caps, price factors and best-effort work.

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::fake_cluster::{FakeCluster, Job};
use crate::ledger::report::{GroupBy, GroupKey, Totals};
use crate::model::amount::Measure;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::reconcile::write::WorkloadChange;

const HOUR: u64 = 3600;
const HELD: &str = "HOLD over_team_quota";

fn class(name: &str, annotations: Value) -> Value {
    samples::workload_priority_class(name, 0, &annotations)
}

/// Returns a cluster in which the team `vision` has a cap of 8.
fn under(spec: Value) -> FakeCluster {
    let classes = [
        class("normal", json!({})),
        class("urgent", json!({keys::PRICE_FACTOR: "2"})),
        class("cheap", json!({keys::PRICE_FACTOR: "0.5"})),
        class("spare", json!({keys::BEST_EFFORT: "true"})),
    ];
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &classes);
    let spec = merged(json!({"teamGPUQuota": {"vision": 8, "*": 100}}), &spec);
    cluster.apply(samples::policy("default", &spec));
    cluster
}

fn with_preemption() -> FakeCluster {
    under(json!({"preemptWithinCaps": true}))
}

fn with_all_classes_allowed() -> FakeCluster {
    under(json!({"allowedPriorityClasses": ["normal", "urgent", "cheap", "spare"]}))
}

fn job(name: &str, gpus: u64) -> Job<'_> {
    Job { name, gpus, limit: Some(4 * HOUR), ..Job::ANY }
}

/// Submits the job in this class, a second after the last one, and returns its state.
fn ask(cluster: &mut FakeCluster, job: &Job<'_>, class: &str) -> String {
    cluster.wait(1);
    let priority = if class == "urgent" { 100 } else { 0 };
    let reference =
        json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": class});
    cluster
        .submit_with(job, &json!({"spec": {"priority": priority, "priorityClassRef": reference}}));
    cluster.state(job.name)
}

fn swap(cluster: &mut FakeCluster, name: &str, class: &str) {
    cluster.change(name, |it| it.priority_class.as_mut().unwrap().name = class.to_owned());
    cluster.settle();
}

/// Returns each class's GPU-hours and cost so far.
fn use_by_class(cluster: &FakeCluster) -> Vec<String> {
    let report = cluster.report(&[GroupBy::PriorityClass]);
    let line = |(class, totals): (&GroupKey, &Totals)| {
        let [hours, cost] = [Measure::Hours, Measure::Cost].map(|it| it.show(totals.amount));
        format!("{} {hours} {cost}", class[0].as_deref().unwrap_or("none"))
    };
    report.lines.iter().map(line).collect()
}

#[test]
fn an_urgent_job_stops_as_few_jobs_as_it_needs_and_they_start_again_from_the_beginning() {
    let mut cluster = with_preemption();
    for (name, gpus) in [("two", 2), ("other-two", 2), ("four", 4)] {
        assert_eq!(ask(&mut cluster, &job(name, gpus), "normal"), "ALLOW");
    }
    cluster.wait(HOUR);
    cluster.started.clear();
    assert_eq!(ask(&mut cluster, &job("fix", 3), "urgent"), "ALLOW");
    let states = ["two", "other-two", "four"].map(|name| cluster.state(name));
    assert_eq!(states, ["ALLOW", "ALLOW", HELD]);
    let stopped = cluster.annotation("four");
    assert!(stopped.preempted);
    let cause = "it was stopped for Workload/fix, which has priority 100 to its 0";
    assert!(stopped.message().contains(cause), "{}", stopped.message());

    cluster.finish("fix", cluster.now);
    cluster.settle();
    assert_eq!(cluster.started, ["fix", "four"]);
    assert_eq!(cluster.workloads["four"].ran_before, None);
}

#[test]
fn without_preempt_within_caps_the_plan_names_that_field() {
    let mut cluster = under(json!({}));
    assert_eq!(ask(&mut cluster, &job("routine", 8), "normal"), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("fix", 4), "urgent"), HELD);
    let plan = cluster.planned_start("fix").to_string();
    assert!(plan.ends_with("if GPU policy \"default\" had preemptWithinCaps."), "{plan}");
    assert_eq!(cluster.state("routine"), "ALLOW");
}

#[test]
fn nobody_is_stopped_for_a_job_that_another_limit_holds() {
    let mut cluster = with_preemption();
    assert_eq!(ask(&mut cluster, &job("routine", 8), "normal"), "ALLOW");
    cluster.apply(samples::budget("b", &json!({"period": "Daily", "gpuHours": 40})));
    assert_eq!(ask(&mut cluster, &job("fix", 4), "urgent"), "HOLD budget_exhausted");
    assert_eq!(cluster.state("routine"), "ALLOW");

    cluster.apply(samples::budget("b", &json!({"period": "Daily", "gpuHours": 400})));
    assert_eq!([cluster.state("fix"), cluster.state("routine")], ["ALLOW", HELD]);
}

#[test]
fn services_bare_pods_and_work_of_equal_priority_are_never_stopped() {
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "pod", "uid": "pod"}]);
    for (running, more) in [
        (Job { service: Some("model"), limit: None, ..job("running", 8) }, json!({})),
        (job("running", 8), json!({"metadata": {"ownerReferences": owner}})),
        (job("running", 8), json!({"spec": {"priority": 100}})),
    ] {
        let mut cluster = with_preemption();
        cluster.submit_with(&running, &more);
        assert_eq!(cluster.state("running"), "ALLOW");
        assert_eq!(ask(&mut cluster, &job("fix", 4), "urgent"), HELD);
        assert_eq!(cluster.state("running"), "ALLOW");
    }
}

#[test]
fn nobody_is_stopped_under_the_cap_that_unnamed_teams_share() {
    let mut cluster = with_preemption();
    let of = |team, job| Job { team, ..job };
    assert_eq!(ask(&mut cluster, &of("speech", job("routine", 100)), "normal"), "ALLOW");
    assert_eq!(ask(&mut cluster, &of("search", job("fix", 4)), "urgent"), HELD);
    assert_eq!(cluster.state("routine"), "ALLOW");
}

#[test]
fn a_factor_multiplies_the_cost_and_leaves_the_gpu_hours() {
    let mut cluster = with_all_classes_allowed();
    let names = ["normal", "urgent", "cheap", "spare"];
    for class in names {
        assert_eq!(ask(&mut cluster, &job(class, 2), class), "ALLOW");
    }
    cluster.wait(2 * HOUR);
    for class in names {
        let began = cluster.workloads[class].admitted.unwrap();
        cluster.finish(class, began.plus(Seconds(HOUR)));
    }
    cluster.settle();
    let expected = ["cheap 2 2.50", "normal 2 5.00", "spare 2 0.00", "urgent 2 10.00"];
    assert_eq!(use_by_class(&cluster), expected);
}

#[test]
fn best_effort_work_is_outside_caps_and_budgets() {
    let mut cluster = with_all_classes_allowed();
    cluster.apply(samples::budget("b", &json!({"period": "Daily", "gpuHours": 32})));
    assert_eq!(ask(&mut cluster, &job("before", 64), "spare"), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("routine", 8), "normal"), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("held", 1), "normal"), "HOLD budget_exhausted");
    assert_eq!(ask(&mut cluster, &job("after", 64), "spare"), "ALLOW");
    assert_eq!(cluster.balance("b").gpu_hours.unwrap().remaining, "0");
}

#[test]
fn a_discount_applies_only_where_a_policy_lists_the_class() {
    let mut cluster = under(json!({}));
    assert_eq!(ask(&mut cluster, &job("cheap", 8), "cheap"), "ALLOW disallowed_priority_class");
    cluster.wait(HOUR);
    assert_eq!(use_by_class(&cluster), ["cheap 8 20.00"]);
    assert_eq!(ask(&mut cluster, &job("spare", 1), "spare"), HELD);
}

#[test]
fn a_swapped_class_is_metered_from_then_on() {
    let mut cluster = with_all_classes_allowed();
    assert_eq!(ask(&mut cluster, &job("train", 2), "normal"), "ALLOW");
    cluster.wait(HOUR);
    swap(&mut cluster, "train", "urgent");
    cluster.wait(HOUR);
    cluster.restart();
    cluster.wait(HOUR);
    assert_eq!(use_by_class(&cluster), ["normal 2 5.00", "urgent 4 20.00"]);
}

#[test]
fn of_two_swaps_out_of_best_effort_only_the_one_that_fits_runs_on() {
    let mut cluster = with_all_classes_allowed();
    for name in ["first", "second"] {
        assert_eq!(ask(&mut cluster, &job(name, 6), "spare"), "ALLOW");
    }
    swap(&mut cluster, "first", "normal");
    swap(&mut cluster, "second", "normal");
    assert_eq!([cluster.state("first"), cluster.state("second")], ["ALLOW", HELD]);
}

#[test]
fn an_urgent_job_keeps_its_quota_while_the_jobs_that_it_has_stopped_end() {
    let mut cluster = with_preemption();
    assert_eq!(ask(&mut cluster, &job("routine", 8), "normal"), "ALLOW");
    cluster.writes = Some(Vec::new());
    assert_eq!(ask(&mut cluster, &job("fix", 4), "urgent"), "ALLOW");
    let writes = cluster.writes.unwrap();
    let deactivated =
        writes.iter().filter(|it| matches!(it.change, WorkloadChange::Deactivate { .. }));
    assert_eq!(deactivated.map(|it| it.key.as_str()).collect::<Vec<_>>(), ["ml/routine"]);
}

#[test]
fn nobody_is_stopped_for_a_job_that_would_have_to_borrow_from_a_full_cohort() {
    for (used_by_sibling, routine) in [(12, "ALLOW"), (8, HELD)] {
        let mut cluster = under(json!({}));
        for (name, gpus) in [("gpus", 4), ("sibling", 12)] {
            let queue = samples::cluster_queue(name, &["a100"], gpus, &["gpugate"]);
            cluster.apply(merged(queue, &json!({"spec": {"cohortName": "all"}})));
        }
        let in_sibling = json!({"status": {"admission": {"clusterQueue": "sibling"}}});
        cluster.submit_with(&Job { team: "speech", ..job("other", used_by_sibling) }, &in_sibling);
        assert_eq!(ask(&mut cluster, &job("routine", 4), "normal"), "ALLOW");
        assert_eq!(ask(&mut cluster, &job("fix", 8), "urgent"), HELD);

        let spec = json!({"teamGPUQuota": {"vision": 8, "*": 100}, "preemptWithinCaps": true});
        cluster.apply(samples::policy("default", &spec));
        assert_eq!(cluster.state("routine"), routine);
    }
}

#[test]
fn a_swap_to_a_factor_that_cannot_be_read_keeps_the_old_price() {
    let mut cluster = with_all_classes_allowed();
    assert_eq!(ask(&mut cluster, &job("train", 2), "normal"), "ALLOW");
    cluster.apply(class("urgent", json!({keys::PRICE_FACTOR: "2x"})));
    swap(&mut cluster, "train", "urgent");
    cluster.wait(HOUR);
    cluster.apply(class("urgent", json!({keys::PRICE_FACTOR: "2"})));
    cluster.settle();
    cluster.wait(HOUR);
    assert_eq!(use_by_class(&cluster), ["normal 2 5.00", "urgent 2 10.00"]);
}
