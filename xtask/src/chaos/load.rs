//! Submits jobs, and finishes them after a few seconds as the Job controller would.
//!
//! Calls fail while a fault is active, as a user's would, and the next step tries again. The checker
//! reports a load that got too little done.

use anyhow::Result;
use serde_json::{Value, json};

use super::scenario::{BAD_IMAGE, BUDGETED_TEAM, GOOD_IMAGE, RUN_TIME, TENANT};
use crate::api::Api;
use crate::{ValueExt, kubelet, kueue, merged, samples};

/// A team gets no new job while this many of its jobs wait.
const MAX_WAITING: usize = 8;
/// No job finishes before this many are submitted, so that a slow machine reaches the caps too.
const INITIAL_JOBS: u32 = 20;

pub struct Load {
    api: Api,
    random: fastrand::Rng,
    submitted: u32,
}

impl Load {
    pub fn new(api: Api, random: fastrand::Rng) -> Self {
        Self { api, random, submitted: 0 }
    }

    /// Finishes some of the running jobs, and submits one job if its team has few waiting.
    pub fn step(&mut self) {
        let Ok((waiting, running)) = self.waiting_and_running() else { return };
        for job in &running {
            if self.submitted >= INITIAL_JOBS && fastrand::u8(..12) == 0 {
                let _ = kubelet::finish_job(&self.api, job);
            }
        }
        let team = self.random.choice(["a", "a", "b", BUDGETED_TEAM]).unwrap_or_default();
        // A rejected job stays suspended for good, so bad jobs do not count as waiting.
        let is_ahead = |job: &&Value| {
            job.label("team") == team
                && job.text("/spec/template/spec/containers/0/image") != BAD_IMAGE
        };
        if waiting.iter().filter(is_ahead).count() < MAX_WAITING {
            self.submit(team);
        }
    }

    /// Finishes every running job.
    pub fn drain(&self) -> Result<()> {
        let (_, running) = self.waiting_and_running()?;
        for job in &running {
            kubelet::finish_job(&self.api, job)?;
        }
        Ok(())
    }

    fn waiting_and_running(&self) -> Result<(Vec<Value>, Vec<Value>)> {
        let jobs = self.api.list(&format!("/apis/batch/v1/namespaces/{TENANT}/jobs"))?;
        let unfinished = jobs.into_iter().filter(|job| !job.is("Complete"));
        Ok(unfinished.partition(|job| job.at("/spec/suspend") == true))
    }

    fn submit(&mut self, team: &str) {
        self.submitted += 1;
        // The first job makes sure that the check has a bad job to reject, whatever the seed.
        let is_first = self.submitted == 1;
        let image = if self.random.u8(..8) == 0 || is_first { BAD_IMAGE } else { GOOD_IMAGE };
        let gpus = self.random.u64(1..=if team == BUDGETED_TEAM { 2 } else { 5 });
        // The webhook skips Kueue's own requests, so these reach the check unjudged and with no gate.
        let skips_webhook = self.random.bool() || is_first;
        let sender = if skips_webhook { self.api.as_user(kueue::USER) } else { self.api.clone() };

        let labels = json!({"team": team, samples::QUEUE: "gpu", "kueue.x-k8s.io/max-exec-time-seconds": RUN_TIME.to_string()});
        let metadata = json!({"name": format!("job-{}", self.submitted), "namespace": TENANT, "labels": labels});
        let job = samples::workload("Job", &metadata, &samples::template(image, gpus));
        let _ = sender.create(&merged(job, &json!({"spec": {"suspend": true}})));
    }
}
