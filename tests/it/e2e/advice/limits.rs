//! Jobs that a cap, a budget, a rule or a time limit keeps from running.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::samples::{self, PRIORITY_CLASS, Program, TIME_LIMIT};
use xtask::{ValueExt, merged};

use super::Scene;
use crate::assert_contains;
use crate::e2e::TestEnv;
use crate::e2e::budgets::hours;
use crate::e2e::workloads::time_limit;

fn cap(gpus: u64) -> Value {
    json!({"namespaceGPUQuota": {"*": gpus}})
}

impl Scene<'_> {
    /// Stops a running job as someone who deactivates its Workload would, changes what applies to it, and
    /// follows the advice that puts it back in its queue.
    fn requeue(&self, job: &Value, change: impl FnOnce() -> Result<()>) -> Result<()> {
        self.tenant.api.patch(&self.tenant.running(job)?, &json!({"spec": {"active": false}}))?;
        self.tenant.wait(job, "without quota", |workload| !workload.is("QuotaReserved"))?;
        change()?;
        self.both_are_told(job, "deactivated")?.run();
        Ok(())
    }

    /// Ends a pod that ignores SIGTERM.
    pub(super) fn kill(&self, pod: &Value) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0});
        self.tenant.api.send("DELETE", &xtask::api::path_of(pod), &options)?.ok().map(drop)
    }
}

#[test]
fn a_full_cap_and_work_ahead() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-cap", 64, cap(2))?;
    let first = scene.start("first", 1, time_limit(4))?;
    let large = scene.submit("large", 2, Value::Null)?;
    let advice =
        scene.user_is_told(&large, "cap_full")?.says("when other work under that cap ends");
    assert_contains(&advice.run(), "job-large");
    assert_eq!(advice.answer.text("/behind/0/name"), "first", "{}", advice.answer);
    assert!(!advice.answer.text("/plannedStart/start").is_empty(), "{}", advice.answer);

    let small = scene.submit("small", 1, time_limit(5))?;
    scene.user_is_told(&small, "work_ahead")?.says(TIME_LIMIT).run();
    scene.delete(&small)?;
    let short = scene.start("short", 1, time_limit(1))?;
    scene.delete(&short)?;
    scene.delete(&first)?;
    scene.starts(&large).map(drop)
}

#[test]
fn lingering_pods_and_services() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-lingering", 64, cap(1))?;
    let stubborn = Program::default().ignoring_sigterm(600).template(1);
    let deleted = scene.submit_program("deleted", &stubborn, Value::Null)?;
    let pod = scene.starts(&deleted)?;
    scene.delete(&deleted)?;
    let next = scene.submit("next", 1, Value::Null)?;
    assert_contains(&scene.user_is_told(&next, "lingering_pods")?.run(), pod.name());
    scene.told(None, &next, "lingering_pods")?.says("when those pods have ended or are deleted");
    scene.kill(&pod)?;
    scene.starts(&next)?;
    scene.delete(&next)?;

    let service =
        scene.tenant.workload_of("Deployment", "service", &Program::default().template(1));
    scene.starts(&scene.tenant.api.create(&service)?)?;
    let last = scene.submit("last", 1, Value::Null)?;
    scene.both_are_told(&last, "services_fill_cap")?.says("is scaled down");
    scene.tenant.api.patch(&service, &json!({"spec": {"replicas": 0}}))?;
    scene.starts(&last).map(drop)
}

#[test]
fn a_spent_budget_and_a_cut_one() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-budget", 64, json!({}))?;
    scene.tenant.set_budget(json!({"gpuHours": 15}))?;
    scene.start("first", 1, time_limit(10))?;
    let held = scene.submit("held", 1, time_limit(10))?;
    assert_contains(&scene.user_is_told(&held, "budget_exhausted")?.run(), "advice-budget");

    scene.tenant.set_budget(json!({"gpuHours": 5}))?;
    let advice = scene.both_are_told(&held, "policy_grace_period")?.says("it is rejected at");
    advice.edit("s/gpuHours: 5/gpuHours: 15/");
    scene.told(None, &held, "budget_exhausted")?.edit("s/gpuHours: 15/gpuHours: 25/");
    scene.starts(&held).map(drop)
}

#[test]
fn a_budget_that_ends_before_the_job_would() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-ended", 64, json!({}))?;
    scene.tenant.set_budget(json!({"gpuHours": 100, "end": "2021-01-01"}))?;
    let job = scene.submit("late", 1, time_limit(1))?;
    scene.both_are_told(&job, "budget_ended")?.edit("s/2021-01-01/2999-01-01/");
    scene.starts(&job).map(drop)
}

#[test]
fn a_job_that_has_run_and_no_longer_may() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-changed", 64, cap(2))?;
    let job = scene.start("job", 2, Value::Null)?;
    scene.requeue(&job, || scene.tenant.set_rules(cap(1)))?;
    scene.both_are_told(&job, "never_fits")?.edit(r"/\*/s/: 1$/: 2/");
    scene.starts(&job)?;

    let rule = json!({"validations": [{"name": "cheap", "expression": "flavor.name != 'a100'"}]});
    scene.requeue(&job, || scene.tenant.set_rules(rule))?;
    scene
        .both_are_told(&job, "house_rule")?
        .says("the house rule \"cheap\"")
        .edit("/expression/s/a100/h100/");
    scene.starts(&job)?;

    scene.requeue(&job, || scene.tenant.set_rules(json!({"allowedFlavors": ["l4"]})))?;
    scene.both_are_told(&job, "broken_rule")?.edit("s/- l4/- a100/");
    scene.starts(&job).map(drop)
}

#[test]
fn preemption_within_a_cap() -> Result<()> {
    let policy = merged(cap(1), &json!({"preemptWithinCaps": true}));
    let scene = Scene::new(TestEnv::with_pods(), "advice-preempted", 64, policy)?;
    scene.tenant.api.apply(&samples::workload_priority_class(
        "advice-urgent",
        1000,
        &Value::Null,
    ))?;
    let stubborn = Program::default().ignoring_sigterm(600).template(1);
    let routine = scene.submit_program("routine", &stubborn, Value::Null)?;
    let pod = scene.starts(&routine)?;
    let urgent = scene.submit(
        "urgent",
        1,
        json!({"metadata": {"labels": {PRIORITY_CLASS: "advice-urgent"}}}),
    )?;
    assert_contains(&scene.user_is_told(&urgent, "awaits_preemption")?.run(), pod.name());
    scene.both_are_told(&routine, "preempted")?.says("when that cap has room");
    scene.kill(&pod)?;
    scene.starts(&urgent)?;
    scene.delete(&urgent)?;
    let pod = scene.starts(&routine)?;
    scene.delete(&routine)?;
    scene.kill(&pod)
}

#[test]
fn the_field_that_set_the_time_limit_is_the_one_to_raise() -> Result<()> {
    let policy = json!({"runTime": {"enforce": true}});
    let scene = Scene::new(TestEnv::with_pods(), "advice-time", 64, policy)?;
    let with_label =
        |seconds: &str| merged(hours(8), &json!({"metadata": {"labels": {TIME_LIMIT: seconds}}}));
    let job = scene.submit("job", 1, with_label("1"))?;
    let advice = scene.user_is_told(&job, "out_of_time")?.says(TIME_LIMIT);
    assert!(!advice.answer.text("/changes").contains("estimated-hours"), "{}", advice.answer);
    advice.run();
    scene.start("job", 1, with_label("3600"))?;

    let stated = scene.submit(
        "stated",
        1,
        json!({"metadata": {"annotations": {"gpugate.dev/estimated-hours": "0.0003"}}}),
    )?;
    scene.user_is_told(&stated, "out_of_time")?.says("gpugate.dev/estimated-hours").run();
    scene.start("stated", 1, hours(1)).map(drop)
}

#[test]
fn a_rollout_and_a_replacement_that_have_no_room() -> Result<()> {
    let scene = Scene::new(TestEnv::with_pods(), "advice-rollout", 64, cap(1))?;
    let service =
        scene.tenant.workload_of("Deployment", "service", &Program::default().template(1));
    let old = scene.starts(&scene.tenant.api.create(&service)?)?;
    scene.tenant.api.patch(
        &service,
        &json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}),
    )?;
    scene.user_is_told(&service, "stuck_rollout")?.run();
    xtask::eventually("the new pod", || {
        anyhow::ensure!(scene.starts(&service)?.name() != old.name());
        Ok(())
    })?;
    scene.delete(&service)?;

    let stubborn = Program::default().ignoring_sigterm(600).template(1);
    let job = scene.submit_program("job", &stubborn, Value::Null)?;
    let pod = scene.starts(&job)?;
    scene.delete(&pod)?;
    scene.both_are_told(&job, "replacement_waits")?.says("when the old one has ended");
    scene.kill(&pod)?;
    let pod = scene.starts(&job)?;
    scene.delete(&job)?;
    scene.kill(&pod)
}
