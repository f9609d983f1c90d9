//! The load and the checks that watch it, from the set-up to the final reports.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::checker::{Checker, Reports};
use super::finance::{ALL_TIME, Finance};
use super::load::Load;
use super::order::OrderChecker;
use super::scenario::{CAP, Features, TENANT};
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
    order: OrderChecker,
    recorder: Recorder,
    /// It is None for the first release, which has neither adjustments nor an archive.
    finance: Option<Finance>,
    /// Whether the run is so long that it must have tried every feature.
    pub is_long: bool,
}

impl Trial {
    /// Creates the scenario's objects. `budget` is in GPU-seconds.
    pub fn set_up(
        cluster: &Cluster,
        binary: &Path,
        features: Features,
        budget: u64,
        seed: u64,
    ) -> Result<Self> {
        let admin = cluster.admin.clone();
        for object in scenario::objects(budget, features) {
            eventually("Kueue's webhooks", || admin.apply(&object))?;
        }
        let mut random = fastrand::Rng::with_seed(seed);
        Ok(Self {
            load: Load::new(cluster.editor(TENANT)?, &admin, features, random.fork()),
            checker: Checker::new(budget),
            order: OrderChecker::default(),
            recorder: Recorder::start(&admin, TENANT)?,
            finance: (features == Features::All)
                .then(|| Finance::new(cluster, binary, random.fork())),
            is_long: false,
            admin,
        })
    }

    /// Runs the load and the checker for as long as `body` takes.
    pub fn under_load(&mut self, body: impl FnOnce(&Recorder) -> Result<()>) -> Result<()> {
        let (is_over, mut observations) = (AtomicBool::new(false), 0);
        std::thread::scope(|scope| {
            scope.spawn(|| repeat_until(&is_over, || self.load.step()));
            if let Some(finance) = &mut self.finance {
                scope.spawn(|| repeat_until(&is_over, || finance.step()));
            }
            scope.spawn(|| {
                repeat_until(&is_over, || {
                    // Reads fail while the control plane restarts.
                    if let Ok(jobs) = job::read_all(&self.admin) {
                        self.order.observe(&jobs);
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
        violations.extend(self.order.violations());
        let mut coverage = Vec::from(self.order.coverage());
        coverage.push((self.checker.rejected_by_house_rule(), "rejections by a house rule"));
        let mut check_reports = || {
            let finance = self.finance.take();
            let by = if finance.is_some() { "--by=workload,source" } else { "--by=workload" };
            violations.extend(check_charges(&count, || report(&[&ALL_TIME[..], &[by]].concat()))?);
            if let Some(finance) = finance {
                let (found, checked) = finance.check(cluster)?;
                violations.extend(found);
                coverage.extend(checked);
            }
            let (verify, replay) =
                (report(&["evidence", "verify"])?, report(&["evidence", "replay"])?);
            self.checker.check_reports(&Reports { verify, replay });
            anyhow::Ok(())
        };
        if let Err(error) = check_reports() {
            violations.push(format!("no final reports: {error:#}"));
        }
        let counts: Vec<_> =
            coverage.iter().map(|(count, what)| format!("{what}: {count}")).collect();
        eprintln!("{} It had {}.", self.checker.summary(), counts.join("; "));
        let untried = coverage.iter().filter(|(count, _)| self.is_long && *count == 0);
        violations.extend(untried.map(|(_, what)| format!("weak load: no {what}")));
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
fn check_charges(count: &Count, usage: impl Fn() -> Result<Value>) -> Result<Vec<String>> {
    let drained = std::time::Instant::now();
    eventually("the last charges", || {
        let mut usage = usage()?;
        if let Some(Value::Array(rows)) = usage.get_mut("rows") {
            rows.retain(|row| row.text("/source") != "adjustment");
        }
        ensure!(usage.text("/total/runningGPUHours") == "0.0", "a run is still open");
        let violations = count.check_charges(&usage);
        ensure!(violations.is_empty() || drained.elapsed() > METERING_DELAY, "{violations:?}");
        Ok(violations)
    })
}

/// Prints what the count covers. It is a violation if no pod outlived its admission.
fn check_coverage(count: &Count) -> Option<String> {
    let jobs = count.jobs();
    let lingering = jobs.iter().filter(|job| count.unadmitted_use(job) > 0).count();
    eprintln!(
        "The charges of {} jobs are checked, and {lingering} of those had pods beyond their admission.",
        jobs.len(),
    );
    (lingering == 0).then(|| "weak load: no pod outlived its admission".to_owned())
}
