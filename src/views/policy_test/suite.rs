//! A PolicyTest as people write it.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::expectation::Expectation;
use crate::manifest::{Document, Oddity};
use crate::model::field::Malformed;
use crate::model::keys;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::policy::validation::{ValidationErrors, decode};

pub const KIND: &str = "PolicyTest";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Suite {
    api_version: String,
    kind: String,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
    pub policies: Vec<PathBuf>,
    pub settings: Option<PathBuf>,
    /// The namespace of the objects that name none, unless their case gives one.
    pub namespace: Option<String>,
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub file: Option<PathBuf>,
    object: Option<IgnoredAny>,
    pub namespace: Option<String>,
    #[serde(rename = "as")]
    pub user: Option<String>,
    #[serde(default)]
    pub as_groups: Vec<String>,
    pub expect: Expectation,
}

/// Returns whether a file in a folder has to be parsed. A repository has other YAML too, such as Helm's.
pub fn may_be_in(text: &str) -> bool {
    text.contains(KIND) || text.lines().any(|line| line.starts_with("cases:"))
}

/// A suite with a misspelt kind must be an error, because skipping it would look like a pass.
pub fn is_meant_as_one(document: &Document) -> bool {
    document.kind().to_lowercase().starts_with(&KIND.to_lowercase())
        || document.value.get("cases").is_some()
}

impl Suite {
    pub fn read(document: &Document) -> Result<Self, Vec<Malformed>> {
        let suite: Self = decode(&document.value, FieldPath::default()).map_err(|it| vec![it])?;
        let mut errors = ValidationErrors::default();
        for (field, found, wanted) in
            [("apiVersion", &suite.api_version, keys::API_VERSION), ("kind", &suite.kind, KIND)]
        {
            if found != wanted {
                errors.add(FieldPath::of(field), format!("must be {wanted}"));
            }
        }
        for field in document.fields_with(Oddity::RepeatedKey) {
            errors.add(field, "is written twice, and its first value would be lost");
        }
        if suite.cases.is_empty() {
            errors.add(FieldPath::of("cases"), "is empty, so nothing would be tested");
        }
        let mut names = HashSet::new();
        for (index, case) in suite.cases.iter().enumerate() {
            let field = FieldPath::of("cases").key(index);
            if !names.insert(&case.name) {
                errors.add(field.at("name"), format!("{} is used twice", quoted(&case.name)));
            }
            if case.file.is_some() == case.object.is_some() {
                errors.add(field.clone(), "must have either a file or an object");
            }
            if case.user.as_deref() == Some("")
                || (case.user.is_none() && !case.as_groups.is_empty())
            {
                errors.add(field.at("as"), "must name a user");
            }
            let expect = field.at("expect");
            if case.expect == Expectation::default() {
                errors.add(expect.clone(), "is empty, so the case could not fail");
            }
            let written = document.value.pointer(expect.pointer()).and_then(Value::as_object);
            for (key, value) in written.into_iter().flatten() {
                if value.is_null() || *value == json!({}) || (key == "message" && value == "") {
                    errors.add(expect.key(key), "is empty, so it would compare nothing");
                }
            }
        }
        if errors.0.is_empty() { Ok(suite) } else { Err(errors.0) }
    }
}
