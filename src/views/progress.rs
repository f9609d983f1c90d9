//! How far a job has got through its three stages: admission, placement and the application.

use std::fmt;

use serde::Serialize;

use super::objects::ParsedWorkload;
pub use super::pods::Observation;
use super::pods::{self, PodState, PodSummary};
use crate::api::kueue::AdmissionCheck;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::reconcile::decision::Outcome;

/// The part of the system that keeps a job from running.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Policy,
    Quota,
    Placement,
    Application,
    /// Nothing keeps it waiting.
    None,
    /// The caller may not see enough to tell.
    Unknown,
}

impl Layer {
    pub fn title(self) -> &'static str {
        match self {
            Self::Policy => "GPU policy (gpugate)",
            Self::Quota => "Queue and quota (Kueue)",
            Self::Placement => "Pod placement (the scheduler)",
            Self::Application => "The application",
            Self::None => "None",
            Self::Unknown => "Unknown",
        }
    }
}

/// The state of one stage. The variants are ordered from the most urgent to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    Rejected,
    TimedOut,
    Failed,
    /// gpugate refuses its pods, or is down and cannot judge them. That matters more than a pod that has failed.
    PodsRefused,
    Failing,
    Unschedulable,
    Held,
    Gated,
    Checking,
    Paused,
    Queued,
    NotQueued,
    NoPods,
    Scheduling,
    Starting,
    Unknown,
    Running,
    Placed,
    Admitted,
    Succeeded,
    Finished,
    /// The job has not reached this stage, or has left it.
    Idle,
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rejected => "Rejected",
            Self::TimedOut => "Out of time",
            Self::Failed => "Failed",
            Self::Failing => "Failing",
            Self::Unschedulable => "Unschedulable",
            Self::PodsRefused => "Pods refused",
            Self::Held => "Held by policy",
            Self::Gated => "Gated",
            Self::Checking => "Awaiting a check",
            Self::Paused => "Paused",
            Self::Queued => "Waiting for quota",
            Self::NotQueued => "Not queued",
            Self::NoPods => "No pods",
            Self::Scheduling => "Scheduling",
            Self::Starting => "Starting",
            Self::Unknown => "Unknown",
            Self::Running => "Running",
            Self::Placed => "Placed",
            Self::Admitted => "Admitted",
            Self::Succeeded => "Succeeded",
            Self::Finished => "Finished",
            Self::Idle => "–",
        })
    }
}

/// How good or bad a stage's status is, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Idle,
    Unknown,
    Good,
    /// Someone has to act.
    Bad,
    /// The job waits for gpugate.
    Held,
    /// The job waits for something else.
    Waiting,
}

/// Where a job stands in one stage, and why.
#[derive(Clone, Debug, Serialize)]
pub struct StageStatus {
    pub state: JobState,
    pub layer: Layer,
    pub condition: Option<Observation>,
    /// The pod that this status comes from.
    #[serde(skip)]
    pub pod: Option<String>,
    /// That pod's failing container, if it has a log.
    #[serde(skip)]
    pub container: Option<String>,
}

impl StageStatus {
    pub fn new(state: JobState, layer: Layer, condition: Option<Observation>) -> Self {
        Self { state, layer, condition, pod: None, container: None }
    }

    /// A status in which nothing keeps the job waiting.
    pub fn unblocked(state: JobState) -> Self {
        Self::new(state, Layer::None, None)
    }

    pub fn unknown() -> Self {
        Self::new(JobState::Unknown, Layer::Unknown, None)
    }

    fn idle() -> Self {
        Self::unblocked(JobState::Idle)
    }

    fn of_pod(self, pod: &PodSummary) -> Self {
        Self { pod: Some(pod.name.clone()), ..self }
    }

    pub fn severity(&self) -> Severity {
        match (self.layer, self.state) {
            (_, JobState::Idle | JobState::Finished) => Severity::Idle,
            (Layer::Unknown, _) => Severity::Unknown,
            (Layer::None, _) => Severity::Good,
            (_, state) if state <= JobState::Unschedulable => Severity::Bad,
            (Layer::Policy, _) => Severity::Held,
            _ => Severity::Waiting,
        }
    }

    /// The reason that the job is blocked, unless it only repeats the state's name.
    pub fn blocking_reason(&self) -> Option<&str> {
        let reason = &self.condition.as_ref()?.reason;
        (self.layer != Layer::None && *reason != self.state.to_string()).then_some(reason)
    }
}

/// How a job ended.
#[derive(Clone, Copy)]
pub enum JobEnd {
    Succeeded,
    Failed,
}

/// The status of each of a job's three stages.
#[derive(Clone, Debug, Serialize)]
pub struct JobProgress {
    pub admission: StageStatus,
    pub placement: StageStatus,
    pub application: StageStatus,
}

impl JobProgress {
    /// Works out the later stages from the job's pods, which are None if the caller may not see them.
    pub(super) fn from_admission(admission: StageStatus, pods: Option<&[&PodSummary]>) -> Self {
        let deciding = pods.map(pods::deciding);
        let (placement, application) = match (admission.state, deciding.as_deref()) {
            (JobState::Admitted | JobState::NotQueued, Some(pods))
                if admission.layer == Layer::None =>
            {
                (placement(pods), application(pods))
            }
            (JobState::Unknown, Some(pods))
                if pods.iter().any(|pod| !matches!(pod.state, PodState::Gated)) =>
            {
                (placement(pods), application(pods))
            }
            (JobState::Admitted | JobState::NotQueued, None) => {
                (StageStatus::unknown(), StageStatus::unknown())
            }
            (JobState::Finished, Some(pods)) => (StageStatus::idle(), application(pods)),
            _ => (StageStatus::idle(), StageStatus::idle()),
        };
        Self { admission, placement, application }
    }

    /// `checks` are the AdmissionChecks that the caller could read.
    pub(super) fn of_workload(
        workload: &ParsedWorkload,
        checks: &[AdmissionCheck],
        pods: Option<&[&PodSummary]>,
    ) -> Self {
        let mut progress = Self::from_admission(admission(workload, checks), pods);
        let finished = workload.object.status.conditions.get("Finished");
        let Some(finished) = finished.filter(|condition| condition.is_true()) else {
            return progress;
        };
        match finished.reason.as_str() {
            // The job was deleted, or goes on under another Workload: it neither succeeded nor failed.
            "OwnerNotFound" | "WorkloadSliceReplaced" => {
                progress.placement = StageStatus::idle();
                progress.application = StageStatus::idle();
            }
            "Failed" | "OutOfSync" => progress.end(JobEnd::Failed, finished.into()),
            _ => progress.end(JobEnd::Succeeded, finished.into()),
        }
        progress
    }

    /// Marks the job as ended. A failed pod's cause is kept, because it says more than the job's.
    pub(super) fn end(&mut self, end: JobEnd, condition: Observation) {
        self.placement = StageStatus::idle();
        self.application = match (end, self.application.state) {
            (JobEnd::Succeeded, _) => {
                StageStatus::new(JobState::Succeeded, Layer::None, Some(condition))
            }
            (JobEnd::Failed, JobState::Failing | JobState::Failed) => {
                StageStatus { state: JobState::Failed, ..self.application.clone() }
            }
            (JobEnd::Failed, _) => {
                StageStatus::new(JobState::Failed, Layer::Application, Some(condition))
            }
        };
    }

    /// Notes that gpugate keeps the job's controller from creating a pod.
    pub(super) fn refuse_pods(&mut self, cause: Observation) {
        self.placement = StageStatus::new(JobState::PodsRefused, Layer::Policy, Some(cause));
    }

    /// The stage that explains the job best: admission while it blocks, and after that the more
    /// urgent of the other two.
    pub fn most_urgent(&self) -> &StageStatus {
        let later = std::cmp::min_by_key(&self.placement, &self.application, |stage| stage.state);
        let is_past_admission = matches!(self.admission.layer, Layer::None | Layer::Unknown);
        if is_past_admission && later.state != JobState::Idle { later } else { &self.admission }
    }
}

fn admission(parsed: &ParsedWorkload, checks: &[AdmissionCheck]) -> StageStatus {
    let (workload, status) = (&parsed.model, &parsed.object.status);
    let annotation = DecisionAnnotation::on(workload);
    let from_decision =
        |state| StageStatus::new(state, Layer::Policy, annotation.as_ref().map(describe_decision));
    let from_condition = |state, layer, kind| {
        StageStatus::new(state, layer, status.conditions.get(kind).map(Observation::from))
    };
    let evicted_for = |cause: &str| {
        let evicted = status.conditions.get("Evicted");
        evicted.is_some_and(|evicted| evicted.is_true() && evicted.reason.contains(cause))
    };
    // Of the checks that have not passed, ours is reported first.
    let awaited = status
        .admission_checks
        .iter()
        .filter(|check| check.state != "Ready")
        .max_by_key(|check| is_our_check(&check.name, checks));

    if status.conditions.is_true("Finished") {
        StageStatus::unblocked(JobState::Finished)
    } else if workload.is_held() {
        from_decision(JobState::Held)
    } else if annotation.as_ref().is_some_and(|annotation| annotation.is(Outcome::Deny)) {
        from_decision(JobState::Rejected)
    } else if !parsed.object.is_active() {
        if workload.has_timed_out() || workload.was_stopped_at_run_time() {
            from_condition(JobState::TimedOut, Layer::Policy, "Evicted")
        } else if evicted_for("AdmissionCheck") {
            from_condition(JobState::Rejected, Layer::Quota, "Evicted")
        } else {
            from_condition(JobState::Paused, Layer::Quota, "Evicted")
        }
    } else if workload.is_running() {
        from_condition(JobState::Admitted, Layer::None, "Admitted")
    } else if workload.is_gated() {
        from_condition(JobState::Gated, Layer::Policy, "QuotaReserved")
    } else if let Some(check) = awaited
        && workload.admission.is_some()
        && !status.conditions.is_true("Evicted")
    {
        let layer = if is_our_check(&check.name, checks) { Layer::Policy } else { Layer::Quota };
        let kind = format!("AdmissionCheck {}", check.name);
        let condition =
            Observation::new(&kind, &check.state, &check.message, check.last_transition_time);
        StageStatus::new(JobState::Checking, layer, Some(condition))
    } else if evicted_for("Preempted") {
        from_condition(JobState::Queued, Layer::Quota, "Evicted")
    } else {
        from_condition(JobState::Queued, Layer::Quota, "QuotaReserved")
    }
}

fn describe_decision(annotation: &DecisionAnnotation) -> Observation {
    let code = annotation.decision.code.map(|code| code.to_string()).unwrap_or_default();
    let message = annotation.message();
    let message = message.strip_prefix(&format!("{code}: ")).unwrap_or(&message);
    Observation::new(
        &annotation.decision.outcome.to_string(),
        &code,
        message,
        Some(annotation.time),
    )
}

/// If the caller may not read the check, its name decides: the chart's check is named gpugate.
fn is_our_check(name: &str, checks: &[AdmissionCheck]) -> bool {
    match checks.iter().find(|check| check.metadata.name == name) {
        Some(check) => check.is_ours(),
        None => name.contains("gpugate"),
    }
}

fn placement(pods: &[&PodSummary]) -> StageStatus {
    let not_scheduled = |reason| Observation::new("PodScheduled=False", reason, "", None);
    let statuses = pods.iter().map(|pod| {
        let (state, condition) = match &pod.state {
            PodState::Unschedulable(condition) => (JobState::Unschedulable, condition.clone()),
            PodState::Gated => (JobState::Scheduling, not_scheduled("SchedulingGated")),
            PodState::NotScheduled => (JobState::Scheduling, not_scheduled("NotYetScheduled")),
            _ => return StageStatus::unblocked(JobState::Placed),
        };
        StageStatus::new(state, Layer::Placement, Some(condition)).of_pod(pod)
    });
    let most_urgent = statuses.min_by_key(|status| status.state);
    most_urgent.unwrap_or(StageStatus::new(JobState::NoPods, Layer::Application, None))
}

fn application(pods: &[&PodSummary]) -> StageStatus {
    let statuses = pods.iter().map(|pod| match &pod.state {
        PodState::Failing { cause, container } => StageStatus {
            container: container.clone(),
            ..StageStatus::new(JobState::Failing, Layer::Application, Some(cause.clone()))
                .of_pod(pod)
        },
        PodState::Starting => {
            StageStatus::new(JobState::Starting, Layer::Application, None).of_pod(pod)
        }
        PodState::Running => StageStatus::unblocked(JobState::Running).of_pod(pod),
        PodState::Succeeded => StageStatus::unblocked(JobState::Succeeded).of_pod(pod),
        _ => StageStatus::idle(),
    });
    statuses.min_by_key(|status| status.state).unwrap_or(StageStatus::idle())
}
