//! Checks that an owner's edit takes effect.
//!
//! The mutation has kept whatever may no longer change. These rules derive the additions again, from the
//! object as its owner wrote it before and after the update. An edit has missed its effect if the two differ,
//! and the object does not have the new ones.

use std::collections::BTreeSet;

use super::hardware::placement_field;
use super::results::{RuleResults, Violation};
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::model::placement::Placement;
use crate::model::pod::PodSet;
use crate::model::prose::{joined, quoted};
use crate::model::statement::is_deadline;
use crate::model::workload::Workload;
use crate::policy::additions::{Additions, Stage, Stored, enforced_run_time, rewrites_workload};
use crate::policy::compile::Policy;
use crate::policy::context::{EvalContext, WorkloadView};
use crate::policy::finding::Code;

const RESUBMIT: &str = "Undo the edit, or delete the job and submit it again.";

/// An update, with the contexts of the object as its owner wrote it.
struct Edit<'a> {
    context: &'a EvalContext<'a>,
    stored: &'a Stored<'a>,
    stage: Stage,
    before: EvalContext<'a>,
    after: EvalContext<'a>,
    /// See [`rewrites_workload`].
    is_rewritten: bool,
}

/// Whether the object can get the queue that it needs. If it cannot, other advice about the queue is wrong.
#[derive(PartialEq)]
pub enum Queueable {
    Yes,
    No,
}

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) -> Queueable {
    let workload = context.workload;
    let Some(old) = context.old.filter(|_| workload.is_accelerated() && !workload.is_schedule)
    else {
        return Queueable::Yes;
    };
    let (stored, written) =
        (Stored::of(old), Additions::recorded_on(workload).remove_from(workload));
    let edit = Edit {
        context,
        stored: &stored,
        stage: Stage::of(context, old),
        before: context.with(&stored.written, WorkloadView::Mutated),
        after: context.with(&written, WorkloadView::Mutated),
        is_rewritten: rewrites_workload(context, old, workload.time_limit()),
    };
    // The findings are the same under every policy, so only the first reports them.
    let mut discarded = RuleResults::default();
    let results = if context.is_first(policy) { results } else { &mut discarded };
    if context.is_first_use_of_gpus() {
        return edit.check_first_gpus(results);
    }
    edit.check_run_time(results);
    edit.check_queue(policy.enforces(), results);
    if policy.enforces() {
        edit.check_flavors(results);
    }
    Queueable::Yes
}

fn refuse(
    results: &mut RuleResults,
    field: FieldPath,
    problem: impl Into<String>,
    fix: impl Into<String>,
) -> &mut Violation {
    results.add(Code::IneffectiveEdit, field, problem, fix)
}

impl Edit<'_> {
    fn check_first_gpus(&self, results: &mut RuleResults) -> Queueable {
        let (workload, old) = (self.context.workload, self.stored.workload);
        let (kind, queue) = (&workload.kind, self.after.queue);
        let may_join = queue == old.queue() || self.stage.may_change_queue(self.context, true);
        let may_get_limit = enforced_run_time(&self.after).is_none()
            || old.time_limit().is_some()
            || self.stage.may_change_time_limit(old);
        let (problem, fix) = match self.stage {
            _ if queue.is_none() || workload.queueing.is_queued_by_another => {
                return Queueable::Yes;
            }
            Stage::Service { .. } if kind != "Deployment" => (
                format!("Kueue lets no update give a {kind} both a queue and other resources"),
                "Delete it and apply it again, or give the new one another name.",
            ),
            _ if may_join && may_get_limit => return Queueable::Yes,
            Stage::Service { .. } => (
                "Kueue cannot move a Deployment into a queue while it has ready pods".to_owned(),
                "Scale it to 0, and apply this again once its pods are gone. Or give the new one another name.",
            ),
            _ => (
                format!("Kueue cannot take over a running {kind}"),
                "Suspend it first, or delete it and submit it again.",
            ),
        };
        let problem = format!("now asks for GPUs, and {problem}.");
        results
            .add(Code::NotQueueable, FieldPath::of("spec"), problem, fix)
            .with_values(["first GPU"]);
        Queueable::No
    }

    fn check_run_time(&self, results: &mut RuleResults) {
        let (workload, old) = (self.context.workload, self.stored.workload);
        let is_member = workload.queueing.is_group_member;
        // A waiting pod group has no label, and its run time is read again before it starts.
        let is_waiting_member = is_member && self.stage == Stage::Waiting;
        if !self.context.has_run_time() || self.stage.may_change_time_limit(old) {
            return;
        }
        let state = match self.stage {
            Stage::Waiting if is_member => "is in a pod group",
            Stage::Waiting if old.is_elastic() => "is elastic",
            Stage::Waiting => "has a prebuilt Workload",
            _ => "has started",
        };
        if workload.time_limit() != old.time_limit() && !is_waiting_member {
            let problem =
                format!("cannot change, because Kueue keeps the limit of a job that {state}.");
            refuse(results, workload.label_path(keys::MAX_EXEC_TIME), problem, RESUBMIT);
            return;
        }
        let is_limited = workload.time_limit().is_some() || (is_member && !is_waiting_member);
        let (before, after) = (enforced_run_time(&self.before), enforced_run_time(&self.after));
        let limit = workload.time_limit().and_then(|it| it.parse().ok()).or(before.map(|it| it.0));
        if !is_limited || before == after || after.map(|it| it.0) == limit {
            return;
        }
        let field = |context: &EvalContext<'_>| context.run_time().ok()??.field;
        // Kubernetes keeps a deadline itself, so one that comes before the limit takes effect.
        if field(&self.after).is_some_and(|it| is_deadline(&it)) && after.map(|it| it.0) < limit {
            return;
        }
        let field = field(&self.after).or_else(|| field(&self.before));
        let asked = after.map_or("no limit".to_owned(), |seconds| seconds.to_string());
        let limit = Seconds(limit.unwrap_or_default());
        let problem = format!(
            "changes the run time to {asked}, but the job {state}, and it is still stopped after {limit}."
        );
        refuse(results, field.unwrap_or_else(|| workload.metadata.clone()), problem, RESUBMIT);
    }

    fn check_queue(&self, is_mutated: bool, results: &mut RuleResults) {
        let (workload, old) = (self.context.workload, self.stored.workload);
        let (Some(from), Some(to)) = (old.queue(), workload.queue()) else { return };
        let wanted = if from == to { self.after.queue.unwrap_or(to) } else { to };
        let is_edited = from != to || self.before.queue != self.after.queue;
        // Only the mutation has read whether Kueue would move a waiting job, and it has left the label.
        let is_left =
            from == to && self.stage == Stage::Waiting && is_mutated && old.submitter().is_some();
        let may_change = !is_left && self.stage.may_change_queue(self.context, self.is_rewritten);
        if wanted == from || !is_edited || may_change {
            return;
        }
        let (state, fix) = match self.stage {
            Stage::Waiting => ("has been held, evicted or given quota", RESUBMIT),
            Stage::Service { .. } => ("has ready pods", "Scale it to 0 first, or undo the edit."),
            _ => ("has started", RESUBMIT),
        };
        let (kind, from, wanted) = (&workload.kind, quoted(from), quoted(wanted));
        let problem = format!(
            "would become {wanted}, but Kueue leaves a {kind} that {state} in queue {from}."
        );
        // Running work that a queue rule would now send elsewhere gets the rest of its edit all the same.
        let is_by_rule = self.stage != Stage::Waiting
            && self.before.workload.stated_queue() == self.after.workload.stated_queue();
        let fix = match self.stage {
            Stage::Service { .. } if is_by_rule => {
                "To move it, scale it to 0, and then change its pod template."
            }
            _ if is_by_rule => "Delete it and apply it again to move it.",
            _ => fix,
        };
        refuse(results, workload.label_path(keys::QUEUE), problem, fix).warning_only_if(is_by_rule);
    }

    fn check_flavors(&self, results: &mut RuleResults) {
        let (workload, old) = (self.context.workload, self.stored.workload);
        let has_fixed_pods = self.stage.has_fixed_pods(old);
        if old.queue().is_none() || !(has_fixed_pods || self.stage == Stage::Waiting) {
            return;
        }
        let (before, after) = (Additions::derive(&self.before), Additions::derive(&self.after));
        let sets = workload.pod_sets.iter().zip(self.stored.counterparts(workload));
        for (index, (set, stored)) in sets.enumerate() {
            let Some(stored) = stored else { continue };
            let shape = |set: &PodSet| (set.accelerators.clone(), set.placement.clone());
            if has_fixed_pods && shape(set) != shape(stored.set) {
                let problem = format!(
                    "changes the pods' GPUs or placement, which Kueue does not allow in a queued {}.",
                    workload.kind
                );
                let fix = "Undo the edit, or delete it and apply it again.";
                refuse(results, set.spec_path(), problem, fix);
                return;
            }
            let flavors = self.flavors_for(index, &set.placement);
            if !self.is_rewritten && flavors != self.flavors_for(index, &stored.set.placement) {
                let problem = "changes which flavors suit the pods, but Kueue goes on choosing by the placement that the job was queued with.";
                refuse(results, placement_field(set), problem, RESUBMIT);
                return;
            }
            let steering =
                |all: &'_ Additions| all.pod_sets.get(index).map(|it| it.steering.clone());
            let is_edited =
                steering(&before) != steering(&after) && workload.queue() == self.after.queue;
            if let (true, Some(written), Some(steering)) =
                (is_edited, self.after.workload.pod_sets.get(index), steering(&after))
            {
                let mut wanted = written.placement.clone();
                wanted.require(&steering);
                if report_steering(
                    workload,
                    set,
                    &flavors,
                    &self.flavors_for(index, &wanted),
                    results,
                ) {
                    return;
                }
            }
        }
    }

    /// Returns the flavors that Kueue could give the pod set at `index` under this placement.
    fn flavors_for(&self, index: usize, placement: &Placement) -> BTreeSet<&str> {
        let offered = self.context.route.supplies_of(index).iter().flat_map(|it| &it.offered);
        offered.filter(|it| placement.matches_flavor(it)).map(|it| it.name.as_str()).collect()
    }
}

/// Reports pods that may get other flavors than those of a new job would. Returns whether it did.
fn report_steering(
    workload: &Workload,
    set: &PodSet,
    flavors: &BTreeSet<&str>,
    wanted: &BTreeSet<&str>,
    results: &mut RuleResults,
) -> bool {
    let (extra, lost) =
        (joined(flavors.difference(wanted), "or"), joined(wanted.difference(flavors), "or"));
    let cause = format!("the node affinity of this {} can no longer change", workload.kind);
    if !extra.is_empty() {
        let problem =
            format!("may get flavor {extra}, on which it would now be rejected, and {cause}.");
        refuse(results, set.spec_path(), problem, RESUBMIT);
    } else if !lost.is_empty() {
        let problem = format!("stays off flavor {lost}, which it could now have, because {cause}.");
        let fix = "Delete it and apply it again to use that flavor.";
        refuse(results, set.spec_path(), problem, fix).warning_only_if(!flavors.is_empty());
    }
    flavors != wanted
}
