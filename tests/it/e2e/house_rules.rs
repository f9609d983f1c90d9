//! House rules at the webhook, at the check, and in what is recorded of both.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::api::collection_of;
use xtask::browser::{Browser, Console};
use xtask::samples::{self, GPU, Program, TIME_LIMIT};
use xtask::{ValueExt, eventually, merged, repo};

use super::workloads::{decision, is_running};
use super::{Tenant, TestEnv, assert_refused, labelled};
use crate::{assert_contains, binary};

fn rule(name: &str, expression: &str) -> Value {
    json!({"validations": [{"name": name, "expression": expression}]})
}

fn a100_for_large_jobs() -> Value {
    rule("a100-for-large-jobs", "flavor.name != 'a100' || workload.gpus >= 4.0")
}

fn assigned_flavor(workload: &Value) -> &Value {
    &workload["status"]["admission"]["podSetAssignments"][0]["flavors"][GPU]
}

#[test]
fn one_rule_refuses_every_kind_and_a_mistake_in_it_is_refused_first() -> Result<()> {
    let env = TestEnv::shared();
    let cpu =
        rule("cpu-per-gpu", "workload.podSets.all(p, p.gpus == 0.0 || p.cpu <= 12.0 * p.gpus)");
    let tenant = Tenant::with_quota(&env.cluster, "house-kinds", 8, cpu)?;
    let with_cpus = |cpus: u64| {
        let mut template = samples::template(samples::IMAGE, 1);
        template["spec"]["containers"][0]["resources"]["requests"] =
            json!({"cpu": cpus.to_string()});
        template
    };
    for kind in samples::KINDS {
        let reply = tenant.dry_run(&tenant.workload_of(kind, "greedy", &with_cpus(13)))?;
        assert_refused(&reply, "failed_validation");
        assert_contains(reply.body.text("/message"), "breaks rule \"cpu-per-gpu\"");
        tenant.dry_run(&tenant.workload_of(kind, "modest", &with_cpus(12)))?.ok()?;
    }
    env.gpugate.ensure_metric(
        r#"gpugate_findings_total{policy="house-kinds",code="failed_validation",action="Deny",rule="cpu-per-gpu"} 4"#,
    )?;

    let typo = merged(
        tenant.policy(rule("typo", "workload.gpu > 1.0")),
        &json!({"metadata": {"name": "house-typo"}}),
    );
    let reply = tenant.api.send("POST", &collection_of(&typo), &typo)?;
    assert_refused(&reply, "malformed_policy");
    assert_contains(
        reply.body.text("/message"),
        r#"rule "typo" has a mistake at line 1, column 9: workload has no field "gpu"; the nearest is "gpus"."#,
    );
    Ok(())
}

#[test]
fn the_api_server_takes_every_example_rule() {
    let arguments = ["apply", "--dry-run=server", "-f-"];
    let tenant =
        Tenant::with_only_a_namespace(&TestEnv::shared().cluster, "house-examples").unwrap();
    let folders = std::fs::read_dir(repo("examples/rules")).unwrap().map(|it| it.unwrap().path());
    let items: Vec<_> = folders
        .filter(|it| it.is_dir())
        .flat_map(|it| xtask::read_yaml(&it.join("policy.yaml")).unwrap())
        .collect();
    let output =
        tenant.kubectl(&arguments, &json!({"apiVersion": "v1", "kind": "List", "items": items}));
    assert_eq!((output.code, output.stdout.lines().count()), (0, items.len()), "{output:?}");
}

#[test]
fn a_flavor_rule_steers_a_job_and_the_decision_replays() -> Result<()> {
    let env = TestEnv::shared();
    let tenant = Tenant::with_quota(&env.cluster, "house-steer", 8, a100_for_large_jobs())?;
    // The queue's first flavor is the a100.
    for (name, gpus, flavor) in [("small", 1, "l4"), ("large", 4, "a100")] {
        let job = tenant.api.create(&tenant.workload("Job", name, gpus))?;
        assert_eq!(assigned_flavor(&tenant.running_at_once(&job)?), flavor);
    }
    env.ensure_journal_replays()?;

    let replay_under = |spec: Value| -> Result<Value> {
        let file =
            env.cluster.scratch.write("house-trial.json", tenant.policy(spec).to_string())?;
        Ok(env.run(&["evidence", "replay", "-ojson", "--policy", file.to_str().unwrap()]).json())
    };
    let stricter = replay_under(rule(
        "no-a100",
        "flavor.name != 'a100' && workload.podSets.all(p, p.cpu == 0.0)",
    ))?;
    let changes: Vec<_> = stricter
        .items("/changed")
        .iter()
        .map(|it| {
            [it.text("/recorded/owner"), it.text("/replayed/decision"), it.text("/replayed/rule")]
        })
        .collect();
    assert_eq!(changes, [["Job/large", "DENY", "no-a100"]]);

    // No rule read the Namespace's annotations when the decisions were made, so they were not recorded.
    let unrecorded =
        replay_under(rule("annotated", "'a' in namespaceObject.metadata.annotations"))?;
    assert_eq!(
        (unrecorded.items("/changed").len(), unrecorded.items("/notReplayable").len()),
        (0, 2)
    );
    let at_apply = replay_under(rule("of-object", "!has(object.spec)"))?;
    assert_eq!(
        (at_apply.items("/changed").len(), &at_apply["notReplayableRules"]),
        (0, &json!(["house-steer/of-object"]))
    );
    Ok(())
}

#[test]
fn the_check_judges_the_assigned_flavor_and_leaves_out_the_rules_for_apply() -> Result<()> {
    let env = TestEnv::without_webhooks();
    let mut rules = a100_for_large_jobs();
    rules["validations"].as_array_mut().unwrap().extend([
        json!({"name": "at-apply", "expression": "!has(object.spec)"}),
        json!({"name": "annotated", "expression": "!('closed' in namespaceObject.metadata.annotations)"}),
    ]);
    let tenant = Tenant::with_quota(&env.cluster, "house-check", 8, rules)?;
    // Work from the second in which its policy changed would get a grace period.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let small = tenant.submit("small", 1, json!({}))?;
    assert_eq!(
        decision(&tenant.rejected(&small, "failed_validation")?)["rule"],
        "a100-for-large-jobs"
    );
    env.why_says(&small, "gets flavor a100, on which it breaks rule \"a100-for-large-jobs\"")?;
    tenant.running_at_once(&tenant.submit("large", 4, json!({}))?)?;
    env.gpugate.wait_for_metric(r#"gpugate_decisions_total{decision="DENY",code="failed_validation",rule="a100-for-large-jobs"} 1"#)?;
    env.ensure_journal_replays()?;

    let (browser, console) =
        (Browser::start()?, Console::start(binary(), &env.cluster.kubeconfig())?);
    for view in ["job?job=house-check/Job/small", "evidence?ns=house-check"] {
        eventually(view, || {
            browser.open(&format!("{}{view}", console.url))?;
            ensure!(browser.text("main")?.contains("breaks rule \"a100-for-large-jobs\""));
            Ok(())
        })?;
    }

    let audit = env.run(&["audit", "-n=house-check", "-ojson"]).json();
    let totals: Vec<_> =
        audit.items("/summary").iter().map(|it| (it.text("/rule"), &it["workloads"])).collect();
    assert_eq!(totals, [("a100-for-large-jobs", &json!(1)), ("at-apply", &json!(2))]);
    Ok(())
}

fn notebooks() -> Value {
    let selector = json!({"matchLabels": {"role": "notebook"}});
    json!({"match": {"selector": selector}, "runTime": {"default": "4s", "enforce": true, "services": true}})
}

/// Returns a service of this kind that has the notebook's label only on its pods.
fn notebook(tenant: &Tenant<'_>, kind: &str) -> Value {
    let labels =
        json!({"metadata": {"labels": {"role": "notebook"}}, "spec": {"restartPolicy": "Always"}});
    tenant.workload_of(kind, "notebook", &merged(Program::default().template(1), &labels))
}

#[test]
fn a_notebook_ends_and_another_service_runs_on() -> Result<()> {
    let env = TestEnv::with_pods();
    let tenant = Tenant::with_quota(&env.cluster, "house-notebook", 8, notebooks())?;
    let server =
        labelled(notebook(&tenant, "Pod"), json!({"role": "server", samples::QUEUE: "gpu"}));
    let server = tenant.api.create(&merged(server, &json!({"metadata": {"name": "server"}})))?;
    let pod = tenant.api.create(&notebook(&tenant, "Pod"))?;
    assert_eq!([pod.label(TIME_LIMIT), server.label(TIME_LIMIT)], ["4", ""]);
    eventually("only the server to be left", || {
        let pods = tenant.pods()?;
        ensure!(pods.iter().filter(|it| !it.is_deleted()).map(|it| it.name()).eq(["server"]));
        Ok(())
    })?;
    tenant.wait(&server, "running", is_running)?;
    Ok(())
}

#[test]
fn a_deployments_pod_is_stopped_by_the_leader() -> Result<()> {
    let env = TestEnv::with_pods();
    let tenant = Tenant::with_quota(&env.cluster, "house-deployment", 8, notebooks())?;
    let reply = tenant.api.try_create(&notebook(&tenant, "Deployment"))?;
    assert_contains(&reply.warnings.concat(), "gpugate stops each of its pods after 4s");
    eventually("a pod to be stopped", || {
        let events = tenant.api.list(
            "/api/v1/namespaces/house-deployment/events?fieldSelector=reason=RunTimeExceeded",
        )?;
        ensure!(!events.is_empty());
        Ok(())
    })?;
    tenant.api.send("DELETE", &xtask::api::path_of(&reply.ok()?), &Value::Null)?.ok()?;
    env.ensure_journal_replays()
}

mod needs_real_kueue {
    use super::*;

    #[test]
    #[ignore = "needs a real Kueue in KUEUE_BIN; see docs/development.md"]
    fn a_notebook_in_a_stateful_set_ends_and_stays_ended() -> Result<()> {
        let env = TestEnv::with_pods();
        assert!(matches!(env.kueue, xtask::kueue::Kueue::Real(_)), "KUEUE_BIN is not set");
        // The rule also shows that the check sees the pods' labels, which Kueue leaves out of this Workload.
        let rules = merged(notebooks(), &rule("labelled", "workload.labels.role == 'notebook'"));
        let tenant = Tenant::with_quota(&env.cluster, "house-stateful", 8, rules)?;
        let set = tenant.api.create(&notebook(&tenant, "StatefulSet"))?;
        let ended = tenant.wait(&set, "stopped", |it| {
            it.condition("Evicted").text("/reason").contains("MaximumExecutionTime")
        })?;
        assert_eq!(decision(&ended)["decision"], "ALLOW");
        eventually("its next pod to stay gated", || {
            let pods = tenant.pods()?;
            ensure!(
                !pods.is_empty() && pods.iter().all(|it| it.text("/spec/nodeName").is_empty()),
                "{pods:?}"
            );
            Ok(())
        })?;
        env.ensure_journal_replays()?;

        // The manual says to start it again like this.
        tenant.api.delete(&set)?;
        eventually("the StatefulSet to be made anew", || {
            tenant.api.create(&notebook(&tenant, "StatefulSet"))
        })?;
        eventually("a pod to run again", || {
            let pods = tenant.pods()?;
            ensure!(
                pods.iter().any(|it| !it.text("/spec/nodeName").is_empty()),
                "{}\n{}",
                json!(pods),
                json!(tenant.workloads()?)
            );
            Ok(())
        })
    }
}
