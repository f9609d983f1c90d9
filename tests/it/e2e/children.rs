//! Objects that controllers create. No operator runs, so the tests impersonate the operators.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::api::{Api, Reply, collection_of};
use xtask::cluster::Cluster;
use xtask::kueue::Kueue;
use xtask::samples::{self, Program, QUEUE};
use xtask::{ValueExt, eventually, merged};

use super::workloads::{assigned_gpus, decision, is_held};
use super::{Tenant, TestEnv, assert_refused, labelled, owned_by, rules};
use crate::{CommandOutput, assert_contains};

/// A Job with no labels that names this owner as its controller.
fn child_of(tenant: &Tenant<'_>, owner: &Value, name: &str) -> Value {
    owned_by(labelled(tenant.workload("Job", name, 1), Value::Null), owner)
}

#[test]
fn a_controllers_child_passes_untouched_and_an_imitation_does_not() -> Result<()> {
    let cluster = &TestEnv::shared().cluster;
    let spec = merged(rules(), &json!({"queue": {"required": true}}));
    let tenant = Tenant::with_quota(cluster, "family", 8, spec)?;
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
        let parent = tenant.api.create(&tenant.workload(kind, "parent", 1))?;
        tenant.running(&parent)?;
        let child = child_of(&tenant, &parent, &name);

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
    let tenant = Tenant::new(cluster, "spark", merged(rules(), &json!({"queue": null})))?;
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

const JOB_CONTROLLER: &str = "system:serviceaccount:kube-system:job-controller";

fn capped() -> Value {
    merged(rules(), &json!({"namespaceGPUQuota": {"*": 4}}))
}

/// Sends a pod of this owner in a dry run, as the Job controller.
fn try_pod(tenant: &Tenant<'_>, owner: &Value, image: &str, gpus: u64) -> Result<Reply> {
    let pod = owned_by(tenant.workload_of("Pod", "pod", &samples::template(image, gpus)), owner);
    let path = format!("{}?dryRun=All", collection_of(&pod));
    tenant.api.as_user(JOB_CONTROLLER).send("POST", &path, &pod)
}

/// Returns the client of a new service account that passes as the controller of JobSets.
fn jobset_operator(cluster: &Cluster, tenant: &Tenant<'_>) -> Result<Api> {
    let operator = format!("system:serviceaccount:operators:{}", tenant.name);
    let rights =
        json!({"apiGroups": ["*"], "resources": ["jobs", "jobsets/status"], "verbs": ["*"]});
    cluster.grant(&operator, &json!([rights]))?;
    Ok(tenant.api.as_user(&operator))
}

/// Makes two GPUs the default of every container in the tenant's namespace.
fn add_limit_range(tenant: &Tenant<'_>) -> Result<()> {
    tenant.api.create(&json!({
        "apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "gpus", "namespace": tenant.name},
        "spec": {"limits": [{"type": "Container", "max": {samples::GPU: 2}}]},
    }))?;
    eventually("the LimitRange to apply", || {
        let pod = tenant.workload_of("Pod", "trial", &without_resources("quay.io/other/x"));
        ensure!(tenant.dry_run(&pod)?.code == 403);
        Ok(())
    })
}

fn without_resources(image: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": image}]}})
}

#[test]
fn a_pod_that_gains_a_gpu_from_a_limit_range_is_judged_and_doctor_names_the_range() -> Result<()> {
    let env = TestEnv::with_all_kinds();
    let tenant = Tenant::with_quota(&env.cluster, "defaulted", 64, capped())?;
    add_limit_range(&tenant)?;
    tenant.api.create(&tenant.workload_of("Job", "free", &without_resources("quay.io/other/x")))?;
    tenant.wait_for_refused_pod("disallowed_image_registry: ")?;
    assert_eq!(tenant.pods()?, [] as [Value; 0]);

    let finding = |output: CommandOutput| {
        let checks = output.json()["checks"].clone();
        checks.items("").iter().find(|check| check["topic"] == "defaults").unwrap().clone()
    };
    let warning = finding(env.run(&["doctor", "-ojson"]));
    assert_eq!(warning["status"], "warning");
    assert_contains(warning.text("/message"), "LimitRange defaulted/gpus gives nvidia.com/gpu");
    assert_eq!(finding(env.run_as("nobody", &["doctor", "-ojson"]))["status"], "unknown");
    Ok(())
}

#[test]
fn a_pod_is_a_child_only_of_a_job_that_exists_runs_and_has_its_gpus() -> Result<()> {
    let tenant = Tenant::with_quota(&TestEnv::shared().cluster, "covered", 64, capped())?;
    let image = "ghcr.io/acme/train:1";
    let job = tenant.submit("running", 2, Value::Null)?;
    tenant.running(&job)?;
    assert_eq!(try_pod(&tenant, &job, image, 2)?.ok()?.label(QUEUE), "");
    let larger = try_pod(&tenant, &job, image, 3)?;
    assert_refused(&larger, "not_queueable");
    assert_contains(larger.body.text("/message"), r#"that Job "running" was not judged for"#);

    let held = tenant.submit("held", 4, Value::Null)?;
    tenant.held(&held, "over_namespace_quota")?;
    let early = try_pod(&tenant, &held, image, 4)?;
    assert_refused(&early, "not_queueable");
    assert_contains(early.body.text("/message"), "which is suspended");

    let gone = merged(job, &json!({"metadata": {"uid": "0a0a0a0a-0000-0000-0000-000000000000"}}));
    assert_refused(&try_pod(&tenant, &gone, "quay.io/other/x", 1)?, "disallowed_image_registry");
    Ok(())
}

#[test]
fn an_older_jobs_pods_pass_and_those_of_an_orphaned_child_do_not() -> Result<()> {
    let cluster = &TestEnv::shared().cluster;
    let tenant = Tenant::with_quota(cluster, "orphans", 64, json!({"mode": "Audit"}))?;
    let foreign = "quay.io/other/x";
    let old = tenant.api.create(&tenant.workload("Job", "old", 1))?;
    tenant.set_rules(capped())?;
    try_pod(&tenant, &old, foreign, 1)?.ok()?;

    let operator = jobset_operator(cluster, &tenant)?;
    let parent = tenant.api.create(&tenant.workload("JobSet", "parent", 1))?;
    tenant.running(&parent)?;
    let child = operator.create(&child_of(&tenant, &parent, "child"))?;
    try_pod(&tenant, &child, foreign, 1)?.ok()?;

    // The garbage collector makes this change for `kubectl delete --cascade=orphan`.
    tenant.api.patch(&child, &json!({"metadata": {"ownerReferences": null}}))?;
    tenant.api.patch(&child, &json!({"metadata": {"annotations": null}}))?;
    assert_refused(&try_pod(&tenant, &child, foreign, 1)?, "disallowed_image_registry");
    Ok(())
}

/// A JobSet's operator does this when the tenant deletes a child, or when the JobSet restarts.
#[test]
fn a_recreated_child_gets_no_pod_beside_its_terminating_one_under_a_full_cap() -> Result<()> {
    let cluster = &TestEnv::with_pods().cluster;
    let tenant = Tenant::with_quota(cluster, "recreated", 64, capped())?;
    let operator = jobset_operator(cluster, &tenant)?;
    let template = Program::default().ignoring_sigterm(600).template(4);
    let parent = tenant.api.create(&tenant.workload_of("JobSet", "parent", &template))?;
    tenant.running(&parent)?;
    let admitted = eventually("Kueue to start the JobSet", || {
        let parent = tenant.api.reread(&parent)?;
        ensure!(parent["spec"]["suspend"] == false);
        Ok(parent.at("/spec/replicatedJobs/0/template/spec/template").clone())
    })?;
    let child = labelled(tenant.workload_of("Job", "child", &admitted), Value::Null);
    let child = owned_by(child, &parent);

    let first = operator.create(&child)?;
    tenant.running_pod()?;
    tenant.api.delete(&first)?;
    operator.create(&child)?;
    tenant.wait_for_refused_pod(
        "over_namespace_quota: spec asks for 4 GPUs, but the pod that it replaces",
    )?;
    assert_eq!(tenant.pods()?.len(), 1);
    Ok(())
}

/// This cluster has no garbage collector, so it stands for one that is slow.
#[test]
fn a_recreated_child_gets_no_pod_until_its_old_pod_has_been_deleted() -> Result<()> {
    let cluster = &TestEnv::shared().cluster;
    let tenant = Tenant::with_quota(cluster, "uncollected", 64, capped())?;
    let operator = jobset_operator(cluster, &tenant)?;
    let parent = tenant.api.create(&tenant.workload("JobSet", "parent", 1))?;
    tenant.running(&parent)?;
    let child = child_of(&tenant, &parent, "child");

    let first = operator.create(&child)?;
    let pod = tenant.workload_of("Pod", "old", first.at("/spec/template"));
    let labels = json!({"metadata": {"labels": first.at("/spec/template/metadata/labels")}});
    let pod = owned_by(merged(pod, &labels), &first);
    let pod = tenant.api.as_user(JOB_CONTROLLER).create(&pod)?;
    tenant.api.delete(&first)?;
    let second = operator.create(&child)?;
    let early = try_pod(&tenant, &second, samples::IMAGE, 1)?;
    assert_contains(early.body.text("/message"), "undecidable: an earlier Job of the same name");
    tenant.api.delete(&pod)?;
    try_pod(&tenant, &second, samples::IMAGE, 1)?.ok().map(drop)
}

#[test]
fn a_tenant_cannot_start_held_work() -> Result<()> {
    let tenant = Tenant::with_quota(&TestEnv::with_all_kinds().cluster, "early", 64, capped())?;
    tenant.running(&tenant.submit("filler", 4, Value::Null)?)?;
    for (kind, resume, field) in [
        ("Job", json!({"suspend": false}), "/spec/suspend"),
        ("PyTorchJob", json!({"runPolicy": {"suspend": null}}), "/spec/runPolicy/suspend"),
    ] {
        let job = tenant.api.create(&tenant.workload(kind, "held", 1))?;
        let reply = tenant.api.try_patch(&job, &json!({"spec": resume}))?;
        assert_contains(&reply.warnings.concat(), "only Kueue may start a queued job");
        assert_eq!(reply.ok()?.at(field), true, "{kind}");
    }
    let pod = tenant.api.create(&tenant.workload("Pod", "gated", 1))?;
    let ungated = tenant.api.try_patch(&pod, &json!({"spec": {"schedulingGates": null}}))?;
    assert_refused(&ungated, "not_queueable");
    Ok(())
}

mod needs_real_kueue {
    use super::*;

    #[test]
    #[ignore = "needs a real Kueue in KUEUE_BIN; see docs/development.md"]
    fn gpus_from_a_limit_range_are_queued_with_the_job_or_else_pod_by_pod() -> Result<()> {
        let env = TestEnv::with_all_kinds();
        assert!(matches!(env.kueue, Kueue::Real(_)), "KUEUE_BIN is not set");
        let tenant = Tenant::with_quota(&env.cluster, "defaulted-queued", 64, capped())?;
        add_limit_range(&tenant)?;
        let job = |name| tenant.workload_of("Job", name, &without_resources("ghcr.io/acme/x"));

        let queued = tenant.api.create(&labelled(job("queued"), json!({QUEUE: "gpu"})))?;
        assert_eq!(assigned_gpus(&tenant.running(&queued)?), 2);
        eventually("the queued Job's pod", || {
            ensure!(tenant.pods()?.len() == 1);
            Ok(())
        })?;

        let template = json!({"metadata": {"labels": {"team": tenant.name}}});
        let three_pods = json!({"spec": {"parallelism": 3, "template": template}});
        tenant.api.create(&merged(job("unqueued"), &three_pods))?;
        eventually("one more pod to start, and two to be held", || {
            let workloads = tenant.workloads()?;
            let held = workloads.iter().filter(|workload| is_held(workload));
            let codes: Vec<Value> = held.map(|held| decision(held)["code"].clone()).collect();
            ensure!(codes == ["over_namespace_quota"; 2], "{codes:?}");
            let mut pods = tenant.pods()?;
            pods.retain(|pod| pod.items("/spec/schedulingGates").is_empty());
            ensure!((workloads.len(), pods.len()) == (4, 2));
            Ok(())
        })
    }
}
