//! The parts that the typed views of all kinds share, and how a view is decoded.
//!
//! A typed view names only the fields that gpugate reads. It ignores unknown fields and gives absent
//! ones their defaults, so that an object from another version of its controller still decodes.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::model::field::{Field, Malformed};
use crate::model::json::Json;
use crate::model::labels::Labels;
use crate::model::path::FieldPath;
use crate::model::quantity;
use crate::model::time::Time;

/// Why an object does not fit its typed view, with the path of the field at fault.
pub type DecodeError = serde_path_to_error::Error<serde_json::Error>;

/// Decodes an object into a typed view. A null field counts as absent, as it does in Kubernetes.
pub fn decode<T: DeserializeOwned>(mut object: Value) -> Result<T, DecodeError> {
    remove_nulls(&mut object);
    serde_path_to_error::deserialize(object)
}

/// Returns the error in the words that are used for a workload's fields, where those have any for it.
pub fn explain(error: &DecodeError, object: &Value) -> Malformed {
    let mut field = FieldPath::default();
    for segment in error.path() {
        match segment {
            Segment::Seq { index } => field.push(&index.to_string()),
            Segment::Map { key } => field.push(key),
            Segment::Enum { .. } | Segment::Unknown => {}
        }
    }
    let cause = error.inner().to_string();
    let value = Json::of(object.pointer(field.pointer()).unwrap_or(&Value::Null));
    let wanted = match cause.rsplit_once(", expected ").map(|(_, wanted)| wanted) {
        Some("a string") => "a string",
        Some("a sequence") => "a list",
        Some(wanted) if wanted == "a map" || wanted.starts_with("struct ") => "a map",
        _ => return Malformed { field, problem: format!("cannot be read: {cause}") },
    };
    Field::located(&value, &field).expected(wanted)
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            remove_nulls(member);
            !member.is_null()
        }),
        Value::Array(items) => {
            for item in items {
                remove_nulls(item);
            }
        }
        _ => {}
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: u64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner_references: Vec<OwnerReference>,
}

impl Metadata {
    /// `namespace/name`, or `name` for a cluster-scoped object.
    pub fn key(&self) -> String {
        if self.namespace.is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.namespace, self.name)
        }
    }

    pub fn label_or_annotation(&self, key: &str) -> Option<&str> {
        self.labels.get(key).or(self.annotations.get(key)).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

/// An object of any kind, of which only the metadata is read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct MetadataOnly {
    pub metadata: Metadata,
}

/// One entry of an object's `status.conditions`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
    pub observed_generation: Option<u64>,
}

impl StatusCondition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// A condition whose status is `Unknown` is neither true nor false.
    pub fn is_false(&self) -> bool {
        self.status == "False"
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Conditions(pub Vec<StatusCondition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&StatusCondition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_true(&self, kind: &str) -> bool {
        self.get(kind).is_some_and(StatusCondition::is_true)
    }

    pub fn message_if_false(&self, kind: &str) -> Option<&str> {
        let condition = self.get(kind)?;
        condition.is_false().then_some(&condition.message)
    }
}

/// A resource quantity as it was written. A custom resource may hold it as a string or a number.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Quantity(pub String);

impl From<Value> for Quantity {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => Self(text),
            number => Self(number.to_string()),
        }
    }
}

impl Quantity {
    /// The amount in thousandths, or zero if the text is not a quantity.
    pub fn milli(&self) -> u64 {
        quantity::milli(&self.0).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{decode, explain};
    use crate::api::kueue::{ClusterQueue, ResourceFlavor, Workload};

    #[test]
    fn null_absent_and_unknown_fields_are_tolerated() {
        let workload: Workload = decode(json!({
            "metadata": {"name": "train", "labels": null, "creationTimestamp": null},
            "spec": {"podSets": [{"name": "main", "addedLater": true}]},
            "status": null,
        }))
        .unwrap();
        assert_eq!(workload.metadata.name, "train");
        assert!(workload.is_active());
        assert_eq!(workload.spec.pod_sets[0].count(), 1);
    }

    #[test]
    fn a_quantity_is_a_string_or_a_number() {
        let resources = json!([{"nominalQuota": 8}, {"nominalQuota": "500m"}]);
        let spec = json!({"resourceGroups": [{"flavors": [{"resources": resources}]}]});
        let queue: ClusterQueue = decode(json!({"spec": spec})).unwrap();
        let quotas = &queue.flavors().next().unwrap().resources;
        assert_eq!([0, 1].map(|index| quotas[index].nominal_quota.milli()), [8000, 500]);
    }

    #[test]
    fn a_field_of_the_wrong_type_is_named() {
        let error = decode::<Workload>(json!({"spec": {"podSets": [{"count": "two"}]}}));
        assert_eq!(error.unwrap_err().path().to_string(), "spec.podSets[0].count");

        let problems = [json!({"a.io/gpu": true}), json!(["a"])].map(|labels| {
            let flavor = json!({"spec": {"nodeLabels": labels}});
            explain(&decode::<ResourceFlavor>(flavor.clone()).unwrap_err(), &flavor).to_string()
        });
        assert_eq!(
            problems,
            [
                r#"spec.nodeLabels["a.io/gpu"] must be a string, not the boolean true; put it in quotes"#,
                "spec.nodeLabels must be a map, not a list",
            ]
        );
    }
}
