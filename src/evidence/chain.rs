//! Turning a plan's records into entries, and linking those into the hash chain.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::signing::Signer;
use super::stored::{Body, Entry, Evidence, Inputs, StoredAs, Tip};
use super::{digest, envelope};
use crate::model::time::Time;
use crate::reconcile::plan::JournalRecord;

/// The `prev` of the first entry.
pub const GENESIS: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";
/// The keys that an entry's hash leaves out.
pub const UNHASHED_KEYS: [&str; 2] = ["hash", "signature"];

/// Returns the entries for this record. A policy goes before the first decision under it, unless
/// `stored_policies` has its digest.
pub fn bodies(
    record: &JournalRecord,
    currency: &str,
    stored_policies: &mut BTreeSet<String>,
) -> Vec<Body> {
    let record = match record {
        JournalRecord::Event(event) => return vec![Body::Ledger(event.to_stored())],
        JournalRecord::Decision(record) => record,
    };
    let (mut bodies, mut policies) = (Vec::new(), BTreeMap::new());
    for policy in &record.policies {
        let digest = digest::of(&policy.source);
        if stored_policies.insert(digest.clone()) {
            bodies.push(Body::Policy { digest: digest.clone(), spec: policy.source.clone() });
        }
        policies.insert(policy.name.clone(), digest);
    }
    let inputs = Inputs::of(&record.inputs, policies, currency);
    let envelope = envelope::of(record, &digest::of(&json!(inputs)));
    let decision = record.annotation.decision.to_stored();
    bodies.push(Body::Decision(Evidence { envelope, decision, inputs }.into()));
    bodies
}

/// Adds the entries to the chain that ends at `tip`. Returns them as JSON Lines, with the last one signed.
pub fn extend(
    tip: &mut Tip,
    bodies: impl Iterator<Item = Body>,
    time: Time,
    signer: &Signer,
) -> Vec<u8> {
    let (mut lines, mut bodies) = (Vec::new(), bodies.peekable());
    while let Some(body) = bodies.next() {
        let mut entry = json!(Entry { seq: tip.last + 1, time, prev: tip.hash.clone(), body });
        *tip = Tip { last: tip.last + 1, hash: digest::of(&entry) };
        if let Some(members) = entry.as_object_mut() {
            members.insert("hash".to_owned(), tip.hash.as_str().into());
            if bodies.peek().is_none() {
                members.insert("signature".to_owned(), json!(signer.sign(&tip.hash)));
            }
        }
        lines.extend(entry.to_string().bytes().chain(*b"\n"));
    }
    lines
}
