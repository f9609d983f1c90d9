//! The words for a mistake in an expression. Each is a clause, with no capital and no full stop.

use cel::{ExecutionError, ParseError};

use super::checker::{MAX_DEPTH, VARIABLES};
use super::functions::{OVERLOADS, overloads_of};
use super::types::{ObjectType, Type};
use crate::model::prose::{cut, joined, quoted};

/// The names that the parser expands, so that they are not among the functions.
const MACROS: [&str; 12] = [
    "has",
    "all",
    "exists",
    "exists_one",
    "map",
    "filter",
    "sortBy",
    "transformList",
    "transformMap",
    "transformMapEntry",
    "optMap",
    "optFlatMap",
];

/// Returns `; the nearest is "…"`, or nothing if no name is known.
fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let likeness = |known: &&str| strsim::jaro_winkler(&name, &known.to_lowercase());
    let written = known.filter(|known| !known.contains(['@', '#']));
    let best = written.max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    best.map(|best| format!("; the nearest is {}", quoted(best))).unwrap_or_default()
}

/// The parser's own words end in a long list of the tokens that it would have taken.
pub fn of_syntax(error: &ParseError) -> String {
    let text = error.msg.trim_start_matches("Syntax error: ");
    let found = ["mismatched input ", "extraneous input ", "token recognition error at: "];
    match found.iter().find_map(|start| text.strip_prefix(start)) {
        Some(rest) if rest.starts_with("'<EOF>'") => "it ends too early".to_owned(),
        Some(rest) => {
            format!("{} is not expected here", rest.split(" expecting ").next().unwrap_or(rest))
        }
        None if error.pos == (0, 0) || text.contains("ecursion") => too_deep(),
        None => text.replace("'<EOF>'", "the end"),
    }
}

pub fn too_deep() -> String {
    format!("it is nested more than {MAX_DEPTH} deep, with the variables that it reads")
}

pub fn unknown_name<'a>(
    name: &str,
    known: impl Iterator<Item = &'a str>,
    mut variables: impl Iterator<Item = &'a str>,
) -> String {
    if name == VARIABLES {
        format!("write {VARIABLES}.NAME to read a variable")
    } else if variables.any(|variable| variable == name) {
        format!("write {VARIABLES}.{name} to read that variable")
    } else {
        format!("nothing is named {}{}", quoted(name), nearest(name, known.chain([VARIABLES])))
    }
}

pub fn unknown_variable<'a>(name: &str, earlier: impl Iterator<Item = &'a str>) -> String {
    format!("no variable before this is named {}{}", quoted(name), nearest(name, earlier))
}

pub fn unknown_field(object: &ObjectType, name: &str) -> String {
    let nearest = nearest(name, object.fields.iter().map(|(field, _)| *field));
    format!("{} has no field {}{nearest}", object.name, quoted(name))
}

pub fn no_fields(parent: &Type, name: &str) -> String {
    let hint = match parent {
        _ if overloads_of(name, true).next().is_some() => format!("; write {name}() to call it"),
        Type::List(_) => format!("; go through its items, as in .all(it, it.{name} …)"),
        _ => String::new(),
    };
    format!("{parent} has no field {}{hint}", quoted(name))
}

/// Returns whether the name starts like those of a group of functions, as `sets.contains` does.
pub fn is_in_library(name: &str) -> bool {
    let group = |name: &'_ str| name.rsplit_once('.').map(|(group, _)| group.to_owned());
    OVERLOADS.iter().any(|it| group(it.signature.name) == group(name))
}

pub fn unknown_function(name: &str, is_method: bool) -> String {
    if MACROS.contains(&name) {
        let form =
            if name == "has" { "has(a.b)".to_owned() } else { format!("list.{name}(x, …)") };
        return format!("{name} is written as {form}");
    }
    if let Some(other) = overloads_of(name, !is_method).next() {
        return format!("{name} is written as {}", other.signature);
    }
    let functions = OVERLOADS.iter().filter(|it| it.cost.is_some()).map(|it| it.signature.name);
    format!("there is no function {}{}", quoted(name), nearest(name, functions.chain(MACROS)))
}

pub fn wrong_types(name: &str, is_method: bool, arguments: &[Type]) -> String {
    let all = joined(arguments, "and");
    let problem = match (name, arguments) {
        ("_&&_" | "_||_" | "!_", _) => {
            let other = arguments.iter().find(|it| **it != Type::Bool && !it.is_open());
            format!("a condition must be a bool, not {}", other.unwrap_or(&Type::Dyn))
        }
        ("_?_:_", [Type::Bool | Type::Dyn, one, other]) => {
            format!("the two results of ?: must have one type, not {one} and {other}")
        }
        ("_?_:_", [condition, ..]) => format!("a condition must be a bool, not {condition}"),
        ("_[_]" | "_[?_]", [Type::Object(object), _]) => {
            format!("write the fields of {} with a dot", object.name)
        }
        ("_[_]" | "_[?_]", [parent, key]) => format!("{parent} cannot be indexed with {key}"),
        _ if name.starts_with(['_', '-', '@']) => {
            format!("{} cannot be used on {all}", name.trim_matches(['_', '@']))
        }
        _ => {
            let given = if arguments.is_empty() { "nothing" } else { &all };
            let forms = overloads_of(name, is_method).map(|it| &it.signature);
            return format!("{name} cannot be used on {given}; it takes {}", joined(forms, "or"));
        }
    };
    format!("{problem}{}", hint(arguments))
}

fn hint(arguments: &[Type]) -> &'static str {
    let has =
        |wanted: &Type| arguments.iter().any(|it| it == wanted || it.parameters() == [wanted]);
    if has(&Type::Int) && has(&Type::Double) {
        "; write a number as 8.0, or convert it with double() or int()"
    } else if has(&Type::Quantity) {
        "; use isLessThan(), compareTo() or asApproximateFloat()"
    } else if arguments.iter().any(|it| matches!(it, Type::Optional(_))) {
        "; give the optional a default with orValue()"
    } else if has(&Type::Null) {
        "; use has() for a field that may be absent, and '' for an empty string"
    } else {
        ""
    }
}

/// Some of the crate's own messages print whole values, in an order that changes from run to run.
pub fn of_evaluation(error: &ExecutionError) -> String {
    let text = match error {
        ExecutionError::NoSuchKey(key) => format!("there is no field or key {}", quoted(key)),
        ExecutionError::FunctionError { function, message } => format!("{function}: {message}"),
        ExecutionError::NoSuchOverload(call) => format!(
            "{} cannot be used on {}",
            call.function()
                .replace("_[_]", "a field or an index")
                .replace("_._", "has")
                .trim_matches(['_', '@']),
            joined(call.argument_types(), "and").replace("google.protobuf.Duration", "duration")
        ),
        ExecutionError::UnsupportedBinaryOperator(operator, one, other) => {
            format!("{operator} cannot be used on {} and {}", one.type_of(), other.type_of())
        }
        ExecutionError::UnexpectedType { got, want } => format!("it needs {want}, and got {got}"),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            "it divides by zero".to_owned()
        }
        ExecutionError::Overflow(..) => "a number is too large".to_owned(),
        ExecutionError::IndexOutOfBounds(_) => "an index is past the end of its list".to_owned(),
        ExecutionError::ValuesNotComparable(one, other) => {
            format!("{} and {} have no order", one.type_of(), other.type_of())
        }
        ExecutionError::UnsupportedKeyType(key) => format!("{} cannot be a key", key.type_of()),
        other => other.to_string(),
    };
    cut(&text, 400)
}
