//! Every way to ask for a GPU, through the API server.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::api::path_of;
use xtask::kueue::Kueue;
use xtask::samples::{self, ALL_KINDS, KINDS, QUEUE};
use xtask::{ValueExt, eventually, merged};

use super::workloads::{assigned_gpus, decision, is_held, is_running};
use super::{Tenant, TestEnv, assert_refused, labelled, rules};
use crate::assert_contains;

/// The kinds for which the stand-in makes Workloads. It only suspends or gates the others.
fn stand_in_kinds() -> Vec<&'static str> {
    [KINDS.as_slice(), &["Pod", "Deployment"]].concat()
}

/// Whether the text holds a warning of gpugate's, which starts with a finding's code.
fn has_finding(warnings: &str) -> bool {
    regex::Regex::new(r"\b[a-z]+(_[a-z]+)+: ").unwrap().is_match(warnings)
}

fn strict() -> Value {
    merged(rules(), &json!({"queue": {"required": true}}))
}

#[test]
fn each_kind_is_validated_and_mutated_and_one_that_kueue_ignores_is_refused() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::with_all_kinds().cluster, "all-kinds", strict())?;
    for kind in ALL_KINDS {
        let good = tenant.workload(kind, "good", 1);
        assert_refused(
            &tenant.dry_run(&labelled(good.clone(), Value::Null))?,
            "missing_required_label",
        );
        let foreign = tenant.workload_of(kind, "bad", &samples::template("ghcr.io/acme-evil/x", 1));
        assert_refused(&tenant.dry_run(&foreign)?, "disallowed_image_registry");

        let reply = tenant.dry_run(&good)?;
        if kind == "JAXJob" {
            assert_refused(&reply, "not_queueable");
            assert_contains(reply.body.text("/message"), "Kueue is not managing this JAXJob");
            continue;
        }
        assert!(!has_finding(&reply.warnings.concat()), "{reply:?}");
        let stored = reply.ok().context(kind)?;
        let pods = samples::pods_of(&stored);
        assert_eq!(pods.label("team"), "all-kinds", "{kind}");
        assert_contains(&pods["spec"]["affinity"].to_string(), "NVIDIA-H100-80GB-HBM3");
        assert!(kind.contains("Cron") || stored.label(QUEUE) == "gpu", "{kind}");
    }
    Ok(())
}

#[test]
fn the_common_kinds_are_held_queued_once_and_counted_as_kueue_counts_them() -> Result<()> {
    hold_and_release("counted", &stand_in_kinds())
}

mod needs_real_kueue {
    use super::*;

    #[test]
    #[ignore = "needs a real Kueue in KUEUE_BIN; see docs/development.md"]
    fn the_other_kinds_are_held_queued_once_and_counted_as_kueue_counts_them() -> Result<()> {
        assert!(matches!(TestEnv::with_all_kinds().kueue, Kueue::Real(_)), "KUEUE_BIN is not set");
        // Kueue queues the jobs of a cron kind and not the kind itself, and JAXJob is not enabled.
        let skipped = [stand_in_kinds(), vec!["CronJob", "RayCronJob", "JAXJob"]].concat();
        let kinds: Vec<&str> =
            ALL_KINDS.into_iter().filter(|kind| !skipped.contains(kind)).collect();
        hold_and_release("counted-others", &kinds)
    }
}

/// Submits a two-GPU object of each kind to a full cap, and then raises the cap. `name` is the
/// tenant's namespace and team.
fn hold_and_release(name: &str, kinds: &[&'static str]) -> Result<()> {
    let env = TestEnv::with_all_kinds();
    let tenant =
        Tenant::with_quota(&env.cluster, name, 1000, json!({"teamGPUQuota": {"*": 2, name: 2}}))?;
    tenant.running(&tenant.submit("filler", 2, Value::Null)?)?;

    for kind in kinds {
        tenant
            .api
            .create(&tenant.workload(kind, &format!("the-{}", kind.to_lowercase()), 2))
            .context(*kind)?;
    }
    let all = |what: &str, is_wanted: fn(&Value) -> bool| {
        eventually(what, || {
            let mut workloads = tenant.workloads()?;
            workloads.retain(|workload| !workload.name().contains("filler"));
            let names = |wanted: bool| {
                workloads
                    .iter()
                    .filter(|w| is_wanted(w) == wanted)
                    .map(Value::name)
                    .collect::<Vec<_>>()
            };
            ensure!(
                names(true).len() == kinds.len() && names(false).is_empty(),
                "{:?} are, and {:?} are not",
                names(true),
                names(false)
            );
            Ok(workloads)
        })
    };
    for workload in all("one held Workload for each kind", is_held)? {
        assert_eq!(
            ["/code", "/asked"].map(|key| decision(&workload).text(key).to_owned()),
            ["over_team_quota", "2"],
            "{}",
            workload.name()
        );
    }
    let mut pods = tenant.api.list(&format!("/api/v1/namespaces/{name}/pods"))?;
    pods.retain(|pod| !pod.name().starts_with("filler"));
    // No operator runs, so only Kubernetes' own kinds get a pod, and a suspended Job gets none.
    let with_pods = kinds.iter().filter(|kind| ["Pod", "Deployment", "StatefulSet"].contains(kind));
    assert_eq!(pods.len(), with_pods.count());
    for pod in pods {
        assert!(!pod.items("/spec/schedulingGates").is_empty(), "{}", pod.name());
    }

    tenant.set_rules(json!({"teamGPUQuota": {name: 100}}))?;
    for workload in all("them all to run", is_running)? {
        assert_eq!(assigned_gpus(&workload), 2, "{}", workload.name());
    }
    let listed = env.run(&["evidence", "list", "-n", name, "--decision=ALLOW", "-ojson"]).json();
    for kind in kinds {
        let owner = format!("{kind}/the-{}", kind.to_lowercase());
        let own: Vec<_> = listed
            .items("/decisions")
            .iter()
            .filter(|decision| decision["owner"] == owner)
            .collect();
        assert_eq!(
            own.iter().map(|d| (d.text("/team"), &d["gpus"])).collect::<Vec<_>>(),
            [(name, &json!(2))],
            "{owner}"
        );
    }

    Ok(())
}

#[test]
fn scaling_up_is_judged_and_scaling_down_passes() -> Result<()> {
    let tenant =
        Tenant::new(&TestEnv::with_all_kinds().cluster, "scaled", json!({"mode": "Audit"}))?;
    let old = tenant.api.create(&labelled(tenant.workload("Deployment", "old", 1), Value::Null))?;
    tenant.set_policy(merged(strict(), &json!({"maxGPUsPerWorkload": 4})))?;
    let scale = |object: &Value, replicas: u64| {
        tenant.api.send(
            "PATCH",
            &format!("{}/scale", path_of(object)),
            &json!({"spec": {"replicas": replicas}}),
        )
    };
    assert_refused(&scale(&old, 40)?, "missing_queue");
    scale(&old, 0)?.ok()?;

    let [deployment, set, lws, torch] =
        ["Deployment", "StatefulSet", "LeaderWorkerSet", "PyTorchJob"].map(|kind| {
            tenant.api.create(&tenant.workload(kind, &kind.to_lowercase(), 2)).unwrap()
        });
    // Each new pod or group is a Workload of its own, so the check applies the caps to it.
    for object in [&deployment, &lws] {
        assert_eq!(scale(object, 3)?.warnings, [] as [String; 0]);
        scale(object, 0)?.ok()?;
    }
    assert_refused(&scale(&set, 2)?, "not_queueable");
    scale(&set, 0)?.ok()?;
    assert_refused(&scale(&torch, 3)?, "over_workload_gpus");
    Ok(())
}

#[test]
fn kubectl_debug_is_judged_by_its_image_alone() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::shared().cluster, "debugged", json!({"mode": "Audit"}))?;
    let pod = tenant.workload_of("Pod", "old", &samples::template("quay.io/old/x", 1));
    tenant.api.create(&labelled(pod, Value::Null))?;
    tenant.set_policy(strict())?;
    let debug = |image: &str| {
        tenant.kubectl(
            &["debug", "-ndebugged", "old", "--profile=general", "--image", image],
            &Value::Null,
        )
    };
    let refused = debug("quay.io/old/x");
    assert_contains(
        &refused.stderr,
        "in 1 way:\n  1. disallowed_image_registry: spec.ephemeralContainers[0].image",
    );
    assert!(has_finding(&refused.stderr));
    let allowed = debug("ghcr.io/acme/tools");
    assert!(allowed.code == 0 && !has_finding(&allowed.stderr), "{allowed:?}");
    Ok(())
}

mod needs_dra {
    use super::*;

    #[test]
    #[ignore = "needs Kubernetes 1.34 or newer"]
    fn a_claim_template_made_a_moment_before_its_job_is_counted() -> Result<()> {
        let tenant = Tenant::without_queue(
            &TestEnv::shared().cluster,
            "claims",
            json!({"maxGPUsPerWorkload": 2}),
        )?;
        for (kind, field, count) in [
            ("ResourceClaimTemplate", "resourceClaimTemplateName", 2),
            ("ResourceClaim", "resourceClaimName", 3),
        ] {
            let claims = json!({"spec": {"resourceClaims": [{"name": "gpu", field: "gpus"}]}});
            let job =
                tenant.workload_of("Job", "train", &merged(samples::template("x", 0), &claims));
            let job = merged(job, &json!({"spec": {"parallelism": 2}}));
            assert_refused(&tenant.dry_run(&job)?, "undecidable");

            let spec = json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": count}}]}});
            let spec = if kind == "ResourceClaim" { spec } else { json!({"spec": spec}) };
            tenant.api.create(&json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "gpus", "namespace": "claims"}, "spec": spec}))?;
            let reply = tenant.dry_run(&job)?;
            assert_refused(&reply, "over_workload_gpus");
            assert_contains(
                reply.body.text("/message"),
                if count == 2 { "asks for 4 GPUs" } else { "asks for 3 GPUs" },
            );
        }
        Ok(())
    }
}
