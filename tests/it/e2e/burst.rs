//! 200 eight-GPU jobs at once, against a team cap of 64, over two ClusterQueues.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::gpugate::Gpugate;
use xtask::samples::{self, QUEUE};
use xtask::{ValueExt, eventually};

use super::workloads::{assigned_gpus, check_state, is_held, is_running};
use super::{Tenant, TestEnv};
use crate::binary;

/// Follows every change to a tenant's Workloads, to find the most GPUs that were allowed at once.
struct PeakWatcher {
    peak: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

impl PeakWatcher {
    fn start(tenant: &Tenant<'_>) -> Result<Self> {
        let events = tenant
            .api
            .watch(&format!("/apis/kueue.x-k8s.io/v1beta2/namespaces/{}/workloads", tenant.name))?;
        let peak = Arc::new(AtomicU64::new(0));
        let shared = Arc::clone(&peak);
        let thread = std::thread::spawn(move || {
            let mut allowed: HashMap<String, u64> = HashMap::new();
            for event in events {
                let workload = &event["object"];
                let is_allowed = event["type"] != "DELETED"
                    && (check_state(workload) == "Ready" || workload.is("Admitted"))
                    && !workload.is("Evicted")
                    && !workload.is("Finished");
                let gpus = if is_allowed { assigned_gpus(workload) } else { 0 };
                allowed.insert(workload.name().to_owned(), gpus);
                shared.fetch_max(allowed.values().sum(), Ordering::Relaxed);
            }
        });
        Ok(Self { peak, thread })
    }

    fn peak(&self) -> u64 {
        assert!(!self.thread.is_finished(), "the watch ended, and may have missed the peak");
        self.peak.load(Ordering::Relaxed)
    }
}

#[derive(PartialEq)]
enum Webhooks {
    Registered,
    Absent,
}

/// `disrupt` acts on the leader in the middle of the burst. `recover` acts on it once every job is
/// running or held.
fn burst(
    webhooks: Webhooks,
    disrupt: fn(&mut Gpugate) -> Result<()>,
    recover: fn(&mut Gpugate) -> Result<()>,
) -> Result<()> {
    let settings = json!({"leaseDuration": "8s"});
    let mut env = TestEnv::start(&settings)?;
    let tenant =
        Tenant::with_quota(&env.cluster, "burst", 64, json!({"teamGPUQuota": {"burst": 64}}))?;
    tenant.add_queue("other", samples::cluster_queue("burst-other", &["l4"], 128, &["gpugate"]))?;
    let follower = env.cluster.start_gpugate(binary(), &settings)?;
    if webhooks == Webhooks::Registered {
        env.cluster.register(&follower)?;
    }
    let watcher = PeakWatcher::start(&tenant)?;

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
        env.gpugate.wait_for_log("decision")?;
        disrupt(&mut env.gpugate)?;
        senders.into_iter().try_for_each(|sender| sender.join().unwrap())
    })?;

    let settled = |finished: usize| {
        eventually("eight to run and the rest to wait", || {
            let all = tenant.workloads()?;
            let held = all.iter().filter(|w| is_held(w) && !w.is("QuotaReserved")).count();
            let done = all.iter().filter(|w| w.is("Finished")).count();
            let running: Vec<Value> = all.into_iter().filter(is_running).collect();
            ensure!(
                (done, running.len(), held) == (finished, 8, 192 - finished),
                "{done} have finished, {} run and {held} are held",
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
    assert_eq!(watcher.peak(), 64);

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
    burst(Webhooks::Registered, |_| Ok(()), |_| Ok(()))
}

#[test]
fn exactly_eight_run_when_the_leader_is_killed() -> Result<()> {
    let kill = |leader: &mut Gpugate| {
        leader.process.kill();
        Ok(())
    };
    burst(Webhooks::Registered, kill, Gpugate::restart)
}

/// No webhook gates the jobs, so every job reserves quota and only the check enforces the cap.
#[test]
fn exactly_eight_run_when_the_leader_is_frozen_past_its_lease() -> Result<()> {
    let wake = |leader: &mut Gpugate| {
        leader.process.signal("CONT")?;
        leader.wait_for_log("lost the lease").map(drop)
    };
    burst(Webhooks::Absent, |leader| leader.process.signal("STOP"), wake)
}
