//! JSON Patch operations, written one by one against the object as it came.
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

/// Our entry among a TrainJob's `runtimePatches`.
const MANAGER: &str = "gpugate.dev/webhook";

pub struct Editor<'a> {
    object: &'a Json<'a>,
    created: HashSet<FieldPath>,
    operations: Vec<PatchOperation>,
    /// Changes to the pod templates of a runtime, by the TrainJob's spec and the Job's name.
    runtimes: BTreeMap<FieldPath, BTreeMap<String, Value>>,
}

impl<'a> Editor<'a> {
    pub fn new(object: &'a Json<'a>) -> Self {
        Self { object, created: HashSet::new(), operations: Vec::new(), runtimes: BTreeMap::new() }
    }

    /// Sets a value, first making any map above it that is missing.
    pub fn set(&mut self, path: &FieldPath, value: impl Into<Value>) {
        let mut parent = FieldPath::default();
        let mut found = Some(self.object);
        let mut above = path.segments();
        above.next_back();
        for segment in above {
            parent.push(&segment);
            found = found.and_then(|value| value.get(&segment));
            if found.is_none() && self.created.insert(parent.clone()) {
                self.add(&parent, json!({}));
            }
        }
        self.add(path, value.into());
    }

    pub fn remove(&mut self, path: &FieldPath) {
        self.operations.push(PatchOperation::Remove(RemoveOperation { path: pointer(path) }));
    }

    /// Puts a label on the set's pods. False if they have no labels but the object's.
    pub fn label(&mut self, set: &PodSet, key: &str, value: &str) -> bool {
        match set.layout {
            Layout::Own => return false,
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
            let lacking: Vec<&Requirement> = missing_from(term, requirements).collect();
            if term.is_empty() && !lacking.is_empty() {
                self.add(&list, json!(lacking));
            } else {
                lacking.iter().for_each(|requirement| self.add(&list.key("-"), json!(requirement)));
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

    /// Each manager has one entry in the list, so an earlier one of ours is taken into the new.
    fn write_runtime_patch(&mut self, list: &FieldPath, mut templates: BTreeMap<String, Value>) {
        let entries =
            list.segments().try_fold(self.object, |value, key| value.get(&key)).map(Json::to_value);
        let all = entries.iter().filter_map(Value::as_array).flatten();
        let ours = all
            .enumerate()
            .find(|(_, entry)| entry.get("manager").is_some_and(|name| name == MANAGER));
        let earlier = ours.and_then(|(_, entry)| {
            entry.pointer("/trainingRuntimeSpec/template/spec/replicatedJobs")?.as_array()
        });
        for job in earlier.into_iter().flatten() {
            let name = job.get("name").and_then(Value::as_str).unwrap_or_default();
            let mut template = job.pointer("/template/spec/template").cloned().unwrap_or_default();
            json_patch::merge(&mut template, templates.get(name).unwrap_or(&json!({})));
            templates.insert(name.to_owned(), template);
        }
        let job =
            |(name, template)| json!({"name": name, "template": {"spec": {"template": template}}});
        let jobs: Vec<Value> = templates.into_iter().map(job).collect();
        let entry = json!({"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}});
        match (ours, &entries) {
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
