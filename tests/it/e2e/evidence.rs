//! The journal: what it proves, and what happens when it cannot be written.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::cluster::{NAMESPACE, SERVICE_ACCOUNT, own_object};
use xtask::{ValueExt, eventually, merged, samples};

use super::workloads::{check_state, decision, decision_id, is_held, settle};
use super::{Tenant, TestEnv};
use crate::{assert_contains, gpugate, stream};

/// Gets an ALLOW, a HOLD and a DENY into the journal, and returns their Workloads.
fn three_decisions(env: &TestEnv) -> Result<(Tenant<'_>, [Value; 3])> {
    let spec = json!({"version": "R&D <2> é", "namespaceGPUQuota": {"*": 2}, "allowedImageRegistries": ["ghcr.io/acme"]});
    let tenant = Tenant::with_quota(&env.cluster, "proof", 8, spec)?;
    let allowed = tenant.running(&tenant.submit("allowed", 2, Value::Null)?)?;
    let held = tenant.held(&tenant.submit("held", 1, Value::Null)?, "over_namespace_quota")?;
    let foreign = json!({"spec": {"template": samples::template("quay.io/x/y", 1)}});
    let denied =
        tenant.rejected(&tenant.submit("denied", 1, foreign)?, "disallowed_image_registry")?;
    Ok((tenant, [allowed, held, denied]))
}

/// A patch for a job with no GPU. It requests CPU, because Kueue runs no admission check for a job
/// that requests nothing at all.
fn cpu_only() -> Value {
    let container =
        json!({"name": "main", "image": "ghcr.io/acme/x", "resources": {"requests": {"cpu": "1"}}});
    json!({"spec": {"template": {"spec": {"containers": [container]}}}})
}

fn export(env: &TestEnv) -> Vec<Value> {
    let output = env.run(&["evidence", "export"]);
    assert_eq!(output.code, 0, "{output:?}");
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn sha256(value: &Value, without: &[&str]) -> String {
    let mut value = value.clone();
    value.as_object_mut().unwrap().retain(|key, _| !without.contains(&key.as_str()));
    let digest = ring::digest::digest(
        &ring::digest::SHA256,
        &serde_json_canonicalizer::to_vec(&value).unwrap(),
    );
    digest.as_ref().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

#[test]
fn every_decision_can_be_read_verified_and_replayed() -> Result<()> {
    let env = TestEnv::start(&Value::Null)?;
    let (tenant, workloads) = three_decisions(&env)?;
    let listed = env.run(&["evidence", "list", "-n", "proof", "-ojson"]).json();
    let ids: Vec<&Value> =
        listed.items("/decisions").iter().map(|decision| &decision["id"]).collect();
    assert_eq!(json!(ids), json!(workloads.each_ref().map(decision_id)));
    assert_contains(
        &env.run(&["evidence", "list", "job/held"]).stdout,
        "HOLD       over_namespace_quota",
    );
    assert_contains(
        &env.run(&["evidence", "show", &ids[1].text("")[..8]]).stdout,
        "used 2, asked 1, limit 2",
    );
    assert_eq!(env.run(&["evidence", "show", "nothing"]).code, 1);

    let lines = export(&env);
    let envelopes: Vec<&Value> = lines.iter().filter_map(|line| line.get("envelope")).collect();
    let verdicts: Vec<_> = envelopes
        .iter()
        .map(|e| ["/verdict", "/acs_disposition", "/details/decision"].map(|key| e.text(key)))
        .collect();
    assert_eq!(
        verdicts,
        [["ALLOW", "ALLOW", "ALLOW"], ["BLOCK", "DENY", "HOLD"], ["BLOCK", "DENY", "DENY"]]
    );
    let spec = json!({"all": [tenant.api.reread(&tenant.policy(Value::Null))?["spec"]]});
    for envelope in &envelopes {
        assert_eq!(envelope["envelope_sha256"], sha256(envelope, &["envelope_sha256"]));
        assert!(
            envelope.to_string().chars().all(|c| c.is_ascii() && !"<>&".contains(c)),
            "{envelope}"
        );
    }
    assert_eq!(
        lines.iter().filter(|line| line["spec"] == spec["all"][0]).count(),
        1,
        "the policy is stored once"
    );

    assert_contains(&env.run(&["evidence", "verify"]).stdout, "Intact: entries 1 to");
    assert_contains(
        &gpugate(&["evidence", "replay", "-"], stream(&lines)).stdout,
        "3 decisions: 3 the same",
    );
    let looser = tenant.policy(json!({"namespaceGPUQuota": {"*": 4}, "maxGPUsPerWorkload": 1}));
    let file = env.cluster.scratch.write("looser.json", looser.to_string())?;
    let tried =
        env.run(&["evidence", "replay", "-ojson", "--policy", file.to_str().unwrap()]).json();
    let would: Vec<_> = tried
        .items("/changed")
        .iter()
        .map(|c| (c.text("/recorded/owner"), c.text("/replayed/decision")))
        .collect();
    assert_eq!(would, [("Job/allowed", "DENY"), ("Job/held", "ALLOW"), ("Job/denied", "ALLOW")]);

    tampering_is_found(&env, &lines)?;
    a_new_key_takes_over(&env, &tenant)
}

fn tampering_is_found(env: &TestEnv, lines: &[Value]) -> Result<()> {
    let keys = env.cluster.scratch.write("keys.pem", env.run(&["evidence", "keys"]).stdout)?;
    let verify =
        |text: String| gpugate(&["evidence", "verify", "-", "--key", keys.to_str().unwrap()], text);
    let spread: String = lines.iter().map(|line| format!("{line:#}\r\n")).collect();
    assert_eq!([verify(stream(lines)).code, verify(format!("\u{feff}{spread}")).code], [0, 0]);

    let at = lines.iter().position(|line| line.get("envelope").is_some()).context("no decision")?;
    let changed = |change: &dyn Fn(&mut Vec<Value>)| {
        let mut lines = lines.to_vec();
        change(&mut lines);
        lines
    };
    let edit = |lines: &mut Vec<Value>| lines[at]["inputs"]["workload"]["name"] = "other".into();
    let without = |index: usize| [&lines[..index], &lines[index + 1..]].concat();
    let edit_and_rehash = |lines: &mut Vec<Value>, through: usize| {
        edit(lines);
        for index in at..through {
            lines[index]["prev"] = lines[index - 1]["hash"].clone();
            lines[index]["hash"] = sha256(&lines[index], &["hash", "signature"]).into();
        }
    };
    let (seq, end) = (at + 1, lines.len() - 1);
    let unsign = |lines: &mut Vec<Value>| {
        for line in &mut lines[..end] {
            line.as_object_mut().unwrap().remove("signature");
        }
    };
    let tampered = [
        (changed(&edit), format!("line {seq}: entry {seq} has been edited")),
        (without(at), format!("line {seq}: entry {} follows entry {at}", seq + 1)),
        (
            changed(&|l| l.swap(at, at + 1)),
            format!("line {seq}: entry {} follows entry {at}", seq + 1),
        ),
        (changed(&|l| edit_and_rehash(l, at + 1)), format!("does not follow from entry {seq}")),
        (
            changed(&|l| edit_and_rehash(l, end)),
            format!(" to {} has been changed and re-hashed", seq + 1),
        ),
        (
            changed(&|l| {
                edit_and_rehash(l, end);
                unsign(l);
            }),
            "the head does not fit".to_owned(),
        ),
        (without(0), "starts at entry 1, and this export at 2".to_owned()),
        (without(end - 1), format!("ends at entry {end}")),
        (without(end), "it has been cut off".to_owned()),
        (changed(&|l| l[end]["last"] = 1.into()), "the head has been changed".to_owned()),
    ];
    for (lines, words) in tampered {
        let output = verify(stream(&lines));
        assert_eq!(output.code, 1, "{words}");
        assert_contains(&output.stdout, &words);
    }

    let logged = env.gpugate.logged("journal head").remove(0);
    assert_eq!(
        env.run(&["evidence", "verify", "--head", logged["hash"].as_str().unwrap()]).code,
        0
    );
    assert_contains(
        &env.run(&["evidence", "verify", "--head", "sha256:00"]).stdout,
        "no entry has the hash",
    );
    Ok(())
}

fn a_new_key_takes_over(env: &TestEnv, tenant: &Tenant<'_>) -> Result<()> {
    tenant.api.delete(&own_object("Secret", "gpugate-signing-key"))?;
    env.gpugate.wait_for_log("signing with a new key")?;
    tenant.running(&tenant.submit("later", 0, cpu_only())?)?;
    assert_eq!(env.run(&["evidence", "verify", "-ojson"]).json().items("/keys").len(), 2);
    let old = env.cluster.scratch.path("keys.pem");
    assert_contains(
        &env.run(&["evidence", "verify", "--key", old.to_str().unwrap()]).stdout,
        "not one of the trusted keys",
    );

    // Verifying the journal needs no permission to read the Secret.
    env.cluster.grant(
        "auditor",
        &json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]),
    )?;
    let kubeconfig = env.cluster.kubeconfig_of("auditor")?;
    assert_eq!(
        gpugate(&["evidence", "verify", "--kubeconfig", kubeconfig.to_str().unwrap()], "").code,
        0
    );
    Ok(())
}

mod needs_upstream {
    use super::*;
    use crate::upstream;

    #[test]
    #[ignore = "needs the upstream folder; see docs/development.md"]
    fn every_envelope_matches_the_published_schema() -> Result<()> {
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        compiler.enable_format_assertions();
        let file = upstream().join("evidence/envelope.schema.json");
        let schema = compiler.compile(file.to_str().unwrap(), &mut schemas).unwrap();

        let env = TestEnv::start(&Value::Null)?;
        three_decisions(&env)?;
        let lines = export(&env);
        let envelopes: Vec<&Value> = lines.iter().filter_map(|line| line.get("envelope")).collect();
        assert_eq!(envelopes.len(), 3);
        for envelope in envelopes {
            schemas.validate(envelope, schema).unwrap();
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs the upstream folder; see docs/development.md"]
    fn the_published_sample_is_intact_but_unsigned() {
        let sample =
            std::fs::read_to_string(upstream().join("evidence/sample-envelope.json")).unwrap();
        let output = gpugate(&["evidence", "verify", "-"], &sample);
        assert_eq!(output.code, 0);
        assert_contains(&output.stdout, "Intact but unsigned");
        assert_contains(
            &gpugate(&["evidence", "verify", "-"], sample.replace("team-a", "team-b")).stdout,
            "has been edited",
        );
    }
}

#[test]
fn while_the_journal_cannot_be_written_nothing_is_allowed_or_rejected() -> Result<()> {
    // Work that waits through a change of leader gets the grace period before it is rejected.
    let mut env = TestEnv::start(&json!({"leaseDuration": "4s", "policyGracePeriod": "1s"}))?;
    let (tenant, _) = three_decisions(&env)?;
    // gpugate can still create segments, but it cannot update the head to name them.
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "gpugate", "namespace": NAMESPACE}});
    tenant.api.patch(
        &role,
        &json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["get", "list", "create"]}]),
    )?;
    eventually("the permission to be revoked", || {
        ensure!(
            tenant
                .api
                .as_user(SERVICE_ACCOUNT)
                .send(
                    "DELETE",
                    &xtask::api::path_of(&own_object("ConfigMap", "none")),
                    &Value::Null
                )?
                .code
                == 403
        );
        Ok(())
    })?;
    let good = tenant.submit("good", 0, cpu_only())?;
    let bad = tenant.submit(
        "bad",
        1,
        json!({"spec": {"template": samples::template("quay.io/x/y", 1)}}),
    )?;
    env.gpugate.wait_for_log("cannot decide; Workloads wait")?;
    settle();
    for job in [&good, &bad] {
        tenant.wait(job, "undecided", |w| {
            w.is("QuotaReserved") && check_state(w) == "Pending" && decision(w).is_null()
        })?;
    }
    env.cluster.install()?;
    let ids = [tenant.running(&good)?, tenant.rejected(&bad, "disallowed_image_registry")?]
        .map(|workload| decision_id(&workload));
    let recorded: BTreeSet<String> = export(&env)
        .iter()
        .filter_map(|line| line.at("/envelope/trace_id").as_str().map(str::to_owned))
        .collect();
    assert!(ids.iter().all(|id| recorded.contains(id)));

    // A lost part of a segment is reported, and stops the check until it is restored.
    let head: Value = serde_json::from_str(
        tenant.api.reread(&own_object("ConfigMap", "gpugate-journal"))?["data"]["head.json"]
            .text(""),
    )?;
    let part = tenant
        .api
        .reread(&own_object("ConfigMap", &format!("{}-0", head.text("/segments/0/name"))))?;
    tenant.api.delete(&part)?;
    let output = env.run(&["evidence", "verify"]);
    assert_eq!(output.code, 1);
    assert_contains(&output.stdout, &format!("ConfigMap {} is missing", part.name()));
    drop(tenant);
    env.gpugate.restart()?;
    let is_active = |status: &str| {
        let check =
            env.cluster.admin.reread(&samples::kueue("AdmissionCheck", "gpugate", &Value::Null))?;
        ensure!(check.condition("Active")["status"] == status);
        Ok(())
    };
    eventually("the check to go inactive", || is_active("False"))?;
    env.cluster
        .admin
        .create(&merged(part, &json!({"metadata": {"resourceVersion": null, "uid": null}})))?;
    eventually("the check to come back", || is_active("True"))
}

#[test]
fn release_lists_a_held_group_of_a_leader_worker_set() -> Result<()> {
    let env = TestEnv::start(&Value::Null)?;
    env.cluster.register(&env.gpugate)?;
    let tenant =
        Tenant::with_quota(&env.cluster, "groups", 64, json!({"namespaceGPUQuota": {"*": 8}}))?;
    tenant.running(&tenant.submit("first", 8, Value::Null)?)?;
    let set = tenant.api.create(&tenant.workload("LeaderWorkerSet", "serving", 1))?;
    let held = tenant.held(&set, "over_namespace_quota")?;
    for flags in [&["--dry-run"][..], &["--unregister", "--detach"]] {
        let report = env.run(&[&["release", "-ojson"], flags].concat()).json();
        let is_group = |it: &&Value| it["name"] == format!("groups/{}", held.name());
        let listed: Vec<&Value> = report.items("/released").iter().filter(is_group).collect();
        assert_eq!(
            json!(listed),
            json!([{"kind": "Workload", "name": format!("groups/{}", held.name()), "was": "held"}]),
            "{report}"
        );
    }
    tenant.wait(&set, "released", |workload| workload["spec"]["active"] != false).map(drop)
}

#[test]
fn release_frees_held_and_gated_work_with_gpugate_down() -> Result<()> {
    let mut env = TestEnv::start(&Value::Null)?;
    let tenant =
        Tenant::with_quota(&env.cluster, "rescue", 8, json!({"namespaceGPUQuota": {"*": 1}}))?;
    tenant.running(&tenant.submit("running", 1, Value::Null)?)?;
    let held = tenant.submit("held", 1, Value::Null)?;
    tenant.held(&held, "over_namespace_quota")?;
    env.gpugate.process.kill();
    let gated = tenant.submit(
        "gated",
        1,
        json!({"metadata": {"annotations": {samples::GATE: "gpugate.dev/admission-check"}}}),
    )?;
    tenant.wait(&gated, "made", |_| true)?;

    assert_contains(&env.run(&["release", "--dry-run"]).stdout, "Would release 3 objects");
    settle();
    tenant.wait(&held, "still held", is_held)?;
    tenant.change_queue(json!({"admissionChecksStrategy": null}))?;
    let output = env.run(&["release"]);
    assert_eq!(output.code, 0, "{output:?}");
    tenant.all_admitted(&[held, gated])?;
    assert_eq!(env.run(&["release", "-ojson"]).json()["released"], json!([]));
    Ok(())
}
