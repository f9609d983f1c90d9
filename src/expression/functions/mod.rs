//! Every operator and function that an expression may use. `docs/house-rules.md` lists them for users.

mod duration;
mod lists;
mod quantity;
pub mod regex;

use std::sync::LazyLock;

use cel::ExecutionError;
use cel::common::functions::Function as Implementation;
use cel::common::value::CowVal;

use super::cost::Cost;
use super::environment::LIBRARY;
use super::signature::Signature;

/// The operators, as the parser names them. `N` stands for each number type in turn, and `M` for each again.
/// `O` stands for each type that has an order.
const OPERATORS: &[&str] = &[
    "!_(bool) -> bool",
    "_&&_(bool, bool) -> bool",
    "_||_(bool, bool) -> bool",
    "_?_:_(bool, A, A) -> A",
    "_==_(A, A) -> bool",
    "_!=_(A, A) -> bool",
    "_<_(O, O) -> bool",
    "_<_(N, M) -> bool",
    "_<=_(O, O) -> bool",
    "_<=_(N, M) -> bool",
    "_>_(O, O) -> bool",
    "_>_(N, M) -> bool",
    "_>=_(O, O) -> bool",
    "_>=_(N, M) -> bool",
    "-_(int) -> int",
    "-_(double) -> double",
    "_+_(N, N) -> N",
    "_+_(string, string) -> string",
    "_+_(bytes, bytes) -> bytes",
    "_+_(list(A), list(A)) -> list(A)",
    "_+_(duration, duration) -> duration",
    "_+_(timestamp, duration) -> timestamp",
    "_+_(duration, timestamp) -> timestamp",
    "_-_(N, N) -> N",
    "_-_(duration, duration) -> duration",
    "_-_(timestamp, duration) -> timestamp",
    "_-_(timestamp, timestamp) -> duration",
    "_*_(N, N) -> N",
    "_/_(N, N) -> N",
    "_%_(int, int) -> int",
    "_%_(uint, uint) -> uint",
    "@in(A, list(A)) -> bool",
    "@in(A, map(A, B)) -> bool",
    "_[_](list(A), int) -> A",
    "_[_](map(A, B), A) -> B",
    "_[_](optional(list(A)), int) -> optional(A)",
    "_[_](optional(map(A, B)), A) -> optional(B)",
    "_[?_](list(A), int) -> optional(A)",
    "_[?_](map(A, B), A) -> optional(B)",
    "_[?_](optional(list(A)), int) -> optional(A)",
    "_[?_](optional(map(A, B)), A) -> optional(B)",
    // Only the macros write these.
    "@not_strictly_false(bool) -> bool",
    "cel.@mapInsert(map(A, B), A, B) -> map(A, B)",
    "cel.@mapInsert(map(A, B), map(A, B)) -> map(A, B)",
];

/// The functions that the `cel` crate implements.
const CRATE_FUNCTIONS: &[(Cost, &[&str])] = &[
    (
        Cost::Constant,
        &[
            "dyn(A) -> dyn",
            "type(A) -> type",
            "optional.none() -> optional(A)",
            "optional(A).hasValue() -> bool",
        ],
    ),
    (
        Cost::Length,
        &[
            "size(string) -> int",
            "size(bytes) -> int",
            "size(list(A)) -> int",
            "size(map(A, B)) -> int",
            "string.size() -> int",
            "bytes.size() -> int",
            "list(A).size() -> int",
            "map(A, B).size() -> int",
        ],
    ),
    (
        Cost::Copy,
        &[
            "bool(bool) -> bool",
            "bool(string) -> bool",
            "bytes(bytes) -> bytes",
            "bytes(string) -> bytes",
            "int(N) -> int",
            "int(string) -> int",
            "int(timestamp) -> int",
            "uint(N) -> uint",
            "uint(string) -> uint",
            "double(N) -> double",
            "double(string) -> double",
            "string(O) -> string",
            "timestamp(timestamp) -> timestamp",
            "timestamp(string) -> timestamp",
            "timestamp(int) -> timestamp",
            "duration.getHours() -> int",
            "duration.getMinutes() -> int",
            "duration.getSeconds() -> int",
            "duration.getMilliseconds() -> int",
            "timestamp.getFullYear() -> int",
            "timestamp.getFullYear(string) -> int",
            "timestamp.getMonth() -> int",
            "timestamp.getMonth(string) -> int",
            "timestamp.getDayOfYear() -> int",
            "timestamp.getDayOfYear(string) -> int",
            "timestamp.getDayOfMonth() -> int",
            "timestamp.getDayOfMonth(string) -> int",
            "timestamp.getDate() -> int",
            "timestamp.getDate(string) -> int",
            "timestamp.getDayOfWeek() -> int",
            "timestamp.getDayOfWeek(string) -> int",
            "timestamp.getHours() -> int",
            "timestamp.getHours(string) -> int",
            "timestamp.getMinutes() -> int",
            "timestamp.getMinutes(string) -> int",
            "timestamp.getSeconds() -> int",
            "timestamp.getSeconds(string) -> int",
            "timestamp.getMilliseconds() -> int",
            "timestamp.getMilliseconds(string) -> int",
            "optional.of(A) -> optional(A)",
            "optional.ofNonZeroValue(A) -> optional(A)",
            "optional(A).value() -> A",
            "optional(A).or(optional(A)) -> optional(A)",
            "optional(A).orValue(A) -> A",
            "string.contains(string) -> bool",
            "string.startsWith(string) -> bool",
            "string.endsWith(string) -> bool",
            "string.charAt(int) -> string",
            "string.lowerAscii() -> string",
            "string.upperAscii() -> string",
            "string.trim() -> string",
            "string.substring(int) -> string",
            "string.substring(int, int) -> string",
            "string.reverse() -> string",
            "strings.quote(string) -> string",
            "list(A).slice(int, int) -> list(A)",
            "list(A).reverse() -> list(A)",
            "list(list(A)).flatten() -> list(A)",
            "list(A).flatten() -> list(A)",
            "list(A).flatten(int) -> list(dyn)",
        ],
    ),
    (
        Cost::Repeated,
        &[
            "string.format(list(A)) -> string",
            "list(O).sort() -> list(O)",
            "list(A).@sortByAssociatedKeys(list(O)) -> list(A)",
        ],
    ),
    (
        Cost::Pairs,
        &[
            "string.indexOf(string) -> int",
            "string.indexOf(string, int) -> int",
            "string.lastIndexOf(string) -> int",
            "string.lastIndexOf(string, int) -> int",
            "list(A).distinct() -> list(A)",
            "sets.contains(list(A), list(A)) -> bool",
            "sets.equivalent(list(A), list(A)) -> bool",
            "sets.intersects(list(A), list(A)) -> bool",
        ],
    ),
    (Cost::Join, &["list(string).join() -> string", "list(string).join(string) -> string"]),
    (
        Cost::Occurrences,
        &[
            "string.split(string) -> list(string)",
            "string.split(string, int) -> list(string)",
            "string.replace(string, string) -> string",
            "string.replace(string, string, int) -> string",
        ],
    ),
];

/// The functions that are implemented here. Most are Kubernetes' own.
const LOCAL_FUNCTIONS: &[(Cost, Implementation, &[&str])] = &[
    (
        Cost::Copy,
        duration::duration,
        &["duration(string) -> duration", "duration(duration) -> duration"],
    ),
    (Cost::Linear, lists::is_sorted, &["list(O).isSorted() -> bool"]),
    (Cost::Linear, lists::min, &["list(O).min() -> O"]),
    (Cost::Linear, lists::max, &["list(O).max() -> O"]),
    (Cost::Linear, lists::sum, &["list(N).sum() -> N", "list(duration).sum() -> duration"]),
    (Cost::Pairs, lists::index_of, &["list(A).indexOf(A) -> int"]),
    (Cost::Pairs, lists::last_index_of, &["list(A).lastIndexOf(A) -> int"]),
    (Cost::Copy, lists::first, &["list(A).first() -> optional(A)"]),
    (Cost::Copy, lists::last, &["list(A).last() -> optional(A)"]),
    (Cost::Constant, lists::range, &["lists.range(int) -> list(int)"]),
    (
        Cost::Constant,
        regex::matches,
        &["string.matches(string) -> bool", "matches(string, string) -> bool"],
    ),
    (Cost::Constant, regex::find, &["string.find(string) -> string"]),
    (
        Cost::Constant,
        regex::find_all,
        &["string.findAll(string) -> list(string)", "string.findAll(string, int) -> list(string)"],
    ),
    (Cost::Copy, quantity::quantity, &["quantity(string) -> quantity"]),
    (Cost::Copy, quantity::is_quantity, &["isQuantity(string) -> bool"]),
    (Cost::Constant, quantity::sign, &["sign(quantity) -> int", "quantity.sign() -> int"]),
    (Cost::Constant, quantity::is_greater_than, &["quantity.isGreaterThan(quantity) -> bool"]),
    (Cost::Constant, quantity::is_less_than, &["quantity.isLessThan(quantity) -> bool"]),
    (Cost::Constant, quantity::compare_to, &["quantity.compareTo(quantity) -> int"]),
    (Cost::Constant, quantity::as_float, &["quantity.asApproximateFloat() -> double"]),
    (Cost::Constant, quantity::as_integer, &["quantity.asInteger() -> int"]),
    (Cost::Constant, quantity::is_integer, &["quantity.isInteger() -> bool"]),
    (
        Cost::Constant,
        quantity::add,
        &["quantity.add(quantity) -> quantity", "quantity.add(int) -> quantity"],
    ),
    (
        Cost::Constant,
        quantity::sub,
        &["quantity.sub(quantity) -> quantity", "quantity.sub(int) -> quantity"],
    ),
];

/// One form of an operator or a function.
#[derive(Debug)]
pub struct Overload {
    pub signature: Signature,
    /// None for an operator.
    pub cost: Option<Cost>,
    pub own: Option<Implementation>,
}

pub static OVERLOADS: LazyLock<Vec<Overload>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for (cost, own, text) in table() {
        let signatures = Signature::parse(text).map(Signature::expand).unwrap_or_default();
        all.extend(signatures.into_iter().map(|signature| Overload { signature, cost, own }));
    }
    all
});

fn table() -> impl Iterator<Item = (Option<Cost>, Option<Implementation>, &'static str)> {
    let operators = [(None, None, OPERATORS)].into_iter();
    let of_the_crate = CRATE_FUNCTIONS.iter().map(|(cost, texts)| (Some(*cost), None, *texts));
    let own = LOCAL_FUNCTIONS.iter().map(|(cost, own, texts)| (Some(*cost), Some(*own), *texts));
    let all = operators.chain(of_the_crate).chain(own);
    all.flat_map(|(cost, own, texts)| texts.iter().map(move |text| (cost, own, *text)))
}

pub fn overloads_of(name: &str, is_method: bool) -> impl Iterator<Item = &'static Overload> {
    let all = OVERLOADS.iter();
    all.filter(move |it| it.signature.name == name && it.signature.is_method == is_method)
}

pub type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
pub type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// Calls the `cel` crate's own implementation of a function.
pub fn call_in_crate<'b, 'v>(
    name: &str,
    is_method: bool,
    arguments: Arguments<'b, 'v>,
) -> Outcome<'b, 'v> {
    let found = LIBRARY.function(name).and_then(|it| it.find_overload(is_method, &arguments));
    found.ok_or_else(|| wrong_types(name, &arguments))?(arguments)
}

/// Returns the error for a call whose arguments turn out to have the wrong types.
pub fn wrong_types(name: &str, arguments: &[CowVal<'_, '_>]) -> ExecutionError {
    let types = arguments.iter().map(|it| it.get_type().name().to_owned());
    ExecutionError::no_such_overload(name, types.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_is_read_and_every_function_is_in_the_manual() {
        let manual = include_str!("../../../docs/house-rules.md");
        for (cost, _, text) in table() {
            let name = Signature::parse(text).expect(text).name;
            let is_listed = manual.contains(&format!("`{name}`"));
            assert!(is_listed || cost.is_none() || name.contains('@'), "{name}");
        }
    }
}
