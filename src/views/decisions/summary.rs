//! One decision in short and in full, and finding decisions in an export.

use std::collections::VecDeque;

use anyhow::bail;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::export::JournalExport;
use crate::evidence::stored::{Body, Entry, Evidence, StoredAs};
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::reconcile::decision::Decision;
use crate::views::filter::ViewFilter;
use crate::views::job_ref::JobRef;

/// The JSON form is an item of `evidence list -o json`, and must stay stable.
#[derive(Clone, Serialize)]
pub struct DecisionSummary {
    pub id: String,
    /// The number of its entry in the journal.
    pub seq: u64,
    pub time: Time,
    pub namespace: String,
    /// The job, as `Kind/name`.
    pub owner: String,
    /// The job's uid. Release 0.1.0 recorded none.
    #[serde(rename = "ownerUID", skip_serializing_if = "Option::is_none")]
    pub owner_uid: Option<String>,
    pub workload: String,
    pub team: Option<String>,
    pub gpus: Number,
    #[serde(flatten)]
    pub decision: Decision,
    /// The decision's code, if only a newer version knows it. `decision` then has none.
    #[serde(rename = "code", skip_serializing_if = "Option::is_none")]
    pub unknown_code: Option<String>,
}

/// Who a decision was made for, and under which objects.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct DecisionContext {
    pub submitter: String,
    pub flavors: Vec<String>,
    pub policies: Vec<String>,
    pub policy_versions: String,
    pub exceptions: Vec<String>,
}

/// One decision in full.
pub struct DecisionDetail {
    pub summary: DecisionSummary,
    pub context: DecisionContext,
    pub hash: String,
    /// The journal entry exactly as it was signed.
    pub entry: Value,
}

/// The fields of an evidence envelope that are shown.
#[derive(Default, Deserialize)]
#[serde(default)]
struct EnvelopeFields {
    trace_id: String,
    policy_version: String,
    details: EnvelopeDetails,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EnvelopeDetails {
    workload: String,
    owner_uid: Option<String>,
    team: Option<String>,
    submitter: String,
    flavors: Vec<String>,
    policies: Vec<String>,
    exceptions: Vec<String>,
}

impl EnvelopeFields {
    fn of(evidence: &Evidence) -> Self {
        Self::deserialize(&evidence.envelope).unwrap_or_default()
    }
}

impl DecisionSummary {
    pub(super) fn of(entry: &Entry, evidence: &Evidence) -> Self {
        Self::with_context(entry, evidence).0
    }

    pub(super) fn with_context(entry: &Entry, evidence: &Evidence) -> (Self, DecisionContext) {
        let EnvelopeFields { trace_id, policy_version, details } = EnvelopeFields::of(evidence);
        let EnvelopeDetails { submitter, flavors, policies, exceptions, .. } = details;
        let workload = Workload::from_stored(evidence.inputs.workload.clone());
        let summary = Self {
            id: trace_id,
            seq: entry.seq,
            time: entry.time,
            namespace: workload.namespace.clone(),
            owner: format!("{}/{}", workload.kind, workload.name),
            owner_uid: details.owner_uid,
            workload: details.workload,
            team: details.team,
            gpus: workload.gpus_per_group().number(),
            decision: Decision::from_stored(evidence.decision.clone()),
            unknown_code: evidence.decision.unknown_code().map(str::to_owned),
        };
        (
            summary,
            DecisionContext {
                submitter,
                flavors,
                policies,
                policy_versions: policy_version,
                exceptions,
            },
        )
    }

    pub(super) fn kind_and_name(&self) -> (&str, &str) {
        self.owner.split_once('/').unwrap_or_default()
    }

    pub fn code_name(&self) -> Option<String> {
        self.decision
            .code
            .map(|code| code.with_rule(self.decision.rule.as_deref()))
            .or(self.unknown_code.clone())
    }

    pub fn job(&self) -> JobRef {
        JobRef::parse(&format!("{}/{}", self.namespace, self.owner))
    }

    /// The start of its id, which is enough to find it by.
    pub fn short_id(&self) -> String {
        self.id.chars().take(12).collect()
    }
}

/// Which decisions to list. A field that is None filters nothing.
pub struct DecisionFilter {
    /// The job's `NAME` or `KIND/NAME`, or the name of its Workload.
    pub job: Option<String>,
    /// Only its namespace and its team are used.
    pub owner: ViewFilter,
    /// `ALLOW`, `HOLD` or `DENY`, in any case.
    pub outcome: Option<String>,
    /// How many of the newest to keep.
    pub last: Option<usize>,
}

impl DecisionFilter {
    fn includes(&self, summary: &DecisionSummary) -> bool {
        let is_job = |job: &String| {
            summary.owner.eq_ignore_ascii_case(job)
                || summary.workload == *job
                || summary.job().name == *job
        };
        let is_outcome =
            |wanted: &String| wanted.eq_ignore_ascii_case(&summary.decision.outcome.to_string());
        self.job.as_ref().is_none_or(is_job)
            && self.owner.includes_owner(&summary.namespace, summary.team.as_deref())
            && self.outcome.as_ref().is_none_or(is_outcome)
    }
}

/// Lists the decisions that pass the filter, oldest first.
pub fn list(
    export: JournalExport,
    filter: &DecisionFilter,
) -> anyhow::Result<Vec<DecisionSummary>> {
    let mut found = VecDeque::new();
    export.for_each_entry(|entry, _| {
        if let Body::Decision(evidence) = &entry.body {
            let summary = DecisionSummary::of(&entry, evidence);
            if filter.includes(&summary) {
                found.push_back(summary);
            }
            if filter.last.is_some_and(|last| found.len() > last) {
                found.pop_front();
            }
        }
        Ok(())
    })?;
    Ok(found.into())
}

/// Finds the decision whose id starts with `id`. It is an error if several do.
pub fn find(export: JournalExport, id: &str) -> anyhow::Result<Option<DecisionDetail>> {
    let mut found = None;
    export.for_each_entry(|entry, signed| {
        let Body::Decision(evidence) = &entry.body else { return Ok(()) };
        let envelope = EnvelopeFields::of(evidence);
        if !envelope.trace_id.starts_with(id) {
            return Ok(());
        }
        if found.is_some() {
            bail!("several decisions start with {}; give more of the id", quoted(id));
        }
        let (summary, context) = DecisionSummary::with_context(&entry, evidence);
        found = Some(DecisionDetail {
            summary,
            context,
            hash: signed.get("hash").and_then(Value::as_str).unwrap_or_default().to_owned(),
            entry: signed,
        });
        Ok(())
    })?;
    Ok(found)
}
