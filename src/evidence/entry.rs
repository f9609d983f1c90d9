//! One line of the journal.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::signing::Signer;
use super::{digest, envelope};
use crate::ledger::book::Event;
use crate::ledger::decision::{Decision, Inputs};
use crate::ledger::desk::Record;
use crate::model::time::Time;

/// What the first entry follows.
pub const GENESIS: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";
/// The keys that an entry's hash leaves out.
pub const SEAL: [&str; 2] = ["hash", "signature"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub seq: u64,
    pub time: Time,
    pub prev: String,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Body {
    Policy { digest: String, spec: Value },
    Decision(Box<Evidence>),
    Ledger(Event),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub envelope: Value,
    pub decision: Decision,
    pub inputs: Recorded,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Recorded {
    /// The digest of each matching policy's spec, by name.
    pub policies: BTreeMap<String, String>,
    pub currency: String,
    #[serde(flatten)]
    pub inputs: Inputs,
}

/// The entries for these records. A policy goes before the first decision under it, unless `stored`
/// has its digest.
pub fn bodies(records: &[Record], currency: &str, stored: &mut BTreeSet<String>) -> Vec<Body> {
    let mut bodies = Vec::new();
    for record in records {
        let decided = match record {
            Record::Event(event) => {
                bodies.push(Body::Ledger(event.clone()));
                continue;
            }
            Record::Decision(decided) => decided,
        };
        let mut policies = BTreeMap::new();
        for policy in &decided.policies {
            let digest = digest::of(&policy.source);
            if stored.insert(digest.clone()) {
                bodies.push(Body::Policy { digest: digest.clone(), spec: policy.source.clone() });
            }
            policies.insert(policy.name.clone(), digest);
        }
        let inputs =
            Recorded { policies, currency: currency.to_owned(), inputs: decided.inputs.clone() };
        let envelope = envelope::of(decided, &digest::of(&json!(inputs)));
        bodies.push(Body::Decision(
            Evidence { envelope, decision: decided.note.decision.clone(), inputs }.into(),
        ));
    }
    bodies
}

/// A chain's last entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tip {
    pub last: u64,
    pub hash: String,
}

impl Tip {
    /// Chains the entries on, and returns them as JSON Lines with the last one signed.
    pub fn extend(&mut self, bodies: Vec<Body>, time: Time, signer: &Signer) -> Vec<u8> {
        let (mut lines, end) = (Vec::new(), self.last + bodies.len() as u64);
        for body in bodies {
            let mut entry =
                json!(Entry { seq: self.last + 1, time, prev: self.hash.clone(), body });
            *self = Self { last: self.last + 1, hash: digest::of(&entry) };
            if let Some(members) = entry.as_object_mut() {
                members.insert("hash".to_owned(), self.hash.as_str().into());
                members.extend(
                    (self.last == end)
                        .then(|| ("signature".to_owned(), json!(signer.sign(&self.hash)))),
                );
            }
            lines.extend(entry.to_string().bytes().chain(*b"\n"));
        }
        lines
    }
}
