//! House rules at the check: no job that was accepted is lost to a difference that its owner did not make.

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::fake_cluster::{FakeCluster, Job, flavor};
use crate::api::kueue;
use crate::api::meta::decode;
use crate::evidence::stored::{Inputs, StoredAs};
use crate::model::json::Json;
use crate::model::keys;
use crate::model::kueue::without_pod_details;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::assess::assess;
use crate::policy::tests::snapshot;

fn policy(expression: &str) -> Value {
    samples::policy(
        "default",
        &json!({"validations": [{"name": "mine", "expression": expression}]}),
    )
}

fn under(expression: &str) -> FakeCluster {
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &[]);
    cluster.apply(policy(expression));
    cluster.wait(1);
    cluster
}

fn pods(count: u64, more: Value) -> Value {
    json!([merged(
        json!({"name": "main", "count": count, "template": samples::template("x", 1)}),
        &more
    )])
}

#[test]
fn after_a_first_run_only_a_flavor_rule_holds_a_job() {
    for (expression, state) in
        [("false", "ALLOW failed_validation"), ("flavor.name == 'l4'", "HOLD failed_validation")]
    {
        let mut cluster = under("true");
        assert_eq!(cluster.ask(&Job::ANY), "ALLOW");
        cluster.apply(policy(expression));
        cluster.evict("job", cluster.now, "Preempted");
        cluster.wait(1);
        cluster.requeue("job");
        assert_eq!(cluster.state("job"), state);
    }
}

#[test]
fn pods_that_have_finished_still_count() {
    let mut cluster = under("flavor.name != 'a100' || workload.gpus >= 8.0");
    let status = json!({"reclaimablePods": [{"name": "main", "count": 7}]});
    cluster.submit_with(
        &Job::ANY,
        &json!({"spec": {"podSets": pods(8, json!({}))}, "status": status}),
    );
    assert_eq!(cluster.state("job"), "ALLOW");
}

#[test]
fn a_job_is_not_judged_by_its_minimum_before_kueue_has_chosen_its_size() {
    let mut cluster = under("workload.gpus >= 4.0");
    let gated = |min_count: u64, count: u64| {
        let metadata = json!({"annotations": {keys::GATED_BY: keys::CONTROLLER}});
        json!({"metadata": metadata, "spec": {"podSets": pods(count, json!({"minCount": min_count}))}, "status": {"conditions": null, "admission": null}})
    };
    let decisions = |cluster: &mut FakeCluster, name, changes: Value| {
        let before = cluster.decisions;
        cluster.submit_with(&Job { name, ..Job::ANY }, &changes);
        cluster.settle();
        cluster.decisions - before
    };
    assert_eq!(decisions(&mut cluster, "flexible", gated(1, 8)), 0);
    assert_eq!(decisions(&mut cluster, "small", gated(2, 2)), 1);
    assert_eq!(cluster.state("small"), "DENY failed_validation");
}

#[test]
fn a_mistyped_price_holds_the_job_until_it_is_corrected() {
    let mut cluster = under("flavor.price < 5.0");
    cluster.apply(flavor("a100", "2,50"));
    cluster.wait(1);
    assert_eq!(cluster.ask(&Job::ANY), "HOLD undecidable");
    cluster.wait(24 * 3600);
    assert_eq!(cluster.state("job"), "HOLD undecidable");
    cluster.apply(flavor("a100", "2.50"));
    assert_eq!(cluster.state("job"), "ALLOW");
}

#[test]
fn annotations_are_recorded_only_for_a_rule_that_reads_them() {
    let recorded = |expression| {
        let mut cluster = under(expression);
        let noted = json!({"metadata": {"annotations": {"example.com/note": "x"}}});
        cluster.apply(merged(flavor("a100", "2.50"), &noted));
        cluster.apply(merged(samples::namespace("ml", &json!({})), &noted));
        cluster.settle();
        cluster.submit(&Job::ANY);
        let plan = cluster.plan();
        let inputs = Inputs::of(&plan.decisions().next().unwrap().inputs, [].into(), "USD");
        json!(inputs).to_string().matches("example.com/note").count()
    };
    assert_eq!(recorded("true"), 0);
    assert_eq!(
        recorded("size(flavor.annotations) > size(namespaceObject.metadata.annotations)"),
        2
    );
}

#[test]
fn the_rules_see_the_pods_that_the_owner_wrote_and_not_what_kueue_adds() {
    let snapshot = snapshot(
        &Value::Null,
        &[policy("workload.podSets.all(p, p.cpu == 0.0) && workload.labels.app == 'x'")],
    );
    let template =
        merged(samples::template("x", 1), &json!({"metadata": {"labels": {"app": "x"}}}));
    let mut job = samples::workload("RayJob", &json!({"name": "x"}), &template);
    job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["metadata"] =
        template["metadata"].clone();
    let kind = snapshot.settings.catalogue.kind("ray.io", "RayJob").unwrap();
    let owner = without_pod_details(kind.read(&Json::of(&job), snapshot.context("ml")).unwrap());

    let with_cpu = json!({"spec": {"containers": [{"image": "x", "resources": {"requests": {"cpu": "500m"}}}]}});
    let sets =
        [("head", &with_cpu), ("main", &samples::template("x", 1)), ("submitter", &with_cpu)]
            .map(|(name, template)| json!({"name": name, "template": template}));
    let queued = merged(Job::ANY.object(Time(0)), &json!({"spec": {"podSets": sets}}));
    let queued = decode::<kueue::Workload>(queued).unwrap().to_model(&snapshot.settings.catalogue);
    let is_allowed = |owner| {
        // The decision must also come out the same from what is stored.
        let stored = StoredAs::to_stored(&queued.as_workload(owner, &[]));
        assess(&snapshot, &Workload::from_stored(stored), &[]).0.is_allowed()
    };
    assert!(is_allowed(Some(&owner)) && !is_allowed(None));
}
