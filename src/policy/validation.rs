//! Reading a spec so that every mistake in it is found, each with its field.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::model::field::Malformed;
use crate::model::gpus::GpuTime;
use crate::model::labels;
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;

/// Decodes `value`, which sits at `base`; an error names the field.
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

/// One field of a spec that cannot be decoded as a whole.
pub fn salvage<T: DeserializeOwned + Default>(source: &Value, key: &str) -> T {
    source.get(key).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
}

/// The path of a field of `spec`.
pub fn in_spec(names: &str) -> FieldPath {
    FieldPath::of("spec").at(names)
}

#[derive(Default)]
pub struct ValidationErrors(pub Vec<Malformed>);

impl ValidationErrors {
    pub fn add(&mut self, field: FieldPath, problem: impl Into<String>) {
        self.0.push(Malformed { field, problem: problem.into() });
    }

    pub fn parse<T>(
        &mut self,
        field: FieldPath,
        text: &Option<String>,
        parse: impl Fn(&str) -> Option<T>,
        wanted: &str,
    ) -> Option<T> {
        let text = text.as_deref()?;
        let value = parse(text);
        if value.is_none() {
            self.add(field, format!("{} is not {wanted}", quoted(text)));
        }
        value
    }

    pub fn hours(&mut self, field: FieldPath, hours: Option<f64>) -> Option<GpuTime> {
        let text = hours.map(|hours| format!("{hours:.3}"));
        self.parse(field, &text, GpuTime::parse_hours, "a number of hours, 0 or more")
    }

    pub fn amount(&mut self, field: FieldPath, text: &Option<String>) -> Option<Money> {
        let wanted = "an amount of 0 or more with up to six decimals, such as \"2.50\"";
        self.parse(field, text, Money::parse, wanted)
    }

    pub fn label_key(&mut self, field: FieldPath, key: &str) {
        if !labels::is_key(key) {
            self.add(field, format!("{} is not a label key", quoted(key)));
        }
    }

    pub fn name(&mut self, field: FieldPath, name: &str) {
        if !labels::is_dns_name(name) {
            self.add(field, format!("{} cannot be the name of an object", quoted(name)));
        }
    }
}
