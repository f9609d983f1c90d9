//! What an allowance shows, what it keeps from a tenant, and how often it is written.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use xtask::{ValueExt, samples};

use super::adjustments::refund;
use super::fake_cluster::{FakeCluster, Job};
use super::fake_pods::pod_of;
use crate::allowance::publisher::{Publisher, Sources};
use crate::allowance::spending::SpendingHistory;
use crate::allowance::status::Allowance;
use crate::model::time::Time;

const HOUR: u64 = 3600;

/// A leader's publisher, and the allowances that it has written.
#[derive(Default)]
struct Written {
    publisher: Publisher,
    stored: BTreeMap<String, Allowance>,
    log: Vec<(Time, String)>,
}

impl Written {
    fn by_new_leader(cluster: &FakeCluster, stored: BTreeMap<String, Allowance>) -> Self {
        let mut publisher = Publisher::default();
        publisher.set_snapshot(&cluster.snapshot());
        for (namespace, allowance) in &stored {
            let read_back = serde_json::from_value(json!(allowance)).unwrap();
            publisher.observe(namespace, Some(read_back), cluster.now);
        }
        publisher.listed(&stored.keys().map(|it| &**it).collect::<HashSet<_>>());
        Self { publisher, stored, log: Vec::new() }
    }

    fn run_for(&mut self, seconds: u64, cluster: &mut FakeCluster) {
        for _ in 0..seconds {
            cluster.settle();
            let (ledger, now) = (cluster.reconciler.ledger(), cluster.now);
            let mut history = SpendingHistory::new(Arc::clone(&ledger.adjustments), now);
            cluster.usage.iter().for_each(|record| history.add(record));
            let (limits, outlook) = (cluster.reconciler.limits(), cluster.reconciler.outlook(now));
            let capacity = &|namespace: &str| Some(outlook.capacity_for_tenants(namespace));
            let sources = Sources { limits, ledger, history: &history, capacity, now };
            for write in self.publisher.take_writes(sources) {
                self.log.push((now, write.namespace.clone()));
                match &write.allowance {
                    Some(allowance) => {
                        self.stored.insert(write.namespace.clone(), allowance.clone())
                    }
                    None => self.stored.remove(&write.namespace),
                };
                self.publisher.write_ended(write, true, now);
            }
            cluster.now.0 += 1;
        }
    }
}

fn allowance_of(namespace: &str, cluster: &mut FakeCluster) -> Value {
    let mut written = Written::by_new_leader(cluster, BTreeMap::new());
    written.run_for(1, cluster);
    json!(written.stored[namespace])
}

fn names(allowance: &Value, list: &str, key: &str) -> Vec<String> {
    allowance.items(list).iter().map(|item| item[key].text("").to_owned()).collect()
}

fn by(user: &str) -> Value {
    json!({"metadata": {"annotations": {"gpugate.dev/submitter": user}}})
}

#[test]
fn the_terms_are_what_all_enforcing_policies_and_the_exceptions_leave() {
    let class = |name, factor: &str| {
        samples::workload_priority_class(name, 1, &json!({"gpugate.dev/price-factor": factor}))
    };
    let waived = json!({"codes": ["disallowed_image_registry"], "values": ["quay.io/lab"], "expires": "2030-01-01T00:00:00Z"});
    let objects = [
        samples::namespace("ml", &json!({"team": "vision"})),
        samples::policy(
            "wide",
            &json!({
                "allowedImageRegistries": ["ghcr.io", "docker.io/acme"], "maxGPUsPerWorkload": 16,
                "queue": {"default": "gpu"}, "runTime": {"default": "8h", "max": "2d"},
            }),
        ),
        samples::policy(
            "narrow",
            &json!({
                "allowedImageRegistries": ["ghcr.io/acme"], "maxGPUsPerWorkload": 8, "allowedFlavors": ["l4"],
                "allowedPriorityClasses": ["spare"], "maxCostPerWorkload": "500",
            }),
        ),
        samples::policy(
            "trial",
            &json!({"mode": "Warn", "maxGPUsPerWorkload": 1, "namespaceGPUQuota": {"*": 1}}),
        ),
        samples::exception("lab", "ml", &waived),
        samples::local_queue("ml", "lost", "missing"),
        class("spare", "0.5"),
        class("urgent", "2"),
    ];
    let allowance = allowance_of("ml", &mut FakeCluster::new("2027-03-10T00:00:00Z", &objects));
    let expected = json!({
        "team": "vision",
        "labels": {"team": "vision"},
        "requiredLabels": ["team"],
        "registries": ["ghcr.io/acme", "quay.io/lab"],
        "ceilings": {"gpus": 8, "cost": "500.00", "runTime": "48h"},
        "defaultRunTime": "8h",
        "priorityClasses": [{"name": "spare", "kind": "WorkloadPriorityClass", "priceFactor": "0.5"}],
        "queues": [
            {"name": "gpu", "default": true, "flavors": ["l4"], "disallowedFlavors": ["a100"]},
            {"name": "lost", "problem": "its ClusterQueue does not exist", "flavors": []},
        ],
        "flavors": [{"name": "l4", "model": "l4", "price": "0.70", "resources": [samples::GPU], "nodeLabels": {samples::MODEL: "l4"}}],
        "caps": [],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(allowance[key], *value, "{key}");
    }
}

#[test]
fn a_tenant_sees_its_own_limits_and_nothing_of_another_tenant_or_of_a_person() {
    let budget = |name, scope| samples::budget(name, &json!({"gpuHours": 100, "scope": scope}));
    let quotas =
        json!({"teamGPUQuota": {"vision": 8, "speech": 9}, "userGPUQuota": {"*": 4, "erin": 7}});
    let objects = [
        samples::namespace("ml", &json!({"team": "vision"})),
        samples::namespace("hr", &json!({"team": "speech"})),
        samples::local_queue("hr", "gpu", "gpus"),
        samples::policy("caps", &quotas),
        budget("everyone", json!({})),
        budget("of-vision", json!({"team": "vision"})),
        budget("of-speech", json!({"team": "speech"})),
        budget("shared", json!({"namespaces": ["ml", "hr"]})),
        budget("speech-here", json!({"namespaces": ["ml", "hr"], "team": "speech"})),
        budget("by-person", json!({"users": ["alice"]})),
        budget("of-erin", json!({"users": ["erin"]})),
    ];
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &objects);
    cluster.submit_with(&Job { name: "mine", gpus: 3, ..Job::ANY }, &by("alice"));
    let elsewhere = xtask::merged(by("erin"), &json!({"metadata": {"namespace": "hr"}}));
    cluster.submit_with(&Job { name: "secret", team: "speech", gpus: 5, ..Job::ANY }, &elsewhere);
    cluster.settle();
    cluster.wait(2 * HOUR);

    let allowance = allowance_of("ml", &mut cluster);
    assert_eq!(
        names(&allowance, "/budgets", "name"),
        ["by-person", "everyone", "of-vision", "shared"]
    );
    assert_eq!(allowance["budgets"][0]["gpuHours"], json!({"limit": "100"}));
    cluster.now.0 -= 1;
    assert_eq!(allowance["budgets"][1]["gpuHours"], json!(cluster.balance("everyone").gpu_hours));
    assert_eq!(allowance["budgets"][1]["gpuHours"]["spent"], "16");
    assert_eq!(
        allowance["caps"],
        json!([
            {"scope": "team", "name": "vision", "policy": "caps", "limit": "8", "inUse": "3", "remaining": "5"},
            {"scope": "user", "name": "*", "policy": "caps", "limit": "4"},
        ])
    );
    assert_eq!(
        allowance["thisMonth"],
        json!({"month": "2027-03", "gpuHours": "6", "cost": "15.00"})
    );
    for word in ["secret", "speech", "\"hr\"", "erin", "alice"] {
        assert!(!allowance.to_string().contains(word), "{word} is in {allowance}");
    }
}

#[test]
fn the_latest_runs_have_their_lingering_use_and_their_adjustments() {
    let mut cluster = FakeCluster::with_pods(&Value::Null, &[]);
    for index in 0..25 {
        let name = format!("job-{index:02}");
        cluster.ask(&Job { name: &name, ..Job::ANY });
        cluster.start_pod(pod_of(&name, &name, 1));
        cluster.wait(HOUR);
        cluster.finish(&name, cluster.now);
        if index == 23 {
            cluster.wait(HOUR);
        }
        cluster.finish_pod(&name);
        cluster.wait(10);
    }
    cluster.wait(22 * 24 * HOUR);
    cluster.adjust("r", refund("job-24", json!({"percent": 50})));
    cluster.ask(&Job { name: "running", ..Job::ANY });
    cluster.wait(HOUR);

    let allowance = allowance_of("ml", &mut cluster);
    let runs = allowance.items("/runs");
    let summary =
        |run: &Value| json!([run["workload"], run["cost"], run["adjusted"], run["end"].is_null()]);
    assert_eq!(
        json!([0, 1, 2, 19].map(|index| summary(&runs[index]))),
        json!([
            ["Workload/running", "2.50", null, true],
            ["Workload/job-24", "1.25", true, false],
            ["Workload/job-23", "5.00", null, false],
            ["Workload/job-06", "2.50", null, false],
        ])
    );
    assert_eq!(runs.len(), 20);
    assert_eq!(
        ["/lastMonth/cost", "/thisMonth/cost"].map(|it| allowance.text(it)),
        ["65.00", "1.25"]
    );
}

#[test]
fn writes_keep_to_their_rates_and_stop_when_nothing_changes() {
    let mut objects = vec![samples::budget("everyone", &json!({"gpuHours": 1e6}))];
    objects.extend((0..400).map(|it| samples::local_queue(&format!("ns-{it}"), "gpu", "gpus")));
    let mut cluster = FakeCluster::new("2027-03-10T00:00:00Z", &objects);
    cluster.ask(&Job { name: "busy", gpus: 8, ..Job::ANY });
    let mut written = Written::by_new_leader(&cluster, BTreeMap::new());
    written.run_for(200, &mut cluster);
    assert_eq!(written.stored.len(), 401);
    assert!(written.log.len() > 2 * 401 && written.log.windows(6).all(|six| six[0].0 < six[5].0));
    let mut last_write = BTreeMap::new();
    for (time, namespace) in &written.log {
        assert!(last_write.insert(namespace, *time).is_none_or(|last| time.since(last).0 > 60));
    }

    cluster.finish("busy", cluster.now);
    written.run_for(150, &mut cluster);
    cluster.restart();
    let mut written = Written::by_new_leader(&cluster, written.stored);
    written.run_for(70, &mut cluster);
    assert_eq!(written.log, []);

    written
        .publisher
        .set_snapshot(&FakeCluster::new("2027-03-10T00:00:00Z", &objects[..400]).snapshot());
    written.run_for(10, &mut cluster);
    assert_eq!((written.log.len(), written.stored.get("ns-399")), (1, None));
}

#[test]
fn one_shared_label_does_not_show_another_teams_budget() {
    let budget = |name, scope| samples::budget(name, &json!({"gpuHours": 100, "scope": scope}));
    let objects = [
        samples::namespace("ml", &json!({"env": "prod"})),
        samples::policy("labels", &json!({"requiredLabels": ["env", "project"]})),
        budget("of-env", json!({"labels": {"env": "prod"}})),
        budget("of-team", json!({"team": "speech", "labels": {"env": "prod"}})),
        budget("of-project", json!({"labels": {"env": "prod", "project": "x"}})),
        budget("of-project-here", json!({"namespaces": ["ml"], "labels": {"project": "x"}})),
    ];
    let allowance = allowance_of("ml", &mut FakeCluster::new("2027-03-10T00:00:00Z", &objects));
    assert_eq!(names(&allowance, "/budgets", "name"), ["of-env", "of-project-here"]);
}
