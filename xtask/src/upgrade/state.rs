//! The jobs, Workloads and budgets that the API server holds at one moment.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;

use crate::ValueExt;
use crate::api::Api;

pub const WORKLOADS: &str = "/apis/kueue.x-k8s.io/v1beta2/workloads";
pub const BUDGETS: &str = "/apis/gpugate.dev/v1alpha1/gpubudgets";
const JOBS: [&str; 2] =
    ["/apis/batch/v1/jobs", "/apis/leaderworkerset.x-k8s.io/v1/leaderworkersets"];

#[derive(Clone)]
pub struct ClusterState {
    /// Jobs and LeaderWorkerSets.
    pub jobs: Vec<Value>,
    pub workloads: Vec<Value>,
    pub budgets: Vec<Value>,
}

impl ClusterState {
    pub fn read(api: &Api) -> Result<Self> {
        let mut jobs = Vec::new();
        for path in JOBS {
            jobs.extend(api.list(path)?);
        }
        Ok(Self { jobs, workloads: api.list(WORKLOADS)?, budgets: api.list(BUDGETS)? })
    }

    pub fn job(&self, namespace: &str, name: &str) -> Result<&Value> {
        let is_named =
            |job: &&Value| job.text("/metadata/namespace") == namespace && job.name() == name;
        self.jobs.iter().find(is_named).with_context(|| format!("{namespace}/{name} is gone"))
    }

    /// An elastic job has a Workload for each size that it has had. Other jobs have one.
    pub fn workloads_of(&self, job: &Value) -> impl Iterator<Item = &Value> {
        let uid = job.text("/metadata/uid");
        self.workloads
            .iter()
            .filter(move |workload| workload.text("/metadata/ownerReferences/0/uid") == uid)
    }
}

/// What has become of a Workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Admitted, with gpugate's ALLOW on it.
    Running,
    /// Deactivated by gpugate until there is room, and holding no quota.
    Held,
    Rejected,
    /// Evicted after it was allowed to run.
    Stopped,
    Finished,
    /// On its way to one of the other phases.
    Pending,
}

impl Phase {
    pub fn of(workload: &Value) -> Self {
        if workload.is("Finished") {
            return Self::Finished;
        }
        let is_active = workload.at("/spec/active") != false;
        let is_evicted = workload.is("Evicted");
        let has_held_label = workload.label("gpugate.dev/held") == "true";
        let has_quota = workload.is("QuotaReserved");
        match (decision(workload).text("/decision"), check_state(workload)) {
            ("ALLOW", _) if is_evicted => Self::Stopped,
            ("ALLOW", "Ready") if is_active && workload.is("Admitted") => Self::Running,
            ("HOLD", "Retry") if !is_active && has_held_label && !has_quota => Self::Held,
            ("DENY", "Rejected") if !is_active && is_evicted && !has_quota => Self::Rejected,
            _ => Self::Pending,
        }
    }
}

/// The Workload's decision annotation, or null if it has none.
pub fn decision(workload: &Value) -> Value {
    serde_json::from_str(workload.annotation("gpugate.dev/decision")).unwrap_or_default()
}

/// The state of gpugate's entry among the Workload's admission checks.
pub fn check_state(workload: &Value) -> &str {
    workload.text("/status/admissionChecks/0/state")
}

/// When this condition became True, if it is.
pub fn true_since(workload: &Value, condition: &str) -> Option<Timestamp> {
    if !workload.is(condition) {
        return None;
    }
    workload.condition(condition).text("/lastTransitionTime").parse().ok()
}

/// `namespace/Kind/name`, which is how `gpugate usage` names a job.
pub fn full_name(object: &Value) -> String {
    format!("{}/{}/{}", object.text("/metadata/namespace"), object.text("/kind"), object.name())
}
