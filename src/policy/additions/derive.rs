//! The additions that the policies make to an object as its owner wrote it.

use serde_json::{Value, json};

use super::{Additions, PodAdditions};
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::labels::{self, Labels, Requirement};
use crate::model::path::FieldPath;
use crate::model::placement::TERMS;
use crate::model::pod::{Layout, PodSet};
use crate::model::statement::MAX_TIME_LIMIT;
use crate::policy::affordability::Unaffordable;
use crate::policy::context::EvalContext;
use crate::policy::steering;

impl Additions {
    /// Returns what a new object gets. The context has the view `Mutated`.
    pub fn derive(context: &EvalContext<'_>) -> Self {
        let labels = object_labels(context);
        let is_queue_copied = is_queue_copied(context, &labels);
        Self { labels, is_queue_copied, pod_sets: pod_additions(context) }
    }
}

/// Returns the labels to set on the object itself, because they are missing or must change.
pub(super) fn object_labels(context: &EvalContext<'_>) -> Labels {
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
        && !workload.cannot_carry_time_limit()
        && let Some(seconds) = enforced_run_time(context)
    {
        to_set.insert(keys::MAX_EXEC_TIME.to_owned(), seconds.0.to_string());
    }
    to_set
}

pub(super) fn is_queue_copied(context: &EvalContext<'_>, labels: &Labels) -> bool {
    labels.get(keys::QUEUE).is_some_and(|queue| context.workload.stated_queue() == Some(queue))
}

/// Returns the time after which the policies have the job stopped.
pub fn enforced_run_time(context: &EvalContext<'_>) -> Option<Seconds> {
    let is_enforced = !context.workload.queueing.is_queued_by_another
        && context.policies.iter().any(|policy| policy.enforces_run_time_of(context.workload));
    let run_time = is_enforced.then(|| context.run_time().ok()?)??;
    Some(run_time.seconds.min(MAX_TIME_LIMIT))
}

pub(super) fn pod_additions(context: &EvalContext<'_>) -> Vec<PodAdditions> {
    let keys = context.billing_keys().into_iter();
    let billing: Vec<_> = keys.filter_map(|key| Some((key, context.label(key)?))).collect();
    let unaffordable = Unaffordable::of(context);
    let for_set = |(index, set): (usize, &PodSet)| {
        let lacks = |key| set.layout != Layout::Pod && labels::value(&set.labels, key).is_none();
        let missing = billing.iter().filter(|(key, _)| lacks(key));
        let supplies: Vec<_> = context.route.supplies_of(index).iter().collect();
        let steering = steering::steer(&supplies, &context.policies, &unaffordable, context);
        PodAdditions {
            labels: missing.map(|&(key, value)| (key.to_owned(), value.to_owned())).collect(),
            affinity: (!supplies.is_empty()).then(|| overriding_affinity(set, &steering)).flatten(),
            steering,
        }
    };
    context.workload.pod_sets.iter().enumerate().map(for_set).collect()
}

/// Returns the inherited affinity with the steering, if that has to be written in its place. Kueue does
/// not read a Spark role's template, so required terms from there are copied even without steering.
fn overriding_affinity(set: &PodSet, steering: &[Requirement]) -> Option<Value> {
    let inherited = set.inherited.as_ref().filter(|it| it.overriding_affinity.is_none())?;
    if steering.is_empty() && (set.layout == Layout::Runtime || inherited.terms.is_empty()) {
        return None;
    }
    let path = TERMS.strip_prefix("affinity.")?;
    let written = inherited.affinity.pointer(FieldPath::of(path).pointer());
    let mut terms = written.and_then(Value::as_array).cloned().unwrap_or_default();
    terms.resize(terms.len().max(1), json!({}));
    for term in terms.iter_mut().filter(|_| !steering.is_empty()) {
        let own = term.get("matchExpressions").and_then(Value::as_array).into_iter().flatten();
        let all: Value = own.cloned().chain(steering.iter().map(|it| json!(it))).collect();
        json_patch::merge(term, &json!({"matchExpressions": all}));
    }
    // Trainer merges a patch into the runtime, so that needs only the terms.
    let mut affinity =
        if set.layout == Layout::Runtime { Value::Null } else { inherited.affinity.clone() };
    json_patch::merge(
        &mut affinity,
        &path.rsplit('.').fold(terms.into(), |inner: Value, key| json!({key: inner})),
    );
    Some(affinity)
}
