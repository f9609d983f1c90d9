//! Seeded runs of jobs, pods and crashes, against a count that looks at every second.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use xtask::samples;

use super::fake_cluster::{FakeCluster, Job};
use super::fake_pods::{pod, pod_of};
use crate::ledger::report::GroupBy;
use crate::model::gpus::Gpus;

const JOBS: [&str; 3] = ["a", "b", "c"];
const ADMITTED_GPUS: u64 = 4;

struct LivePod {
    name: String,
    /// The job that it is charged to, as `usage` names it.
    job: String,
    gpus: u64,
    deadline: Option<i64>,
}

/// Returns what was charged to each job, and what the plain count says.
fn simulate(seed: u64) -> [BTreeMap<String, u128>; 2] {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cluster = FakeCluster::with_pods(
        &Value::Null,
        &[samples::policy("cap", &json!({"namespaceGPUQuota": {"*": 9999}}))],
    );
    let (mut pods, mut expected) = (Vec::<LivePod>::new(), BTreeMap::<String, u128>::new());
    for step in 0..400 {
        let (job, name) = (JOBS[random.usize(..JOBS.len())], format!("p{step}"));
        let is_running = cluster.workloads.get(job).map(|workload| workload.is_running());
        let (is_down, gpus) = (cluster.pods.is_down, random.u64(1..=3));
        let chosen = random.choice(0..pods.len());
        match (random.u8(..12), is_running, chosen) {
            (0, None, _) if !is_down => {
                cluster.submit(&Job { name: job, gpus: ADMITTED_GPUS, ..Job::ANY })
            }
            (0, Some(false), _) if !is_down => drop(cluster.requeue(job)),
            (1, Some(true), _) if !is_down => drop(cluster.evict(job, cluster.now, "Preempted")),
            (2 | 3, Some(true), _) => {
                cluster.start_pod(pod_of(job, &name, gpus));
                pods.push(LivePod {
                    name,
                    job: format!("ml/Workload/{job}"),
                    gpus,
                    deadline: None,
                });
            }
            (4, ..) => {
                cluster.start_pod(pod(&name, gpus));
                pods.push(LivePod { job: format!("ml/Pod/{name}"), name, gpus, deadline: None });
            }
            (5, _, Some(index)) => cluster.finish_pod(&pods.remove(index).name),
            (6, _, Some(index)) => {
                let name = pods.remove(index).name;
                if random.bool() {
                    cluster.finish_pod(&name);
                }
                cluster.remove_pod(&name);
            }
            (7, _, Some(index)) if pods[index].deadline.is_none() => {
                let grace = random.u8(1..200);
                cluster.terminate_pod(&pods[index].name, grace.into());
                pods[index].deadline = Some(cluster.now.0 + i64::from(grace));
            }
            (8, ..) if random.u8(..3) == 0 => cluster.pods.is_down = true,
            (9 | 10, ..) if is_down => cluster.restart(),
            _ => {}
        }
        for second in 0..=[0, 1, 2, 7, 40][random.usize(..5)] {
            if !cluster.pods.is_down {
                cluster.settle();
            }
            pods.retain(|pod| pod.deadline.is_none_or(|deadline| cluster.now.0 < deadline));
            let uses = use_now(&cluster, &pods);
            if !cluster.pods.is_down {
                let queued = uses.iter().filter(|(job, _)| job.contains("Workload"));
                let in_use: u64 = queued.map(|(_, gpus)| gpus).sum();
                let counted = cluster
                    .reconciler
                    .limits()
                    .cap_usage()
                    .caps()
                    .map(|cap| cluster.reconciler.limits().cap_usage().under(cap))
                    .sum::<Gpus>();
                assert!(
                    counted >= Gpus::whole(in_use.try_into().unwrap()),
                    "seed {seed}, step {step}"
                );
            }
            if second > 0 {
                for (job, gpus) in uses {
                    *expected.entry(job).or_default() += u128::from(gpus);
                }
                cluster.now.0 += 1;
            }
        }
    }
    cluster.restart();
    for pod in pods {
        cluster.remove_pod(&pod.name);
    }
    for job in cluster.workloads.keys().cloned().collect::<Vec<_>>() {
        cluster.delete(&job);
    }
    cluster.wait(10);
    assert_eq!(cluster.reconciler.ledger().pod_uses().count(), 0, "seed {seed}");
    let lines = cluster.report(&[GroupBy::Workload]).lines.into_iter();
    let charged = lines.map(|(key, totals)| (key[0].clone().unwrap(), totals.amount.time / 840));
    [charged.collect(), expected]
}

/// The larger of each job's admitted GPUs and those of its pods.
fn use_now(cluster: &FakeCluster, pods: &[LivePod]) -> BTreeMap<String, u64> {
    let mut uses = BTreeMap::<String, u64>::new();
    for pod in pods {
        *uses.entry(pod.job.clone()).or_default() += pod.gpus;
    }
    for (name, _) in cluster.workloads.iter().filter(|(_, workload)| workload.is_running()) {
        let gpus = uses.entry(format!("ml/Workload/{name}")).or_default();
        *gpus = ADMITTED_GPUS.max(*gpus);
    }
    uses
}

#[test]
fn every_job_is_charged_the_larger_figure_to_the_second_through_any_crash() {
    for seed in 0..12 {
        let [charged, expected] = simulate(seed);
        assert!(expected.len() > 10, "seed {seed}");
        assert_eq!(charged, expected, "seed {seed}");
    }
}
