//! 200 eight-GPU jobs at once, against a team cap of 64, over two ClusterQueues.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::gpugate::Gpugate;
use xtask::samples::{self, QUEUE};
use xtask::{ValueExt, eventually};

use super::workloads::{is_held, is_running};
use super::{Tenant, TestEnv};
use crate::binary;

/// `strike` hits the leader in the middle of the burst, and `recover` follows once the other leads.
fn burst(
    is_gated: bool,
    strike: fn(&mut Gpugate) -> Result<()>,
    recover: fn(&mut Gpugate) -> Result<()>,
) -> Result<()> {
    let settings = json!({"leaseDuration": "8s"});
    let mut env = TestEnv::start(&settings)?;
    let tenant =
        Tenant::with_quota(&env.cluster, "burst", 64, json!({"teamGPUQuota": {"burst": 64}}))?;
    tenant.add_queue("other", samples::cluster_queue("burst-other", &["l4"], 128, &["gpugate"]))?;
    let follower = env.cluster.start_gpugate(binary(), &settings)?;
    if is_gated {
        env.cluster.register(&follower)?;
    }
    let peak = tenant.watch_peak()?;

    std::thread::scope(|scope| {
        let tenant = &tenant;
        let submit = move |index: usize| {
            tenant.submit(
                &format!("job-{index}"),
                8,
                json!({"metadata": {"labels": {QUEUE: (["gpu", "other"][index % 2])}}}),
            )
        };
        let senders: Vec<_> = (0..4)
            .map(|lane| {
                scope.spawn(move || {
                    (lane..200).step_by(4).try_for_each(|index| submit(index).map(drop))
                })
            })
            .collect();
        eventually("a first decision", || env.gpugate.logged("decision").pop().context("none"))?;
        strike(&mut env.gpugate)?;
        senders.into_iter().try_for_each(|sender| sender.join().unwrap())
    })?;

    let settled = |finished: usize| {
        eventually("eight to run and the rest to wait", || {
            let all = tenant.workloads()?;
            let held = all.iter().filter(|w| is_held(w) && !w.is("QuotaReserved")).count();
            let running: Vec<Value> = all.into_iter().filter(is_running).collect();
            ensure!(
                (running.len(), held) == (8, 192 - finished),
                "{} run and {held} are held",
                running.len()
            );
            Ok(running)
        })
    };
    let mut running = settled(0)?;
    recover(&mut env.gpugate)?;
    for finished in 1..=3 {
        tenant.finish(&tenant.workload(
            "Job",
            running[0].text("/metadata/ownerReferences/0/name"),
            8,
        ))?;
        running = settled(finished)?;
    }
    assert_eq!(peak.load(Ordering::Relaxed), 64);

    assert_eq!(env.run(&["evidence", "verify"]).code, 0);
    let replayed = env.run(&["evidence", "replay", "-ojson"]).json();
    assert!(
        replayed["decisions"].as_u64() >= Some(203) && replayed["changed"] == json!([]),
        "{replayed}"
    );
    Ok(())
}

#[test]
fn exactly_eight_run() -> Result<()> {
    burst(true, |_| Ok(()), |_| Ok(()))
}

#[test]
fn also_when_the_leader_is_killed() -> Result<()> {
    let kill = |leader: &mut Gpugate| {
        leader.process.kill();
        Ok(())
    };
    burst(true, kill, Gpugate::restart)
}

/// With no gate, so that every job takes quota and the cap rests on the check alone.
#[test]
fn also_when_the_leader_is_frozen_past_its_lease_and_woken() -> Result<()> {
    let wake = |leader: &mut Gpugate| {
        leader.process.signal("CONT")?;
        eventually("it to notice", || {
            leader.logged("lost the lease").pop().map(drop).context("not yet")
        })
    };
    burst(false, |leader| leader.process.signal("STOP"), wake)
}
