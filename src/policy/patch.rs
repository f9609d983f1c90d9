//! JSON Patch operations, written one by one against the object as it came.
//!
//! Nothing is diffed or re-serialised, so a field that we do not know cannot be lost.

use std::collections::HashSet;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use serde_json::{Value, json};

use crate::model::json::Json;
use crate::model::labels::Requirement;
use crate::model::path::FieldPath;
use crate::model::placement::TERMS;
use crate::model::pod::PodSet;

pub struct Editor<'a> {
    object: &'a Json<'a>,
    created: HashSet<FieldPath>,
    operations: Vec<PatchOperation>,
}

impl<'a> Editor<'a> {
    pub fn new(object: &'a Json<'a>) -> Self {
        Self { object, created: HashSet::new(), operations: Vec::new() }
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

    /// Adds the requirements to each term of the set's node affinity that lacks them.
    pub fn require(&mut self, set: &PodSet, requirements: &[Requirement]) {
        let terms = set.template.at(TERMS);
        if set.placement.terms.is_empty() && !requirements.is_empty() {
            self.set(&terms, json!([{ "matchExpressions": requirements }]));
        }
        for (index, term) in set.placement.terms.iter().enumerate() {
            let list = terms.key(index).at("matchExpressions");
            let lacking: Vec<&Requirement> =
                requirements.iter().filter(|r| !term.contains(r)).collect();
            if term.is_empty() && !lacking.is_empty() {
                self.add(&list, json!(lacking));
            } else {
                lacking.iter().for_each(|requirement| self.add(&list.key("-"), json!(requirement)));
            }
        }
    }

    pub fn finish(self) -> Patch {
        Patch(self.operations)
    }

    fn add(&mut self, path: &FieldPath, value: Value) {
        self.operations.push(PatchOperation::Add(AddOperation { path: pointer(path), value }));
    }
}

fn pointer(path: &FieldPath) -> PointerBuf {
    PointerBuf::from_tokens(path.segments().map(|segment| segment.into_owned()))
}
