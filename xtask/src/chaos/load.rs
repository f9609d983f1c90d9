//! Submits jobs, and does to some of them what a tenant with the `edit` role can do.
//!
//! Calls fail while a fault is active, as a user's would, and the next step tries again. The checker
//! reports a load that got too little done.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::scenario::{
    BACKFILL_TEAM, BAD_IMAGE, BAD_LABEL, BUDGETED_TEAM, CAP, Features, LAST_TEAM, PREEMPTING_TEAM,
    RUN_TIME, TEAMS, TENANT, URGENT, is_bad,
};
use super::services::Services;
use crate::api::Api;
use crate::samples::{self, Program};
use crate::{ValueExt, kueue, merged};

/// A team gets no new job while this many of its jobs wait.
const MAX_WAITING: usize = 2;
/// The first jobs are the budgeted team's, and come at once, so that a slow machine reaches the
/// budget too.
const INITIAL_JOBS: u32 = 6;
/// The label of the backfill team's jobs that run long enough for another to wait and a third to pass.
const LONG_LABEL: &str = "long";

/// What the tenant does to a job once one of its pods runs.
#[derive(Clone, Copy)]
enum Action {
    /// `kubectl delete --cascade=orphan`, which leaves the pods running.
    Orphan,
    /// A plain delete, after which the pods use their grace period.
    Delete,
    /// Kueue resumes the job at once, so new pods come while the old ones terminate.
    Suspend,
    /// The pod leaves its Job and names another team, and the Job replaces it.
    Relabel,
}

pub struct Load {
    tenant: Api,
    /// The webhook skips Kueue's own requests, so this client's jobs reach the check unjudged.
    unjudged: Api,
    random: fastrand::Rng,
    submitted: u32,
    /// The actions that are still to come, by the name of the job.
    actions: HashMap<String, Action>,
    /// The jobs that [`Self::wind_down`] has submitted.
    last_jobs: Vec<&'static str>,
    services: Services,
    features: Features,
}

impl Load {
    pub fn new(tenant: Api, admin: &Api, features: Features, mut random: fastrand::Rng) -> Self {
        let (services, unjudged) =
            (Services::new(tenant.clone(), random.fork()), admin.as_user(kueue::USER));
        Self {
            tenant,
            unjudged,
            random,
            submitted: 0,
            actions: HashMap::new(),
            last_jobs: Vec::new(),
            services,
            features,
        }
    }

    /// Acts on the running jobs and services, and lets two teams submit a job.
    pub fn step(&mut self) {
        let Ok(jobs) = self.jobs() else { return };
        let _ = self.act_on_running(&jobs);
        self.services.step();
        while self.submitted < INITIAL_JOBS {
            self.submit(BUDGETED_TEAM);
        }
        // Backfill and preemption take several jobs within the first one's run, so those teams get
        // more turns.
        self.take_turn(BACKFILL_TEAM, &jobs);
        let others = TEAMS.into_iter().filter(|team| *team != BACKFILL_TEAM);
        let turns: Vec<&str> = others.chain([PREEMPTING_TEAM]).collect();
        let team = self.random.choice(turns).unwrap_or_default();
        self.take_turn(team, &jobs);
    }

    /// Submits one job of the team, if it has few waiting.
    fn take_turn(&mut self, team: &str, jobs: &[Value]) {
        let of_team = || jobs.iter().filter(|job| job.label("team") == team);
        // A rejected job stays suspended for good, so bad jobs do not count as waiting.
        let waiting: Vec<&Value> =
            of_team().filter(|job| job.at("/spec/suspend") == true && !is_bad(job)).collect();
        if waiting.len() >= MAX_WAITING {
            return;
        }
        let mut running = of_team().filter(|job| job.at("/status/active") == 1);
        match team {
            BACKFILL_TEAM if self.features == Features::All => {
                let has_long_run = of_team().any(is_long_run);
                self.submit_for_backfill(has_long_run, waiting.first().copied())
            }
            PREEMPTING_TEAM if self.features == Features::All => {
                if running.next().is_some() && self.random.u8(..3) > 0 {
                    self.submit_one_pod(team, 6, 2, &json!({samples::PRIORITY_CLASS: URGENT}))
                } else {
                    self.submit_one_pod(team, 4, 8, &json!({}))
                }
            }
            BACKFILL_TEAM | PREEMPTING_TEAM | LAST_TEAM => {}
            _ => self.submit(team),
        }
    }

    /// Submits a long job, then a large one that waits for it, and then one that may try to pass.
    fn submit_for_backfill(&mut self, has_long_run: bool, waiting: Option<&Value>) {
        let short_limit = json!({samples::TIME_LIMIT: (RUN_TIME / 2).to_string()});
        let (gpus, seconds, labels) = match (has_long_run, waiting) {
            (false, None) => (3, 12, json!({LONG_LABEL: "true"})),
            (true, None) => (6, 1, json!({})),
            // The checker tells who was first by the time of creation, which is in whole seconds.
            (true, Some(large)) if age_in_seconds(large) < 1 => return,
            (true, Some(_)) if self.random.u8(..4) == 0 => (3, 2, json!({})),
            (true, Some(_)) => (3, 2, short_limit),
            (false, Some(_)) => return,
        };
        self.submit_one_pod(BACKFILL_TEAM, gpus, seconds, &labels);
    }

    fn submit_one_pod(&mut self, team: &str, gpus: u64, seconds: u64, labels: &Value) {
        self.submitted += 1;
        let name = format!("job-{}", self.submitted);
        let job = job(&name, team, Program::lasting(seconds).template(gpus), 1);
        let more = json!({"labels": labels});
        // A preempted job's pod may count as failed.
        let _ = self
            .tenant
            .create(&merged(job, &json!({"metadata": more, "spec": {"backoffLimit": 100}})));
    }

    /// Deletes the services, and has one last team orphan a job that fills its cap and submit another.
    /// Whatever the seed, a run then has lingering use that no fault excuses. Fails until all that is done.
    pub fn wind_down(&mut self) -> Result<()> {
        self.services.delete()?;
        for (name, seconds) in [("orphan", 7), ("successor", 1)] {
            if !self.last_jobs.contains(&name) {
                let template = Program::lasting(seconds).template(CAP);
                let reply = self.tenant.try_create(&job(name, LAST_TEAM, template, 1))?;
                ensure!(matches!(reply.code, 201 | 409), "{}", reply.body.text("/message"));
                self.last_jobs.push(name);
                self.actions.extend((name == "orphan").then(|| (name.to_owned(), Action::Orphan)));
            }
        }
        self.act_on_running(&self.jobs()?)
    }

    fn jobs(&self) -> Result<Vec<Value>> {
        self.tenant.list(&format!("/apis/batch/v1/namespaces/{TENANT}/jobs"))
    }

    fn submit(&mut self, team: &str) {
        self.submitted += 1;
        let name = format!("job-{}", self.submitted);
        let is_budgeted = team == BUDGETED_TEAM;
        let action =
            self.random.choice([Action::Orphan, Action::Delete, Action::Suspend, Action::Relabel]);
        let action = if is_budgeted || self.random.u8(..3) == 0 { None } else { action };
        let program = match action {
            None if self.submitted <= INITIAL_JOBS => Program::lasting(4),
            None => Program::lasting(self.random.u64(1..=3))
                .exiting_with((self.random.u8(..4) == 0).into()),
            Some(Action::Delete) if self.random.bool() => Program::lasting(9).ignoring_sigterm(5),
            Some(_) => Program::lasting(6).ignoring_sigterm(3600),
        };
        self.actions.extend(action.map(|action| (name.clone(), action)));

        let pods = if is_budgeted { 1 } else { self.random.u64(1..=2) };
        let gpus = self.random.u64(1..=if is_budgeted || pods > 1 { 2 } else { 3 });
        let mut template = program.template(gpus);
        // The first job makes sure that the check has a bad job to reject, whatever the seed.
        let is_first = self.submitted == 1;
        let is_bad = self.random.u8(..8) == 0 || is_first;
        let breaks_house_rule =
            is_bad && !is_first && self.features == Features::All && self.random.bool();
        if let Some(image) = template.pointer_mut("/spec/containers/0/image")
            && is_bad
            && !breaks_house_rule
        {
            *image = BAD_IMAGE.into();
        }
        let banned =
            json!({"metadata": {"labels": {BAD_LABEL: breaks_house_rule.then_some("true")}}});
        let sender = if self.random.bool() || is_first { &self.unjudged } else { &self.tenant };
        let _ = sender.create(&merged(job(&name, team, template, pods), &banned));
    }

    fn act_on_running(&mut self, jobs: &[Value]) -> Result<()> {
        let running =
            format!("/api/v1/namespaces/{TENANT}/pods?fieldSelector=status.phase=Running");
        for pod in self.tenant.list(&running)? {
            let name = pod.text("/metadata/ownerReferences/0/name");
            let Some(job) = jobs.iter().find(|job| job.name() == name) else { continue };
            match self.actions.get(name) {
                None => continue,
                Some(Action::Orphan) => self.tenant.delete_orphaning(job)?,
                Some(Action::Delete) => self.tenant.delete(job)?,
                // gpugate may refuse an edit, and that is an answer too.
                Some(Action::Suspend) => {
                    self.tenant.try_patch(job, &json!({"spec": {"suspend": true}}))?.body
                }
                Some(Action::Relabel) => {
                    let labels = json!({"team": BUDGETED_TEAM, "batch.kubernetes.io/controller-uid": null, "controller-uid": null});
                    self.tenant.try_patch(&pod, &json!({"metadata": {"labels": labels}}))?.body
                }
            };
            self.actions.remove(name);
        }
        Ok(())
    }
}

/// Whether it is a long job that has been let start, and has not succeeded yet.
fn is_long_run(job: &Value) -> bool {
    job.label(LONG_LABEL) == "true"
        && job.at("/spec/suspend") == false
        && job.at("/status/succeeded") != 1
}

fn age_in_seconds(job: &Value) -> i64 {
    let created = job.time("/metadata/creationTimestamp");
    created.map_or(0, |created| Timestamp::now().as_second() - created.as_second())
}

fn job(name: &str, team: &str, template: Value, pods: u64) -> Value {
    let template = merged(template, &json!({"metadata": {"labels": {"team": team}}}));
    let labels =
        json!({"team": team, samples::QUEUE: "gpu", samples::TIME_LIMIT: RUN_TIME.to_string()});
    let metadata = json!({"name": name, "namespace": TENANT, "labels": labels});
    let spec =
        json!({"suspend": true, "parallelism": pods, "completions": pods, "backoffLimit": 0});
    merged(samples::workload("Job", &metadata, &template), &json!({"spec": spec}))
}
