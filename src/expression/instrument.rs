//! Rewrites a checked expression so that all of its work is charged for in steps.
//!
//! Loops are charged in advance for every round, functions by their [`cost::Cost`], and operators for the
//! operands whose size is not fixed.

use std::collections::{BTreeMap, BTreeSet};

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, ListExpr, LiteralValue, SelectExpr,
    operators,
};

use super::checker::{Checked, Meaning, TypeError};
use super::cost::BYTES_PER_STEP;
use super::environment::{
    CHARGE_COPY, CHARGE_KEY, CHARGE_LOOP, CHARGE_SEARCH, CHARGE_WHOLE, SORT_MAP, instrumented_name,
};
use super::functions::regex::{self, Pattern};
use super::program;
use super::types::Type;

/// The crate's name for the result of a loop so far. It builds a list or a map in place only if it finds
/// this name, unwrapped, where its macros have put it.
const ACCUMULATOR: &str = "@result";

/// The functions whose literal argument is parsed at once, so that a mistake in it is found early.
const PARSERS: [&str; 3] = ["duration", "timestamp", "quantity"];

#[derive(Clone, Debug, Default)]
pub struct Instrumented {
    pub expression: IdedExpr,
    /// The literal patterns, by the names under which the expression now reads them.
    pub patterns: BTreeMap<String, Pattern>,
    /// The indexes of the variables that it reads.
    pub variables: BTreeSet<usize>,
}

pub fn rewrite(expression: IdedExpr, checked: &Checked) -> Result<Instrumented, TypeError> {
    let mut rewriter = Rewriter { checked, instrumented: Instrumented::default(), steps: 0 };
    let expression = rewriter.charging(CHARGE_COPY, expression)?;
    Ok(Instrumented { expression, ..rewriter.instrumented })
}

/// Returns `body` with the variables that it reads. The crate evaluates each at its first use.
pub fn with_variables(variables: Vec<IdedExpr>, body: IdedExpr) -> IdedExpr {
    call("cel.@block", vec![part(Expr::List(ListExpr::new(variables))), body])
}

struct Rewriter<'a> {
    checked: &'a Checked,
    instrumented: Instrumented,
    /// The steps of the parts that have been rewritten so far: one for each, and more for a long literal.
    steps: u64,
}

type Rewritten = Result<IdedExpr, TypeError>;

fn part(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub fn literal(value: LiteralValue) -> IdedExpr {
    part(Expr::Literal(value))
}

fn text(text: impl Into<String>) -> IdedExpr {
    literal(LiteralValue::String(text.into().into()))
}

fn name(name: impl Into<String>) -> IdedExpr {
    part(Expr::Ident(name.into()))
}

fn call(function: impl Into<String>, args: Vec<IdedExpr>) -> IdedExpr {
    part(Expr::Call(CallExpr { func_name: function.into(), target: None, args }))
}

fn is_accumulator(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Ident(name) if name == ACCUMULATOR)
}

impl Rewriter<'_> {
    fn type_of(&self, expression: &IdedExpr) -> &Type {
        self.checked.types.get(&expression.id).unwrap_or(&Type::Dyn)
    }

    /// Returns whether the size of the expression's value is known without running it.
    fn is_bounded(&self, expression: &IdedExpr) -> bool {
        match &expression.expr {
            Expr::Literal(_) => true,
            Expr::List(list) => list.elements.iter().all(|item| self.is_bounded(item)),
            _ => self.type_of(expression).has_fixed_size(),
        }
    }

    /// Rewrites the expression, and passes its value through the function `charge`.
    fn charging(&mut self, charge: &str, expression: IdedExpr) -> Rewritten {
        let is_free = self.is_bounded(&expression) || is_accumulator(&expression);
        let expression = self.rewrite(expression)?;
        Ok(if is_free { expression } else { call(charge, vec![expression]) })
    }

    fn rewrite(&mut self, expression: IdedExpr) -> Rewritten {
        self.steps += 1;
        let (id, meaning) = (expression.id, self.checked.meanings.get(&expression.id).copied());
        let is_copied = self.is_copied_by_lookup(&expression);
        let rewritten = match (expression.expr, meaning) {
            (Expr::Select(SelectExpr { test: true, .. }), Some(Meaning::Variable(_))) => {
                literal(LiteralValue::Boolean(true.into()))
            }
            (_, Some(Meaning::Variable(index))) => {
                self.instrumented.variables.insert(index);
                name(format!("@index{index}"))
            }
            (expr, Some(Meaning::TypeName)) => part(expr),
            (Expr::Call(it), Some(Meaning::Function { name, is_method })) => {
                if let Some(choice) = self.field_or_default(name, &it)? {
                    return Ok(choice);
                }
                let target = it.target.filter(|_| is_method).map(|target| *target);
                self.function(id, name, is_method, target.into_iter().chain(it.args).collect())?
            }
            (Expr::Call(it), _) => self.operator(it)?,
            (Expr::Select(SelectExpr { operand, field, test: true }), _) => {
                let operand = self.rewrite(*operand)?.into();
                part(Expr::Select(SelectExpr { operand, field, test: true }))
            }
            // For `a.b.c`, the crate would first look for inputs named `a.b.c` and `a.b`.
            (Expr::Select(it), _) => {
                call(operators::INDEX, vec![self.rewrite(*it.operand)?, text(it.field)])
            }
            (Expr::List(mut list), _) => {
                let items = list.elements.into_iter().map(|item| self.charging(CHARGE_COPY, item));
                list.elements = items.collect::<Result<_, _>>()?;
                part(Expr::List(list))
            }
            (Expr::Map(mut map), _) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        entry.key = self.charging(CHARGE_COPY, std::mem::take(&mut entry.key))?;
                        entry.value =
                            self.charging(CHARGE_COPY, std::mem::take(&mut entry.value))?;
                    }
                }
                call(SORT_MAP, vec![part(Expr::Map(map))])
            }
            (Expr::Comprehension(it), _) => self.comprehension(*it)?,
            (Expr::Literal(value), _) => {
                self.steps += super::cost::bytes_of(&*value.to_val()) / BYTES_PER_STEP;
                literal(value)
            }
            (other, _) => part(other),
        };
        Ok(if is_copied { call(CHARGE_COPY, vec![rewritten]) } else { rewritten })
    }

    /// Returns whether the expression looks up a field or an item, and the crate copies what it finds.
    /// The crate borrows only along a path that starts at a name and has no optional on it.
    fn is_copied_by_lookup(&self, expression: &IdedExpr) -> bool {
        let Some(mut operand) = looked_into(expression) else { return false };
        while let Some(inner) = looked_into(operand) {
            operand = inner;
        }
        matches!(self.type_of(expression), Type::Optional(_))
            || !(matches!(operand.expr, Expr::Ident(_)) || self.is_bounded(expression))
    }

    /// Returns `a.?b.orValue(c)` as `has(a.b) ? a.b : c`, if `a` is the name of an object. An optional would
    /// copy the field twice, and the field is often a long list.
    fn field_or_default(
        &mut self,
        function: &str,
        it: &CallExpr,
    ) -> Result<Option<IdedExpr>, TypeError> {
        let (Some(Expr::Call(select)), [default]) =
            (it.target.as_ref().map(|target| &target.expr), it.args.as_slice())
        else {
            return Ok(None);
        };
        let [object, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }] =
            select.args.as_slice()
        else {
            return Ok(None);
        };
        if function != "orValue"
            || select.func_name != operators::OPT_SELECT
            || !matches!((&object.expr, self.type_of(object)), (Expr::Ident(_), Type::Object(_)))
        {
            return Ok(None);
        }
        self.steps += 2;
        let (object, field) = (self.rewrite(object.clone())?, field.inner().to_owned());
        let present = call(operators::INDEX, vec![object.clone(), text(field.clone())]);
        let has = part(Expr::Select(SelectExpr { operand: object.into(), field, test: true }));
        let choice = vec![has, present, self.rewrite(default.clone())?];
        Ok(Some(call(operators::CONDITIONAL, choice)))
    }

    fn operator(&mut self, it: CallExpr) -> Rewritten {
        let builds_result = it.args.first().is_some_and(is_accumulator);
        let has_bounded_side = it.args.iter().any(|operand| self.is_bounded(operand));
        let mut operands = Vec::new();
        for (index, operand) in it.args.into_iter().enumerate() {
            let charge = match (it.func_name.as_str(), index) {
                (operators::CONDITIONAL | operators::LOGICAL_AND | operators::LOGICAL_OR, _)
                | (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, 0) => None,
                (operators::INDEX | operators::OPT_INDEX, _) => Some(CHARGE_KEY),
                // A comparison ends with the shorter of its sides.
                (operators::EQUALS | operators::NOT_EQUALS, _) if has_bounded_side => None,
                (operators::EQUALS | operators::NOT_EQUALS, 0) => None,
                (operators::EQUALS | operators::NOT_EQUALS, _) => Some(CHARGE_WHOLE),
                (operators::IN, 1) => Some(CHARGE_SEARCH),
                (operators::ADD, _) if builds_result => None,
                _ => Some(CHARGE_COPY),
            };
            operands.push(match charge {
                Some(charge) => self.charging(charge, operand)?,
                None => self.rewrite(operand)?,
            });
        }
        Ok(match it.func_name.as_str() {
            // The crate builds an error for every `!`, in case it needs one.
            operators::LOGICAL_NOT => {
                operands.extend([false, true].map(|it| literal(LiteralValue::Boolean(it.into()))));
                call(operators::CONDITIONAL, operands)
            }
            // The result of `all` or `exists` so far is always a bool, because the crate holds errors back.
            operators::NOT_STRICTLY_FALSE => operands.pop().unwrap_or_default(),
            _ => call(it.func_name, operands),
        })
    }

    fn function(
        &mut self,
        id: u64,
        function: &str,
        is_method: bool,
        written: Vec<IdedExpr>,
    ) -> Rewritten {
        let mut arguments = Vec::new();
        let mut is_constant = true;
        for (index, argument) in written.into_iter().enumerate() {
            is_constant &= matches!(argument.expr, Expr::Literal(_));
            arguments.push(match &argument.expr {
                Expr::Literal(LiteralValue::String(source))
                    if index == 1 && regex::NAMES.contains(&function) =>
                {
                    let error = |problem| TypeError { id: argument.id, problem };
                    let key = format!("@pattern:{}", source.inner());
                    self.instrumented
                        .patterns
                        .insert(key.clone(), Pattern::literal(source).map_err(error)?);
                    name(key)
                }
                _ => self.rewrite(argument)?,
            });
        }
        match (function, self.checked.types.get(&id)) {
            ("or" | "orValue", _) => return Ok(lazy_default(function, arguments)),
            ("sum", Some(Type::Double)) => {
                arguments.push(literal(LiteralValue::Double(0.0.into())))
            }
            ("sum", Some(Type::Uint)) => arguments.push(literal(LiteralValue::UInt(0.into()))),
            ("sum", Some(Type::Duration)) => arguments.push(call("duration", vec![text("0s")])),
            _ => {}
        }
        let rewritten = call(instrumented_name(function, is_method), arguments);
        if is_constant && PARSERS.contains(&function) {
            // The crate cannot hand out a quantity, so the result is compared with something.
            let test =
                call(operators::EQUALS, vec![rewritten.clone(), literal(LiteralValue::Null)]);
            program::try_constant(&test).map_err(|problem| TypeError { id, problem })?;
        }
        Ok(rewritten)
    }

    fn comprehension(&mut self, mut it: ComprehensionExpr) -> Rewritten {
        let builds_map = it.accu_var == ACCUMULATOR && matches!(it.accu_init.expr, Expr::Map(_));
        let range = self.rewrite(it.iter_range)?;
        if it.accu_var != ACCUMULATOR {
            it.accu_init = self.charging(CHARGE_COPY, it.accu_init)?;
        }
        let before = self.steps;
        it.loop_cond = self.rewrite(it.loop_cond)?;
        it.loop_step = self.rewrite(it.loop_step)?;
        let per_round = LiteralValue::Int(((self.steps - before) as i64).into());
        it.iter_range = call(CHARGE_LOOP, vec![range, literal(per_round)]);
        it.result = self.charging(CHARGE_COPY, it.result)?;
        let rewritten = part(Expr::Comprehension(it.into()));
        Ok(if builds_map { call(SORT_MAP, vec![rewritten]) } else { rewritten })
    }
}

/// Returns the `a` of `a.b`, `a[b]`, `a.?b` or `a[?b]`.
fn looked_into(expression: &IdedExpr) -> Option<&IdedExpr> {
    let lookups = [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT];
    match &expression.expr {
        Expr::Select(select) => Some(&select.operand),
        Expr::Call(call) if lookups.contains(&call.func_name.as_str()) => call.args.first(),
        _ => None,
    }
}

/// Returns `a.or(b)` or `a.orValue(b)` in a form that evaluates `b` only if `a` is empty, as Kubernetes
/// does. The crate evaluates both, and so fails where the default is absent but not needed.
fn lazy_default(function: &str, mut arguments: Vec<IdedExpr>) -> IdedExpr {
    const HELD: &str = "@optional";
    let (default, optional) = (arguments.pop(), arguments.pop());
    let method = |method| call(instrumented_name(method, true), vec![name(HELD)]);
    let present = if function == "or" { name(HELD) } else { method("value") };
    let choice = vec![method("hasValue"), present, default.unwrap_or_default()];
    // CEL binds a name with a loop of no rounds.
    part(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: part(Expr::List(ListExpr::new(Vec::new()))),
        iter_var: "#unused".to_owned(),
        iter_var2: None,
        accu_var: HELD.to_owned(),
        accu_init: call(CHARGE_COPY, vec![optional.unwrap_or_default()]),
        loop_cond: literal(LiteralValue::Boolean(false.into())),
        loop_step: name(HELD),
        result: call(CHARGE_COPY, vec![call(operators::CONDITIONAL, choice)]),
    })))
}
