//! Objects that controllers create. No operator runs, so the tests impersonate the operators.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::samples::{self, QUEUE};
use xtask::{ValueExt, eventually, merged};

use super::{Tenant, TestEnv, assert_refused, labelled, owned_by, rules};
use crate::assert_contains;

/// A Job with no labels that names this owner as its controller.
fn child_of(tenant: &Tenant<'_>, owner: &Value, name: &str) -> Value {
    owned_by(labelled(tenant.workload("Job", name, 1), Value::Null), owner)
}

#[test]
fn a_controllers_child_passes_untouched_and_an_imitation_does_not() -> Result<()> {
    let cluster = &TestEnv::shared().cluster;
    let tenant =
        Tenant::new(cluster, "family", merged(rules(), &json!({"queue": {"required": true}})))?;
    let jobs = json!({"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create"]});
    cluster.grant("mallory", &json!([jobs]))?;
    cluster.grant("argo", &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]))?;
    let owners = [
        ("RayJob", "ray.io", "rayjobs/status"),
        ("JobSet", "jobset.x-k8s.io", "jobsets/finalizers"),
    ];
    for (kind, group, right) in owners {
        let name = kind.to_lowercase();
        let operator = format!("system:serviceaccount:operators:{name}");
        cluster.grant(
            &operator,
            &json!([jobs, {"apiGroups": [group], "resources": [right], "verbs": ["update"]}]),
        )?;
        let child =
            child_of(&tenant, &tenant.api.create(&tenant.workload(kind, "parent", 1))?, &name);

        for user in ["mallory", "argo"] {
            let sender = tenant.api.as_user(user);
            assert_refused(&sender.try_create(&child)?, "missing_required_label");
            assert_refused(
                &sender.try_create(&labelled(child.clone(), json!({"team": "a"})))?,
                "not_queueable",
            );
        }
        let stored = tenant.api.as_user(&operator).create(&child)?;
        assert_eq!((stored.label(QUEUE), stored.annotation("gpugate.dev/submitter")), ("", ""));
    }
    Ok(())
}

#[test]
fn an_old_cronjobs_next_job_is_queued_with_warnings_and_a_new_one_is_judged() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::shared().cluster, "nightly", json!({"mode": "Audit"}))?;
    let unlabelled = |name| labelled(tenant.workload("CronJob", name, 1), json!({"team": null}));
    let old = tenant.api.create(&unlabelled("old"))?;
    tenant.set_policy(rules())?;
    assert_refused(&tenant.api.try_create(&unlabelled("new"))?, "missing_required_label");

    // The CronJob controller has only the permissions that Kubernetes ships for it.
    let controller = tenant.api.as_user("system:serviceaccount:kube-system:cronjob-controller");
    let reply = controller.try_create(&child_of(&tenant, &old, "old-1"))?;
    assert_contains(&reply.warnings.concat(), "missing_required_label");
    let job = reply.ok()?;
    assert_eq!((job.label(samples::QUEUE), &job["spec"]["suspend"]), ("gpu", &json!(true)));
    Ok(())
}

#[test]
fn every_link_from_an_lws_to_its_worker_pods_passes() -> Result<()> {
    let cluster = &TestEnv::shared().cluster;
    let tenant =
        Tenant::new(cluster, "chain", merged(rules(), &json!({"queue": {"required": true}})))?;
    let (operator, kubernetes) = (
        "system:serviceaccount:lws-system:lws",
        "system:serviceaccount:kube-system:statefulset-controller",
    );
    let rights = json!([
        {"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": ["create"]},
        {"apiGroups": ["", "leaderworkerset.x-k8s.io"], "resources": ["pods/finalizers", "leaderworkersets/status"], "verbs": ["update"]},
    ]);
    cluster.grant(operator, &rights)?;
    let mut owner = tenant.api.create(&tenant.workload("LeaderWorkerSet", "serve", 1))?;
    for (sender, kind, name) in [
        (operator, "StatefulSet", "leaders"),
        (kubernetes, "Pod", "leader"),
        (operator, "StatefulSet", "workers"),
        (kubernetes, "Pod", "worker"),
    ] {
        let child = owned_by(labelled(tenant.workload(kind, name, 1), Value::Null), &owner);
        // Kueue's webhook looks for the owner in its cache.
        let reply = eventually("Kueue to see the owner", || {
            let reply = tenant.dry_run(&child)?;
            ensure!(reply.code != 404, "{reply:?}");
            Ok(reply)
        })?;
        assert_refused(&reply, "missing_required_label");
        owner = tenant.api.as_user(sender).create(&child)?;
        assert_eq!(owner.annotation("gpugate.dev/added"), "", "{name}");
    }
    Ok(())
}

#[test]
fn a_spark_executor_passes_only_from_the_applications_own_driver() -> Result<()> {
    let cluster = &TestEnv::with_all_kinds().cluster;
    let tenant = Tenant::new(cluster, "spark", rules())?;
    let account = "system:serviceaccount:spark:driver";
    cluster.grant(
        account,
        &json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]),
    )?;
    let application = tenant.api.create(&tenant.workload("SparkApplication", "etl", 1))?;
    tenant.api.patch_status(&application, &json!({"driverInfo": {"podName": "driver"}}))?;
    for (name, gpus, passes) in [("driver", 1, true), ("driver", 2, false), ("impostor", 1, false)]
    {
        let driver = owned_by(tenant.workload("Pod", name, 0), &application);
        let driver = tenant.api.create(&driver).or_else(|_| tenant.api.reread(&driver))?;
        let executor = owned_by(
            labelled(tenant.workload("Pod", &format!("{name}-{gpus}"), gpus), Value::Null),
            &driver,
        );
        let reply = tenant
            .api
            .as_user(account)
            .bound_to(driver.text("/metadata/uid"))
            .try_create(&executor)?;
        if passes {
            reply.ok()?;
        } else {
            assert_refused(&reply, "missing_required_label");
        }
    }
    Ok(())
}
