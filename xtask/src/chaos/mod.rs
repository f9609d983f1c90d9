//! Runs two replicas under a mixed load and every fault in turn, while an independent checker watches.
//!
//! The seed fixes the jobs, and the order and lengths of the faults. How they interleave is up to
//! the machine.

mod checker;
mod faults;
mod harness;
mod injector;
mod job;
mod load;
mod scenario;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use self::checker::{Checker, Reports};
use self::faults::FAULTS;
use self::harness::Harness;
use self::injector::FaultInjector;
use self::load::Load;
use crate::cluster::Cluster;
use crate::kueue::Kueue;
use crate::{ValueExt, eventually};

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
    let cluster = Cluster::start()?;
    let kueue = Kueue::start(&cluster)?;
    eprintln!("Seed {}, with {}.", plan.seed, kueue.describe());
    let budget = scenario::BUDGET_PER_ROUND * u64::from(plan.rounds.max(1));
    for object in scenario::objects(budget) {
        eventually("Kueue's webhooks", || cluster.admin.apply(&object))?;
    }
    let api = cluster.admin.clone();
    let injector = FaultInjector::new(plan.plants_bugs);
    let mut harness = Harness::start(binary, cluster, injector, plan.seed)?;
    let mut load = Load::new(api.clone(), harness.random.fork());
    let mut checker = Checker::new(budget);

    let (is_over, mut observations) = (AtomicBool::new(false), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| repeat_until(&is_over, || load.step()));
        scope.spawn(|| {
            repeat_until(&is_over, || {
                // Reads fail while the control plane restarts.
                if let Ok(jobs) = job::read_all(&api) {
                    checker.observe(jobs);
                    observations += 1;
                }
            });
        });
        let outcome = run_faults(&mut harness, plan.rounds);
        is_over.store(true, Ordering::Relaxed);
        outcome
    })?;
    ensure!(observations > 0, "the checker could never read the jobs under load");

    // The faults are over, so every job that fits must start, and can then finish.
    let drained = eventually("the queue to drain", || {
        load.drain()?;
        checker.observe(job::read_all(&api)?);
        match checker.outstanding_job() {
            Some(job) => bail!("{} of team {} is {:?}", job.name, job.team, job.state),
            None => Ok(()),
        }
    });
    let mut violations = std::mem::take(&mut harness.violations);
    if let Err(error) = drained {
        violations.push(format!("stuck: {error:#}"));
    }
    match final_reports(&harness) {
        Ok(reports) => checker.check_reports(&reports),
        Err(error) => violations.push(format!("no final reports: {error:#}")),
    }
    eprintln!("{}", checker.summary());
    violations.extend(checker.into_violations());
    if !violations.is_empty() && !plan.plants_bugs {
        for replica in &harness.replicas {
            eprintln!("{}", replica.process.tail());
        }
    }
    Ok(violations)
}

fn repeat_until(is_over: &AtomicBool, mut step: impl FnMut()) {
    while !is_over.load(Ordering::Relaxed) {
        step();
        std::thread::sleep(Duration::from_millis(250));
    }
}

fn run_faults(harness: &mut Harness, rounds: u32) -> Result<()> {
    std::thread::sleep(Duration::from_secs(if rounds == 0 { 20 } else { 3 }));
    for _ in 0..rounds {
        let mut faults = FAULTS;
        harness.random.shuffle(&mut faults);
        for (name, fault) in faults {
            eprintln!("{:.0} {name}", jiff::Timestamp::now());
            fault(harness).context(name)?;
            harness.pause();
        }
    }
    Ok(())
}

fn final_reports(harness: &Harness) -> Result<Reports> {
    // The ends of the last runs may not be in the journal yet.
    let usage = eventually("the last charges", || {
        let usage =
            harness.report(&["usage", "--from=2020-01", "--to=2999-01", "--by=workload"])?;
        ensure!(usage.text("/total/runningGPUHours") == "0.0", "a run is still open");
        Ok(usage)
    })?;
    let verify = harness.report(&["evidence", "verify"])?;
    Ok(Reports { usage, verify, replay: harness.report(&["evidence", "replay"])? })
}
