//! Checks that a workload will be queued by Kueue, in a queue that asks our AdmissionCheck.

use super::results::RuleResults;
use crate::model::facts::MissingFact;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::model::prose::{joined, quoted};
use crate::model::workload::{NotAChild, Workload};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::queue_size::{self, TooSmall};
use crate::policy::route::Route;

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let workload = context.workload;
    let queue_spec = policy.spec.queue.as_ref();
    let is_limited = context.is_capped_by(policy) || context.is_budgeted();
    let is_leaving = is_leaving_queue(context);
    // Kueue assigns the flavors, so `allowedFlavors` has little effect on work outside a queue.
    let rule_applies =
        queue_spec.is_some() || is_limited || is_leaving || !policy.flavors().is_empty();
    if !rule_applies
        || (workload.queueing.is_queued_by_another
            && (context.queue.is_none() || workload.is_accelerated()))
    {
        return;
    }
    let is_required = is_queue_required(context, policy);
    if let Some(QueueViolation { code, field, problem, fix }) =
        wrong_queue_in_group(context, policy)
    {
        results.add(code, field, problem, fix).with_values(context.queue);
        return;
    }
    let route_violation = match route_violation(context) {
        Ok(violation) => violation,
        Err(need) => {
            results.skip("queue.required", &need).could_refuse = is_required;
            None
        }
    };
    let bypass = unverified_owner(context).or_else(|| ignored_by_kueue(context));
    for QueueViolation { code, field, problem, fix } in route_violation.into_iter().chain(bypass) {
        // More GPUs outside the check are a worse violation of the same kind.
        let violation = results.add(code, field, problem, fix).with_values(context.queue);
        violation.warning_only_if(!is_required).with_amount(workload.gpus().units());
    }
    if context.queue.is_some() {
        check_queueable(context, results);
    }
}

/// Warns of a queue that could not hold the workload even if it were empty.
pub fn check_size(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    if context.is_first(policy)
        && let Route::Through { name, .. } = &context.route
        && let Some(TooSmall { needed, most }) =
            queue_size::too_small(context.snapshot, &context.route)
    {
        let problem = format!(
            "needs {} at once, and ClusterQueue {} can give it at most {most}, so it will not start.",
            needed.counted(),
            quoted(name)
        );
        let fix = "Ask for fewer GPUs, use another queue, or ask an administrator for more quota.";
        results.add(Code::QueueTooSmall, FieldPath::of("spec"), problem, fix).warning_only_if(true);
    }
}

/// Returns whether the policy refuses work that would run without passing our AdmissionCheck.
pub fn is_queue_required(context: &EvalContext<'_>, policy: &Policy) -> bool {
    policy.requires_queue(|| {
        context.is_capped_by(policy) || context.is_budgeted() || is_leaving_queue(context)
    })
}

struct QueueViolation {
    code: Code,
    field: FieldPath,
    problem: String,
    fix: String,
}

/// Returns a violation if a member of a pod group lacks the queue that the policies give it. The
/// webhook cannot set the queue on only one member, so the submitter has to set it.
fn wrong_queue_in_group(context: &EvalContext<'_>, policy: &Policy) -> Option<QueueViolation> {
    if !context.workload.queueing.is_group_member || policy.spec.queue.is_none() {
        return None;
    }
    let wanted = context.policy_queue()?;
    let (code, problem) = match (context.workload.queue(), context.queue) {
        (None, None) => (Code::MissingQueue, "is not set".to_owned()),
        (Some(named), _) if named != wanted => {
            (Code::NotQueueable, format!("is {}, which the policy overrides", quoted(named)))
        }
        _ => return None,
    };
    let problem = format!("{problem}, and gpugate cannot set it on only some pods of a pod group.");
    let fix = format!("Set {} to {wanted} on every pod of the group.", keys::QUEUE);
    Some(QueueViolation { code, field: context.workload.label_path(keys::QUEUE), problem, fix })
}

/// Returns whether an update removes the workload's queue, or moves the workload out of a queue
/// that has our AdmissionCheck.
fn is_leaving_queue(context: &EvalContext<'_>) -> bool {
    let Some(old) = context.old.filter(|old| old.queue().is_some() && old.queue() != context.queue)
    else {
        return false;
    };
    context.queue.is_none()
        || Route::of(old, old.queue(), context.snapshot).asks_our_check(&context.snapshot.facts)
            == Ok(true)
}

/// Returns a violation if the workload has no queue, or if its queue does not exist or would not
/// ask our AdmissionCheck.
fn route_violation(context: &EvalContext<'_>) -> Result<Option<QueueViolation>, MissingFact> {
    let (workload, facts) = (context.workload, &context.snapshot.facts);
    let queue_problem =
        |rest: String| format!("is {}, {rest}", quoted(context.queue.unwrap_or_default()));
    let choose_a_queue = || match facts.queues_in(&workload.namespace).as_slice() {
        [] => "Ask an administrator for a LocalQueue in this namespace.".to_owned(),
        queues if workload.queueing.is_group_member => {
            format!("Set {} to {} on every pod of the group.", keys::QUEUE, joined(queues, "or"))
        }
        queues => format!("Set {} to {}.", keys::QUEUE, joined(queues, "or")),
    };
    let (code, problem, fix) = match &context.route {
        Route::Unknown(need) => return Err(need.clone()),
        Route::Unqueued => {
            let problem = format!("has no {}, so it would run outside Kueue.", quoted(keys::QUEUE));
            let field = workload.metadata.at("labels");
            return Ok(Some(QueueViolation {
                code: Code::MissingQueue,
                field,
                problem,
                fix: choose_a_queue(),
            }));
        }
        Route::NoLocalQueue => {
            let problem = queue_problem(format!(
                "but namespace {} has no such LocalQueue.",
                workload.namespace
            ));
            (Code::UnknownQueue, problem, choose_a_queue())
        }
        Route::NoClusterQueue(name) => (
            Code::UnknownQueue,
            queue_problem(format!("whose ClusterQueue {} does not exist.", quoted(name))),
            "Use another queue, or ask an administrator to create it.".to_owned(),
        ),
        Route::Offered(_) => return Ok(None),
        Route::Through { .. } if context.route.asks_our_check(facts)? => return Ok(None),
        Route::Through { name, .. } => (
            Code::QueueNotGated,
            queue_problem(format!(
                "whose ClusterQueue {} would not ask gpugate's AdmissionCheck.",
                quoted(name)
            )),
            "Use another queue, or ask an administrator to attach the check for these flavors."
                .to_owned(),
        ),
    };
    Ok(Some(QueueViolation { code, field: workload.label_path(keys::QUEUE), problem, fix }))
}

/// Returns a violation if the object names a queued job as its controller. Kueue trusts the
/// ownerReference, and makes no Workload for such an object. Verified children are exempt from the
/// rules, so an object that gets here only claims to be a child, or is not covered by its owner.
fn unverified_owner(context: &EvalContext<'_>) -> Option<QueueViolation> {
    let owner = context.workload.controller.as_ref()?;
    if !context.snapshot.settings.catalogue.kind_of(owner)?.is_queued() {
        return None;
    }
    if context.workload.queueing.has_unqueued_launcher {
        return None;
    }
    if let Some(NotAChild { problem, fix, has_queued_ancestor }) =
        &context.workload.queueing.not_a_child
    {
        return has_queued_ancestor.then(|| QueueViolation {
            code: Code::NotQueueable,
            field: FieldPath::of("spec"),
            problem: format!("{problem}, and Kueue does not queue the child of a queued job."),
            fix: fix.clone(),
        });
    }
    // Ray's autoscaler resizes the cluster of an elastic job, and Kueue follows.
    if context.workload.is_elastic()
        && context.workload.kind == "RayCluster"
        && ["RayJob", "RayService"].contains(&owner.kind.as_str())
        && context.old.is_some_and(|old| old.controller.as_ref() == Some(owner))
    {
        return None;
    }
    let problem = format!(
        "names {} {} as its controller, so Kueue would not queue it, but that controller did not send it.",
        owner.kind,
        quoted(&owner.name),
    );
    let fix = format!("Change the {} instead, or remove the reference.", owner.kind);
    Some(QueueViolation {
        code: Code::NotQueueable,
        field: FieldPath::of("metadata.ownerReferences"),
        problem,
        fix,
    })
}

/// Returns a violation if the workload has a queue, but Kueue has left its pods free to run.
///
/// Kueue's webhook suspends or gates whatever it will queue. That webhook ignores a kind that is
/// not enabled, a namespace that Kueue does not manage, and a queue label that a later webhook
/// adds.
fn ignored_by_kueue(context: &EvalContext<'_>) -> Option<QueueViolation> {
    let workload = context.workload;
    let queue = workload.queue()?;
    let is_ignored = context.is_after_kueue
        && workload.queueing.has_unblocked_pods
        && matches!(context.route, Route::Through { .. });
    if !is_ignored {
        return None;
    }
    let problem = format!(
        "is {}, but Kueue is not managing this {}, so it would run outside quota.",
        quoted(queue),
        workload.kind
    );
    let fix = "Ask an administrator whether Kueue manages this kind and namespace, and to run `gpugate doctor`.";
    Some(QueueViolation {
        code: Code::NotQueueable,
        field: workload.label_path(keys::QUEUE),
        problem,
        fix: fix.to_owned(),
    })
}

/// Reports whatever would stop Kueue from queueing the workload, or from counting it correctly.
fn check_queueable(context: &EvalContext<'_>, results: &mut RuleResults) {
    let (workload, gpus) = (context.workload, context.workload.gpus());
    for obstacle in &workload.queueing.obstacles {
        let violation = results.add(
            Code::NotQueueable,
            obstacle.field.clone(),
            &obstacle.problem,
            &obstacle.fix,
        );
        violation.with_values([obstacle.field.pointer()]).with_amount(gpus.units());
    }
    let count_pods = |workload: &Workload| {
        workload.pod_sets.iter().fold(0, |sum: u64, set| sum.saturating_add(set.count))
    };
    let old_pods = match context.old {
        Some(old) if workload.queueing.has_fixed_size && old.queue().is_some() => count_pods(old),
        _ => 0,
    };
    if old_pods > 0 && count_pods(workload) > old_pods {
        let problem = format!(
            "goes from {old_pods} to {} pods, and Kueue would keep counting {old_pods}.",
            count_pods(workload)
        );
        let fix = format!("Make a new {} of that size.", workload.kind);
        results
            .add(Code::NotQueueable, FieldPath::of("spec"), problem, fix)
            .with_values(["growth"]);
    }
    if workload.queueing.is_started
        && workload.queue().is_some()
        && context.old.is_some_and(|old| old.queue().is_none())
    {
        let problem =
            format!("is not true, and Kueue cannot take over a running {}.", workload.kind);
        results
            .add(
                Code::NotQueueable,
                FieldPath::of("spec.suspend"),
                problem,
                "Set it to true in the same update.",
            )
            .with_values(["suspend"]);
    }
}
