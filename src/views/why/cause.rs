//! The one thing that keeps a job from running.

use serde::Serialize;

use super::context::JobContext;
use super::queue_problem::QueueProblem;
use super::rollout::StuckRollout;
use crate::limits::planner::NoStart;
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::caps::Scope;
use crate::policy::finding::Code;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::reconcile::decision::{HELD_BY_PODS, PAST_BUDGET_END};
use crate::reconcile::planned_start::PlannedStart;
use crate::views::leader::Leader;
use crate::views::objects::ParsedWorkload;
use crate::views::progress::{JobState, Layer, StageStatus};
use crate::views::refused_pods::PodRefusal;

/// Kueue tries a Workload within seconds, unless it is down or other work is first in a strict queue.
const KUEUE_ANSWER_TIME: Seconds = Seconds(30);
/// gpugate answers within seconds too, but delays a hold that keeps being undone by up to a minute.
const GPUGATE_ANSWER_TIME: Seconds = Seconds(75);

/// The names are API, in the output of `why`. `docs/why.md` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    CapFull,
    WorkAhead,
    LingeringPods,
    ServicesFillCap,
    NeverFits,
    BudgetExhausted,
    BudgetEnded,
    Preempted,
    AwaitsPreemption,
    PolicyGracePeriod,
    HouseRule,
    /// Any other rule of a policy holds it.
    BrokenRule,
    MalformedPolicy,
    UnreadablePrice,
    StuckRollout,
    ReplacementWaits,
    PodsRefused,
    Rejected,
    OutOfTime,
    AwaitsDecision,
    GpugateDown,
    QuotaInUse,
    StrictOrder,
    PreemptedByKueue,
    RequeueBackoff,
    QueueMissing,
    QueueStopped,
    QueueInactive,
    QueueTooSmall,
    NoFlavor,
    OtherCheck,
    RejectedByOtherCheck,
    Deactivated,
    NotQueued,
    Unschedulable,
    Scheduling,
    Suspended,
    NoPods,
    Starting,
    /// A pod fails, and the job goes on trying.
    Failing,
    Failed,
    Running,
    Finished,
    Unknown,
}

/// A job's most urgent stage, with all that explains it.
pub struct Situation<'a> {
    pub context: &'a JobContext,
    pub status: &'a StageStatus,
    /// The Workload that is furthest from running.
    pub workload: Option<&'a ParsedWorkload>,
    /// The last decision about that Workload.
    pub decision: Option<DecisionAnnotation>,
    pub plan: Option<PlannedStart>,
    pub queue_problem: Option<QueueProblem>,
    pub now: Time,
}

impl<'a> Situation<'a> {
    pub fn of(
        context: &'a JobContext,
        status: &'a StageStatus,
        workload: Option<&'a ParsedWorkload>,
        now: Time,
    ) -> Self {
        let is_waiting = matches!(status.state, JobState::Held | JobState::Queued);
        let waiting = workload.filter(|it| is_waiting && !it.model.is_running());
        Self {
            decision: workload.and_then(|it| DecisionAnnotation::on(&it.model)),
            plan: waiting
                .filter(|it| it.model.is_held())
                .and_then(|it| context.planned_start(&it.model)),
            queue_problem: waiting.and_then(|it| QueueProblem::of(context, it)),
            context,
            status,
            workload,
            now,
        }
    }

    /// Returns the words of the decision, the condition or the Event that explains the state.
    pub fn message(&self) -> &str {
        self.status.condition.as_ref().map_or("", |condition| &condition.message)
    }

    /// Returns the code of the decision. A reader who may not see Workloads has it from an Event.
    pub fn code(&self) -> Option<Code> {
        match &self.decision {
            Some(last) => last.decision.code,
            None => Code::named(self.message().split_once(':')?.0),
        }
    }

    /// Returns for how long nothing has happened to the Workload.
    pub fn unanswered_for(&self) -> Seconds {
        let Some(ParsedWorkload { object, model }) = self.workload else { return Seconds(0) };
        let changes = object.status.conditions.0.iter().filter_map(|it| it.last_transition_time);
        self.now.since(changes.fold(model.created, Time::max))
    }

    pub fn is_answer_overdue(&self) -> bool {
        self.unanswered_for() > GPUGATE_ANSWER_TIME
    }

    pub fn cause(&self) -> Cause {
        let refusal = self.context.refused_pod().map(|(_, refusal)| refusal);
        let is_down = self.context.leader.absent_since().is_some();
        if let Some(problem) = &self.queue_problem {
            return match problem {
                QueueProblem::Missing => Cause::QueueMissing,
                QueueProblem::Stopped(_) => Cause::QueueStopped,
                QueueProblem::Inactive => Cause::QueueInactive,
                QueueProblem::TooSmall => Cause::QueueTooSmall,
                QueueProblem::NoFlavor => Cause::NoFlavor,
            };
        }
        match (self.status.state, self.status.layer) {
            (JobState::PodsRefused, _) if refusal == Some(PodRefusal::Denied) => Cause::PodsRefused,
            (JobState::PodsRefused, _) => Cause::GpugateDown,
            (JobState::Held | JobState::Gated | JobState::Checking, Layer::Policy) if is_down => {
                Cause::GpugateDown
            }
            (JobState::Held, _) if self.workload.is_some_and(|it| it.model.is_running()) => {
                Cause::ReplacementWaits
            }
            (JobState::Held, _) => self.cause_of_hold(),
            (JobState::Gated | JobState::Checking, Layer::Policy) => self.cause_of_no_answer(),
            (JobState::Gated | JobState::Checking, _) => Cause::OtherCheck,
            (JobState::Queued, _) => self.cause_in_queue(),
            (JobState::Rejected, Layer::Policy) => Cause::Rejected,
            (JobState::Rejected, _) => Cause::RejectedByOtherCheck,
            (JobState::TimedOut, _) => Cause::OutOfTime,
            (JobState::Paused, Layer::Quota) => Cause::Deactivated,
            (JobState::Paused, _) => Cause::Suspended,
            (JobState::NotQueued, _) => Cause::NotQueued,
            (JobState::NoPods, _) => Cause::NoPods,
            (JobState::Unschedulable, _) => Cause::Unschedulable,
            (JobState::Scheduling, _) => Cause::Scheduling,
            (JobState::Starting, _) => Cause::Starting,
            (JobState::Failing, _) => Cause::Failing,
            (JobState::Failed, _) => Cause::Failed,
            (JobState::Unknown, _) => Cause::Unknown,
            (JobState::Succeeded | JobState::Finished | JobState::Idle, _) => Cause::Finished,
            (JobState::Running | JobState::Placed | JobState::Admitted, _) => Cause::Running,
        }
    }

    fn cause_of_hold(&self) -> Cause {
        let (code, last) = (self.code(), self.decision.as_ref());
        let is_of_cap = Scope::ALL.iter().any(|scope| Some(scope.over_quota_code()) == code);
        let has_work_ahead = self.plan.as_ref().is_some_and(|plan| plan.has_work_ahead);
        match (code, self.plan.as_ref().and_then(|plan| plan.reason)) {
            (Some(Code::MalformedPolicy), _) => Cause::MalformedPolicy,
            _ if last.is_some_and(|last| last.rejects_at.is_some()) => Cause::PolicyGracePeriod,
            _ if last.is_some_and(|last| last.decision.rule.is_some()) => Cause::HouseRule,
            (Some(Code::Undecidable), _) => Cause::UnreadablePrice,
            _ if StuckRollout::of(self.context, code).is_some() => Cause::StuckRollout,
            (_, Some(NoStart::AwaitsPreemption)) => Cause::AwaitsPreemption,
            (Some(Code::BudgetExhausted), _) if self.message().contains(PAST_BUDGET_END) => {
                Cause::BudgetEnded
            }
            (_, Some(NoStart::NeverFits)) => Cause::NeverFits,
            (_, Some(NoStart::ServicesFillCap)) => Cause::ServicesFillCap,
            _ if last.is_some_and(|last| last.preempted) => Cause::Preempted,
            (Some(Code::BudgetExhausted), _) => Cause::BudgetExhausted,
            _ if !is_of_cap => Cause::BrokenRule,
            _ if has_work_ahead => Cause::WorkAhead,
            _ if self.is_cap_held_by_pods() => Cause::LingeringPods,
            _ => Cause::CapFull,
        }
    }

    /// Returns whether lingering or unqueued pods count under the cap that holds the job.
    fn is_cap_held_by_pods(&self) -> bool {
        let team = self.decision.as_ref().and_then(|last| last.team.as_ref());
        let mut pods = self.context.held_by_pods.iter().filter(|it| it.fills_limits);
        match self.code() {
            Some(Code::OverNamespaceQuota) => {
                pods.any(|it| it.job.namespace == self.context.namespace)
            }
            // A tenant knows its namespace's lingering pods without their team.
            Some(Code::OverTeamQuota) => {
                pods.any(|it| it.team.is_none() || it.team.as_ref() == team)
            }
            _ => pods.next().is_some() && self.message().contains(HELD_BY_PODS),
        }
    }

    fn cause_of_no_answer(&self) -> Cause {
        let plan = self.workload.and_then(|it| self.context.planned_start(&it.model));
        match plan.and_then(|plan| plan.reason) {
            // A job that has had others stopped keeps its quota, with the check unanswered.
            Some(NoStart::AwaitsPreemption) => Cause::AwaitsPreemption,
            _ if self.is_answer_overdue() && self.context.leader == Leader::Unknown => {
                Cause::GpugateDown
            }
            _ => Cause::AwaitsDecision,
        }
    }

    fn cause_in_queue(&self) -> Cause {
        let condition = self.status.condition.as_ref();
        let conditions = self.workload.map(|it| &it.object.status.conditions);
        let is_strict = self.context.cluster_queue.as_ref().map(|it| it.to_model().is_strict_fifo);
        // Kueue tries only the first Workload of a strict queue, and writes nothing on the others.
        let is_untried = !self.message().contains("couldn't assign flavors");
        if condition.is_some_and(|it| it.reason.contains("Preempted")) {
            Cause::PreemptedByKueue
        } else if conditions.is_some_and(|it| it.message_if_false("Requeued").is_some()) {
            Cause::RequeueBackoff
        } else if is_untried && is_strict.unwrap_or(self.unanswered_for() > KUEUE_ANSWER_TIME) {
            Cause::StrictOrder
        } else {
            Cause::QuotaInUse
        }
    }
}
