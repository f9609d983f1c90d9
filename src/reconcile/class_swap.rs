//! A running job whose priority class has been swapped for another.

use super::decision::{LimitState, Outcome, RunHistory};
use super::pass::Pass;
use super::records::NewDecision;
use crate::ledger::event::LedgerEvent;
use crate::limits::fit::FitRequest;
use crate::policy::demand::Demand;
use crate::policy::finding::{Action, Code, Finding};

impl Pass<'_> {
    /// Judges the swap, and meters the run at the new terms from now on. The webhook refuses a swap
    /// that does not fit, but two can pass it at once. Returns false if the job has yet to be read.
    pub(super) fn swap_class(&mut self, name: &str) -> bool {
        let Some(evaluation) = self.evaluate(name) else {
            return !self.is_worth_waiting_for(name);
        };
        let Some(tracked) = self.workloads.get(name) else { return true };
        let Some(run) = self.accounting.ledger.run(&tracked.workload.uid) else { return true };
        let has_run_for = self.now.since(run.began_at.unwrap_or(self.now));
        let run_time = run.run_time.map(|time| time.saturating_sub(has_run_for));
        let rest = Demand { run_time, ..evaluation.demand.clone() };
        let request = FitRequest {
            demand: &rest,
            running_on: &run.allocations,
            ..evaluation.request(self.now)
        };
        let fit = self.accounting.limits.fit(request);

        let was_best_effort = run.class().is_some_and(|class| class.is_best_effort);
        let mut denials = evaluation.verdict.with_action(Action::Deny);
        // A swap changes only the label. A class in a pod's spec was there when the job started.
        let is_of_new_class = |finding: &Finding| {
            finding.code == Code::DisallowedPriorityClass
                && !finding.field.to_string().ends_with("priorityClassName")
        };
        let must_wait =
            denials.any(is_of_new_class) || (was_best_effort && fit.misfits().next().is_some());
        let history = if must_wait { RunHistory::HasRun } else { RunHistory::Running };
        let uid = run.uid.clone();
        let new =
            NewDecision::of(&evaluation, LimitState { fit, history, ..LimitState::default() });
        if new.decision.outcome == Outcome::Hold {
            self.hold_or_reject(name, new);
            return true;
        }
        // The rest of the run would have no price, so the old terms stand until the typo is corrected.
        if evaluation.demand.estimate.unreadable_price.is_some() && !was_best_effort {
            return true;
        }
        self.record_decision(name, new);
        let allocations = evaluation.demand.allocations().to_vec();
        self.record([LedgerEvent::Resize { uid, at: self.now, allocations }]);
        // The annotation stays that of the decision which opened the run.
        self.edit(name, |tracked, _| tracked.unwritten_decision = None);
        true
    }
}
