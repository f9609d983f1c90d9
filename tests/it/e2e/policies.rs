//! Applying, changing, listing and deleting a GPUAdmissionPolicy.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::ValueExt;

use super::{Tenant, TestEnv, assert_refused};
use crate::assert_contains;

#[test]
fn a_policy_changes_mode_and_goes_away_without_a_restart() -> Result<()> {
    let env = TestEnv::shared();
    let tenant =
        Tenant::new(&env.cluster, "modes", json!({"mode": "Audit", "maxGPUsPerWorkload": 1}))?;
    let job = tenant.workload("Job", "two", 2);
    let audited = tenant.dry_run(&job)?;
    assert_eq!((audited.code, audited.warnings.len()), (201, 0));
    xtask::eventually("the log line", || {
        let is_ours = |line: &Value| line["findings"] == "modes:over_workload_gpus:Audit";
        anyhow::ensure!(env.gpugate.logged("review").iter().any(is_ours));
        Ok(())
    })?;

    tenant.set_policy(json!({"mode": "Warn", "maxGPUsPerWorkload": 1}))?;
    let warned = tenant.kubectl(&["create", "-f-", "--dry-run=server"], &job);
    assert_eq!(warned.code, 0);
    assert_contains(&warned.stderr, "Warning: over_workload_gpus: spec asks for 2 GPUs");

    tenant.set_policy(json!({"maxGPUsPerWorkload": 1}))?;
    assert_refused(&tenant.dry_run(&job)?, "over_workload_gpus");

    tenant.api.delete(&tenant.policy(json!({})))?;
    xtask::eventually("the policy to go", || tenant.dry_run(&job)?.ok())?;
    // The first request that passes may have been mutated just before the policy went.
    let stored = tenant.dry_run(&job)?.ok()?;
    assert_eq!(stored.annotation("gpugate.dev/submitter"), "");
    Ok(())
}

#[test]
fn a_mistake_in_a_policy_is_refused_when_it_is_applied() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::shared().cluster, "mistakes", json!({}))?;
    let invalid = [
        (json!({"requiredLabel": ["team"]}), "unknown field \"spec.requiredLabel\""),
        (json!({"mode": "Block"}), "spec.mode: Unsupported value"),
        (
            json!({"maxCostPerWorkload": "5", "defaultGPUHourPrice": "-1"}),
            "spec.defaultGPUHourPrice",
        ),
        (json!({"maxCostPerWorkload": "5", "maxBudgetUSDMicros": 5}), "not both"),
        (json!({"labelValues": {"team": {"pattern": "cc-["}}}), "malformed_policy: "),
        (
            json!({"allowedImageRegistries": ["ghcr.io/acme:latest"]}),
            "spec.allowedImageRegistries[0]",
        ),
    ];
    for (spec, cause) in invalid {
        let output = tenant.kubectl(&["apply", "--server-side=false", "-f-"], &tenant.policy(spec));
        assert_eq!(output.code, 1, "{cause}");
        assert_contains(&output.stderr, cause);
    }
    Ok(())
}

#[test]
fn kubectl_explains_and_lists_policies() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::shared().cluster, "listed", json!({"version": "v7"}))?;
    let explained = tenant.kubectl(&["explain", "gpupolicy.spec.queue.override"], &Value::Null);
    assert_contains(&explained.stdout, "Whether to replace a queue that the submitter named.");
    let listed = tenant.kubectl(&["get", "gpupolicy", "listed"], &Value::Null).stdout;
    let words: Vec<&str> = listed.split_whitespace().collect();
    assert_eq!(
        words[..10],
        ["NAME", "MODE", "VERSION", "PRIORITY", "READY", "AGE", "listed", "Enforce", "v7", "0"]
    );
    Ok(())
}
