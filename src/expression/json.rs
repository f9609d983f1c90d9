//! Reads a Kubernetes object's JSON into the values of an expression, as the API server would show it.
//!
//! A member that is null is left out, because the API server drops most of those. A quantity becomes a
//! string, because a file may say `cpu: 4` where the API server sends `"4"`.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::map::Map;
use super::value::{self, Value};

/// Returns None for text that is nested too deeply, or has a number that is out of range.
pub fn parse(text: &str) -> Option<Value<'_>> {
    Place::Other.deserialize(&mut serde_json::Deserializer::from_str(text)).ok()?
}

pub fn of(json: &serde_json::Value) -> Option<Value<'_>> {
    Place::Other.deserialize(json).ok()?
}

/// Where a value is in the object, which decides whether it is a quantity.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Resources,
    Quantities,
    Quantity,
    Other,
}

impl Place {
    fn member(self, key: &str) -> Self {
        match (self, key) {
            (Self::Quantities, _) | (_, "sizeLimit" | "divisor") => Self::Quantity,
            (Self::Resources, "limits" | "requests") | (_, "overhead") => Self::Quantities,
            (_, "resources" | "resourcesPerNode") => Self::Resources,
            _ => Self::Other,
        }
    }

    fn number<'v>(self, number: serde_json::Number) -> Value<'v> {
        match number.as_i64() {
            _ if self == Self::Quantity => value::text(number.to_string()),
            Some(whole) => value::int(whole),
            None => value::double(number.as_f64().unwrap_or_default()),
        }
    }
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> DeserializeSeed<'de> for Place {
    type Value = Option<Value<'de>>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place {
    /// None stands for null.
    type Value = Option<Value<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Some(value::flag(flag)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Some(self.number(number.into())))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Some(self.number(number.into())))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(serde_json::Number::from_f64(number).map(|number| self.number(number)))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Some(value::text(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(value::text(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(Self::Other)? {
            items.push(item.unwrap_or_else(value::null));
        }
        Ok(Some(value::list(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(Key(key)) = map.next_key()? {
            let Some(member) = map.next_value_seed(self.member(&key))? else { continue };
            members.push(match key {
                Cow::Borrowed(key) => (key.into(), member),
                Cow::Owned(key) => (key.into(), member),
            });
        }
        Ok(Some(Box::new(Map::of(members))))
    }
}
