//! `doctor` names what keeps jobs from being taken, and is calm about what passes by itself.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::cluster::{NAMESPACE, own_object};
use xtask::https::Server;
use xtask::samples::{self, GPU};
use xtask::{ValueExt, eventually, merged};

use super::{Tenant, TestEnv};
use crate::{CommandOutput, assert_contains, run};

/// Returns the message and the fix of each result with this status.
pub fn results(output: &CommandOutput, status: &str) -> String {
    let report = output.json();
    let wanted = report.items("/checks").iter().filter(|check| check["status"] == status);
    wanted.map(|check| format!("{} {}\n", check.text("/message"), check.text("/fix"))).collect()
}

/// Waits until `doctor` exits with this code and has these words in a result with this status.
fn wait_for(env: &TestEnv, code: i32, status: &str, words: &str) -> Result<String> {
    eventually(words, || {
        let output = env.run(&["doctor", "-ojson"]);
        let found = results(&output, status);
        ensure!(output.code == code && found.contains(words), "{output:?}");
        Ok(found)
    })
}

/// These checks share a test because each needs the whole cluster.
#[test]
fn doctor_exits_0_only_while_jobs_are_taken() -> Result<()> {
    let mut env = TestEnv::start(&json!({"leaseDuration": "6s"}))?;
    env.cluster.register(&env.gpugate)?;
    wait_for(&env, 0, "ok", "decides")?;
    for (namespace, words) in [("kube-system", "is excluded"), ("absent", "not found")] {
        let output = env.run(&["doctor", "-ojson", "-n", namespace]);
        assert_eq!(output.code, 2);
        assert_contains(&results(&output, "unknown"), words);
    }
    with_other_webhooks(&env)?;
    with_kueue_in_another_namespace(&env)?;
    with_a_cpu_flavor(&env)?;
    after_an_emergency(&env)?;
    after_a_reinstall(&mut env)
}

/// A mutating configuration with one webhook for new Jobs.
fn job_webhook(name: &str, webhook: Value) -> Value {
    let rule = json!({"operations": ["CREATE"], "apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"]});
    let common = json!({"rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": name}, "webhooks": [merged(common, &webhook)],
    })
}

fn with_other_webhooks(env: &TestEnv) -> Result<()> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let starting = Server::start(&env.cluster.pki, move |_, body| {
        counted.fetch_add(1, Ordering::Relaxed);
        let review: Value = serde_json::from_slice(body).unwrap();
        let status = json!({"code": 503, "message": "gpugate is starting"});
        let response = json!({"uid": review["request"]["uid"], "allowed": false, "status": status});
        merged(review, &json!({"request": null, "response": response}))
    })?;
    let register = |name: &str| {
        let service = json!({"name": name, "clientConfig": {"service": {"path": "/"}}});
        let url = format!("https://127.0.0.1:{}", starting.port);
        let configuration = job_webhook("other", service);
        let ca = &env.cluster.pki.ca;
        env.cluster.admin.apply(&xtask::cluster::with_webhook_url(configuration, &url, ca)?)
    };
    register("jobs.mutate.gpugate.dev")?;
    wait_for(env, 1, "failed", "gpugate is starting")?;
    // The count of attempts shows that the failure is prompt.
    calls.store(0, Ordering::Relaxed);
    assert_eq!(env.run(&["doctor"]).code, 1);
    assert_eq!(calls.load(Ordering::Relaxed), 6);

    let of_kueue = register("mjob.kb.io")?;
    drop(starting);
    wait_for(env, 1, "failed", "a cause outside gpugate")?;
    env.cluster.admin.delete(&of_kueue).map(drop)
}

fn with_kueue_in_another_namespace(env: &TestEnv) -> Result<()> {
    let api = &env.cluster.admin;
    let settings = json!({"data": {"settings.yaml": "leaseDuration: 6s"}});
    api.create(&merged(own_object("ConfigMap", "gpugate-settings"), &settings))?;
    let service = json!({"namespace": "openshift-kueue-operator", "name": "kueue-webhook-service"});
    let webhook = json!({"name": "mjob.kb.io", "failurePolicy": "Ignore", "clientConfig": {"service": service}});
    let registration = api.create(&job_webhook("a-kueue", webhook))?;
    wait_for(env, 1, "failed", "kueue.namespace to openshift-kueue-operator")?;
    api.delete(&registration).map(drop)
}

/// Follows the advice for a queue that has a flavor without GPUs.
fn with_a_cpu_flavor(env: &TestEnv) -> Result<()> {
    let tenant =
        Tenant::without_queue(&env.cluster, "mixed", json!({"namespaceGPUQuota": {"*": 8}}))?;
    tenant.api.create(&samples::kueue("ResourceFlavor", "cpu", &json!({})))?;
    let mut queue = samples::cluster_queue("mixed", &["cpu", "a100"], 8, &["gpugate"]);
    queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2] =
        json!({"name": GPU, "nominalQuota": "0"});
    tenant.add_queue("gpu", queue)?;
    let warnings = wait_for(env, 0, "warning", "In ClusterQueue mixed the check is on cpu too")?;
    let (_, advice) = warnings.split_once("GPU flavors only: `kubectl").unwrap();
    run_kubectl(env, advice.split('`').next().unwrap())?;
    assert!(!env.run(&["doctor"]).stdout.contains("ClusterQueue mixed"));
    let job =
        super::labelled(tenant.workload("Job", "with-gpus", 1), json!({samples::QUEUE: "gpu"}));
    let workload = tenant.running(&tenant.api.create(&job)?)?;
    assert_eq!(workload.text("/status/admissionChecks/0/state"), "Ready");
    Ok(())
}

/// Runs kubectl with arguments that are written for a shell.
fn run_kubectl(env: &TestEnv, arguments: &str) -> Result<()> {
    let kubectl = env.cluster.kubectl()?;
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#""$0"{arguments}"#)]);
    shell.arg(kubectl.get_program()).envs(kubectl.get_envs().map(|(name, it)| (name, it.unwrap())));
    assert_eq!(run(&mut shell, b"").code, 0);
    Ok(())
}

/// Takes the check off every queue, and puts it back by the commands that this prints.
fn after_an_emergency(env: &TestEnv) -> Result<()> {
    let queue = samples::kueue("ClusterQueue", "mixed", &Value::Null);
    let before = env.cluster.admin.reread(&queue)?;
    let printed = env.run(&["release", "--detach"]).stdout;
    wait_for(env, 1, "failed", "ClusterQueue mixed does not carry the check, so GPU jobs in it")?;
    for arguments in printed.lines().filter_map(|line| line.strip_prefix("  kubectl")) {
        run_kubectl(env, arguments)?;
    }
    assert_eq!(env.cluster.admin.reread(&queue)?["spec"], before["spec"]);
    wait_for(env, 0, "ok", "decides").map(drop)
}

/// With gpugate gone, a job without GPUs starts in that queue. A reinstall then leaves the lease of a replica that is gone, and a check that no leader has seen.
fn after_a_reinstall(env: &mut TestEnv) -> Result<()> {
    env.gpugate.process.kill();
    let tenant = Tenant { cluster: &env.cluster, api: &env.cluster.admin, name: "mixed".into() };
    let container = json!({"name": "main", "image": "x", "resources": {"requests": {"cpu": "1"}}});
    let template = json!({"spec": {"containers": [container]}});
    let job = tenant.workload_of("Job", "cpu-only", &template);
    let job = tenant.api.create(&super::labelled(job, json!({samples::QUEUE: "gpu"})))?;
    tenant.all_admitted(&[job])?;

    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/gpugate");
    let check = samples::kueue("AdmissionCheck", "gpugate", &Value::Null);
    tenant.api.patch_status(&check, &json!({"conditions": []}))?;
    let left_behind = |seconds: u32| {
        let spec =
            json!({"renewTime": "2020-01-01T00:00:00.000000Z", "leaseDurationSeconds": seconds});
        env.cluster.admin.send("PATCH", &lease, &json!({"spec": spec}))?.ok()
    };
    // The new replica cannot take this lease until the test shortens it.
    left_behind(3600)?;
    env.gpugate.restart()?;
    let mut doctor = Command::new(crate::binary());
    doctor.args(["doctor", "-ojson"]).env("KUBECONFIG", env.cluster.kubeconfig());
    let piped = std::process::Stdio::piped;
    let mut doctor = doctor.stdout(piped()).stderr(piped()).spawn()?;
    let mut notice = String::new();
    std::io::BufRead::read_line(
        &mut std::io::BufReader::new(doctor.stderr.as_mut().unwrap()),
        &mut notice,
    )?;
    assert_contains(&notice, "A replica is taking over");
    left_behind(1)?;
    let output = doctor.wait_with_output()?;
    let report = String::from_utf8(output.stdout)?;
    assert!(output.status.success(), "{report}");
    assert_contains(&report, "A replica was taking over.");
    Ok(())
}
