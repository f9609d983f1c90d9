//! The words for a mistake in an expression. Each is a clause, with no capital and no full stop.

use cel::{ExecutionError, ParseError};

use super::checker::{MAX_DEPTH, VARIABLES};
use super::functions::{OVERLOADS, overloads_of};
use super::types::{ObjectType, Type};
use crate::model::prose::{cut, joined, quoted};

/// The names that the parser expands, so that they are not among the functions.
pub const MACROS: [&str; 13] = [
    "existsOne",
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
        None if text.contains("has() macro") => {
            "has takes a field, as in has(a.b); for a key, write 'key' in a".to_owned()
        }
        None => text.replace("'<EOF>'", "the end"),
    }
}

pub fn too_deep() -> String {
    format!("it is nested more than {MAX_DEPTH} deep, with the variables that it reads")
}

/// `known` has the inputs, and the names that loops bind.
pub fn unknown_name<'a>(
    name: &str,
    known: &[&(&str, Type)],
    mut variables: impl Iterator<Item = &'a str>,
) -> String {
    let has_field = |found: &Type| matches!(found, Type::Object(it) if it.fields.iter().any(|(it, _)| *it == name));
    if name == VARIABLES {
        format!("write {VARIABLES}.NAME to read a variable")
    } else if variables.any(|variable| variable == name) {
        format!("write {VARIABLES}.{name} to read that variable")
    } else if let Some((parent, _)) = known.iter().find(|(_, found)| has_field(found)) {
        format!("nothing is named {}; write {parent}.{name}", quoted(name))
    } else if ["oldObject", "params", "authorizer"].contains(&name) {
        format!("{name} exists in a ValidatingAdmissionPolicy, but not here")
    } else {
        let names = known.iter().map(|(it, _)| *it).chain([VARIABLES]);
        format!("nothing is named {}{}", quoted(name), nearest(name, names))
    }
}

pub fn never_absent(object: &ObjectType, name: &str) -> String {
    let is_text =
        object.fields.iter().any(|(field, found)| *field == name && *found == Type::String);
    format!(
        "{}.{name} is never absent; compare it with {}",
        object.name,
        if is_text { "''" } else { "null" }
    )
}

pub fn unknown_variable<'a>(name: &str, earlier: impl Iterator<Item = &'a str>) -> String {
    format!("no variable before this is named {}{}", quoted(name), nearest(name, earlier))
}

pub fn unknown_field(object: &ObjectType, name: &str) -> String {
    let fields = object.fields.iter().map(|(field, _)| *field);
    let hint = match object.fields.as_slice() {
        [(only, _)] => format!("; it has only {only}"),
        _ => nearest(name, fields),
    };
    format!("{} has no field {}{hint}", object.name, quoted(name))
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

pub fn misused_macro(name: &str) -> String {
    let form = if name == "has" { "has(a.b)".to_owned() } else { format!("list.{name}(x, …)") };
    format!("{name} is written as {form}")
}

pub fn unknown_function(name: &str, is_method: bool) -> String {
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
        "; write 8 as 8.0, and an int such as count as double(p.count)"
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
            joined(call.argument_types(), "and")
                .replace("google.protobuf.Duration", "duration")
                .replace("null_type", "null")
        ),
        // These two hold null in place of a map, so they cannot name the types.
        ExecutionError::UnsupportedBinaryOperator(operator, ..) => {
            format!("the operands of {operator} have the wrong types")
        }
        ExecutionError::UnsupportedKeyType(_) => {
            "a key must be a string, a whole number or a bool".to_owned()
        }
        ExecutionError::UnexpectedType { got, want } => format!("it needs {want}, and got {got}"),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            "it divides by zero".to_owned()
        }
        ExecutionError::Overflow(..) => "a number is too large".to_owned(),
        ExecutionError::IndexOutOfBounds(_) => "an index is past the end of its list".to_owned(),
        ExecutionError::ValuesNotComparable(..) => "its values cannot be put in order".to_owned(),
        other => other.to_string(),
    };
    cut(&text, 400)
}
