//! What `check` found. Its JSON form is API.

use std::collections::BTreeMap;

use json_patch::Patch;
use serde::Serialize;
use serde_json::{Number, Value};

use crate::cli::Outcome;
use crate::cluster::now;
use crate::manifest::{Document, ManifestError, load};
use crate::model::amount::{Amount, Measure};
use crate::model::duration::Seconds;
use crate::model::facts::Need;
use crate::model::field::{Malformed, Read};
use crate::model::json::Json;
use crate::model::kinds::{KINDS, Kind, Role};
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::workload::Workload;
use crate::policy::assess::{Demand, Share};
use crate::policy::engine::{self, Submission};
use crate::policy::finding::{Action, Finding, Skipped};
use crate::policy::snapshot::Snapshot;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub results: Vec<Checked>,
    /// Objects that make pods, of kinds that gpugate does not judge.
    pub not_checked: Vec<Subject>,
    /// How many other objects there were, by kind.
    pub passed_over: BTreeMap<String, usize>,
    pub errors: Vec<ManifestError>,
    /// The facts that would make it more complete.
    #[serde(skip)]
    pub needs: Vec<Need>,
}

#[derive(Serialize)]
pub struct Subject {
    pub source: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Serialize)]
pub struct Checked {
    #[serde(flatten)]
    pub subject: Subject,
    pub allowed: bool,
    pub gpus: Number,
    /// None without GPUs.
    pub estimate: Option<Estimate>,
    /// The LocalQueue, after mutation.
    pub queue: Option<String>,
    /// The policies that applied.
    pub policies: Vec<String>,
    pub findings: Vec<Located>,
    pub skipped: Vec<Skipped>,
    pub patch: Patch,
}

impl Checked {
    pub fn has_doubts(&self) -> bool {
        !self.skipped.is_empty() || self.findings.iter().any(|f| f.finding.action == Action::Warn)
    }
}

/// What the whole object would use: over its run time or, if it has none, in each hour.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    pub run_time_seconds: Option<Seconds>,
    pub gpu_hours: String,
    /// On the cheapest and the dearest flavors that it could get. None without a price.
    pub min_cost: Option<String>,
    pub max_cost: Option<String>,
    pub currency: String,
}

impl Estimate {
    fn of(demand: &Demand, workload: &Workload, currency: &str) -> Option<Self> {
        let whole = |rate: Amount| rate.times(demand.length().0).times(workload.groups);
        let least = whole(demand.shares.iter().map(Share::rate).sum());
        let is_priced = demand.shares.iter().all(|share| share.price.is_some());
        (least != Amount::ZERO).then(|| Self {
            run_time_seconds: demand.run_time,
            gpu_hours: Measure::Hours.show(least),
            min_cost: is_priced.then(|| Measure::Cost.show(least)),
            max_cost: is_priced.then(|| Measure::Cost.show(whole(demand.dearest))),
            currency: currency.to_owned(),
        })
    }
}

#[derive(Serialize)]
pub struct Located {
    #[serde(flatten)]
    pub finding: Finding,
    pub file: String,
    pub line: usize,
}

impl Report {
    pub fn add(&mut self, document: &Document, snapshot: &Snapshot, namespace: &str) {
        let subject = Subject {
            source: document.source(),
            kind: document.kind().to_owned(),
            namespace: document.namespace_or(namespace).to_owned(),
            name: document.name().to_owned(),
        };
        let checked = match snapshot.settings.accelerators.kind(document.group(), document.kind()) {
            Some(kind) => check(kind, document, subject, snapshot, &mut self.needs),
            None if let Some(meant) = misspelt(document) => {
                let problem =
                    format!("{} is no kind; write {}", quoted(document.kind()), meant.name);
                Err(Malformed { field: FieldPath::of("kind"), problem })
            }
            None if load::fact_kind(document).is_none() && makes_pods(&document.value) => {
                return self.not_checked.push(subject);
            }
            None => Ok(None),
        };
        match checked {
            Ok(Some(checked)) => self.results.push(checked),
            Ok(None) => *self.passed_over.entry(document.kind().to_owned()).or_default() += 1,
            Err(malformed) => self.errors.push(document.error_at(&malformed)),
        }
    }

    pub fn outcome(&self, strict: bool) -> Outcome {
        let is_doubtful =
            !self.not_checked.is_empty() || self.results.iter().any(Checked::has_doubts);
        if !self.errors.is_empty() {
            Outcome::CouldNotRun
        } else if self.results.iter().any(|checked| !checked.allowed) || (strict && is_doubtful) {
            Outcome::Problem
        } else {
            Outcome::Fine
        }
    }
}

/// Mutates, then validates, as the API server would. None for a child.
fn check(
    kind: &'static Kind,
    document: &Document,
    subject: Subject,
    snapshot: &Snapshot,
    needs: &mut Vec<Need>,
) -> Read<Option<Checked>> {
    let read = |object: &Json<'_>| kind.read(object, snapshot.context(&subject.namespace));
    let object = Json::of(&document.value);
    let written = read(&object)?;
    // Only an object that a cluster has stored has a uid, and there its sender was verified.
    let owner = written.controller.as_ref().filter(|_| !written.uid.is_empty());
    let role =
        owner.and_then(|owner| snapshot.settings.accelerators.kind_of(owner)).map(|kind| kind.role);
    let made_by = role
        .filter(|role| *role != Role::Relay || written.labels.contains_key("pod-template-hash"));
    let submission = Submission {
        workload: &written,
        old: None,
        requester: None,
        made_by,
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
    let verdict = engine::validate(snapshot, &submission);
    needs.extend(workload.needs().chain(&verdict.needs).cloned());
    let demand = engine::demand(snapshot, &submission);
    let locate = |finding: Finding| Located {
        file: document.file.clone(),
        line: document.line_of(&finding.field),
        finding,
    };
    Ok(Some(Checked {
        allowed: verdict.is_allowed(),
        gpus: workload.gpus().number(),
        estimate: Estimate::of(&demand, &workload, &snapshot.settings.currency),
        queue: workload.queue().map(str::to_owned),
        policies: verdict.policies,
        findings: verdict.findings.into_iter().map(locate).collect(),
        skipped: verdict.skipped,
        patch,
        subject: Subject { name: workload.name, ..subject },
    }))
}

/// A cluster would refuse `kind: rayjob`, so it must not look like some other, harmless kind.
fn misspelt(document: &Document) -> Option<&'static Kind> {
    let letters = document.kind().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    KINDS
        .iter()
        .find(|kind| kind.group() == document.group() && kind.name.eq_ignore_ascii_case(&letters))
}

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
