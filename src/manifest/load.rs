//! Policies, facts and settings from files, in place of a cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::{Document, ManifestError};
use crate::api::{BUDGETS, EXCEPTIONS, POLICIES, Resource};
use crate::model::claims::Devices;
use crate::model::facts::FactKind;
use crate::model::field::{Field, Malformed};
use crate::model::json::Json;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::policy::budget::Budget;
use crate::policy::budget::balance::Balance;
use crate::policy::compile::Policy;
use crate::policy::exception::Exception;
use crate::policy::settings::Settings;
use crate::policy::snapshot::Snapshot;

pub fn settings(path: Option<&Path>) -> Result<Settings, ManifestError> {
    let Some(document) = path.map(super::read_one).transpose()?.flatten() else {
        return Ok(Settings::default());
    };
    Settings::read(&document.value).map_err(|bad| document.error_at(&bad))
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

impl Own for Exception {
    const RESOURCE: Resource = EXCEPTIONS;

    fn read(name: &str, spec: &Value) -> (Self, Vec<Malformed>) {
        let mut exception = Self::compile(name, spec);
        let mistakes = std::mem::take(&mut exception.mistakes);
        (exception, mistakes)
    }
}

/// The sound objects of one kind among these documents. Two of one name are a mistake: only one
/// could be applied.
pub fn compile_all<T: Own>(documents: &[Document], errors: &mut Vec<ManifestError>) -> Vec<Arc<T>> {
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
        let located = mistakes.iter().map(|mistake| document.error_at(mistake));
        errors.extend(
            located.map(|b| ManifestError { cause: format!("malformed_policy: {}", b.cause), ..b }),
        );
    }
    found.into_values().map(|(_, object)| Arc::new(object)).collect()
}

/// Gives the snapshot the policies, budgets and exceptions among these documents, each in place of
/// any that it has of the same name.
pub fn add_rules(snapshot: &mut Snapshot, documents: &[Document], errors: &mut Vec<ManifestError>) {
    fn joined<T>(given: Vec<Arc<T>>, known: &[Arc<T>], name: fn(&T) -> &String) -> Vec<Arc<T>> {
        let kept =
            known.iter().filter(|known| given.iter().all(|given| name(given) != name(known)));
        kept.cloned().collect::<Vec<_>>().into_iter().chain(given).collect()
    }
    snapshot.set_policies(joined(compile_all(documents, errors), snapshot.policies(), |policy| {
        &policy.name
    }));
    snapshot.set_budgets(joined(compile_all(documents, errors), snapshot.budgets(), |budget| {
        &budget.name
    }));
    snapshot.exceptions =
        joined(compile_all(documents, errors), &snapshot.exceptions, |exception| &exception.name)
            .into();
    let budgets = documents.iter().filter(|document| document.kind() == BUDGETS.kind);
    Arc::make_mut(&mut snapshot.balances)
        .extend(budgets.map(|b| (b.name().to_owned(), Balance::on(&b.value).into())));
}

pub fn fact_kind(document: &Document) -> Option<FactKind> {
    FactKind::ALL
        .into_iter()
        .find(|kind| Resource::from(*kind).is(document.group(), document.kind()))
}

fn is_compute_domain(document: &Document) -> bool {
    (document.group(), document.kind()) == ("resource.nvidia.com", "ComputeDomain")
}

/// Whether it is a fact that a job's owner writes, and applies with the job.
pub fn comes_with_jobs(document: &Document) -> bool {
    use FactKind::{AdmissionCheck, ClusterQueue, LocalQueue, ResourceFlavor};
    let is_kueues =
        |kind| matches!(kind, AdmissionCheck | ClusterQueue | LocalQueue | ResourceFlavor);
    is_compute_domain(document) || fact_kind(document).is_some_and(|kind| !is_kueues(kind))
}

/// Adds the facts among these documents. One with no namespace, of a kind that has them, gets `namespace`.
pub fn add_facts<'a>(
    snapshot: &mut Snapshot,
    documents: impl IntoIterator<Item = &'a Document>,
    namespace: &str,
    errors: &mut Vec<ManifestError>,
) {
    let facts = &mut snapshot.facts;
    for document in documents {
        let within = document.namespace_or(namespace);
        if is_compute_domain(document) {
            // Its controller makes this template, for a channel that is no accelerator.
            let name = document.text("/spec/channel/resourceClaimTemplate/name");
            facts.claim_templates.set(&format!("{within}/{name}"), Some(Devices::default()));
        }
        let Some(kind) = fact_kind(document) else { continue };
        let key = if kind.is_namespaced() {
            format!("{within}/{}", document.name())
        } else {
            document.name().to_owned()
        };
        let learned = facts.table(kind).learn(&key, Some(&Field::root(&Json::of(&document.value))));
        errors.extend(learned.err().map(|bad| document.error_at(&bad)));
    }
}

/// Splits what was read into what can be used and what cannot.
pub fn readable(
    read: Vec<Result<Document, ManifestError>>,
    errors: &mut Vec<ManifestError>,
) -> Vec<Document> {
    read.into_iter()
        .filter_map(|document| document.map_err(|broken| errors.push(broken)).ok())
        .collect()
}
