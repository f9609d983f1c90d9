//! Priority classes: who may name one, whom it may stop, and what it costs.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::samples::{self, PRIORITY_CLASS, Program};
use xtask::{ValueExt, eventually, merged};

use super::workloads::{decision, settle, time_limit};
use super::{Tenant, TestEnv, assert_refused};
use crate::assert_contains;

const OVER_CAP: &str = "over_namespace_quota";

/// Creates a class with this name, and returns the patch that gives it to a job.
fn class(env: &TestEnv, name: &str, value: i64, annotations: Value) -> Result<Value> {
    env.cluster.admin.apply(&samples::workload_priority_class(name, value, &annotations))?;
    Ok(json!({"metadata": {"labels": {PRIORITY_CLASS: name}}}))
}

#[test]
fn a_class_that_the_policy_does_not_list_is_refused_wherever_it_is_named() -> Result<()> {
    let env = TestEnv::shared();
    let tenant = Tenant::with_quota(
        &env.cluster,
        "classes",
        8,
        json!({"allowedPriorityClasses": ["listed"]}),
    )?;
    let listed = class(env, "listed", 10, Value::Null)?;
    let unlisted = class(env, "unlisted", 1000, Value::Null)?;
    let in_pod =
        json!({"spec": {"template": {"spec": {"priorityClassName": "system-cluster-critical"}}}});
    let job = |patch: &Value| merged(tenant.workload("Job", "tried", 1), patch);
    for patch in [&unlisted, &in_pod, &merged(in_pod.clone(), &listed)] {
        assert_refused(&tenant.dry_run(&job(patch))?, "disallowed_priority_class");
    }
    tenant.dry_run(&job(&json!({})))?.ok()?;

    let running = tenant.submit("running", 1, listed)?;
    tenant.running(&running)?;
    assert_refused(&tenant.api.try_patch(&running, &unlisted)?, "disallowed_priority_class");
    Ok(())
}

#[test]
fn an_urgent_job_starts_once_the_pods_that_were_stopped_for_it_are_gone() -> Result<()> {
    let env = TestEnv::with_pods();
    let cap = json!({"namespaceGPUQuota": {"*": 2}});
    let tenant = Tenant::with_quota(&env.cluster, "preempts", 64, cap.clone())?;
    let template = Program::default().ignoring_sigterm(600).template(2);
    let routine = tenant.api.create(&tenant.workload_of("Job", "routine", &template))?;
    let pod = tenant.running_pod()?;

    let urgent = tenant.submit("urgent", 1, class(env, "stops-others", 1000, Value::Null)?)?;
    tenant.held(&urgent, OVER_CAP)?;
    env.why_says(&urgent, "if GPU policy \"preempts\" had preemptWithinCaps")?;

    tenant.set_rules(merged(cap, &json!({"preemptWithinCaps": true})))?;
    let stopped = tenant.held(&routine, OVER_CAP)?;
    let cause = "it was stopped for Job/urgent, which has priority 1000 to its 0";
    assert_contains(&tenant.event(&routine, "Preempted")?, cause);
    let evidence = env.run(&["evidence", "show", decision(&stopped).text("/id")]);
    assert_contains(&evidence.stdout, "Job/urgent");
    env.why_says(&urgent, "have released their GPUs")?;
    settle();
    tenant.held(&urgent, OVER_CAP)?;
    env.why_says(&routine, "planned start")?;

    let path = format!("/api/v1/namespaces/preempts/pods/{}", pod.name());
    tenant.api.send("DELETE", &path, &json!({"gracePeriodSeconds": 0}))?.ok()?;
    tenant.running(&urgent)?;
    tenant.held(&routine, OVER_CAP)?;
    tenant
        .api
        .send("DELETE", &xtask::api::path_of(&urgent), &json!({"propagationPolicy": "Background"}))?
        .ok()?;
    tenant.running(&routine)?;
    env.ensure_journal_replays()
}

#[test]
fn the_first_hold_of_an_urgent_job_says_that_it_waits_for_the_jobs_that_it_stops() -> Result<()> {
    let env = TestEnv::shared();
    let spec = json!({"namespaceGPUQuota": {"*": 2}, "preemptWithinCaps": true});
    let tenant = Tenant::with_quota(&env.cluster, "first-hold", 64, spec)?;
    tenant.running(&tenant.submit("routine", 2, time_limit(2))?)?;
    let urgent = tenant.submit("urgent", 1, class(env, "goes-first", 1000, Value::Null)?)?;
    tenant.running(&urgent)?;
    assert_contains(&tenant.event(&urgent, "Held")?, "have released their GPUs");
    Ok(())
}

#[test]
fn a_price_factor_shows_at_apply_in_usage_and_in_focus() -> Result<()> {
    let env = TestEnv::shared();
    let tenant =
        Tenant::with_quota(&env.cluster, "factor", 8, json!({"maxBudgetUSDMicros": 1_000_000}))?;
    let double = class(env, "double", 10, json!({"gpugate.dev/price-factor": "2"}))?;
    let double = merged(double, &time_limit(1));
    eventually("the estimate", || {
        let reply = tenant.dry_run(&merged(tenant.workload("Job", "tried", 8), &double))?;
        ensure!(reply.body.text("/message").contains("at price factor 2"), "{reply:?}");
        Ok(())
    })?;

    tenant.set_rules(json!({}))?;
    let allowed = tenant.dry_run(&merged(tenant.workload("Job", "tried", 8), &double))?;
    let estimate = "the estimate is 8 GPU-hours, 11.20 to 40.00 USD at price factor 2 over 1h.";
    assert_contains(&allowed.warnings.join("\n"), estimate);
    tenant.running(&tenant.submit("doubled", 1, double)?)?;
    let usage = ["usage", "--from=2020-01", "--namespace=factor"];
    eventually("the charge", || {
        let by = ["--by=priority-class,price", "-ojson"];
        let rows = env.run(&[&usage[..], &by].concat()).json();
        let row = rows.at("/rows/0");
        ensure!(row["priority-class"] == "double" && row["price"] == "5.00", "{rows}");
        Ok(())
    })?;
    let focus = env.run(&[&usage[..], &["-ofocus"]].concat()).stdout;
    let mut lines = csv::Reader::from_reader(focus.as_bytes());
    let row: std::collections::HashMap<String, String> = lines.deserialize().next().unwrap()?;
    assert_eq!([&row["x_PriorityClass"], &row["x_PriceFactor"]], ["double", "2"]);
    Ok(())
}

#[test]
fn best_effort_work_is_outside_the_cap_until_it_swaps_its_class() -> Result<()> {
    let env = TestEnv::shared();
    let spare = class(env, "spare", -10, json!({"gpugate.dev/best-effort": "true"}))?;
    let ordinary = class(env, "ordinary", 10, Value::Null)?;
    let cap = json!({"namespaceGPUQuota": {"*": 4}});
    let tenant = Tenant::with_quota(&env.cluster, "best-effort", 64, cap.clone())?;
    let warned = tenant.dry_run(&merged(tenant.workload("Job", "tried", 1), &spare))?;
    assert_contains(&warned.warnings.join("\n"), "allowedPriorityClasses");

    tenant.set_rules(merged(cap, &json!({"allowedPriorityClasses": ["spare", "ordinary"]})))?;
    let filler = tenant.submit("filler", 4, Value::Null)?;
    tenant.running(&filler)?;
    let job = tenant.submit("spare", 4, spare)?;
    tenant.running_at_once(&job)?;
    assert_contains(
        &env.run(&["doctor"]).stdout,
        "spare is best-effort, but Kueue could not preempt it",
    );

    let gained = tenant.api.try_patch(&filler, &ordinary)?;
    assert_contains(gained.body.text("/message"), "WorkloadPriorityClass");
    assert_refused(&tenant.api.try_patch(&job, &ordinary)?, OVER_CAP);
    tenant.finish(&filler)?;
    eventually("the swap to fit", || tenant.api.patch(&job, &ordinary))?;
    eventually("the new terms", || {
        let by =
            ["usage", "--from=2020-01", "--namespace=best-effort", "--by=priority-class", "-ojson"];
        let report = env.run(&by).json();
        ensure!(
            report.items("/rows").iter().any(|row| row["priority-class"] == "ordinary"),
            "{report}"
        );
        Ok(())
    })?;
    tenant.held(&tenant.submit("next", 1, Value::Null)?, OVER_CAP)?;
    tenant.running_at_once(&job).map(drop)
}
