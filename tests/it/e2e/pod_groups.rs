//! Pod groups, whose members reach the webhook one at a time, and only if they have a GPU.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use xtask::samples::{POD_GROUP, QUEUE, TIME_LIMIT};
use xtask::{ValueExt, eventually, merged, samples};

use super::workloads::is_running;
use super::{Tenant, TestEnv, assert_refused};
use crate::{assert_contains, gpugate};

/// Returns one of the two members of `group`.
fn member(tenant: &Tenant<'_>, group: &str, name: &str, gpus: u64) -> Value {
    let labels = json!({POD_GROUP: group, QUEUE: "gpu"});
    let annotations = json!({"kueue.x-k8s.io/pod-group-total-count": "2"});
    let pod = tenant.workload("Pod", name, gpus);
    merged(pod, &json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

fn wait_for_group(
    tenant: &Tenant<'_>,
    group: &str,
    is_wanted: fn(&Value) -> bool,
) -> Result<Value> {
    let namespace = json!({"metadata": {"namespace": tenant.name}});
    let workload = merged(samples::kueue("Workload", group, &Value::Null), &namespace);
    eventually("the group's Workload", || {
        let workload = tenant.api.reread(&workload)?;
        ensure!(is_wanted(&workload), "{workload}");
        Ok(workload)
    })
}

fn second_of(workload: &Value, condition: &str) -> Result<i64> {
    let time: Timestamp = workload.condition(condition).text("/lastTransitionTime").parse()?;
    Ok(time.as_second())
}

#[test]
fn a_group_runs_whole_until_the_longest_run_time_that_a_member_states() -> Result<()> {
    let rules = json!({"runTime": {"default": "2s", "enforce": true}});
    let tenant = Tenant::with_quota(&TestEnv::shared().cluster, "pod-group", 8, rules)?;
    let driver = merged(
        member(&tenant, "train", "driver", 0),
        &json!({"spec": {"activeDeadlineSeconds": 15}}),
    );
    let driver = tenant.api.create(&driver)?;
    let worker = tenant.api.create(&member(&tenant, "train", "worker", 1))?;
    assert_eq!([driver.label(TIME_LIMIT), worker.label(TIME_LIMIT)], ["", ""]);

    let running = wait_for_group(&tenant, "train", is_running)?;
    let stopped = wait_for_group(&tenant, "train", |workload| workload.is("Evicted"))?;
    assert_eq!(stopped["metadata"]["uid"], running["metadata"]["uid"]);
    assert_eq!(stopped["spec"]["active"], false);
    assert!(stopped.label("gpugate.dev/held").is_empty(), "a held group would start again");
    assert!(second_of(&stopped, "Evicted")? - second_of(&running, "Admitted")? >= 15);

    let events = tenant
        .api
        .list("/api/v1/namespaces/pod-group/events?fieldSelector=reason=RunTimeExceeded")?;
    assert_eq!(events.len(), 1);
    assert_contains(events[0].text("/message"), "their run time of 15s");

    let kubeconfig = TestEnv::shared().cluster.kubeconfig();
    let arguments = [
        "why",
        "pod/worker",
        "-npod-group",
        "-ojson",
        "--kubeconfig",
        kubeconfig.to_str().unwrap(),
    ];
    let why = gpugate(&arguments, "").json();
    assert_eq!(
        [why.text("/state"), why.text("/next")],
        ["timed-out", "kubectl delete workload/train -n pod-group"]
    );
    tenant.api.delete(&stopped)?;
    eventually("the group's pods to go", || {
        let pods = tenant.api.list("/api/v1/namespaces/pod-group/pods")?;
        ensure!(pods.is_empty(), "{} are left", pods.len());
        Ok(())
    })?;
    Ok(())
}

#[test]
fn a_gpu_member_without_a_queue_is_refused() -> Result<()> {
    let tenant = Tenant::with_quota(&TestEnv::shared().cluster, "pod-group-queue", 8, json!({}))?;
    let unqueued = json!({"metadata": {"labels": {QUEUE: null}}});
    let reply = tenant.dry_run(&merged(member(&tenant, "train", "worker", 1), &unqueued))?;
    assert_refused(&reply, "missing_queue");
    assert_contains(
        reply.body.text("/message"),
        "Set kueue.x-k8s.io/queue-name to gpu on every pod of the group.",
    );
    Ok(())
}
