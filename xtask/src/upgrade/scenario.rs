//! The work that one version leaves to the next: finished, running, held and rejected.
//!
//! The jobs are varied on purpose, so that the journal holds as much of its format as it can.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::state::{ClusterState, Phase, decision};
use super::stored::{self, StoredJournal};
use crate::api::Api;
use crate::samples::{self, MODEL, QUEUE};
use crate::{ValueExt, eventually, kubelet, kueue, merged};

/// The annotation in which a job notes when its last change of size was over.
pub const RESIZED_AT: &str = "example.com/resized-at";
/// The jobs that use up the cap, the GPU-hours budget and the cost budget.
pub const BLOCKING_JOBS: [&str; 3] = ["fills-cap", "fills-hours", "fills-cost"];
/// The jobs that wait for those, with the code of each hold.
pub const HELD_JOBS: [(&str, &str); 4] = [
    ("held-by-cap", "over_team_quota"),
    ("held-with-quota", "over_team_quota"),
    ("held-by-hours", "budget_exhausted"),
    ("held-by-cost", "budget_exhausted"),
];

const IMAGE: &str = "ghcr.io/acme/train:1";
const A100: &str = "NVIDIA-A100-SXM4-80GB";
const L4: &str = "NVIDIA-L4";
/// A budget that covers nobody. Changing its grant is a cheap way to append to the journal.
const SPARE_BUDGET: &str = "spare";

/// One namespace, with a policy, budgets and an exception of its own.
pub struct Scenario<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
}

impl Scenario<'_> {
    /// Leaves work in every phase, with some of it before a checkpoint and some after.
    pub fn leave_work(&self) -> Result<()> {
        self.create_queues()?;
        self.create_rules()?;

        let finishes = self.start(&self.job("finishes", "cost", on_model(A100)))?;
        let stops = self.start(&self.service("stops"))?;
        self.start(&self.service("serves"))?;
        // Their monthly budget only warns. On any date, the first is larger than a whole month's
        // limit and leaves no room for the second.
        let one_day = json!({"metadata": {"annotations": {"gpugate.dev/estimated-hours": "24"}}});
        self.start(&self.job("overspends", "warned", one_day))?;
        self.start(&self.job("finds-no-room", "warned", Value::Null))?;
        self.start_and_shrink()?;
        self.start_and_grow()?;
        self.start(&self.job("fills-cap", "capped", placement_and_deadline()))?;
        self.hold(&self.job("held-by-cap", "capped", Value::Null))?;
        self.finish(&finishes)?;
        let group = self.wait_for(&stops, Phase::Running)?;
        self.api.patch(&group, &json!({"spec": {"active": false}}))?;
        self.wait_for(&stops, Phase::Stopped)?;

        self.force_checkpoint()?;

        let image = samples::template("docker.io/vllm/vllm:1", 1);
        let excepted = self.job("excepted", "other", json!({"spec": {"template": image}}));
        let excepted = self.start(&excepted)?;
        self.start(&self.job("fills-hours", "hours", Value::Null))?;
        self.hold(&self.job("held-by-hours", "hours", Value::Null))?;
        self.start(&self.job("fills-cost", "cost", on_model(A100)))?;
        self.hold(&self.job("held-by-cost", "cost", on_model(A100)))?;
        let ungated = self.job("held-with-quota", "capped", on_model(A100));
        self.wait_for(&self.submit_past_webhook(ungated)?, Phase::Held)?;
        // Nothing steers this job, so Kueue gives it the queue's first flavor, which is forbidden.
        let unsteered = self.job("rejected", "other", Value::Null);
        self.wait_for(&self.submit_past_webhook(unsteered)?, Phase::Rejected)?;
        self.finish(&excepted)?;

        for (name, code) in HELD_JOBS {
            let decision = decision(&self.wait_for(&self.stored_job(name)?, Phase::Held)?);
            ensure!(decision.text("/code") == code, "{name} is not held for {code}: {decision}");
        }
        settle();
        Ok(())
    }

    /// Finishes the jobs that use up the limits, and waits until every held job runs.
    pub fn make_room(&self) -> Result<()> {
        for name in BLOCKING_JOBS {
            self.finish(&self.stored_job(name)?)?;
        }
        for (name, _) in HELD_JOBS {
            self.wait_until_running(&self.stored_job(name)?)?;
        }
        Ok(())
    }

    /// Appends to the journal until the leader writes a new checkpoint.
    pub fn force_checkpoint(&self) -> Result<()> {
        const MOST_APPENDS: u32 = 1000;
        let first = stored::head(self.api)?;
        let budget = samples::budget(&self.own_name(SPARE_BUDGET), &Value::Null);
        for _ in 0..MOST_APPENDS {
            let head = stored::head(self.api)?;
            if head.at("/checkpoint") != first.at("/checkpoint") {
                return Ok(());
            }
            let grant = json!({"name": "more", "gpuHours": head.at("/last")});
            self.api.patch(&budget, &json!({"spec": {"grants": [grant]}}))?;
            eventually("the grant's journal entry", || {
                ensure!(stored::head(self.api)?.at("/last") != head.at("/last"));
                Ok(())
            })?;
        }
        bail!("{MOST_APPENDS} appends brought no checkpoint")
    }

    fn create_queues(&self) -> Result<()> {
        let flavor = |name: &str, model: &str, price: &str, taints: Value| {
            let spec =
                merged(json!({"nodeLabels": {MODEL: model}}), &json!({"nodeTaints": taints}));
            let metadata = json!({"annotations": {"gpugate.dev/gpu-hour-price": price}});
            merged(samples::kueue("ResourceFlavor", name, &spec), &json!({"metadata": metadata}))
        };
        let taint = json!({"key": "dedicated", "value": "gpu", "effect": "NoSchedule"});
        let labels = json!({"tenant": self.namespace, "cost-center": "cc-100"});
        let objects = [
            flavor("h100", "NVIDIA-H100-80GB-HBM3", "600.00", Value::Null),
            // At this price, one GPU-second too many shows in a budget's balance.
            flavor("a100", A100, "360.00", Value::Null),
            flavor("l4", L4, "0.70", json!([taint])),
            samples::cluster_queue("gpus", &["h100", "a100", "l4"], 64, &["gpugate"]),
            samples::namespace(self.namespace, &labels),
            samples::local_queue(self.namespace, "gpu", "gpus"),
        ];
        for object in &objects {
            eventually("Kueue's webhooks", || self.api.apply(object))?;
        }
        Ok(())
    }

    /// A job asks for 2 GPUs for 2 hours, so each budget that holds work has room for one job.
    /// Those budgets never reset, so the date cannot change an outcome.
    fn create_rules(&self) -> Result<()> {
        let policy = json!({
            "match": {"namespaceSelector": {"matchLabels": {"tenant": self.namespace}}},
            "requiredLabels": ["team", "cost-center"],
            "allowedImageRegistries": ["ghcr.io/acme"],
            "allowedFlavors": ["a100", "l4"],
            "queue": {"default": "gpu"},
            "runTime": {"default": "2h", "max": "1d", "enforce": true},
            "namespaceGPUQuota": {"*": 64},
            "teamGPUQuota": {"capped": 4, "*": 32},
            "userGPUQuota": {"*": 64},
        });
        let budget = |team: &str, spec: Value| {
            let scope = json!({"namespaces": [self.namespace], "team": team});
            let once = json!({"scope": scope, "period": "Once", "start": "2020-01-01"});
            samples::budget(&self.own_name(team), &merged(once, &spec))
        };
        let grant = json!({
            "name": "deadline", "gpuHours": 2, "cost": "5.00", "expires": "2999-01-01T00:00:00Z", "reason": "a paper",
        });
        let monthly = json!({
            "period": "Monthly", "start": null, "timeZone": "Europe/Berlin", "gpuHours": 5,
            "carryOverPercent": 25, "onExhausted": "Warn",
        });
        let exception =
            json!({"codes": ["disallowed_image_registry"], "values": ["docker.io/vllm"]});
        let objects = [
            samples::policy(self.namespace, &policy),
            budget("hours", json!({"gpuHours": 4, "cost": "9000.00", "grants": [grant]})),
            budget("cost", json!({"cost": "2000.00"})),
            budget("warned", monthly),
            budget(SPARE_BUDGET, json!({"gpuHours": 1})),
            samples::exception(self.namespace, self.namespace, &exception),
        ];
        for object in &objects {
            self.api.create(object)?;
            eventually(&format!("the status of {}", object.name()), || {
                ensure!(!self.api.reread(object)?.items("/status/conditions").is_empty());
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Starts a job of four pods, of which three then succeed and give their GPUs back.
    fn start_and_shrink(&self) -> Result<()> {
        let job = self.start(&self.job("shrinks", "other", pods(4, 4)))?;
        let workload = self.wait_for(&job, Phase::Running)?;
        // A size that lasts less than a second leaves no usage.
        sleep(Duration::from_secs(1));
        let started = format!("{:.0}", Timestamp::now());
        self.api.patch_status(&job, &json!({"succeeded": 3, "startTime": started}))?;
        eventually("the resize's journal entry", || {
            let is_resize = |entry: &Value| {
                entry.text("/event") == "resize" && entry.at("/uid") == workload.at("/metadata/uid")
            };
            ensure!(StoredJournal::read(self.api)?.entries().any(is_resize));
            Ok(())
        })?;
        self.note_resize(&job)
    }

    /// Starts an elastic job and scales it up, for which Kueue replaces its Workload.
    fn start_and_grow(&self) -> Result<()> {
        let elastic = json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}});
        let job = self.start(&self.job("grows", "other", merged(pods(1, 100), &elastic)))?;
        sleep(Duration::from_secs(1));
        self.api.patch(&job, &pods(2, 100))?;
        self.wait_for(&job, Phase::Finished)?;
        self.wait_for(&job, Phase::Running)?;
        self.note_resize(&job)
    }

    fn note_resize(&self, job: &Value) -> Result<()> {
        let time = format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(1));
        self.api.patch(job, &json!({"metadata": {"annotations": {RESIZED_AT: time}}}))?;
        Ok(())
    }

    /// The name of a cluster-scoped object that belongs to this namespace.
    fn own_name(&self, name: &str) -> String {
        format!("{}-{name}", self.namespace)
    }

    fn manifest(&self, kind: &str, name: &str, team: &str) -> Value {
        let metadata = json!({"name": name, "namespace": self.namespace, "labels": {"team": team}});
        samples::workload(kind, &metadata, &samples::template(IMAGE, 2))
    }

    fn job(&self, name: &str, team: &str, patch: Value) -> Value {
        merged(self.manifest("Job", name, team), &patch)
    }

    fn service(&self, name: &str) -> Value {
        self.manifest("LeaderWorkerSet", name, "other")
    }

    fn stored_job(&self, name: &str) -> Result<Value> {
        ClusterState::read(self.api)?.job(self.namespace, name).cloned()
    }

    /// Tries again if it is refused, because the webhook may not have seen the new queue yet.
    fn submit(&self, job: &Value) -> Result<Value> {
        eventually(&format!("{} to be accepted", job.name()), || self.api.create(job))
    }

    /// The webhook skips Kueue's own requests, so such a job reaches the check unchanged and ungated.
    fn submit_past_webhook(&self, job: Value) -> Result<Value> {
        let labels = json!({QUEUE: "gpu", "kueue.x-k8s.io/max-exec-time-seconds": "7200"});
        self.api.as_user(kueue::USER).create(&merged(job, &json!({"metadata": {"labels": labels}})))
    }

    fn start(&self, job: &Value) -> Result<Value> {
        let job = self.submit(job)?;
        self.wait_until_running(&job)?;
        Ok(job)
    }

    fn hold(&self, job: &Value) -> Result<()> {
        self.wait_for(&self.submit(job)?, Phase::Held)?;
        Ok(())
    }

    fn finish(&self, job: &Value) -> Result<()> {
        kubelet::finish_job(self.api, job)?;
        self.wait_for(job, Phase::Finished)?;
        Ok(())
    }

    fn wait_until_running(&self, job: &Value) -> Result<()> {
        self.wait_for(job, Phase::Running)?;
        eventually(&format!("Kueue to resume {}", job.name()), || {
            ensure!(self.api.reread(job)?.at("/spec/suspend") != true);
            Ok(())
        })
    }

    /// Waits until one of the job's Workloads is in this phase, and returns it.
    fn wait_for(&self, job: &Value, phase: Phase) -> Result<Value> {
        eventually(&format!("{} to be {phase:?}", job.name()), || {
            let state = ClusterState::read(self.api)?;
            let found = state.workloads_of(job).find(|workload| Phase::of(workload) == phase);
            found.cloned().with_context(|| {
                format!("its Workloads are {}", state.workloads_of(job).cloned().collect::<Value>())
            })
        })
    }
}

/// Waits long enough for a write to show, if gpugate or Kueue were about to make one.
pub fn settle() {
    sleep(Duration::from_secs(4));
}

fn pods(parallelism: u32, completions: u32) -> Value {
    json!({"spec": {"parallelism": parallelism, "completions": completions}})
}

fn on_model(model: &str) -> Value {
    json!({"spec": {"template": {"spec": {"nodeSelector": {MODEL: model}}}}})
}

/// Makes a job of two pods with node affinity, tolerations and a deadline.
fn placement_and_deadline() -> Value {
    let expressions = json!([
        {"key": MODEL, "operator": "In", "values": [L4]},
        {"key": "example.com/draining", "operator": "DoesNotExist"},
    ]);
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": expressions}]});
    let pod = json!({
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": [
            {"key": "dedicated", "value": "gpu", "effect": "NoSchedule"},
            {"key": "example.com/spot", "operator": "Exists"},
        ],
    });
    merged(
        pods(2, 2),
        &json!({"spec": {"activeDeadlineSeconds": 10_800, "template": {"spec": pod}}}),
    )
}
