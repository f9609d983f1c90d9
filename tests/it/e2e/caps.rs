//! Caps: who waits, who is not disturbed, and what counts.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::samples::{self, GATE, QUEUE};
use xtask::{ValueExt, eventually, merged};

use super::workloads::{check_state, decision, is_held, is_running, settle, team};
use super::{Tenant, TestEnv, assert_refused};
use crate::assert_contains;

fn pods(count: u64) -> Value {
    json!({"spec": {"parallelism": count, "completions": 100}})
}

/// Turns preemption on in the tenant's queue, and returns a patch that gives a job a high priority.
fn urgent(tenant: &Tenant<'_>, team: &str) -> Result<Value> {
    tenant.api.apply(&samples::workload_priority_class("urgent", 1000, &Value::Null))?;
    tenant.change_queue(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))?;
    Ok(json!({"metadata": {"labels": {"team": team, "kueue.x-k8s.io/priority-class": "urgent"}}}))
}

#[test]
fn another_teams_job_behind_a_held_one_in_a_strict_queue_starts() -> Result<()> {
    let tenant = Tenant::with_quota(
        &TestEnv::without_webhooks().cluster,
        "strict",
        8,
        json!({"teamGPUQuota": {"a": 4, "b": 8}}),
    )?;
    tenant.change_queue(json!({"queueingStrategy": "StrictFIFO"}))?;
    tenant.running(&tenant.submit("a1", 4, team("a"))?)?;
    let (held, behind) = (tenant.submit("a2", 4, team("a"))?, tenant.submit("b1", 8, team("b"))?);
    tenant.running(&behind)?;
    tenant.held(&held, "over_team_quota").map(drop)
}

#[test]
fn a_large_job_is_not_starved_by_small_ones_behind_it() -> Result<()> {
    let tenant = Tenant::with_quota(
        &TestEnv::shared().cluster,
        "fair",
        64,
        json!({"namespaceGPUQuota": {"*": 8}}),
    )?;
    let first = tenant.submit("first", 4, Value::Null)?;
    tenant.running(&first)?;
    let large = tenant.submit("large", 8, Value::Null)?;
    tenant.held(&large, "over_namespace_quota")?;
    let small = tenant.submit("small", 1, Value::Null)?;
    assert_contains(
        decision(&tenant.held(&small, "over_namespace_quota")?).text("/message"),
        "work ahead of this waits",
    );
    tenant.finish(&first)?;
    tenant.running(&large)?;
    tenant.held(&small, "over_namespace_quota").map(drop)
}

#[test]
fn a_high_priority_job_over_its_cap_evicts_nobody_even_without_its_gate() -> Result<()> {
    let tenant = Tenant::with_quota(
        &TestEnv::shared().cluster,
        "priority",
        4,
        json!({"teamGPUQuota": {"a": 4, "b": 4}}),
    )?;
    let high = urgent(&tenant, "a")?;
    let jobs = [tenant.submit("a1", 4, team("a"))?, tenant.submit("b1", 4, team("b"))?];
    for job in &jobs {
        tenant.running(job)?;
    }
    let over_cap = tenant.submit("a2", 4, high)?;
    tenant.held(&over_cap, "over_team_quota")?;
    tenant.api.patch(&over_cap, &json!({"metadata": {"annotations": {GATE: null}}}))?;
    settle();
    tenant.held(&over_cap, "over_team_quota")?;
    for job in &jobs {
        tenant.wait(job, "never evicted", |w| is_running(w) && w.condition("Evicted").is_null())?;
    }
    Ok(())
}

#[test]
fn a_preempted_job_is_judged_again_and_held_rather_than_rejected() -> Result<()> {
    let tenant = Tenant::with_quota(
        &TestEnv::shared().cluster,
        "victim",
        4,
        json!({"teamGPUQuota": {"a": 4, "b": 4}}),
    )?;
    let high = merged(urgent(&tenant, "b")?, &json!({"metadata": {"labels": {"owner": "x"}}}));
    tenant.api.patch(&samples::cluster_queue("victim", &[], 0, &[]), &json!({"spec": {"resourceGroups": samples::cluster_queue("", &["l4"], 4, &[])["spec"]["resourceGroups"]}}))?;
    let victim = tenant.submit("victim", 4, team("a"))?;
    let first = decision(&tenant.running(&victim)?);
    // A new job of team a could now never fit, and would lack a label too.
    tenant.set_rules(json!({"teamGPUQuota": {"a": 2, "b": 4}, "requiredLabels": ["owner"]}))?;
    let preemptor = tenant.submit("preemptor", 4, high)?;
    tenant.running(&preemptor)?;
    tenant.finish(&preemptor)?;
    tenant.held(&victim, "over_team_quota")?;
    tenant.set_rules(json!({"teamGPUQuota": {"a": 4}, "requiredLabels": ["owner"]}))?;
    assert_ne!(decision(&tenant.running(&victim)?)["id"], first["id"]);
    Ok(())
}

#[test]
fn attaching_the_check_counts_running_jobs_and_evicts_none() -> Result<()> {
    let tenant = Tenant::without_queue(&TestEnv::shared().cluster, "attach", json!({}))?;
    tenant.add_queue("gpu", samples::cluster_queue("attach", &["l4"], 64, &[]))?;
    let jobs = ["one", "two", "three"].map(|name| tenant.submit(name, 4, Value::Null).unwrap());
    tenant.all_admitted(&jobs)?;
    tenant.set_rules(json!({"teamGPUQuota": {"attach": 8}, "allowedFlavors": ["a100", "l4"], "requiredLabels": ["team"]}))?;
    eventually("the policy's warning", || {
        let warnings =
            tenant.api.reread(&tenant.policy(Value::Null))?["status"]["warnings"].clone();
        ensure!(
            warnings
                == json!([
                    "ClusterQueue attach does not carry the check, so GPU jobs in it are refused"
                ]),
            "{warnings}"
        );
        Ok(())
    })?;

    tenant.change_queue(
        json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "gpugate"}]}}),
    )?;
    let late =
        eventually("the webhook to see the check", || tenant.submit("late", 1, Value::Null))?;
    assert_eq!(decision(&tenant.held(&late, "over_team_quota")?)["used"], "12");
    for job in &jobs {
        tenant.wait(job, "ready", |w| {
            check_state(w) == "Ready" && w.condition("Evicted").is_null()
        })?;
    }
    Ok(())
}

#[test]
fn each_kind_gets_an_event_when_held_and_then_resumes() -> Result<()> {
    let tenant = Tenant::with_quota(
        &TestEnv::shared().cluster,
        "kinds",
        64,
        json!({"userGPUQuota": {"*": 2}}),
    )?;
    tenant.running(&tenant.submit("filler", 2, Value::Null)?)?;
    let jobs =
        samples::KINDS.map(|kind| tenant.api.create(&tenant.workload(kind, "waits", 1)).unwrap());
    for job in &jobs {
        tenant.held(job, "over_user_quota")?;
        assert_contains(&tenant.event(job, "Held")?, "user \"admin\"");
    }
    tenant.set_rules(json!({"userGPUQuota": {"*": 6}}))?;
    for job in &jobs {
        tenant.running(job)?;
    }
    Ok(())
}

#[test]
fn teams_that_no_policy_or_namespace_names_share_one_cap() -> Result<()> {
    let spec = json!({"teamGPUQuota": {"*": 4}, "holdOnQuotaExhausted": false});
    let tenant = Tenant::with_quota(&TestEnv::shared().cluster, "spelling", 64, spec)?;
    tenant.running(&tenant.submit("first", 4, team("mine"))?)?;
    let respelt = tenant.submit("second", 4, team("Mine"))?;
    assert_contains(
        decision(&tenant.rejected(&respelt, "over_team_quota")?).text("/message"),
        "unnamed teams share",
    );
    // The examples' Namespace names the team `vision`, so that team has a cap of its own.
    tenant.running(&tenant.submit("third", 4, team("vision"))?).map(drop)
}

#[test]
fn pods_that_kueue_left_out_or_that_are_done_do_not_count() -> Result<()> {
    let tenant = Tenant::without_queue(
        &TestEnv::without_webhooks().cluster,
        "partial",
        json!({"namespaceGPUQuota": {"*": 4}}),
    )?;
    tenant.add_queue("gpu", samples::cluster_queue("partial", &["l4"], 3, &["gpugate"]))?;
    tenant.add_queue("wide", samples::cluster_queue("partial-wide", &["l4"], 64, &["gpugate"]))?;
    let wide = json!({"metadata": {"labels": {QUEUE: "wide"}}});
    let partial = tenant.submit(
        "partial",
        1,
        merged(
            pods(8),
            &json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "2"}}}),
        ),
    )?;
    assert_eq!(tenant.running(&partial)?.at("/status/admission/podSetAssignments/0/count"), 3);
    let four = tenant.submit(
        "four",
        1,
        merged(json!({"spec": {"parallelism": 4, "completions": 4}}), &wide),
    )?;
    assert_eq!(decision(&tenant.held(&four, "over_namespace_quota")?)["used"], "3");
    tenant.finish(&partial)?;
    tenant.running(&four)?;

    let next = tenant.submit("next", 3, wide)?;
    tenant.held(&next, "over_namespace_quota")?;
    tenant
        .api
        .patch_status(&four, &json!({"succeeded": 3, "startTime": "2026-01-01T00:00:00Z"}))?;
    tenant.running(&next).map(drop)
}

#[test]
fn an_elastic_job_counts_once_and_cannot_grow_past_its_cap() -> Result<()> {
    let elastic = merged(
        pods(2),
        &json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}}),
    );
    let grow = |tenant: &Tenant<'_>, job: &Value, count: u64| {
        tenant.api.try_patch(job, &json!({"spec": {"parallelism": count}}))
    };
    let runs = |count: u64| {
        move |w: &Value| {
            is_running(w) && w.at("/spec/podSets/0/count") == count && !decision(w).is_null()
        }
    };
    for (env, is_registered) in [(TestEnv::shared(), true), (TestEnv::without_webhooks(), false)] {
        let tenant = Tenant::with_quota(
            &env.cluster,
            "elastic",
            64,
            json!({"namespaceGPUQuota": {"*": 6}}),
        )?;
        let job = tenant.submit("grows", 1, elastic.clone())?;
        tenant.running(&job)?;
        grow(&tenant, &job, 4)?.ok()?;
        let grown = decision(&tenant.wait(&job, "grown", runs(4))?);
        assert_eq!((grown.text("/decision"), &grown["code"]), ("ALLOW", &Value::Null));
        let beside = tenant.submit("beside", 2, Value::Null)?;
        tenant.running(&beside)?;

        let reply = grow(&tenant, &job, 5)?;
        if is_registered {
            assert_refused(&reply, "over_namespace_quota");
            assert_contains(reply.body.text("/message"), "used 6, asked 1, limit 6");
        } else {
            // The check leaves the new slice unanswered, because a hold would stop the running pods.
            let is_new = |w: &Value| w.at("/spec/podSets/0/count") == 5 && w.is("QuotaReserved");
            let slice = tenant.wait(&job, "given quota", is_new)?;
            settle();
            assert!(!tenant.api.reread(&slice)?.is("Admitted"));
            assert_eq!(tenant.api.reread(&job)?["spec"]["suspend"], false);
            tenant.finish(&beside)?;
            tenant.wait(&job, "grown", runs(5))?;
        }
    }
    Ok(())
}

#[test]
fn editing_a_held_job_does_not_release_it() -> Result<()> {
    let spec = json!({"teamGPUQuota": {"a": 4, "b": 4}, "runTime": {"default": "1h", "max": "2h", "enforce": true}});
    let tenant = Tenant::with_quota(&TestEnv::shared().cluster, "escape", 64, spec)?;
    tenant.add_queue("side", samples::cluster_queue("escape-side", &["l4"], 64, &[]))?;
    let filler = tenant.submit("filler", 4, team("a"))?;
    tenant.running(&filler)?;
    let job = tenant.submit("held", 1, merged(team("a"), &pods(1)))?;
    tenant.held(&job, "over_team_quota")?;

    let relabel = |key: &str, value: Value| {
        tenant.api.try_patch(&job, &json!({"metadata": {"labels": {key: value}}}))
    };
    let limit = "kueue.x-k8s.io/max-exec-time-seconds";
    assert_eq!(relabel(QUEUE, Value::Null)?.ok()?.label(QUEUE), "gpu");
    assert_eq!(relabel(limit, Value::Null)?.ok()?.label(limit), "3600");
    assert_refused(&relabel(QUEUE, "side".into())?, "queue_not_gated");
    assert_refused(&relabel("team", "b".into())?, "label_mismatch");
    assert_refused(&relabel(limit, "7201".into())?, "over_run_time");
    assert_refused(&tenant.api.try_patch(&job, &pods(5))?, "over_team_quota");

    // The job is judged again at its new size, and stays suspended although its owner resumes it.
    tenant.api.patch(&job, &merged(pods(3), &json!({"spec": {"suspend": false}})))?;
    let workload =
        tenant.wait(&job, "judged afresh", |w| is_held(w) && decision(w)["asked"] == "3")?;
    // Reactivating the Workload by hand is answered with a new hold.
    tenant.api.patch(&workload, &json!({"spec": {"active": true}}))?;
    settle();
    tenant.held(&job, "over_team_quota")?;

    // An administrator pauses a held Workload by removing gpugate's label.
    tenant.api.patch(&workload, &json!({"metadata": {"labels": {"gpugate.dev/held": null}}}))?;
    tenant.finish(&filler)?;
    settle();
    assert_eq!(tenant.api.reread(&workload)?["spec"]["active"], false);
    tenant.api.patch(&workload, &json!({"spec": {"active": true}}))?;
    tenant.running(&job).map(drop)
}

#[test]
fn a_ready_check_on_a_workload_without_quota_is_reset_to_pending() -> Result<()> {
    let tenant = Tenant::with_quota(&TestEnv::without_webhooks().cluster, "stale", 0, json!({}))?;
    let job = tenant.submit("waits", 1, Value::Null)?;
    let workload = tenant.wait(&job, "given our entry", |w| check_state(w) == "Pending")?;
    let entry =
        merged(workload["status"]["admissionChecks"][0].clone(), &json!({"state": "Ready"}));
    assert_eq!(
        check_state(&tenant.api.patch_status(&workload, &json!({"admissionChecks": [entry]}))?),
        "Ready"
    );
    tenant.wait(&job, "pending again", |w| check_state(w) == "Pending").map(drop)
}

#[test]
fn an_enforced_run_time_stops_the_job_and_frees_its_gpus() -> Result<()> {
    let tenant = Tenant::with_quota(
        &TestEnv::shared().cluster,
        "bound",
        8,
        json!({"namespaceGPUQuota": {"*": 1}, "runTime": {"enforce": true}}),
    )?;
    let brief = tenant.submit("brief", 1, json!({"spec": {"activeDeadlineSeconds": 3}}))?;
    tenant.running(&tenant.submit("next", 1, Value::Null)?)?;
    tenant
        .wait(&brief, "stopped", |w| {
            w.condition("Evicted").text("/reason").ends_with("MaximumExecutionTimeExceeded")
        })
        .map(drop)
}

#[test]
fn a_policy_of_gpu_admission_kueue_needs_only_its_api_version_changed() -> Result<()> {
    let env = TestEnv::start(&Value::Null)?;
    let tenant = Tenant::with_quota(&env.cluster, "ported", 8, json!({}))?;
    tenant.api.apply(&json!({
        "apiVersion": "gpugate.dev/v1alpha1",
        "kind": "GPUAdmissionPolicy",
        "metadata": {"name": "ported"},
        "spec": {
            "version": "ported-1",
            "requiredLabels": ["team"],
            "allowedFlavors": ["a100"],
            "allowedGPUModels": ["NVIDIA-A100-SXM4-80GB"],
            "allowedImageRegistries": ["ghcr.io/"],
            "namespaceGPUQuota": {"ported": 2},
            "teamGPUQuota": {"ported": 4},
            "teamLabelKey": "team",
            "maxGPUHoursPerWorkload": 8.5,
            "maxBudgetUSDMicros": 10_000_000,
            "gpuHourPriceMicros": 2_000_000,
            "holdOnQuotaExhausted": true,
        },
    }))?;
    tenant.wait_for_policy()?;
    let hours = |hours: &str| json!({"metadata": {"annotations": {"gpu-admission.justrunme.com/estimated-hours": hours}}});
    tenant.running(&tenant.submit("fits", 2, hours("2"))?)?;
    tenant.rejected(&tenant.submit("costly", 2, hours("4"))?, "over_budget")?;
    tenant.rejected(
        &tenant.submit("stranger", 1, merged(hours("1"), &team("other")))?,
        "team_not_in_quota_map",
    )?;
    tenant.held(&tenant.submit("waits", 1, hours("1"))?, "over_namespace_quota").map(drop)
}
