//! Making each recorded decision again, and listing those that come out differently.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::bail;
use serde::Serialize;

use super::export::JournalExport;
use super::summary::DecisionSummary;
use crate::evidence::replay::{ReplayError, Replayer};
use crate::evidence::stored::{Body, StoredAs};
use crate::model::prose::quoted;
use crate::policy::compile::Policy;
use crate::policy::finding::Skipped;
use crate::reconcile::decision::Decision;

/// The JSON form is the output of `evidence replay -o json`, and must stay stable.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayReport {
    /// How many decisions were replayed.
    pub decisions: usize,
    pub changed: Vec<ChangedDecision>,
    /// The ids of the decisions that were skipped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_replayable: Vec<String>,
    /// How many of those there are for each cause.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub not_replayable_because: BTreeMap<String, usize>,
    /// The house rules of the trial policies that are judged at apply only, as `policy/rule`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_replayable_rules: Vec<String>,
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

    fn skip(&mut self, decision: DecisionSummary, cause: String) {
        self.not_replayable.push(decision.id);
        *self.not_replayable_because.entry(cause).or_default() += 1;
    }
}

/// Each of `trial_policies` replaces the recorded policy of the same name, or joins the others.
pub fn replay(
    export: JournalExport,
    trial_policies: Vec<Arc<Policy>>,
) -> anyhow::Result<ReplayReport> {
    let mut report = ReplayReport::default();
    for policy in &trial_policies {
        let at_apply =
            policy.house_rules.all.iter().filter(|it| it.reads.only_at_apply().is_some());
        report
            .not_replayable_rules
            .extend(at_apply.map(|it| format!("{}/{}", policy.name, it.name)));
    }
    let mut replayer = Replayer::new(trial_policies);
    export.for_each_entry(|entry, _| {
        match &entry.body {
            Body::Policy { digest, spec } => replayer.add_policy(digest.clone(), spec.clone()),
            Body::Decision(evidence) if evidence.decision.unknown_code().is_some() => {
                let cause = "a newer version gave a code that this one does not know";
                report.skip(DecisionSummary::of(&entry, evidence), cause.to_owned());
            }
            Body::Decision(evidence) => {
                let replayed = match replayer.decide(evidence) {
                    Ok(replayed) => replayed,
                    Err(ReplayError::MissingPolicy(digest)) => {
                        bail!(
                            "entry {} needs policy {digest}, which no entry before it holds",
                            entry.seq
                        )
                    }
                    Err(ReplayError::LacksInput(Skipped { policy, rule, needs })) => {
                        let cause = format!(
                            "{rule} of policy {} reads {needs}, which the entry lacks",
                            quoted(&policy)
                        );
                        report.skip(DecisionSummary::of(&entry, evidence), cause);
                        return Ok(());
                    }
                };
                report.decisions += 1;
                let recorded = Decision::from_stored(evidence.decision.clone());
                if (replayed.outcome, replayed.code, &replayed.rule)
                    != (recorded.outcome, recorded.code, &recorded.rule)
                {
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
