//! One pass over the Workloads that are due, in three steps.
//!
//! 1. Act on each Workload whose state needs no room from the limits.
//! 2. Open a run in the ledger for each Workload whose pods are running already.
//! 3. Give each Workload that wants room its turn, in order of priority and age.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::accounting::Accounting;
use super::annotation::DecisionAnnotation;
use super::checks::{self, CheckedQueues};
use super::decision::{self, LimitState, Outcome, RunHistory};
use super::evaluation::Evaluation;
use super::growth;
use super::plan::{JournalRecord, Plan};
use super::protocol;
use super::queue_key::QueueKey;
use super::records::{self, NewDecision};
use super::state::{PROVISIONAL_TIME, StateContext, WorkloadState, deadline_for_leader};
use super::tracked::TrackedWorkload;
use super::wait_queue::Wait;
use super::work_queue::WorkQueue;
use super::workloads::Workloads;
use super::write::WorkloadChange;
use crate::ledger::event::LedgerEvent;
use crate::ledger::services::ServiceSize;
use crate::limits::budget::fit::BudgetFit;
use crate::limits::fit::{Fit, Provisional, WorkAhead};
use crate::limits::limit::{FitStatus, LimitId};
use crate::model::duration::Seconds;
use crate::model::kinds::Role;
use crate::model::time::Time;
use crate::policy::snapshot::Snapshot;

/// A pass decides nothing more once it has this many records, so that a burst is journalled in parts
/// of bounded size. The rest stays due, and the end of any write starts the next pass.
const MAX_RECORDS: usize = 512;

/// The parts of the reconciler, borrowed for one pass.
pub struct Pass<'a> {
    pub snapshot: &'a Snapshot,
    pub accounting: &'a mut Accounting,
    pub workloads: &'a mut Workloads,
    pub queue: &'a mut WorkQueue,
    pub checked_queues: &'a CheckedQueues,
    pub plan: &'a mut Plan,
    /// The runs that a spent budget stops, by Workload uid.
    pub overdrawn: HashMap<String, BudgetFit>,
    pub now: Time,
    /// Returns the id for a new decision.
    pub new_id: &'a mut dyn FnMut() -> String,
}

impl Pass<'_> {
    pub fn run(mut self) {
        let (mut uncounted, mut competing) = (Vec::new(), BTreeMap::new());
        let mut still_due = Vec::new();
        while let Some(key) = self.queue.pop_due() {
            let state = self.state_of(&key.name);
            self.note_if_unanswered(&key.name, state);
            if state.competes_for_room() {
                competing.insert(key.clone(), state);
            } else {
                self.queue.remove(&key);
            }
            if state == WorkloadState::Uncounted {
                uncounted.push(key.clone());
            }
            match self.act_on(&key.name, state) {
                NextPass::Due => still_due.push(key),
                NextPass::Idle => self.edit(&key.name, |tracked, _| tracked.go_idle()),
            }
        }
        self.queue.mark_all_due(still_due);

        // Nothing new is allowed while running work is uncounted, since the room would be unknown.
        let mut is_all_counted = true;
        for key in &uncounted {
            is_all_counted &=
                !self.is_full() && (self.delay_growth(key) || self.count_running(key));
        }
        // Ask for all the jobs now, because the turns stop at the first job that has not been read.
        let now = self.now;
        for key in competing.keys() {
            self.edit(&key.name, |tracked, plan| tracked.request_owner(plan, now));
        }
        if is_all_counted {
            self.give_turns(competing);
        }
    }

    fn state_of(&self, name: &str) -> WorkloadState {
        let context = StateContext {
            facts: &self.snapshot.facts,
            ledger: &self.accounting.ledger,
            workloads: self.workloads,
            checked_queues: self.checked_queues,
            overdrawn: &self.overdrawn,
            now: self.now,
        };
        self.workloads
            .get(name)
            .map_or(WorkloadState::Finished, |tracked| WorkloadState::of(tracked, context))
    }

    fn note_if_unanswered(&mut self, name: &str, state: WorkloadState) {
        let Some(tracked) = self.workloads.get_mut(name) else { return };
        let is_unanswered = match state {
            WorkloadState::Gated | WorkloadState::AwaitingDecision | WorkloadState::Uncounted => {
                true
            }
            WorkloadState::Allowed => checks::our_entries(&tracked.workload, &self.snapshot.facts)
                .any(|entry| entry.state == "Pending"),
            _ => false,
        };
        tracked.unanswered_since =
            is_unanswered.then(|| tracked.unanswered_since.unwrap_or(self.now));
    }

    /// Step 1: does what the state calls for, where that needs no room from the limits.
    fn act_on(&mut self, name: &str, state: WorkloadState) -> NextPass {
        let Some(tracked) = self.workloads.get(name) else { return NextPass::Idle };
        let (facts, run) =
            (&self.snapshot.facts, self.accounting.ledger.run(&tracked.workload.uid));
        match (state, run) {
            (WorkloadState::Queued, _) => {
                self.write_if_any(name, protocol::clear_old_answer(&tracked.workload, facts))
            }
            (WorkloadState::Allowed, Some(run)) => {
                let annotation =
                    tracked.last_decision().filter(|last| last.id == run.decision_id).cloned();
                let annotation = annotation.unwrap_or_else(|| DecisionAnnotation::for_run(run));
                let has_deadline = deadline_for_leader(tracked, run).is_some();
                let activity =
                    self.write_if_any(name, protocol::answer(tracked, annotation, facts));
                if has_deadline { NextPass::Due } else { activity }
            }
            // Kueue resets a `Rejected` check as it evicts, so the reason is written again after that.
            (WorkloadState::Rejected, _) if !protocol::has_kueue_deactivated(tracked, self.now) => {
                NextPass::Due
            }
            (WorkloadState::Rejected, _) => {
                let annotation = tracked.written_decision.as_deref().cloned();
                self.write_if_any(
                    name,
                    annotation.and_then(|annotation| protocol::answer(tracked, annotation, facts)),
                )
            }
            (WorkloadState::OutOfTime, Some(run)) => {
                let run_time = Seconds(run.ran_before.0 + run.run_time.unwrap_or_default().0);
                self.write_if_any(name, Some(WorkloadChange::StopAtRunTime { run_time }))
            }
            (WorkloadState::Overdrawn, _) => {
                self.hold_overdrawn(name);
                NextPass::Due
            }
            // Metering ends the run if no new slice has taken it over in time.
            (WorkloadState::Replaced, _) => {
                self.meter(name);
                NextPass::Due
            }
            // Steps 2 and 3 deal with these.
            (
                WorkloadState::Uncounted
                | WorkloadState::Gated
                | WorkloadState::Released
                | WorkloadState::AwaitingDecision
                | WorkloadState::Held,
                _,
            ) => NextPass::Due,
            (
                WorkloadState::Evicting
                | WorkloadState::Inactive
                | WorkloadState::Finished
                | WorkloadState::NotChecked,
                _,
            )
            | (WorkloadState::Allowed | WorkloadState::OutOfTime, None) => NextPass::Idle,
        }
    }

    /// Holds running work whose budget is spent. It resumes by itself when the budget has room.
    fn hold_overdrawn(&mut self, name: &str) {
        if let Some(evaluation) = self.evaluate(name)
            && let Some(tracked) = self.workloads.get(name)
            && !tracked.has_pending_write(self.now)
            && let Some(budget) = self.overdrawn.get(&tracked.workload.uid)
        {
            let fit = Fit { budgets: vec![budget.clone()], caps: Vec::new() };
            let state = LimitState { fit, history: RunHistory::Overdrawn, ..LimitState::default() };
            self.hold_or_reject(name, decide(&evaluation, state));
        }
    }

    /// Step 2: opens a run for pods that are running already. Returns false if that has to wait.
    fn count_running(&mut self, key: &QueueKey) -> bool {
        let evaluation = self.evaluate(&key.name).or_else(|| {
            let overdue =
                self.workloads.get(&key.name).filter(|it| it.is_evaluation_overdue(self.now))?;
            Some(overdue.evaluate_with_what_is_known(self.snapshot, &self.accounting.limits).into())
        });
        let Some(evaluation) = evaluation else { return false };
        let replaced = self
            .workloads
            .get(&key.name)
            .and_then(|tracked| self.workloads.replaced_slice(tracked));
        if let Some(replaced) = replaced
            && self.accounting.ledger.run(&replaced.uid).is_some()
        {
            let uid = replaced.uid.clone();
            self.record([LedgerEvent::End {
                uid,
                at: self.now,
                is_estimated: false,
                may_return: true,
            }]);
        }
        let state = self.limit_state(key, &evaluation, &Provisional::default());
        self.allow(
            &key.name,
            decide(&evaluation, LimitState { history: RunHistory::Running, ..state }),
        );
        true
    }

    /// Keeps an elastic job at its old size while its growth does not fit. Returns whether it did.
    fn delay_growth(&mut self, key: &QueueKey) -> bool {
        let Some(evaluation) = self.evaluate(&key.name) else { return false };
        let Some(slice) = self.workloads.get(&key.name) else { return false };
        let Some(replaced) = self.workloads.replaced_slice(slice) else { return false };
        let (run, now) = (self.accounting.ledger.run(&replaced.uid), self.now);
        if slice.workload.is_running() || growth::fits_caps(self.accounting, &evaluation, run, now)
        {
            return false;
        }
        // Nothing else can stop the job now, because none of its Workloads is admitted.
        let must_stop = run.is_some_and(|run| {
            self.overdrawn.contains_key(&run.uid) || run.deadline().is_some_and(|end| now >= end)
        });
        // The old slice's run stays open, and is charged, for as long as the new slice waits.
        self.edit(&replaced.key(), |tracked, _| {
            if let Some((at, _)) = &mut tracked.workload.finished {
                *at = now;
            }
        });
        // The slice waits for room, and not for gpugate, so the alert on missing answers ignores it.
        self.edit(&key.name, |tracked, _| tracked.unanswered_since = None);
        if must_stop {
            let state = self.limit_state(key, &evaluation, &Provisional::default());
            let state = LimitState { history: RunHistory::HasRun, ..state };
            self.hold_or_reject(&key.name, decide(&evaluation, state));
        }
        true
    }

    /// Step 3: decides about each competing Workload in order, and updates the wait queue.
    fn give_turns(&mut self, mut competing: BTreeMap<QueueKey, WorkloadState>) {
        let mut provisional = Provisional::default();
        while !self.is_full()
            && let Some((key, state)) = competing.pop_first()
        {
            let Some(evaluation) = self.evaluate(&key.name) else {
                // This Workload's limits are unknown, so any work behind it might take its room.
                if self
                    .workloads
                    .get(&key.name)
                    .is_some_and(|it| !it.is_evaluation_overdue(self.now))
                {
                    return;
                }
                continue;
            };
            let wait = self.take_turn(&key, state, &evaluation, &mut provisional);
            if state == WorkloadState::Held && !wait.keeps_place_on.is_empty() {
                self.park_if_settled(&key);
            }
            // The next in line joins this pass. If it was not due, it was parked, and so is held.
            for next in self.queue.waiting.set(&key, wait) {
                if self.queue.mark_due(next.clone()) {
                    competing.insert(next, WorkloadState::Held);
                }
            }
        }
    }

    /// Decides about one Workload, and returns what it waits for.
    fn take_turn(
        &mut self,
        key: &QueueKey,
        state: WorkloadState,
        evaluation: &Evaluation,
        provisional: &mut Provisional,
    ) -> Wait {
        let is_kept_from_kueue = matches!(state, WorkloadState::Gated | WorkloadState::Held);
        if is_kept_from_kueue && evaluation.is_out_of_scope {
            self.release(&key.name);
            return Wait::default();
        }
        let Some(tracked) = self.workloads.get(&key.name) else { return Wait::default() };
        let new = decide(evaluation, self.limit_state(key, evaluation, provisional));
        let (outcome, fit) = (new.decision.outcome, &new.state.fit);
        let wait = match outcome {
            Outcome::Hold if new.decision.figures.is_some() => Wait::for_limits(fit),
            Outcome::Hold => Wait::without_place(fit),
            Outcome::Allow | Outcome::Deny => Wait::default(),
        };

        if outcome == Outcome::Allow && needs_room_set_aside(tracked, state, self.now) {
            self.accounting.limits.set_aside(evaluation.request(self.now), provisional);
            self.queue.note_provisional_use(fit.statuses().map(|(limit, ..)| limit));
        }
        if tracked.has_pending_write(self.now) {
            return wait;
        }
        match outcome {
            Outcome::Allow if state == WorkloadState::AwaitingDecision => {
                self.allow(&key.name, new)
            }
            Outcome::Allow if is_kept_from_kueue => self.release(&key.name),
            Outcome::Allow => {}
            Outcome::Hold | Outcome::Deny => self.hold_or_reject(&key.name, new),
        }
        wait
    }

    /// Asks the limits about the Workload, and gathers the other inputs of its decision.
    fn limit_state(
        &self,
        key: &QueueKey,
        evaluation: &Evaluation,
        provisional: &Provisional,
    ) -> LimitState {
        let Accounting { ledger, limits, .. } = &*self.accounting;
        let Evaluation { job, demand, .. } = evaluation;
        let waits_for = |limit: &LimitId| self.queue.waiting.has_work_ahead(limit, key);
        let fit = limits
            .fit(evaluation.request(self.now), WorkAhead { provisional, waits_for: &waits_for });

        let tracked = self.workloads.get(&key.name);
        // A CronJob's template was judged when it last changed, so its Job counts as having run.
        let controller = job
            .controller
            .as_ref()
            .and_then(|owner| self.snapshot.settings.catalogue.kind_of(owner));
        let has_run = tracked.is_some_and(|tracked| tracked.workload.ran_before.is_some())
            || ledger.has_started(&job.uid)
            || controller.is_some_and(|kind| matches!(kind.role, Role::Schedule(_)));
        let rejects_at = tracked.and_then(|tracked| tracked.last_decision()?.rejects_at);
        LimitState {
            history: if has_run { RunHistory::HasRun } else { RunHistory::New },
            is_replacement: job.is_service
                && fit.budgets.iter().any(|budget| budget.status != FitStatus::Fits)
                && ServiceSize::of(ledger, &job.uid, self.now)
                    .is_replaced_by(demand.estimate.lowest_rate(), evaluation.replicas),
            config_error: evaluation.check_error.clone().or_else(|| limits.budget_error(demand)),
            is_past_grace: rejects_at.is_some_and(|time| self.now >= time),
            unreadable: tracked.and_then(|tracked| tracked.workload.unreadable.clone()),
            fit,
        }
    }

    /// Records the ALLOW, opens the Workload's run, and tells Kueue.
    fn allow(&mut self, name: &str, new: NewDecision<'_>) {
        let evaluation = new.evaluation;
        let steady_rate = evaluation.job.is_service.then(|| {
            let size = ServiceSize::of(&self.accounting.ledger, &evaluation.job.uid, self.now);
            let rate = evaluation.demand.estimate.lowest_rate();
            size.steady_with(rate, evaluation.replicas, new.state.is_replacement)
        });
        let Some(annotation) = self.record_decision(name, new) else { return };
        let Some(tracked) = self.workloads.get(name) else { return };
        let run = records::new_run(&tracked.workload, evaluation, &annotation, steady_rate);
        let answer = protocol::answer(tracked, annotation, &self.snapshot.facts);
        let reserve = self.accounting.reserve(&tracked.workload, run, self.now);
        self.record([reserve]);
        // A Workload that is running already begins its run at once.
        self.meter(name);
        self.write_if_any(name, answer);
        // The ledger tracks this Workload now, so drop the cached evaluation.
        self.edit(name, |tracked, _| tracked.go_idle());
    }

    /// Records the HOLD or the DENY, unless its reason is the same as before, and tells Kueue.
    fn hold_or_reject(&mut self, name: &str, new: NewDecision<'_>) {
        let last = self.workloads.get(name).and_then(TrackedWorkload::last_decision);
        let annotation = last.filter(|last| new.repeats(last)).cloned();
        let Some(annotation) = annotation.or_else(|| self.record_decision(name, new)) else {
            return;
        };
        let (facts, now) = (&self.snapshot.facts, self.now);
        self.edit(name, |tracked, plan| {
            tracked.released_at = None;
            if let Some(change) = protocol::hold_or_reject(tracked, annotation, facts, now) {
                tracked.write(change, plan, now);
            }
        });
    }

    /// Lets a gated or held Workload go on to Kueue. That is no decision: Kueue asks for one next.
    fn release(&mut self, name: &str) {
        let (facts, now) = (&self.snapshot.facts, self.now);
        self.edit(name, |tracked, plan| {
            if !tracked.has_pending_write(now)
                && let Some(change) = protocol::release(tracked, facts, now)
            {
                tracked.released_at = Some(now);
                tracked.unwritten_decision = None;
                tracked.write(change, plan, now);
            }
        });
    }

    /// Parks a held Workload once its hold is fully written.
    fn park_if_settled(&mut self, key: &QueueKey) {
        if let Some(tracked) = self.workloads.get_mut(&key.name)
            && !tracked.has_pending_write(self.now)
            && tracked.unwritten_decision.is_none()
            && !tracked.workload.is_active
            && protocol::has_kueue_deactivated(tracked, self.now)
        {
            tracked.forget_evaluation();
            self.queue.park(key);
        }
    }

    /// Adds the decision to the plan, and returns its annotation.
    fn record_decision(&mut self, name: &str, new: NewDecision<'_>) -> Option<DecisionAnnotation> {
        let tracked = self.workloads.get_mut(name)?;
        let id = (self.new_id)();
        let record = new.into_record(
            id,
            &tracked.workload,
            self.snapshot,
            &self.accounting.limits,
            self.now,
        );
        let annotation = record.annotation.clone();
        tracked.unwritten_decision = Some(annotation.clone().into());
        self.plan.records.push(JournalRecord::Decision(record.into()));
        Some(annotation)
    }

    fn evaluate(&mut self, name: &str) -> Option<Arc<Evaluation>> {
        self.workloads.get_mut(name)?.evaluate(
            self.snapshot,
            &self.accounting.limits,
            self.plan,
            self.now,
        )
    }

    fn meter(&mut self, name: &str) {
        if let Some(tracked) = self.workloads.get(name) {
            self.record(self.accounting.meter(
                &tracked.workload,
                &self.snapshot.settings.catalogue,
                self.now,
            ));
        }
    }

    fn record(&mut self, events: impl IntoIterator<Item = LedgerEvent>) {
        self.accounting.record(events, self.plan, self.queue, self.now);
        self.accounting.count_pods(self.queue, self.now);
    }

    /// A Workload with a change to make stays due, so that a write that fails is tried again.
    fn write_if_any(&mut self, name: &str, change: Option<WorkloadChange>) -> NextPass {
        let (Some(change), now) = (change, self.now) else { return NextPass::Idle };
        self.edit(name, |tracked, plan| tracked.write(change, plan, now));
        NextPass::Due
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut TrackedWorkload, &mut Plan)) {
        if let Some(tracked) = self.workloads.get_mut(name) {
            edit(tracked, self.plan);
        }
    }

    fn is_full(&self) -> bool {
        self.plan.records.len() >= MAX_RECORDS
    }
}

/// Whether the next pass looks at a Workload again.
#[derive(Clone, Copy)]
enum NextPass {
    Due,
    /// It needs nothing until it changes.
    Idle,
}

fn decide(evaluation: &Evaluation, state: LimitState) -> NewDecision<'_> {
    NewDecision { decision: decision::decide(&state, &evaluation.verdict), evaluation, state }
}

/// Returns whether a Workload that fits has to keep its room without having a run.
fn needs_room_set_aside(tracked: &TrackedWorkload, state: WorkloadState, now: Time) -> bool {
    if state == WorkloadState::AwaitingDecision {
        // It gets its run in this pass, unless an earlier write holds up the answer.
        return tracked.has_pending_write(now);
    }
    // A held Workload cannot be resumed while it shows quota. Kueue never clears `QuotaReserved` on an
    // LWS or StatefulSet with no pods, so such a Workload keeps its room for only `PROVISIONAL_TIME`.
    tracked.workload.admission.is_none() || now.since(tracked.changed_at) < PROVISIONAL_TIME
}
