//! The types that the checker gives to expressions.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Known only when the expression runs.
    Dyn,
    /// The item of an empty list, map or optional, which takes the type of whatever it meets.
    Unset,
    /// A placeholder in a function's signature, such as the `A` of `list(A)`.
    Parameter(char),
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Duration,
    Timestamp,
    Quantity,
    /// The result of `type(x)`.
    Meta,
    List(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Optional(Box<Type>),
    Object(Arc<ObjectType>),
}

/// A value with a fixed set of fields. When an expression runs, it is a map.
#[derive(Debug, PartialEq)]
pub struct ObjectType {
    pub name: &'static str,
    pub fields: Vec<(&'static str, Type)>,
    /// The fields that are empty or null where they have no value. `has()` would mislead for them.
    pub never_absent: &'static [&'static str],
}

/// The types without parameters, by the names that messages and signatures use.
pub const NAMED: [(&str, Type); 12] = [
    ("dyn", Type::Dyn),
    ("null_type", Type::Null),
    ("bool", Type::Bool),
    ("int", Type::Int),
    ("uint", Type::Uint),
    ("double", Type::Double),
    ("string", Type::String),
    ("bytes", Type::Bytes),
    ("duration", Type::Duration),
    ("timestamp", Type::Timestamp),
    ("quantity", Type::Quantity),
    ("type", Type::Meta),
];

impl Type {
    pub fn list(item: Self) -> Self {
        Self::List(item.into())
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(key.into(), value.into())
    }

    pub fn optional(inner: Self) -> Self {
        Self::Optional(inner.into())
    }

    pub fn object(
        name: &'static str,
        fields: impl IntoIterator<Item = (&'static str, Self)>,
    ) -> Self {
        Self::object_with(name, fields, &[])
    }

    pub fn object_with(
        name: &'static str,
        fields: impl IntoIterator<Item = (&'static str, Self)>,
        never_absent: &'static [&'static str],
    ) -> Self {
        Self::Object(Arc::new(ObjectType {
            name,
            fields: fields.into_iter().collect(),
            never_absent,
        }))
    }

    /// Returns how many names it takes to write the type.
    pub fn size(&self) -> usize {
        1 + self.parameters().into_iter().map(Self::size).sum::<usize>()
    }

    /// Returns the types in its parentheses, such as the key and the value of a map.
    pub fn parameters(&self) -> Vec<&Self> {
        match self {
            Self::List(inner) | Self::Optional(inner) => vec![inner],
            Self::Map(key, value) => vec![key, value],
            _ => Vec::new(),
        }
    }

    /// Returns whether a value of this type could be anything when the expression runs.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Dyn | Self::Unset)
    }

    pub fn has_dyn(&self) -> bool {
        *self == Self::Dyn || self.parameters().into_iter().any(Self::has_dyn)
    }

    /// Returns whether copying or comparing a value of this type always takes the same time.
    pub fn has_fixed_size(&self) -> bool {
        !self.is_open()
            && self.parameters().is_empty()
            && !matches!(self, Self::String | Self::Bytes | Self::Object(_))
    }

    /// Returns the type that holds values of both types, or None if they do not go together.
    pub fn common(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Unset, it) | (it, Self::Unset) => Some(it.clone()),
            (Self::Dyn, _) | (_, Self::Dyn) => Some(Self::Dyn),
            (Self::Null, it) | (it, Self::Null) if it.may_be_null() => Some(it.clone()),
            (Self::List(one), Self::List(other)) => one.common(other).map(Self::list),
            (Self::Optional(one), Self::Optional(other)) => one.common(other).map(Self::optional),
            (Self::Map(key, value), Self::Map(other_key, other_value)) => {
                Some(Self::map(key.common(other_key)?, value.common(other_value)?))
            }
            _ => (self == other).then(|| self.clone()),
        }
    }

    /// These are the types that Kubernetes' CEL lets an expression compare with `null`.
    fn may_be_null(&self) -> bool {
        matches!(
            self,
            Self::Duration | Self::Timestamp | Self::Quantity | Self::Optional(_) | Self::Object(_)
        )
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(item) => write!(f, "list({item})"),
            Self::Map(key, value) => write!(f, "map({key}, {value})"),
            Self::Optional(inner) => write!(f, "optional({inner})"),
            Self::Object(object) => f.write_str(object.name),
            Self::Parameter(letter) => write!(f, "{letter}"),
            _ => f.write_str(NAMED.iter().find(|(_, it)| it == self).map_or("dyn", |it| it.0)),
        }
    }
}
