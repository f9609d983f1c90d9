//! The rules, one family to a file. Each reports all that it finds; the policy's mode, and what
//! an update may keep, are applied afterwards.

mod ceilings;
mod hardware;
mod images;
mod labels;
mod queue;
mod quotas;

use std::collections::HashSet;

use super::case::Case;
use super::compile::Policy;
use super::exception::Exception;
use super::finding::Code;
use crate::model::facts::Need;
use crate::model::field::Malformed;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;

pub fn apply(case: &Case<'_>, policy: &Policy, report: &mut Report) {
    labels::judge(case, policy, report);
    images::judge(case, policy, report);
    hardware::judge(case, policy, report);
    if !case.is_at_check() {
        queue::judge(case, policy, report);
    }
    ceilings::judge(case, policy, report);
    quotas::judge(case, policy, report);
    waive(case, report);
}

/// A violation is waived only if all that it is about is.
fn waive(case: &Case<'_>, report: &mut Report) {
    for violation in report.violations.iter_mut().filter(|violation| violation.waiver.is_none()) {
        let mut each =
            violation.values.iter().map(|value| case.waiver(violation.code, Some(value)));
        let by_values = each.next().flatten().filter(|_| each.all(|waiver| waiver.is_some()));
        if let Some(exception) = by_values.or_else(|| case.waiver(violation.code, None)) {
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
    pub is_advice: bool,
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

    fn advice(&mut self, is_advice: bool) -> &mut Self {
        self.is_advice = is_advice;
        self
    }
}

/// A rule that lacks a fact.
#[derive(Debug)]
pub struct Gap {
    pub rule: &'static str,
    pub needs: String,
    pub need: Option<Need>,
    /// Whether the rule could have refused, had it run.
    pub is_binding: bool,
    /// Whether the policy has written such a rule. The others are not worth a reader's time.
    pub is_listed: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub violations: Vec<Violation>,
    pub gaps: Vec<Gap>,
    pub team: Option<String>,
}

impl Report {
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
            is_advice: false,
            is_blanket: false,
            waiver: None,
            values,
            amount: 0,
        })
    }

    pub fn lacks(&mut self, rule: &'static str, need: &Need) -> &mut Gap {
        let (needs, need) = (need.to_string(), Some(need.clone()));
        self.gaps.push_mut(Gap { rule, needs, need, is_binding: true, is_listed: true })
    }

    pub fn malformed_policy(&mut self, mistake: &Malformed) {
        let problem = format!("cannot be judged, because the policy's {mistake}.");
        let fix = "Ask an administrator to mend the policy.";
        self.add(Code::MalformedPolicy, FieldPath::of("metadata"), problem, fix).is_blanket = true;
    }

    /// Whether this report, on an object before its update, already holds all of `violation`.
    pub fn excuses(&self, violation: &Violation) -> bool {
        let alike = || {
            self.violations.iter().filter(|old| {
                old.code == violation.code && !old.is_advice && old.amount >= violation.amount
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

/// Groups items by key, keeping the order in which each key first appears.
pub(super) fn grouped<K: Ord + Clone, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let mut places = std::collections::BTreeMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for (key, item) in items {
        let place = *places.entry(key.clone()).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, group)) => group.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups
}
