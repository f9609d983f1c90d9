//! The signatures of functions and operators, and how a call is matched with them.

use std::collections::HashMap;
use std::fmt;

use super::types::{NAMED, Type};

/// One form of a function, parsed from text such as `list(A).slice(int, int) -> list(A)`.
#[derive(Debug)]
pub struct Signature {
    pub name: &'static str,
    /// Whether it is called on a value, which is then its first parameter.
    pub is_method: bool,
    pub parameters: Vec<Type>,
    result: Type,
}

impl Signature {
    pub fn parse(text: &'static str) -> Option<Self> {
        let (call, result) = text.split_once(" -> ")?;
        let (receiver, call) = match take_type(call) {
            Some((receiver, rest)) if rest.starts_with('.') => (Some(receiver), rest.get(1..)?),
            _ => (None, call),
        };
        let (name, _) = call.split_once('(')?;
        let (parameters, _) = take_parameters(call.strip_prefix(name)?)?;
        Some(Self {
            name,
            is_method: receiver.is_some(),
            parameters: receiver.into_iter().chain(parameters).collect(),
            result: take_type(result)?.0,
        })
    }

    /// Returns a signature for each type that the placeholders `N`, `M` and `O` can stand for.
    pub fn expand(self) -> Vec<Self> {
        let numbers = [Type::Int, Type::Uint, Type::Double];
        let others = [Type::Bool, Type::String, Type::Bytes, Type::Duration, Type::Timestamp];
        let ordered = [numbers.as_slice(), &others].concat();
        let mut all = vec![self];
        for (letter, choices) in [('N', numbers.as_slice()), ('M', &numbers), ('O', &ordered)] {
            let mut next = Vec::new();
            for (signature, choice) in
                all.iter().flat_map(|it| choices.iter().map(move |c| (it, c)))
            {
                let replace = |it: &Type| {
                    substitute(it, &|found| {
                        if found == letter { choice.clone() } else { Type::Parameter(found) }
                    })
                };
                let parameters = signature.parameters.iter().map(replace).collect();
                next.push(Self { parameters, result: replace(&signature.result), ..*signature });
            }
            next.dedup_by(|one, other| one.parameters == other.parameters);
            all = next;
        }
        all
    }

    /// Returns the type of a call with arguments of these types, or None if they do not fit.
    pub fn result_for(&self, arguments: &[Type]) -> Option<Type> {
        let mut bound = HashMap::new();
        let mut pairs = self.parameters.iter().zip(arguments);
        let fits = arguments.len() == self.parameters.len()
            && pairs.all(|(parameter, argument)| bind(parameter, argument, &mut bound));
        fits.then(|| substitute(&self.result, &|it| bound.get(&it).cloned().unwrap_or(Type::Unset)))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut types = self.parameters.iter().map(Type::to_string);
        if self.is_method {
            write!(f, "{}.", types.next().unwrap_or_default())?;
        }
        write!(f, "{}({})", self.name, types.collect::<Vec<_>>().join(", "))
    }
}

/// Parses the type at the start of `text`, and returns it with the rest.
fn take_type(text: &str) -> Option<(Type, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    if let Some((_, named)) = NAMED.into_iter().find(|(known, _)| *known == name) {
        return Some((named, rest));
    }
    if let Ok(letter) = name.parse() {
        return Some((Type::Parameter(letter), rest));
    }
    let (parameters, rest) = take_parameters(rest)?;
    match (name, parameters.as_slice()) {
        ("list", [item]) => Some((Type::list(item.clone()), rest)),
        ("optional", [inner]) => Some((Type::optional(inner.clone()), rest)),
        ("map", [key, value]) => Some((Type::map(key.clone(), value.clone()), rest)),
        _ => None,
    }
}

/// Parses the `(a, b)` at the start of `text`, and returns the types with the rest.
fn take_parameters(text: &str) -> Option<(Vec<Type>, &str)> {
    let (mut types, mut rest) = (Vec::new(), text.strip_prefix('(')?);
    while !rest.starts_with(')') {
        let (next, after) = take_type(rest)?;
        types.push(next);
        rest = after.trim_start_matches(", ");
    }
    Some((types, rest.get(1..)?))
}

/// Returns whether the argument fits the parameter, and notes what each placeholder stands for.
fn bind(parameter: &Type, argument: &Type, bound: &mut HashMap<char, Type>) -> bool {
    match parameter {
        Type::Dyn => true,
        Type::Parameter(letter) => {
            let common = bound.get(letter).unwrap_or(&Type::Unset).common(argument);
            common.map(|common| bound.insert(*letter, common)).is_some()
        }
        _ if argument.is_open() => {
            parameter.parameters().into_iter().all(|inner| bind(inner, argument, bound))
        }
        _ => {
            let mut pairs = parameter.parameters().into_iter().zip(argument.parameters());
            std::mem::discriminant(parameter) == std::mem::discriminant(argument)
                && pairs.all(|(parameter, argument)| bind(parameter, argument, bound))
        }
    }
}

/// Replaces each placeholder with what `bound` gives for it.
fn substitute(result: &Type, bound: &impl Fn(char) -> Type) -> Type {
    match result {
        Type::Parameter(letter) => bound(*letter),
        Type::List(item) => Type::list(substitute(item, bound)),
        Type::Optional(inner) => Type::optional(substitute(inner, bound)),
        Type::Map(key, value) => Type::map(substitute(key, bound), substitute(value, bound)),
        other => other.clone(),
    }
}
