//! Runs two replicas under a mixed load and every fault in turn, while an independent checker watches.
//!
//! The seed fixes the jobs, and the order and lengths of the faults. How they interleave is up to
//! the machine.

mod checker;
mod faults;
mod finance;
mod harness;
mod injector;
mod job;
mod load;
mod order;
mod scenario;
mod services;
mod trial;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use self::faults::{Effect, FAULTS};
use self::harness::Harness;
use self::injector::FaultInjector;
use self::scenario::Features;
use self::trial::Trial;
use crate::cluster::Cluster;
use crate::count::Disruptions;
use crate::kueue::Kueue;
use crate::simulator::Simulator;
use crate::{eventually, node, repo};

/// The seconds after a fault in which a new leader may still be starting, or a watch reconnecting.
const RECOVERY: i64 = 8;

/// How often a run has tried something, and what that is.
type Tally = (usize, &'static str);

pub struct Plan {
    pub seed: u64,
    /// How many times each fault occurs. With zero, the load runs for a while with no fault.
    pub rounds: u32,
    /// Whether to falsify the policy, the budget and the end times that gpugate reads, which the
    /// checker must then notice.
    pub plants_bugs: bool,
}

/// Returns the violations of the invariants that the run found.
pub fn run(binary: &Path, plan: &Plan) -> Result<Vec<String>> {
    run_with_chart(binary, &repo("charts/gpugate"), Features::All, plan)
}

/// Like [`run`], for the first release's binary and chart.
pub fn run_first_release(binary: &Path, chart: &Path, plan: &Plan) -> Result<Vec<String>> {
    run_with_chart(binary, chart, Features::OfFirstRelease, plan)
}

fn run_with_chart(
    binary: &Path,
    chart: &Path,
    features: Features,
    plan: &Plan,
) -> Result<Vec<String>> {
    let cluster = Cluster { chart: chart.to_owned(), ..Cluster::bare(&[])? };
    cluster.install()?;
    let kueue = Kueue::start(&cluster)?;
    let simulator = Simulator::start(&cluster)?;
    eprintln!("Seed {}, with {}.", plan.seed, kueue.describe());
    let budget = scenario::BUDGET_PER_ROUND * u64::from(plan.rounds.max(1));
    let mut trial = Trial::set_up(&cluster, binary, features, budget, plan.seed)?;
    trial.is_long = plan.rounds >= 3 && features == Features::All;
    let injector = FaultInjector::new(plan.plants_bugs);
    let mut harness = Harness::start(binary, cluster, simulator, injector, plan.seed)?;

    trial.under_load(|_| run_faults(&mut harness, plan.rounds, features))?;
    let mut violations = trial.finish(&harness.cluster, binary, &harness.disruptions);
    violations.append(&mut harness.violations);
    if !violations.is_empty() && !plan.plants_bugs {
        for replica in &harness.replicas {
            eprintln!("{}", replica.process.tail());
        }
    }
    Ok(violations)
}

/// Runs the load on a real node until this many jobs have used GPUs, and kills the leader halfway.
/// That outage excuses no charge. Returns the violations of the invariants.
pub fn run_on_node(binary: &Path, seed: u64, jobs: u32) -> Result<Vec<String>> {
    node::run(binary, |node| {
        eprintln!("Seed {seed}, on a real node, with {}.", node.kueue.describe());
        // The scenario has an AdmissionCheck of its own.
        let settings = json!({"policyGracePeriod": scenario::POLICY_GRACE_PERIOD});
        node.install(&json!({"admissionCheck": {"create": false}, "settings": settings}))?;
        let mut trial =
            Trial::set_up(&node.cluster, binary, Features::All, scenario::BUDGET_PER_ROUND, seed)?;
        trial.under_load(|recorder| {
            for wanted in 1..=jobs as usize {
                eventually("another job to start", || {
                    ensure!(recorder.count().jobs().len() >= wanted, "job {wanted} has not");
                    Ok(())
                })?;
                if wanted == jobs.div_ceil(2) as usize {
                    eprintln!("{:.0} kill -9 of the leader", Timestamp::now());
                    node.kill_leader()?;
                }
            }
            Ok(())
        })?;
        Ok(trial.finish(&node.cluster, binary, &Disruptions::default()))
    })
}

fn run_faults(harness: &mut Harness, rounds: u32, features: Features) -> Result<()> {
    std::thread::sleep(Duration::from_secs(if rounds == 0 { 15 } else { 3 }));
    for _ in 0..rounds {
        let mut faults = FAULTS;
        harness.random.shuffle(&mut faults);
        for (name, effect, fault) in faults {
            if features == Features::OfFirstRelease && matches!(effect, Effect::WrongClock) {
                continue;
            }
            let start = Timestamp::now();
            eprintln!("{start:.0} {name}");
            fault(harness).context(name)?;
            let (start, end) = (start.as_second(), Timestamp::now().as_second());
            match effect {
                Effect::Outage => harness.disruptions.outages.push(start..=end + RECOVERY),
                Effect::NoPolicy => harness.disruptions.without_policy.push(start..=end + RECOVERY),
                Effect::WrongClock | Effect::Nothing => {}
            }
            harness.pause();
        }
    }
    Ok(())
}
