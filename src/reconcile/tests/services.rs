//! What a service may do under a spent budget, and how running work is counted when reads fail.

use std::collections::HashSet;

use serde_json::json;
use xtask::samples;

use super::fake_cluster::{FakeCluster, Job};
use crate::ledger::report::GroupBy;
use crate::model::duration::Seconds;
use crate::model::keys;

const REPLACES: &str = "ALLOW budget_exhausted";
const HELD: &str = "HOLD budget_exhausted";

fn replica(name: &str) -> Job<'_> {
    Job { name, gpus: 8, flavor: "l4", service: Some("llm"), ..Job::ANY }
}

/// Returns a service of two replicas, which has reserved all but one hour of its budget.
fn service() -> FakeCluster {
    let budget = samples::budget("b", &json!({"gpuHours": 17}));
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[budget]);
    assert_eq!([cluster.ask(&replica("a")), cluster.ask(&replica("b"))], ["ALLOW"; 2]);
    cluster.wait(10);
    cluster
}

#[test]
fn a_rollouts_surge_never_becomes_room_to_grow() {
    let mut cluster = service();
    for (round, old) in [("c", ["a", "b"]), ("d", ["c0", "c1"])] {
        cluster.replicas = 2;
        for (index, old) in old.into_iter().enumerate() {
            assert_eq!(cluster.ask(&replica(&format!("{round}{index}"))), REPLACES);
            cluster.delete(old);
            cluster.wait(5);
        }
        cluster.restart();
        cluster.replicas = 3;
        assert_eq!(cluster.ask(&replica("third")), HELD);
        cluster.delete("third");
    }
}

#[test]
fn a_surge_at_most_doubles_a_service() {
    let mut cluster = service();
    let surge = ["c", "d", "e"].map(|name| cluster.ask(&replica(name)));
    assert_eq!(surge, [REPLACES, REPLACES, HELD]);
}

#[test]
fn a_dearer_flavor_is_no_replacement() {
    let mut cluster = service();
    cluster.wait(3600);
    cluster.delete("a");
    assert_eq!(cluster.ask(&Job { flavor: "a100", ..replica("dear") }), HELD);
    assert_eq!(cluster.ask(&replica("same")), REPLACES);
}

#[test]
fn a_rollout_that_waits_behind_a_held_replica_goes_on_once_the_service_is_scaled_back() {
    let mut cluster = service();
    cluster.replicas = 3;
    assert_eq!(cluster.ask(&Job { gpus: 9, ..Job::ANY }), HELD);
    assert_eq!([cluster.ask(&replica("third")), cluster.ask(&replica("new"))], [HELD; 2]);
    cluster.wait(30);
    cluster.replicas = 2;
    // The start of a deletion raises the generation, and the Workload finishes before it goes.
    let now = cluster.now;
    cluster.change("third", |workload| {
        workload.generation += 1;
        workload.finished = Some((now, "Failed".to_owned()));
    });
    cluster.settle();
    cluster.delete("third");
    assert_eq!(cluster.state("new"), REPLACES);
}

#[test]
fn the_successor_of_a_failed_pod_is_a_replacement_and_is_never_rejected() {
    let mut cluster = service();
    cluster.apply(samples::budget("b", &json!({"gpuHours": 17, "onExhausted": "Deny"})));
    cluster.apply(samples::policy("new", &json!({"requiredLabels": ["owner"]})));
    cluster.wait(3600);
    let now = cluster.now;
    cluster.change("a", |workload| workload.finished = Some((now, "Failed".to_owned())));
    assert_eq!(cluster.ask(&replica("successor")), REPLACES);
}

#[test]
fn a_running_workload_whose_job_cannot_be_read_stalls_nothing_and_shows_as_unanswered() {
    let cap = samples::policy("cap", &json!({"namespaceGPUQuota": {"*": 9}}));
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[cap]);
    cluster.unreadable_jobs = true;
    let now = cluster.now;
    cluster.submit(&replica("running"));
    cluster.change("running", |workload| workload.admitted = Some(now));
    cluster.submit(&replica("unread"));
    cluster.submit(&Job { name: "small", ..Job::ANY });
    cluster.submit(&Job { name: "more", ..Job::ANY });
    cluster.settle();
    assert_eq!(cluster.started, [""; 0]);
    cluster.wait(10);
    assert_eq!(cluster.started, ["small"]);
    assert_eq!(cluster.state("more"), "HOLD over_namespace_quota");
    cluster.wait(590);
    assert_eq!(cluster.reconciler.longest_unanswered(cluster.now), Seconds(600));
    cluster.delete("unread");
    assert_eq!(cluster.reconciler.longest_unanswered(cluster.now), Seconds(0));
}

#[test]
fn a_run_that_is_opened_a_second_time_is_charged_only_from_its_first_end() {
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[]);
    assert_eq!(cluster.ask(&Job::ANY), "ALLOW");
    cluster.wait(100);
    // For a moment the API server says that there are no Workloads.
    cluster.reconciler.list_ended(&HashSet::new(), cluster.now);
    cluster.wait(5);
    cluster.restart();
    cluster.wait(95);
    assert_eq!(cluster.report(&[GroupBy::Team]).total.amount.time / 840, 200);
}

#[test]
fn an_elastic_slice_that_kueue_finishes_late_is_charged_once() {
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[]);
    for (name, gpus) in [("small", 1), ("large", 2)] {
        cluster.submit(&Job { name, gpus, service: Some("elastic"), ..Job::ANY });
        cluster.change(name, |workload| {
            workload.annotations.insert(keys::ELASTIC.into(), "true".into());
            if name == "large" {
                workload.annotations.insert(keys::REPLACES_SLICE.into(), "ml/small".into());
            }
        });
        cluster.settle();
        cluster.change("small", |_| {});
        cluster.settle();
        cluster.wait(100);
    }
    let now = cluster.now;
    cluster.change("small", |it| it.finished = Some((now, "WorkloadSliceReplaced".to_owned())));
    cluster.settle();
    assert_eq!(cluster.report(&[GroupBy::Team]).total.amount.time / 840, 100 + 200);
}
