//! Watching what becomes of a job, and playing its absent controller.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::samples::{self, GPU};
use xtask::{ValueExt, eventually, merged};

use super::Tenant;

pub fn decision(workload: &Value) -> Value {
    serde_json::from_str(workload.annotation("gpugate.dev/decision")).unwrap_or_default()
}

pub fn check_state(workload: &Value) -> &str {
    workload.text("/status/admissionChecks/0/state")
}

pub fn is_running(workload: &Value) -> bool {
    workload.is("Admitted") && !workload.is("Evicted") && !workload.is("Finished")
}

pub fn is_held(workload: &Value) -> bool {
    check_state(workload) == "Retry"
        && workload.label("gpugate.dev/held") == "true"
        && workload["spec"]["active"] == false
}

/// Long enough for a wrong write to show, if one were coming.
pub fn settle() {
    std::thread::sleep(Duration::from_secs(3));
}

impl<'a> Tenant<'a> {
    /// With a ClusterQueue of its own behind its LocalQueue `gpu`, which its policy makes the default.
    pub fn with_quota(
        cluster: &'a xtask::cluster::Cluster,
        name: &str,
        gpus: u64,
        spec: Value,
    ) -> Result<Self> {
        let tenant = Self::without_queue(
            cluster,
            name,
            merged(json!({"queue": {"default": "gpu"}}), &spec),
        )?;
        tenant
            .add_queue("gpu", samples::cluster_queue(name, &["a100", "l4"], gpus, &["gpugate"]))?;
        Ok(tenant)
    }

    pub fn add_queue(&self, local: &str, cluster_queue: Value) -> Result<()> {
        self.api.apply(&cluster_queue)?;
        self.api.apply(&samples::local_queue(&self.name, local, cluster_queue.name())).map(drop)
    }

    /// Changes the policy and keeps its default queue.
    pub fn set_rules(&self, spec: Value) -> Result<()> {
        self.set_policy(merged(json!({"queue": {"default": "gpu"}}), &spec))
    }

    pub fn change_queue(&self, spec: Value) -> Result<()> {
        self.api
            .patch(
                &samples::kueue("ClusterQueue", &self.name, &Value::Null),
                &json!({"spec": spec}),
            )
            .map(drop)
    }

    pub fn submit(&self, name: &str, gpus: u64, patch: Value) -> Result<Value> {
        let job = merged(
            self.workload("Job", name, gpus),
            &json!({"metadata": {"labels": {samples::QUEUE: "gpu"}}}),
        );
        self.api.create(&merged(job, &patch))
    }

    pub fn workloads(&self) -> Result<Vec<Value>> {
        self.api.list(&format!("/apis/kueue.x-k8s.io/v1beta2/namespaces/{}/workloads", self.name))
    }

    /// A Workload of this job, once one is as wanted.
    pub fn wait(&self, job: &Value, what: &str, is_so: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("{} to be {what}", job.name()), || {
            let mut own = self.workloads()?;
            own.retain(|workload| {
                workload.at("/metadata/ownerReferences/0/uid") == job.at("/metadata/uid")
            });
            let seen = own
                .iter()
                .map(|w| {
                    format!(
                        "{} {} {}",
                        w.at("/spec/active"),
                        w["metadata"]["annotations"],
                        w["status"]
                    )
                })
                .collect::<String>();
            own.into_iter().find(&is_so).context(seen)
        })
    }

    pub fn running(&self, job: &Value) -> Result<Value> {
        let workload = self.wait(job, "running", |w| {
            is_running(w) && check_state(w) == "Ready" && !decision(w).is_null()
        })?;
        eventually("the job to be resumed", || {
            ensure!(self.api.reread(job)?["spec"]["suspend"] != true);
            Ok(workload.clone())
        })
    }

    /// Held for this reason, with no quota kept.
    pub fn held(&self, job: &Value, code: &str) -> Result<Value> {
        let workload = self
            .wait(job, "held", |w| is_held(w) && decision(w)["code"] == code && w.is("Evicted"))?;
        assert!(workload.text("/status/admissionChecks/0/message").starts_with(code));
        if job["kind"] != "LeaderWorkerSet" {
            self.wait(job, "without quota", |w| is_held(w) && !w.is("QuotaReserved"))?;
            assert_eq!(self.api.reread(job)?["spec"]["suspend"], true);
        }
        Ok(workload)
    }

    pub fn rejected(&self, job: &Value, code: &str) -> Result<Value> {
        let workload = self.wait(job, "rejected", |w| {
            check_state(w) == "Rejected" && w.is("Evicted") && w["spec"]["active"] == false
        })?;
        assert_eq!(
            (&decision(&workload)["decision"], &decision(&workload)["code"]),
            (&json!("DENY"), &json!(code))
        );
        assert!(!workload.is("Admitted") && workload.label("gpugate.dev/held").is_empty());
        assert!(self.event(job, "Rejected")?.starts_with(code));
        Ok(workload)
    }

    /// The message of gpugate's Event on the job.
    pub fn event(&self, job: &Value, reason: &str) -> Result<String> {
        eventually(reason, || {
            let selector = format!(
                "involvedObject.uid={},reason={reason},source=gpugate",
                job.text("/metadata/uid")
            );
            let events = self.api.list(&format!(
                "/api/v1/namespaces/{}/events?fieldSelector={selector}",
                self.name
            ))?;
            Ok(events.first().context("no such Event")?.text("/message").to_owned())
        })
    }

    /// As the Job controller would.
    pub fn finish(&self, job: &Value) -> Result<()> {
        let time = format!("{:.0}", jiff::Timestamp::now());
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        self.api
            .patch_status(
                job,
                &json!({"startTime": time, "completionTime": time, "conditions": conditions}),
            )
            .map(drop)
    }

    /// The most GPUs that have been cleared to run at once, over every change from now on.
    pub fn watch_peak(&self) -> Result<Arc<AtomicU64>> {
        let events = self
            .api
            .watch(&format!("/apis/kueue.x-k8s.io/v1beta2/namespaces/{}/workloads", self.name))?;
        let peak = Arc::new(AtomicU64::new(0));
        let seen = Arc::clone(&peak);
        std::thread::spawn(move || {
            let mut cleared: HashMap<String, u64> = HashMap::new();
            for event in events {
                let workload = &event["object"];
                let counts = event["type"] != "DELETED"
                    && (check_state(workload) == "Ready" || workload.is("Admitted"))
                    && !workload.is("Evicted")
                    && !workload.is("Finished");
                let sets =
                    workload.items("/status/admission/podSetAssignments").iter().filter(|_| counts);
                cleared.insert(
                    workload.name().to_owned(),
                    sets.filter_map(|set| set["resourceUsage"][GPU].text("").parse::<u64>().ok())
                        .sum(),
                );
                seen.fetch_max(cleared.values().sum(), Ordering::Relaxed);
            }
        });
        Ok(peak)
    }
}
