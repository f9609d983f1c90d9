//! The decisions in the journal.

pub mod export;

use serde::Serialize;
use serde_json::Value;

use crate::evidence::entry::{Entry, Evidence};
use crate::ledger::decision::Decision;
use crate::model::time::Time;

/// One decision, in short.
#[derive(Serialize)]
pub struct Line {
    pub id: String,
    pub seq: u64,
    pub time: Time,
    pub namespace: String,
    pub owner: String,
    pub workload: String,
    pub team: Option<String>,
    pub gpus: Value,
    #[serde(flatten)]
    pub decision: Decision,
}

impl Line {
    pub fn of(entry: &Entry, evidence: &Evidence) -> Self {
        let text = |pointer: &str| {
            evidence.envelope.pointer(pointer).and_then(Value::as_str).map(str::to_owned)
        };
        let workload = &evidence.inputs.inputs.workload;
        Self {
            id: text("/trace_id").unwrap_or_default(),
            seq: entry.seq,
            time: entry.time,
            namespace: workload.namespace.clone(),
            owner: format!("{}/{}", workload.kind, workload.name),
            workload: text("/details/workload").unwrap_or_default(),
            team: text("/details/team"),
            gpus: workload.gpus_per_group().number().into(),
            decision: evidence.decision.clone(),
        }
    }
}
