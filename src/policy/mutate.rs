//! What the webhook adds to a new object, and puts back when an update drops it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::case::Case;
use super::patch::Editor;
use super::route::Supply;
use super::run_time::LONGEST_BOUND;
use super::steering;
use crate::model::keys;

use crate::model::kueue::other_gates;
use crate::model::labels::{self, Labels, Requirement};
use crate::model::workload::Workload;

/// The keys that we added, kept in the annotation `gpugate.dev/added`. A re-apply replaces whole
/// lists and so drops them; without this record we could not tell ours from the submitter's once
/// the policy has changed.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Added {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pod_labels: BTreeSet<String>,
    /// By pod set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    steering: BTreeMap<String, Vec<Requirement>>,
}

impl Added {
    fn of(workload: &Workload) -> Self {
        let record = workload.annotations.get(keys::ADDED);
        record.and_then(|record| serde_json::from_str(record).ok()).unwrap_or_default()
    }
}

/// Edits a new object as the case's policies ask.
pub fn complete(case: &Case<'_>, editor: &mut Editor<'_>) {
    let workload = case.workload;
    let mut added = Added::of(workload);
    for (key, value) in object_labels(case) {
        editor.set(&workload.label_path(&key), value);
        added.labels.insert(key);
    }
    for key in case.billing_keys() {
        let Some(value) = case.label(key) else { continue };
        for set in workload.pod_sets.iter().filter(|set| labels::value(&set.labels, key).is_none())
        {
            if editor.label(set, key, value) {
                added.pod_labels.insert(key.to_owned());
            }
        }
    }
    for supplies in case.route.supplies().chunk_by(|a, b| a.index == b.index) {
        let supplies: Vec<&Supply<'_>> = supplies.iter().collect();
        let steps = steering::steer(&supplies, &case.policies, case);
        if let Some(supply) =
            supplies.first().filter(|supply| !steps.is_empty() && supply.set.can_be_steered())
        {
            editor.require(supply.set, &steps);
            added.steering.entry(supply.set.name.clone()).or_default().extend(steps);
        }
    }

    if let Some(submitter) = case.submitter.filter(|name| workload.submitter() != Some(name)) {
        editor.set(&workload.annotation_path(keys::SUBMITTER), submitter);
    }
    // Kueue takes a gate on CREATE only.
    if let Some(gates) =
        gates(case).filter(|_| !workload.queueing.takes_no_gate && case.old.is_none())
    {
        editor.set(&workload.annotation_path(keys::GATED_BY), gates);
    }
    if added != Added::of(workload) {
        editor.set(&workload.annotation_path(keys::ADDED), json!(added).to_string());
    }
}

/// The labels that the object itself lacks, or has wrong.
fn object_labels(case: &Case<'_>) -> Labels {
    let workload = case.workload;
    let lacks = |key: &str| labels::value(&workload.labels, key).is_none();
    let billing = case.billing_keys().into_iter().filter(|key| lacks(key));
    let mut wanted: Labels =
        billing.filter_map(|key| Some((key.to_owned(), case.label(key)?.to_owned()))).collect();
    if workload.queueing.is_deferred {
        return wanted;
    }
    if let Some(queue) = case.queue.filter(|queue| workload.queue() != Some(queue)) {
        wanted.insert(keys::QUEUE.to_owned(), queue.to_owned());
    }
    if lacks(keys::MAX_EXEC_TIME)
        && !workload.queueing.is_guest
        && case.policies.iter().any(|policy| policy.binds_run_time())
        && let Ok(Some(run_time)) = case.run_time()
    {
        wanted.insert(
            keys::MAX_EXEC_TIME.to_owned(),
            run_time.seconds.min(LONGEST_BOUND).0.to_string(),
        );
    }
    wanted
}

/// The admission gates with ours added, where a cap or a budget applies. Kueue preempts before it
/// asks a check, so without the gate a job that we then hold could evict others for nothing.
fn gates(case: &Case<'_>) -> Option<String> {
    let wanted = (case.policies.iter().any(|policy| case.is_capped_by(policy))
        || case.is_budgeted())
        && case.route.is_gated(&case.snapshot.facts) == Ok(true);
    match labels::value(&case.workload.annotations, keys::GATED_BY) {
        _ if !wanted => None,
        None => Some(keys::CONTROLLER.to_owned()),
        Some(gates) if other_gates(gates).is_some() => None,
        Some(gates) => Some(format!("{gates},{}", keys::CONTROLLER)),
    }
}

/// Puts back, with their old values, the keys that we added or would add and the update lacks.
///
/// With no enforcing policy left there is no case, and only the pod templates are kept as they
/// were: a change there would roll a service, or be refused as immutable.
pub fn restore(
    case: Option<&Case<'_>>,
    workload: &Workload,
    old: &Workload,
    editor: &mut Editor<'_>,
) {
    let mut added = Added::of(old);
    let dropped = |key: &str, new: &Labels, old: &Labels| {
        old.get(key)
            .filter(|_| labels::value(new, key).is_none() && new.get(key) != old.get(key))
            .cloned()
    };
    if let Some(case) = case {
        added.labels.extend(object_labels(case).into_keys());
        added.pod_labels.extend(case.billing_keys().into_iter().map(str::to_owned));
        for key in &added.labels {
            if let Some(value) = dropped(key, &workload.labels, &old.labels) {
                editor.set(&workload.label_path(key), value);
            }
        }
        keep_annotation(keys::SUBMITTER, workload, old, editor);
    }
    for set in &workload.pod_sets {
        let Some(old_set) = old.pod_set(&set.name) else { continue };
        for key in &added.pod_labels {
            if let Some(value) = dropped(key, &set.labels, &old_set.labels) {
                editor.label(set, key, &value);
            }
        }
        let mut steps = added.steering.remove(&set.name).unwrap_or_default();
        steps.retain(|step| old_set.placement.terms.iter().any(|term| term.contains(step)));
        editor.require(set, &steps);
    }
    if old.annotations.contains_key(keys::ADDED) {
        keep_annotation(keys::ADDED, workload, old, editor);
    }
}

fn keep_annotation(key: &str, workload: &Workload, old: &Workload, editor: &mut Editor<'_>) {
    match (old.annotations.get(key), workload.annotations.get(key)) {
        (before, now) if before == now => {}
        (Some(before), _) => editor.set(&workload.annotation_path(key), before.as_str()),
        (None, _) => editor.remove(&workload.annotation_path(key)),
    }
}
