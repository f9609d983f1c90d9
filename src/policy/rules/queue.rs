//! Whether a workload will pass through Kueue, and there through our check.

use super::RuleResults;
use crate::model::keys;

use crate::model::path::FieldPath;
use crate::model::prose::{joined, quoted};
use crate::model::workload::Workload;
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::route::Route;

pub fn judge(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let workload = context.workload;
    let written = policy.spec.queue.as_ref();
    let (is_capped, is_leaving) =
        (context.is_capped_by(policy) || context.is_budgeted(), is_leaving(context));
    // Flavors are Kueue's to assign, so a rule on them means little outside a queue.
    let is_on = written.is_some() || is_capped || is_leaving || !policy.flavors().is_empty();
    if !is_on
        || (workload.queueing.is_queued_by_another
            && (context.queue.is_none() || workload.is_accelerated()))
    {
        return;
    }
    let is_required = written.and_then(|queue| queue.required).unwrap_or(is_capped || is_leaving);
    if let Some((code, problem, fix)) = wrong_queue_in_group(context, policy) {
        results.add(code, workload.label_path(keys::QUEUE), problem, fix).about(context.queue);
        return;
    }
    let fault = route_fault(context).unwrap_or_else(|need| {
        results.skip("queue.required", &need).is_binding = is_required;
        None
    });
    for (code, field, problem, fix) in
        fault.into_iter().chain(false_child(context).or_else(|| escape(context)))
    {
        // More GPUs outside the check are a worse violation of the same kind.
        let violation = results.add(code, field, problem, fix).about(context.queue);
        violation.warning_only(!is_required).amount(workload.gpus().units());
    }
    if context.queue.is_some() {
        obstacles(context, results);
    }
}

type Fault = (Code, FieldPath, String, String);

/// The webhook cannot set the queue on one member of a pod group, so the owner has to.
fn wrong_queue_in_group(
    context: &EvalContext<'_>,
    policy: &Policy,
) -> Option<(Code, String, String)> {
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
    Some((code, problem, format!("Set {} to {wanted} on every pod of the group.", keys::QUEUE)))
}

/// Whether an update takes the workload out of its queue, or out of one that has our check.
fn is_leaving(context: &EvalContext<'_>) -> bool {
    let Some(old) = context.old.filter(|old| old.queue().is_some() && old.queue() != context.queue)
    else {
        return false;
    };
    context.queue.is_none()
        || Route::of(old, old.queue(), context.snapshot).is_gated(&context.snapshot.facts)
            == Ok(true)
}

fn route_fault(
    context: &EvalContext<'_>,
) -> Result<Option<Fault>, crate::model::facts::MissingFact> {
    let (workload, facts) = (context.workload, &context.snapshot.facts);
    let names = |rest: String| format!("is {}, {rest}", quoted(context.queue.unwrap_or_default()));
    let choose = || match facts.queues_in(&workload.namespace).as_slice() {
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
            return Ok(Some((
                Code::MissingQueue,
                workload.metadata.at("labels"),
                problem,
                choose(),
            )));
        }
        Route::NoLocalQueue => {
            let problem =
                names(format!("but namespace {} has no such LocalQueue.", workload.namespace));
            (Code::UnknownQueue, problem, choose())
        }
        Route::NoClusterQueue(name) => (
            Code::UnknownQueue,
            names(format!("whose ClusterQueue {} does not exist.", quoted(name))),
            "Use another queue, or ask an administrator to create it.".to_owned(),
        ),
        Route::Offered(_) => return Ok(None),
        Route::Through { .. } if context.route.is_gated(facts)? => return Ok(None),
        Route::Through { name, .. } => (
            Code::QueueNotGated,
            names(format!(
                "whose ClusterQueue {} would not ask gpugate's AdmissionCheck.",
                quoted(name)
            )),
            "Use another queue, or ask an administrator to attach the check for these flavors."
                .to_owned(),
        ),
    };
    Ok(Some((code, workload.label_path(keys::QUEUE), problem, fix)))
}

/// Kueue believes an ownerReference, and makes no Workload for what looks like a queued job's child.
/// True children are not judged at all, so whatever gets here only claims to be one.
fn false_child(context: &EvalContext<'_>) -> Option<Fault> {
    let owner = context.workload.controller.as_ref()?;
    context.snapshot.settings.accelerators.kind_of(owner).filter(|kind| kind.is_queued())?;
    // Ray's autoscaler resizes the cluster of an elastic job, and Kueue follows.
    if context.workload.is_elastic()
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
    Some((Code::NotQueueable, FieldPath::of("metadata.ownerReferences"), problem, fix))
}

/// Kueue's webhook suspends or gates whatever it will queue. It passes over a kind that it has not
/// enabled, a namespace that it does not manage, and a label that arrives after it.
fn escape(context: &EvalContext<'_>) -> Option<Fault> {
    let workload = context.workload;
    let queue = workload
        .queue()
        .filter(|_| context.is_after_kueue && workload.queueing.has_unblocked_pods)?;
    matches!(context.route, Route::Through { .. }).then(|| {
        let problem = format!("is {}, but Kueue has not taken this {} up, so it would run outside quota.", quoted(queue), workload.kind);
        let fix = "Ask an administrator whether Kueue manages this kind and namespace, and to run `gpugate doctor`.";
        (Code::NotQueueable, workload.label_path(keys::QUEUE), problem, fix.to_owned())
    })
}

fn obstacles(context: &EvalContext<'_>, results: &mut RuleResults) {
    let workload = context.workload;
    for obstacle in &workload.queueing.obstacles {
        let violation = results.add(
            Code::NotQueueable,
            obstacle.field.clone(),
            &obstacle.problem,
            &obstacle.fix,
        );
        violation.about([obstacle.field.pointer()]).amount(workload.gpus().units());
    }
    let pods = |workload: &Workload| {
        workload.pod_sets.iter().fold(0, |sum: u64, set| sum.saturating_add(set.count))
    };
    let had = context
        .old
        .filter(|old| workload.queueing.has_fixed_size && old.queue().is_some())
        .map_or(0, pods);
    if had > 0 && pods(workload) > had {
        let problem = format!(
            "goes from {had} to {} pods, and Kueue would go on counting {had}.",
            pods(workload)
        );
        let fix = format!("Make a new {} of that size.", workload.kind);
        results.add(Code::NotQueueable, FieldPath::of("spec"), problem, fix).about(["growth"]);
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
            .about(["suspend"]);
    }
}
