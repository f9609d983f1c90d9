//! Proving that an export is whole, in order, and as it was signed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::chain::{GENESIS, UNHASHED_KEYS};
use super::stored::{Head, PublicKey, Signature, Tip};
use super::{digest, envelope};

#[derive(Debug, PartialEq, Serialize, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Breach {
    pub line: usize,
    pub cause: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub entries: u64,
    pub decisions: u64,
    /// Envelopes outside a chain. Such an envelope proves that it is intact, but not who made it.
    pub unsigned_envelopes: u64,
    pub first: Option<u64>,
    #[serde(flatten)]
    pub tip: Option<Tip>,
    pub keys: BTreeSet<String>,
}

/// Takes an export one line at a time.
#[derive(Default)]
pub struct Verifier {
    /// With None, any key is accepted. That proves only that the export agrees with itself.
    trusted: Option<Vec<PublicKey>>,
    /// A hash that must be in the chain, taken from a copy that was kept elsewhere. It is cleared once found.
    witness: Option<String>,
    summary: Summary,
    signed_through: u64,
    has_head: bool,
    line: usize,
}

impl Verifier {
    pub fn new(trusted: Option<Vec<PublicKey>>, witness: Option<String>) -> Self {
        Self { trusted, witness, ..Self::default() }
    }

    pub fn take(&mut self, line: usize, value: &Value) -> Result<(), Breach> {
        self.line = line;
        let checked = if self.has_head {
            Err("there is more after the head, which must come last".to_owned())
        } else if envelope::is_envelope(value) && self.summary.tip.is_none() {
            self.summary.unsigned_envelopes += 1;
            intact(value, "the envelope")
        } else if self.summary.unsigned_envelopes > 0 {
            Err("unsigned envelopes come before this; an export has none".to_owned())
        } else if value.get("type").is_some_and(|kind| kind == "head") {
            self.head(value)
        } else {
            self.entry(value)
        };
        checked.map_err(|cause| Breach { line, cause })
    }

    pub fn finish(self) -> Result<Summary, Breach> {
        let breach = |cause: String| Err(Breach { line: self.line, cause });
        match &self.summary.tip {
            Some(tip) if !self.has_head => breach(format!(
                "the export ends after entry {} with no head: it has been cut off",
                tip.last
            )),
            None if !self.has_head && self.summary.unsigned_envelopes == 0 => {
                breach("there is nothing to verify".to_owned())
            }
            None if !self.has_head && self.trusted.is_some() => {
                breach("these envelopes are intact, but no key has signed them".to_owned())
            }
            _ => {
                let line = self.line;
                self.finish_without_head().map_err(|cause| Breach { line, cause })
            }
        }
    }

    /// Ends a chain whose heads the caller has checked, as those of an archive.
    pub fn finish_without_head(self) -> Result<Summary, String> {
        match self.witness {
            Some(hash) => Err(format!(
                "no entry has the hash {hash}: the journal has been cut or rewritten, or that entry has expired"
            )),
            None => Ok(self.summary),
        }
    }

    pub fn tip(&self) -> Option<&Tip> {
        self.summary.tip.as_ref()
    }

    /// Returns whether a signature covers every entry so far.
    pub fn is_signed_to_tip(&self) -> bool {
        self.tip().is_none_or(|tip| tip.last == self.signed_through)
    }

    fn entry(&mut self, entry: &Value) -> Result<(), String> {
        let text = |key: &str| entry.get(key).and_then(Value::as_str).unwrap_or_default();
        let seq = entry
            .get("seq")
            .and_then(Value::as_u64)
            .ok_or("this is neither a journal entry nor an envelope")?;
        let hash = digest::without(entry, &UNHASHED_KEYS);
        if hash != text("hash") {
            return Err(format!("entry {seq} has been edited: its hash does not fit"));
        }
        match &self.summary.tip {
            Some(tip) if Some(seq) != tip.last.checked_add(1) => {
                return Err(format!(
                    "entry {seq} follows entry {}: an entry is missing or out of order",
                    tip.last
                ));
            }
            Some(tip) if text("prev") != tip.hash => {
                return Err(format!(
                    "entry {seq} does not follow from entry {}: one of them has been re-hashed",
                    tip.last
                ));
            }
            None if seq == 1 && text("prev") != GENESIS => {
                return Err("entry 1 does not start a chain".to_owned());
            }
            None => (self.summary.first, self.signed_through) = (Some(seq), seq.saturating_sub(1)),
            Some(_) => {}
        }
        if let Some(envelope) = entry.get("envelope") {
            self.summary.decisions += 1;
            intact(envelope, &format!("the envelope of entry {seq}"))?;
        }
        if let Some(signature) = entry.get("signature") {
            let signature =
                Signature::deserialize(signature).ok().filter(|signature| signature.covers(&hash));
            let from = self.signed_through + 1;
            let signature = signature.ok_or(format!("the signature on entry {seq} does not fit: one of entries {from} to {seq} has been changed and re-hashed"))?;
            self.signed_by(&signature.key, &format!("entry {seq}"))?;
            self.signed_through = seq;
        }
        self.witness.take_if(|witness| *witness == hash);
        self.summary.entries += 1;
        self.summary.tip = Some(Tip { last: seq, hash });
        Ok(())
    }

    fn head(&mut self, signed: &Value) -> Result<(), String> {
        let (head, key) = Head::open(signed).map_err(|cause| format!("the head {cause}"))?;
        self.signed_by(&key, "the head")?;
        self.has_head = true;
        let (first, last) = (head.first, head.tip.last);
        match (self.summary.first, &self.summary.tip) {
            (None, _) if first > last => Ok(()),
            // An archive's export has entries that have expired in the cluster.
            (Some(start), _) if start > first => {
                Err(format!("the journal starts at entry {first}, and this export at {start}"))
            }
            (_, Some(tip)) if *tip == head.tip => Ok(()),
            (_, Some(tip)) if tip.last == last => Err(format!(
                "the head does not fit: one of entries {} to {last} has been changed and re-hashed",
                (self.signed_through + 1).min(last)
            )),
            (_, tip) => Err(format!(
                "the journal ends at entry {last}, and this export at {}",
                tip.as_ref().map_or(0, |tip| tip.last)
            )),
        }
    }

    /// Accepts the key that has signed `what`, if it is trusted.
    pub fn signed_by(&mut self, key: &PublicKey, what: &str) -> Result<(), String> {
        if self.trusted.as_ref().is_some_and(|trusted| !trusted.contains(key)) {
            return Err(format!(
                "{what} is signed by key {}, which is not one of the trusted keys",
                key.id()
            ));
        }
        self.summary.keys.insert(key.id());
        Ok(())
    }
}

fn intact(envelope: &Value, what: &str) -> Result<(), String> {
    if envelope::is_intact(envelope) {
        Ok(())
    } else {
        Err(format!("{what} has been edited: envelope_sha256 does not fit"))
    }
}
