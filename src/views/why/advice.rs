//! What a state means, when it may change, and what to run next.

use serde::Serialize;

use super::context::JobContext;
use super::rollout::StuckRollout;
use crate::limits::planner::NoStart;
use crate::limits::replacements::LEADER_BEHIND;
use crate::model::prose::shell_word;
use crate::model::time::Time;
use crate::model::{keys, rollout};
use crate::policy::finding::Code;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::views::objects::ParsedWorkload;
use crate::views::progress::{JobState, Layer, StageStatus};

const DOCTOR: &str = "gpugate doctor";
const MAX_POD_NAMES: usize = 5;

#[derive(Serialize)]
pub struct Advice {
    /// What the state means.
    pub summary: String,
    /// When the state may change.
    pub changes: String,
    /// The one command to run next.
    pub next: String,
}

fn advice(summary: &str, changes: &str, next: &str) -> Advice {
    Advice { summary: summary.to_owned(), changes: changes.to_owned(), next: next.to_owned() }
}

pub fn advise(
    context: &JobContext,
    status: &StageStatus,
    workload: Option<&ParsedWorkload>,
    now: Time,
) -> Advice {
    let job = format!("{}/{}", context.kind.to_lowercase(), context.name);
    let workload_name = workload.map_or("", |workload| &workload.model.name);
    // Kueue keeps its finalizer on a stopped group's pods until their Workload is deleted.
    let is_pod_group = workload.is_some_and(|workload| !workload.model.group_members.is_empty());
    let to_delete = if is_pod_group { &format!("workload/{workload_name}") } else { &job };
    let delete = kubectl(context, &["delete", to_delete]);
    let events = kubectl(context, &["events", "--for", &job]);
    let inspect = match (&status.pod, &status.container) {
        (Some(pod), Some(container)) => kubectl(context, &["logs", pod, "-c", container]),
        (Some(pod), None) if status.layer == Layer::None => kubectl(context, &["logs", pod]),
        (Some(pod), None) => kubectl(context, &["describe", "pod", pod]),
        (None, _) => kubectl(context, &["describe", &job]),
    };
    let is_workload_held = workload.is_some_and(|workload| workload.model.is_held());
    let refusal = context.refused_replacement().filter(|_| !is_workload_held);
    match (status.state, status.layer) {
        (JobState::Held, _) if refusal.is_some_and(|it| it.message.contains(LEADER_BEHIND)) => {
            advice(
                "One of its pods is terminating, and gpugate's leader has not counted that yet.",
                "The new pod starts by itself when the leader has caught up, or the old pod has ended.",
                DOCTOR,
            )
        }
        (JobState::Held, _) if refusal.is_some() => advice(
            "One of its pods is terminating, and its cap has no room for a new pod beside that one.",
            "The new pod starts by itself when the old one has ended, or the cap has room.",
            &kubectl(context, &["get", "pods"]),
        ),
        (JobState::Running, _) if context.is_lingering_pod() => advice(
            "It runs on although its job has ended. Its GPUs are charged, and fill caps and budgets.",
            "When it ends, or is deleted and its grace period is over.",
            &delete,
        ),
        (JobState::Held, _) => {
            let plan = workload.and_then(|workload| context.planned_start(&workload.model));
            let annotation = workload.and_then(|workload| DecisionAnnotation::on(&workload.model));
            plan.as_ref()
                .and_then(|plan| held_in_unusable_queue(context, plan.reason?))
                .unwrap_or_else(|| held(context, annotation, plan.and_then(|it| it.start), now))
        }
        (JobState::Queued, _) => queued(context),
        (JobState::Rejected, layer) => advice(
            if layer == Layer::Policy {
                "gpugate's policy has rejected it."
            } else {
                "Another AdmissionCheck has rejected it."
            },
            "This is final. Delete the job, fix it and submit it again.",
            &delete,
        ),
        (JobState::TimedOut, _) => advice(
            "It was stopped at the end of its run time.",
            "This is final. Submit the job again with a longer run time in the annotation \
             gpugate.dev/estimated-hours.",
            &delete,
        ),
        (JobState::Gated | JobState::Checking, Layer::Policy) => advice(
            "It waits for gpugate's decision.",
            "Within seconds. If this lasts, gpugate is down or cannot write its journal.",
            DOCTOR,
        ),
        (JobState::Gated | JobState::Checking, _) => advice(
            "It has quota, and Kueue waits for another AdmissionCheck.",
            "When that check answers.",
            &kubectl(context, &["describe", "workload", workload_name]),
        ),
        (JobState::Paused, Layer::Quota) => {
            let patch = r#"{"spec":{"active":true}}"#;
            advice(
                "Its Workload has been deactivated.",
                "When someone who may edit the Workload activates it again.",
                &kubectl(
                    context,
                    &["patch", "workload", workload_name, "--type=merge", "-p", patch],
                ),
            )
        }
        (JobState::Paused, _) => advice(
            "It is suspended, and in no queue.",
            "When its owner resumes it.",
            &kubectl(context, &["edit", &job]),
        ),
        (JobState::NotQueued, _) => advice(
            "It names a queue, and Kueue has made no Workload for it.",
            "Within seconds. If this lasts, Kueue is down, or does not manage this kind or \
             namespace.",
            &events,
        ),
        (JobState::NoPods, _) => advice(
            "Nothing holds it back, and its controller has made no pod.",
            "When that controller creates its pods.",
            &events,
        ),
        (JobState::Unschedulable, _) => advice(
            "It is admitted, and no node can take one of its pods.",
            "When a node that fits has room, or is added.",
            &inspect,
        ),
        (JobState::Scheduling, _) => advice(
            "It is admitted, and one of its pods has no node yet.",
            "When the scheduler places that pod.",
            &inspect,
        ),
        (JobState::Starting, _) => advice(
            "Its pods have nodes, and are starting.",
            "When their images are pulled and their volumes mounted.",
            &inspect,
        ),
        (JobState::Failing, _) => advice(
            "It was admitted and placed, and one of its pods fails.",
            "When the application or its image is fixed.",
            &inspect,
        ),
        (JobState::Failed, _) => {
            advice("It has failed.", "This is final. Fix the job and submit it again.", &inspect)
        }
        (JobState::Unknown, _) => {
            let hidden =
                if context.workloads.is_none() { "workloads.kueue.x-k8s.io" } else { "pods" };
            advice(
                "You are not allowed to see enough to tell.",
                &format!("Unknown. Ask for the right to list {hidden}."),
                &kubectl(context, &["auth", "can-i", "list", hidden]),
            )
        }
        (JobState::Succeeded | JobState::Finished | JobState::Idle, _) => advice(
            "It has finished.",
            "This is final. To run the job again, submit it again.",
            &inspect,
        ),
        (JobState::Running | JobState::Placed | JobState::Admitted, _) => {
            let changes = match workload.and_then(ParsedWorkload::deadline) {
                Some(deadline) => &format!("Kueue stops it at {}.", future_time(deadline, now)),
                None => "When it ends, or is preempted.",
            };
            advice("It is running.", changes, &inspect)
        }
    }
}

fn queued(context: &JobContext) -> Advice {
    let is_queue_hidden = context.forbidden.iter().any(|what| what.starts_with("LocalQueue"));
    if context.local_queue.is_none() && !is_queue_hidden {
        return advice(
            "Its LocalQueue does not exist.",
            "When it is created, or the job names another.",
            &kubectl(context, &["get", "localqueues"]),
        );
    }
    match context.queue_objects().find(|object| object.inactive_message.is_some()) {
        Some(inactive) => advice(
            "Its queue admits nothing at present.",
            &format!("When an administrator makes {} {} active.", inactive.kind, inactive.name),
            &kubectl(
                context,
                &["describe", "localqueue", context.queue_name().unwrap_or_default()],
            ),
        ),
        None => advice(
            "It waits for Kueue's quota.",
            "When admitted work in its ClusterQueue ends or is preempted. If it asks for more \
             than the limit, it will never start.",
            &kubectl(context, &["get", "workloads"]),
        ),
    }
}

/// The advice for a held job that its queue could not start even if its limits had room.
fn held_in_unusable_queue(context: &JobContext, reason: NoStart) -> Option<Advice> {
    let (summary, changes) = match reason {
        NoStart::QueueStopped | NoStart::QueueInactive => (
            "gpugate holds it, and its queue admits nothing at present.",
            "When an administrator makes the queue active. Or submit the job again to another queue.",
        ),
        NoStart::QueueTooSmall => (
            "gpugate holds it, and its queue is too small for it.",
            "Only if the queue gets more quota. Submit the job again with fewer GPUs, or to a larger queue.",
        ),
        _ => return None,
    };
    Some(advice(summary, changes, &kubectl(context, &["get", "localqueues"])))
}

fn held(
    context: &JobContext,
    annotation: Option<DecisionAnnotation>,
    planned_start: Option<Time>,
    now: Time,
) -> Advice {
    let code = annotation.as_ref().and_then(|annotation| annotation.decision.code);
    if let Some(advice) = code.and_then(|code| stuck_rollout(context, code)) {
        return advice;
    }
    let rejects_at = annotation.as_ref().and_then(|annotation| annotation.rejects_at);
    if let Some(time) = rejects_at.filter(|_| code != Some(Code::MalformedPolicy)) {
        return advice(
            "It was accepted earlier, and a rule, a limit or a price would now reject it.",
            &format!(
                "When an administrator undoes that change. Otherwise it is rejected at {}.",
                future_time(time, now)
            ),
            &kubectl(context, &["events", "--types=Warning"]),
        );
    }
    if annotation.as_ref().is_some_and(|annotation| annotation.preempted) {
        return advice(
            "gpugate has stopped it for a job of higher priority under the same cap.",
            "It starts again by itself when that cap has room.",
            &kubectl(context, &["get", "workloads", "-L", keys::HELD]),
        );
    }
    let is_held_by_pods = context.held_by_pods.iter().any(|held| held.fills_limits);
    match code {
        Some(Code::BudgetExhausted) => {
            let resets_at =
                annotation.and_then(|annotation| annotation.decision.figures?.resets_at);
            let changes = match (resets_at, planned_start) {
                (Some(reset), Some(start)) if start > reset => &format!(
                    "At its planned start, {}. Sooner on a grant, or a refund from work that ends early.",
                    future_time(start, now)
                ),
                (Some(time), _) => &format!(
                    "At {}, when the budget resets. Sooner on a grant, or a refund from work that \
                     ends early.",
                    future_time(time, now)
                ),
                (None, _) => "On a grant, a higher limit, or a refund from work that ends early.",
            };
            let next = format!("gpugate balance -n {}", shell_word(&context.namespace));
            advice("gpugate holds it until its budget has room.", changes, &next)
        }
        Some(Code::MalformedPolicy) => {
            let mut changes = "When an administrator fixes the policy.".to_owned();
            if let Some(time) = rejects_at {
                changes += &format!(" Otherwise it is rejected at {}.", future_time(time, now));
            }
            advice("gpugate holds it because a policy is malformed.", &changes, DOCTOR)
        }
        Some(Code::Undecidable) => advice(
            "gpugate holds it because something that it is judged by, such as a price, cannot be read.",
            "It starts by itself once an administrator has corrected that.",
            DOCTOR,
        ),
        Some(code) if is_of_cap(code) && is_held_by_pods => {
            let names = context.lingering_pods.iter().map(|pod| &*pod.job.name).take(MAX_POD_NAMES);
            // With no lingering pod here, the pods are unqueued or in the team's other namespaces.
            let next = if context.lingering_pods.is_empty() {
                "gpugate audit".to_owned()
            } else {
                kubectl(context, &["get", "pods"].into_iter().chain(names).collect::<Vec<_>>())
            };
            advice(
                "gpugate holds it until a cap on GPUs has room. Pods of jobs that have ended, or were \
                 never queued, hold GPUs too.",
                "It starts by itself when those pods, or other work under that cap, have ended.",
                &next,
            )
        }
        Some(code) if is_of_cap(code) => advice(
            "gpugate holds it until a cap on GPUs has room.",
            "It starts by itself when other work under that cap ends. Fewer GPUs, or a short time \
             limit in the label kueue.x-k8s.io/max-exec-time-seconds, may let it start before other \
             held work.",
            &kubectl(context, &["get", "workloads", "-L", keys::HELD]),
        ),
        _ => advice(
            "gpugate's policy holds it.",
            "It starts by itself once the reason for the hold no longer applies.",
            &kubectl(context, &["events", "--types=Warning"]),
        ),
    }
}

/// The advice for a Deployment whose new pod is held with this code while its old pods wait for it.
fn stuck_rollout(context: &JobContext, code: Code) -> Option<Advice> {
    let StuckRollout { replicas, running, surges_first } = StuckRollout::of(context)?;
    let name = context.name.as_str();
    if code == Code::BudgetExhausted && running < replicas {
        Some(advice(
            "Its budget is spent, and it cannot roll out without growing.",
            &format!("When it is scaled back to {running}, or the budget has room."),
            &kubectl(context, &["scale", "deployment", name, &format!("--replicas={running}")]),
        ))
    } else if code == Code::BudgetExhausted && surges_first {
        Some(advice(
            "Its budget is spent, and this rollout would raise what it uses.",
            "When the rollout is undone, or the budget has room.",
            &kubectl(context, &["rollout", "undo", "deployment", name]),
        ))
    } else if is_of_cap(code) && running < replicas {
        Some(advice(
            "It cannot roll out while its cap has no room for all of its replicas.",
            &format!("When it is scaled back to {running}, or other work under that cap ends."),
            &kubectl(context, &["scale", "deployment", name, &format!("--replicas={running}")]),
        ))
    } else if is_of_cap(code) && surges_first {
        Some(advice(
            "It cannot roll out: its cap has no room for a new pod beside the old ones.",
            "When it may stop an old pod first, with maxSurge: 0. Otherwise only if other work under that cap ends.",
            &kubectl(context, &["patch", "deployment", name, "-p", rollout::NO_SURGE]),
        ))
    } else {
        None
    }
}

fn is_of_cap(code: Code) -> bool {
    matches!(code, Code::OverNamespaceQuota | Code::OverTeamQuota | Code::OverUserQuota)
}

/// A kubectl command in the job's namespace, quoted for a shell.
fn kubectl(context: &JobContext, arguments: &[&str]) -> String {
    let arguments = arguments.iter().copied().chain(["-n", &context.namespace]);
    format!("kubectl {}", arguments.map(shell_word).collect::<Vec<_>>().join(" "))
}

fn future_time(time: Time, now: Time) -> String {
    format!("{time} (in {})", time.since(now).as_age())
}
