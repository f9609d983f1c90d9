//! Regular expressions, with the ASCII classes of Go's RE2.

use std::any::Any;
use std::borrow::Cow;

use cel::ExecutionError;
use cel::common::types::{CelInt, CelString, STRING_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use regex::{Regex, RegexBuilder};

use super::{Arguments, Outcome, wrong_types};
use crate::expression::cost::{self, BYTES_PER_STEP, STEPS_PER_ITEM};
use crate::expression::value::{self, Value};
use crate::model::prose::quoted;

/// The functions whose second argument is a pattern.
pub const NAMES: [&str; 3] = ["matches", "find", "findAll"];

const MAX_COMPILED_BYTES: usize = 1 << 20;
/// A pattern that is not a literal may come from a tenant, and is compiled at each use.
const MAX_COMPUTED_BYTES: usize = 32 << 10;
const STEPS_TO_COMPILE: u64 = 2000;

#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    /// The steps for each step's worth of text that it searches.
    weight: u64,
}

impl Pattern {
    /// Compiles a literal. The error is a clause for a message.
    pub fn literal(text: &str) -> Result<Self, String> {
        // The crate does not say how large a pattern has become, so this finds the smallest limit that it fits.
        let mut size_limit = 512;
        loop {
            match compile(text, size_limit) {
                Err(regex::Error::CompiledTooBig(_)) if size_limit < MAX_COMPILED_BYTES => {
                    size_limit *= 2
                }
                compiled => return Self::of(text, compiled, size_limit),
            }
        }
    }

    fn computed(name: &str, text: &str) -> Result<Self, ExecutionError> {
        cost::charge(STEPS_TO_COMPILE + text.len() as u64 * 16)?;
        let pattern = Self::of(text, compile(text, MAX_COMPUTED_BYTES), MAX_COMPUTED_BYTES);
        pattern.map_err(|error| ExecutionError::function_error(name, error))
    }

    /// A search may visit every state for every byte. A short pattern such as `a{900}` has many states, so the
    /// weight follows from the compiled size.
    fn of(text: &str, compiled: Result<Regex, regex::Error>, size: usize) -> Result<Self, String> {
        let regex = compiled.map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("{} is not a pattern: {}", quoted(text), cause.trim_end_matches('.'))
        })?;
        Ok(Self { regex, weight: size as u64 / 128 })
    }
}

fn compile(text: &str, size_limit: usize) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&with_ascii_classes(text)).size_limit(size_limit).build()
}

/// In RE2, `\d` is 0 to 9. In the `regex` crate it is every digit of Unicode.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut result, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match escaped {
            Some('d') => result.push_str("[[:digit:]]"),
            Some('D') => result.push_str("[[:^digit:]]"),
            Some('w') => result.push_str("[[:word:]]"),
            Some('W') => result.push_str("[[:^word:]]"),
            Some('s') => result.push_str(r"[\t\n\f\r ]"),
            Some('S') => result.push_str(r"[^\t\n\f\r ]"),
            Some('b') => result.push_str(r"(?-u:\b)"),
            Some('B') => result.push_str(r"(?-u:\B)"),
            other => result.extend([character].into_iter().chain(other)),
        }
    }
    result
}

impl Val for Pattern {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    /// An error names the type that the expression's author wrote.
    fn cel_type() -> &'static Type {
        &STRING_TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Value<'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Pattern {}

/// Returns the text and the pattern, and charges for one search.
fn prepare<'a>(
    name: &str,
    arguments: &'a [CowVal<'_, '_>],
) -> Result<(&'a str, Cow<'a, Pattern>), ExecutionError> {
    let text = |index: usize| {
        let text = arguments.get(index).and_then(|it| it.downcast_ref::<CelString>());
        text.map(CelString::inner).ok_or_else(|| wrong_types(name, arguments))
    };
    let pattern = match arguments.get(1).and_then(|it| it.downcast_ref::<Pattern>()) {
        Some(literal) => Cow::Borrowed(literal),
        None => Cow::Owned(Pattern::computed(name, text(1)?)?),
    };
    cost::charge((1 + text(0)?.len() as u64 / BYTES_PER_STEP) * pattern.weight)?;
    Ok((text(0)?, pattern))
}

pub fn matches<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (text, pattern) = prepare("matches", &arguments)?;
    Ok(value::flag(pattern.regex.is_match(text)).into())
}

pub fn find<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (text, pattern) = prepare("find", &arguments)?;
    Ok(value::text(pattern.regex.find(text).map_or("", |it| it.as_str()).to_owned()).into())
}

pub fn find_all<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (text, pattern) = prepare("findAll", &arguments)?;
    let limit = match arguments.get(2).map(|it| it.downcast_ref::<CelInt>()) {
        Some(None) => return Err(wrong_types("findAll", &arguments)),
        limit => limit.flatten().and_then(|it| usize::try_from(**it).ok()),
    };
    let mut found = Vec::new();
    for part in pattern.regex.find_iter(text).take(limit.unwrap_or(usize::MAX)) {
        // Each search may read on to the end of the text.
        cost::charge(STEPS_PER_ITEM + (text.len() - part.end()) as u64 / BYTES_PER_STEP)?;
        found.push(value::text(part.as_str().to_owned()));
    }
    Ok(value::list(found).into())
}
