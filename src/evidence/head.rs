//! Signing and opening the head. A write to the journal counts once the head names it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::chain::GENESIS;
use super::digest;
use super::signing::Signer;
use super::stored::{Head, PublicKey, Signature, Tip};
use crate::ledger::unknown::UnknownKeys;

/// A journal stays in this format for as long as it can, so that the first release can still open it.
const FIRST_FORMAT: u32 = 1;
/// The format that has all that the first release cannot read, and the newest that this build reads.
pub const SECOND_FORMAT: u32 = 2;

/// Why a head cannot be opened. Each message completes the sentence "The head …".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum HeadError {
    #[error("has format {0}, and this gpugate reads up to {SECOND_FORMAT}; upgrade it")]
    TooNew(u64),
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("has been changed: its signature does not fit")]
    Changed,
}

impl Head {
    pub fn empty(currency: &str) -> Self {
        let tip = Tip { last: 0, hash: GENESIS.to_owned() };
        Self {
            format: FIRST_FORMAT,
            currency: currency.to_owned(),
            term: 0,
            first: 1,
            tip,
            checkpoint: None,
            segments: Vec::new(),
            unknown_keys: UnknownKeys::new(),
        }
    }

    pub fn signed(&self, signer: &Signer) -> Value {
        let mut head = json!(self);
        let signature = json!(signer.sign(&digest::of(&head)));
        if let Some(members) = head.as_object_mut() {
            members.insert("signature".to_owned(), signature);
        }
        head
    }

    /// Returns the head and the key that signed it.
    pub fn open(signed: &Value) -> Result<(Self, PublicKey), HeadError> {
        if let Some(format) = signed.get("format").and_then(Value::as_u64)
            && format > SECOND_FORMAT.into()
        {
            return Err(HeadError::TooNew(format));
        }
        let mut head =
            Self::deserialize(signed).map_err(|error| HeadError::Unreadable(error.to_string()))?;
        head.unknown_keys.retain(|key, _| !["type", "signature"].contains(&key.as_str()));
        let signature =
            signed.get("signature").and_then(|signature| Signature::deserialize(signature).ok());
        match signature
            .filter(|signature| signature.covers(&digest::without(signed, &["signature"])))
        {
            Some(signature) => Ok((head, signature.key)),
            None => Err(HeadError::Changed),
        }
    }
}
