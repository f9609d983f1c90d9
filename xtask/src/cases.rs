//! The table in `tests/cases/`, which drives the engine, the webhooks and `check` alike.
//! Its README describes the format.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use json_patch::Patch;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{ValueExt, merged, read_yaml, repo, samples};

/// One way into gpugate, set up with a case's policies, facts and settings.
pub trait EntryPoint {
    /// Mutates, then validates.
    fn admit(&self, user: &str, object: &Value, old: Option<&Value>) -> Result<AdmissionResult>;
}

pub struct AdmissionResult {
    pub is_allowed: bool,
    pub patch: Patch,
    /// As in "Deny missing_required_label".
    pub findings: Vec<String>,
    /// Every message and fix.
    pub text: String,
    pub gpus: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Case {
    name: String,
    #[serde(default)]
    kinds: Vec<String>,
    #[serde(default)]
    except: Vec<String>,
    #[serde(default)]
    exception: Value,
    #[serde(default)]
    given: Vec<Value>,
    #[serde(default)]
    policy: Value,
    #[serde(default)]
    policies: BTreeMap<String, Value>,
    #[serde(default)]
    budget: Value,
    #[serde(default)]
    pub settings: Value,
    user: Option<String>,
    #[serde(default)]
    object: Shape,
    /// The object as it was admitted before this update.
    created: Option<Shape>,
    /// The object as it was stored before there was a policy.
    stored: Option<Shape>,
    #[serde(default)]
    findings: Vec<String>,
    #[serde(default)]
    says: Vec<String>,
    gpus: Option<Value>,
    #[serde(default)]
    result: BTreeMap<String, Value>,
    #[serde(default)]
    untouched: bool,
}

/// Merge patches on a good object with one GPU.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Shape {
    metadata: Value,
    labels: Value,
    annotations: Value,
    spec: Value,
    /// An object in place of the sample.
    whole: Value,
    pod_labels: Value,
    pod: Value,
    image: Option<String>,
    limits: Option<Value>,
    /// Values by JSON Pointer, for what a merge patch cannot reach.
    set: BTreeMap<String, Value>,
}

impl Shape {
    fn build(&self, kind: &str) -> Result<Value> {
        let limits = self.limits.clone().unwrap_or(json!({"nvidia.com/gpu": 1}));
        let image = self.image.as_deref().unwrap_or("ghcr.io/acme/train:1");
        let container = json!({"name": "main", "image": image, "resources": {"limits": limits}});
        let template = json!({"spec": merged(json!({"containers": [container]}), &self.pod)});
        let pod_metadata = self.pod_labels.is_object().then(|| json!({"labels": self.pod_labels}));
        let metadata = json!({"labels": self.labels, "annotations": self.annotations});
        let metadata =
            merged(merged(json!({"name": "train", "namespace": "ml"}), &metadata), &self.metadata);
        let mut object = samples::workload(
            kind,
            &metadata,
            &merged(template, &json!({"metadata": pod_metadata})),
        );
        if self.whole.is_object() {
            object = merged(json!({"metadata": metadata}), &self.whole);
        }
        if self.spec.is_object() {
            object = merged(object, &json!({"spec": self.spec}));
        }
        for (path, value) in &self.set {
            json_patch::patch(
                &mut object,
                &serde_json::from_value::<Patch>(
                    json!([{"op": "add", "path": path, "value": value}]),
                )?,
            )?;
        }
        Ok(object)
    }
}

/// Runs every case that `open` takes through its entry_point, and reports all that fail.
pub fn run<D: EntryPoint>(
    takes: impl Fn(&Case) -> bool,
    open: impl Fn(&Case, &[Value]) -> Result<D>,
) -> Result<()> {
    let facts = read_yaml(&repo("tests/cases/facts.yaml"))?;
    let (mut count, mut failures) = (0, Vec::new());
    for file in std::fs::read_dir(repo("tests/cases/table"))? {
        let rows = read_yaml(&file?.path())?;
        for row in rows.iter().flat_map(|document| document.items("")) {
            let case = Case::deserialize(row).with_context(|| row.text("/name").to_owned())?;
            if !takes(&case) {
                continue;
            }
            let entry_point = open(&case, &[facts.clone(), case.policies()].concat())
                .context(case.name.clone())?;
            for kind in case.kinds() {
                count += 1;
                failures.extend(
                    case.verify(&entry_point, kind)
                        .err()
                        .map(|e| format!("{} ({kind}): {e:#}", case.name)),
                );
            }
        }
    }
    ensure!(
        count > 0 && failures.is_empty(),
        "{} of {count} cases fail:\n{}",
        failures.len(),
        failures.join("\n")
    );
    Ok(())
}

impl Case {
    /// Whether it needs what only a request has: a sender, or an object to replace.
    pub fn needs_request(&self) -> bool {
        self.user.is_some() || self.created.is_some() || self.stored.is_some()
    }

    fn kinds(&self) -> Vec<&str> {
        if self.kinds.is_empty() {
            samples::KINDS.into()
        } else if self.kinds == ["all"] {
            samples::ALL_KINDS
                .into_iter()
                .filter(|kind| !self.except.iter().any(|other| other == kind))
                .collect()
        } else {
            self.kinds.iter().map(String::as_str).collect()
        }
    }

    fn policies(&self) -> Vec<Value> {
        let single = self.policies.is_empty().then(|| samples::policy("default", &self.policy));
        let budget = self.budget.is_object().then(|| samples::budget("team", &self.budget));
        self.policies
            .iter()
            .map(|(name, spec)| samples::policy(name, spec))
            .chain(single)
            .chain(budget)
            .chain(
                self.exception
                    .is_object()
                    .then(|| samples::exception("mine", "ml", &self.exception)),
            )
            .chain([samples::runtime()])
            .chain(self.given.clone())
            .collect()
    }

    fn verify(&self, entry_point: &impl EntryPoint, kind: &str) -> Result<()> {
        let user = self.user.as_deref().unwrap_or("alice");
        let mut old = self
            .stored
            .as_ref()
            .or(self.created.as_ref())
            .map(|shape| shape.build(kind))
            .transpose()?;
        if let Some(old) = old.as_mut().filter(|_| self.created.is_some()) {
            let first = entry_point.admit("alice", old, None)?;
            ensure!(first.is_allowed, "the first version was refused: {}", first.text);
            json_patch::patch(old, &first.patch)?;
        }
        let mut object = self.object.build(kind)?;
        let answer = entry_point.admit(user, &object, old.as_ref())?;
        ensure!(answer.findings == self.findings, "found {:?}\n{}", answer.findings, answer.text);
        ensure!(
            answer.is_allowed != self.findings.iter().any(|f| f.starts_with("Deny")),
            "wrong verdict"
        );
        for words in &self.says {
            ensure!(answer.text.contains(words), "does not say {words:?}:\n{}", answer.text);
        }
        if let Some((wanted, counted)) = self.gpus.as_ref().zip(answer.gpus) {
            ensure!(*wanted == counted.parse::<Value>()?, "counted {counted} GPUs");
        }
        ensure!(!self.untouched || answer.patch.is_empty(), "patched: {}", answer.patch);

        json_patch::patch(&mut object, &answer.patch)?;
        let template = samples::pods_of(&object);
        for (place, wanted) in &self.result {
            let found = look_up(&object, &template, place);
            ensure!(found == wanted, "{place} is {found}");
        }
        let again = entry_point.admit(user, &object, old.as_ref())?.patch;
        ensure!(again.is_empty(), "a second pass patches again: {again}");
        Ok(())
    }
}

fn look_up<'a>(object: &'a Value, template: &'a Value, place: &str) -> &'a Value {
    let within = |map: &'a Value, key: &str| map.get(key).unwrap_or(&Value::Null);
    match place.split_once(' ').unwrap_or((place, "")) {
        ("queue", _) => within(object.at("/metadata/labels"), samples::QUEUE),
        ("terms", _) => template.at("/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms"),
        ("label", key) => within(object.at("/metadata/labels"), key),
        ("annotation", key) => within(object.at("/metadata/annotations"), key),
        ("podLabel", key) => within(template.at("/metadata/labels"), key),
        _ => object.at(place),
    }
}
