//! Jobs that come, run for a few seconds and finish. A call that fails is what a user would get.

use serde_json::{Value, json};

use super::{RUN_TIME, TENANT};
use crate::api::Api;
use crate::{ValueExt, kueue, merged, samples};

pub const BAD_IMAGE: &str = "ghcr.io/acme-evil/x";
/// More arrive only while fewer than this wait under a cap.
const BACKLOG: usize = 24;
/// None ends before this many have come, so that the caps are reached on a slow machine too.
const FILL: u32 = 20;

pub struct Load {
    api: Api,
    random: fastrand::Rng,
    count: u32,
}

impl Load {
    pub fn new(api: Api, random: fastrand::Rng) -> Self {
        Self { api, random, count: 0 }
    }

    pub fn step(&mut self, submits: bool) {
        let Ok(jobs) = self.api.list(&format!("/apis/batch/v1/namespaces/{TENANT}/jobs")) else {
            return;
        };
        let (waiting, running): (Vec<&Value>, Vec<&Value>) = jobs
            .iter()
            .filter(|job| !job.is("Complete"))
            .partition(|job| job.at("/spec/suspend") == true);
        let ends = |_: &&Value| !submits || (self.count >= FILL && fastrand::u8(..12) == 0);
        for job in running.into_iter().filter(ends) {
            let time = format!("{:.0}", jiff::Timestamp::now());
            let conditions = ["SuccessCriteriaMet", "Complete"]
                .map(|kind| json!({"type": kind, "status": "True"}));
            let _ = self.api.patch_status(
                job,
                &json!({"startTime": time, "completionTime": time, "conditions": conditions}),
            );
        }
        let team = self.random.choice(["a", "a", "b", "c"]).unwrap_or_default();
        let is_ahead = |job: &&&Value| {
            job.label("team") == team
                && job.text("/spec/template/spec/containers/0/image") != BAD_IMAGE
        };
        if submits && waiting.iter().filter(is_ahead).count() < BACKLOG / 3 {
            self.submit(team);
        }
    }

    fn submit(&mut self, team: &str) {
        self.count += 1;
        let labels = json!({"team": team, samples::QUEUE: "gpu", "kueue.x-k8s.io/max-exec-time-seconds": RUN_TIME.to_string()});
        let image = if self.random.u8(..8) == 0 { BAD_IMAGE } else { "ghcr.io/acme/train:1" };
        let gpus = self.random.u64(1..=if team == super::FRUGAL.0 { 2 } else { 5 });
        let job = samples::workload(
            "Job",
            &json!({"name": format!("job-{}", self.count), "namespace": TENANT, "labels": labels}),
            &samples::template(image, gpus),
        );
        // Kueue's own requests skip the webhook, so these reach the check unjudged and with no gate.
        let sender =
            if self.random.bool() { self.api.as_user(kueue::USER) } else { self.api.clone() };
        let _ = sender.create(&merged(job, &json!({"spec": {"suspend": true}})));
    }
}
