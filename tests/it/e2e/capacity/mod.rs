//! `gpugate capacity`, taken at its word: a job of the size that it gives starts, and a larger one does not.

mod needs_real_kueue;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::samples::{self, MODEL};
use xtask::{ValueExt, eventually, merged};

use super::workloads::{is_running, settle, time_limit};
use super::{Tenant, TestEnv};
use crate::assert_contains;

/// Returns the patch for a Job of this many pods with one GPU each, on this flavor.
fn pods_on(flavor: &str, pods: u64) -> Value {
    let model = if flavor == "l4" { "NVIDIA-L4" } else { "NVIDIA-A100-SXM4-80GB" };
    json!({"spec": {"parallelism": pods, "completions": pods, "template": {"spec": {"nodeSelector": {MODEL: model}}}}})
}

fn row<'a>(report: &'a Value, flavor: &str) -> Result<&'a Value> {
    report.items("/rows").iter().find(|row| row["flavor"] == flavor).context(report.to_string())
}

#[test]
fn an_administrator_and_a_tenant_are_told_the_size_that_starts() -> Result<()> {
    let env = TestEnv::shared();
    let labels = json!({"tenant": "room", "team": "room"});
    let policy = json!({"teamGPUQuota": {"room": 6}, "allowedFlavors": ["a100"], "runTime": {"default": "1h", "enforce": true}});
    let tenant = Tenant::without_queue(
        &env.cluster,
        "room",
        merged(policy, &json!({"queue": {"default": "gpu"}})),
    )?;
    tenant.api.apply(&samples::namespace("room", &labels))?;
    tenant.set_budget(json!({"gpuHours": 40}))?;
    // An allowance is written once a minute, so the LocalQueue that brings the first one comes last.
    let queue =
        tenant.api.apply(&samples::cluster_queue("room", &["a100", "l4"], 8, &["gpugate"]))?;
    eventually("the queue", || {
        ensure!(tenant.api.reread(&queue)?.is("Active"));
        Ok(())
    })?;
    tenant.api.apply(&samples::local_queue("room", "gpu", "room"))?;
    let ask = |more: &[&str]| env.run(&[&["capacity", "-n=room", "-o=json"], more].concat()).json();
    let summary = |row: &Value| json!([row["team"], row["gpus"], row["reason"]]);

    let user = tenant.user()?;
    let own = eventually("the tenant's figures", || {
        let own: Value =
            serde_json::from_str(&env.run_as(&user, &["capacity", "-n=room", "-o=json"]).stdout)?;
        ensure!(own["rows"] == ask(&[])["rows"] && own["source"] == "allowance", "{own}");
        Ok(own)
    })?;
    assert_eq!(summary(row(&own, "a100")?), json!(["room", 6, "cap"]));
    assert!(own.text("/asOf").parse::<jiff::Timestamp>()? <= jiff::Timestamp::now());
    let longer = env.run_as(&user, &["capacity", "-n=room", "--run-time=8h"]);
    assert_contains(&longer.stdout, "unknown");

    tenant.running(&tenant.submit("first", 2, time_limit(10))?)?;
    let report = ask(&[]);
    assert_eq!(summary(row(&report, "a100")?), json!(["room", 4, "cap"]));
    assert_contains(row(&report, "a100")?.text("/boundBy"), "team \"room\"");
    assert_eq!(summary(row(&report, "l4")?), json!(["room", 0, "policy"]));
    assert_eq!(summary(row(&ask(&["--run-time=8h"]), "a100")?), json!(["room", 2, "budget"]));
    assert_contains(&env.run(&["capacity", "-n=room"]).stdout, "about admission, not free nodes");

    let mistakes = [
        (env.run(&["capacity", "-n=nowhere"]), "Namespace \"nowhere\" does not exist"),
        (env.run(&["capacity", "-n=room", "--team=other"]), "belongs to team \"room\""),
        (env.run(&["capacity", "--team=no team!"]), "is not a label value"),
        (env.run(&["capacity", "--run-time=soon"]), "give a duration above zero"),
        (env.run_as("stranger", &["capacity", "-n=room"]), "you may not read"),
    ];
    for (output, words) in mistakes {
        assert_eq!(output.code, 2, "{output:?}");
        assert_contains(&output.stderr, words);
    }

    let larger = tenant.submit("larger", 1, pods_on("a100", 5))?;
    tenant.held(&larger, "over_team_quota")?;
    assert_eq!(summary(row(&ask(&[]), "a100")?)[1], 4, "a short job may pass the held one");
    assert_eq!(summary(row(&ask(&["--run-time=11h"]), "a100")?)[1], 1);
    tenant.running_at_once(&tenant.submit("that-size", 1, pods_on("a100", 4))?)?;
    settle();
    assert!(!is_running(&tenant.wait(&larger, "known", |_| true)?));
    Ok(())
}
