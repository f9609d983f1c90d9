//! The one object that says what the journal holds. A write counts once the head names it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::digest;
use super::entry::{GENESIS, Tip};
use super::signing::{PublicKey, Signature, Signer};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "head")]
pub struct Head {
    pub format: u32,
    pub currency: String,
    /// Raised by each new leader, which thereby makes every earlier leader's next write fail.
    pub term: u64,
    /// The oldest entry that has not expired.
    pub first: u64,
    #[serde(flatten)]
    pub tip: Tip,
    pub checkpoint: Option<Blob>,
    /// What has been appended since the checkpoint.
    pub segments: Vec<Blob>,
}

/// Compressed bytes, in as many ConfigMaps as they need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    pub name: String,
    pub digest: String,
    pub bytes: usize,
}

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
        head.as_object_mut().map(|members| members.insert("signature".to_owned(), signature));
        head
    }

    /// The head and who signed it. The error completes the sentence "The head …".
    pub fn open(signed: &Value) -> Result<(Self, PublicKey), String> {
        match signed.get("format").and_then(Value::as_u64) {
            Some(format) if format > FORMAT.into() => {
                return Err(format!(
                    "has format {format}, and this gpugate reads up to {FORMAT}; upgrade it"
                ));
            }
            _ => {}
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
