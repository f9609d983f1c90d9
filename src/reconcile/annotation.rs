//! The annotation `gpugate.dev/decision`: the last decision, where the job's owner can read it.

use serde::{Deserialize, Serialize};

use super::decision::{Decision, Outcome};
use super::planned_start::PlannedStart;
use crate::ledger::run::Run;
use crate::model::keys;
use crate::model::kueue::{Assignment, KueueWorkload};
use crate::model::time::Time;

/// The JSON form of this type is API. Users' tools read it, and so does the next version's leader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DecisionAnnotation {
    /// The decision's id, which is also the id of its trace.
    pub id: String,
    pub time: Time,
    #[serde(flatten)]
    pub decision: Decision,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// What Kueue had assigned when the Workload was held. Kueue would most likely assign the same
    /// again, so the hold is tested against it. Otherwise it would be resumed only to be held again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assigned: Vec<Assignment>,
    /// The ClusterQueue that assigned that, and its generation. A changed queue may assign otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assigned_in: Option<String>,
    /// When the hold becomes a rejection, unless the configuration is mended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejects_at: Option<Time>,
    /// The plan for a job that a limit holds. It is brought up to date only when the Event is renewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlannedStart>,
    /// Whether this hold stopped the job for more urgent work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preempted: bool,
}

impl DecisionAnnotation {
    /// Returns the Workload's annotation, if it has one that can be read.
    pub fn on(workload: &KueueWorkload) -> Option<Self> {
        serde_json::from_str(workload.annotations.get(keys::DECISION)?).ok()
    }

    /// Returns a plain ALLOW for a run whose leader stopped before it had written the annotation.
    pub fn for_run(run: &Run) -> Self {
        Self {
            id: run.decision_id.clone(),
            time: run.allowed_at,
            decision: Decision {
                outcome: Outcome::Allow,
                code: None,
                rule: None,
                message: "Allowed.".to_owned(),
                figures: None,
            },
            team: run.account.consumer.team.clone(),
            assigned: Vec::new(),
            assigned_in: None,
            rejects_at: None,
            plan: None,
            preempted: false,
        }
    }

    /// Returns the state of an admission check that gives Kueue this decision.
    pub fn check_state(&self) -> &'static str {
        match self.decision.outcome {
            Outcome::Allow => "Ready",
            Outcome::Hold => "Retry",
            Outcome::Deny => "Rejected",
        }
    }

    pub fn is(&self, outcome: Outcome) -> bool {
        self.decision.outcome == outcome
    }

    /// Returns when the annotation was last written.
    pub fn written_at(&self) -> Time {
        self.plan.as_ref().map_or(self.time, |plan| plan.as_of)
    }

    /// Returns the text for the Workload's admission check.
    pub fn message(&self) -> String {
        self.message_with(None)
    }

    /// Returns the text for the job's Event.
    pub fn message_with_plan(&self) -> String {
        self.message_with(self.plan.as_ref())
    }

    fn message_with(&self, plan: Option<&PlannedStart>) -> String {
        let deadline = self.rejects_at.map(|time| format!(" Otherwise it is rejected at {time}."));
        let plan = plan.map(|plan| format!(" {plan}"));
        let (deadline, plan) = (deadline.unwrap_or_default(), plan.unwrap_or_default());
        format!("{}{deadline}{plan} (decision {})", self.decision.message, self.id)
    }
}
