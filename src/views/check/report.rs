//! Judging each object as the webhook would, and the report of the results.

use std::collections::BTreeMap;
use std::sync::Arc;

use json_patch::Patch;
use serde::Serialize;
use serde_json::{Number, Value};

use super::prices::ConfigWarning;
use crate::cluster::now;
use crate::limits::at_apply;
use crate::manifest::{Document, ManifestError, load};
use crate::model::facts::MissingFact;
use crate::model::field::{Malformed, Read};
use crate::model::json::Json;
use crate::model::kinds::{KINDS, Kind, Role};
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::workload::Workload;
use crate::policy::cost_estimate::CostEstimate;
use crate::policy::engine::{self, Submission};
use crate::policy::finding::{Action, Finding, Skipped};
use crate::policy::snapshot::{FactSource, Snapshot};

/// The JSON form is the output of `check -o json`, and must stay stable.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckReport {
    #[serde(skip)]
    pub rules: RuleState,
    pub results: Vec<CheckResult>,
    /// Objects that make pods, of kinds that gpugate does not judge.
    pub not_checked: Vec<CheckedObject>,
    /// How many other objects there were, by kind.
    pub passed_over: BTreeMap<String, usize>,
    pub errors: Vec<ManifestError>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<ConfigWarning>,
    /// The facts that a rule needed and the snapshot did not have.
    #[serde(skip)]
    pub(super) missing_facts: Vec<MissingFact>,
}

/// Whether there were rules to check by. Unless they are valid, the report has no results.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum RuleState {
    #[default]
    Valid,
    /// A policy, a budget, an exception or a fact has an error.
    Invalid,
    NoPolicy,
}

/// What makes a check fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Strictness {
    /// Only a refusal does.
    Normal,
    /// So does a warning, a skipped rule, or an object with pods that is not checked.
    Strict,
}

/// The rules of one policy that were not fully checked, because one fact is missing.
#[derive(Serialize)]
pub struct SkippedRules<'a> {
    pub needs: &'a str,
    pub policy: &'a str,
    pub rules: Vec<&'a str>,
}

/// An object, and the file and line that it came from.
#[derive(Serialize)]
pub struct CheckedObject {
    pub source: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl std::fmt::Display for CheckedObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Serialize)]
pub struct CheckResult {
    #[serde(flatten)]
    pub target: CheckedObject,
    pub allowed: bool,
    pub gpus: Number,
    /// It is None for an object without GPUs.
    pub estimate: Option<CostEstimate>,
    /// The LocalQueue, after mutation.
    pub queue: Option<String>,
    /// The policies that applied.
    pub policies: Vec<String>,
    pub findings: Vec<LocatedFinding>,
    pub skipped: Vec<Skipped>,
    pub patch: Patch,
}

impl CheckResult {
    pub fn fails(&self, strictness: Strictness) -> bool {
        let has_warning =
            self.findings.iter().any(|located| located.finding.action == Action::Warn);
        !self.allowed
            || (strictness == Strictness::Strict && (has_warning || !self.skipped.is_empty()))
    }
}

#[derive(Serialize)]
pub struct LocatedFinding {
    #[serde(flatten)]
    pub finding: Finding,
    pub file: String,
    pub line: usize,
}

impl CheckReport {
    /// Judges the documents. `namespace` is for those that name none.
    pub(super) fn of(documents: &[Document], snapshot: &Snapshot, namespace: &str) -> Self {
        if snapshot.policies().is_empty() {
            return Self { rules: RuleState::NoPolicy, ..Self::default() };
        }
        let mut report = Self::default();
        // Policies among the checked files are validated, even when they are not the ones in use.
        for document in documents.chunks(1) {
            let mut scratch = Snapshot::new(FactSource::Files, Arc::clone(&snapshot.settings));
            load::add_rules(&mut scratch, document, &mut report.errors);
        }
        for document in documents {
            report.add(document, snapshot, namespace);
        }
        report
    }

    fn add(&mut self, document: &Document, snapshot: &Snapshot, namespace: &str) {
        let target = CheckedObject {
            source: document.source(),
            kind: document.kind().to_owned(),
            namespace: document.namespace_or(namespace).to_owned(),
            name: document.name().to_owned(),
        };
        let result = match snapshot.settings.catalogue.kind(document.group(), document.kind()) {
            Some(kind) => check(kind, document, target, snapshot, &mut self.missing_facts),
            None if let Some(meant) = misspelt(document) => {
                let problem =
                    format!("{} is not a kind; write {}", quoted(document.kind()), meant.name);
                Err(Malformed { field: FieldPath::of("kind"), problem })
            }
            None if load::fact_kind(document).is_none() && makes_pods(&document.value) => {
                self.not_checked.push(target);
                return;
            }
            None => Ok(None),
        };
        match result {
            Ok(Some(result)) => self.results.push(result),
            Ok(None) => *self.passed_over.entry(document.kind().to_owned()).or_default() += 1,
            Err(malformed) => self.errors.push(document.error_at(&malformed)),
        }
    }

    pub fn fails(&self, strictness: Strictness) -> bool {
        self.results.iter().any(|result| result.fails(strictness))
            || (strictness == Strictness::Strict
                && !(self.not_checked.is_empty() && self.warnings.is_empty()))
    }

    /// The number of workloads that are allowed, and the number that are refused.
    pub fn allowed_and_refused(&self) -> (usize, usize) {
        let allowed = self.results.iter().filter(|result| result.allowed).count();
        (allowed, self.results.len() - allowed)
    }

    /// The skipped rules, once for each missing fact and policy, however many workloads they concern.
    pub fn skipped_rules(&self) -> Vec<SkippedRules<'_>> {
        let mut groups: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
        for skipped in self.results.iter().flat_map(|result| &result.skipped) {
            let rules = groups.entry((&skipped.needs, &skipped.policy)).or_default();
            if !rules.contains(&skipped.rule) {
                rules.push(skipped.rule);
            }
        }
        groups
            .into_iter()
            .map(|((needs, policy), rules)| SkippedRules { needs, policy, rules })
            .collect()
    }
}

/// Mutates the object and then validates it, as the API server would. Returns None for an object
/// that was made by a controller whose own object is judged instead.
fn check(
    kind: &'static Kind,
    document: &Document,
    target: CheckedObject,
    snapshot: &Snapshot,
    needs: &mut Vec<MissingFact>,
) -> Read<Option<CheckResult>> {
    let read = |object: &Json<'_>| kind.read(object, snapshot.context(&target.namespace));
    let object = Json::of(&document.value);
    let written = read(&object)?;
    let owner_role = controller_role(&written, snapshot);
    let submission = Submission {
        workload: &written,
        old: None,
        requester: None,
        owner_role,
        now: now(),
        traceparent: None,
    };
    if submission.is_child() {
        return Ok(None);
    }
    let patch = engine::mutate(snapshot, &submission, &object).patch;

    let mut value = document.value.clone();
    json_patch::patch(&mut value, &patch).map_err(|error| Malformed {
        field: FieldPath::default(),
        problem: format!("cannot be patched: {error}"),
    })?;
    let workload = read(&Json::of(&value))?;
    let submission = Submission { workload: &workload, ..submission };
    let verdict = at_apply::validate(snapshot, &submission);
    needs.extend(workload.missing_facts().chain(&verdict.missing_facts).cloned());
    let demand = engine::demand(snapshot, &submission);
    let locate = |finding: Finding| LocatedFinding {
        file: document.file.clone(),
        line: document.line_of(&finding.field),
        finding,
    };
    Ok(Some(CheckResult {
        allowed: verdict.is_allowed(),
        gpus: workload.gpus().number(),
        estimate: CostEstimate::of(&demand, &workload, &snapshot.settings.currency),
        queue: workload.queue().map(str::to_owned),
        policies: verdict.policies,
        findings: verdict.findings.into_iter().map(locate).collect(),
        skipped: verdict.skipped,
        patch,
        target: CheckedObject { name: workload.name, ..target },
    }))
}

/// The role of the object's controller, if its owner reference can be trusted.
fn controller_role(workload: &Workload, snapshot: &Snapshot) -> Option<Role> {
    // Only an object that a cluster has stored has a uid, and there its sender was verified.
    if workload.uid.is_empty() {
        return None;
    }
    let role = snapshot.settings.catalogue.kind_of(workload.controller.as_ref()?)?.role;
    // A ReplicaSet counts only if it belongs to a Deployment, whose pods have this label.
    (role != Role::Intermediate || workload.labels.contains_key("pod-template-hash"))
        .then_some(role)
}

/// Finds the known kind that the document misspells. A cluster would refuse `kind: rayjob`, so it
/// must not be ignored as if it were some harmless kind.
fn misspelt(document: &Document) -> Option<&'static Kind> {
    let letters = document.kind().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    KINDS
        .iter()
        .find(|kind| kind.group() == document.group() && kind.name.eq_ignore_ascii_case(&letters))
}

/// Whether the object has a list of containers anywhere in it.
fn makes_pods(value: &Value) -> bool {
    match value {
        Value::Object(members) => {
            members.get("containers").is_some_and(Value::is_array)
                || members.values().any(makes_pods)
        }
        Value::Array(items) => items.iter().any(makes_pods),
        _ => false,
    }
}
