//! Jobs that wait because gpugate or Kueue is down, or because the configuration is broken. Every tenant
//! would see these, so each test has a cluster of its own.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::kueue::Kueue;
use xtask::samples::{self, Program, QUEUE};
use xtask::simulator::Simulator;
use xtask::{ValueExt, merged};

use super::Scene;
use crate::assert_contains;
use crate::e2e::{TestEnv, owned_by};

fn queued() -> Value {
    json!({"metadata": {"labels": {QUEUE: "gpu"}}})
}

/// Returns a scene for a tenant that exists already.
fn again<'a>(env: &'a TestEnv, name: &str) -> Result<std::mem::ManuallyDrop<Scene<'a>>> {
    let tenant = crate::e2e::Tenant::with_only_a_namespace(&env.cluster, name)?;
    Ok(std::mem::ManuallyDrop::new(Scene { env, user: tenant.user()?, tenant }))
}

/// No webhook is registered, so that a mistake can be stored.
#[test]
fn a_mistake_in_a_job_a_policy_or_a_price() -> Result<()> {
    let env = TestEnv::start(&Value::Null)?;
    let _simulator = Simulator::start(&env.cluster)?;
    let scene = Scene::new(&env, "mistakes", 8, json!({"maxGPUsPerWorkload": 1}))?;
    let large = scene.submit("job", 2, queued())?;
    scene.user_is_told(&large, "rejected")?.run();
    scene.start("job", 1, queued())?;

    scene.tenant.set_rules(json!({"labelValues": {"team": {"pattern": "mistakes("}}}))?;
    let job = scene.submit("policy", 1, queued())?;
    scene.both_are_told(&job, "malformed_policy")?.edit("s/mistakes(/mistakes/");
    scene.starts(&job)?;

    scene.tenant.set_budget(json!({"cost": "100"}))?;
    let typo = json!({"metadata": {"annotations": {"gpugate.dev/gpu-hour-price": "2,50"}}});
    scene.tenant.api.patch(&samples::kueue("ResourceFlavor", "a100", &Value::Null), &typo)?;
    env.gpugate.wait_for_metric("gpugate_unreadable_prices 1")?;
    let job = scene.submit("price", 1, queued())?;
    scene.both_are_told(&job, "unreadable_price")?.edit("s/2,50/\"2.50\"/");
    scene.starts(&job).map(drop)
}

#[test]
fn gpugate_or_kueue_is_down() -> Result<()> {
    let mut env = TestEnv::start(&json!({"leaseDuration": "4s"}))?;
    let _simulator = Simulator::start(&env.cluster)?;
    drop(Scene::new(&env, "down", 8, json!({}))?);

    env.gpugate.process.kill();
    let scene = again(&env, "down")?;
    let job = scene.submit("undecided", 1, queued())?;
    scene.user_is_told(&job, "awaits_decision")?.run();
    let advice = scene.told(None, &job, "gpugate_down")?.says("has been down for");
    assert_contains(&advice.run(), "leader");
    env.gpugate.restart()?;
    again(&env, "down")?.starts(&job)?;

    // A LeaderWorkerSet's pods are made by a StatefulSet, which its controller would create.
    env.cluster.register(&env.gpugate)?;
    let scene = again(&env, "down")?;
    let (api, template) = (scene.tenant.api, Program::default().template(1));
    let single = json!({"spec": {"leaderWorkerTemplate": {"size": 1}}});
    let set = api.create(&merged(
        scene.tenant.workload_of("LeaderWorkerSet", "serving", &template),
        &single,
    ))?;
    let pod = scene.starts(&job)?;
    scene.tenant.running(&set)?;
    env.gpugate.process.kill();
    let scene = again(&env, "down")?;
    let (api, unguarded) = (scene.tenant.api, scene.tenant.api.as_user(xtask::kueue::USER));
    unguarded
        .create(&owned_by(scene.tenant.workload_of("StatefulSet", "serving", &template), &set))?;
    api.patch_status(&pod, &json!({"phase": "Failed"}))?;
    for stuck in [&job, &set] {
        let advice = scene.user_is_told(stuck, "gpugate_down")?.says("has brought gpugate back");
        assert_eq!(advice.answer["layer"], "policy");
        advice.run();
    }
    env.gpugate.restart()?;
    again(&env, "down")?.starts(&job)?;

    let TestEnv { gpugate, kueue, cluster } = env;
    drop(kueue);
    for kind in ["mutating", "validating"] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
        for registration in
            cluster.admin.list(&path)?.iter().filter(|it| it.name().contains("kueue"))
        {
            cluster
                .admin
                .send("DELETE", &format!("{path}/{}", registration.name()), &Value::Null)?
                .ok()?;
        }
    }
    let mut env = TestEnv { gpugate, kueue: Kueue::Absent, cluster };
    let scene = again(&env, "down")?;
    let job = xtask::eventually("the webhook to go", || {
        scene.submit("early", 1, json!({"spec": {"suspend": true}}))
    })?;
    scene.user_is_told(&job, "not_queued")?.says("Kueue is down").run();
    env.kueue = Kueue::start(&env.cluster)?;
    again(&env, "down")?.starts(&job).map(drop)
}

mod needs_real_kueue {
    use xtask::cluster::Cluster;

    use super::*;
    use crate::binary;

    #[test]
    #[ignore = "needs a real Kueue in KUEUE_BIN; see docs/development.md"]
    fn a_job_whose_pods_did_not_get_ready_in_time() -> Result<()> {
        let cluster = Cluster::start()?;
        let waiting = json!({"timeout": "5s", "requeuingStrategy": {"backoffBaseSeconds": 10}});
        let kueue = Kueue::start_real(&cluster, &json!({"waitForPodsReady": waiting}))?;
        let env = TestEnv::beside(kueue, cluster, |it| it.start_gpugate(binary(), &Value::Null))?;
        let _simulator = Simulator::start(&env.cluster)?;
        let scene = Scene::new(&env, "backoff", 8, json!({}))?;
        let picky = json!({"spec": {"template": {"spec": {"nodeSelector": {"zone": "a"}}}}});
        let job = scene.submit("job", 1, merged(picky, &queued()))?;
        assert_contains(&scene.user_is_told(&job, "requeue_backoff")?.run(), "PodsReady");
        let node =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": xtask::node::NAME}});
        scene.tenant.api.patch(&node, &json!({"metadata": {"labels": {"zone": "a"}}}))?;
        scene.starts(&job).map(drop)
    }
}
