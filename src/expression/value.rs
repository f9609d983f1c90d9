//! Builds the values that an expression reads. They borrow their text.

use cel::common::types::{CelBool, CelDouble, CelDuration, CelInt, CelList, CelNull, CelString};
use cel::common::value::Val;

use super::map::Map;
use crate::model::duration::Seconds;

pub type Value<'v> = Box<dyn Val + 'v>;

pub fn null<'v>() -> Value<'v> {
    Box::new(CelNull)
}

pub fn flag<'v>(flag: bool) -> Value<'v> {
    Box::new(CelBool::from(flag))
}

pub fn int<'v>(number: i64) -> Value<'v> {
    Box::new(CelInt::from(number))
}

pub fn double<'v>(number: f64) -> Value<'v> {
    Box::new(CelDouble::from(number))
}

pub fn text<'v>(text: impl Into<CelString<'v>>) -> Value<'v> {
    Box::new(text.into())
}

pub fn duration<'v>(seconds: Seconds) -> Value<'v> {
    let length = i64::try_from(seconds.0).ok().and_then(chrono::TimeDelta::try_seconds);
    Box::new(CelDuration::from(length.unwrap_or(chrono::TimeDelta::MAX)))
}

pub fn list<'v>(items: impl IntoIterator<Item = Value<'v>>) -> Value<'v> {
    Box::new(CelList::from(items.into_iter().collect::<Vec<_>>()))
}

/// Returns a map or an object.
pub fn map<'v>(entries: impl IntoIterator<Item = (&'v str, Value<'v>)>) -> Value<'v> {
    Box::new(Map::of(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()))
}

pub fn texts<'v>(entries: impl IntoIterator<Item = (&'v String, &'v String)>) -> Value<'v> {
    map(entries.into_iter().map(|(key, value)| (key.as_str(), text(value.as_str()))))
}
