//! Checks that an update does not start pods which Kueue is keeping back.
//!
//! Kueue would stop such pods within seconds, but a pod that has started can keep its GPUs for the
//! whole of its grace period. Kueue's own updates never get here.

use super::queue::is_queue_required;
use super::results::RuleResults;
use crate::model::kinds::Role;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::workload::{Owner, Workload};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let (workload, Some(old)) = (context.workload, context.old) else { return };
    if !is_queue_required(context, policy) {
        return;
    }
    if let Some(field) = resumed_field(context) {
        let problem = "is no longer true, and only Kueue may start a queued job.";
        let fix = "Leave it true. The job starts when it is admitted.";
        results.add(Code::NotQueueable, field.clone(), problem, fix).with_values(["resume"]);
    }
    if let Some((set, gate)) = workload.removed_pod_gate(old) {
        let problem = format!("no longer has {}, which only Kueue may remove.", quoted(gate));
        let fix = "Keep the gate. Kueue removes it from the pods that it admits.";
        let field = set.spec_path().at("schedulingGates");
        results.add(Code::NotQueueable, field, problem, fix).with_values([gate]);
    }
    // A pod stays in its queue whoever owns it, and a ReplicaSet is not queued at all.
    if workload.queueing.suspend_field.is_some()
        && workload.controller != old.controller
        && let Some(owner) = parent_job(context, workload)
    {
        let problem = format!(
            "now names {} {} as its controller, so Kueue would take it for a part of that job.",
            owner.kind,
            quoted(&owner.name)
        );
        let field = FieldPath::of("metadata.ownerReferences");
        results
            .add(Code::NotQueueable, field, problem, "Remove the reference.")
            .with_values(["owner"]);
    }
}

/// Returns the suspend field, if the update resumes a job that waits for Kueue or for its parent.
pub fn resumed_field<'a>(context: &EvalContext<'a>) -> Option<&'a FieldPath> {
    let (workload, old) = (context.workload, context.old?);
    let has_parent = parent_job(context, old).is_some_and(|owner| owner.kind != "Pod");
    let is_kept_back = old.queue().is_some() || has_parent;
    if workload.resumes(old) && is_kept_back && !workload.queueing.is_queued_by_another {
        workload.queueing.suspend_field.as_ref()
    } else {
        None
    }
}

/// Returns the object's controller, if that is of a kind whose children Kueue leaves alone.
pub fn parent_job<'a>(context: &EvalContext<'_>, object: &'a Workload) -> Option<&'a Owner> {
    let owner = object.controller.as_ref()?;
    let role = context.snapshot.settings.catalogue.kind_of(owner)?.role;
    matches!(role, Role::Queued | Role::Intermediate).then_some(owner)
}
