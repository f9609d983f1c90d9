//! Helpers that decode and validate a spec, and collect every error with its field path.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::model::field::Malformed;
use crate::model::gpus::GpuTime;
use crate::model::labels::{self, Labels};
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;

/// Decodes `value`, whose own path is `base`. An error names the field that is not valid.
pub fn decode<T: DeserializeOwned>(value: &Value, base: FieldPath) -> Result<T, Malformed> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = error.path().iter().fold(base, |path, segment| match segment {
            Segment::Seq { index } => path.key(index),
            Segment::Map { key } => path.key(key),
            Segment::Enum { .. } | Segment::Unknown => path,
        });
        Malformed { field, problem: format!("is not valid: {}", error.inner()) }
    })
}

/// Returns the spec without the fields, and the items of lists, whose names `T` does not know.
pub fn without_unknown<T: DeserializeOwned>(spec: &Value) -> Value {
    let mut spec = spec.clone();
    while let Err(Malformed { field, problem }) = decode::<T>(&spec, FieldPath::default()) {
        let is_unknown = ["unknown field", "unknown variant"].iter().any(|it| problem.contains(it));
        let removal = serde_json::json!([{"op": "remove", "path": field.pointer()}]);
        let removal = serde_json::from_value::<json_patch::Patch>(removal);
        if !is_unknown || !removal.is_ok_and(|it| json_patch::patch(&mut spec, &it).is_ok()) {
            break;
        }
    }
    spec
}

/// Decodes one field of a spec that cannot be decoded as a whole. Returns the default if that field
/// is missing or is not valid either.
pub fn decode_field_or_default<T: DeserializeOwned + Default>(source: &Value, key: &str) -> T {
    source.get(key).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
}

/// Returns the path of a field of `spec`.
pub fn in_spec(names: &str) -> FieldPath {
    FieldPath::of("spec").at(names)
}

#[derive(Default)]
pub struct ValidationErrors(pub Vec<Malformed>);

impl ValidationErrors {
    pub fn add(&mut self, field: FieldPath, problem: impl Into<String>) {
        self.0.push(Malformed { field, problem: problem.into() });
    }

    /// Parses an optional field. If that fails, adds an error that says what was `expected`.
    pub fn parse<T>(
        &mut self,
        field: FieldPath,
        text: &Option<String>,
        parse: impl Fn(&str) -> Option<T>,
        expected: &str,
    ) -> Option<T> {
        let text = text.as_deref()?;
        let value = parse(text);
        if value.is_none() {
            self.add(field, format!("{} is not {expected}", quoted(text)));
        }
        value
    }

    pub fn parse_hours(&mut self, field: FieldPath, hours: Option<f64>) -> Option<GpuTime> {
        let text = hours.map(|hours| format!("{hours:.3}"));
        self.parse(field, &text, GpuTime::parse_hours, "a number of hours, 0 or more")
    }

    pub fn parse_money(&mut self, field: FieldPath, text: &Option<String>) -> Option<Money> {
        let expected = "an amount of 0 or more with up to six decimals, such as \"2.50\"";
        self.parse(field, text, Money::parse, expected)
    }

    pub fn check_label_key(&mut self, field: FieldPath, key: &str) {
        if !labels::is_key(key) {
            self.add(field, format!("{} is not a label key", quoted(key)));
        }
    }

    /// Checks the fields `team` and `labels` of `parent`.
    pub fn check_team_and_labels(
        &mut self,
        parent: FieldPath,
        team: Option<&String>,
        labels: &Labels,
    ) {
        let values = labels.iter().map(|(key, value)| (parent.at("labels").key(key), value));
        for (field, value) in team.map(|team| (parent.at("team"), team)).into_iter().chain(values) {
            if !labels::is_name(value) {
                self.add(field, format!("{} cannot be the value of a label", quoted(value)));
            }
        }
        for key in labels.keys() {
            self.check_label_key(parent.at("labels").key(key), key);
        }
    }

    pub fn check_object_name(&mut self, field: FieldPath, name: &str) {
        if !labels::is_dns_name(name) {
            self.add(field, format!("{} cannot be the name of an object", quoted(name)));
        }
    }
}
