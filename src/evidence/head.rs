//! Signing and opening the head. A write to the journal counts once the head names it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::chain::GENESIS;
use super::digest;
use super::signing::Signer;
use super::stored::{Head, PublicKey, Signature, Tip};

/// The newest format that this build reads, and the one that it writes.
const FORMAT: u32 = 1;

impl Head {
    pub fn empty(currency: &str) -> Self {
        let tip = Tip { last: 0, hash: GENESIS.to_owned() };
        Self {
            format: FORMAT,
            currency: currency.to_owned(),
            term: 0,
            first: 1,
            tip,
            checkpoint: None,
            segments: Vec::new(),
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

    /// Returns the head and the key that signed it. The error completes the sentence "The head …".
    pub fn open(signed: &Value) -> Result<(Self, PublicKey), String> {
        if let Some(format) = signed.get("format").and_then(Value::as_u64)
            && format > FORMAT.into()
        {
            return Err(format!(
                "has format {format}, and this gpugate reads up to {FORMAT}; upgrade it"
            ));
        }
        let head = Self::deserialize(signed).map_err(|error| format!("cannot be read: {error}"))?;
        let signature =
            signed.get("signature").and_then(|signature| Signature::deserialize(signature).ok());
        match signature
            .filter(|signature| signature.covers(&digest::without(signed, &["signature"])))
        {
            Some(signature) => Ok((head, signature.key)),
            None => Err("has been changed: its signature does not fit".to_owned()),
        }
    }
}
