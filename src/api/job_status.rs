//! The status of a job of any kind. Each operator has its own fields, so these are read by path.

use serde_json::Value;

use super::meta::{StatusCondition, decode};

/// The condition types, and the phases, with which operators say that a job has ended.
const FINAL_STATES: [&str; 4] = ["Complete", "Completed", "Succeeded", "Failed"];
const PHASE_FIELDS: [&str; 3] =
    ["/status/phase", "/status/jobDeploymentStatus", "/status/applicationState/state"];
const SUSPEND_FIELDS: [&str; 3] =
    ["/spec/suspend", "/spec/runPolicy/suspend", "/spec/rayClusterConfig/suspend"];

pub fn is_suspended(job: &Value) -> bool {
    SUSPEND_FIELDS.iter().any(|field| job.pointer(field).is_some_and(|value| value == true))
}

/// The true condition which says that the job has ended, if it has one.
pub fn final_condition(job: &Value) -> Option<StatusCondition> {
    FINAL_STATES.iter().find_map(|state| true_conditions(job).find(|found| found.kind == *state))
}

/// Whether a condition or a phase says that the job has ended.
pub fn has_ended(job: &Value) -> bool {
    let is_final = |state: &str| FINAL_STATES.iter().any(|known| known.eq_ignore_ascii_case(state));
    let mut phases = PHASE_FIELDS.iter().filter_map(|field| job.pointer(field)?.as_str());
    true_conditions(job).any(|condition| is_final(&condition.kind)) || phases.any(is_final)
}

fn true_conditions(job: &Value) -> impl Iterator<Item = StatusCondition> {
    let conditions = job.pointer("/status/conditions").and_then(Value::as_array);
    let decoded = conditions.into_iter().flatten().filter_map(|entry| decode(entry.clone()).ok());
    decoded.filter(StatusCondition::is_true)
}

/// Returns whether a service has as many ready, current replicas as it wants, or a Job as many active pods.
pub fn has_all_pods(job: &Value) -> bool {
    let count = |path| job.pointer(path).and_then(Value::as_u64);
    match (count("/spec/replicas"), count("/spec/parallelism")) {
        (Some(wanted), _) => ["/status/readyReplicas", "/status/updatedReplicas"]
            .into_iter()
            .all(|path| count(path).unwrap_or(0) >= wanted),
        (None, Some(wanted)) => count("/status/active").unwrap_or(0) >= wanted,
        (None, None) => false,
    }
}
