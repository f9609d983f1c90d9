//! The `cel` crate's environments: one to parse in, and one in which every function is charged for its work.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use cel::common::functions::Function;
use cel::common::types::{CelDouble, CelInt, CelMap, DYN_TYPE, Kind};
use cel::common::value::CowVal;
use cel::{DeclarationError, Env, ExecutionError, extensions};

use super::cost::{self, Cost, Depth};
use super::functions::{Arguments, OVERLOADS, Outcome, call_in_crate, overloads_of};
use super::map::Map;

// An expression cannot spell these names. Only `instrument` writes calls of them.

/// Returns its argument, and charges for a copy of it.
pub const CHARGE_COPY: &str = "@chargeCopy";
/// Returns its argument, and charges for going through all of it.
pub const CHARGE_WHOLE: &str = "@chargeWhole";
/// Returns the right side of `in`, and charges for searching it.
pub const CHARGE_SEARCH: &str = "@chargeSearch";
/// Returns a map's key or a list's index, and charges for the lookup.
pub const CHARGE_KEY: &str = "@chargeKey";
/// Returns the list or map of a loop, and charges its second argument for each round.
pub const CHARGE_LOOP: &str = "@chargeLoop";
/// Turns one of the crate's maps into a [`Map`].
pub const SORT_MAP: &str = "@sortMap";

/// Returns the name of the function that charges for a call, and then makes it.
pub fn instrumented_name(name: &str, is_method: bool) -> String {
    format!("@{}:{name}", if is_method { "method" } else { "function" })
}

/// The crate's macros and functions.
pub static LIBRARY: LazyLock<Env> = LazyLock::new(|| library().unwrap_or_default());

/// If a declaration were refused, every evaluation would fail, and so would the tests.
pub static INSTRUMENTED: LazyLock<Arc<Env>> =
    LazyLock::new(|| instrumented().unwrap_or_default().into());

fn library() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::bindings)?;
    env.add_extension(extensions::lists)?;
    env.add_extension(extensions::sets)?;
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::two_var_comprehensions)?;
    Ok(env)
}

fn instrumented() -> Result<Env, DeclarationError> {
    let mut env = library()?;
    let untyped = |count: usize| (0..count).map(|_| DYN_TYPE).collect::<Vec<_>>();
    let helpers: [(&str, usize, Function); 6] = [
        (CHARGE_COPY, 1, |arguments| charged(arguments, Depth::Copy)),
        (CHARGE_WHOLE, 1, |arguments| charged(arguments, Depth::Whole)),
        (CHARGE_SEARCH, 1, charge_search),
        (CHARGE_KEY, 1, charge_key),
        (CHARGE_LOOP, 2, charge_loop),
        (SORT_MAP, 1, sort_map),
    ];
    for (name, count, helper) in helpers {
        env.add_overload(name, name, untyped(count), helper)?;
    }

    let functions = OVERLOADS.iter().filter(|it| it.cost.is_some()).map(|it| &it.signature);
    let mut forms: BTreeSet<_> =
        functions.map(|it| (it.name, it.is_method, it.parameters.len())).collect();
    // `instrument` gives `sum` its zero as a second argument.
    forms.insert(("sum", true, 2));
    for (name, is_method, count) in forms {
        let cost = overloads_of(name, is_method).find_map(|it| it.cost).unwrap_or(Cost::Linear);
        let own = overloads_of(name, is_method).find_map(|it| it.own);
        let instrumented = instrumented_name(name, is_method);
        env.add_overload_with(
            &instrumented,
            &format!("{instrumented}/{count}"),
            untyped(count),
            move |it| {
                cost.charge(&it)?;
                match own {
                    Some(own) => own(it),
                    None => call_in_crate(name, is_method, it),
                }
            },
        )?;
    }
    Ok(env)
}

fn first<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    arguments.into_iter().next().ok_or_else(|| ExecutionError::invalid_argument_count(1, 0))
}

fn charged<'b, 'v>(arguments: Arguments<'b, 'v>, depth: Depth) -> Outcome<'b, 'v> {
    let value = first(arguments)?;
    cost::charge_for(&*value, depth)?;
    Ok(value)
}

fn charge_search<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let is_map = arguments.first().is_some_and(|it| it.get_type().kind() == Kind::Map);
    if is_map { first(arguments) } else { charged(arguments, Depth::Whole) }
}

fn charge_key<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let key = charged(arguments, Depth::Copy)?;
    // The crate would copy the whole list into its error for such an index.
    if key.downcast_ref::<CelDouble>().is_some_and(|it| it.fract() != 0.0 || it.abs() > 1e18) {
        return Err(ExecutionError::function_error("[]", "the index is not a whole number"));
    }
    Ok(key)
}

fn charge_loop<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let per_round = arguments.get(1).and_then(|it| it.downcast_ref::<CelInt>());
    let per_round = per_round.map_or(1, |steps| steps.unsigned_abs());
    let range = charged(arguments, Depth::Copy)?;
    cost::charge(cost::items_of(&*range).saturating_mul(per_round))?;
    // A loop over a map copies each key, and with two variables each value.
    if range.get_type().kind() == Kind::Map
        && let Some((keys, map)) = range.as_iterable().zip(range.as_indexer())
    {
        let mut keys = keys.iter();
        while let Some(key) = keys.next() {
            cost::charge_for(key, Depth::Copy)?;
            cost::charge_for(&*map.get(key)?, Depth::Copy)?;
        }
    }
    Ok(range)
}

fn sort_map<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let value = first(arguments)?;
    let Some(unsorted) = value.downcast_ref::<CelMap>() else { return Ok(value) };
    cost::charge(cost::items_of(unsorted).saturating_mul(2 * cost::STEPS_PER_ITEM))?;
    Ok(CowVal::owned(Map::of(unsorted.clone().into_inner().into_iter().collect())))
}
