//! Kubernetes' functions on resource quantities, such as `quantity('512Mi')`.

use std::any::Any;
use std::sync::LazyLock;

use cel::ExecutionError;
use cel::common::types::{CelDouble, CelInt, CelString, Type};
use cel::common::value::{CowVal, StaticVal, Val};

use super::{Arguments, Outcome, wrong_types};
use crate::expression::value::{self, Value};
use crate::model::prose::quoted;
use crate::model::quantity::{self, NANOS};

/// An exact amount, in billionths.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Quantity(i128);

impl Val for Quantity {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("quantity"));
        &TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Value<'v> {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Quantity {}

/// A number is accepted too, because a custom resource may hold a quantity as one.
fn parse(arguments: &[CowVal<'_, '_>]) -> Result<Result<i128, String>, ExecutionError> {
    let text = arguments.first().and_then(|it| {
        let text = it.downcast_ref::<CelString>().map(|it| it.to_string());
        let text = text.or_else(|| it.downcast_ref::<CelInt>().map(|it| it.to_string()));
        text.or_else(|| it.downcast_ref::<CelDouble>().map(|it| it.to_string()))
    });
    let text = text.ok_or_else(|| wrong_types("quantity", arguments))?;
    Ok(quantity::nanos(&text).map_err(|error| format!("{} {error}", quoted(&text))))
}

/// Returns the first `N` arguments in billionths. Only a later one may be an int.
fn amounts<const N: usize>(
    name: &str,
    arguments: &[CowVal<'_, '_>],
) -> Result<[i128; N], ExecutionError> {
    let amount = |(index, argument): (usize, &CowVal<'_, '_>)| match argument.downcast_ref() {
        Some(Quantity(nanos)) => Some(*nanos),
        None if index > 0 => argument.downcast_ref::<CelInt>().map(|it| i128::from(**it) * NANOS),
        None => None,
    };
    let all: Option<Vec<i128>> = arguments.iter().enumerate().map(amount).collect();
    all.and_then(|all| all.try_into().ok()).ok_or_else(|| wrong_types(name, arguments))
}

fn whole(nanos: i128) -> Option<i64> {
    i64::try_from(nanos / NANOS).ok().filter(|_| nanos % NANOS == 0)
}

pub fn quantity<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let nanos = parse(&arguments)?.map_err(|it| ExecutionError::function_error("quantity", it))?;
    Ok(CowVal::owned(Quantity(nanos)))
}

pub fn is_quantity<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    Ok(value::flag(parse(&arguments)?.is_ok()).into())
}

pub fn sign<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    amounts("sign", &arguments).map(|[it]| value::int(it.cmp(&0) as i64).into())
}

pub fn is_greater_than<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    amounts("isGreaterThan", &arguments).map(|[one, other]| value::flag(one > other).into())
}

pub fn is_less_than<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    amounts("isLessThan", &arguments).map(|[one, other]| value::flag(one < other).into())
}

pub fn compare_to<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    amounts("compareTo", &arguments).map(|[one, other]| value::int(one.cmp(&other) as i64).into())
}

pub fn as_float<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [nanos] = amounts("asApproximateFloat", &arguments)?;
    // Dividing the whole part first keeps a large whole number exact.
    Ok(value::double((nanos / NANOS) as f64 + (nanos % NANOS) as f64 / NANOS as f64).into())
}

pub fn as_integer<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [nanos] = amounts("asInteger", &arguments)?;
    let error = || ExecutionError::function_error("asInteger", "the quantity is not an int");
    Ok(value::int(whole(nanos).ok_or_else(error)?).into())
}

pub fn is_integer<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    amounts("isInteger", &arguments).map(|[it]| value::flag(whole(it).is_some()).into())
}

pub fn add<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    calculate("add", i128::checked_add, &arguments)
}

pub fn sub<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    calculate("sub", i128::checked_sub, &arguments)
}

fn calculate<'b, 'v>(
    name: &str,
    operation: fn(i128, i128) -> Option<i128>,
    arguments: &[CowVal<'b, 'v>],
) -> Outcome<'b, 'v> {
    let [one, other] = amounts(name, arguments)?;
    let error = || ExecutionError::function_error(name, "the result is too large");
    Ok(CowVal::owned(Quantity(operation(one, other).ok_or_else(error)?)))
}
