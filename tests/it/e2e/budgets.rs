//! Budgets and chargeback.

use std::process::Command;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use xtask::api::path_of;
use xtask::cluster::NAMESPACE;
use xtask::process::Scratch;
use xtask::{ValueExt, eventually, merged, samples, tools};

use super::workloads::{decision, settle};
use super::{Tenant, TestEnv, assert_refused};
use crate::{assert_contains, run};

pub fn hours(hours: u32) -> Value {
    json!({"metadata": {"annotations": {"gpugate.dev/estimated-hours": hours.to_string()}}})
}

impl Tenant<'_> {
    /// Applies a budget for the tenant's namespace, and waits until gpugate has seen it. The budget
    /// never resets, so a test can run across midnight.
    pub fn set_budget(&self, spec: Value) -> Result<Value> {
        let own =
            json!({"scope": {"namespaces": [self.name]}, "period": "Once", "start": "2020-01-01"});
        let budget = self.api.apply(&samples::budget(&self.name, &merged(own, &spec)))?;
        self.wait_for_budget(|now| {
            now.condition("Ready")["observedGeneration"] == budget["metadata"]["generation"]
        })
    }

    pub fn wait_for_budget(&self, is_wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually("the budget's status", || {
            let budget = self.api.reread(&samples::budget(&self.name, &Value::Null))?;
            ensure!(is_wanted(&budget), "{}", budget["status"]);
            Ok(budget)
        })
    }
}

/// The seconds from the Workload's admission to the condition `end`.
fn seconds_until(workload: &Value, end: &str) -> i64 {
    let at = |kind| {
        workload
            .condition(kind)
            .text("/lastTransitionTime")
            .parse::<Timestamp>()
            .unwrap()
            .as_second()
    };
    at(end) - at("Admitted")
}

/// Waits until the job's runs have ended, and returns its row of the usage report.
pub fn charged(env: &TestEnv, job: &Value) -> Result<Value> {
    let name = format!("{}/Job/{}", job.text("/metadata/namespace"), job.name());
    eventually("the charge", || {
        let report = env.run(&["usage", "--from=2020-01", "--by=workload", "-ojson"]).json();
        let row = report.items("/rows").iter().find(|row| row["workload"] == name);
        ensure!(row.is_some_and(|row| row["runningGPUHours"] == "0.0"), "{report}");
        Ok(row.unwrap().clone())
    })
}

fn gpu_seconds(row: &Value, field: &str) -> i64 {
    (row[field].text("").parse::<f64>().unwrap() * 3600.0).round() as i64
}

#[test]
fn a_budget_runs_out_holds_is_topped_up_and_resumes() -> Result<()> {
    let env = TestEnv::shared();
    let tenant =
        Tenant::with_quota(&env.cluster, "spender", 64, json!({"runTime": {"enforce": true}}))?;
    tenant.set_budget(json!({"gpuHours": 10, "cost": "1000"}))?;
    let job = |name, gpus, length| merged(tenant.workload("Job", name, gpus), &hours(length));
    assert_refused(&tenant.dry_run(&job("huge", 11, 1))?, "over_budget");

    let reply = tenant.api.try_create(&job("first", 4, 2))?;
    assert_contains(&reply.warnings.concat(), "budget_threshold: spec would reserve 8 GPU-hours");
    let first = reply.ok()?;
    tenant.running(&first)?;
    tenant.wait_for_budget(|budget| budget.at("/status/gpuHours/remaining") == "2")?;
    let reply = tenant.api.try_create(&job("second", 4, 1))?;
    assert_contains(&reply.warnings.concat(), "has 2 of 10 left. It will wait");
    let second = reply.ok()?;
    let held = decision(&tenant.held(&second, "budget_exhausted")?);
    assert_eq!(["/used", "/asked", "/limit"].map(|key| held.text(key)), ["8", "4", "10"]);
    tenant.wait_for_budget(|budget| budget.is("Exhausted") && budget.at("/status/held") == 1)?;

    let listed = tenant.kubectl(&["get", "gpubudgets", "spender"], &Value::Null).stdout;
    let words: Vec<&str> = listed.split_whitespace().collect();
    assert_eq!(words[2..7], ["LIMIT", "SPENT", "RESERVED", "REMAINING", "RESETS"]);
    assert_contains(&listed, "10h, 1000.00 USD");
    let events = tenant.kubectl(&["events", "--for=gpubudget/spender"], &Value::Null).stdout;
    assert_contains(&events, "80% is spent or reserved");
    assert_contains(&events, "Work is waiting for this budget");
    let metrics = env.gpugate.metrics()?;
    assert_contains(&metrics, "gpugate_budget_threshold_reached_percent{budget=\"spender\"} 80");

    tenant.set_budget(
        json!({"gpuHours": 10, "cost": "1000", "grants": [{"name": "paper", "gpuHours": 2.5}]}),
    )?;
    tenant.running(&second)?;
    let third = tenant.api.create(&job("third", 1, 3))?;
    tenant.held(&third, "budget_exhausted")?;
    settle();
    tenant.finish(&first)?;
    tenant.running(&third)?;

    let finished = tenant.wait(&first, "finished", |workload| workload.is("Finished"))?;
    let row = charged(env, &first)?;
    assert_eq!(gpu_seconds(&row, "gpuHours"), 4 * seconds_until(&finished, "Finished"));
    assert_eq!((gpu_seconds(&row, "estimatedGPUHours"), &row["runs"]), (0, &json!(1)));
    Ok(())
}

#[test]
fn a_budget_with_on_exhausted_stop_holds_running_work() -> Result<()> {
    let tenant = Tenant::with_quota(&TestEnv::shared().cluster, "stopped", 64, json!({}))?;
    tenant.set_budget(json!({"gpuHours": 100, "onExhausted": "Stop"}))?;
    let job = tenant.submit("endless", 8, Value::Null)?;
    tenant.running(&job)?;
    tenant.set_budget(json!({"gpuHours": 0.002, "onExhausted": "Stop"}))?;
    tenant
        .wait(&job, "stopped", |w| decision(w)["decision"] == "HOLD" && !w.is("QuotaReserved"))?;
    assert_contains(&tenant.event(&job, "Held")?, "GPU budget \"stopped\"");
    tenant.set_budget(json!({"gpuHours": 100, "onExhausted": "Stop"}))?;
    tenant.running(&job).map(drop)
}

#[test]
fn a_mistake_in_a_budget_is_refused_with_its_field() -> Result<()> {
    let tenant = Tenant::without_queue(&TestEnv::shared().cluster, "sums", json!({}))?;
    let invalid = [
        (json!({"gpuHours": -1}), "spec.gpuHours"),
        (json!({"gpuHours": 1, "scope": {"users": []}}), "spec.scope.users is empty"),
        (json!({"gpuHours": 1, "end": "soon"}), "spec.end"),
        (json!({"gpuHours": 1, "yearStartsIn": 7}), "spec.yearStartsIn"),
        (json!({"cost": "12,000"}), "spec.cost"),
        (json!({"gpuHours": null}), "set gpuHours, cost or both"),
        (json!({"timeZone": "Europe/Berln"}), "spec.timeZone \"Europe/Berln\" is not a time zone"),
        (json!({"period": "Hourly"}), "spec.period"),
        (json!({"period": "Once"}), "spec.start"),
        (
            json!({"grants": [{"name": "g", "gpuHours": 1, "expires": "Friday"}]}),
            "spec.grants[0].expires",
        ),
    ];
    for (spec, cause) in invalid {
        let budget = samples::budget("sums", &merged(json!({"gpuHours": 1}), &spec));
        let output = tenant.kubectl(&["apply", "-f-"], &budget);
        assert_eq!(output.code, 1, "{cause}");
        assert_contains(&output.stderr, cause);
    }
    let unrecorded =
        tenant.set_budget(json!({"gpuHours": 1, "scope": {"labels": {"project": "x"}}}))?;
    assert_eq!(unrecorded.condition("Ready")["reason"], "LabelNotRecorded");
    Ok(())
}

#[test]
fn charges_survive_a_crash_a_deletion_during_it_and_a_restore_from_backup() -> Result<()> {
    let mut env = TestEnv::start(&json!({"leaseDuration": "4s"}))?;
    let spec = json!({"labelValues": {"team": {"pattern": ".*"}}});
    let tenant = Tenant::with_quota(&env.cluster, "books", 64, spec)?;
    let formula = json!({"metadata": {"labels": {"team": null}, "annotations": {"gpugate.dev/submitter": "=1+1"}}});
    let (kept, lost) = (tenant.submit("kept", 2, formula)?, tenant.submit("lost", 3, Value::Null)?);
    let began = [&kept, &lost].map(|job| tenant.running(job).unwrap());
    settle();
    env.gpugate.process.kill();
    tenant.finish(&kept)?;
    let finished = tenant.wait(&kept, "finished", |workload| workload.is("Finished"))?;
    tenant.api.delete(&lost)?;
    eventually("its Workload to go", || {
        // Kueue's finalizer would keep it until Kueue had seen the deletion.
        tenant.api.try_patch(&began[1], &json!({"metadata": {"finalizers": null}}))?;
        ensure!(tenant.api.send("DELETE", &path_of(&began[1]), &Value::Null)?.code == 404);
        Ok(())
    })?;
    // Without this annotation the deletion cannot be looked up, just as after a long outage.
    let metadata = json!({"name": "gpugate", "namespace": NAMESPACE});
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
    tenant
        .api
        .patch(&lease, &json!({"metadata": {"annotations": {"gpugate.dev/pods-metered": null}}}))?;
    env.gpugate.restart()?;

    assert_eq!(
        gpu_seconds(&charged(&env, &kept)?, "gpuHours"),
        2 * seconds_until(&finished, "Finished")
    );
    let row = charged(&env, &lost)?;
    let since = began[1].condition("Admitted").text("/lastTransitionTime").parse::<Timestamp>()?;
    let most = 3 * (Timestamp::now().as_second() - since.as_second());
    assert!((9..=most).contains(&gpu_seconds(&row, "gpuHours")), "{row}");
    assert_eq!(row["estimatedGPUHours"], row["gpuHours"]);

    let report = |env: &TestEnv, format| {
        env.run(&["usage", "--from=2020-01", "--to=2099-01", "--by=team,user,flavor", "-o", format])
            .stdout
    };
    let csv = report(&env, "csv");
    assert_contains(&csv, "\n(none),'=1+1,a100,");
    assert_contains(&report(&env, "table"), "are estimated");
    focus_is_valid(&report(&env, "focus"))?;

    // Back up and restore the journal as docs/journal.md describes.
    let kubectl = |arguments: &[&str]| {
        tools::run(env.cluster.kubectl()?.args(["-n", NAMESPACE]).args(arguments))
    };
    let backup = kubectl(&["get", "configmaps", "-l", "gpugate.dev/journal", "-o", "json"])?;
    let backup = env.cluster.scratch.write("journal.json", backup)?;
    env.gpugate.process.kill();
    kubectl(&["delete", "configmaps", "-l", "gpugate.dev/journal"])?;
    kubectl(&["delete", "secret", "gpugate-signing-key"])?;
    kubectl(&["create", "-f", backup.to_str().unwrap()])?;
    env.gpugate.restart()?;
    assert_eq!(report(&env, "csv"), csv);
    tenant.running(&tenant.submit("after", 1, Value::Null)?)?;
    assert_eq!(env.run(&["evidence", "verify"]).code, 0);
    Ok(())
}

pub fn focus_is_valid(csv: &str) -> Result<()> {
    let (validator, package) = tools::focus_validator()?;
    let scratch = Scratch::new()?;
    let file = scratch.write("focus.csv", csv)?;
    let mut command = Command::new("sh");
    // The validator looks for its currency list relative to the working folder.
    command
        .args(["-c", r#"cd "$0" && exec "$@""#])
        .arg(package)
        .arg(validator)
        .arg("--data-file")
        .arg(file);
    let applies = "ACCOUNT_NAMING_SUPPORTED,RESOURCE_TYPE_ASSIGNMENT_SUPPORTED,SUB_ACCOUNT_SUPPORTED,TAGGING_SUPPORTED,\
        UNIT_PRICING_SUPPORTED,USAGE_MEASUREMENT_SUPPORTED,BILLING_BASED_ON_PROVISIONED_RESOURCES_SUPPORTED";
    command.args([
        "--validate-version",
        "1.2",
        "--block-download",
        "--applicability-criteria",
        applies,
    ]);
    let output = run(&mut command, b"");
    // The validator tests both "null without an invoice" and "not null with one" on every row,
    // so one of the two must fail.
    let failed: Vec<&str> = output
        .stdout
        .lines()
        .filter_map(|line| line.split_once(": FAIL")?.0.split(' ').next_back())
        .collect();
    assert_eq!(failed, ["InvoiceId-C-005-C"], "{}", output.stderr);
    assert!(output.stdout.matches(": PASS").count() > 200);
    Ok(())
}
