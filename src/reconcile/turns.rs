//! Step 3 of a pass: each Workload that wants room takes its turn, in order of priority and age.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::decision::{LimitState, Outcome};
use super::evaluation::Evaluation;
use super::pass::Pass;
use super::planned_start::PlannedStart;
use super::protocol;
use super::queue_key::QueueKey;
use super::records::NewDecision;
use super::state::{PROVISIONAL_TIME, WorkloadState};
use super::tracked::TrackedWorkload;
use super::wait_queue::Wait;
use crate::limits::fit::Fit;
use crate::limits::limit::{FitStatus, LimitId};
use crate::limits::planner::{Candidate, NoStart, Planner, Start};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::policy::finding::Code;

/// How often a parked Workload is looked at with no other cause, unless it keeps strict order.
const RECHECK_INTERVAL: Seconds = Seconds(60);

/// The planner of one pass, and how much of the wait queue it has been given.
struct Turns {
    planner: Planner,
    /// The planner has every place on each limit that comes before this Workload.
    loaded_until: HashMap<LimitId, QueueKey>,
    /// The limits whose waiting Workloads have joined this pass.
    woken: HashSet<LimitId>,
}

/// What became of one Workload's turn.
#[derive(Default)]
struct TurnResult {
    wait: Wait,
    /// Whether it is held, and has nothing left to do in a later pass.
    may_park: bool,
    /// The limits under which it has opened a run.
    started_under: Vec<LimitId>,
}

impl Pass<'_> {
    /// Decides about each competing Workload in order, and updates the wait queue.
    pub(super) fn give_turns(&mut self, mut competing: BTreeMap<QueueKey, WorkloadState>) {
        let planner = Planner::new(self.now, self.snapshot.settings.backfill_depth.into());
        let mut turns = Turns { planner, loaded_until: HashMap::new(), woken: HashSet::new() };
        while !self.is_full()
            && let Some((key, state)) = competing.pop_first()
        {
            let Some(evaluation) = self.evaluate(&key.name) else {
                // This Workload's limits are unknown, so any work behind it might take its room.
                if self.is_worth_waiting_for(&key.name) {
                    return;
                }
                continue;
            };
            let TurnResult { wait, may_park, started_under } =
                self.take_turn(&key, state, &evaluation, &mut turns);
            if may_park && state == WorkloadState::Held {
                self.park_if_settled(&key, &wait);
            }
            // Later work whose plan this may change joins the pass. If it was not in it, it was parked.
            for limit in self.queue.waiting.set(&key, wait).into_iter().chain(started_under) {
                let waiting = &self.queue.waiting;
                let mut next: Vec<QueueKey> =
                    Vec::from_iter(waiting.first_unplanned(&limit, Some(&key)).cloned());
                if !turns.woken.contains(&limit) {
                    let concerned = waiting.concerned_by(&limit, Some(&key));
                    next.extend(concerned.filter(|it| !competing.contains_key(*it)).cloned());
                    turns.woken.insert(limit);
                }
                for key in next {
                    self.queue.mark_due(key.clone());
                    competing.entry(key).or_insert(WorkloadState::Held);
                }
            }
        }
    }

    fn take_turn(
        &mut self,
        key: &QueueKey,
        state: WorkloadState,
        evaluation: &Evaluation,
        turns: &mut Turns,
    ) -> TurnResult {
        let is_kept_from_kueue = matches!(state, WorkloadState::Gated | WorkloadState::Held);
        if is_kept_from_kueue && evaluation.is_out_of_scope {
            self.release(&key.name, false);
            return TurnResult::default();
        }
        let mut candidate = evaluation.candidate(self.now);
        let limits = candidate.limits(&self.accounting.limits);
        for limit in &limits {
            let from = turns.loaded_until.insert(limit.clone(), key.clone());
            for place in self.queue.waiting.places_between(limit, from.as_ref(), key) {
                turns.planner.add(limit, place);
            }
        }
        let planner = &mut turns.planner;
        let fit = planner.fit(&self.accounting.limits, candidate);
        let Some(tracked) = self.workloads.get(&key.name) else { return TurnResult::default() };
        let mut new = self.decide_with_grace(tracked, evaluation, fit);
        candidate.is_exempt_from_budgets = new.state.is_replacement;
        let is_writable = !tracked.has_pending_write(self.now);

        if new.decision.outcome != Outcome::Allow {
            let mut wait = self.wait_of(key, &new, candidate, planner);
            let awaits_victims = wait.is_planned()
                && self.preempt_if_allowed(key, evaluation, &new.state.fit, planner, &mut wait);
            let may_park = new.decision.outcome == Outcome::Hold && !awaits_victims;
            let reason = wait.plan.as_ref().and_then(|plan| plan.reason);
            self.edit(&key.name, |it, _| {
                it.has_preempted = reason == Some(NoStart::AwaitsPreemption)
            });
            // A hold that was written while its victims are being read would show the wrong plan.
            if is_writable && !awaits_victims {
                new.plan.clone_from(&wait.plan);
                self.hold_or_reject(&key.name, new);
            }
            return TurnResult { wait, may_park, started_under: Vec::new() };
        }
        if state == WorkloadState::AwaitingDecision && is_writable {
            let mut state = new.state;
            state.passed = planner.passed(&state.fit);
            if !state.passed.is_empty() {
                state.ends_by = candidate.length.certain_end(self.now);
            }
            self.allow(&key.name, NewDecision::of(evaluation, state));
            self.edit(&key.name, |tracked, _| tracked.note_allow());
            planner.runs_changed(&evaluation.caps);
            return TurnResult { started_under: limits, ..TurnResult::default() };
        }
        let keeps_room =
            state == WorkloadState::AwaitingDecision || self.can_kueue_start(tracked, evaluation);
        let place =
            keeps_room.then(|| planner.set_aside(&self.accounting.limits, candidate, Vec::new()));
        if is_kept_from_kueue {
            self.release(&key.name, keeps_room);
        }
        TurnResult {
            wait: Wait { place: place.map(Arc::new), ..Wait::default() },
            ..TurnResult::default()
        }
    }

    /// Decides, but holds waiting work for `policyGracePeriod` where a change would have it rejected.
    fn decide_with_grace<'e>(
        &self,
        tracked: &TrackedWorkload,
        evaluation: &'e Evaluation,
        fit: Fit,
    ) -> NewDecision<'e> {
        let new = NewDecision::of(evaluation, self.limit_state(tracked, evaluation, fit));
        let last = tracked.last_decision();
        if new.decision.outcome != Outcome::Deny
            || new.decision.code == Some(Code::MalformedPolicy)
            || last.is_some_and(|last| last.is(Outcome::Deny))
        {
            return new;
        }
        let is_owed_grace = last.is_some_and(|last| last.is(Outcome::Hold))
            || self.config_changes.affect(evaluation, tracked.arrival(), self.snapshot);
        // The deadline is kept on the Workload, so that a new leader does not start the period again.
        let deadline = last
            .filter(|last| last.decision.code == new.decision.code)
            .and_then(|it| it.rejects_at);
        let deadline =
            deadline.unwrap_or(self.now.plus(self.snapshot.settings.policy_grace_period));
        if is_owed_grace && self.now < deadline {
            NewDecision::of(evaluation, LimitState { held_until: Some(deadline), ..new.state })
        } else {
            new
        }
    }

    /// Returns what a Workload that may not start waits for.
    fn wait_of(
        &self,
        key: &QueueKey,
        new: &NewDecision<'_>,
        mut candidate: Candidate<'_>,
        planner: &mut Planner,
    ) -> Wait {
        let (fit, evaluation) = (&new.state.fit, new.evaluation);
        let Some(workload) = self.workloads.get(&key.name).map(|tracked| &tracked.workload) else {
            return Wait::default();
        };
        if new.decision.outcome == Outcome::Deny {
            return Wait::default();
        }
        // The variants of one job would each keep a place for the same GPUs.
        if !new.is_held_only_by_limits() || workload.is_variant() {
            return Wait::without_place(fit);
        }
        if self.is_queue_filled_by_others(workload.priority, evaluation, fit) {
            candidate.queue_problem.get_or_insert(NoStart::QueueFull);
        }
        let (forecast, place) = planner.plan(&self.accounting.limits, candidate, fit);
        Wait {
            place: place.map(Arc::new),
            plan: Some(PlannedStart::of(forecast, self.now)),
            ..Wait::without_place(fit)
        }
    }

    /// Returns whether the Workload's queue would be full even if all the work under the caps that
    /// hold it had ended. In a strict queue it keeps its place all the same, as it would in Kueue.
    fn is_queue_filled_by_others(&self, priority: i64, evaluation: &Evaluation, fit: &Fit) -> bool {
        let short = fit.caps.iter().filter(|cap| cap.status() == FitStatus::Short);
        let Some((request, under_cap)) =
            evaluation.queue_request.as_ref().zip(short.map(|cap| cap.used).max())
        else {
            return false;
        };
        !request.is_strict_fifo
            && fit.budgets.iter().all(|budget| budget.status == FitStatus::Fits)
            && self
                .workloads
                .reserved_quota()
                .flavors_with_room(request, priority, |_| under_cap)
                .is_none()
    }

    /// Returns whether Kueue may soon give quota to a Workload that fits, so that its room is worth keeping.
    fn can_kueue_start(&self, tracked: &TrackedWorkload, evaluation: &Evaluation) -> bool {
        let workload = &tracked.workload;
        let has_room = |request| {
            self.workloads
                .reserved_quota()
                .flavors_with_room(request, workload.priority, |_| Gpus::ZERO)
                .is_some()
        };
        // A held Workload cannot be resumed while it shows quota. Kueue never clears `QuotaReserved` on an
        // LWS or StatefulSet with no pods, so such a Workload keeps its room for only `PROVISIONAL_TIME`.
        (workload.admission.is_none() || self.now.since(tracked.changed_at) < PROVISIONAL_TIME)
            && evaluation.queue_problem.is_none()
            && evaluation.queue_request.as_ref().is_none_or(has_room)
    }

    /// Parks a held Workload once its hold is fully written.
    fn park_if_settled(&mut self, key: &QueueKey, wait: &Wait) {
        let Some(tracked) = self.workloads.get_mut(&key.name) else { return };
        let is_unplanned = wait.place.as_ref().is_some_and(|place| place.start == Start::Unplanned);
        if protocol::is_hold_settled(tracked, self.now) {
            if !wait.is_planned() {
                tracked.forget_evaluation();
            }
            if !is_unplanned {
                self.queue.rechecks.set_at_latest(&key.name, self.now.plus(RECHECK_INTERVAL));
            }
            if let Some(deadline) = tracked.last_decision().and_then(|last| last.rejects_at) {
                self.queue.rechecks.set_at_latest(&key.name, deadline);
            }
            self.queue.park(key);
        }
    }
}
