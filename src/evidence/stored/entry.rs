//! One line of the journal.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::decision::{Decision, Inputs};
use super::ledger::LedgerEvent;
use crate::model::time::Time;

/// The stored line also has the keys `hash` and, at the end of a segment, `signature`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub seq: u64,
    pub time: Time,
    /// The hash of the entry before this one.
    pub prev: String,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Body {
    /// A policy's spec, which the decisions after it name by its digest.
    Policy {
        digest: String,
        spec: Value,
    },
    Decision(Box<Evidence>),
    Ledger(LedgerEvent),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Evidence {
    /// The decision in the schema that other tools read. `evidence::envelope` writes it.
    pub envelope: Value,
    pub decision: Decision,
    pub inputs: Inputs,
}

/// The little of an entry that a leader needs to know before it reads any more of it. What a newer
/// version has put into a decision therefore never keeps a leader from starting.
#[derive(Deserialize)]
pub struct EntrySummary {
    pub seq: u64,
    /// The name of the event, in an entry of the ledger.
    pub event: Option<String>,
    /// The digest, in an entry with a policy.
    pub digest: Option<String>,
}
