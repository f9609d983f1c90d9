//! GPUPolicyException: some findings waived, for some workloads, until a set time.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use super::finding::Code;
use super::validation::{ValidationErrors, decode, in_spec};
use crate::model::field::Malformed;
use crate::model::image::{Image, Registry};
use crate::model::labels::Selector;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::model::workload::Workload;

pub const KIND: &str = "GPUPolicyException";

/// What is waived, for whom, why, and until when.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExceptionSpec {
    /// The namespaces whose workloads it is for.
    #[schemars(length(min = 1))]
    pub namespaces: Vec<String>,
    /// Only workloads with these labels, on the object or on every pod template.
    pub selector: Option<Selector>,
    /// The findings to waive. Those of a cap, a budget or failing closed cannot be.
    #[schemars(schema_with = "waivable")]
    pub codes: Vec<Code>,
    /// Waive only these registries, flavors, models, label keys or queues.
    pub values: Option<Vec<String>>,
    /// Why it was granted.
    #[schemars(length(min = 1))]
    #[expect(dead_code, reason = "it is for whoever reads the exception")]
    pub reason: String,
    /// When it ends, such as 2027-01-04T08:00:00Z. Work that it let in runs on.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub expires: Time,
}

const WAIVABLE: [Code; 16] = [
    Code::MissingRequiredLabel,
    Code::InvalidLabelValue,
    Code::LabelMismatch,
    Code::MissingTeamLabel,
    Code::DisallowedImageRegistry,
    Code::MissingImageDigest,
    Code::InvalidImage,
    Code::DisallowedFlavor,
    Code::DisallowedGpuModel,
    Code::MissingQueue,
    Code::UnknownQueue,
    Code::QueueNotGated,
    Code::NotQueueable,
    Code::OverWorkloadGpus,
    Code::OverRunTime,
    Code::OverGpuHours,
];

fn waivable(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "minItems": 1, "items": {"type": "string", "enum": WAIVABLE}})
}

#[derive(Debug)]
pub struct Exception {
    pub name: String,
    pub source: Value,
    pub spec: ExceptionSpec,
    /// An exception with mistakes waives nothing.
    pub errors: Vec<Malformed>,
}

impl Exception {
    pub fn compile(name: &str, source: &Value) -> Self {
        let mut found = ValidationErrors::default();
        let spec: ExceptionSpec = decode(source, FieldPath::of("spec"))
            .map_err(|bad| found.0.push(bad))
            .unwrap_or_default();
        for (index, namespace) in spec.namespaces.iter().enumerate() {
            found.name(in_spec("namespaces").key(index), namespace);
        }
        for (index, code) in
            spec.codes.iter().enumerate().filter(|(_, code)| !WAIVABLE.contains(code))
        {
            found.add(in_spec("codes").key(index), format!("is {code}, which cannot be waived"));
        }
        let only_images = !spec.codes.is_empty() && spec.codes.iter().copied().all(is_about_images);
        for (index, value) in spec.values.iter().flatten().enumerate().filter(|_| only_images) {
            if let Err(cause) = Registry::parse(value) {
                found.add(
                    in_spec("values").key(index),
                    format!("{} is not a registry: {cause}", quoted(value)),
                );
            }
        }
        Self { name: name.to_owned(), source: source.clone(), spec, errors: found.0 }
    }

    /// Whether it is for this workload, as one that was submitted at this time.
    pub fn covers(&self, workload: &Workload, submitted: Time) -> bool {
        self.errors.is_empty()
            && submitted < self.spec.expires
            && self.spec.namespaces.contains(&workload.namespace)
            && self
                .spec
                .selector
                .as_ref()
                .is_none_or(|selector| selector.matches(|key| workload.label(key)))
    }

    /// Whether it waives a finding about this image, flavor, model, queue, `key` or `key=value`, or
    /// about nothing in particular.
    pub fn waives(&self, code: Code, about: Option<&str>) -> bool {
        let names = |value: &String| match about {
            Some(image) if is_about_images(code) => Registry::parse(value)
                .ok()
                .zip(Image::parse(image).ok())
                .is_some_and(|(entry, image)| entry.holds(&image)),
            Some(model) if code == Code::DisallowedGpuModel => model.eq_ignore_ascii_case(value),
            Some(about) => {
                about == value || about.split_once('=').is_some_and(|(key, _)| key == value)
            }
            None => false,
        };
        let values = self.spec.values.as_deref().unwrap_or_default();
        self.spec.codes.contains(&code) && (values.is_empty() || values.iter().any(names))
    }
}

fn is_about_images(code: Code) -> bool {
    matches!(code, Code::DisallowedImageRegistry | Code::MissingImageDigest)
}
