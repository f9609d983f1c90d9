//! Making each recorded decision again, and listing those that come out differently.

use std::sync::Arc;

use anyhow::anyhow;
use serde::Serialize;

use super::export::JournalExport;
use super::summary::DecisionSummary;
use crate::evidence::replay::{MissingPolicy, Replayer};
use crate::evidence::stored::{Body, StoredAs};
use crate::policy::compile::Policy;
use crate::reconcile::decision::Decision;

/// The JSON form is the output of `evidence replay -o json`, and must stay stable.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayReport {
    /// How many decisions were replayed.
    pub decisions: usize,
    pub changed: Vec<ChangedDecision>,
    /// The ids of the decisions that were skipped, because a newer version made them for a reason
    /// that this one does not know.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_replayable: Vec<String>,
}

#[derive(Serialize)]
pub struct ChangedDecision {
    pub recorded: DecisionSummary,
    pub replayed: Decision,
}

impl ReplayReport {
    pub fn unchanged(&self) -> usize {
        self.decisions - self.changed.len()
    }
}

/// Each of `trial_policies` replaces the recorded policy of the same name, or joins the others.
pub fn replay(
    export: JournalExport,
    trial_policies: Vec<Arc<Policy>>,
) -> anyhow::Result<ReplayReport> {
    let mut replayer = Replayer::new(trial_policies);
    let mut report = ReplayReport::default();
    export.for_each_entry(|entry, _| {
        match &entry.body {
            Body::Policy { digest, spec } => replayer.add_policy(digest.clone(), spec.clone()),
            Body::Decision(evidence) if evidence.decision.unknown_code().is_some() => {
                report.not_replayable.push(DecisionSummary::of(&entry, evidence).id);
            }
            Body::Decision(evidence) => {
                let replayed = replayer.decide(evidence).map_err(|MissingPolicy(digest)| {
                    anyhow!(
                        "entry {} needs policy {digest}, which no entry before it holds",
                        entry.seq
                    )
                })?;
                report.decisions += 1;
                let recorded = Decision::from_stored(evidence.decision.clone());
                if replayed.outcome != recorded.outcome || replayed.code != recorded.code {
                    let recorded = DecisionSummary::of(&entry, evidence);
                    report.changed.push(ChangedDecision { recorded, replayed });
                }
            }
            Body::Ledger(_) => {}
        }
        Ok(())
    })?;
    Ok(report)
}
