//! Policies, facts and settings from files, in place of a cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::{Broken, Document};
use crate::api::{POLICIES, Resource};
use crate::model::facts::{FactKind, Facts};
use crate::model::field::{Field, Malformed};
use crate::model::json::Json;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::policy::compile::{self, Policy};
use crate::policy::settings::Settings;

pub fn settings(path: Option<&Path>) -> Result<Settings, Broken> {
    let Some(document) = path.map(super::read_one).transpose()?.flatten() else {
        return Ok(Settings::default());
    };
    compile::decode(&document.value, FieldPath::default()).map_err(|bad| document.broken(&bad))
}

pub fn is_policy(document: &Document) -> bool {
    document.kind() == POLICIES.kind
}

/// The policy in this document, or each of its mistakes.
pub fn policy(document: &Document) -> Result<Policy, Vec<Broken>> {
    let mut policy =
        Policy::compile(document.name(), document.value.get("spec").unwrap_or(&Value::Null));
    let mut refuse = |names: &str, problem: String| {
        policy.mistakes.push(Malformed { field: FieldPath::of(names), problem });
    };
    if document.text("/apiVersion") != keys::API_VERSION {
        refuse("apiVersion", format!("must be {}", keys::API_VERSION));
    }
    if document.name().is_empty() {
        refuse("metadata.name", "is missing".to_owned());
    }
    if policy.mistakes.is_empty() {
        return Ok(policy);
    }
    let located = policy.mistakes.iter().map(|mistake| document.broken(mistake));
    Err(located.map(|b| Broken { cause: format!("malformed_policy: {}", b.cause), ..b }).collect())
}

/// The policies among these documents. Two of one name are a mistake: only one could be applied.
pub fn policies(documents: &[Document], errors: &mut Vec<Broken>) -> Vec<Arc<Policy>> {
    let mut found: BTreeMap<String, (&Document, Policy)> = BTreeMap::new();
    for document in documents.iter().filter(|document| is_policy(document)) {
        match (policy(document), found.get(document.name())) {
            (Err(mistakes), _) => errors.extend(mistakes),
            (Ok(policy), Some((first, other))) if other.source != policy.source => {
                let problem = format!("is also the name of the policy at {}", first.source());
                errors.push(
                    document.broken(&Malformed { field: FieldPath::of("metadata.name"), problem }),
                );
            }
            (Ok(policy), _) => drop(found.insert(policy.name.clone(), (document, policy))),
        }
    }
    found.into_values().map(|(_, policy)| Arc::new(policy)).collect()
}

pub fn fact_kind(document: &Document) -> Option<FactKind> {
    FactKind::ALL
        .into_iter()
        .find(|kind| Resource::from(*kind).is(document.group(), document.kind()))
}

/// Adds the facts among these documents. A LocalQueue with no namespace gets `namespace`.
pub fn learn<'a>(
    facts: &mut Facts,
    documents: impl IntoIterator<Item = &'a Document>,
    namespace: &str,
    errors: &mut Vec<Broken>,
) {
    for document in documents {
        let Some(kind) = fact_kind(document) else { continue };
        let key = match kind {
            FactKind::LocalQueue => {
                format!("{}/{}", document.namespace_or(namespace), document.name())
            }
            _ => document.name().to_owned(),
        };
        let learned = facts.table(kind).learn(&key, Some(&Field::root(&Json::of(&document.value))));
        errors.extend(learned.err().map(|bad| document.broken(&bad)));
    }
}

/// Splits what was read into what can be used and what cannot.
pub fn usable(read: Vec<Result<Document, Broken>>, errors: &mut Vec<Broken>) -> Vec<Document> {
    read.into_iter()
        .filter_map(|document| document.map_err(|broken| errors.push(broken)).ok())
        .collect()
}
