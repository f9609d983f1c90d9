//! GPUPolicyException, from its grant to its expiry.

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::{ValueExt, eventually, merged, samples};

use super::workloads::decision_id;
use super::{Tenant, TestEnv, assert_refused, rules};
use crate::assert_contains;

#[test]
fn each_use_is_shown_and_expiry_stops_only_new_work() -> Result<()> {
    let env = TestEnv::shared();
    let tenant = Tenant::with_quota(
        &env.cluster,
        "waived",
        8,
        merged(rules(), &json!({"namespaceGPUQuota": {"*": 1}})),
    )?;
    let job = |name| tenant.workload_of("Job", name, &samples::template("vllm/vllm-openai", 1));
    let grant = |spec, state: &str| {
        let own = json!({"codes": ["disallowed_image_registry"], "values": ["docker.io/vllm"]});
        let exception =
            tenant.api.apply(&samples::exception("waived", "waived", &merged(own, &spec)))?;
        eventually(state, || {
            ensure!(tenant.api.reread(&exception)?.condition("Active")["reason"] == state);
            Ok(())
        })
    };
    grant(json!({}), "Active")?;
    let reply = tenant.api.try_create(&job("first"))?;
    assert_contains(&reply.warnings.concat(), r#"Exception \"waived\" waives this until 2999"#);
    let first = reply.ok()?;
    let id = decision_id(&tenant.running(&first)?);
    assert_contains(&env.run(&["evidence", "show", &id]).stdout, "Exceptions: waived");
    assert!(env.gpugate.logged("review").iter().any(|line| line["exceptions"] == "waived"));
    let second = tenant.api.create(&job("second"))?;
    tenant.held(&second, "over_namespace_quota")?;

    grant(
        json!({"expires": format!("{:.0}", jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3))}),
        "Expired",
    )?;
    assert_refused(&tenant.dry_run(&job("late"))?, "disallowed_image_registry");
    tenant.finish(&first)?;
    tenant.running(&second)?;
    let replayed = env.run(&["evidence", "replay", "-ojson"]).json();
    assert!(replayed["decisions"].as_u64() >= Some(3), "{replayed}");
    assert_eq!(replayed["changed"], json!([]));

    let cap = samples::exception("cap", "waived", &json!({"codes": ["over_team_quota"]}));
    assert_contains(
        &tenant.kubectl(&["apply", "-f-"], &cap).stderr,
        "spec.codes[0]: Unsupported value",
    );
    Ok(())
}
