//! Policies, facts and settings from files, in place of a cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::{Broken, Document};
use crate::api::{BUDGETS, POLICIES, Resource};
use crate::model::facts::{FactKind, Facts};
use crate::model::field::{Field, Malformed};
use crate::model::json::Json;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;
use crate::policy::compile::Policy;
use crate::policy::mistakes;
use crate::policy::settings::Settings;
use crate::policy::snapshot::Snapshot;

pub fn settings(path: Option<&Path>) -> Result<Settings, Broken> {
    let Some(document) = path.map(super::read_one).transpose()?.flatten() else {
        return Ok(Settings::default());
    };
    mistakes::decode(&document.value, FieldPath::default()).map_err(|bad| document.broken(&bad))
}

/// One of gpugate's own kinds.
pub trait Own: Sized {
    const RESOURCE: Resource;

    fn read(name: &str, spec: &Value) -> (Self, Vec<Malformed>);
}

impl Own for Policy {
    const RESOURCE: Resource = POLICIES;

    fn read(name: &str, spec: &Value) -> (Self, Vec<Malformed>) {
        let mut policy = Self::compile(name, spec);
        let mistakes = std::mem::take(&mut policy.mistakes);
        (policy, mistakes)
    }
}

impl Own for Budget {
    const RESOURCE: Resource = BUDGETS;

    fn read(name: &str, spec: &Value) -> (Self, Vec<Malformed>) {
        let mut budget = Self::compile(name, spec);
        let mistakes = std::mem::take(&mut budget.mistakes);
        (budget, mistakes)
    }
}

/// The sound objects of one kind among these documents. Two of one name are a mistake: only one
/// could be applied.
pub fn own<T: Own>(documents: &[Document], errors: &mut Vec<Broken>) -> Vec<Arc<T>> {
    let mut found: BTreeMap<&str, (&Document, T)> = BTreeMap::new();
    for document in documents.iter().filter(|document| document.kind() == T::RESOURCE.kind) {
        let spec = document.value.get("spec");
        let (object, mut mistakes) = T::read(document.name(), spec.unwrap_or(&Value::Null));
        let mut refuse = |names: &str, problem: String| {
            mistakes.push(Malformed { field: FieldPath::of(names), problem });
        };
        if document.text("/apiVersion") != keys::API_VERSION {
            refuse("apiVersion", format!("must be {}", keys::API_VERSION));
        }
        match found.get(document.name()) {
            _ if document.name().is_empty() => refuse("metadata.name", "is missing".to_owned()),
            Some((first, _)) if first.value.get("spec") != spec => refuse(
                "metadata.name",
                format!("is also the name of the {} at {}", T::RESOURCE.kind, first.source()),
            ),
            _ => {}
        }
        if mistakes.is_empty() {
            found.insert(document.name(), (document, object));
        }
        let located = mistakes.iter().map(|mistake| document.broken(mistake));
        errors.extend(
            located.map(|b| Broken { cause: format!("malformed_policy: {}", b.cause), ..b }),
        );
    }
    found.into_values().map(|(_, object)| Arc::new(object)).collect()
}

/// Gives the snapshot the policies and budgets among these documents.
pub fn adopt(snapshot: &mut Snapshot, documents: &[Document], errors: &mut Vec<Broken>) {
    snapshot.set_policies(own(documents, errors));
    snapshot.set_budgets(own(documents, errors));
    let budgets = documents.iter().filter(|document| document.kind() == BUDGETS.kind);
    snapshot.balances =
        Arc::new(budgets.map(|b| (b.name().to_owned(), Balance::on(&b.value).into())).collect());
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
