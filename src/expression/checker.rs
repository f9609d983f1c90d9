//! Gives each part of an expression its type, and finds the first mistake.

use std::collections::{BTreeSet, HashMap};

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, ListExpr, LiteralValue, MapExpr,
    SelectExpr, operators,
};

use super::functions::overloads_of;
use super::messages;
use super::types::Type;

/// The evaluator recurses, so the depth of an expression has to be bounded.
pub const MAX_DEPTH: usize = 48;

/// A type can double with each loop, as in `.map(x, {x: x})`, so its size is bounded too.
const MAX_TYPE_SIZE: usize = 64;

/// The functions that compare their arguments, or print them, and so read all of their fields.
const READ_WHOLE: [&str; 10] = [
    "_==_",
    "_!=_",
    "@in",
    "distinct",
    "indexOf",
    "lastIndexOf",
    "sets.contains",
    "sets.equivalent",
    "sets.intersects",
    "format",
];

/// The name under which an expression reads the ones that were defined before it.
pub const VARIABLES: &str = "variables";

const TYPE_NAMES: [&str; 13] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
];

/// The inputs and the fields that an expression may read.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    inputs: BTreeSet<&'static str>,
    /// Each is the name of an object type, and that of its field.
    fields: BTreeSet<(&'static str, &'static str)>,
}

impl Reads {
    pub fn input(&self, name: &str) -> bool {
        self.inputs.contains(name)
    }

    pub fn field(&self, object: &'static str, field: &'static str) -> bool {
        self.fields.contains(&(object, field))
    }

    pub fn fields_of(&self, object: &'static str) -> impl Iterator<Item = &'static str> {
        let from = self.fields.range((object, "")..);
        from.take_while(move |(other, _)| *other == object).map(|(_, field)| *field)
    }

    pub fn extend(&mut self, other: &Self) {
        self.inputs.extend(&other.inputs);
        self.fields.extend(&other.fields);
    }

    /// Notes every field of the objects in a value that is read whole, or whose type is about to be lost.
    fn add_all_of(&mut self, lost: &Type) {
        if let Type::Object(object) = lost {
            for (field, inner) in &object.fields {
                self.fields.insert((object.name, field));
                self.add_all_of(inner);
            }
        }
        for inner in lost.parameters() {
            self.add_all_of(inner);
        }
    }
}

/// What the checker knows of an entry of `variables`.
pub struct Variable {
    pub name: String,
    pub result: Type,
    pub depth: usize,
}

/// What a name in the expression stands for.
#[derive(Clone, Copy)]
pub enum Meaning {
    /// The entry of `variables` at this index.
    Variable(usize),
    TypeName,
    /// A call of the function with this name, which may have dots.
    Function {
        name: &'static str,
        is_method: bool,
    },
}

/// What the checker found out. The maps are by the id of each part of the expression.
#[derive(Default)]
pub struct Checked {
    pub types: HashMap<u64, Type>,
    pub meanings: HashMap<u64, Meaning>,
    pub reads: Reads,
    pub depth: usize,
}

/// A mistake, with the id of the part that has it.
pub struct TypeError {
    pub id: u64,
    pub problem: String,
}

type Found = Result<Type, TypeError>;

pub fn check(
    expression: &IdedExpr,
    inputs: &[(&'static str, Type)],
    variables: &[Variable],
) -> Result<(Type, Checked), TypeError> {
    let mut checker =
        Checker { inputs, variables, locals: Vec::new(), depth: 0, checked: Checked::default() };
    Ok((checker.check(expression)?, checker.checked))
}

struct Checker<'a> {
    inputs: &'a [(&'static str, Type)],
    variables: &'a [Variable],
    /// The names that the enclosing loops bind, innermost last.
    locals: Vec<(&'a str, Type)>,
    depth: usize,
    checked: Checked,
}

fn fail<T>(id: u64, problem: impl Into<String>) -> Result<T, TypeError> {
    Err(TypeError { id, problem: problem.into() })
}

impl<'a> Checker<'a> {
    fn check(&mut self, expression: &'a IdedExpr) -> Found {
        let id = expression.id;
        self.depth += 1;
        self.reach(id, self.depth)?;
        let found = match &expression.expr {
            _ if self.global_name(expression).is_some_and(|it| TYPE_NAMES.contains(&&*it)) => {
                self.checked.meanings.insert(id, Meaning::TypeName);
                Type::Meta
            }
            Expr::Literal(literal) => type_of_literal(literal),
            Expr::Ident(name) => self.name(id, name)?,
            Expr::Select(select) => self.select(id, select)?,
            Expr::Call(call) => self.call(id, call)?,
            Expr::List(list) => self.list(list)?,
            Expr::Map(map) => self.map(map)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::Struct(_) | Expr::Unspecified => fail(id, "a rule cannot create objects")?,
        };
        if found.size() > MAX_TYPE_SIZE {
            return fail(id, "its lists and maps are nested too deeply");
        }
        self.depth -= 1;
        self.checked.types.insert(id, found.clone());
        Ok(found)
    }

    fn reach(&mut self, id: u64, depth: usize) -> Result<(), TypeError> {
        self.checked.depth = self.checked.depth.max(depth);
        if depth > MAX_DEPTH { fail(id, messages::too_deep()) } else { Ok(()) }
    }

    /// Returns the dotted name that the expression spells, unless a loop binds its first part.
    fn global_name(&self, mut expression: &IdedExpr) -> Option<String> {
        let mut parts = Vec::new();
        while let Expr::Select(SelectExpr { operand, field, test: false }) = &expression.expr {
            parts.push(field.as_str());
            expression = operand;
        }
        let Expr::Ident(root) = &expression.expr else { return None };
        parts.push(root.trim_start_matches('.'));
        parts.reverse();
        self.locals.iter().all(|(local, _)| local != root).then(|| parts.join("."))
    }

    fn name(&mut self, id: u64, name: &str) -> Found {
        if let Some((_, found)) = self.locals.iter().rfind(|(local, _)| *local == name) {
            return Ok(found.clone());
        }
        let name = name.trim_start_matches('.');
        if let Some((input, found)) = self.inputs.iter().find(|(input, _)| *input == name) {
            self.checked.reads.inputs.insert(input);
            return Ok(found.clone());
        }
        let known: Vec<_> = self.locals.iter().chain(self.inputs).collect();
        let variables = self.variables.iter().map(|it| it.name.as_str());
        fail(id, messages::unknown_name(name, &known, variables))
    }

    fn select(&mut self, id: u64, select: &'a SelectExpr) -> Found {
        let SelectExpr { operand, field, test } = select;
        let found = if self.global_name(operand).as_deref() == Some(VARIABLES) {
            let mut variables = self.variables.iter().enumerate();
            let Some((index, variable)) = variables.find(|(_, it)| it.name == *field) else {
                let earlier = self.variables.iter().map(|it| it.name.as_str());
                return fail(id, messages::unknown_variable(field, earlier));
            };
            self.reach(id, self.depth + variable.depth)?;
            self.checked.meanings.insert(id, Meaning::Variable(index));
            variable.result.clone()
        } else {
            let operand = self.check(operand)?;
            if *test {
                may_be_absent(id, &operand, field)?;
            }
            self.field(id, &operand, field)?
        };
        Ok(if *test { Type::Bool } else { found })
    }

    fn field(&mut self, id: u64, parent: &Type, name: &str) -> Found {
        match parent {
            Type::Dyn | Type::Unset => Ok(Type::Dyn),
            Type::Optional(inner) => self.field(id, inner, name).map(Type::optional),
            Type::Map(key, value) if key.common(&Type::String).is_some() => Ok((**value).clone()),
            Type::Object(object) => match object.fields.iter().find(|(field, _)| *field == name) {
                Some((field, found)) => {
                    self.checked.reads.fields.insert((object.name, field));
                    Ok(found.clone())
                }
                None => fail(id, messages::unknown_field(object, name)),
            },
            _ => fail(id, messages::no_fields(parent, name)),
        }
    }

    fn call(&mut self, id: u64, call: &'a CallExpr) -> Found {
        if let (operators::OPT_SELECT, [operand, field]) = (&*call.func_name, &*call.args)
            && let Expr::Literal(LiteralValue::String(field)) = &field.expr
        {
            let operand = match self.check(operand)? {
                Type::Optional(inner) => *inner,
                other => other,
            };
            may_be_absent(id, &operand, field)?;
            return self.field(id, &operand, field).map(Type::optional);
        }
        // In `sets.contains(a, b)`, the target is a part of the function's name.
        let prefix = call.target.as_ref().and_then(|target| self.global_name(target));
        let qualified = prefix.map(|prefix| format!("{prefix}.{}", call.func_name));
        let (name, target) = match &qualified {
            Some(name) if messages::is_in_library(name) => (name.as_str(), None),
            _ => (call.func_name.trim_start_matches('.'), call.target.as_deref()),
        };
        let is_method = target.is_some();
        // A macro in the wrong form is reported first, because its variable would seem to be unknown.
        if messages::MACROS.contains(&name) {
            return fail(id, messages::misused_macro(name));
        }
        let arguments = target.into_iter().chain(&call.args).map(|it| self.check(it));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let Some(first) = overloads_of(name, is_method).next() else {
            return fail(id, messages::unknown_function(name, is_method));
        };
        if first.cost.is_some() {
            let name = first.signature.name;
            self.checked.meanings.insert(id, Meaning::Function { name, is_method });
        }

        let mut results =
            overloads_of(name, is_method).filter_map(|it| it.signature.result_for(&arguments));
        let Some(mut result) = results.next() else {
            return fail(id, messages::wrong_types(name, is_method, &arguments));
        };
        if arguments.iter().any(Type::has_dyn) && results.any(|other| other != result) {
            result = Type::Dyn;
        }
        // A comparison with `null` or `[]` looks at no field.
        let is_blank = |it: &Type| *it == Type::Null || it.parameters() == [&Type::Unset];
        if result.has_dyn() || (READ_WHOLE.contains(&name) && !arguments.iter().any(is_blank)) {
            for argument in &arguments {
                self.checked.reads.add_all_of(argument);
            }
        }
        Ok(result)
    }

    fn list(&mut self, list: &'a ListExpr) -> Found {
        let items = list.elements.iter().enumerate();
        let items = items.map(|(index, item)| (item, list.optional_indices.contains(&index)));
        self.items(items).map(Type::list)
    }

    fn map(&mut self, map: &'a MapExpr) -> Found {
        let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => Some(entry),
            EntryExpr::StructField(_) => None,
        });
        let keys = self.items(entries.clone().map(|entry| (&entry.key, false)))?;
        Ok(Type::map(keys, self.items(entries.map(|entry| (&entry.value, entry.optional)))?))
    }

    /// Returns the type that the items of a literal share. Each says whether it is written `?item`.
    fn items(&mut self, items: impl Iterator<Item = (&'a IdedExpr, bool)>) -> Found {
        let mut types = Vec::new();
        for (item, is_optional) in items {
            types.push(match self.check(item)? {
                Type::Optional(inner) if is_optional => *inner,
                found if !is_optional || found.is_open() => found,
                found => fail(item.id, format!("? needs an optional, and this is {found}"))?,
            });
        }
        let shared = types.iter().try_fold(Type::Unset, |shared, it| shared.common(it));
        let shared = shared.unwrap_or(Type::Dyn);
        if shared.has_dyn() {
            for lost in &types {
                self.checked.reads.add_all_of(lost);
            }
        }
        Ok(shared)
    }

    /// Checks what a macro such as `all` or `map` has been expanded to.
    fn comprehension(&mut self, it: &'a ComprehensionExpr) -> Found {
        let (index, item) = match self.check(&it.iter_range)? {
            Type::List(item) if it.iter_var2.is_none() => (*item, Type::Unset),
            Type::List(item) => (Type::Int, *item),
            Type::Map(key, value) => (*key, *value),
            Type::Dyn | Type::Unset => (Type::Dyn, Type::Dyn),
            other => fail(it.iter_range.id, format!("a loop needs a list or a map, not {other}"))?,
        };
        let (start, outer) = (self.check(&it.accu_init)?, self.locals.len());
        self.locals.extend([(it.accu_var.as_str(), start), (it.iter_var.as_str(), index)]);
        self.locals.extend(it.iter_var2.as_deref().map(|name| (name, item)));
        self.check(&it.loop_cond)?;
        let accumulated = self.check(&it.loop_step)?;
        self.locals.truncate(outer);
        self.locals.push((&it.accu_var, accumulated));
        let result = self.check(&it.result);
        self.locals.truncate(outer);
        result
    }
}

fn may_be_absent(id: u64, parent: &Type, field: &str) -> Result<(), TypeError> {
    match parent {
        Type::Object(object) if object.never_absent.contains(&field) => {
            fail(id, messages::never_absent(object, field))
        }
        _ => Ok(()),
    }
}

fn type_of_literal(literal: &LiteralValue) -> Type {
    match literal {
        LiteralValue::Boolean(_) => Type::Bool,
        LiteralValue::Bytes(_) => Type::Bytes,
        LiteralValue::Double(_) => Type::Double,
        LiteralValue::Int(_) => Type::Int,
        LiteralValue::Null => Type::Null,
        LiteralValue::String(_) => Type::String,
        LiteralValue::UInt(_) => Type::Uint,
    }
}
