//! The checkpoint: the ledger's state, and where older evidence and usage are.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::head::Blob;
use super::ledger::LedgerState;
use crate::ledger::unknown::UnknownKeys;
use crate::model::time::Time;

/// Everything that a reader needs besides the segments that were appended after it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub time: Time,
    #[serde(rename = "book")]
    pub ledger: LedgerState,
    /// The digests of the policies in the newest evidence block. Each block holds every policy that its
    /// decisions need, so older blocks can expire.
    pub policies: BTreeSet<String>,
    #[serde(rename = "archives")]
    pub evidence: Vec<BlobRef>,
    pub usage: Vec<BlobRef>,
    /// The end of the latest usage that has expired.
    #[serde(rename = "usageExpiredUntil", default, skip_serializing_if = "Option::is_none")]
    pub usage_expired_until: Option<Time>,
    #[serde(flatten)]
    pub unknown_keys: UnknownKeys,
}

/// Where a block of evidence or of usage is stored, and what it covers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlobRef {
    pub blob: Blob,
    /// The number of entries or usage records in the blob.
    pub count: u64,
    /// The start of the time that they cover.
    pub from: Time,
    pub to: Time,
    /// When the first of them was added.
    pub opened: Time,
    /// A full blob is never rewritten. The next compaction starts a new one.
    pub is_full: bool,
}
