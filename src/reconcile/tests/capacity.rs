//! What `capacity` makes of cohorts and of rules that it cannot try. A test on a real Kueue mixes them all.

use serde_json::{Value, json};
use xtask::{ValueExt, merged, samples};

use super::fake_cluster::{FakeCluster, Job};
use crate::reconcile::capacity::Applicant;

const NOW: &str = "2027-03-10T00:00:00Z";

/// Returns a ClusterQueue with 4 a100 in the cohort `all`, with these limits and this spec.
fn queue(name: &str, limits: Value, spec: Value) -> Value {
    let mut queue = samples::cluster_queue(name, &["a100"], 4, &["gpugate"]);
    let quota = &mut queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2];
    *quota = merged(quota.clone(), &limits);
    merged(queue, &json!({"spec": merged(json!({"cohortName": "all"}), &spec)}))
}

fn a100(cluster: &mut FakeCluster) -> Value {
    cluster.settle();
    let applicant =
        Applicant { namespace: "ml", team: Some("vision"), submitter: None, run_time: None };
    json!(cluster.reconciler.outlook(cluster.now).capacity(applicant)[0])
}

#[test]
fn a_queue_borrows_lends_and_reclaims_as_in_kueue() {
    let (none, reclaim) = (json!({}), json!({"preemption": {"reclaimWithinCohort": "Any"}}));
    // The queue's limits and spec, its neighbour's limits and use, and the capacity.
    let cases = [
        (&none, &none, &none, 0, 8),
        (&none, &none, &none, 3, 5),
        (&none, &none, &none, 7, 1),
        (&none, &reclaim, &none, 7, 4),
        (&json!({"borrowingLimit": 1}), &none, &none, 0, 5),
        (&none, &none, &json!({"lendingLimit": 2}), 1, 6),
        (&json!({"lendingLimit": 1}), &none, &none, 5, 3),
    ];
    for (index, (limits, spec, their_limits, in_use, expected)) in cases.into_iter().enumerate() {
        let mut cluster =
            FakeCluster::new(NOW, &[queue("theirs", their_limits.clone(), json!({}))]);
        cluster.apply(queue("gpus", limits.clone(), spec.clone()));
        let elsewhere = json!({"status": {"admission": {"clusterQueue": "theirs"}}});
        cluster.submit_with(&Job { team: "speech", gpus: in_use, ..Job::ANY }, &elsewhere);
        let row = a100(&mut cluster);
        assert_eq!(
            (&row["gpus"], row.text("/reason")),
            (&json!(expected), "quota"),
            "{index}: {row}"
        );
        assert_eq!(
            row["notes"].to_string().contains("preempted"),
            spec == &reclaim,
            "{index}: {row}"
        );
    }
}

#[test]
fn a_house_rule_on_size_is_counted_and_one_on_how_the_job_is_written_is_named() {
    let with_rule = |expression: &str| {
        let mut cluster = FakeCluster::new(NOW, &[]);
        cluster.apply(queue("gpus", json!({}), json!({})));
        let rule = json!({"name": "ours", "expression": expression});
        cluster.apply(samples::policy("default", &json!({"validations": [rule]})));
        a100(&mut cluster)
    };
    let summary = |row: &Value| json!([row["gpus"], row["atMost"], row["reason"]]);
    assert_eq!(summary(&with_rule("workload.gpus <= 3")), json!([3, false, "house_rule"]));
    let row = with_rule("workload.podSets.all(set, set.count <= 2)");
    assert_eq!(summary(&row), json!([4, true, "quota"]));
    assert!(row["notes"].to_string().contains("are not counted: \\\"ours"), "{row}");
}

#[test]
fn an_exception_opens_a_flavor_that_the_policy_forbids() {
    let mut cluster = FakeCluster::new(NOW, &[]);
    cluster.apply(queue("gpus", json!({}), json!({})));
    cluster.apply(samples::policy("default", &json!({"allowedFlavors": ["l4"]})));
    assert_eq!(a100(&mut cluster)["gpus"], 0);
    cluster.apply(samples::exception("trial", "ml", &json!({"codes": ["disallowed_flavor"]})));
    assert_eq!(a100(&mut cluster)["gpus"], 4);
}
