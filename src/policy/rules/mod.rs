//! The rules, one family to a file. Each reports all that it finds; the policy's mode, and what
//! an update may keep, are applied afterwards.

mod ceilings;
mod hardware;
mod images;
mod labels;
mod queue;
mod quotas;

use std::collections::HashSet;

use super::compile::Policy;
use super::context::EvalContext;
use super::exception::Exception;
use super::finding::Code;
use super::grouping::grouped;
use crate::model::facts::MissingFact;
use crate::model::field::Malformed;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;

pub fn apply(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    labels::judge(context, policy, results);
    images::judge(context, policy, results);
    hardware::judge(context, policy, results);
    if !context.is_at_check() {
        queue::judge(context, policy, results);
    }
    ceilings::judge(context, policy, results);
    quotas::judge(context, policy, results);
    waive(context, results);
}

/// A violation is waived only if all that it is about is.
fn waive(context: &EvalContext<'_>, results: &mut RuleResults) {
    for violation in results.violations.iter_mut().filter(|violation| violation.waiver.is_none()) {
        let mut each =
            violation.values.iter().map(|value| context.waiver(violation.code, Some(value)));
        let by_values = each.next().flatten().filter(|_| each.all(|waiver| waiver.is_some()));
        if let Some(exception) = by_values.or_else(|| context.waiver(violation.code, None)) {
            violation.waived_by(exception);
        }
    }
}

#[derive(Debug)]
pub struct Violation {
    pub code: Code,
    pub field: FieldPath,
    /// The rest of a sentence that starts with the field.
    pub problem: String,
    pub fix: String,
    /// Only ever a warning.
    pub is_warning_only: bool,
    /// Whether it stands in for all of a policy's rules, and so may hide any violation.
    pub is_blanket: bool,
    /// The name of the exception that waives it.
    pub waiver: Option<String>,
    /// The offending values and their size. An update that adds none and raises neither is no worse.
    values: Vec<String>,
    amount: u128,
}

impl Violation {
    fn about<T: Into<String>>(&mut self, values: impl IntoIterator<Item = T>) -> &mut Self {
        self.values.extend(values.into_iter().map(Into::into));
        self
    }

    fn amount(&mut self, amount: impl Into<u128>) -> &mut Self {
        self.amount = amount.into();
        self
    }

    fn waived_by(&mut self, exception: &Exception) {
        self.fix = format!(
            "Exception {} waives this until {}.",
            quoted(&exception.name),
            exception.spec.expires
        );
        self.waiver = Some(exception.name.clone());
    }

    fn warning_only(&mut self, is_warning_only: bool) -> &mut Self {
        self.is_warning_only = is_warning_only;
        self
    }
}

/// A rule that lacks a fact.
#[derive(Debug)]
pub struct SkippedRule {
    pub rule: &'static str,
    pub needs: String,
    pub need: Option<MissingFact>,
    /// Whether the rule could have refused, had it run.
    pub is_binding: bool,
    /// Whether the policy has written such a rule. The others are not worth a reader's time.
    pub is_listed: bool,
}

#[derive(Debug, Default)]
pub struct RuleResults {
    pub violations: Vec<Violation>,
    pub skipped: Vec<SkippedRule>,
    pub team: Option<String>,
}

impl RuleResults {
    pub fn add(
        &mut self,
        code: Code,
        field: FieldPath,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> &mut Violation {
        let (problem, fix) = (problem.into(), fix.into());
        let values = Vec::new();
        self.violations.push_mut(Violation {
            code,
            field,
            problem,
            fix,
            is_warning_only: false,
            is_blanket: false,
            waiver: None,
            values,
            amount: 0,
        })
    }

    pub fn skip(&mut self, rule: &'static str, need: &MissingFact) -> &mut SkippedRule {
        let (needs, need) = (need.to_string(), Some(need.clone()));
        self.skipped.push_mut(SkippedRule { rule, needs, need, is_binding: true, is_listed: true })
    }

    pub fn malformed_policy(&mut self, error: &Malformed) {
        let problem = format!("cannot be judged, because the policy's {error}.");
        let fix = "Ask an administrator to mend the policy.";
        self.add(Code::MalformedPolicy, FieldPath::of("metadata"), problem, fix).is_blanket = true;
    }

    /// Whether this results, on an object before its update, already holds all of `violation`.
    pub fn excuses(&self, violation: &Violation) -> bool {
        let alike = || {
            self.violations.iter().filter(|old| {
                old.code == violation.code && !old.is_warning_only && old.amount >= violation.amount
            })
        };
        let known: HashSet<&String> = alike().flat_map(|old| &old.values).collect();
        !violation.is_blanket
            && alike().next().is_some()
            && violation.values.iter().all(|value| known.contains(value))
    }
}

/// " The same is true in 2 more places."
fn elsewhere(places: usize) -> String {
    match places {
        0 | 1 => String::new(),
        _ => format!(
            " The same is true in {}.",
            crate::model::prose::counted(places - 1, "more place")
        ),
    }
}
