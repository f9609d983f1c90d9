//! `gpugate why`, for a job stuck in each layer.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::https::Server;
use xtask::kubelet::{self, PodState};
use xtask::{ValueExt, eventually, merged, samples};

use super::{Tenant, TestEnv};
use crate::{assert_contains, gpugate};

pub const MARKUP: &str =
    "<img src=x onerror=\"document.title='owned'\"><script>document.title='owned'</script>";

/// Creates a tenant with one job in each state. Also returns the kubeconfig of a user who can read
/// only that namespace.
pub fn jobs_in_every_state<'a>(env: &'a TestEnv, name: &str) -> Result<(Tenant<'a>, PathBuf)> {
    let tenant = Tenant::without_queue(
        &env.cluster,
        name,
        json!({"queue": {"default": "gpu"}, "teamGPUQuota": {name: 4, "other": 9}}),
    )?;
    tenant.add_queue("gpu", samples::cluster_queue(name, &["l4"], 6, &["gpugate"]))?;
    tenant.set_budget(json!({"gpuHours": 100}))?;
    let states = [
        ("runs", PodState::Running { node: "node" }),
        ("unplaced", PodState::Unschedulable { message: MARKUP }),
        ("crashes", PodState::Crashing { node: "node", message: "\u{1b}[2Jout of memory" }),
    ];
    for (name, state) in states {
        let job = tenant.submit(name, 1, Value::Null)?;
        tenant.running(&job)?;
        kubelet::pod(tenant.api, &job, &state)?;
    }
    tenant.held(&tenant.submit("held", 2, Value::Null)?, "over_team_quota")?;
    let queued = tenant.api.create(&merged(
        tenant.workload("RayJob", "queued", 5),
        &json!({"metadata": {"labels": {"team": "other"}}}),
    ))?;
    tenant.wait(&queued, "short of quota", |w| {
        w.condition("QuotaReserved").text("/message").contains("insufficient")
    })?;

    let rbac = |kind: &str, rest: Value| {
        merged(
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "tenant", "namespace": name}}),
            &rest,
        )
    };
    let rule = json!({"apiGroups": ["*"], "resources": ["jobs", "rayjobs", "pods", "pods/log", "events", "workloads", "localqueues", "gpuallowances"], "verbs": ["get", "list"]});
    tenant.api.create(&rbac("Role", json!({"rules": [rule]})))?;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "tenant"});
    tenant.api.create(&rbac(
        "RoleBinding",
        json!({"roleRef": role, "subjects": [{"kind": "User", "name": name}]}),
    ))?;
    let own = tenant.api.as_user(name);
    eventually("the tenant's permissions", || own.get(&format!("/api/v1/namespaces/{name}/pods")))?;
    let kubeconfig =
        env.cluster.scratch.write(&format!("{name}.kubeconfig"), own.kubeconfig(name))?;
    Ok((tenant, kubeconfig))
}

#[test]
fn each_layer_looks_different_to_an_administrator_and_a_tenant() -> Result<()> {
    let env = TestEnv::shared();
    let (tenant, kubeconfig) = jobs_in_every_state(env, "asker")?;
    let cases = [
        (
            "job/held",
            "policy",
            "held",
            "used 3, asked 2, limit 4",
            "kubectl get workloads -L gpugate.dev/held -n asker",
        ),
        ("rayjob/queued", "quota", "queued", "insufficient", "kubectl get workloads -n asker"),
        (
            "jobs/unplaced",
            "placement",
            "unschedulable",
            "PodScheduled=False: Unschedulable, since 20",
            "kubectl describe pod unplaced-",
        ),
        (
            "Job/crashes",
            "application",
            "failing",
            r"exit code 137 (OOMKilled) \u{1b}[2J",
            "kubectl logs crashes-",
        ),
        ("job.batch/runs", "none", "running", "It is running.", "kubectl logs runs-"),
    ];
    for (job, layer, state, words, next) in cases {
        for kubeconfig in [&env.cluster.kubeconfig(), &kubeconfig] {
            let why = |format| {
                gpugate(
                    &[
                        "why",
                        job,
                        "-nasker",
                        "-o",
                        format,
                        "--kubeconfig",
                        kubeconfig.to_str().unwrap(),
                    ],
                    "",
                )
            };
            let (text, answer) = (why("text"), why("json").json());
            assert_eq!(
                (answer.text("/layer"), answer.text("/state"), text.code),
                (layer, state, i32::from(layer != "none")),
                "{text:?}"
            );
            assert_contains(&text.stdout, words);
            assert!(answer.text("/next").starts_with(next), "{answer}");
        }
    }

    eventually("every part beside the queue's quota", || {
        let answer = env.run(&["why", "rayjob", "queued", "-nasker", "-ojson"]).json();
        let rows = answer
            .items("/requests")
            .iter()
            .map(|row| ["/part", "/asked", "/used", "/limit"].map(|key| row.text(key)).join(","));
        ensure!(
            rows.collect::<Vec<_>>() == ["head × 1,0,,", "main × 1,5,3,6", "submitter × 1,0,,"],
            "{answer}"
        );
        Ok(())
    })?;
    let own = gpugate(&["why", "job/held", "--kubeconfig", kubeconfig.to_str().unwrap()], "");
    assert_contains(&own.stdout, "Not allowed   to see ClusterQueue asker");

    // A user who may not read Workloads still learns of a hold, from the job's Events.
    env.cluster.grant(
        "asker-jobs",
        &json!([{"apiGroups": ["*"], "resources": ["jobs", "events"], "verbs": ["get", "list"]}]),
    )?;
    assert_eq!(
        env.run_as("asker-jobs", &["why", "job/held", "-nasker", "-ojson"]).json()["state"],
        "held"
    );
    let forbidden = env.run_as("stranger", &["why", "job/held", "-nasker"]);
    assert_eq!(forbidden.code, 2);
    assert_contains(&forbidden.stdout, "You are not allowed to see enough");

    let absent = env.run(&["why", "job/nothing", "-nasker"]);
    assert_eq!(absent.code, 2);
    assert_contains(&absent.stderr, "has no Job named \"nothing\"");
    let nowhere = tenant
        .api
        .kubeconfig("asker")
        .replace(&tenant.api.url, &format!("https://127.0.0.1:{}", xtask::process::free_port()?));
    let nowhere = env.cluster.scratch.write("nowhere.kubeconfig", nowhere)?;
    assert_contains(
        &gpugate(&["why", "job/held", "--kubeconfig", nowhere.to_str().unwrap()], "").stderr,
        "cannot reach the API server",
    );
    Ok(())
}

#[test]
fn a_deployment_is_followed_through_its_pods_to_their_workloads() -> Result<()> {
    let env = TestEnv::with_all_kinds();
    let tenant =
        Tenant::with_quota(&env.cluster, "serving", 8, json!({"namespaceGPUQuota": {"*": 1}}))?;
    tenant.api.create(&merged(
        tenant.workload("Deployment", "vllm", 1),
        &json!({"spec": {"replicas": 2}}),
    ))?;
    eventually("one of its two pods to be held", || {
        let answer = env.run(&["why", "deploy/vllm", "-nserving", "-ojson"]).json();
        let notes: Vec<&str> = answer
            .items("/path")
            .iter()
            .filter(|link| link["kind"] == "Workload")
            .map(|link| link.text("/note"))
            .collect();
        ensure!(answer["state"] == "held" && notes == ["Held by policy", "Scheduling"], "{answer}");
        Ok(())
    })
}

/// Kueue's visibility API is a mock behind the real aggregator.
#[test]
fn the_place_in_the_queue_is_shown_while_the_visibility_api_answers() -> Result<()> {
    const GROUP: &str = "visibility.kueue.x-k8s.io";
    let env = TestEnv::start(&Value::Null)?;
    let tenant = Tenant::with_quota(&env.cluster, "line", 0, json!({}))?;
    let workload = tenant.wait(&tenant.submit("third", 1, Value::Null)?, "made", |_| true)?;
    let why = || env.run(&["why", "job/third", "-nline"]).stdout;
    let wait_for_words = |words: &str| {
        eventually(words, || {
            let answer = why();
            ensure!(answer.contains(words), "{answer}");
            Ok(answer)
        })
    };
    let without_api = wait_for_words("Waiting for quota")?;
    assert!(!without_api.contains("Place") && !without_api.contains("Unreachable"));

    let pending = json!({"items": [{"metadata": {"name": workload.name()}, "positionInLocalQueue": 2, "positionInClusterQueue": 6}]});
    let mock = Server::start(&env.cluster.pki, move |request, _| {
        if request.contains("/namespaces/line/localqueues/gpu/pendingworkloads") {
            pending.clone()
        } else {
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{GROUP}/v1beta2"), "resources": []})
        }
    })?;
    let service = json!({"name": "visibility", "namespace": "default"});
    tenant.api.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": {"type": "ExternalName", "externalName": "localhost"}}))?;
    let spec = json!({
        "group": GROUP, "version": "v1beta2", "groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": true,
        "service": merged(service, &json!({"port": mock.port})),
    });
    tenant.api.create(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1beta2.{GROUP}")}, "spec": spec}))?;

    assert_contains(&wait_for_words("3 in its LocalQueue, 7 in the ClusterQueue")?, "Place");
    drop(mock);
    assert_contains(&wait_for_words("Unreachable   Kueue's visibility API")?, "Waiting for quota");
    Ok(())
}
