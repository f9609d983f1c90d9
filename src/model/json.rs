//! A JSON tree that borrows its strings from the input.
//!
//! A review is parsed once, into this. Unlike `serde_json::Value` it copies no text, builds no
//! maps, and drops what no rule reads and is often most of an object: `managedFields`, and all of a
//! container but its name, image, resources, and what decides when it is stopped.

use std::borrow::Cow;
use std::fmt;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::{Number, Value};

#[derive(Debug, Default, PartialEq)]
pub enum Json<'a> {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl<'a> Json<'a> {
    /// Returns a tree that borrows from an already parsed value.
    pub fn of(value: &'a Value) -> Self {
        // The visitor accepts every JSON value, so this cannot fail.
        Self::deserialize(value).unwrap_or_default()
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => number.clone().into(),
            Self::String(text) => text.as_ref().into(),
            Self::Array(items) => items.iter().map(Self::to_value).collect(),
            Self::Object(members) => {
                members.iter().map(|(k, v)| (k.as_ref(), v.to_value())).collect()
            }
        }
    }

    /// Returns an object's member or an array's item. Null counts as absent, as it does in
    /// Kubernetes.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let found = match self {
            // Search from the end, because Go keeps the last of two equal keys.
            Self::Object(members) => members.iter().rfind(|(k, _)| k == key).map(|(_, v)| v),
            Self::Array(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        };
        found.filter(|value| !matches!(value, Self::Null))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Json<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Place::Other)
    }
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Where a value is in the object, which decides how much of the value is kept.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    ContainerList,
    Container,
    Probe,
    Other,
}

impl Place {
    /// Returns the place of the member `key`, or None if that member is dropped.
    fn member(self, key: &str) -> Option<Self> {
        match (self, key) {
            (Self::Container, "name" | "image" | "resources" | "restartPolicy" | "lifecycle")
            | (Self::Probe, "terminationGracePeriodSeconds") => Some(Self::Other),
            (Self::Container, "livenessProbe" | "startupProbe") => Some(Self::Probe),
            (Self::Container | Self::Probe, _) | (_, "managedFields") => None,
            (_, "containers" | "initContainers") => Some(Self::ContainerList),
            _ => Some(Self::Other),
        }
    }

    fn item(self) -> Self {
        if self == Self::ContainerList { Self::Container } else { Self::Other }
    }
}

impl<'de> DeserializeSeed<'de> for Place {
    type Value = Json<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json<'de>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place {
    type Value = Json<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Number::from_f64(value).map_or(Json::Null, Json::Number))
    }

    fn visit_borrowed_str<E>(self, value: &'de str) -> Result<Self::Value, E> {
        Ok(Json::String(Cow::Borrowed(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Json::String(Cow::Owned(value.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self.item())? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(Key(key)) = map.next_key()? {
            match self.member(&key) {
                Some(place) => members.push((key, map.next_value_seed(place)?)),
                None => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(Json::Object(members))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Json;

    #[test]
    fn only_a_container_loses_its_env() {
        let object = json!({"labels": {"env": "prod", "containers": "2"}, "containers": [{"image": "x", "env": []}]});
        let kept = json!({"labels": object["labels"], "containers": [{"image": "x"}]});
        assert_eq!(Json::of(&object).to_value(), kept);
    }
}
