//! Edits to a Workload's status.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{ValueExt, merged};

pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

pub fn is_active(workload: &Value) -> bool {
    workload.at("/spec/active") != false
}

pub fn with_status(workload: Value, status: &Value) -> Value {
    merged(workload, &json!({"status": status}))
}

pub fn with_condition(
    workload: Value,
    kind: &str,
    holds: bool,
    reason: &str,
    message: &str,
) -> Value {
    let status = if holds { "True" } else { "False" };
    let before = workload.condition(kind);
    let since = if before.text("/status") == status {
        before.text("/lastTransitionTime").to_owned()
    } else {
        now()
    };
    let condition = json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since});
    let others =
        workload.items("/status/conditions").iter().filter(|other| other.text("/type") != kind);
    let conditions: Vec<Value> = others.cloned().chain([condition]).collect();
    with_status(workload, &json!({"conditions": conditions}))
}

pub fn pending(name: &str) -> Value {
    json!({"name": name, "state": "Pending", "message": "", "lastTransitionTime": now()})
}

/// An eviction also puts every check back to Pending, and so loses its message.
pub fn evicted(workload: Value, reason: &str, message: &str) -> Value {
    let checks: Vec<Value> = workload
        .items("/status/admissionChecks")
        .iter()
        .map(|check| pending(check.text("/name")))
        .collect();
    with_status(
        with_condition(workload, "Evicted", true, reason, message),
        &json!({"admissionChecks": checks}),
    )
}

pub fn check_in<'a>(workload: &'a Value, state: &str) -> Option<&'a Value> {
    workload.items("/status/admissionChecks").iter().find(|check| check.text("/state") == state)
}

/// Seconds that it has been admitted, over all its runs.
pub fn time_used(workload: &Value) -> Option<i64> {
    let past = workload.at("/status/accumulatedPastExecutionTimeSeconds").as_i64();
    let since = workload
        .condition("Admitted")
        .text("/lastTransitionTime")
        .parse::<Timestamp>()
        .ok()
        .filter(|_| workload.is("Admitted"));
    since.map(|since| Timestamp::now().as_second() - since.as_second() + past.unwrap_or(0)).or(past)
}
