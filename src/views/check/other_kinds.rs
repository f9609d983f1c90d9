//! Which objects of the kinds that gpugate does not judge could put accelerators to use.

use serde_json::Value;

use crate::api::WORKLOADS;
use crate::manifest::{Document, load};
use crate::model::catalogue::Catalogue;
use crate::model::keys;
use crate::views::policy_test;

/// Returns whether the object holds containers or, being a custom resource, names an accelerator anywhere.
pub(super) fn may_use_accelerators(document: &Document, catalogue: &Catalogue) -> bool {
    let (group, object) = (document.group(), &document.value);
    if load::fact_kind(document).is_some() || document.kind() == policy_test::KIND {
        return false;
    }
    // Kubernetes' own kinds, Kueue's and gpugate's name accelerators only to limit or describe them.
    let is_known = !group.contains('.')
        || group.ends_with(".k8s.io")
        || [WORKLOADS.group(), keys::GROUP].contains(&group)
        || load::comes_with_jobs(document);
    let has_resource = |text: &str| {
        let mut words = text.split(|c: char| !(c.is_ascii_alphanumeric() || "./-_".contains(c)));
        words.any(|word| catalogue.may_be_accelerator(word))
    };
    // Operators have fields of their own for a count, such as `gpus` or `acceleratorType`.
    let is_count = |key: &str| {
        let key = key.to_ascii_lowercase();
        !key.contains('/') && (key.contains("gpu") || key.contains("accelerator"))
    };
    let names_accelerator = |key: &str, value: &Value| {
        has_resource(key) || is_count(key) || value.as_str().is_some_and(has_resource)
    };
    any_value(object, &|key, value| key == "containers" && value.is_array())
        || (!is_known && any_value(object, &names_accelerator))
}

/// Tests every value at any depth, with its key. An item of a list has an empty key.
fn any_value(value: &Value, test: &impl Fn(&str, &Value) -> bool) -> bool {
    let matches = |key: &str, value: &Value| test(key, value) || any_value(value, test);
    match value {
        Value::Object(members) => members.iter().any(|(key, value)| matches(key, value)),
        Value::Array(items) => items.iter().any(|item| matches("", item)),
        _ => false,
    }
}
