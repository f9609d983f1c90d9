//! The promises, tested on what the API server holds, with none of gpugate's code or arithmetic.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::Value;

use super::load::BAD_IMAGE;
use super::{CAP, FRUGAL, RUN_TIME, TENANT};
use crate::api::Api;
use crate::{ValueExt, samples};

pub type Command<'a> = dyn Fn(&[&str]) -> Result<(bool, String)> + 'a;

pub struct Checker {
    api: Api,
    /// In GPU-seconds.
    budget: u64,
    violations: BTreeSet<String>,
    /// As last seen.
    jobs: Vec<Job>,
    held: BTreeSet<String>,
}

struct Job {
    name: String,
    created: String,
    team: String,
    gpus: u64,
    is_bad: bool,
    /// Whether it may run now, or does.
    is_cleared: bool,
    is_rejected: bool,
    /// The seconds that it ran, once it has finished.
    ran: Option<u64>,
}

impl Job {
    fn of(workload: &Value) -> Self {
        let container = workload.at("/spec/podSets/0/template/spec/containers/0");
        let state = workload.text("/status/admissionChecks/0/state");
        let at = |kind| {
            workload
                .condition(kind)
                .text("/lastTransitionTime")
                .parse::<jiff::Timestamp>()
                .map_or(0, |time| time.as_second())
        };
        Self {
            name: workload.text("/metadata/ownerReferences/0/name").to_owned(),
            created: workload.text("/metadata/creationTimestamp").to_owned(),
            team: String::new(),
            gpus: container
                .at("/resources/limits")
                .get(samples::GPU)
                .and_then(|count| count.text("").parse().ok())
                .unwrap_or(0),
            is_bad: container.text("/image") == BAD_IMAGE,
            is_cleared: (state == "Ready" || workload.is("Admitted")) && !workload.is("Finished"),
            is_rejected: state == "Rejected",
            ran: workload.is("Finished").then(|| at("Finished").abs_diff(at("Admitted"))),
        }
    }
}

impl Checker {
    pub fn new(api: Api, budget: u64) -> Self {
        Self { api, budget, violations: BTreeSet::new(), jobs: Vec::new(), held: BTreeSet::new() }
    }

    /// Tests one moment. Returns something that is still to happen, if anything is.
    pub fn look(&mut self) -> Result<Option<String>> {
        let workloads = self
            .api
            .list(&format!("/apis/kueue.x-k8s.io/v1beta2/namespaces/{TENANT}/workloads"))?;
        let owners = self.api.list(&format!("/apis/batch/v1/namespaces/{TENANT}/jobs"))?;
        let teams: BTreeMap<&str, &str> =
            owners.iter().map(|job| (job.name(), job.label("team"))).collect();
        self.held.extend(
            workloads
                .iter()
                .filter(|workload| !workload.label("gpugate.dev/held").is_empty())
                .map(|workload| workload.name().to_owned()),
        );
        self.jobs = workloads
            .iter()
            .map(Job::of)
            .map(|job| Job {
                team: teams.get(&*job.name).copied().unwrap_or_default().to_owned(),
                ..job
            })
            .collect();

        let of = |team: &'static str| self.jobs.iter().filter(move |job| job.team == team);
        for team in ["a", "b", "c"].into_iter().filter(|team| {
            of(team).filter(|job| job.is_cleared).map(|job| job.gpus).sum::<u64>() > CAP
        }) {
            self.violations.insert(format!("cap passed: team {team}"));
        }
        let committed: u64 = of(FRUGAL.0)
            .map(|job| job.gpus * job.ran.unwrap_or(if job.is_cleared { RUN_TIME } else { 0 }))
            .sum();
        self.violations.extend((committed > self.budget).then(|| "budget passed".to_owned()));
        for job in &self.jobs {
            self.violations.extend(
                (job.is_bad && (job.is_cleared || job.ran.is_some()))
                    .then(|| format!("bad job admitted: {}", job.name)),
            );
            self.violations.extend(
                (!job.is_bad && job.is_rejected)
                    .then(|| format!("good job rejected: {}", job.name)),
            );
        }

        // Work may stay held only if it, or work no younger on the same budget, does not fit that.
        let open = || self.jobs.iter().filter(|job| job.ran.is_none() && !job.is_rejected);
        let is_short = |job: &&Job| {
            job.team == FRUGAL.0 && !job.is_bad && committed + job.gpus * RUN_TIME > self.budget
        };
        let may_wait = |job: &&Job| {
            job.team == FRUGAL.0
                && !job.is_cleared
                && !job.is_bad
                && open().filter(is_short).any(|ahead| ahead.created <= job.created)
        };
        let lacking = (owners.len() > self.jobs.len()).then(|| "a job has no Workload".to_owned());
        Ok(open()
            .find(|job| !may_wait(job))
            .map(|job| format!("{} of team {} has not finished", job.name, job.team))
            .or(lacking))
    }

    pub fn finish(mut self, gpugate: &Command<'_>) -> Result<Vec<String>> {
        // The last ends may still be on their way into the journal.
        let report = crate::eventually("the last charges", || {
            let (_, said) =
                gpugate(&["usage", "--from=2020-01", "--to=2999-01", "--by=workload", "-ojson"])?;
            let report: Value = serde_json::from_str(&said).with_context(|| said.clone())?;
            anyhow::ensure!(report.text("/total/runningGPUHours") == "0.0", "a run is still open");
            Ok(report)
        })?;
        for job in &self.jobs {
            let rows = report
                .items("/rows")
                .iter()
                .filter(|row| row.text("/workload") == format!("{TENANT}/Job/{}", job.name));
            let charged: f64 =
                rows.filter_map(|row| row.text("/gpuHours").parse::<f64>().ok()).sum();
            let (charged, used) =
                ((charged * 3600.0).round() as u64, job.gpus * job.ran.unwrap_or(0));
            self.violations.extend((charged != used).then(|| {
                format!(
                    "wrong charge: {} used {used} GPU-seconds, and was charged {charged}",
                    job.name
                )
            }));
        }
        for proof in ["verify", "replay"] {
            let (holds, said) = gpugate(&["evidence", proof])?;
            self.violations.extend((!holds).then(|| format!("evidence {proof} fails: {said}")));
        }
        let count = |is_so: fn(&Job) -> bool| self.jobs.iter().filter(|job| is_so(job)).count();
        let (ran, rejected, held) =
            (count(|job| job.ran.is_some()), count(|job| job.is_rejected), self.held.len());
        eprintln!(
            "Of {} jobs, {ran} ran, {held} were held for a time, and {rejected} were rejected.",
            self.jobs.len()
        );
        self.violations
            .extend((ran == 0 || held == 0).then(|| "the load tested nothing".to_owned()));
        Ok(self.violations.into_iter().collect())
    }
}
