//! The annotation `gpugate.dev/decision`: the last decision, where the job's owner can read it.

use serde::{Deserialize, Serialize};

use super::decision::{Decision, Outcome};
use super::run::Run;
use crate::model::keys;
use crate::model::kueue::{Assignment, KueueWorkload};
use crate::model::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    pub id: String,
    pub time: Time,
    #[serde(flatten)]
    pub decision: Decision,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// What Kueue had assigned when the Workload was held. It would most likely assign the same
    /// again, so a hold is tested against this; otherwise it would be resumed only to be held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assigned: Vec<Assignment>,
    /// When a hold for a malformed policy becomes a rejection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejects_at: Option<Time>,
}

/// The limit that was reached. Amounts are decimals in strings, so that no reader rounds them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub used: String,
    pub asked: String,
    pub limit: String,
    pub unit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Time>,
}

impl Note {
    pub fn on(workload: &KueueWorkload) -> Option<Self> {
        serde_json::from_str(workload.annotations.get(keys::DECISION)?).ok()
    }

    /// For a run whose own note was lost with the leader that allowed it.
    pub fn allowing(run: &Run) -> Self {
        let decision = Decision {
            outcome: Outcome::Allow,
            code: None,
            message: "Allowed.".to_owned(),
            figures: None,
        };
        Self {
            id: run.decision.clone(),
            time: run.allowed,
            decision,
            team: run.account.holder.team.clone(),
            assigned: Vec::new(),
            rejects_at: None,
        }
    }

    /// The state of a check entry that says the same.
    pub fn state(&self) -> &'static str {
        match self.decision.outcome {
            Outcome::Allow => "Ready",
            Outcome::Hold => "Retry",
            Outcome::Deny => "Rejected",
        }
    }

    pub fn is(&self, outcome: Outcome) -> bool {
        self.decision.outcome == outcome
    }

    /// For the Workload's check entry and the job's Event.
    pub fn message(&self) -> String {
        format!("{} (decision {})", self.decision.message, self.id)
    }
}
