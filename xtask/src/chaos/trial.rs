//! The load and the checks that watch it, from the set-up to the final reports.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::checker::{Checker, Reports};
use super::load::Load;
use super::scenario::{CAP, TENANT};
use super::{job, scenario};
use crate::api::Api;
use crate::cluster::Cluster;
use crate::count::{Count, Disruptions, Recorder};
use crate::{ValueExt, eventually};

/// How long after its pods have ended a job's charge may still change.
const METERING_DELAY: Duration = Duration::from_secs(15);

pub struct Trial {
    admin: Api,
    load: Load,
    checker: Checker,
    recorder: Recorder,
}

impl Trial {
    /// Creates the scenario's objects. `budget` is in GPU-seconds.
    pub fn set_up(cluster: &Cluster, budget: u64, seed: u64) -> Result<Self> {
        let admin = cluster.admin.clone();
        for object in scenario::objects(budget) {
            eventually("Kueue's webhooks", || admin.apply(&object))?;
        }
        let random = fastrand::Rng::with_seed(seed).fork();
        let load = Load::new(cluster.editor(TENANT)?, &admin, random);
        let recorder = Recorder::start(&admin, TENANT)?;
        Ok(Self { admin, load, checker: Checker::new(budget), recorder })
    }

    /// Runs the load and the checker for as long as `body` takes.
    pub fn under_load(&mut self, body: impl FnOnce(&Recorder) -> Result<()>) -> Result<()> {
        let (is_over, mut observations) = (AtomicBool::new(false), 0);
        std::thread::scope(|scope| {
            scope.spawn(|| repeat_until(&is_over, || self.load.step()));
            scope.spawn(|| {
                repeat_until(&is_over, || {
                    // Reads fail while the control plane restarts.
                    if let Ok(jobs) = job::read_all(&self.admin) {
                        self.checker.observe(jobs);
                        observations += 1;
                    }
                });
            });
            let outcome = body(&self.recorder);
            is_over.store(true, Ordering::Relaxed);
            outcome
        })?;
        ensure!(observations > 0, "the checker could never read the jobs under load");
        Ok(())
    }

    /// Lets the work end, checks gpugate's reports, and returns every violation of the run.
    pub fn finish(
        mut self,
        cluster: &Cluster,
        binary: &Path,
        disruptions: &Disruptions,
    ) -> Vec<String> {
        let mut violations = Vec::new();
        if let Err(error) = eventually("the queue to drain", || self.drain()) {
            violations.push(format!("stuck: {error:#}"));
        }
        let count = self.recorder.count().despite(disruptions.clone());
        violations.extend(count.check_caps(CAP));
        violations.extend(check_coverage(&count));
        let report = |arguments: &[&str]| cluster.report(binary, arguments);
        let mut check_reports = || {
            violations.extend(check_charges(&count, report)?);
            let (verify, replay) =
                (report(&["evidence", "verify"])?, report(&["evidence", "replay"])?);
            self.checker.check_reports(&Reports { verify, replay });
            anyhow::Ok(())
        };
        if let Err(error) = check_reports() {
            violations.push(format!("no final reports: {error:#}"));
        }
        eprintln!("{}", self.checker.summary());
        violations.extend(self.checker.into_violations());
        violations
    }

    /// Fails while any work is left. The faults are over, so every job that fits must start and end.
    fn drain(&mut self) -> Result<()> {
        self.load.wind_down()?;
        self.checker.observe(job::read_all(&self.admin)?);
        if let Some(job) = self.checker.outstanding_job() {
            bail!("{} of team {} is {:?} ({})", job.name, job.team, job.state, job.message);
        }
        match self.recorder.count().running_job() {
            Some(job) => bail!("{job} still has GPUs"),
            None => Ok(()),
        }
    }
}

fn repeat_until(is_over: &AtomicBool, mut step: impl FnMut()) {
    while !is_over.load(Ordering::Relaxed) {
        step();
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// Compares `usage` with the count, once the ends of the last runs are in the journal.
fn check_charges(count: &Count, report: impl Fn(&[&str]) -> Result<Value>) -> Result<Vec<String>> {
    let drained = std::time::Instant::now();
    eventually("the last charges", || {
        let usage = report(&["usage", "--from=2020-01", "--to=2999-01", "--by=workload"])?;
        ensure!(usage.text("/total/runningGPUHours") == "0.0", "a run is still open");
        let violations = count.check_charges(&usage);
        ensure!(violations.is_empty() || drained.elapsed() > METERING_DELAY, "{violations:?}");
        Ok(violations)
    })
}

/// Prints what the count covers. It is a violation if no pod outlived its admission in a job whose
/// charge is checked.
fn check_coverage(count: &Count) -> Option<String> {
    let (checked, excused): (Vec<&str>, Vec<&str>) =
        count.jobs().into_iter().partition(|job| count.right_charge(job).is_some());
    let lingering = checked.iter().filter(|job| count.unadmitted_use(job) > 0).count();
    eprintln!(
        "The charges of {} jobs are checked, and {lingering} of those had pods beyond their admission. \
         A wrong clock excuses {} more.",
        checked.len(),
        excused.len(),
    );
    (lingering == 0).then(|| "weak load: no pod outlived its admission".to_owned())
}
