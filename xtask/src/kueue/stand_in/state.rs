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

/// Sets a condition. Its transition time changes only if its status does.
pub fn with_condition(
    workload: Value,
    kind: &str,
    is_true: bool,
    reason: &str,
    message: &str,
) -> Value {
    let status = if is_true { "True" } else { "False" };
    let before = workload.condition(kind);
    let since = if before.text("/status") == status {
        before.text("/lastTransitionTime").to_owned()
    } else {
        now()
    };
    let condition = json!({
        "type": kind, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": since, "observedGeneration": workload.at("/metadata/generation"),
    });
    let others =
        workload.items("/status/conditions").iter().filter(|other| other.text("/type") != kind);
    let conditions: Vec<Value> = others.cloned().chain([condition]).collect();
    with_status(workload, &json!({"conditions": conditions}))
}

pub fn finished(workload: &Value, reason: &str) -> Value {
    with_condition(workload.clone(), "Finished", true, reason, "")
}

/// A new entry for `status.admissionChecks`.
pub fn pending(name: &str) -> Value {
    json!({"name": name, "state": "Pending", "message": "", "lastTransitionTime": now()})
}

/// Marks the Workload as evicted. Like Kueue, this resets every check to Pending and drops its message.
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

/// The first admission check that is in this state.
pub fn check_in<'a>(workload: &'a Value, state: &str) -> Option<&'a Value> {
    workload.items("/status/admissionChecks").iter().find(|check| check.text("/state") == state)
}

/// The seconds for which the Workload has been admitted, over all its runs.
pub fn time_used(workload: &Value) -> Option<i64> {
    let past = workload.at("/status/accumulatedPastExecutionTimeSeconds").as_i64();
    if !workload.is("Admitted") {
        return past;
    }
    let since: Timestamp =
        workload.condition("Admitted").text("/lastTransitionTime").parse().ok()?;
    Some(Timestamp::now().as_second() - since.as_second() + past.unwrap_or(0))
}
