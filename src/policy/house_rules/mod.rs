//! A policy's own rules in CEL: `spec.validations` and `spec.variables`.
//!
//! This file compiles them. `inputs` has the values that they read, `evaluation` runs them, and
//! `rules::house` turns their outcomes into violations.

pub mod evaluation;
mod inputs;

use std::collections::HashSet;

pub use self::inputs::RuleReads;
use super::spec::{PolicySpec, Validation};
use super::validation::{ValidationErrors, in_spec};
use crate::expression::{CompileError, Compiler, Program, Type};
use crate::model::labels;
use crate::model::path::FieldPath;
use crate::model::prose::{cut, quoted};

/// The most rules that a policy may have, and the most variables.
pub const MAX_RULES: usize = 100;
/// The most characters in a message or a fix. A computed message is cut to this length.
pub const MAX_MESSAGE_LENGTH: usize = 500;

#[derive(Debug, Default)]
pub struct HouseRules {
    pub all: Vec<HouseRule>,
    /// What any of them reads.
    pub reads: RuleReads,
    /// What those that read `flavor` read.
    flavor_reads: RuleReads,
}

#[derive(Debug)]
pub struct HouseRule {
    pub name: String,
    condition: Program,
    /// The message where there is no `message_expression`, or that fails.
    message: String,
    message_expression: Option<Program>,
    pub fix: Option<String>,
    /// What its two expressions read, with their variables.
    pub reads: RuleReads,
}

impl HouseRules {
    pub fn compile(spec: &PolicySpec, errors: &mut ValidationErrors) -> Self {
        let (variables, validations) = (spec.variables.as_deref(), spec.validations.as_deref());
        let (variables, validations) =
            (variables.unwrap_or_default(), validations.unwrap_or_default());
        for (field, count) in [("variables", variables.len()), ("validations", validations.len())] {
            if count > MAX_RULES {
                errors.add(in_spec(field), format!("has more than {MAX_RULES} items"));
                return Self::default();
            }
        }
        if variables.is_empty() && validations.is_empty() {
            return Self::default();
        }

        let (mut compiler, mut names) = (Compiler::new(&*inputs::TYPES), HashSet::new());
        for (index, variable) in variables.iter().enumerate() {
            let (field, name) = (in_spec("variables").key(index), &variable.name);
            if !is_identifier(name) {
                let problem = "must be letters, digits and _, and not start with a digit";
                errors.add(field.at("name"), format!("{} {problem}", quoted(name)));
            } else if !names.insert(name) {
                errors.add(field.at("name"), format!("{} is used twice", quoted(name)));
            }
            if let Err(error) = compiler.define(name, &variable.expression) {
                errors.add(field.at("expression"), mistake("variable", name, &error));
            }
        }

        let (mut rules, mut names) = (Self::default(), HashSet::new());
        for (index, validation) in validations.iter().enumerate() {
            let (field, name) = (in_spec("validations").key(index), &validation.name);
            if name.is_empty() || !labels::is_name(name) {
                let problem = "must be up to 63 letters, digits, -, _ and ., as in cpu-per-gpu";
                errors.add(field.at("name"), format!("{} {problem}", quoted(name)));
            } else if !names.insert(name) {
                errors.add(field.at("name"), format!("{} is used twice", quoted(name)));
            }
            if let Some(rule) = HouseRule::compile(validation, &field, &compiler, errors) {
                rules.reads.extend(&rule.reads);
                if rule.reads.flavor() {
                    rules.flavor_reads.extend(&rule.reads);
                }
                rules.all.push(rule);
            }
        }
        rules
    }
}

impl HouseRule {
    fn compile(
        validation: &Validation,
        field: &FieldPath,
        compiler: &Compiler<'_>,
        errors: &mut ValidationErrors,
    ) -> Option<Self> {
        let Validation { name, expression, message, message_expression, fix } = validation;
        let [message, fix] = [("message", message), ("fix", fix)].map(|(key, text)| {
            let text = on_one_line(text.as_deref()?);
            if text.chars().count() > MAX_MESSAGE_LENGTH {
                errors
                    .add(field.at(key), format!("is longer than {MAX_MESSAGE_LENGTH} characters"));
            }
            (!text.is_empty()).then_some(text)
        });
        let mut compile = |key: &str, source: &str, wanted: Type| {
            let compiled = compiler.compile(source, &wanted);
            compiled.map_err(|error| errors.add(field.at(key), mistake("rule", name, &error))).ok()
        };
        let condition = compile("expression", expression, Type::Bool);
        let message_expression = message_expression
            .as_ref()
            .and_then(|it| compile("messageExpression", it, Type::String));

        let reads = RuleReads::of(condition.iter().chain(&message_expression));
        if let Some(input) = reads.only_at_apply().filter(|_| reads.flavor()) {
            let problem = format!(
                "(rule {}) reads both flavor and {input}; the flavor is known only once Kueue \
                 has assigned it, and {input} only at apply",
                quoted(name)
            );
            errors.add(field.clone(), problem);
        }
        let default = || {
            cut(&format!("Failed expression: `{}`.", on_one_line(expression)), MAX_MESSAGE_LENGTH)
        };
        let message = message.unwrap_or_else(default);
        Some(Self {
            name: name.clone(),
            condition: condition?,
            message,
            message_expression,
            fix,
            reads,
        })
    }
}

fn mistake(what: &str, name: &str, error: &CompileError) -> String {
    format!("of {what} {} has a mistake at {error}", quoted(name))
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A YAML block has line breaks, and a finding is one line.
fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
