//! The only kind of map that an expression sees.
//!
//! The crate's own map iterates in a random order, which could change a message or a count of steps in
//! a replay. It is also copied whole each time that a loop binds it. This one is sorted and shared.

use std::sync::Arc;

use cel::ExecutionError;
use cel::common::traits::{self, Container, Indexer, Iterable, Sizer, Zeroer};
use cel::common::types::{
    self, CelBool, CelDouble, CelInt, CelMapKey, CelString, CelUInt, Kind, Type,
};
use cel::common::value::{CowVal, Val};

use super::value::Value;

type Entry<'v> = (CelMapKey<'v>, Value<'v>);

#[derive(Clone, Debug)]
pub struct Map<'v>(Arc<[Entry<'v>]>);

/// A key as it is sorted and looked up. In CEL, `1`, `1u` and `1.0` find the same entry.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey<'a> {
    Flag(bool),
    Number(i128),
    Text(&'a str),
}

impl<'a> SortKey<'a> {
    fn of_key(key: &'a CelMapKey<'_>) -> Self {
        match key {
            CelMapKey::String(text) => Self::Text(text),
            CelMapKey::Int(number) => Self::Number((**number).into()),
            CelMapKey::UInt(number) => Self::Number((**number).into()),
            CelMapKey::Bool(flag) => Self::Flag(**flag),
        }
    }

    /// Returns None for a value that no key equals.
    fn of(key: &'a dyn Val) -> Option<Self> {
        if let Some(text) = key.downcast_ref::<CelString>() {
            Some(Self::Text(text))
        } else if let Some(number) = key.downcast_ref::<CelInt>() {
            Some(Self::Number((**number).into()))
        } else if let Some(number) = key.downcast_ref::<CelUInt>() {
            Some(Self::Number((**number).into()))
        } else if let Some(number) = key.downcast_ref::<CelDouble>() {
            (number.fract() == 0.0).then(|| Self::Number(**number as i128))
        } else {
            key.downcast_ref::<CelBool>().map(|flag| Self::Flag(**flag))
        }
    }
}

impl<'v> Map<'v> {
    /// Of two equal keys the later one is kept, as in Go.
    pub fn of(mut entries: Vec<Entry<'v>>) -> Self {
        entries.sort_by(|(one, _), (other, _)| SortKey::of_key(one).cmp(&SortKey::of_key(other)));
        entries.dedup_by(|later, kept| {
            let is_equal = SortKey::of_key(&later.0) == SortKey::of_key(&kept.0);
            if is_equal {
                std::mem::swap(later, kept);
            }
            is_equal
        });
        Self(entries.into())
    }

    fn find(&self, key: &dyn Val) -> Option<&(dyn Val + 'v)> {
        let wanted = SortKey::of(key)?;
        let index = self.0.binary_search_by(|(key, _)| SortKey::of_key(key).cmp(&wanted));
        self.0.get(index.ok()?).map(|(_, value)| &**value)
    }
}

impl Val for Map<'_> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &types::MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_indexer<'b, 'w>(&'b self) -> Option<&'b (dyn Indexer + 'w)>
    where
        Self: 'w,
    {
        Some(self)
    }

    fn as_iterable<'b, 'w>(&'b self) -> Option<&'b (dyn Iterable + 'w)>
    where
        Self: 'w,
    {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn as_zeroer(&self) -> Option<&dyn Zeroer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        let has = |(key, value): &Entry<'_>| {
            let found = other.as_indexer().and_then(|other| other.get(key.inner()).ok());
            found.is_some_and(|found| value.equals(&*found))
        };
        other.get_type().kind() == Kind::Map
            && other.as_sizer().map(Sizer::size) == Some(self.size())
            && self.0.iter().all(has)
    }

    fn clone_as_boxed<'w>(&self) -> Value<'w>
    where
        Self: 'w,
    {
        Box::new(self.clone())
    }
}

impl Container for Map<'_> {
    fn contains(&self, key: &dyn Val) -> Result<bool, ExecutionError> {
        Ok(self.find(key).is_some())
    }
}

impl Indexer for Map<'_> {
    fn get<'b, 'w>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'w>, ExecutionError>
    where
        Self: 'w,
    {
        if let Some(value) = self.find(key) {
            return Ok(CowVal::Borrowed(value));
        }
        match SortKey::of(key) {
            Some(SortKey::Text(text)) => Err(ExecutionError::no_such_key(text)),
            Some(SortKey::Number(it)) => Err(ExecutionError::no_such_key(&it.to_string())),
            Some(SortKey::Flag(it)) => Err(ExecutionError::no_such_key(&it.to_string())),
            None => Err(ExecutionError::UnexpectedType {
                got: key.get_type().name().to_owned(),
                want: "map key".to_owned(),
            }),
        }
    }

    fn steal<'w>(self: Box<Self>, key: &dyn Val) -> Result<Value<'w>, ExecutionError>
    where
        Self: 'w,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

struct Keys<'b, 'v>(std::slice::Iter<'b, Entry<'v>>);

impl<'b, 'v: 'w, 'w> traits::Iterator<'b, 'w> for Keys<'b, 'v> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'w)> {
        let (key, _) = self.0.next()?;
        Some(key.inner())
    }
}

impl Iterable for Map<'_> {
    fn iter<'b, 'w>(&'b self) -> Box<dyn traits::Iterator<'b, 'w> + 'b>
    where
        Self: 'w,
    {
        Box::new(Keys(self.0.iter()))
    }
}

impl Sizer for Map<'_> {
    fn size(&self) -> CelInt {
        i64::try_from(self.0.len()).unwrap_or(i64::MAX).into()
    }
}

impl Zeroer for Map<'_> {
    fn is_zero_value(&self) -> bool {
        self.0.is_empty()
    }
}
