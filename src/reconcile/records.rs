//! What a decision leaves behind: its annotation, its entry in the journal, and for an ALLOW a run.

use super::annotation::DecisionAnnotation;
use super::decision::{self, Decision, DecisionInputs, LimitState, Outcome, RunHistory};
use super::evaluation::Evaluation;
use super::kueue_queue;
use super::plan::DecisionRecord;
use super::planned_start::PlannedStart;
use crate::ledger::run::Run;
use crate::ledger::unknown::UnknownKeys;
use crate::limits::Limits;
use crate::model::amount::Amount;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::priority::ClassRef;
use crate::model::time::Time;
use crate::policy::finding::Code;
use crate::policy::house_rules::RuleReads;
use crate::policy::snapshot::Snapshot;

/// A decision that has just been made about one Workload.
pub struct NewDecision<'a> {
    pub evaluation: &'a Evaluation,
    pub state: LimitState,
    pub decision: Decision,
    /// The plan for a Workload that the limits hold.
    pub plan: Option<PlannedStart>,
}

impl<'a> NewDecision<'a> {
    pub fn of(evaluation: &'a Evaluation, state: LimitState) -> Self {
        let decision = decision::decide(&state, &evaluation.verdict, &evaluation.job.namespace);
        Self { evaluation, state, decision, plan: None }
    }

    /// Returns whether a held Workload would start if its caps and budgets had room.
    pub fn is_held_only_by_limits(&self) -> bool {
        self.decision.figures.is_some() && self.state.held_until.is_none()
    }

    /// Returns whether the last decision gave the same reason. It is then not recorded again.
    pub fn repeats(&self, last: &DecisionAnnotation) -> bool {
        let has_same_deadline = self.decision.code == Some(Code::MalformedPolicy)
            || last.rejects_at == self.state.held_until;
        last.decision.has_same_reason(&self.decision)
            && has_same_deadline
            && (last.is(Outcome::Deny) || last.assigned == self.evaluation.assigned)
    }

    pub fn into_record(
        self,
        id: String,
        workload: &KueueWorkload,
        snapshot: &Snapshot,
        limits: &Limits,
        now: Time,
    ) -> DecisionRecord {
        let Self { evaluation, state, decision, plan } = self;
        let Evaluation { job, demand, verdict, .. } = evaluation;
        let consumer = &demand.account.consumer;

        let is_hold = decision.outcome == Outcome::Hold;
        // A malformed policy rejects only work that had quota. The rest waits with its queue.
        let has_grace_period = is_hold
            && decision.code == Some(Code::MalformedPolicy)
            && workload.has_active_quota()
            && state.history == RunHistory::New;
        let grace_period_end = now.plus(snapshot.settings.policy_grace_period);
        let assigned = if is_hold { evaluation.assigned.clone() } else { Vec::new() };
        let annotation = DecisionAnnotation {
            id,
            time: now,
            decision,
            team: consumer.team.clone(),
            assigned_in: if assigned.is_empty() {
                None
            } else {
                kueue_queue::version(workload, snapshot)
            },
            assigned,
            rejects_at: state.held_until.or(has_grace_period.then_some(grace_period_end)),
            plan,
            preempted: state.preemption.is_some(),
        };

        let exceptions =
            snapshot.exceptions.iter().filter(|exception| exception.covers(job, job.created));
        let facts = &snapshot.facts;
        let classes = job.assigned_class.clone().into_iter().chain(facts.default_class());
        let with_object = |class: ClassRef| {
            let object = facts.classes(class.kind).get(&class.name).ok()??.clone();
            Some((class, object))
        };
        let policies: Vec<_> =
            verdict.policies.iter().filter_map(|name| snapshot.policy(name)).cloned().collect();
        // Other people's annotations can be large, so they are recorded only for a house rule that reads them.
        let is_read =
            |test: fn(&RuleReads) -> bool| policies.iter().any(|it| test(&it.house_rules.reads));
        let mut offers = evaluation.offers.clone();
        if !is_read(RuleReads::flavor_annotations) {
            for flavor in offers.iter_mut().flat_map(|offer| &mut offer.flavors) {
                flavor.other_annotations = None;
            }
        }
        let mut namespace = facts.namespaces.get(&consumer.namespace).ok().flatten().cloned();
        if let Some(namespace) =
            namespace.as_mut().filter(|_| !is_read(RuleReads::namespace_annotations))
        {
            namespace.annotations = None;
        }
        let inputs = DecisionInputs {
            priority_classes: classes.filter_map(with_object).collect(),
            workload: job.clone(),
            offers,
            namespace,
            exceptions: exceptions.map(|e| (e.name.clone(), e.source.clone())).collect(),
            model_labels: snapshot.settings.catalogue.added_model_labels().to_vec(),
            state,
            gpus_by_scope: limits.cap_usage().by_scope(consumer),
        };
        DecisionRecord {
            key: workload.key(),
            annotation,
            inputs,
            demand: demand.clone(),
            policies,
            exceptions_used: verdict.exceptions().into_iter().map(str::to_owned).collect(),
        }
    }
}

/// Returns the run that an ALLOW opens.
pub fn new_run(
    workload: &KueueWorkload,
    evaluation: &Evaluation,
    allow: &DecisionAnnotation,
    steady_rate: Option<Amount>,
) -> Run {
    let Evaluation { job, demand, .. } = evaluation;
    Run {
        decision_id: allow.id.clone(),
        uid: workload.uid.clone(),
        workload: workload.name.clone(),
        owner_uid: job.uid.clone(),
        owner: format!("{}/{}", job.kind, job.name),
        account: demand.account.clone(),
        allocations: demand.allocations().to_vec(),
        allowed_at: allow.time,
        run_time: demand.run_time,
        is_time_limited: evaluation.is_time_limited,
        shutdown_time: demand.shutdown_time,
        short_grace_period: demand.short_grace_period,
        is_service: job.is_service,
        steady_rate,
        is_elastic: workload.annotations.contains_key(keys::ELASTIC) || job.is_elastic(),
        ran_before: workload.ran_before.unwrap_or_default(),
        began_at: None,
        charged_from: None,
        earlier_usage: Vec::new(),
        unknown_keys: UnknownKeys::new(),
    }
}
