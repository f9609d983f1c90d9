//! The GPUs that pods hold, as the leader meters them and as each command shows them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use xtask::cluster::{Cluster, SERVICE_ACCOUNT};
use xtask::samples::{self, Program};
use xtask::simulator::Simulator;
use xtask::upgrade::stored;
use xtask::{ValueExt, eventually, kubelet, merged, read_yaml, repo};

use super::{Tenant, TestEnv, assert_refused};
use crate::{assert_contains, binary};

/// Returns the GPU-seconds of the namespace's use from this source.
fn gpu_seconds(env: &TestEnv, namespace: &str, source: &str) -> f64 {
    let usage =
        env.run(&["usage", "-n", namespace, "--by=source", "--from=2020-01", "-o=json"]).json();
    let row = usage.items("/rows").iter().find(|row| row["source"] == source);
    row.map_or(0.0, |row| (row.text("/gpuHours").parse::<f64>().unwrap() * 3600.0).round())
}

fn bound_pod(namespace: &str, name: &str, gpus: u64) -> Value {
    let metadata = json!({"name": name, "namespace": namespace});
    let pod = samples::workload("Pod", &metadata, &samples::template(samples::IMAGE, gpus));
    merged(pod, &json!({"spec": {"nodeName": "gpu-1"}}))
}

#[test]
fn unqueued_pods_are_metered_once_the_rights_are_there_and_through_an_outage() -> Result<()> {
    let cluster = Cluster::start()?;
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "gpugate"}});
    let rules = cluster.admin.reread(&role)?["rules"].take();
    let mut old_rules = rules.items("").to_vec();
    old_rules.retain(|rule| rule["resources"] != json!(["nodes"]));
    cluster.admin.patch(&role, &json!({"rules": old_rules}))?;
    let settings = json!({"leaseDuration": "4s"});
    let mut env = TestEnv::on(cluster, |cluster| cluster.start_gpugate(binary(), &settings))?;
    let api = &env.cluster.admin.clone();

    // Without a right, work is still decided, and the release could still open the journal.
    let tenant =
        Tenant::with_quota(&env.cluster, "old", 8, json!({"namespaceGPUQuota": {"*": 2}}))?;
    let flavors = read_yaml(&repo("examples/cluster.yaml"))?;
    let a100 = flavors.iter().find(|object| object.name() == "a100").context("no a100")?;
    kubelet::node(api, "gpu-1", a100["spec"]["nodeLabels"][samples::MODEL].text(""), 8)?;
    api.create(&bound_pod("old", "before", 2))?;
    api.create(&bound_pod("kube-system", "excluded", 1))?;
    tenant.running(&tenant.submit("queued", 1, Value::Null)?)?;
    assert_eq!(stored::head(api)?["format"], 1);
    assert_contains(&env.run(&["doctor"]).stdout, "Pods are not metered");
    assert_contains(&env.run(&["usage"]).stdout, "Pods have not been metered yet");

    api.patch(&role, &json!({"rules": rules}))?;
    env.gpugate.wait_for_metric(r#"gpugate_gpus_in_use{source="unqueued"} 2.0"#)?;
    assert_eq!(stored::head(api)?["format"], 2);
    let by = "--by=workload,source,flavor";
    let usage = env.run(&["usage", by, "--from=2020-01", "-o=json"]).json();
    let rows = usage
        .items("/rows")
        .iter()
        .map(|row| ["workload", "source", "flavor"].map(|key| row[key].text("")));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [["old/Job/queued", "queued", "a100"], ["old/Pod/before", "unqueued", "a100"]]
    );
    let before_metering = json!({"from": "2020-01-01T00:00:00Z", "to": usage["podsMeteredSince"], "reason": "beforeMetering"});
    assert_eq!(usage["unseen"], json!([before_metering]));
    let focus = env.run(&["usage", "--from=2020-01", "-o=focus"]);
    assert_contains(&focus.stdout, ",unqueued,");
    assert_contains(&focus.stderr, "Not seen from 2020-01-01T00:00:00Z");
    let audit = env.run(&["audit", "-o=json"]).json();
    let held = &audit["heldByPods"][0];
    assert_eq!(
        (held.text("/name"), &held["gpus"], &held["fillsLimits"]),
        ("before", &json!(2), &json!(false))
    );
    assert_contains(
        &env.run(&["doctor"]).stdout,
        "namespace \"old\" would use 3 GPUs instead of 1, of 2",
    );
    tenant.running(&tenant.submit("not-held", 1, Value::Null)?)?;

    // A pod that comes and goes while there is no leader is charged by its own times.
    api.apply(&samples::namespace("outage", &json!({})))?;
    eventually("the leader's progress", || {
        let lease =
            api.get("/apis/coordination.k8s.io/v1/namespaces/gpugate-system/leases/gpugate")?;
        ensure!(!lease.annotation("gpugate.dev/pods-metered").is_empty());
        Ok(())
    })?;
    env.gpugate.process.signal("KILL")?;
    let pod = api.create(&bound_pod("outage", "unseen", 3))?;
    std::thread::sleep(Duration::from_secs(2));
    let created: Timestamp = pod.text("/metadata/creationTimestamp").parse()?;
    let container = json!({"name": "main", "state": {"terminated": {"exitCode": 0, "finishedAt": created + Duration::from_secs(2)}}});
    api.patch_status(&pod, &json!({"phase": "Succeeded", "containerStatuses": [container]}))?;
    api.delete(&pod)?;
    env.gpugate.restart()?;
    eventually("the charge", || {
        let charged = gpu_seconds(&env, "outage", "unqueued");
        ensure!(charged == 6.0, "{charged} GPU-seconds");
        Ok(())
    })?;
    let usage = env.run(&["usage", "--from=2020-01", "-o=json"]).json();
    assert_eq!(usage["unseen"], json!([before_metering]));
    assert_eq!(env.run(&["evidence", "verify"]).code, 0);

    // Pods that hold their GPUs and do not change cause no write but the Lease's.
    let writes = || {
        let all = env.cluster.writes_by(SERVICE_ACCOUNT)?.into_iter();
        anyhow::Ok(all.filter(|write| write.text("/objectRef/resource") != "leases").count())
    };
    let before = writes()?;
    std::thread::sleep(Duration::from_secs(6));
    assert_eq!(writes()?, before);
    Ok(())
}

#[test]
fn a_replacement_pod_waits_while_the_leader_is_frozen() -> Result<()> {
    let settings = json!({"leaseDuration": "5m"});
    let mut env = TestEnv::start(&settings)?;
    env.gpugate.wait_until_deciding()?;
    let follower = env.cluster.start_gpugate(binary(), &settings)?;
    env.cluster.register(&follower)?;
    let _simulator = Simulator::start(&env.cluster)?;
    let tenant =
        Tenant::with_quota(&env.cluster, "frozen", 64, json!({"namespaceGPUQuota": {"*": 8}}))?;
    let template = Program::default().ignoring_sigterm(600).template(4);
    tenant.api.create(&tenant.workload_of("Job", "first", &template))?;
    let pod = tenant.running_pod()?;

    env.gpugate.process.signal("STOP")?;
    tenant.api.delete(&pod)?;
    let refusal =
        tenant.wait_for_refused_pod("undecidable: gpugate's leader has not yet counted the pod");
    let why = env.run(&["why", "job/first", "-n=frozen", "-o=json"]);
    env.gpugate.process.signal("CONT")?;
    refusal?;
    assert_contains(why.json().text("/summary"), "leader has not counted that yet");
    eventually("the replacement, for which the cap has room", || {
        ensure!(tenant.pods()?.len() == 2);
        Ok(())
    })
}

#[test]
fn a_terminating_pod_is_neither_replaced_past_the_cap_nor_hidden_and_why_names_it() -> Result<()> {
    let env = TestEnv::with_pods();
    let tenant =
        Tenant::with_quota(&env.cluster, "grace", 64, json!({"namespaceGPUQuota": {"*": 8}}))?;
    let alice = tenant.editor("alice-grace")?;
    let template = Program::default().ignoring_sigterm(600).template(8);
    let job = alice.create(&tenant.workload_of("Job", "first", &template))?;
    let pod = tenant.running_pod()?;

    alice.delete(&pod)?;
    tenant.wait_for_refused_pod(
        "over_namespace_quota: spec asks for 8 GPUs, but the pod that it replaces",
    )?;
    assert_eq!(tenant.pods()?.len(), 1);
    let why = env.run_as("alice-grace", &["why", "job/first", "-n=grace", "-o=json"]).json();
    assert_eq!(why["state"], "held");
    assert_contains(why.text("/summary"), "no room for a new pod");
    let (path, force) =
        (format!("/api/v1/namespaces/grace/pods/{}", pod.name()), json!({"gracePeriodSeconds": 0}));
    assert_refused(&alice.send("DELETE", &path, &force)?, "shortened_grace_period");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()}, "deleteOptions": force});
    assert_refused(
        &alice.send("POST", &format!("{path}/eviction"), &eviction)?,
        "shortened_grace_period",
    );
    let rights = [("nodes", "update"), ("pods/eviction", "create")].map(
        |(resource, verb)| json!({"apiGroups": [""], "resources": [resource], "verbs": [verb]}),
    );
    env.cluster.grant("autoscaler", &json!(rights))?;
    let dry_run = format!("{path}/eviction?dryRun=All");
    tenant.api.as_user("autoscaler").send("POST", &dry_run, &eviction)?.ok()?;

    alice.delete(&job)?;
    let second =
        alice.create(&tenant.workload_of("Job", "second", &Program::default().template(8)))?;
    tenant.held(&second, "over_namespace_quota")?;
    let why = ["why", "job/second", "-n=grace", "-o=json"];
    eventually("why to name the job", || {
        let held = env.run(&why).json()["heldByPods"][0].clone();
        ensure!(held["name"] == "first" && held["source"] == "lingering", "{held}");
        Ok(())
    })?;
    assert_eq!(env.run(&why).json()["next"], format!("kubectl get pods {} -n grace", pod.name()));
    let of_pod = env.run(&["why", &format!("pod/{}", pod.name()), "-n=grace", "-o=json"]).json();
    assert_contains(of_pod.text("/summary"), "runs on although its job has ended");
    // A tenant may not read the journal, and is shown the pod.
    assert_eq!(env.run_as("alice-grace", &why).json()["heldByPods"][0]["name"], pod.name());
    assert!(gpu_seconds(env, "grace", "lingering") > 0.0);

    tenant.api.send("DELETE", &path, &force)?.ok()?;
    tenant.running(&second).map(drop)
}
