//! Who pays: required labels, their values, and the Namespace's last word on them.

use super::{RuleResults, elsewhere};
use crate::model::keys;
use crate::model::labels::value;
use crate::model::path::FieldPath;
use crate::model::prose::{joined, quoted};
use crate::policy::caps::Scope;
use crate::policy::compile::{Allowed, Policy};
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::snapshot::FactSource;

pub fn judge(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let required = policy.required_labels();
    if let Err(need) = &context.namespace {
        let rule = if required.is_empty() { "teamLabelKey" } else { "requiredLabels" };
        results.skip(rule, need).is_listed =
            !required.is_empty() || Scope::Team.quota(policy).is_some();
    }
    let team_key = context.team_key();
    for key in required {
        match context.label(key) {
            Some(_) => agree(context, key, results),
            None => missing(context, policy, key, results),
        }
    }
    if !required.iter().any(|key| key == team_key) {
        agree(context, team_key, results);
    }
    for (key, allowed) in &policy.label_values {
        check_value(context, key, allowed, results);
    }
    keep_identity(context, results);
}

/// Each place that has the label, with its value there: the object, then the pod templates.
fn places<'a>(
    context: &'a EvalContext<'_>,
    key: &'a str,
) -> impl Iterator<Item = (Option<usize>, &'a str)> {
    let sets = context.workload.pod_sets.iter().enumerate();
    let on_sets = sets.filter_map(|(index, set)| Some((Some(index), value(&set.labels, key)?)));
    value(&context.workload.labels, key).map(|value| (None, value)).into_iter().chain(on_sets)
}

fn path(context: &EvalContext<'_>, place: Option<usize>, key: &str) -> FieldPath {
    match place.and_then(|index| context.workload.pod_sets.get(index)) {
        Some(set) => set.label_path(key),
        None => context.workload.label_path(key),
    }
}

fn missing(context: &EvalContext<'_>, policy: &Policy, key: &str, results: &mut RuleResults) {
    let problem = match places(context, key).next() {
        Some(_) => {
            format!("has no {}, and the pod templates do not all have one value.", quoted(key))
        }
        None => format!("has no {}.", quoted(key)),
    };
    let fix = match policy.label_values.get(key) {
        Some(allowed) => format!("Add a label {}.", describe(allowed)),
        None => "Add that label, with a value.".to_owned(),
    };
    let fix = match (&context.namespace, context.snapshot.source) {
        (Err(_), FactSource::Files) => {
            format!("{fix} If its Namespace has it, give that file too.")
        }
        _ => fix,
    };
    results
        .add(Code::MissingRequiredLabel, context.workload.metadata.at("labels"), problem, fix)
        .about([key]);
}

/// Cost tools read the pods' labels, so every place must tell the same story.
fn agree(context: &EvalContext<'_>, key: &str, results: &mut RuleResults) {
    // The check charges the right party whatever the templates say, and sees only old copies of them.
    let Some(truth) = context.label(key).filter(|_| !context.is_at_check()) else { return };
    let is_bound = context.bound(key).is_some();
    // A Job's template is immutable, so it cannot follow a correction on the Job.
    let is_frozen = |place: Option<usize>, found: &str| {
        let set = place.and_then(|index| context.workload.pod_sets.get(index));
        let old = set.zip(context.old).and_then(|(set, old)| old.pod_set(&set.name));
        !is_bound && old.is_some_and(|old| value(&old.labels, key) == Some(found))
    };
    let wrong: Vec<_> =
        places(context, key).filter(|(at, v)| *v != truth && !is_frozen(*at, v)).collect();
    let Some((place, found)) = wrong.first() else { return };
    let (authority, fix) = if is_bound {
        (
            format!("Namespace {}", context.workload.namespace),
            "Remove the label, and it is filled in for you.",
        )
    } else {
        (format!("the {}", context.workload.kind), "Use one value, or remove the template's label.")
    };
    let problem = format!(
        "is {}, but {authority} says {}.{}",
        quoted(found),
        quoted(truth),
        elsewhere(wrong.len())
    );
    let values = wrong.iter().map(|(_, found)| format!("{key}={found}"));
    results.add(Code::LabelMismatch, path(context, *place, key), problem, fix).about(values);
}

fn check_value(context: &EvalContext<'_>, key: &str, allowed: &Allowed, results: &mut RuleResults) {
    let counted =
        context.label(key).map(|value| (places(context, key).next().and_then(|(at, _)| at), value));
    let candidates = counted.into_iter().chain(places(context, key).filter(|_| counted.is_none()));
    let wrong: Vec<_> = candidates.filter(|(_, value)| !allowed.admits(value)).collect();
    let Some((place, found)) = wrong.first() else { return };
    let fix = match context.bound(key) {
        Some(_) => {
            format!("Ask an administrator to give the Namespace a value {}.", describe(allowed))
        }
        None => format!("Use a value {}.", describe(allowed)),
    };
    let values = wrong.iter().map(|(_, found)| format!("{key}={found}"));
    results
        .add(
            Code::InvalidLabelValue,
            path(context, *place, key),
            format!("is {}.", quoted(found)),
            fix,
        )
        .about(values);
}

fn describe(allowed: &Allowed) -> String {
    match allowed {
        Allowed::Pattern { written, .. } => format!("that matches {written}"),
        Allowed::OneOf(values) => format!("that is {}", joined(values, "or")),
    }
}

/// Queued work is counted against its team and submitter, so an update may not swap them.
fn keep_identity(context: &EvalContext<'_>, results: &mut RuleResults) {
    let Some(old) = context.old.filter(|old| old.queue().is_some() && old.is_accelerated()) else {
        return;
    };
    let (workload, key) = (context.workload, context.team_key());
    let mut keep = |field: FieldPath, what: &str, before: Option<&str>, now: Option<&str>| {
        if let Some(before) = before.filter(|before| now != Some(before)) {
            let problem =
                format!("was {}, and the {what} of queued work cannot change.", quoted(before));
            let fix = format!("Keep it, or submit a new {}.", workload.kind);
            results.add(Code::LabelMismatch, field, problem, fix).about([what]);
        }
    };
    if context.bound(key).is_none() {
        keep(workload.label_path(key), "team", old.label(key), workload.label(key));
    }
    keep(
        workload.annotation_path(keys::SUBMITTER),
        "submitter",
        old.submitter(),
        workload.submitter(),
    );
}
