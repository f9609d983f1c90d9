//! Decides whether a request is mutated, and under which policies. `edits` makes the changes.

use json_patch::Patch;

use super::edits;
use super::patch::Editor;
use super::submission::Submission;
use crate::model::facts::MissingFact;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::policy::context::{EvalContext, WorkloadView};
use crate::policy::route::Route;
use crate::policy::snapshot::Snapshot;

#[derive(Debug, Default)]
pub struct Mutation {
    pub patch: Patch,
    /// The names of the enforcing policies that applied.
    pub policies: Vec<String>,
    pub team: Option<String>,
    /// What the submitter is told about the patch.
    pub warning: Option<String>,
    /// The facts without which the patch may be incomplete.
    pub missing_facts: Vec<MissingFact>,
}

/// Returns the patch that the valid, enforcing policies make to `object`, the submission's JSON.
pub fn mutate(snapshot: &Snapshot, submission: &Submission<'_>, object: &Json<'_>) -> Mutation {
    let Submission { workload, old, .. } = *submission;
    // The manager cluster has already mutated a MultiKueue copy, and must find the copy unchanged.
    let is_multikueue_copy = workload.labels.contains_key(keys::MULTIKUEUE_ORIGIN)
        && submission.is_from_trusted_submitter(snapshot);
    if submission.is_exempt(snapshot) || is_multikueue_copy {
        return Mutation::default();
    }
    let mut mutation = Mutation::default();
    let matching = snapshot.matching(&workload.namespace, workload.is_accelerated());
    let mut policies = Vec::new();
    for (policy, need) in matching.filter(|(policy, _)| policy.enforces() && policy.is_valid()) {
        match need {
            Some(need) => mutation.missing_facts.push(need),
            None => policies.push(policy),
        }
    }
    let context = (!policies.is_empty()).then(|| {
        EvalContext::new(snapshot, policies, submission.subject(snapshot), WorkloadView::Mutated)
    });

    let mut editor = Editor::new(object);
    if let Some(context) = &context
        && submission.is_new()
    {
        edits::edit_new_object(context, &mut editor);
        store_traceparent(submission, &mut editor);
        mutation.missing_facts.extend(context.namespace.clone().err());
        mutation.missing_facts.extend(context.route.asks_our_check(&snapshot.facts).err());
        if let Route::Unknown(need) = &context.route {
            mutation.missing_facts.push(need.clone());
        }
    } else if let Some(old) = old {
        edits::restore_after_update(context.as_ref(), workload, old, &mut editor);
    }
    if let (Some(context), Some(old)) = (&context, old) {
        mutation.warning = edits::undo_resume(context, &mut editor);
        edits::mark_orphan(context, old, &mut editor);
    }
    mutation.patch = editor.finish();
    if let Some(context) = &context {
        mutation.policies = context.policies.iter().map(|policy| policy.name.clone()).collect();
        mutation.team = context.team().map(str::to_owned);
    }
    mutation
}

/// Stores the review's span on the object, unless the object is a schedule. Each of a schedule's
/// jobs is reviewed, and traced, when the job is created.
fn store_traceparent(submission: &Submission<'_>, editor: &mut Editor<'_>) {
    let workload = submission.workload;
    if let Some(traceparent) = submission.traceparent
        && workload.metadata == FieldPath::of("metadata")
        && !workload.queueing.jobs_choose_queue
    {
        editor.set(&workload.annotation_path(keys::TRACEPARENT), traceparent);
    }
}
