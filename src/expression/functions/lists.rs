//! Kubernetes' functions on lists.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelInt, CelList, CelOptional};
use cel::common::value::{CowVal, Val};

use super::{Arguments, Outcome, call_in_crate, wrong_types};
use crate::expression::cost::{self, STEPS_PER_ITEM};
use crate::expression::value::{self, Value};

fn items<'a, 'v>(
    name: &str,
    arguments: &'a [CowVal<'_, 'v>],
) -> Result<&'a [Value<'v>], ExecutionError> {
    let list = arguments.first().and_then(|list| list.downcast_ref::<CelList>());
    list.map(CelList::inner).ok_or_else(|| wrong_types(name, arguments))
}

fn compare(name: &str, one: &dyn Val, other: &dyn Val) -> Result<Ordering, ExecutionError> {
    let order = one.as_comparer().and_then(|one| one.compare(other).ok());
    order.ok_or_else(|| ExecutionError::function_error(name, "the items have no order"))
}

pub fn is_sorted<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let mut is_sorted = true;
    for [one, next] in items("isSorted", &arguments)?.array_windows() {
        is_sorted &= compare("isSorted", &**one, &**next)?.is_le();
    }
    Ok(value::flag(is_sorted).into())
}

pub fn min<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    extreme("min", Ordering::Less, &arguments)
}

pub fn max<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    extreme("max", Ordering::Greater, &arguments)
}

fn extreme<'b, 'v>(name: &str, wanted: Ordering, arguments: &[CowVal<'b, 'v>]) -> Outcome<'b, 'v> {
    let items = items(name, arguments)?;
    let mut found =
        items.first().ok_or_else(|| ExecutionError::function_error(name, "the list is empty"))?;
    for item in items {
        if compare(name, &**item, &**found)? == wanted {
            found = item;
        }
    }
    Ok(found.clone().into())
}

/// A second argument is the sum of no items, in the type that the checker has found for the list.
pub fn sum<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let Some((first, rest)) = items("sum", &arguments)?.split_first() else {
        return Ok(arguments.get(1).cloned().unwrap_or_else(|| value::int(0).into()));
    };
    let mut total = first.clone();
    for item in rest {
        // Strings and lists can be added too, but not subtracted.
        let adder = total.as_subtractor().and(total.as_adder());
        let adder = adder.ok_or_else(|| ExecutionError::function_error("sum", "it needs numbers"));
        total = adder?.add(&**item)?.into_owned();
    }
    Ok(total.into())
}

pub fn index_of<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    find("indexOf", arguments, |mut matches| matches.next())
}

pub fn last_index_of<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    find("lastIndexOf", arguments, Iterator::last)
}

/// `choose` picks one of the indexes at which the list has the item. The crate has these functions for strings.
fn find<'b, 'v>(
    name: &str,
    arguments: Arguments<'b, 'v>,
    choose: fn(std::vec::IntoIter<i64>) -> Option<i64>,
) -> Outcome<'b, 'v> {
    let (Ok(items), [_, wanted]) = (items(name, &arguments), arguments.as_slice()) else {
        return call_in_crate(name, true, arguments);
    };
    let matches =
        (0..).zip(items).filter(|(_, item)| item.equals(&**wanted)).map(|(index, _)| index);
    Ok(value::int(choose(matches.collect::<Vec<_>>().into_iter()).unwrap_or(-1)).into())
}

pub fn first<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    Ok(optional(items("first", &arguments)?.first()))
}

pub fn last<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    Ok(optional(items("last", &arguments)?.last()))
}

fn optional<'b, 'v>(item: Option<&Value<'v>>) -> CowVal<'b, 'v> {
    CowVal::owned(item.cloned().map_or_else(CelOptional::none, CelOptional::of))
}

pub fn range<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let end = arguments.first().and_then(|end| end.downcast_ref::<CelInt>());
    let end = **end.ok_or_else(|| wrong_types("lists.range", &arguments))?;
    let length = u64::try_from(end)
        .map_err(|_| ExecutionError::function_error("lists.range", "the size is negative"))?;
    cost::charge(length.saturating_mul(STEPS_PER_ITEM))?;
    Ok(value::list((0..end).map(value::int)).into())
}
