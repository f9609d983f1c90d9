//! Tests the engine against the shared case table, and against generated objects.

mod edits;
mod house_rules;

use std::sync::Arc;

use anyhow::Result;
use json_patch::Patch;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};
use xtask::cases::{self, AdmissionResult, EntryPoint};
use xtask::{ValueExt, merged, read_yaml, repo, samples};

use super::engine::{self, Submission};
use super::settings::Settings;
use super::snapshot::{FactSource, Snapshot};
use crate::api::Resource;
use crate::api::snapshot_builder::{InputKind, SnapshotBuilder};
use crate::limits::at_apply;
use crate::model::facts::FactKind;
use crate::model::json::Json;
use crate::model::kinds::group_of;
use crate::model::update::Update;
use crate::model::workload::Workload;
use crate::testing::seeded;

pub fn snapshot(settings: &Value, objects: &[Value]) -> Snapshot {
    let settings = Settings::read(&merged(json!({}), settings)).unwrap();
    let mut builder = SnapshotBuilder::new(Snapshot::new(FactSource::Files, Arc::new(settings)));
    let objects = objects.iter().flat_map(|o| {
        if o["items"].is_array() { o.items("/items") } else { std::slice::from_ref(o) }
    });
    for object in objects {
        let mut kinds = InputKind::OWN.into_iter().chain(FactKind::ALL.map(InputKind::Fact));
        let kind = kinds.find(|kind| object["kind"] == Resource::from(*kind).kind).unwrap();
        let key = format!("{}/{}", object.text("/metadata/namespace"), object.name());
        builder.put(kind, key.trim_start_matches('/'), object).unwrap();
    }
    builder.build()
}

impl EntryPoint for Snapshot {
    fn admit(&self, user: &str, object: &Value, old: Option<&Value>) -> Result<AdmissionResult> {
        let kind = self
            .settings
            .catalogue
            .kind(group_of(object.text("/apiVersion")), object.text("/kind"))
            .unwrap();
        let read = |o: &Value| {
            kind.read(&Json::of(o), self.context_for_validation(o.text("/metadata/namespace")))
        };
        let (written, old_json) = (read(object)?, old.map(Json::of));
        let old = old.map(read).transpose()?;
        let update = |workload: &Workload, object: &Value| {
            let stored = old.as_ref().zip(old_json.as_ref());
            stored
                .map(|old| Update::between((workload, &Json::of(object)), old))
                .unwrap_or_default()
        };
        let by_controller = self.settings.trusted_controllers.iter().any(|name| name == user);
        let owner = if by_controller { written.controller.as_ref() } else { None };
        let owner_role =
            owner.and_then(|owner| self.settings.catalogue.kind_of(owner)).map(|kind| kind.role);
        let submission = Submission {
            workload: &written,
            old: old.as_ref(),
            update: update(&written, object),
            requester: Some(user),
            user_info: Some(&json!({"username": user, "groups": ["system:authenticated"]})),
            owner_role,
            now: crate::cluster::now(),
            traceparent: None,
        };
        let mutation = engine::mutate(self, &submission, &Json::of(object));
        let object = patched(object, &mutation.patch);
        let workload = read(&object)?;
        let update = update(&workload, &object);
        let verdict =
            at_apply::validate(self, &Submission { workload: &workload, update, ..submission });
        let findings = || mutation.findings.iter().chain(&verdict.findings);
        Ok(AdmissionResult {
            is_allowed: verdict.is_allowed(),
            findings: findings().map(|f| format!("{:?} {}", f.action, f.code)).collect(),
            text: findings().map(|finding| finding.line()).chain(mutation.notes.clone()).collect(),
            gpus: Some(workload.gpus().to_string()),
            patch: mutation.patch,
        })
    }
}

fn patched(object: &Value, patch: &Patch) -> Value {
    let mut object = object.clone();
    json_patch::patch(&mut object, patch).unwrap();
    object
}

#[test]
fn the_case_table() {
    cases::run(|_| true, |case, given| Ok(snapshot(&case.settings, given))).unwrap();
}

#[test]
fn a_broken_policy_refuses_only_what_it_was_meant_to_govern() {
    let spec = json!({"requiredLabel": ["team"], "match": {"namespaceSelector": {"matchLabels": {"tier": "prod"}}}});
    let namespaces = [
        samples::namespace("prod", &json!({"tier": "prod"})),
        samples::namespace("dev", &json!({})),
    ];
    let snapshot = snapshot(
        &Value::Null,
        &[namespaces.as_slice(), &[samples::policy("typo", &spec)]].concat(),
    );
    let job = |namespace, image| {
        samples::workload("Job", &json!({"namespace": namespace}), &samples::template(image, 1))
    };
    let findings =
        |new: &Value, old: Option<&Value>| snapshot.admit("alice", new, old).unwrap().findings;

    assert_eq!(findings(&job("prod", "a"), None), ["Deny malformed_policy"]);
    assert!(findings(&job("dev", "a"), None).is_empty());
    let suspended = merged(job("prod", "a"), &json!({"spec": {"suspend": true}}));
    assert_eq!(findings(&suspended, Some(&job("prod", "a"))), ["Warn malformed_policy"]);
    assert_eq!(findings(&job("prod", "b"), Some(&job("prod", "a"))), ["Deny malformed_policy"]);
}

#[test]
fn a_debug_image_is_refused_while_the_namespace_cannot_be_read() {
    let spec = json!({"allowedImageRegistries": ["ghcr.io/acme"], "match": {"namespaceSelector": {"matchLabels": {"tier": "prod"}}}});
    let mut snapshot = snapshot(&Value::Null, &[samples::policy("p", &spec)]);
    snapshot.source = FactSource::Cluster;
    let old =
        samples::workload("Pod", &json!({"name": "x"}), &samples::template("ghcr.io/acme/x", 1));
    let new =
        merged(old.clone(), &json!({"spec": {"ephemeralContainers": [{"image": "quay.io/x"}]}}));
    let kind = snapshot.settings.catalogue.kind("", "Pod").unwrap();
    let [old, new] =
        [old, new].map(|pod| kind.read(&Json::of(&pod), snapshot.context("ml")).unwrap());
    let verdict = engine::validate_ephemeral_containers(&snapshot, &new, &old, None, old.created);
    let findings: Vec<_> =
        verdict.findings.iter().map(|f| format!("{:?} {}", f.action, f.code)).collect();
    assert_eq!(findings, ["Deny undecidable"]);
}

#[test]
fn what_two_policies_find_is_listed_once() {
    let policy = |name, labels: &[&str]| samples::policy(name, &json!({"requiredLabels": labels}));
    let given = [
        policy("a", &["team"]),
        policy("b", &["team", "project"]),
        samples::namespace("ml", &Value::Null),
    ];
    let snapshot = snapshot(&Value::Null, &given);
    let job = samples::workload("Job", &json!({"name": "x"}), &samples::template("x", 1));
    let kind = snapshot.settings.catalogue.kind("batch", "Job").unwrap();
    let workload = kind.read(&Json::of(&job), snapshot.context("ml")).unwrap();
    let refusal = engine::audit(&snapshot, &workload, false, workload.created).refusal("it", "0");
    assert!(
        refusal.starts_with(r#"it breaks GPU policy "a" and policy "b" in 2 ways:"#),
        "{refusal}"
    );
    assert_eq!(refusal.matches(r#"(policy "b")"#).count(), 1, "{refusal}");
}

/// Generates a merge patch made of any of these parts.
fn any_of(parts: Vec<Value>) -> impl Strategy<Value = Value> {
    let count = parts.len();
    subsequence(parts, 0..=count).prop_map(|parts| parts.iter().fold(json!({}), merged))
}

fn any_object() -> impl Strategy<Value = Value> {
    let terms = |terms: Value| {
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        json!({"spec": {"affinity": {"nodeAffinity": required}}})
    };
    let template = any_of(vec![
        json!({"metadata": {}}),
        json!({"metadata": {"labels": {"team": "", "app": "x"}}}),
        json!({"spec": {"future": {"field": [1, {"a/b~": 2.5}]}}}),
        json!({"spec": {"affinity": {"podAffinity": {}}}}),
        json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
        terms(
            json!([{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}, {"matchFields": []}]),
        ),
        terms(
            json!([{"matchExpressions": [{"key": samples::MODEL, "operator": "NotIn", "values": ["L4"]}]}]),
        ),
    ]);
    let metadata = any_of(vec![
        json!({"namespace": "ml-vision"}),
        json!({"labels": {"team": "a", "example.com/a~b": "x"}}),
        json!({"labels": {samples::QUEUE: "unlabelled"}}),
        json!({"annotations": {"gpugate.dev/added": "not JSON", "kueue.x-k8s.io/admission-gated-by": "a/b"}}),
    ]);
    let kind = select(samples::ALL_KINDS.to_vec());
    (kind, metadata, template).prop_map(|(kind, metadata, template)| {
        let metadata = merged(json!({"name": "x", "namespace": "ml", "labels": null}), &metadata);
        samples::workload(kind, &metadata, &merged(samples::template("x", 2), &template))
    })
}

fn any_policy() -> impl Strategy<Value = Value> {
    any_of(vec![
        json!({"requiredLabels": ["team", "cost-center"]}),
        json!({"allowedFlavors": ["a100", "l4"]}),
        json!({"allowedGPUModels": ["A100", "H100"]}),
        json!({"queue": {"default": "gpu"}}),
        json!({"queue": {"override": true, "rules": [{"queue": "spot", "labels": {"team": "a"}}]}}),
        json!({"runTime": {"default": "1h", "enforce": true}}),
        json!({"namespaceGPUQuota": {"*": 8}}),
    ])
}

/// Returns whether everything in `part` is still in `whole`, our own keys aside.
fn survives(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(members) => members.iter().all(|(key, value)| {
            key.starts_with("gpugate.dev/")
                || key.starts_with("kueue.x-k8s.io/")
                || survives(value, &whole[key])
        }),
        Value::Array(items) => {
            items.iter().enumerate().all(|(index, item)| survives(item, &whole[index]))
        }
        _ => part == whole || part.is_null() || part == "",
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_patch_applies_loses_nothing_and_is_final(object in any_object(), a in any_policy(), b in any_policy()) {
        let mut given = read_yaml(&repo("tests/cases/facts.yaml")).unwrap();
        given.extend([samples::policy("a", &a), samples::policy("b", &b), samples::runtime()]);
        let snapshot = snapshot(&Value::Null, &given);

        let patch = snapshot.admit("alice", &object, None).unwrap().patch;
        let stored = patched(&object, &patch);
        prop_assert!(survives(&object, &stored), "{:#}", stored);
        prop_assert_eq!(snapshot.admit("alice", &stored, None).unwrap().patch, Patch::default());

        // Applying the same file again leaves the pods as they are, so nothing rolls.
        let again = patched(&object, &snapshot.admit("alice", &object, Some(&stored)).unwrap().patch);
        let [again, stored] = [again, stored].map(|object| samples::pods_of(&object));
        prop_assert_eq!(&again["spec"], &stored["spec"]);
        if object["kind"] != "Pod" {
            prop_assert_eq!(again, stored);
        }
    }
}
