//! The head, which names all that the journal holds.

use serde::{Deserialize, Serialize};

use crate::ledger::unknown::UnknownKeys;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "head")]
pub struct Head {
    pub format: u32,
    pub currency: String,
    /// Each new leader raises the term, which makes any earlier leader's next write fail.
    pub term: u64,
    /// The number of the oldest entry that has not expired.
    pub first: u64,
    #[serde(flatten)]
    pub tip: Tip,
    pub checkpoint: Option<Blob>,
    /// The entries that have been appended since the checkpoint.
    pub segments: Vec<Blob>,
    #[serde(flatten)]
    pub unknown_keys: UnknownKeys,
}

/// The number and the hash of a chain's last entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tip {
    pub last: u64,
    pub hash: String,
}

/// Compressed bytes, in as many ConfigMaps as they need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    pub name: String,
    pub digest: String,
    pub bytes: usize,
}

/// An Ed25519 signature, on a head or on the last entry of a segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub key: PublicKey,
    /// The signature's bytes in base64.
    pub value: String,
}

/// A public key, as its 32 bytes in base64.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PublicKey(pub String);
