//! Kueue's protocol: the next write that makes a Workload show a decision.
//!
//! - **ALLOW** sets our check to `Ready`.
//! - **DENY** sets it to `Rejected`, and Kueue deactivates the Workload.
//! - **HOLD** takes two writes. The first deactivates the Workload, which frees its quota. Kueue resets
//!   our check as it evicts, so the second write sets `Retry` with the reason only after that.
//! - **A release** sets the check back to `Pending`, and lifts the hold or the gate. Kueue then reserves
//!   quota and asks us again.
//!
//! Kueue clears its count of requeues when a Workload is deactivated. A hold therefore saves the count
//! in an annotation, and the next ALLOW puts it back.
//!
//! Each function returns None if there is nothing to write now.

use super::annotation::DecisionAnnotation;
use super::checks::our_entries;
use super::decision::Outcome;
use super::planned_start::PlannedStart;
use super::tracked::TrackedWorkload;
use super::write::WorkloadChange;
use crate::model::duration::Seconds;
use crate::model::facts::Facts;
use crate::model::keys;
use crate::model::kueue::{CheckEntry, KueueWorkload};
use crate::model::time::Time;

/// Kueue may deactivate a Workload without quota and leave no mark. It is given this long for that.
const DEACTIVATION_TIME: Seconds = Seconds(2);
/// Kueue is given this long to copy the removal of a gate from the job to its Workload.
const UNGATING_TIME: Seconds = Seconds(5);

/// Returns the write that makes the annotation and our checks show the decision.
pub fn answer(
    tracked: &TrackedWorkload,
    annotation: DecisionAnnotation,
    facts: &Facts,
) -> Option<WorkloadChange> {
    let (state, message) = (annotation.check_state(), annotation.message());
    let checks = checks_to_write(&tracked.workload, facts, |entry| {
        entry.state == state && (state != "Retry" || entry.message == message)
    });
    let annotates = match &tracked.written_decision {
        Some(written) => written.id != annotation.id,
        None => !is_annotated_after_admission(&tracked.workload, &annotation, facts),
    };
    let saved = tracked.workload.saved_requeue_count();
    let restores = annotation.is(Outcome::Allow) && saved > tracked.workload.requeue_count;
    (annotates || !checks.is_empty()).then_some(WorkloadChange::Answer {
        annotation,
        annotates,
        checks,
        requeue_count: restores.then_some(saved),
    })
}

/// Returns the next write for a HOLD or a DENY. `has_run` says that the Workload has an open run.
pub fn hold_or_reject(
    tracked: &TrackedWorkload,
    annotation: DecisionAnnotation,
    has_run: bool,
    facts: &Facts,
    now: Time,
) -> Option<WorkloadChange> {
    let workload = &tracked.workload;
    let is_written =
        tracked.written_decision.as_ref().is_some_and(|written| written.id == annotation.id);
    if tracked.waits_with_quota() && !has_run {
        let (checks, requeue_count) = (Vec::new(), None);
        (!is_written).then_some(WorkloadChange::Answer {
            annotation,
            annotates: true,
            checks,
            requeue_count,
        })
    } else if annotation.is(Outcome::Deny) && workload.has_active_quota() {
        answer(tracked, annotation, facts)
    } else if workload.is_active || !is_written {
        // A DENY without quota is deactivated here too, because Kueue acts on `Rejected` only while the
        // Workload has quota.
        let requeue_count = workload.requeue_count.max(workload.saved_requeue_count());
        let may_write = has_run || !workload.is_active || tracked.may_be_held(now);
        may_write.then_some(WorkloadChange::Deactivate { annotation, requeue_count })
    } else if has_kueue_deactivated(tracked, now) {
        answer(tracked, annotation, facts)
    } else {
        None
    }
}

/// Returns the write that sends a hold's Event again, with the present plan. The annotation is
/// rewritten only if that plan says something new.
pub fn renew(
    annotation: DecisionAnnotation,
    plan: Option<PlannedStart>,
    now: Time,
) -> WorkloadChange {
    let annotates = !PlannedStart::are_alike(annotation.plan.as_ref(), plan.as_ref());
    WorkloadChange::Renew {
        annotation: DecisionAnnotation { plan, ..annotation },
        annotates,
        at: now,
    }
}

/// Returns whether a hold needs no further write.
pub fn is_hold_settled(tracked: &TrackedWorkload, now: Time) -> bool {
    let is_stopped = !tracked.workload.is_active && has_kueue_deactivated(tracked, now);
    !tracked.has_pending_write(now)
        && tracked.unwritten_decision.is_none()
        && (is_stopped || tracked.workload.is_variant())
}

/// Returns the write that lets a gated or held Workload go on to Kueue.
pub fn release(tracked: &TrackedWorkload, facts: &Facts, now: Time) -> Option<WorkloadChange> {
    let workload = &tracked.workload;
    let is_being_ungated = !workload.is_held()
        && tracked.released_at.is_some_and(|time| now.since(time) < UNGATING_TIME);
    // If a held Workload is resumed while it still shows quota, Kueue counts that quota twice.
    if workload.admission.is_some() || is_being_ungated {
        return None;
    }
    Some(WorkloadChange::Release {
        checks: checks_not_in(workload, "Pending", facts),
        is_held: workload.is_held(),
        was_preempted: workload.was_preempted(),
        gates: if workload.is_gated() {
            workload.annotations.get(keys::GATED_BY).cloned()
        } else {
            None
        },
    })
}

/// Returns the write that clears an old answer from a Workload without quota, which Kueue does not do.
/// A `Retry` would block the queue, and a `Ready` would let Kueue admit on any flavor without asking.
pub fn clear_old_answer(workload: &KueueWorkload, facts: &Facts) -> Option<WorkloadChange> {
    let checks = checks_not_in(workload, "Pending", facts);
    (!checks.is_empty()).then_some(WorkloadChange::Release {
        checks,
        is_held: false,
        was_preempted: false,
        gates: None,
    })
}

/// Returns whether Kueue has dealt with a deactivation. It resets our check as it does, so a reason
/// that is written before then is lost.
pub fn has_kueue_deactivated(tracked: &TrackedWorkload, now: Time) -> bool {
    let workload = &tracked.workload;
    workload.evicted.is_some()
        || (workload.admission.is_none() && now.since(tracked.changed_at) > DEACTIVATION_TIME)
}

/// Returns whether this is a plain ALLOW, and all that Kueue waits for. Its annotation then follows
/// the admission. Written before `Ready` it would delay the start, and right after it would conflict
/// with Kueue's own write.
fn is_annotated_after_admission(
    workload: &KueueWorkload,
    annotation: &DecisionAnnotation,
    facts: &Facts,
) -> bool {
    annotation.is(Outcome::Allow)
        && annotation.decision.figures.is_none()
        && workload.admitted.is_none()
        && our_entries(workload, facts).count() == workload.checks.len()
}

fn checks_not_in(workload: &KueueWorkload, state: &str, facts: &Facts) -> Vec<String> {
    checks_to_write(workload, facts, |entry| entry.state == state)
}

/// Returns all our checks if any of them is wrong, and otherwise none. A server-side apply that left
/// one out would remove its fields.
fn checks_to_write(
    workload: &KueueWorkload,
    facts: &Facts,
    is_right: impl Fn(&CheckEntry) -> bool,
) -> Vec<String> {
    if our_entries(workload, facts).all(is_right) {
        return Vec::new();
    }
    our_entries(workload, facts).map(|entry| entry.name.clone()).collect()
}
