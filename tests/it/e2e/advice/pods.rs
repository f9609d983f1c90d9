//! Jobs that have been admitted, and whose pods are missing, waiting or failing.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::samples::{self, GPU, Program};
use xtask::{ValueExt, eventually, kubelet, merged};

use super::Scene;
use crate::assert_contains;
use crate::e2e::TestEnv;

fn in_pod(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

#[test]
fn pods_that_are_not_made_or_not_placed() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-placement", 8, json!({}))?;
    let api = scene.tenant.api;
    let security = |level: &str| {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        api.patch(
            &samples::namespace(&scene.tenant.name, &Value::Null),
            &json!({"metadata": {"labels": labels}}),
        )
    };
    security("restricted")?;
    let job = scene.submit("insecure", 1, Value::Null)?;
    let advice = scene.user_is_told(&job, "no_pods")?;
    eventually("the controller's Event", || {
        anyhow::ensure!(advice.run().contains("violates PodSecurity"));
        Ok(())
    })?;
    security("privileged")?;
    scene.starts(&job)?;

    let job = scene.submit(
        "gated",
        1,
        in_pod(json!({"schedulingGates": [{"name": "example.com/data"}]})),
    )?;
    assert_contains(&scene.user_is_told(&job, "scheduling")?.run(), "gated-");
    let pod = scene.tenant.pods()?.into_iter().find(|pod| pod.name().starts_with("gated")).unwrap();
    api.patch(&pod, &json!({"spec": {"schedulingGates": null}}))?;
    scene.starts(&job)?;

    let job = scene.submit("picky", 1, in_pod(json!({"nodeSelector": {"advice": "wanted"}})))?;
    scene.both_are_told(&job, "unschedulable")?.says("a node that fits");
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": xtask::node::NAME}});
    api.patch(&node, &json!({"metadata": {"labels": {"advice": "wanted"}}}))?;
    scene.starts(&job).map(drop)
}

#[test]
fn a_suspended_job_whose_pods_would_be_given_gpus() -> Result<()> {
    let scene =
        Scene::new(TestEnv::with_pods(), "advice-refused", 8, json!({"maxGPUsPerWorkload": 1}))?;
    let job = scene.submit("no-gpus", 0, json!({"spec": {"suspend": true}}))?;
    let limits = json!({"limits": [{"type": "Container", "default": {GPU: "2"}}]});
    let metadata = json!({"name": "gpus", "namespace": scene.tenant.name});
    let range = scene.tenant.api.create(
        &json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": limits}),
    )?;
    let advice = scene.user_is_told(&job, "suspended")?;
    advice.run();
    assert_contains(
        &scene.user_is_told(&job, "pods_refused")?.says("whatever changes its pods").run(),
        "denied the request",
    );
    scene.delete(&range)?;
    scene.starts(&job).map(drop)
}

#[test]
fn an_application_that_fails_finishes_or_runs() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-application", 8, json!({}))?;
    let broken = Program::lasting(0).exiting_with(1).template(1);
    let failing =
        scene.submit_program("failing", &broken, in_pod(json!({"restartPolicy": "OnFailure"})))?;
    let failed = scene.submit_program("failed", &broken, json!({"spec": {"backoffLimit": 0}}))?;
    let finished =
        scene.submit_program("finished", &Program::lasting(0).template(1), Value::Null)?;
    scene.user_is_told(&failing, "failing")?.says("the application or its image is fixed").run();
    scene.user_is_told(&failed, "failed")?.says("submit it again").run();
    scene.user_is_told(&finished, "finished")?.says("submit it again").run();
    for job in [failing, failed, finished] {
        scene.delete(&job)?;
        let again = scene.start(job.name(), 1, Value::Null)?;
        scene.user_is_told(&again, "running")?.run();
    }
    Ok(())
}

#[test]
fn a_reader_who_may_see_too_little() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-unknown", 8, json!({}))?;
    let job = scene.start("job", 1, Value::Null)?;
    let may_list = |resources: &[&str]| {
        let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]});
        scene.env.cluster.grant("advice-guest", &json!([rule]))
    };
    may_list(&["jobs", "workloads"])?;
    let advice = scene.told(Some("advice-guest"), &job, "unknown")?.says("the right to list pods");
    assert_eq!((advice.answer.text("/layer"), advice.run().trim()), ("unknown", "no"));
    may_list(&["pods", "jobs", "workloads"])?;
    scene.told(Some("advice-guest"), &job, "running")?.run();
    Ok(())
}

/// A simulated pod starts too quickly to be asked about, so this test writes the pods' states itself.
#[test]
fn a_live_pod_decides_and_not_the_failed_one_before_it() -> Result<()> {
    let env = TestEnv::shared();
    let tenant = crate::e2e::Tenant::with_quota(&env.cluster, "advice-replaced", 8, json!({}))?;
    let scene = Scene { env, user: tenant.user()?, tenant };
    let (api, job) = (scene.tenant.api, scene.tenant.submit("job", 1, Value::Null)?);
    scene.tenant.running(&job)?;
    let on_node = kubelet::PodState::Running { node: "node" };
    let container = |state: Value| json!({"containerStatuses": [{"name": "main", "state": state}]});
    let ended = container(json!({"terminated": {"exitCode": 1, "reason": "Error"}}));
    api.patch_status(
        &kubelet::pod(api, &job, &on_node)?,
        &merged(ended, &json!({"phase": "Failed"})),
    )?;
    scene.user_is_told(&job, "failing")?;

    let unplaced =
        kubelet::pod(api, &job, &kubelet::PodState::Unschedulable { message: "0/1 nodes" })?;
    assert_eq!(scene.user_is_told(&job, "unschedulable")?.answer["layer"], "placement");
    scene.delete(&unplaced)?;

    let pod = kubelet::pod(api, &job, &on_node)?;
    let pulling = container(json!({"waiting": {"reason": "ContainerCreating"}}));
    api.patch_status(&pod, &merged(pulling, &json!({"phase": "Pending"})))?;
    assert_contains(&scene.user_is_told(&job, "starting")?.run(), "ContainerCreating");
    api.patch_status(
        &pod,
        &merged(container(json!({"running": {}})), &json!({"phase": "Running"})),
    )?;
    scene.starts(&job)?;
    assert_eq!(scene.user_is_told(&job, "running")?.answer["layer"], "none");
    Ok(())
}
