//! Derives a [`Type`] from a Kubernetes API type, so that no list of its fields is kept by hand.
//!
//! The API type is deserialised from a source that has every field, and one item in every list and
//! map. That source notes which kind of value each one asks for.

use serde::de::value::{Error, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::types::Type;

/// Returns the type of `T`, which must not contain itself.
pub fn type_of<T: DeserializeOwned>() -> Type {
    let mut found = Type::Dyn;
    T::deserialize(Recorder(&mut found)).map_or(Type::Dyn, |_| found)
}

/// Supplies one value, and records its type.
struct Recorder<'a>(&'a mut Type);

/// Supplies the members of an object, or the single item of a list or a map.
struct Members {
    names: std::slice::Iter<'static, &'static str>,
    types: Vec<Type>,
}

impl Members {
    fn named(names: &'static [&'static str]) -> Self {
        Self { names: names.iter(), types: Vec::new() }
    }

    fn only_type(mut self) -> Type {
        self.types.pop().unwrap_or(Type::Dyn)
    }
}

macro_rules! scalar {
    ($method:ident, $visit:ident, $sample:expr, $found:ident) => {
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            *self.0 = Type::$found;
            visitor.$visit($sample)
        }
    };
}

impl<'de> Deserializer<'de> for Recorder<'_> {
    type Error = Error;

    // A port may be a number or a string.
    scalar!(deserialize_any, visit_i32, 0, Dyn);
    scalar!(deserialize_bool, visit_bool, false, Bool);
    scalar!(deserialize_i32, visit_i32, 0, Int);
    scalar!(deserialize_i64, visit_i64, 0, Int);
    // A time is a string too, so the sample has to be a valid one.
    scalar!(deserialize_str, visit_str, "2000-01-01T00:00:00Z", String);
    scalar!(deserialize_string, visit_str, "2000-01-01T00:00:00Z", String);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let value = visitor.visit_newtype_struct(Recorder(self.0))?;
        // A quantity is read from a number too, but Kubernetes writes it as a string.
        if name == "Quantity" {
            *self.0 = Type::String;
        }
        Ok(value)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut members = Members::named(&[""]);
        let value = visitor.visit_seq(&mut members)?;
        *self.0 = Type::list(members.only_type());
        Ok(value)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut members = Members::named(&[""]);
        let value = visitor.visit_map(&mut members)?;
        *self.0 = Type::map(Type::String, members.only_type());
        Ok(value)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mut members = Members::named(fields);
        let value = visitor.visit_map(&mut members)?;
        *self.0 = Type::object(name, fields.iter().copied().zip(members.types));
        Ok(value)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct enum
        identifier ignored_any
    }
}

impl<'de> de::MapAccess<'de> for Members {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        key: K,
    ) -> Result<Option<K::Value>, Error> {
        self.names.next().map(|name| key.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, value: V) -> Result<V::Value, Error> {
        value.deserialize(Recorder(self.types.push_mut(Type::Dyn)))
    }
}

impl<'de> de::SeqAccess<'de> for Members {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        item: T,
    ) -> Result<Option<T::Value>, Error> {
        self.names.next().map(|_| de::MapAccess::next_value_seed(self, item)).transpose()
    }
}
