//! An object of any kind as plain JSON, in the form that kube's `Api` needs.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::depth::DepthLimit;
use crate::api::Resource;

/// Nothing that gpugate reads is nearly this deep.
const MAX_DEPTH: DepthLimit = DepthLimit(100);

/// Any JSON decodes as this type, so one odd object never fails a whole list or watch.
///
/// kube's `DynamicObject` would do the same job, but its flattened fields make serde buffer each
/// object before it builds the JSON.
#[derive(Clone, Debug)]
pub struct RawObject {
    /// kube's `Api` needs this. It stays empty, because nothing reads it.
    meta: ObjectMeta,
    pub value: Value,
}

/// The object's key: `name`, or `namespace/name`.
pub fn key_of(object: &Value) -> String {
    [namespace_of(object), name_of(object)].into_iter().flatten().collect::<Vec<_>>().join("/")
}

pub fn name_of(object: &Value) -> Option<&str> {
    metadata_field(object, "name")
}

pub fn namespace_of(object: &Value) -> Option<&str> {
    metadata_field(object, "namespace")
}

/// The object's resourceVersion.
pub fn version_of(object: &Value) -> Option<&str> {
    metadata_field(object, "resourceVersion")
}

fn metadata_field<'a>(object: &'a Value, field: &str) -> Option<&'a str> {
    object.get("metadata")?.get(field)?.as_str()
}

impl From<Value> for RawObject {
    fn from(value: Value) -> Self {
        Self { meta: ObjectMeta::default(), value }
    }
}

impl Serialize for RawObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        MAX_DEPTH.deserialize(deserializer).map(Self::from)
    }
}

impl kube::Resource for RawObject {
    type DynamicType = Resource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Resource) -> Cow<'_, str> {
        resource.kind.into()
    }

    fn group(resource: &Resource) -> Cow<'_, str> {
        resource.group().into()
    }

    fn version(resource: &Resource) -> Cow<'_, str> {
        resource.api_version.rsplit('/').next().unwrap_or_default().into()
    }

    fn plural(resource: &Resource) -> Cow<'_, str> {
        resource.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

#[cfg(test)]
mod tests {
    use kube::api::WatchEvent;

    use super::*;

    #[test]
    fn an_object_that_is_too_deep_for_serde_json_stops_no_watch() {
        let nested = format!("{}{{}}{}", r#"{"f:a":"#.repeat(200), "}".repeat(200));
        let metadata = format!(r#"{{"managedFields":[{nested}],"name":"deep"}}"#);
        let line = format!(r#"{{"type":"ADDED","object":{{"metadata":{metadata}}}}}"#);
        assert!(serde_json::from_str::<Value>(&line).is_err());
        let Ok(WatchEvent::<RawObject>::Added(object)) = serde_json::from_str(&line) else {
            panic!("the event was not decoded")
        };
        assert_eq!(name_of(&object.value), Some("deep"));
    }
}
