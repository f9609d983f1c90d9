//! What `kubectl apply` does, for each kind.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::api::{collection_of, path_of};
use xtask::samples::{self, KINDS, MODEL, QUEUE};
use xtask::{ValueExt, merged};

use super::{Tenant, TestEnv, assert_refused, labelled, rules};
use crate::assert_contains;

#[test]
fn each_kind_is_allowed_and_queued_and_a_dry_run_agrees() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::shared().cluster, "allowed", rules())?;
    for kind in KINDS {
        let object = tenant.workload(kind, "good", 2);
        let dry = tenant.kubectl(&["apply", "-f-", "-ojson", "--dry-run=server"], &object).json();
        assert_eq!(tenant.api.list(&collection_of(&object))?, [] as [Value; 0]);
        let applied = tenant.kubectl(&["apply", "-f-", "-ojson"], &object);
        assert_eq!(applied.stderr, "", "{kind}");
        for stored in [dry, applied.json()] {
            assert_eq!(
                (stored.label(QUEUE), stored.annotation("gpugate.dev/submitter")),
                ("gpu", "admin")
            );
            // Kueue holds the job back only if gpugate's webhook added the queue before Kueue's ran.
            let template = samples::pods_of(&stored);
            if kind == "LeaderWorkerSet" {
                assert_ne!(template.annotation("kueue.x-k8s.io/pod-suspending-parent"), "");
            } else {
                assert_eq!(stored["spec"]["suspend"], true, "{stored}");
            }
            assert_eq!(template.label("team"), "allowed");
            assert_contains(
                &template["spec"]["affinity"].to_string(),
                r#""NotIn","values":["NVIDIA-H100-80GB-HBM3"]"#,
            );
        }
    }
    Ok(())
}

#[test]
fn each_kind_is_refused_for_each_rule_and_nothing_is_stored() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::shared().cluster, "refused", rules())?;
    let h100 = merged(
        samples::template("ghcr.io/acme/x", 1),
        &json!({"spec": {"nodeSelector": {MODEL: "NVIDIA-H100-80GB-HBM3"}}}),
    );
    for kind in KINDS {
        let from = |image| tenant.workload_of(kind, "bad", &samples::template(image, 1));
        let bad = [
            (labelled(from("ghcr.io/acme/x"), json!({"team": null})), "missing_required_label"),
            (tenant.workload_of(kind, "bad", &h100), "disallowed_flavor"),
            (from("quay.io/other/x"), "disallowed_image_registry"),
            (from("ghcr.io/acme-evil/x"), "disallowed_image_registry"),
        ];
        for (object, code) in bad {
            for dry_run in ["--dry-run=none", "--dry-run=server"] {
                let output =
                    tenant.kubectl(&["apply", "-f-", "--validate=false", dry_run], &object);
                assert_eq!(output.code, 1, "{output:?}");
                assert_contains(
                    &output.stderr,
                    &format!(
                        "{kind} refused/bad breaks GPU policy \"refused\" in 1 way:\n  1. {code}: "
                    ),
                );
            }
            assert_eq!(tenant.api.list(&collection_of(&object))?, [] as [Value; 0]);
        }
    }
    Ok(())
}

#[test]
fn applying_or_replacing_the_same_file_changes_nothing() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::shared().cluster, "gitops", rules())?;
    // This queue has no ClusterQueue, so Kueue admits nothing and leaves the objects unchanged.
    tenant.api.create(&samples::local_queue("gitops", "idle", "absent"))?;
    tenant.set_policy(merged(rules(), &json!({"queue": {"default": "idle"}})))?;
    for kind in KINDS {
        let file = tenant.workload(kind, "same", 1);
        let first = tenant.kubectl(&["apply", "-f-", "-ojson"], &file).json();
        assert_eq!(samples::pods_of(&first).label("team"), "gitops");
        let second = tenant.kubectl(&["apply", "-f-", "-ojson"], &file).json();

        assert_eq!(
            (samples::pods_of(&second), &second["metadata"]["labels"]),
            (samples::pods_of(&first), &first["metadata"]["labels"])
        );
        let diff = tenant.kubectl(&["diff", "-f-"], &file);
        assert_eq!(diff.code, 0, "{diff:?}");
    }
    // Kubernetes itself refuses to replace a Job, whose selector it generated.
    for kind in ["RayJob", "JobSet", "LeaderWorkerSet"] {
        let file = tenant.workload(kind, "same", 1);
        let before = tenant.api.reread(&file)?;
        let after = tenant.kubectl(&["replace", "-f-", "-ojson"], &file).json();

        assert_eq!(
            (after.label(QUEUE), samples::pods_of(&after)),
            ("idle", samples::pods_of(&before))
        );
    }
    Ok(())
}

#[test]
fn work_older_than_the_policy_can_be_updated_and_deleted_but_not_made_worse() -> Result<()> {
    let tenant = Tenant::new(&TestEnv::shared().cluster, "old", json!({"mode": "Audit"}))?;
    let finalized =
        json!({"metadata": {"labels": null, "finalizers": ["example.com/a", "example.com/b"]}});
    let job = tenant.api.create(&merged(tenant.workload("Job", "old", 1), &finalized))?;
    let set = tenant
        .api
        .create(&labelled(tenant.workload("LeaderWorkerSet", "old", 1), json!({"team": null})))?;
    tenant.set_policy(rules())?;

    let annotated =
        tenant.api.try_patch(&set, &json!({"metadata": {"annotations": {"note": "x"}}}))?;
    assert_contains(&annotated.warnings.concat(), "missing_required_label");
    assert_eq!(annotated.ok()?["spec"], set["spec"]);
    let image = "/spec/leaderWorkerTemplate/workerTemplate/spec/containers/0/image";
    let swap = json!([{"op": "replace", "path": image, "value": "quay.io/other/x"}]);
    assert_refused(&tenant.api.try_patch(&set, &swap)?, "disallowed_image_registry");

    tenant.api.patch(
        &job,
        &json!({"metadata": {"finalizers": ["example.com/a"]}, "spec": {"suspend": true}}),
    )?;
    tenant.api.delete(&job)?;
    tenant.api.patch(&job, &json!({"metadata": {"finalizers": null}}))?;
    assert_eq!(tenant.api.send("GET", &path_of(&job), &Value::Null)?.code, 404);
    Ok(())
}

#[test]
fn a_namespace_and_queue_made_a_moment_before_the_job_are_seen() -> Result<()> {
    let tenant = Tenant::new(
        &TestEnv::shared().cluster,
        "fresh",
        merged(rules(), &json!({"queue": {"required": true}})),
    )?;
    for round in 0..20 {
        let name = format!("fresh-{round}");
        tenant
            .api
            .create(&samples::namespace(&name, &json!({"tenant": "fresh", "team": "new"})))?;
        tenant.api.create(&samples::local_queue(&name, "gpu", "gpus"))?;
        let job = merged(
            tenant.workload("Job", "first", 1),
            &json!({"metadata": {"namespace": name, "labels": null}}),
        );
        let stored = tenant.dry_run(&job)?.ok()?;
        assert_eq!((stored.label("team"), stored.label(QUEUE)), ("new", "gpu"));
    }
    let stray = labelled(tenant.workload("Job", "stray", 1), json!({QUEUE: "nowhere"}));
    assert_refused(&tenant.dry_run(&stray)?, "unknown_queue");
    Ok(())
}
