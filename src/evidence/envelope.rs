//! A decision in the evidence envelope that other tools read (schema 1.0.0).

use std::sync::Arc;

use serde_json::{Value, json};

use super::digest;
use super::stored::{self, StoredAs};
use crate::policy::compile::Policy;
use crate::reconcile::decision::Outcome;
use crate::reconcile::plan::DecisionRecord;

const OWN_DIGEST: &str = "envelope_sha256";

pub fn of(record: &DecisionRecord, inputs_digest: &str) -> Value {
    let DecisionRecord { key, annotation, inputs, demand, exceptions_used, .. } = record;
    let (decision, workload): (stored::Decision, _) =
        (annotation.decision.to_stored(), &inputs.workload);
    let mut policies: Vec<&Arc<Policy>> = record.policies.iter().collect();
    policies.sort_by_key(|policy| &policy.name);
    let versions: Vec<&str> = policies
        .iter()
        .map(|policy| policy.source.get("version").and_then(Value::as_str).unwrap_or("unknown"))
        .collect();
    let policy_version = versions.join(",");
    let is_allowed = annotation.is(Outcome::Allow);

    let flavors = demand
        .allocations()
        .iter()
        .map(|allocation| &allocation.flavor)
        .filter(|flavor| !flavor.is_empty());
    let gpus = demand.gpus().number();
    let found = json!({
        "decision": decision.decision,
        "code": decision.code,
        "inputs_digest": inputs_digest,
        "namespace": workload.namespace,
        "workload": key.split_once('/').map(|(_, name)| name),
        "owner": format!("{}/{}", workload.kind, workload.name),
        "owner_uid": (!workload.uid.is_empty()).then_some(&workload.uid),
        "team": demand.account.consumer.team,
        "submitter": demand.account.consumer.user,
        // Verifiers write fractions differently, which would change the digest.
        "gpu_request": if gpus.is_u64() { json!(gpus) } else { json!(gpus.to_string()) },
        "flavors": flavors.collect::<Vec<_>>(),
        "policies": policies.iter().map(|policy| &policy.name).collect::<Vec<_>>(),
        "exceptions": (!exceptions_used.is_empty()).then_some(exceptions_used),
        "figures": decision.figures,
    });
    // A merge leaves out the nulls.
    let mut details = json!({});
    json_patch::merge(&mut details, &found);

    let mut envelope = json!({
        "schema_version": "1.0.0",
        "policy_version": if policy_version.is_empty() { "none" } else { &policy_version },
        "policy_sha256": digest::of(&policies.iter().map(|policy| policy.source.clone()).collect()),
        "scenario_id": key,
        "verdict": if is_allowed { "ALLOW" } else { "BLOCK" },
        "acs_disposition": if is_allowed { "ALLOW" } else { "DENY" },
        "reason": decision.message,
        "trace_id": annotation.id,
        "commit_sha": option_env!("GPUGATE_COMMIT").filter(|commit| !commit.is_empty()).unwrap_or("unknown"),
        "timestamp": annotation.time,
        "details": details,
    });
    make_portable(&mut envelope);
    let own = digest::of(&envelope);
    if let Some(members) = envelope.as_object_mut() {
        members.insert(OWN_DIGEST.to_owned(), own.into());
    }
    envelope
}

pub fn is_envelope(value: &Value) -> bool {
    value.get(OWN_DIGEST).is_some()
}

pub fn is_intact(envelope: &Value) -> bool {
    envelope.get(OWN_DIGEST).and_then(Value::as_str)
        == Some(&digest::without(envelope, &[OWN_DIGEST]))
}

/// Replaces the characters that JSON libraries write differently. Go escapes `<`, `>` and `&`, and Python
/// all that is not ASCII, so their verifiers would hash other bytes. The entry around the envelope has the text unchanged.
fn make_portable(value: &mut Value) {
    match value {
        Value::String(text) => {
            let plain = |c: char| match c {
                '<' => '(',
                '>' => ')',
                '&' => '+',
                ' '..='~' => c,
                _ => '?',
            };
            *text = text.replace('…', "...").chars().map(plain).collect();
        }
        Value::Array(items) => {
            for item in items {
                make_portable(item);
            }
        }
        Value::Object(members) => {
            for member in members.values_mut() {
                make_portable(member);
            }
        }
        _ => {}
    }
}
