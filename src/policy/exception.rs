//! A GPUPolicyException waives some findings, for some workloads, until a set time.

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
    /// The namespaces whose workloads the exception applies to.
    #[schemars(length(min = 1))]
    pub namespaces: Vec<String>,
    /// Limits the exception to workloads with these labels, on the object or on every pod template.
    pub selector: Option<Selector>,
    /// The finding codes to waive. The codes for caps, budgets, cost, malformed policies and
    /// undecidable workloads cannot be waived.
    #[schemars(schema_with = "waivable_codes_schema")]
    pub codes: Vec<Code>,
    /// Waive only these registries, flavors, models, label keys, queues, priority classes or house rules.
    pub values: Option<Vec<String>>,
    /// Why the exception was granted.
    #[schemars(length(min = 1))]
    #[expect(dead_code, reason = "the field is only for people who read the exception")]
    pub reason: String,
    /// When the exception ends, such as 2027-01-04T08:00:00Z. Work that it allowed keeps running.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub expires: Time,
}

const WAIVABLE: [Code; 18] = [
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
    Code::DisallowedPriorityClass,
    Code::FailedValidation,
];

fn waivable_codes_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "minItems": 1, "items": {"type": "string", "enum": WAIVABLE}})
}

#[derive(Debug)]
pub struct Exception {
    pub name: String,
    pub source: Value,
    pub spec: ExceptionSpec,
    /// The validation errors. An exception with errors waives nothing.
    pub errors: Vec<Malformed>,
}

impl Exception {
    pub fn compile(name: &str, source: &Value) -> Self {
        let mut errors = ValidationErrors::default();
        let spec = match decode(source, FieldPath::of("spec")) {
            Ok(spec) => spec,
            Err(error) => {
                errors.0.push(error);
                ExceptionSpec::default()
            }
        };
        for (index, namespace) in spec.namespaces.iter().enumerate() {
            errors.check_object_name(in_spec("namespaces").key(index), namespace);
        }
        for (index, code) in
            spec.codes.iter().enumerate().filter(|(_, code)| !WAIVABLE.contains(code))
        {
            errors.add(in_spec("codes").key(index), format!("is {code}, which cannot be waived"));
        }
        let only_images = !spec.codes.is_empty() && spec.codes.iter().copied().all(is_about_images);
        if only_images {
            for (index, value) in spec.values.iter().flatten().enumerate() {
                if let Err(cause) = Registry::parse(value) {
                    errors.add(
                        in_spec("values").key(index),
                        format!("{} is not a registry: {cause}", quoted(value)),
                    );
                }
            }
        }
        Self { name: name.to_owned(), source: source.clone(), spec, errors: errors.0 }
    }

    /// Returns whether the exception applies to a workload that was submitted at this time.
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

    /// Returns whether the exception waives `code` for `about`, which is an image, a flavor, a
    /// model, a queue, a house rule, a label `key` or `key=value`. Only an exception without `values` waives
    /// None.
    pub fn waives(&self, code: Code, about: Option<&str>) -> bool {
        let is_match = |value: &String| match about {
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
        self.spec.codes.contains(&code) && (values.is_empty() || values.iter().any(is_match))
    }
}

fn is_about_images(code: Code) -> bool {
    matches!(code, Code::DisallowedImageRegistry | Code::MissingImageDigest)
}
