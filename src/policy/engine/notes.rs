//! What the submitter is told about a mutation, beside the findings.

use std::collections::BTreeSet;

use super::plan::Plan;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::placement::Flavor;
use crate::model::prose::{joined, quoted};
use crate::policy::additions::{Additions, Stage, Stored, enforced_run_time};
use crate::policy::affordability::Unaffordable;
use crate::policy::context::EvalContext;

/// The context has the workload as its owner wrote it.
pub fn of(context: &EvalContext<'_>, plan: &Plan, stored: Option<&Stored<'_>>) -> Vec<String> {
    let of_update = stored
        .into_iter()
        .flat_map(|stored| changes(plan, stored).chain(fixed_label(context, plan, stored)));
    of_update.chain(steering_by_cost(context, plan)).chain(limit_of_deployment(context)).collect()
}

/// A run time ends any other service, so its owner would expect that of a Deployment too.
fn limit_of_deployment(context: &EvalContext<'_>) -> Option<String> {
    if context.workload.kind != "Deployment" || context.old.is_some() {
        return None;
    }
    let limit = enforced_run_time(context)?;
    Some(format!(
        "gpugate stops each of its pods after {limit}, and the Deployment then queues another."
    ))
}

/// Names the flavors that new steering rules out because the job could not afford them.
fn steering_by_cost(context: &EvalContext<'_>, plan: &Plan) -> Option<String> {
    let mut sets = plan.present.pod_sets.iter().zip(&plan.wanted.pod_sets);
    if sets.all(|(present, wanted)| present.steering == wanted.steering) {
        return None;
    }
    let unaffordable = Unaffordable::of(context);
    let limit = unaffordable.limit.as_ref()?;
    let mut names = BTreeSet::new();
    for supply in context.route.supplies() {
        let steering = &plan.wanted.pod_sets.get(supply.set_index)?.steering;
        let is_ruled_out = |flavor: &&&Flavor| {
            unaffordable.has(supply, flavor)
                && steering
                    .iter()
                    .any(|it| !it.admits(flavor.node_labels.get(&it.key).map(String::as_str)))
        };
        names.extend(supply.eligible.iter().filter(is_ruled_out).map(|flavor| &flavor.name));
    }
    (!names.is_empty()).then(|| {
        format!(
            "gpugate keeps it off flavor {}, on which it would pass {limit}.",
            joined(names, "and")
        )
    })
}

/// Explains a change of label that Kueue's webhook refuses as "immutable". The API server reports only the first
/// refusal that it gets, so the submitter may never see gpugate's.
fn fixed_label(context: &EvalContext<'_>, plan: &Plan, stored: &Stored<'_>) -> Option<String> {
    let (old, stage) = (stored.workload, Stage::of(context, stored.workload));
    let is_changed = |key| plan.label(key) != old.labels.get(key).map(String::as_str);
    let note = match stage {
        Stage::Service { has_ready_pods: true } if is_changed(keys::QUEUE) => {
            "Kueue changes no queue while pods are ready. Scale it to 0 first."
        }
        Stage::Started
            if old.queueing.is_started
                && (is_changed(keys::QUEUE) || is_changed(keys::MAX_EXEC_TIME)) =>
        {
            "Kueue changes neither the queue nor the time limit of a job that has started. Delete it and submit it again."
        }
        _ => return None,
    };
    old.queue().map(|_| note.to_owned())
}

/// Returns a note for each of Kueue's labels that the mutation changes on a stored object, and for each label that
/// it changes on a template from a rollback.
fn changes(plan: &Plan, stored: &Stored<'_>) -> impl Iterator<Item = String> {
    let old = stored.workload;
    let is_ours =
        |key| plan.wanted.labels.contains_key(key) || plan.present.labels.contains_key(key);
    let queue = old
        .queue()
        .zip(plan.label(keys::QUEUE))
        .filter(|(from, to)| is_ours(keys::QUEUE) && from != to);
    let queue = queue.map(|(from, to)| {
        format!("gpugate moved it from queue {} to {}.", quoted(from), quoted(to))
    });
    let [from, to] = [old.time_limit(), plan.label(keys::MAX_EXEC_TIME)].map(|limit| {
        limit.and_then(|it| it.parse().ok()).map_or("none".to_owned(), |it| Seconds(it).to_string())
    });
    let limit = (is_ours(keys::MAX_EXEC_TIME) && from != to)
        .then(|| format!("gpugate changed its time limit from {from} to {to}."));
    let pod_labels =
        |additions: &'_ Additions| additions.pod_sets.first().map(|it| it.labels.clone());
    let [stored, present, wanted] = [&stored.additions, &plan.present, &plan.wanted]
        .map(|it| pod_labels(it).unwrap_or_default());
    let rolled_back = present.into_iter().filter_map(move |(key, from)| {
        let to = wanted.get(&key).filter(|to| **to != from && stored.get(&key) != Some(&from))?;
        Some(format!(
            "gpugate changed the pods' label {} from {} to {}.",
            quoted(&key),
            quoted(&from),
            quoted(to)
        ))
    });
    queue.into_iter().chain(limit).chain(rolled_back)
}
