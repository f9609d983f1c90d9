//! Jobs that Kueue keeps waiting.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::samples::{self, MODEL, PRIORITY_CLASS, QUEUE};
use xtask::{ValueExt, eventually};

use super::Scene;
use crate::assert_contains;
use crate::e2e::TestEnv;

fn groups(flavors: &[&str], gpus: u64) -> Value {
    json!({"resourceGroups": samples::cluster_queue("", flavors, gpus, &[]).at("/spec/resourceGroups")})
}

#[test]
fn quota_in_use_strict_order_and_preemption() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-quota", 2, json!({}))?;
    let preemption = json!({"withinClusterQueue": "LowerPriority"});
    scene
        .tenant
        .change_queue(json!({"queueingStrategy": "StrictFIFO", "preemption": preemption}))?;
    let first = scene.start("first", 1, Value::Null)?;
    let large = scene.submit("large", 2, Value::Null)?;
    let advice = scene.user_is_told(&large, "quota_in_use")?;
    assert_contains(&advice.run(), "job-first");
    assert_eq!(advice.answer.text("/behind/0/name"), "first", "{}", advice.answer);
    let small = scene.submit("small", 1, Value::Null)?;
    assert_contains(
        &scene.told(None, &small, "strict_order")?.says("has been deleted").run(),
        "job-large",
    );
    let behind = &scene.told(None, &small, "strict_order")?.answer["behind"];
    assert_eq!(
        json!([behind[0]["name"], behind[0]["waits"], behind[1]]),
        json!(["large", true, null])
    );
    scene.delete(&first)?;
    scene.starts(&large)?;
    scene.delete(&large)?;
    scene.starts(&small)?;

    scene.tenant.api.apply(&samples::workload_priority_class(
        "advice-first",
        1000,
        &Value::Null,
    ))?;
    let urgent = scene.start(
        "urgent",
        2,
        json!({"metadata": {"labels": {PRIORITY_CLASS: "advice-first"}}}),
    )?;
    scene.both_are_told(&small, "preempted_by_kueue")?.says("when its queue has quota");
    scene.delete(&urgent)?;
    scene.starts(&small).map(drop)
}

#[test]
fn a_queue_that_is_stopped_inactive_or_gone() -> Result<()> {
    let env = TestEnv::with_pods();
    let queue = samples::cluster_queue("advice-inactive", &["a100", "a-typo"], 8, &["gpugate"]);
    let scene = Scene::with_queue(env, json!({}), queue)?;
    let job = scene.submit("typo", 1, Value::Null)?;
    scene.both_are_told(&job, "queue_inactive")?.edit("s/name: a-typo/name: l4/");
    scene.starts(&job)?;

    let stop = json!({"spec": {"stopPolicy": "Hold"}});
    let queue = samples::cluster_queue("advice-stopped", &["a100"], 8, &["gpugate"]);
    let scene = Scene::with_queue(env, json!({}), xtask::merged(queue, &stop))?;
    let job = scene.submit("cluster", 1, Value::Null)?;
    scene
        .both_are_told(&job, "queue_stopped")?
        .says("ClusterQueue \"advice-stopped\" is stopped")
        .run();
    scene.starts(&job)?;

    let tenant = &scene.tenant;
    let local = samples::local_queue(&tenant.name, "gpu", &tenant.name);
    tenant.api.patch(&local, &stop)?;
    let job = scene.submit("local", 1, Value::Null)?;
    scene.both_are_told(&job, "queue_stopped")?.says("LocalQueue \"gpu\" is stopped").run();
    scene.starts(&job)?;

    let gone = tenant.api.create(&xtask::merged(
        local,
        &json!({"metadata": {"name": "gone"}, "spec": {"stopPolicy": "Hold"}}),
    ))?;
    let job = scene.submit("orphan", 1, json!({"metadata": {"labels": {QUEUE: "gone"}}}))?;
    tenant.wait(&job, "known", |_| true)?;
    scene.delete(&gone)?;
    assert_contains(
        &scene.user_is_told(&job, "queue_missing")?.says("submit the job again").run(),
        "gpu",
    );
    scene.delete(&job)?;
    scene.start("orphan", 1, Value::Null).map(drop)
}

#[test]
fn a_queue_that_is_too_small_or_lacks_the_flavor() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-small", 2, json!({}))?;
    let large = scene.submit("large", 3, Value::Null)?;
    let advice = scene.user_is_told(&large, "queue_too_small")?.says("with fewer GPUs");
    assert_contains(&advice.run(), "a100");
    scene.delete(&large)?;
    scene.delete(&scene.start("smaller", 2, Value::Null)?)?;

    scene.tenant.change_queue(groups(&["a100", "l4"], 0))?;
    let for_l4 = json!({"spec": {"template": {"spec": {"nodeSelector": {MODEL: "NVIDIA-L4"}}}}});
    let job = eventually("gpugate to see the flavor", || scene.submit("picky", 1, for_l4.clone()))?;
    scene.tenant.change_queue(groups(&["a100"], 2))?;
    assert_contains(&scene.user_is_told(&job, "no_flavor")?.says("one that it has").run(), "a100");
    scene.delete(&job)?;
    scene.start("picky", 1, Value::Null).map(drop)
}

#[test]
fn another_admission_check() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-check", 8, json!({}))?;
    let (tenant, api) = (&scene.tenant, scene.tenant.api);
    let check = api.apply(&samples::kueue(
        "AdmissionCheck",
        "approval",
        &json!({"controllerName": "example.com/approval"}),
    ))?;
    let now = format!("{:.0}", jiff::Timestamp::now());
    let active = json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": now});
    api.patch_status(&check, &json!({"conditions": [active]}))?;
    tenant.change_queue(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "gpugate"}, {"name": "approval"}]}}))?;
    let answer = |job: &Value, state: &str| {
        eventually("the check's answer", || {
            let mut workload = tenant.wait(job, "known", |_| true)?;
            let mut checks =
                workload["status"]["admissionChecks"].as_array_mut().unwrap().iter_mut();
            checks.find(|check| check["name"] == "approval").unwrap()["state"] = state.into();
            api.send("PUT", &format!("{}/status", xtask::api::path_of(&workload)), &workload)?.ok()
        })
    };
    let refused = scene.submit("refused", 1, Value::Null)?;
    assert_contains(&scene.user_is_told(&refused, "other_check")?.run(), "approval");
    answer(&refused, "Rejected")?;
    scene.user_is_told(&refused, "rejected_by_other_check")?.run();

    let approved = scene.submit("approved", 1, Value::Null)?;
    scene.both_are_told(&approved, "other_check")?.says("When that check answers");
    answer(&approved, "Ready")?;
    scene.starts(&approved).map(drop)
}
