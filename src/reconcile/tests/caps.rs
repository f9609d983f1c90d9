//! Work that must not get around a cap.

use serde_json::{Value, json};
use xtask::samples;

use super::fake_cluster::{FakeCluster, Job};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::keys;

fn under(spec: Value) -> FakeCluster {
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[]);
    cluster.apply(samples::policy("default", &spec));
    cluster
}

#[test]
fn work_with_no_team_is_stopped_by_a_quota_map_that_has_no_entry_for_others() {
    let mut cluster = under(json!({"teamGPUQuota": {"vision": 8}}));
    cluster.submit(&Job { name: "has-run", team: "", ..Job::ANY });
    cluster.change("has-run", |workload| workload.ran_before = Some(Seconds(1)));
    assert_eq!(cluster.state("has-run"), "HOLD team_not_in_quota_map");

    cluster.apply(samples::exception("any-team", "ml", &json!({"codes": ["missing_team_label"]})));
    let waived = Job { name: "waived", team: "", ..Job::ANY };
    assert_eq!(cluster.ask(&waived), "DENY team_not_in_quota_map");
}

/// Does what Kueue does when the running job `old` grows: a new slice gets quota, and the old one ends.
fn grow(cluster: &mut FakeCluster, old: &str, new: &Job<'_>) {
    cluster.submit(new);
    cluster.change(new.name, |slice| {
        slice.annotations.insert(keys::REPLACES_SLICE.to_owned(), format!("ml/{old}"));
    });
    let now = cluster.now;
    cluster.change(old, |slice| slice.finished = Some((now, "WorkloadSliceReplaced".to_owned())));
}

/// Returns a cluster in which two jobs of 4 GPUs, each with an hour to run, have both grown to 8
/// under a cap of 12.
fn after_two_scale_ups() -> FakeCluster {
    let mut cluster = under(json!({"namespaceGPUQuota": {"*": 12}}));
    let job = |name, gpus| Job { name, gpus, limit: Some(3600), ..Job::ANY };
    assert_eq!([cluster.ask(&job("a", 4)), cluster.ask(&job("b", 4))], ["ALLOW"; 2]);
    cluster.started.clear();
    grow(&mut cluster, "a", &job("a-grown", 8));
    grow(&mut cluster, "b", &job("b-grown", 8));
    cluster.settle();
    cluster
}

fn wait_minutes(cluster: &mut FakeCluster, minutes: u64) {
    for _ in 0..minutes * 6 {
        cluster.wait(10);
    }
}

#[test]
fn the_second_of_two_scale_ups_waits_for_room_and_its_job_stays_charged() {
    let mut cluster = after_two_scale_ups();
    wait_minutes(&mut cluster, 10);
    assert_eq!(cluster.started, ["a-grown"]);
    assert!(cluster.workloads["b-grown"].is_active);
    assert_eq!(cluster.ask(&Job { name: "late", ..Job::ANY }), "HOLD over_namespace_quota");

    cluster.finish("a-grown", cluster.now);
    cluster.settle();
    assert_eq!(cluster.started, ["a-grown", "b-grown", "late"]);
    let intervals = cluster.usage.iter().flat_map(|record| &record.intervals);
    let of_four = intervals.filter(|interval| interval.allocation.gpus == Gpus::whole(4));
    assert_eq!(of_four.map(|interval| interval.to.since(interval.from).0).sum::<u64>(), 600);
}

#[test]
fn a_job_whose_scale_up_waits_is_still_stopped_at_its_run_time() {
    let mut cluster = after_two_scale_ups();
    wait_minutes(&mut cluster, 59);
    assert!(cluster.workloads["b-grown"].is_active);
    wait_minutes(&mut cluster, 1);
    assert_eq!(cluster.state("b-grown"), "HOLD over_namespace_quota");
}
