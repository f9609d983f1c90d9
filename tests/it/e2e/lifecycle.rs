//! Starting before the cluster is ready for it, and stopping.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::api::collection_of;
use xtask::cluster::Cluster;
use xtask::gpugate::Gpugate;
use xtask::samples::{self, KINDS, QUEUE};
use xtask::{ValueExt, eventually, merged, repo};

use super::{Tenant, assert_refused, rules};
use crate::{assert_contains, binary};

#[test]
fn gpugate_allows_nothing_until_its_caches_sync_and_starts_without_third_party_crds() -> Result<()>
{
    let cluster = Cluster::start()?;
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "gpugate"}});
    cluster.admin.delete(&binding)?;
    eventually("the permissions to be revoked", || {
        let own = cluster.admin.as_user(xtask::cluster::SERVICE_ACCOUNT);
        ensure!(own.send("GET", "/api/v1/namespaces", &Value::Null)?.code == 403);
        Ok(())
    })?;
    let mut gpugate = cluster.start_gpugate(binary(), &Value::Null)?;
    gpugate.wait_for_log("watch failed; trying again")?;
    assert_eq!(gpugate.admin("/readyz")?.code, 503);
    let kubeconfig = cluster.kubeconfig_of(xtask::cluster::SERVICE_ACCOUNT)?;
    let serving =
        Gpugate::start(binary(), &Value::Null, &["--kubeconfig".as_ref(), kubeconfig.as_os_str()])?;
    let plain =
        samples::workload("Job", &json!({"namespace": "default"}), &samples::template("x", 0));
    for path in ["/mutate", "/validate"] {
        let answer =
            serving.post(path, samples::review("alice", &plain, None).to_string())?.ok()?;
        assert_eq!(answer["response"]["allowed"], false);
        assert_contains(
            answer.text("/response/status/message"),
            "undecidable: gpugate is starting",
        );
    }

    drop(serving);
    cluster.install()?;
    cluster.register(&gpugate)?;
    let tenant = Tenant::without_queue(&cluster, "early", rules())?;
    let job = tenant.workload("Job", "train", 1);
    let without_kueue = tenant.dry_run(&job)?;
    assert_contains(&without_kueue.warnings.concat(), "unknown_queue");
    assert_eq!(without_kueue.ok()?.label(QUEUE), "gpu");

    cluster.install_third_party_crds()?;
    cluster.apply_file(&repo("examples/cluster.yaml"))?;
    tenant.api.create(&samples::local_queue("early", "gpu", "gpus"))?;
    // The queue exists now, but no Kueue runs to suspend the job.
    assert_contains(&tenant.dry_run(&job)?.warnings.concat(), "Kueue is not managing this Job");
    let foreign = tenant.workload_of("RayJob", "ray", &samples::template("quay.io/x/y", 1));
    assert_refused(&tenant.dry_run(&foreign)?, "disallowed_image_registry");
    // Only the cache can list a namespace's queues, so this shows that the watch has begun.
    let stray = super::labelled(job.clone(), json!({QUEUE: "nowhere"}));
    eventually("the watch on LocalQueues", || {
        ensure!(tenant.dry_run(&stray)?.warnings.concat().contains("queue-name to gpu."));
        Ok(())
    })?;

    gpugate.process.kill();
    for kind in KINDS {
        let object = tenant.workload(kind, "while-down", 1);
        let reply = tenant.api.try_create(&object)?;
        assert_contains(
            reply.body.text("/message"),
            ".mutate.gpugate.dev\": failed to call webhook",
        );
        assert_eq!(tenant.api.list(&collection_of(&object))?, [] as [Value; 0]);
    }
    cluster.admin.apply(&samples::namespace("kueue-system", &Value::Null))?;
    for namespace in ["kube-system", "kueue-system", "gpugate-system"] {
        for kind in ["Job", "Pod"] {
            let reply = tenant.api.try_create(&merged(
                tenant.workload(kind, "system", 1),
                &json!({"metadata": {"namespace": namespace}}),
            ))?;
            if (namespace, kind) == ("gpugate-system", "Pod") {
                // gpugate's namespace takes only restricted pods, which this one is not.
                assert_contains(reply.body.text("/message"), "violates PodSecurity");
            } else {
                assert_eq!(reply.code, 201, "{reply:?}");
            }
        }
    }

    // With gpugate down, a policy with a bad pattern is stored. It fails closed once gpugate is back.
    tenant.api.apply(&tenant.policy(json!({"labelValues": {"team": {"pattern": "("}}})))?;
    gpugate.restart()?;
    assert_refused(&tenant.dry_run(&job)?, "malformed_policy");
    Ok(())
}

/// Only an apply names its field manager. For other writes the API server uses the user agent.
#[test]
fn the_objects_that_gpugate_creates_name_it_as_their_field_manager() -> Result<()> {
    let env = super::TestEnv::shared();
    env.gpugate.wait_until_deciding()?;
    for path in [
        "/api/v1/namespaces/gpugate-system/configmaps/gpugate-journal",
        "/api/v1/namespaces/gpugate-system/secrets/gpugate-signing-key",
        "/apis/coordination.k8s.io/v1/namespaces/gpugate-system/leases/gpugate",
    ] {
        let object = env.cluster.admin.get(path)?;
        let entries = object.items("/metadata/managedFields");
        let managers: Vec<&str> = entries.iter().map(|entry| entry.text("/manager")).collect();
        assert_eq!(managers, ["gpugate"], "{path}");
    }
    Ok(())
}
