//! `preemptWithinCaps`: urgent work that only caps hold stops less urgent work under those caps.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::accounting::Accounting;
use super::decision::{LimitState, Preemption, RunHistory};
use super::evaluation::Evaluation;
use super::outlook::Outlook;
use super::pass::Pass;
use super::queue_key::QueueKey;
use super::records::NewDecision;
use super::tracked::TrackedWorkload;
use super::victims::{self, Victim};
use super::wait_queue::Wait;
use crate::ledger::run::Run;
use crate::limits::caps::{CapFit, present_consumer};
use crate::limits::fit::{Fit, FitRequest};
use crate::limits::limit::LimitId;
use crate::limits::planner::{Candidate, NoStart, Planner};
use crate::model::account::Consumer;
use crate::model::gpus::Gpus;
use crate::policy::assess;
use crate::policy::caps::{CapId, OTHERS, Scope};
use crate::policy::route::FlavorOffer;

impl Pass<'_> {
    /// Stops the jobs that keep a held Workload from starting, if it may, and changes its wait to match.
    /// Returns true if it would stop jobs that are still being read.
    pub(super) fn preempt_if_allowed(
        &mut self,
        key: &QueueKey,
        urgent: &Evaluation,
        fit: &Fit,
        planner: &mut Planner,
        wait: &mut Wait,
    ) -> bool {
        let Some(caps) = caps_in_the_way(fit, &wait.held_by, planner) else { return false };
        let Some(tracked) = self.workloads.get(&key.name) else { return false };
        let (priority, has_preempted) = (tracked.workload.priority, tracked.has_preempted);
        let Accounting { limits, ledger, .. } = &*self.accounting;
        let outlook = Outlook::new(limits, ledger, self.workloads, &self.queue.waiting, self.now);
        let Some(victims) = outlook.victims_for(urgent, priority, &caps, planner) else {
            return false;
        };

        let Some(plan) = &mut wait.plan else { return false };
        if let Some(policy) = outlook.policy_without_preemption(&caps) {
            plan.could_preempt_under = (!victims.is_empty()).then(|| policy.clone());
            return false;
        }
        if victims.is_empty() && !has_preempted {
            return false;
        }
        // All victims are stopped together or not at all, so each job has to have been read.
        let evaluations: Vec<_> = victims.iter().map(|(name, _)| self.evaluate(name)).collect();
        let Some(evaluations) = evaluations.into_iter().collect::<Option<Vec<_>>>() else {
            return victims.iter().all(|(name, _)| self.is_worth_waiting_for(name));
        };
        for ((name, cap), victim) in victims.into_iter().zip(evaluations) {
            let victim_priority = self.workloads.get(&name).map_or(0, |it| it.workload.priority);
            let state = LimitState {
                fit: self.accounting.limits.fit(victim.request(self.now)),
                history: RunHistory::HasRun,
                preemption: Some(Preemption {
                    by: urgent.name.clone(),
                    priority,
                    victim_priority,
                    cap,
                }),
                ..LimitState::default()
            };
            self.hold_or_reject(&name, NewDecision::of(&victim, state));
            self.mark_due(&name);
        }
        (plan.start, plan.reason) = (None, Some(NoStart::AwaitsPreemption));
        let place = planner.set_aside(
            &self.accounting.limits,
            urgent.candidate(self.now),
            wait.held_by.clone(),
        );
        wait.place = Some(Arc::new(place));
        false
    }
}

impl Outlook<'_> {
    /// Returns the policy of one of these caps that does not have `preemptWithinCaps`.
    pub(super) fn policy_without_preemption<'c>(&self, caps: &[&'c CapFit]) -> Option<&'c String> {
        let preempts = |policy: &String| {
            self.snapshot.policy(policy).is_some_and(|it| it.spec.preempt_within_caps == Some(true))
        };
        caps.iter().map(|fit| &fit.cap.id.policy).find(|policy| !preempts(policy))
    }

    /// Returns the Workloads to stop, each with a cap that it frees. The list is empty if enough GPUs are
    /// being released already. Returns None if no preemption would let the urgent work start.
    pub(super) fn victims_for(
        &self,
        urgent: &Evaluation,
        priority: i64,
        caps: &[&CapFit],
        planner: &mut Planner,
    ) -> Option<Vec<(String, CapId)>> {
        let (mut candidates, mut shortfalls) = (BTreeMap::new(), Vec::new());
        for fit in caps {
            let mut being_released = Gpus::ZERO;
            for (holder, holding) in self.limits.holdings().under(&fit.cap.id) {
                let run = self.ledger.run(holder);
                let running =
                    run.and_then(|run| Some((run, self.workloads.get(&run.workload_key())?)));
                if holding.is_stopping
                    || running.is_some_and(|(_, tracked)| tracked.is_being_stopped())
                {
                    being_released += holding.gpus;
                } else if let Some((run, tracked)) = running
                    && tracked.workload.priority < priority
                    && can_come_back(run, tracked)
                    && self.is_own_work(urgent, &run.account.consumer, &fit.cap.id)
                {
                    let (key, priority) = (run.workload_key(), tracked.workload.priority);
                    let victim = Victim {
                        key,
                        gpus: holding.gpus,
                        caps: &holding.caps,
                        priority,
                        started: holding.since,
                    };
                    candidates.insert(holder, victim);
                }
            }
            shortfalls.push((&fit.cap.id, fit.used + fit.asked - fit.cap.limit - being_released));
        }
        let victims = victims::choose(candidates.into_values().collect(), &shortfalls)?;
        if !victims.is_empty() && !self.would_start_without(&victims, urgent, priority, planner) {
            return None;
        }
        let with_cap = |victim: Victim<'_>| {
            let (cap, _) = shortfalls.iter().find(|(cap, _)| victim.caps.contains(cap))?;
            Some((victim.key, (*cap).clone()))
        };
        victims.into_iter().map(with_cap).collect()
    }

    /// Returns whether a run under this cap is of the urgent work's own namespace or team.
    fn is_own_work(&self, urgent: &Evaluation, other: &Consumer, cap: &CapId) -> bool {
        let (own, other) =
            (&urgent.demand.account.consumer, present_consumer(self.snapshot, other));
        let (is_same_namespace, is_same_team) =
            (own.namespace == other.namespace, own.team == other.team);
        // Anyone can claim a team that no administrator has named, so such a team ends at its namespace.
        if cap.scope == Scope::Team && cap.name == OTHERS {
            return is_same_namespace && is_same_team;
        }
        let is_named = own.team.as_ref().is_some_and(|team| self.limits.is_named_team(team));
        is_same_namespace || (is_same_team && is_named)
    }

    /// Returns the GPUs of a ClusterQueue's flavor that the runs of these Workloads have.
    pub(super) fn quota_of<'k>(
        &self,
        keys: impl Iterator<Item = &'k String>,
        cluster_queue: &str,
        flavor: &str,
    ) -> Gpus {
        let workloads = keys.filter_map(|key| Some(&self.workloads.get(key)?.workload));
        let in_queue = workloads
            .filter(|it| it.admission.as_ref().is_some_and(|it| it.cluster_queue == cluster_queue));
        let runs = in_queue.filter_map(|it| self.ledger.run(&it.uid));
        runs.flat_map(|run| &run.allocations)
            .filter(|it| it.flavor == flavor)
            .map(|it| it.gpus)
            .sum()
    }

    /// Returns whether Kueue would have quota for the urgent work once the victims are gone, and on
    /// flavors that the rules and the budgets allow it.
    fn would_start_without(
        &self,
        victims: &[Victim<'_>],
        urgent: &Evaluation,
        priority: i64,
        planner: &mut Planner,
    ) -> bool {
        // Without a request it has its quota, and has been judged on the flavors that it got.
        let Some(request) = &urgent.queue_request else { return true };
        let freed = |flavor: &str| {
            self.quota_of(victims.iter().map(|it| &it.key), request.cluster_queue(), flavor)
        };
        let reserved = self.workloads.reserved_quota();
        let Some(flavors) = reserved.flavors_with_room(request, priority, freed) else {
            return false;
        };
        if !reserved.has_room_for_all(request, &flavors, priority, freed, self.snapshot) {
            return false;
        }
        let narrowed = |(offer, name): (&FlavorOffer, &str)| {
            let likely = offer.flavors.iter().find(|it| it.name == name).or(offer.flavors.first());
            FlavorOffer { flavors: Vec::from_iter(likely.cloned()), ..offer.clone() }
        };
        let offers: Vec<FlavorOffer> = urgent.offers.iter().zip(flavors).map(narrowed).collect();
        let (verdict, mut demand) = assess::assess(self.snapshot, &urgent.job, &offers);
        demand.run_time = urgent.demand.run_time;
        let request = FitRequest { demand: &demand, caps: &[], running_on: &[], start: self.now };
        let fit = planner.fit(self.limits, Candidate { request, ..urgent.candidate(self.now) });
        let is_allowed = verdict.is_allowed() || !urgent.verdict.is_allowed();
        is_allowed && fit.misfits().next().is_none()
    }
}

/// Returns the caps that hold the Workload, if nothing else does and no held work waits ahead on them.
pub(super) fn caps_in_the_way<'a>(
    fit: &'a Fit,
    held_by: &[LimitId],
    planner: &Planner,
) -> Option<Vec<&'a CapFit>> {
    let cap_of = |limit: &LimitId| match limit {
        LimitId::Cap(id) if planner.first_waiting_on(limit).is_none() => {
            fit.caps.iter().find(|it| it.cap.id == *id)
        }
        _ => None,
    };
    held_by.iter().map(cap_of).collect()
}

/// Returns whether the job would start again after a hold. Kueue deletes a bare pod as it stops it.
fn can_come_back(run: &Run, tracked: &TrackedWorkload) -> bool {
    let workload = &tracked.workload;
    !run.is_service
        && workload.finished.is_none()
        && !workload.is_variant()
        && workload.owner.as_ref().is_none_or(|owner| owner.kind != "Pod")
}
