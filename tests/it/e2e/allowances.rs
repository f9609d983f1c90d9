//! What a tenant with only Kubernetes' `view` or `edit` can find out.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::clock::Clock;
use xtask::cluster::SERVICE_ACCOUNT;
use xtask::{ValueExt, eventually, merged, samples};

use super::budgets::{charged, hours};
use super::workloads::settle;
use super::{Tenant, TestEnv, rules};
use crate::{assert_contains, run};

fn allowance_in(namespace: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": "gpugate"});
    json!({"apiVersion": "gpugate.dev/v1alpha1", "kind": "GPUAllowance", "metadata": metadata})
}

#[test]
fn a_tenant_sees_its_balance_and_checks_its_files() -> Result<()> {
    let clock = Clock::new()?;
    let mut env = TestEnv::with_clock(&clock, &json!({}))?;
    let cluster = &env.cluster;
    let _aggregation = cluster.start_controller_manager("clusterrole-aggregation")?;
    let house_rule = json!({"name": "even", "expression": "int(workload.gpus) % 2 == 0", "message": "GPUs come in pairs."});
    let limits = json!({"namespaceGPUQuota": {"*": 16}, "maxGPUsPerWorkload": 8, "validations": [house_rule], "queue": {"rules": [{"queue": "large", "minGPUs": 6}]}});
    let tenant = Tenant::with_quota(cluster, "vision", 64, merged(rules(), &limits))?;
    tenant
        .add_queue("large", samples::cluster_queue("large", &["h100", "a100"], 64, &["gpugate"]))?;
    let other = Tenant::with_quota(cluster, "speech", 64, rules())?;
    tenant.set_budget(json!({"gpuHours": 100, "cost": "1000"}))?;
    other.set_budget(json!({"gpuHours": 7}))?;
    other.running(&other.submit("secret", 1, hours(1))?)?;
    let job = tenant.submit("train", 8, hours(2))?;
    tenant.running(&job)?;
    settle();
    tenant.finish(&job)?;
    let cost: f64 = charged(&env, &job)?.text("/cost").parse()?;
    for (user, role) in [("vera", "view"), ("eddie", "edit")] {
        cluster.bind(user, role, "vision")?;
        let access = json!({"namespace": "vision", "group": "gpugate.dev", "resource": "gpuallowances", "verb": "get"});
        cluster.wait_for_access(user, &access)?;
    }

    // An allowance is written once a minute at most.
    clock.set_ahead(70)?;
    let balance = eventually("the finished run", || {
        let balance = env.run_as("vera", &["balance", "-n", "vision", "-ojson"]).json();
        ensure!(balance.at("/runs/0/end").is_string(), "{balance}");
        Ok(balance)
    })?;
    let budget = tenant.wait_for_budget(|budget| budget.at("/status/cost/reserved") == "0.00")?;
    assert_eq!(balance.items("/budgets").len(), 1);
    assert_eq!(balance.at("/budgets/0/cost"), budget.at("/status/cost"));
    assert!((balance.text("/runs/0/cost").parse::<f64>()? - cost).abs() <= 0.005);
    assert!(!balance.to_string().contains("speech") && !balance.to_string().contains("secret"));
    let text = env.run_as("vera", &["balance", "-n", "vision"]).stdout;
    for words in ["As of 20", "Job/train", "namespace vision", "2.50", "ghcr.io/acme", "at most 8"]
    {
        assert_contains(&text, words);
    }
    let listed =
        run(cluster.kubectl()?.args(["--as=vera", "get", "gpuallowance", "-n", "vision"]), b"");
    for words in ["a100 2.50, l4 0.70", "0 of 16", budget.text("/status/summary/remaining")] {
        assert_contains(&listed.stdout, words);
    }
    let foreign = env.run_as("vera", &["balance", "-n", "speech"]);
    assert_eq!(foreign.code, 2);
    assert_contains(&foreign.stderr, "you may not read the GPUAllowance of namespace \"speech\"");
    let forged = json!({"status": {"currency": "XXX"}});
    assert_eq!(
        cluster.admin.as_user("eddie").try_patch(&allowance_in("vision"), &forged)?.code,
        403
    );

    check_works_with_those_rights(&env, &tenant)?;

    let writes = || -> Result<usize> {
        let all = cluster.writes_by(SERVICE_ACCOUNT)?.into_iter();
        Ok(all.filter(|it| it.text("/requestURI").contains("vision/gpuallowances")).count())
    };
    let before = writes()?;
    env.gpugate.restart()?;
    env.gpugate.wait_until_deciding()?;
    clock.set_ahead(140)?;
    settle();
    assert_eq!((before > 0, writes()?), (true, before));
    Ok(())
}

fn check_works_with_those_rights(env: &TestEnv, tenant: &Tenant<'_>) -> Result<()> {
    let check = |user: &str, job: &Value| -> Result<Value> {
        let file = env.cluster.scratch.write("job.json", format!("{job:#}"))?;
        Ok(env.run_as(user, &["check", "--cluster", "-ojson", file.to_str().unwrap()]).json())
    };
    let codes = |report: &Value| {
        json!(report.items("/results/0/findings").iter().map(|it| &it["code"]).collect::<Vec<_>>())
    };
    let job = |gpus| merged(tenant.workload("Job", "new", gpus), &hours(1));
    let foreign =
        merged(tenant.workload_of("Job", "new", &samples::template("quay.io/x:1", 2)), &hours(1));
    let file = env.cluster.scratch.write("foreign.json", format!("{foreign:#}"))?;
    let by_administrator =
        env.run(&["check", "--cluster", "-ojson", file.to_str().unwrap()]).json();
    for user in ["eddie", "vera"] {
        let allowed = check(user, &job(4))?;
        let result = allowed.at("/results/0");
        assert_eq!(
            [&result["allowed"], &result["queue"]],
            [&json!(true), &json!("gpu")],
            "{allowed}"
        );
        assert_eq!(
            ["/estimate/minCost", "/estimate/maxCost"].map(|it| result.text(it)),
            ["2.80", "10.00"]
        );
        assert_eq!(
            (result["dryRun"] == true, result.items("/skipped").is_empty()),
            (user == "eddie", user == "eddie")
        );

        assert_eq!(check(user, &job(6))?.text("/results/0/queue"), "large", "{user}");
        let h100 = json!({"spec": {"template": {"spec": {"nodeSelector": {samples::MODEL: "NVIDIA-H100-80GB-HBM3"}}}}});
        assert_eq!(
            codes(&check(user, &merged(job(6), &h100))?),
            json!(["disallowed_flavor"]),
            "{user}"
        );

        let refused = check(user, &foreign)?;
        assert_eq!(codes(&refused), json!(["disallowed_image_registry"]), "{refused}");
        for field in ["field", "line", "message", "fix"] {
            let pointer = format!("/results/0/findings/0/{field}");
            assert_eq!(refused.at(&pointer), by_administrator.at(&pointer), "{user}");
        }
    }
    assert_eq!(codes(&check("eddie", &job(3))?), json!(["failed_validation"]));
    let near_limit = check("eddie", &merged(job(8), &hours(11)))?;
    assert_eq!(
        (codes(&near_limit), near_limit.at("/results/0/allowed")),
        (json!(["budget_threshold"]), &json!(true))
    );
    let stored = check("eddie", &merged(tenant.workload("Job", "train", 8), &hours(2)))?;
    assert_eq!(
        [stored.at("/results/0/update"), stored.at("/results/0/allowed")],
        [true, true],
        "{stored}"
    );
    let elsewhere = check("eddie", &merged(job(2), &json!({"metadata": {"namespace": "speech"}})))?;
    assert_contains(
        &elsewhere["errors"].to_string(),
        "you may neither create it nor read a GPUAllowance",
    );
    assert_eq!(tenant.workloads()?.len(), 1);
    Ok(())
}
