use serde_json::{Value, json};

use super::history::History;
use super::{Count, Disruptions};
use crate::merged;
use crate::samples::{self, GPU};

const NONE: [&str; 0] = [];

fn time(second: i64) -> String {
    jiff::Timestamp::from_second(second).unwrap().to_string()
}

fn condition(kind: &str, status: &str, second: i64) -> Value {
    json!({"type": kind, "status": status, "lastTransitionTime": time(second)})
}

/// An 8-GPU pod of a Job, which was bound at this second.
fn pod(job: &str, start: i64) -> Value {
    let owners = json!([{"kind": "Job", "name": job}]);
    let metadata = json!({"uid": format!("{job}-{start}"), "labels": {"team": "a"}, "ownerReferences": owners});
    let status = json!({"conditions": [condition("PodScheduled", "True", start)]});
    let pod =
        json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n"}, "status": status});
    merged(pod, &samples::template("x", 8))
}

fn ended(pod: Value, second: i64) -> Value {
    let container = json!({"state": {"terminated": {"finishedAt": time(second)}}});
    merged(pod, &json!({"status": {"phase": "Failed", "containerStatuses": [container]}}))
}

fn deleted(pod: Value, second: i64, grace_period: i64) -> Value {
    let deletion = json!({"deletionTimestamp": time(second + grace_period), "deletionGracePeriodSeconds": grace_period});
    merged(pod, &json!({"metadata": deletion}))
}

/// The Workload of a Job with two 4-GPU pods.
fn workload(job: &str, conditions: &[Value]) -> Value {
    let set = json!({"name": "main", "count": 2, "resourceUsage": {GPU: "8"}});
    json!({
        "kind": "Workload",
        "metadata": {"uid": job, "ownerReferences": [{"kind": "Job", "name": job}]},
        "spec": {"podSets": [{"template": {"metadata": {"labels": {"team": "a"}}}}]},
        "status": {"conditions": conditions, "admission": {"podSetAssignments": [set]}},
    })
}

fn ran(job: &str, start: i64, end: i64) -> Value {
    workload(job, &[condition("Admitted", "True", start), condition("Finished", "True", end)])
}

fn history(states: &[Value]) -> History {
    let mut history = History::default();
    for state in states {
        history.observe(state, 50);
    }
    history
}

fn count(states: &[Value]) -> Count {
    history(states).count("ns", 1000)
}

fn usage(charges: &[(&str, f64)]) -> Value {
    let row = |(job, seconds): &(&str, f64)| json!({"workload": job, "gpuHours": (seconds / 3600.0).to_string()});
    json!({"rows": charges.iter().map(row).collect::<Value>()})
}

#[test]
fn a_job_whose_pods_stay_within_its_admission_is_charged_exactly() {
    let count = count(&[ran("x", 0, 10), ended(pod("x", 1), 9)]);
    assert_eq!(count.check_charges(&usage(&[("ns/Job/x", 80.0), ("other/Job/y", 1.0)])), NONE);
    let cases = [
        (usage(&[]), "wrong charge: ns/Job/x used 80 GPU-seconds, and was charged 0"),
        (usage(&[("ns/Job/x", 81.0)]), "wrong charge"),
        (usage(&[("ns/Job/x", 80.0), ("ns/Job/x", 80.0)]), "wrong charge"),
        (usage(&[("ns/Job/x", 80.0), ("ns/Job/y", 1.0)]), "charge for a job that never ran"),
        (json!({"rows": [{"workload": "ns/Job/x", "gpuHours": "?"}]}), "unreadable charge"),
    ];
    for (usage, expected) in cases {
        let found = count.check_charges(&usage);
        assert!(
            found.first().is_some_and(|first| first.starts_with(expected)),
            "{expected}: {found:?}"
        );
    }
}

#[test]
fn a_pod_that_outlives_its_workload_counts_once_and_stays_with_its_job() {
    let orphan = merged(
        ended(pod("x", 1), 30),
        &json!({"metadata": {"ownerReferences": null, "labels": null}}),
    );
    let short = count(&[ran("x", 0, 10), pod("x", 1), orphan]);
    assert_eq!(short.unadmitted_use("ns/Job/x"), 160);
    assert_eq!(short.right_charge("ns/Job/x"), 240 - 16..=240 + 16);
    let long = count(&[ran("x", 0, 10), ended(pod("x", 1), 1000)]);
    assert_eq!(long.right_charge("ns/Job/x"), 8000 - 80..=8000 + 80);
}

#[test]
fn a_terminating_pod_counts_until_its_first_deletion_timestamp_passes() {
    let states = [deleted(pod("x", 0), 10, 20), deleted(pod("x", 0), 33, 0)];
    assert_eq!(history(&states[..1]).count("ns", 29).running_job(), Some("ns/Job/x"));
    assert_eq!(count(&states).running_job(), None);
    assert_eq!(count(&states).unadmitted_use("ns/Job/x"), 240);
    let unbound = merged(pod("x", 0), &json!({"spec": {"nodeName": null}}));
    assert!(count(&[unbound]).jobs().is_empty());
}

#[test]
fn each_admission_of_a_workload_counts_for_the_gpus_that_it_keeps() {
    let admitted = |second| workload("x", &[condition("Admitted", "True", second)]);
    let evicted =
        workload("x", &[condition("Admitted", "False", 12), condition("Evicted", "True", 10)]);
    let reclaimed = json!({"status": {"reclaimablePods": [{"name": "main", "count": 1}]}});
    let states = [
        admitted(0),
        evicted,
        admitted(40),
        merged(admitted(40), &reclaimed),
        merged(ran("x", 40, 60), &reclaimed),
    ];
    let (least, most, tolerance) = (80 + 80 + 40, 96 + 80 + 40, 2 * (8 + 8 + 4));
    assert_eq!(count(&states).right_charge("ns/Job/x"), least - tolerance..=most + tolerance);
}

#[test]
fn one_second_over_a_cap_is_a_violation() {
    let after = |end| count(&[ran("x", 0, 10), ended(pod("x", 1), end), ran("y", 20, 30)]);
    assert_eq!(after(20).check_caps(8), NONE);
    let found = after(21).check_caps(8);
    assert!(
        found[0].starts_with("cap exceeded: team a had 16 GPUs at 1970-01-01T00:00:20Z"),
        "{found:?}"
    );
}

#[test]
fn only_an_estimate_may_last_until_the_end_of_successive_outages() {
    let is_accepted = |outages: &[(i64, i64)], seconds: f64, estimated: f64| {
        let mut history = history(&[deleted(pod("x", 0), 10, 3600)]);
        history.remove("x-0", 30, 30);
        let outages = outages.iter().map(|&(start, end)| start..=end).collect();
        let count =
            history.count("ns", 1000).despite(Disruptions { outages, ..Disruptions::default() });
        let mut usage = usage(&[("ns/Job/x", 8.0 * seconds)]);
        usage["rows"][0]["estimatedGPUHours"] = (8.0 * estimated / 3600.0).to_string().into();
        count.check_charges(&usage).is_empty()
    };
    let successive = [(5, 15), (20, 40), (38, 60), (70, 90)];
    assert!(is_accepted(&successive, 60.0, 40.0));
    assert!(!is_accepted(&successive, 60.0, 0.0));
    assert!(!is_accepted(&successive, 60.0, 10.0));
    assert!(!is_accepted(&successive, 63.0, 43.0));
    // The pod went just before the outage, so its end may not have been recorded.
    assert!(is_accepted(&[(40, 60)], 60.0, 40.0));
    assert!(!is_accepted(&[(41, 60)], 60.0, 40.0));
    assert!(!is_accepted(&[], 60.0, 40.0));
}

#[test]
fn a_missing_policy_excuses_only_the_pods_that_began_meanwhile() {
    let states = [ran("x", 0, 30), deleted(pod("x", 1), 5, 20), ended(pod("x", 10), 30)];
    let violations = |seconds| {
        let disruptions = Disruptions { without_policy: vec![seconds], ..Disruptions::default() };
        count(&states).despite(disruptions).check_caps(8).len()
    };
    assert_eq!((violations(8..=12), violations(11..=20)), (0, 1));
}

#[test]
fn only_a_service_pod_that_may_have_lost_its_deployment_may_be_charged_by_its_own_name() {
    let owners = json!([{"kind": "ReplicaSet", "name": "s-1"}]);
    let metadata =
        json!({"name": "s-1-a", "labels": {"pod-template-hash": "1"}, "ownerReferences": owners});
    let states = [merged(ended(pod("s", 10), 20), &json!({"metadata": metadata}))];
    let violations = |seconds| {
        let disruptions = Disruptions { outages: vec![seconds], ..Disruptions::default() };
        count(&states).despite(disruptions).check_charges(&usage(&[("ns/Pod/s-1-a", 80.0)])).len()
    };
    assert_eq!((violations(5..=12), violations(11..=20)), (0, 2));

    let violations = |deleted_at, charged| {
        let count = count(&[deleted(states[0].clone(), deleted_at, 5)]);
        count.check_charges(&usage(&[("ns/Pod/s-1-a", charged)])).len()
    };
    assert_eq!([violations(30, 80.0), violations(31, 80.0), violations(30, 160.0)], [0, 2, 1]);
}

#[test]
fn a_fault_excuses_only_what_gpugate_cannot_know() {
    let mut history = history(&[ended(pod("kept", 0), 30), deleted(pod("gone", 0), 10, 20)]);
    history.remove("gone-0", 30, 30);
    let outage = Disruptions { outages: vec![20..=40], ..Disruptions::default() };
    let after_outage = history.count("ns", 1000).despite(outage);
    assert_eq!(after_outage.right_charge("ns/Job/kept"), 240 - 16..=240 + 16);
    assert_eq!(after_outage.right_charge("ns/Job/gone"), 160 - 16..=320 + 16);

    let violations = |charged: f64, unseen: Value| {
        let row = |job, seconds: f64| json!({"workload": job, "gpuHours": (seconds / 3600.0).to_string()});
        let rows = [row("ns/Job/kept", 240.0), row("ns/Job/gone", charged)];
        after_outage.check_charges(&json!({"rows": rows, "unseen": [unseen]})).len()
    };
    let from = |second| json!({"from": time(second), "to": time(40)});
    assert_eq!([violations(104.0, from(15)), violations(103.0, from(15))], [0, 1]);
    assert_eq!([violations(104.0, from(31)), violations(63.0, from(0))], [1, 1]);
}
