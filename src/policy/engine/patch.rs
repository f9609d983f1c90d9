//! Builds a JSON Patch one operation at a time, against the object as it was submitted.
//!
//! Nothing is diffed or re-serialised, so a field that we do not know cannot be lost.

use std::collections::{BTreeMap, HashSet};

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use serde_json::{Value, json};

use crate::model::json::Json;
use crate::model::labels::Requirement;
use crate::model::path::FieldPath;
use crate::model::placement::{TERMS, missing_from};
use crate::model::pod::{Layout, PodSet};

/// The manager name of our entry in a TrainJob's `runtimePatches`.
const MANAGER: &str = "gpugate.dev/webhook";

pub struct Editor<'a> {
    object: &'a Json<'a>,
    /// The parent maps that the patch has created so far.
    created: HashSet<FieldPath>,
    operations: Vec<PatchOperation>,
    /// Changes to the pod templates of a runtime, by the TrainJob's spec and the Job's name.
    runtimes: BTreeMap<FieldPath, BTreeMap<String, Value>>,
}

impl<'a> Editor<'a> {
    pub fn new(object: &'a Json<'a>) -> Self {
        Self { object, created: HashSet::new(), operations: Vec::new(), runtimes: BTreeMap::new() }
    }

    /// Sets a value, and first creates any parent map that is missing.
    pub fn set(&mut self, path: &FieldPath, value: impl Into<Value>) {
        let mut parent = FieldPath::default();
        let mut existing = Some(self.object);
        let mut parent_segments = path.segments();
        parent_segments.next_back();
        for segment in parent_segments {
            parent.push(&segment);
            existing = existing.and_then(|value| value.get(&segment));
            if existing.is_none() && self.created.insert(parent.clone()) {
                self.add(&parent, json!({}));
            }
        }
        self.add(path, value.into());
    }

    pub fn remove(&mut self, path: &FieldPath) {
        self.operations.push(PatchOperation::Remove(RemoveOperation { path: pointer(path) }));
    }

    /// Sets a label on the set's pods. Returns false, and does nothing, if the pods have no labels
    /// apart from the object's own.
    pub fn set_pod_label(&mut self, set: &PodSet, key: &str, value: &str) -> bool {
        match set.layout {
            Layout::Pod => return false,
            Layout::Runtime => {
                self.patch_runtime(set, &json!({"metadata": {"labels": {key: value}}}))
            }
            Layout::Template | Layout::Flat => self.set(&set.label_path(key), value),
        }
        true
    }

    /// Adds the requirements to each term of the set's node affinity that lacks them.
    pub fn require(&mut self, set: &PodSet, requirements: &[Requirement]) {
        if requirements.is_empty() {
            return;
        }
        if set.layout == Layout::Runtime {
            let mut placement = set.placement.clone();
            placement.require(requirements);
            if placement != set.placement && set.can_be_steered() {
                let terms =
                    placement.terms.iter().map(|term| json!({"matchExpressions": term})).collect();
                let spec = TERMS.rsplit('.').fold(terms, |inner: Value, key| json!({key: inner}));
                self.patch_runtime(set, &json!({"spec": spec}));
            }
            return;
        }
        let terms = set.spec_path().at(TERMS);
        if set.placement.terms.is_empty() {
            self.set(&terms, json!([{ "matchExpressions": requirements }]));
        }
        for (index, term) in set.placement.terms.iter().enumerate() {
            let list = terms.key(index).at("matchExpressions");
            let missing: Vec<&Requirement> = missing_from(term, requirements).collect();
            if term.is_empty() && !missing.is_empty() {
                self.add(&list, json!(missing));
            } else {
                for requirement in missing {
                    self.add(&list.key("-"), json!(requirement));
                }
            }
        }
    }

    pub fn finish(mut self) -> Patch {
        for (spec, templates) in std::mem::take(&mut self.runtimes) {
            self.write_runtime_patch(&spec.at("runtimePatches"), templates);
        }
        Patch(self.operations)
    }

    fn patch_runtime(&mut self, set: &PodSet, patch: &Value) {
        let templates = self.runtimes.entry(set.template.parent()).or_default();
        json_patch::merge(templates.entry(set.name.clone()).or_default(), patch);
    }

    /// Writes our entry in `runtimePatches`. Each manager may have only one entry, so an earlier
    /// entry of ours is merged into the new one.
    fn write_runtime_patch(&mut self, list: &FieldPath, mut templates: BTreeMap<String, Value>) {
        let entries =
            list.segments().try_fold(self.object, |value, key| value.get(&key)).map(Json::to_value);
        let all = entries.iter().filter_map(Value::as_array).flatten();
        let our_entry = all
            .enumerate()
            .find(|(_, entry)| entry.get("manager").is_some_and(|name| name == MANAGER));
        let earlier_jobs = our_entry.and_then(|(_, entry)| {
            entry.pointer("/trainingRuntimeSpec/template/spec/replicatedJobs")?.as_array()
        });
        for job in earlier_jobs.into_iter().flatten() {
            let name = job.get("name").and_then(Value::as_str).unwrap_or_default();
            let mut template = job.pointer("/template/spec/template").cloned().unwrap_or_default();
            json_patch::merge(&mut template, templates.get(name).unwrap_or(&json!({})));
            templates.insert(name.to_owned(), template);
        }
        let job =
            |(name, template)| json!({"name": name, "template": {"spec": {"template": template}}});
        let jobs: Vec<Value> = templates.into_iter().map(job).collect();
        let entry = json!({"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}});
        match (our_entry, &entries) {
            (Some((index, _)), _) => {
                self.remove(&list.key(index));
                self.add(&list.key("-"), entry);
            }
            (None, Some(_)) => self.add(&list.key("-"), entry),
            (None, None) => self.add(list, json!([entry])),
        }
    }

    fn add(&mut self, path: &FieldPath, value: Value) {
        self.operations.push(PatchOperation::Add(AddOperation { path: pointer(path), value }));
    }
}

fn pointer(path: &FieldPath) -> PointerBuf {
    PointerBuf::from_tokens(path.segments().map(|segment| segment.into_owned()))
}
