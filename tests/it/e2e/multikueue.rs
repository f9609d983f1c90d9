//! gpugate on a MultiKueue worker. No manager runs, so the tests create the copies of its Workloads.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::{ValueExt, eventually, samples};

use super::workloads::decision;
use super::{Tenant, TestEnv};

const COPIED_BY: &str = "gpugate.dev/copied-by";

#[test]
fn only_a_trusted_submitters_copy_is_free_of_the_cap() -> Result<()> {
    let cluster = &TestEnv::shared().cluster;
    let tenant = Tenant::with_quota(cluster, "worker", 64, json!({"namespaceGPUQuota": {"*": 4}}))?;
    tenant.running(&tenant.submit("filler", 4, Value::Null)?)?;
    // In this environment, "argo" is the trusted submitter.
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let copy = |sender: &str, annotations: Value| {
        cluster.grant(sender, &everything)?;
        let labels = json!({"kueue.x-k8s.io/multikueue-origin": "hub"});
        tenant.api.as_user(sender).create(&json!({
            "apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload",
            "metadata": {"name": sender, "namespace": "worker", "labels": labels, "annotations": annotations},
            "spec": {"queueName": "gpu", "podSets": [{"name": "main", "count": 1, "template": samples::template("x", 2)}]},
        }))
    };
    let outcome = |workload: &Value| {
        eventually("a decision", || {
            let decision = decision(&tenant.api.reread(workload)?);
            ensure!(!decision.is_null());
            Ok(format!("{} {}", decision.text("/decision"), decision.text("/code")))
        })
    };
    assert_eq!(outcome(&copy("argo", Value::Null)?)?, "ALLOW ");

    let forged = copy("other-hub", json!({COPIED_BY: "argo"}))?;
    assert_eq!(outcome(&forged)?, "HOLD over_namespace_quota");
    let edited =
        tenant.api.patch(&forged, &json!({"metadata": {"annotations": {COPIED_BY: "argo"}}}))?;
    assert_eq!(edited.annotation(COPIED_BY), "other-hub");
    TestEnv::shared().ensure_journal_replays()
}
