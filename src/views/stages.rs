//! How far one Workload has got: admission, placement and the application, each on its own.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::pods::{Pod, PodState};
use crate::api::loose::Loose;
use crate::ledger::decision::Outcome;
use crate::ledger::note::Note;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;

/// Who owns the reason.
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

/// In the order in which they call for attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Rejected,
    TimedOut,
    Failed,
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
    /// An earlier stage has not been passed, or there is nothing left to look at.
    Idle,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rejected => "Rejected",
            Self::TimedOut => "Out of time",
            Self::Failed => "Failed",
            Self::Failing => "Failing",
            Self::Unschedulable => "Unschedulable",
            Self::Held => "Held by policy",
            Self::Gated => "Gated",
            Self::Checking => "Awaiting a check",
            Self::Paused => "Paused",
            Self::Queued => "Waiting for quota",
            Self::NotQueued => "Not queued",
            Self::NoPods => "No pods",
            Self::Scheduling => "Scheduling",
            Self::Starting => "Starting",
            Self::Unknown => "Not visible",
            Self::Running => "Running",
            Self::Placed => "Placed",
            Self::Admitted => "Admitted",
            Self::Succeeded => "Succeeded",
            Self::Finished => "Finished",
            Self::Idle => "–",
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
}

impl Condition {
    pub fn new(kind: &str, reason: &str, message: &str, since: Option<Time>) -> Self {
        Self {
            kind: kind.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            since,
        }
    }

    pub fn of(condition: &Value) -> Self {
        let kind = format!("{}={}", condition.text("/type"), condition.text("/status"));
        Self::new(
            &kind,
            condition.text("/reason"),
            condition.text("/message"),
            condition.time("/lastTransitionTime"),
        )
    }

    fn on(object: &Value, kind: &str) -> Option<Self> {
        Some(object.condition(kind)).filter(|condition| !condition.is_null()).map(Self::of)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Stage {
    pub state: State,
    pub layer: Layer,
    pub condition: Option<Condition>,
    /// The pod that the condition is on, and its container that has a log.
    #[serde(skip)]
    pub pod: Option<(String, Option<String>)>,
}

impl Stage {
    pub fn new(state: State, layer: Layer, condition: Option<Condition>) -> Self {
        Self { state, layer, condition, pod: None }
    }

    pub fn fine(state: State) -> Self {
        Self::new(state, Layer::None, None)
    }

    fn on(mut self, pod: &Pod, container: Option<String>) -> Self {
        self.pod = Some((pod.name.clone(), container));
        self
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Stages {
    pub admission: Stage,
    pub placement: Stage,
    pub application: Stage,
}

impl Stages {
    /// `pods` is None where they may not be seen.
    pub fn after(admission: Stage, pods: Option<&[&Pod]>) -> Self {
        let (placement, application) = match (admission.state, pods) {
            (State::Admitted | State::NotQueued, Some(pods)) if admission.layer == Layer::None => {
                (placement(pods), application(pods))
            }
            (State::Unknown, Some(pods))
                if pods.iter().any(|pod| !matches!(pod.state, PodState::Gated)) =>
            {
                (placement(pods), application(pods))
            }
            (State::Admitted | State::NotQueued, None) => (
                Stage::new(State::Unknown, Layer::Unknown, None),
                Stage::new(State::Unknown, Layer::Unknown, None),
            ),
            (State::Finished, Some(pods)) => (Stage::fine(State::Idle), application(pods)),
            _ => (Stage::fine(State::Idle), Stage::fine(State::Idle)),
        };
        Self { admission, placement, application }
    }

    pub fn of(
        object: &Value,
        workload: &KueueWorkload,
        is_ours: impl Fn(&str) -> bool,
        pods: Option<&[&Pod]>,
    ) -> Self {
        let mut stages = Self::after(admission(object, workload, is_ours), pods);
        match workload.finished.as_ref().map(|(_, reason)| reason.as_str()) {
            None => {}
            // The job was deleted, or goes on under another Workload: it neither succeeded nor failed.
            Some("OwnerNotFound" | "WorkloadSliceReplaced") => {
                (stages.placement, stages.application) =
                    (Stage::fine(State::Idle), Stage::fine(State::Idle));
            }
            Some(reason) => stages.end(
                reason != "Failed" && reason != "OutOfSync",
                Condition::on(object, "Finished"),
            ),
        }
        stages
    }

    /// The job is over. A pod that failed says more of why than the job does.
    pub fn end(&mut self, has_succeeded: bool, condition: Option<Condition>) {
        self.placement = Stage::fine(State::Idle);
        self.application = match (has_succeeded, self.application.state) {
            (true, _) => Stage::new(State::Succeeded, Layer::None, condition),
            (false, State::Failing | State::Failed) => {
                Stage { state: State::Failed, ..self.application.clone() }
            }
            (false, _) => Stage::new(State::Failed, Layer::Application, condition),
        };
    }

    /// The stage that most needs looking at.
    pub fn decisive(&self) -> &Stage {
        let later =
            [&self.placement, &self.application].into_iter().min_by_key(|stage| stage.state);
        let is_past = |later: &&Stage| {
            matches!(self.admission.layer, Layer::None | Layer::Unknown)
                && later.state != State::Idle
        };
        later.filter(is_past).unwrap_or(&self.admission)
    }
}

fn admission(object: &Value, workload: &KueueWorkload, is_ours: impl Fn(&str) -> bool) -> Stage {
    let note = Note::on(workload);
    let ours = |state| {
        let condition = note.as_ref().map(|note| {
            let code = note.decision.code.map(|code| code.to_string()).unwrap_or_default();
            let message = note.message();
            let message = message.strip_prefix(&format!("{code}: ")).unwrap_or(&message);
            Condition::new(&note.decision.outcome.to_string(), &code, message, Some(note.time))
        });
        Stage::new(state, Layer::Policy, condition)
    };
    let kueues = |state, layer, kind| Stage::new(state, layer, Condition::on(object, kind));
    let evicted_for =
        |cause: &str| workload.evicted.as_ref().is_some_and(|(_, reason)| reason.contains(cause));
    let awaited = object
        .items("/status/admissionChecks")
        .iter()
        .filter(|check| check.text("/state") != "Ready");
    let awaited = awaited
        .max_by_key(|check| is_ours(check.text("/name")))
        .filter(|_| workload.admission.is_some());
    match awaited {
        _ if workload.finished.is_some() => Stage::fine(State::Finished),
        _ if workload.is_held() => ours(State::Held),
        _ if note.as_ref().is_some_and(|note| note.is(Outcome::Deny)) => ours(State::Rejected),
        _ if !workload.is_active && evicted_for("MaximumExecutionTime") => {
            kueues(State::TimedOut, Layer::Policy, "Evicted")
        }
        _ if !workload.is_active && evicted_for("AdmissionCheck") => {
            kueues(State::Rejected, Layer::Quota, "Evicted")
        }
        _ if !workload.is_active => kueues(State::Paused, Layer::Quota, "Evicted"),
        _ if workload.is_running() => kueues(State::Admitted, Layer::None, "Admitted"),
        _ if workload.is_gated() => kueues(State::Gated, Layer::Policy, "QuotaReserved"),
        Some(check) if workload.evicted.is_none() => {
            let (name, since) = (check.text("/name"), check.time("/lastTransitionTime"));
            let condition = Condition::new(
                &format!("AdmissionCheck {name}"),
                check.text("/state"),
                check.text("/message"),
                since,
            );
            Stage::new(
                State::Checking,
                if is_ours(name) { Layer::Policy } else { Layer::Quota },
                Some(condition),
            )
        }
        _ if evicted_for("Preempted") => kueues(State::Queued, Layer::Quota, "Evicted"),
        _ => kueues(State::Queued, Layer::Quota, "QuotaReserved"),
    }
}

fn placement(pods: &[&Pod]) -> Stage {
    let stage = |pod: &&Pod| {
        let waits = |state, reason, condition: Option<&Condition>| {
            let condition = condition
                .cloned()
                .unwrap_or_else(|| Condition::new("PodScheduled=False", reason, "", None));
            Stage::new(state, Layer::Placement, Some(condition)).on(pod, None)
        };
        match &pod.state {
            PodState::Unschedulable(condition) => waits(State::Unschedulable, "", Some(condition)),
            PodState::Gated => waits(State::Scheduling, "SchedulingGated", None),
            PodState::Unplaced => waits(State::Scheduling, "NotYetScheduled", None),
            _ => Stage::fine(State::Placed),
        }
    };
    pods.iter().map(stage).min_by_key(|stage| stage.state).unwrap_or(Stage::new(
        State::NoPods,
        Layer::Application,
        None,
    ))
}

fn application(pods: &[&Pod]) -> Stage {
    let stage = |pod: &&Pod| match &pod.state {
        PodState::Failing(condition, container) => {
            Stage::new(State::Failing, Layer::Application, Some(condition.clone()))
                .on(pod, container.clone())
        }
        PodState::Starting => Stage::new(State::Starting, Layer::Application, None).on(pod, None),
        PodState::Running => Stage::fine(State::Running).on(pod, None),
        PodState::Succeeded => Stage::fine(State::Succeeded).on(pod, None),
        _ => Stage::fine(State::Idle),
    };
    pods.iter().map(stage).min_by_key(|stage| stage.state).unwrap_or(Stage::fine(State::Idle))
}
