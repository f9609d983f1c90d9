//! What the webhook adds to a new object, and puts back when an update drops it.

use std::collections::HashMap;

use serde_json::json;

use super::added::{self, Added};
use super::patch::Editor;
use crate::model::keys;
use crate::model::kueue::other_gates;
use crate::model::labels::{self, Labels, Requirement};
use crate::model::pod::PodSet;
use crate::model::workload::Workload;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::route::ResourceSupply;
use crate::policy::run_time::MAX_TIME_LIMIT;
use crate::policy::{rules, steering};

/// Edits a new object as the context's policies ask.
pub fn edit_new_object(context: &EvalContext<'_>, editor: &mut Editor<'_>) {
    let workload = context.workload;
    let mut added = added_earlier(context);
    for (key, value) in labels_to_set(context) {
        editor.set(&workload.label_path(&key), value);
        added.labels.insert(key);
    }
    for key in context.billing_keys() {
        let Some(value) = context.label(key) else { continue };
        for set in workload.pod_sets.iter().filter(|set| labels::value(&set.labels, key).is_none())
        {
            if editor.set_pod_label(set, key, value) {
                added.pod_labels.insert(key.to_owned());
            }
        }
    }
    for (index, set) in workload.pod_sets.iter().enumerate() {
        let requirements = steer_pod_set(context, index, set, editor);
        if !requirements.is_empty() {
            added.steering.entry(set.name.clone()).or_default().extend(requirements);
        }
    }

    if let Some(submitter) = context.submitter
        && workload.submitter() != Some(submitter)
    {
        editor.set(&workload.annotation_path(keys::SUBMITTER), submitter);
    }
    // Kueue accepts a new gate only on CREATE.
    if context.old.is_none()
        && !workload.queueing.skips_admission_gate
        && let Some(gates) = gates_with_ours(context)
    {
        editor.set(&workload.annotation_path(keys::GATED_BY), gates);
    }
    if added != Added::claimed_by(workload) {
        editor.set(&workload.annotation_path(keys::ADDED), json!(added).to_string());
    }
}

/// Returns the part of a new object's `gpugate.dev/added` that these policies could have written.
/// The annotation is ours when the API server calls the webhook a second time, and for the Job of a
/// CronJob. Otherwise the submitter wrote it.
fn added_earlier(context: &EvalContext<'_>) -> Added {
    let mut claimed = Added::claimed_by(context.workload);
    if claimed == Added::default() {
        return claimed;
    }
    let billing_keys = context.billing_keys();
    claimed.labels.retain(|key| is_managed_label(key, &billing_keys));
    claimed.pod_labels.retain(|key| billing_keys.contains(&key.as_str()));
    let mut claimed_steering = std::mem::take(&mut claimed.steering);
    for (index, set) in context.workload.pod_sets.iter().enumerate() {
        let Some(requirements) = claimed_steering.remove(&set.name) else { continue };
        let supplies = context.route.supplies_of(index);
        let is_node_label = |key: &String, value: &String| {
            let mut flavors = supplies.iter().flat_map(|supply| &supply.offered);
            flavors.any(|flavor| flavor.node_labels.get(key) == Some(value))
        };
        let mut requirements = added::confirmed_steering(requirements, &set.placement);
        requirements.retain(|requirement| {
            requirement.values.iter().all(|value| is_node_label(&requirement.key, value))
        });
        if !requirements.is_empty() {
            claimed.steering.insert(set.name.clone(), requirements);
        }
    }
    claimed
}

/// Returns whether the webhook ever sets this label on an object.
fn is_managed_label(key: &str, billing_keys: &[&str]) -> bool {
    [keys::QUEUE, keys::MAX_EXEC_TIME].contains(&key) || billing_keys.contains(&key)
}

/// Keeps the pod set at `index` off forbidden flavors, and returns the requirements that it added.
fn steer_pod_set(
    context: &EvalContext<'_>,
    index: usize,
    set: &PodSet,
    editor: &mut Editor<'_>,
) -> Vec<Requirement> {
    if !set.can_be_steered() {
        return Vec::new();
    }
    let supplies: Vec<&ResourceSupply<'_>> = context.route.supplies_of(index).iter().collect();
    let requirements = steering::steer(&supplies, &context.policies, context);
    editor.require(set, &requirements);
    requirements
}

/// Returns the labels to set on the object itself, because they are missing or must change.
fn labels_to_set(context: &EvalContext<'_>) -> Labels {
    let workload = context.workload;
    let lacks = |key: &str| labels::value(&workload.labels, key).is_none();
    let billing = context.billing_keys().into_iter().filter(|key| lacks(key));
    let mut to_set: Labels =
        billing.filter_map(|key| Some((key.to_owned(), context.label(key)?.to_owned()))).collect();
    if workload.queueing.jobs_choose_queue {
        return to_set;
    }
    if let Some(queue) = context.queue
        && workload.queue() != Some(queue)
    {
        to_set.insert(keys::QUEUE.to_owned(), queue.to_owned());
    }
    if lacks(keys::MAX_EXEC_TIME)
        && !workload.queueing.is_queued_by_another
        && !workload.queueing.is_group_member
        && context.policies.iter().any(|policy| policy.enforces_run_time())
        && let Ok(Some(run_time)) = context.run_time()
    {
        to_set.insert(
            keys::MAX_EXEC_TIME.to_owned(),
            run_time.seconds.min(MAX_TIME_LIMIT).0.to_string(),
        );
    }
    to_set
}

/// Returns the admission gates annotation with our gate added, or None if the annotation needs no
/// change. The gate is added where a cap or a budget applies: Kueue preempts before it asks an
/// AdmissionCheck, so without the gate a job that we then hold could evict others for nothing.
fn gates_with_ours(context: &EvalContext<'_>) -> Option<String> {
    let is_limited =
        context.policies.iter().any(|policy| context.is_capped_by(policy)) || context.is_budgeted();
    if !is_limited || context.route.asks_our_check(&context.snapshot.facts) != Ok(true) {
        return None;
    }
    match labels::value(&context.workload.annotations, keys::GATED_BY) {
        None => Some(keys::CONTROLLER.to_owned()),
        // Our gate is in the list already.
        Some(gates) if other_gates(gates).is_some() => None,
        Some(gates) => Some(format!("{gates},{}", keys::CONTROLLER)),
    }
}

/// Puts back, with their old values, the keys that we added or would add and the update lacks.
///
/// With no enforcing policy left there is no context, and only the pod templates are kept as they
/// were: a change there would roll a service, or be refused as immutable.
pub fn restore_after_update(
    context: Option<&EvalContext<'_>>,
    workload: &Workload,
    old: &Workload,
    editor: &mut Editor<'_>,
) {
    let mut added = Added::claimed_by(old);
    let billing_keys = context.map(EvalContext::billing_keys).unwrap_or_default();
    if let Some(context) = context {
        let mut keys = added.labels.clone();
        keys.retain(|key| is_managed_label(key, &billing_keys));
        keys.extend(labels_to_set(context).into_keys());
        for key in &keys {
            if let Some(value) = dropped_value(key, &workload.labels, &old.labels) {
                editor.set(&workload.label_path(key), value);
            }
        }
        keep_annotation(keys::SUBMITTER, workload, old, editor);
    }

    // Each old pod set is used once, so the work is bounded by the size of the two objects.
    let mut old_sets: HashMap<&str, &PodSet> =
        old.pod_sets.iter().map(|set| (set.name.as_str(), set)).collect();
    for (index, set) in workload.pod_sets.iter().enumerate() {
        let Some(old_set) = old_sets.remove(set.name.as_str()) else { continue };
        for key in old_set.labels.keys() {
            if (added.pod_labels.contains(key) || billing_keys.contains(&key.as_str()))
                && let Some(value) = dropped_value(key, &set.labels, &old_set.labels)
            {
                editor.set_pod_label(set, key, value);
            }
        }

        let Some(claimed) = added.steering.remove(&set.name) else { continue };
        let requirements = added::confirmed_steering(claimed, &old_set.placement);
        if added::differ_only_by(&requirements, &set.placement, &old_set.placement) {
            // The result is the stored affinity again, and so is never larger than that.
            editor.require(set, &requirements);
        } else if let Some(context) = context {
            // The owner has changed the affinity, so the template changes in any case. It is
            // steered as the policies say now.
            steer_pod_set(context, index, set, editor);
        }
    }
    keep_annotation(keys::ADDED, workload, old, editor);
}

/// Suspends a queued job again that the update would resume, and returns a warning if it does. GitOps
/// tools re-apply `suspend: false`, and a refusal would fail their whole sync.
pub fn undo_resume(context: &EvalContext<'_>, editor: &mut Editor<'_>) -> Option<String> {
    let field = rules::resumed_field(context)?;
    let is_required =
        context.policies.iter().any(|policy| rules::is_queue_required(context, policy));
    if !is_required || context.exception_for(Code::NotQueueable, None).is_some() {
        return None;
    }
    editor.set(field, true);
    Some(format!("gpugate kept {field} true, because only Kueue may start a queued job."))
}

/// Marks a child job that the update takes from its parent, and keeps the mark from then on. Without
/// the mark, the child would pass for work that is older than the policy, and go on making pods.
pub fn mark_orphan(context: &EvalContext<'_>, old: &Workload, editor: &mut Editor<'_>) {
    let workload = context.workload;
    match rules::parent_job(context, old) {
        Some(parent) if workload.controller != old.controller && workload.kind != "Pod" => {
            let name = format!("{}/{}", parent.kind, parent.name);
            if workload.annotations.get(keys::ORPHANED_FROM) != Some(&name) {
                editor.set(&workload.annotation_path(keys::ORPHANED_FROM), name);
            }
        }
        _ => keep_annotation(keys::ORPHANED_FROM, workload, old, editor),
    }
}

/// Returns the old value of a label that the update removes or empties.
fn dropped_value<'a>(key: &str, new: &Labels, old: &'a Labels) -> Option<&'a str> {
    let is_dropped = labels::value(new, key).is_none() && new.get(key) != old.get(key);
    if is_dropped { old.get(key).map(String::as_str) } else { None }
}

/// Undoes any change that the update makes to this annotation.
fn keep_annotation(key: &str, workload: &Workload, old: &Workload, editor: &mut Editor<'_>) {
    match (old.annotations.get(key), workload.annotations.get(key)) {
        (before, now) if before == now => {}
        (Some(before), _) => editor.set(&workload.annotation_path(key), before.as_str()),
        (None, _) => editor.remove(&workload.annotation_path(key)),
    }
}
