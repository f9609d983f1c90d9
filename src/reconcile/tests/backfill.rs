//! Who may start before held work, and whom held work keeps waiting.

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::fake_cluster::{FakeCluster, Job};
use crate::limits::planner::NoStart;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::time::Time;
use crate::reconcile::write::WorkloadChange;

const START: &str = "2027-03-10T00:00:00Z";
const HOUR: u64 = 3600;
const HELD: &str = "HOLD over_namespace_quota";

fn under_cap(gpus: u64, settings: Value) -> FakeCluster {
    let mut cluster = FakeCluster::with_settings(START, &settings, &[]);
    cluster.apply(samples::policy("default", &json!({"namespaceGPUQuota": {"*": gpus}})));
    cluster
}

fn job(name: &str, gpus: u64, hours: u64) -> Job<'_> {
    Job { name, gpus, limit: Some(hours * HOUR), ..Job::ANY }
}

/// Submits the job a second after the last one, so that it is the younger.
fn ask(cluster: &mut FakeCluster, job: &Job<'_>) -> String {
    cluster.wait(1);
    cluster.ask(job)
}

fn time(text: &str) -> Option<Time> {
    Some(Time::parse(text).unwrap())
}

/// Returns a cap of 8, of which 6 are in use for four hours, with a job of 8 held behind them.
fn with_a_large_job_held(settings: Value) -> FakeCluster {
    let mut cluster = under_cap(8, settings);
    assert_eq!(cluster.ask(&job("running", 6, 4)), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("large", 8, 1)), HELD);
    cluster
}

#[test]
fn a_job_passes_held_work_only_if_it_is_sure_to_end_in_time() {
    let mut cluster = with_a_large_job_held(Value::Null);
    // The running job's pods get 30 seconds to stop.
    assert_eq!(cluster.planned_start("large").start, time("2027-03-10T04:00:30Z"));

    assert_eq!(ask(&mut cluster, &job("too-long", 1, 5)), HELD);
    assert_eq!(ask(&mut cluster, &Job { name: "no-limit", ..Job::ANY }), HELD);
    let slow_to_stop = json!({"spec": {"terminationGracePeriodSeconds": 2 * HOUR}});
    let template = merged(samples::template(samples::IMAGE, 1), &slow_to_stop);
    let pods = json!({"spec": {"podSets": [{"name": "main", "template": template}]}});
    cluster.submit_with(&job("slow-to-stop", 1, 3), &pods);
    assert_eq!(cluster.state("slow-to-stop"), HELD);

    assert_eq!(ask(&mut cluster, &job("short", 1, 3)), "ALLOW");
    assert_eq!(
        cluster.annotation("short").decision.message,
        "Allowed before Workload/large, because this job ends by 2027-03-10T03:00:34Z, and that work is planned for 2027-03-10T04:00:30Z."
    );
    let behind = cluster.planned_start("too-long");
    assert_eq!(behind.start, time("2027-03-10T05:01:00Z"));
    assert_eq!(behind.after.unwrap().name, "Workload/large");
}

#[test]
fn a_job_of_any_length_passes_if_there_is_room_for_both() {
    let mut cluster = under_cap(8, Value::Null);
    assert_eq!(cluster.ask(&job("running", 5, 4)), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("large", 6, 1)), HELD);
    assert_eq!(ask(&mut cluster, &Job { name: "beside", gpus: 2, ..Job::ANY }), "ALLOW");
    assert_eq!(ask(&mut cluster, &Job { name: "in-the-way", ..Job::ANY }), HELD);
}

#[test]
fn an_early_end_brings_planned_starts_forward() {
    let mut cluster = with_a_large_job_held(Value::Null);
    assert_eq!(ask(&mut cluster, &job("next", 8, 1)), HELD);
    cluster.now = Time::parse("2027-03-10T01:00:00Z").unwrap();
    cluster.finish("running", cluster.now);
    assert_eq!(cluster.state("large"), "ALLOW");
    assert_eq!(cluster.planned_start("next").start, time("2027-03-10T02:00:30Z"));
}

#[test]
fn nothing_takes_the_room_of_a_job_that_waits_for_work_with_no_run_time() {
    let mut cluster = under_cap(8, Value::Null);
    assert_eq!(cluster.ask(&Job { name: "running", gpus: 6, ..Job::ANY }), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("large", 8, 1)), HELD);
    assert_eq!(cluster.planned_start("large").reason, Some(NoStart::UnknownRunTime));
    assert_eq!(ask(&mut cluster, &Job { name: "short", limit: Some(60), ..Job::ANY }), HELD);
}

#[test]
fn a_job_for_which_services_leave_no_room_keeps_nobody_waiting() {
    let mut cluster = under_cap(8, Value::Null);
    let service = Job { name: "serving", gpus: 4, service: Some("model"), ..Job::ANY };
    assert_eq!(cluster.ask(&service), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("large", 8, 1)), HELD);
    assert_eq!(cluster.planned_start("large").reason, Some(NoStart::ServicesFillCap));
    assert_eq!(ask(&mut cluster, &Job { name: "small", ..Job::ANY }), "ALLOW");
}

#[test]
fn a_job_whose_queue_cannot_start_it_keeps_nobody_waiting() {
    let queue = |gpus, more: Value| {
        merged(samples::cluster_queue("gpus", &["a100", "l4"], gpus, &["gpugate"]), &more)
    };
    let inactive = json!({"status": {"conditions": [{"type": "Active", "status": "False"}]}});
    for (queue, reason) in [
        (queue(100, json!({"spec": {"stopPolicy": "Hold"}})), NoStart::QueueStopped),
        (queue(100, inactive), NoStart::QueueInactive),
        (queue(7, json!({})), NoStart::QueueTooSmall),
    ] {
        let mut cluster = with_a_large_job_held(Value::Null);
        assert_eq!(ask(&mut cluster, &job("long", 1, 9)), HELD);
        cluster.apply(queue);
        assert_eq!(cluster.planned_start("large").reason, Some(reason));
        assert_eq!(cluster.state("long"), "ALLOW");
    }
}

#[test]
fn order_is_strict_past_the_backfill_depth() {
    for (depth, outcome) in [(0, HELD), (1, HELD), (2, "ALLOW")] {
        let mut cluster = with_a_large_job_held(json!({"backfillDepth": depth}));
        assert_eq!(ask(&mut cluster, &job("second", 8, 1)), HELD);
        let reason = cluster.planned_start("second").reason;
        assert_eq!(reason, (depth < 2).then_some(NoStart::PastBackfillDepth));
        assert_eq!(ask(&mut cluster, &job("short", 1, 1)), outcome, "depth {depth}");
    }
}

#[test]
fn a_job_that_waits_for_the_next_period_of_a_budget_does_not_freeze_this_one() {
    let budget = samples::budget("department", &json!({"period": "Weekly", "gpuHours": 2000}));
    let mut cluster = FakeCluster::new("2027-03-09T00:00:00Z", &[budget]);
    assert_eq!(cluster.ask(&job("earlier", 647, 2)), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("large", 128, 10)), "HOLD budget_exhausted");
    assert_eq!(cluster.balance("department").gpu_hours.unwrap().remaining, "706");
    assert_eq!(cluster.planned_start("large").start, time("2027-03-15T00:00:00Z"));
    assert_eq!(ask(&mut cluster, &Job { team: "speech", ..job("small", 1, 4) }), "ALLOW");
}

#[test]
fn a_job_that_runs_into_the_next_period_leaves_room_for_the_work_planned_there() {
    let budget = samples::budget("b", &json!({"period": "Daily", "gpuHours": 20}));
    let mut cluster = FakeCluster::new("2027-03-10T20:00:00Z", &[budget]);
    assert_eq!(cluster.ask(&job("earlier", 5, 2)), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("large", 9, 2)), "HOLD budget_exhausted");
    assert_eq!(ask(&mut cluster, &job("overnight", 1, 8)), "HOLD budget_exhausted");
    assert_eq!(ask(&mut cluster, &job("until-one", 1, 5)), "ALLOW");
}

#[test]
fn a_job_for_which_a_budget_never_resets_keeps_nobody_waiting() {
    let budget =
        samples::budget("grant", &json!({"period": "Once", "start": "2027-01-01", "gpuHours": 10}));
    let mut cluster = FakeCluster::new(START, &[budget]);
    assert_eq!(cluster.ask(&job("earlier", 1, 6)), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("large", 1, 6)), "HOLD budget_exhausted");
    assert_eq!(cluster.planned_start("large").reason, Some(NoStart::NoBudgetPeriod));
    assert_eq!(ask(&mut cluster, &job("small", 1, 1)), "ALLOW");
}

#[test]
fn a_large_job_under_crossing_caps_starts_by_its_plan_in_a_stream_of_small_ones() {
    let mut cluster = FakeCluster::new(START, &[]);
    let caps = json!({"namespaceGPUQuota": {"*": 8}, "teamGPUQuota": {"vision": 8, "speech": 8}});
    cluster.apply(samples::policy("default", &caps));
    // The large job is held by its namespace's cap, which another team fills.
    assert_eq!(cluster.ask(&Job { team: "speech", ..job("first", 4, 3) }), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("large", 8, 1)), HELD);
    let planned = cluster.planned_start("large").start.unwrap();

    let mut running = vec![("first".to_owned(), cluster.now.plus(Seconds(3 * HOUR - 1)))];
    for index in 0.. {
        let (name, team) = (format!("small-{index}"), ["vision", "speech"][index % 2]);
        if cluster.ask(&Job { team, ..job(&name, 1, 1) }) == "ALLOW" {
            running.push((name, cluster.now.plus(Seconds(HOUR))));
        }
        cluster.now = cluster.now.plus(Seconds(20 * 60));
        let now = cluster.now;
        for (name, end) in running.extract_if(.., |(_, end)| *end <= now) {
            cluster.finish(&name, end);
        }
        if cluster.state("large") == "ALLOW" {
            break;
        }
        assert!(cluster.now < planned);
    }
    assert!(cluster.started.iter().filter(|name| name.starts_with("small")).count() >= 6);
}

#[test]
fn a_quiet_hold_causes_no_write_but_its_renewed_event() {
    let mut cluster = with_a_large_job_held(Value::Null);
    (cluster.writes, cluster.decisions) = (Some(Vec::new()), 0);
    let version = cluster.workloads["large"].annotations.get(keys::DECISION).unwrap().clone();
    for _ in 0..70 {
        cluster.wait(60);
    }
    let writes = cluster.writes.take().unwrap();
    let is_plain_renewal = |change: &WorkloadChange| matches!(change, WorkloadChange::Renew { annotates: false, annotation, .. } if annotation.plan.is_some());
    assert_eq!(writes.len(), 3, "{writes:?}");
    assert!(writes.iter().all(|write| is_plain_renewal(&write.change)), "{writes:?}");
    assert_eq!(cluster.decisions, 0);
    assert_eq!(cluster.workloads["large"].annotations.get(keys::DECISION), Some(&version));
}

#[test]
fn a_changed_plan_reaches_the_annotation_only_with_the_renewed_event() {
    let mut cluster = with_a_large_job_held(Value::Null);
    assert_eq!(ask(&mut cluster, &job("next", 8, 1)), HELD);
    let written = |cluster: &mut FakeCluster| cluster.annotation("next").plan.unwrap().start;
    cluster.delete("large");
    assert_eq!(cluster.planned_start("next").start, time("2027-03-10T04:00:30Z"));
    assert_eq!(written(&mut cluster), time("2027-03-10T05:01:00Z"));
    cluster.wait(20 * 60);
    assert_eq!(written(&mut cluster), time("2027-03-10T04:00:30Z"));
}

#[test]
fn a_hold_saves_kueues_count_of_requeues_and_the_next_allow_restores_it() {
    let mut cluster = with_a_large_job_held(Value::Null);
    cluster.writes = Some(Vec::new());
    cluster.submit_with(&job("retried", 4, 9), &json!({"status": {"requeueState": {"count": 2}}}));
    assert_eq!(cluster.state("retried"), HELD);
    let saved = &cluster.writes.as_ref().unwrap()[0].change;
    assert!(matches!(saved, WorkloadChange::Deactivate { requeue_count: 2, .. }), "{saved:?}");

    cluster.writes = Some(Vec::new());
    let annotations = json!({"metadata": {"annotations": {keys::REQUEUE_COUNT: "2"}}});
    cluster.submit_with(&job("resumed", 1, 1), &annotations);
    assert_eq!(cluster.state("resumed"), "ALLOW");
    let restored = &cluster.writes.as_ref().unwrap()[0].change;
    assert!(matches!(restored, WorkloadChange::Answer { requeue_count: Some(2), .. }));
}

#[test]
fn a_job_that_kueue_evicts_just_after_its_release_keeps_no_room_during_its_back_off() {
    let mut cluster = with_a_large_job_held(Value::Null);
    assert_eq!(ask(&mut cluster, &job("next", 8, 1)), HELD);
    cluster.finish("running", cluster.now);
    assert_eq!(cluster.state("large"), "ALLOW");
    cluster.wait(5);
    cluster.evict("large", cluster.now, "PodsReadyTimeout");
    assert_eq!(cluster.state("next"), "ALLOW");
}

#[test]
fn a_job_past_the_depth_of_its_cap_does_not_freeze_a_budget() {
    let budget = samples::budget("department", &json!({"period": "Daily", "gpuHours": 20}));
    let mut cluster = FakeCluster::with_settings(START, &json!({"backfillDepth": 1}), &[budget]);
    cluster.apply(samples::policy("default", &json!({"teamGPUQuota": {"vision": 4, "speech": 4}})));
    assert_eq!(cluster.ask(&job("running", 4, 2)), "ALLOW");
    assert_eq!(ask(&mut cluster, &job("planned", 1, 1)), "HOLD over_team_quota");
    assert_eq!(ask(&mut cluster, &job("costly", 4, 4)), "HOLD budget_exhausted");
    assert_eq!(cluster.planned_start("costly").reason, Some(NoStart::PastBackfillDepth));
    assert_eq!(ask(&mut cluster, &Job { team: "speech", ..job("small", 1, 1) }), "ALLOW");
}
