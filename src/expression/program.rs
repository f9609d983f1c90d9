//! Compiles expressions, and evaluates them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use cel::common::ast::{IdedExpr, LiteralValue};
use cel::common::value::CowVal;
use cel::context::VariableResolver;
use cel::{Context, ParseErrors};

use super::checker::{self, MAX_DEPTH, Reads, TypeError, Variable};
use super::environment::{INSTRUMENTED, LIBRARY};
use super::functions::regex::Pattern;
use super::instrument::{self, Instrumented};
use super::types::Type;
use super::value::Value;
use super::{cost, messages};
use crate::model::prose::cut;

pub const MAX_LENGTH: usize = 4096;

/// A mistake in an expression. Lines and columns count from 1.
#[derive(Debug, PartialEq)]
pub struct CompileError {
    line: usize,
    column: usize,
    problem: String,
}

impl CompileError {
    fn at_start(problem: String) -> Self {
        Self { line: 1, column: 1, problem }
    }

    /// `offset` counts bytes.
    fn at(source: &str, offset: usize, problem: String) -> Self {
        let before = source.get(..source.floor_char_boundary(offset)).unwrap_or_default();
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        Self {
            line: before.matches('\n').count() + 1,
            column: last_line.chars().count() + 1,
            problem,
        }
    }

    fn of_syntax(errors: ParseErrors) -> Self {
        let Some(first) = errors.errors.into_iter().next() else {
            return Self::at_start("it cannot be parsed".to_owned());
        };
        let [line, column] = [first.pos.0, first.pos.1].map(|it| it.max(1).unsigned_abs());
        Self { line, column, problem: messages::of_syntax(&first) }
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.line, self.column, cut(&self.problem, 600))
    }
}

/// Compiles the expressions that share some inputs and `variables`.
pub struct Compiler<'a> {
    inputs: &'a [(&'static str, Type)],
    variables: Vec<Variable>,
    /// One for each of the variables.
    compiled: Vec<Compiled>,
}

/// An expression without the variables that it reads. Its reads and its patterns include theirs.
#[derive(Default)]
struct Compiled {
    instrumented: Instrumented,
    reads: Reads,
}

impl<'a> Compiler<'a> {
    pub fn new(inputs: &'a [(&'static str, Type)]) -> Self {
        Self { inputs, variables: Vec::new(), compiled: Vec::new() }
    }

    /// Lets later expressions read `variables.<name>`. After an error the name is still known, so that
    /// one mistake is reported once.
    pub fn define(&mut self, name: &str, source: &str) -> Result<(), CompileError> {
        let (outcome, (result, depth, compiled)) = match self.compile_part(source) {
            Ok(part) => (Ok(()), part),
            Err(error) => (Err(error), (Type::Dyn, 0, Compiled::default())),
        };
        self.variables.push(Variable { name: name.to_owned(), result, depth });
        self.compiled.push(compiled);
        outcome
    }

    /// Compiles an expression whose result must have the type `wanted`.
    pub fn compile(&self, source: &str, wanted: &Type) -> Result<Program, CompileError> {
        let (result, _, Compiled { instrumented, reads }) = self.compile_part(source)?;
        if result != *wanted && !result.is_open() {
            return Err(CompileError::at_start(format!("it must give a {wanted}, not {result}")));
        }
        let Instrumented { mut expression, patterns, variables } = instrumented;
        if let Some(last) = variables.last() {
            let slots = self.compiled.iter().take(last + 1).enumerate().map(|(index, it)| {
                let unused = || instrument::literal(LiteralValue::Null);
                if variables.contains(&index) {
                    it.instrumented.expression.clone()
                } else {
                    unused()
                }
            });
            expression = instrument::with_variables(slots.collect(), expression);
        }
        Ok(Program { expression, patterns, reads })
    }

    /// Returns the expression's type and its depth too.
    fn compile_part(&self, source: &str) -> Result<(Type, usize, Compiled), CompileError> {
        if source.trim().is_empty() {
            return Err(CompileError::at_start(
                "it is empty; in YAML, one that starts with ! needs quotes".to_owned(),
            ));
        }
        if source.chars().count() > MAX_LENGTH {
            return Err(CompileError::at_start(format!(
                "it is longer than {MAX_LENGTH} characters"
            )));
        }
        let parser = LIBRARY.parser().enable_ident_escape_syntax(true);
        let parsed = parser.max_recursion_depth(MAX_DEPTH as u16).parse_with_source_info(source);
        let (expression, positions) = parsed.map_err(CompileError::of_syntax)?;
        let locate = |TypeError { id, problem }| {
            let (start, _) = positions.offset_for(id).unwrap_or_default();
            CompileError::at(source, start as usize, problem)
        };
        let (result, checked) =
            checker::check(&expression, self.inputs, &self.variables).map_err(locate)?;
        let mut instrumented = instrument::rewrite(expression, &checked).map_err(locate)?;
        let mut reads = checked.reads;
        for variable in
            instrumented.variables.clone().iter().filter_map(|it| self.compiled.get(*it))
        {
            reads.extend(&variable.reads);
            instrumented.variables.extend(&variable.instrumented.variables);
            instrumented.patterns.extend(variable.instrumented.patterns.clone());
        }
        Ok((result, checked.depth, Compiled { instrumented, reads }))
    }
}

#[derive(Debug)]
pub struct Program {
    expression: IdedExpr,
    patterns: BTreeMap<String, Pattern>,
    pub reads: Reads,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EvalError {
    TooManySteps,
    /// The text is a clause for a message.
    Failed(String),
}

/// The values of the inputs, by name.
pub type Inputs<'a, 'v> = &'a [(&'static str, Value<'v>)];

impl Program {
    /// Evaluates a condition, and takes what that costs from `steps`. Too few steps are all spent.
    pub fn test(&self, inputs: Inputs<'_, '_>, steps: &mut u64) -> Result<bool, EvalError> {
        match self.evaluate(inputs, steps)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => Err(EvalError::Failed(format!("it gave {}, not a bool", other.type_of()))),
        }
    }

    pub fn text(&self, inputs: Inputs<'_, '_>, steps: &mut u64) -> Result<String, EvalError> {
        match self.evaluate(inputs, steps)? {
            cel::Value::String(text) => Ok(Arc::unwrap_or_clone(text)),
            other => Err(EvalError::Failed(format!("it gave {}, not a string", other.type_of()))),
        }
    }

    fn evaluate(&self, inputs: Inputs<'_, '_>, steps: &mut u64) -> Result<cel::Value, EvalError> {
        let names = Names { inputs, patterns: &self.patterns };
        let mut context = Context::with_env(Arc::clone(&INSTRUMENTED));
        context.set_variable_resolver(&names);
        let outcome = cost::within(std::mem::take(steps), || context.resolve(&self.expression));
        let (result, left) = outcome.ok_or(EvalError::TooManySteps)?;
        *steps = left;
        result.map_err(|error| EvalError::Failed(messages::of_evaluation(&error)))
    }
}

/// Evaluates an expression that reads no input, and returns its error if it has one.
pub fn try_constant(expression: &IdedExpr) -> Result<(), String> {
    let context = Context::with_env(Arc::clone(&INSTRUMENTED));
    let outcome = cost::within(u64::MAX, || context.resolve(expression));
    match outcome {
        Some((Err(error), _)) => Err(messages::of_evaluation(&error)),
        _ => Ok(()),
    }
}

struct Names<'a, 'v> {
    inputs: Inputs<'a, 'v>,
    patterns: &'a BTreeMap<String, Pattern>,
}

impl VariableResolver for Names<'_, '_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        match self.inputs.iter().find(|(input, _)| *input == name) {
            Some((_, value)) => Some(CowVal::Borrowed(&**value)),
            None => Some(CowVal::Borrowed(self.patterns.get(name)?)),
        }
    }
}
