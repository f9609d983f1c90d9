//! What the rules of one policy report about one workload.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::model::facts::MissingFact;
use crate::model::field::Malformed;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::policy::context::EvalContext;
use crate::policy::exception::Exception;
use crate::policy::finding::{Code, HouseRuleRef};

/// A broken rule. The engine turns a violation into a `Finding` by choosing its action.
#[derive(Debug)]
pub struct Violation {
    pub code: Code,
    pub field: FieldPath,
    /// The rest of a sentence that starts with the field.
    pub problem: String,
    pub fix: String,
    /// Whether the violation only warns, even in Enforce mode.
    pub is_warning_only: bool,
    /// Whether the violation says that the policy could not be evaluated, and so may hide any
    /// other violation.
    pub replaces_all_rules: bool,
    /// Whether the violation refuses even the job of a schedule, because no check would hold it.
    pub refuses_scheduled_job: bool,
    /// The name of the exception that waives the violation.
    pub exception: Option<String>,
    pub rule: Option<HouseRuleRef>,
    /// Whether the update asks for more of these under a house rule that reads them. That is never excused.
    pub(super) raises_cpu_or_memory: bool,
    /// The offending values, such as images or label keys. An exception can name them, and an
    /// update that adds one makes the violation worse.
    values: Vec<String>,
    /// The offending quantity, such as GPUs or seconds. An update that raises it makes the
    /// violation worse.
    amount: u128,
}

impl Violation {
    pub(super) fn with_values<T: Into<String>>(
        &mut self,
        values: impl IntoIterator<Item = T>,
    ) -> &mut Self {
        self.values.extend(values.into_iter().map(Into::into));
        self
    }

    pub(super) fn with_amount(&mut self, amount: impl Into<u128>) -> &mut Self {
        self.amount = amount.into();
        self
    }

    pub(super) fn warning_only_if(&mut self, is_warning_only: bool) -> &mut Self {
        self.is_warning_only = is_warning_only;
        self
    }

    pub(super) fn waive(&mut self, exception: &Exception) {
        self.fix = format!(
            "Exception {} waives this until {}.",
            quoted(&exception.name),
            exception.spec.expires
        );
        self.exception = Some(exception.name.clone());
    }

    /// Returns the exception for the first value if every value is waived, or else an exception
    /// that waives the whole code.
    fn find_exception<'a>(&self, context: &EvalContext<'a>) -> Option<&'a Exception> {
        let mut per_value =
            self.values.iter().map(|value| context.exception_for(self.code, Some(value)));
        if let Some(first) = per_value.next().flatten()
            && per_value.all(|exception| exception.is_some())
        {
            return Some(first);
        }
        context.exception_for(self.code, None)
    }
}

/// A rule that could not be applied, because a fact is missing.
#[derive(Debug)]
pub struct SkippedRule {
    pub rule: Cow<'static, str>,
    /// The missing fact, in words.
    pub needs: String,
    /// The fact that the caller should read before it evaluates again, if there is one.
    pub fact_to_read: Option<MissingFact>,
    /// Whether the rule could have refused the workload, had it run.
    pub could_refuse: bool,
    /// Whether to show the rule to the user. A rule that the policy does not set is not shown.
    pub is_reported: bool,
}

#[derive(Debug, Default)]
pub struct RuleResults {
    pub violations: Vec<Violation>,
    pub skipped: Vec<SkippedRule>,
    pub team: Option<String>,
}

impl RuleResults {
    /// Adds a violation, and returns it so that the rule can set its values and its amount.
    pub fn add(
        &mut self,
        code: Code,
        field: FieldPath,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> &mut Violation {
        self.violations.push_mut(Violation {
            code,
            field,
            problem: problem.into(),
            fix: fix.into(),
            is_warning_only: false,
            replaces_all_rules: false,
            refuses_scheduled_job: false,
            exception: None,
            rule: None,
            raises_cpu_or_memory: false,
            values: Vec::new(),
            amount: 0,
        })
    }

    /// Records that `rule`, usually named by its field in the spec, cannot run without a fact.
    pub fn skip(&mut self, rule: &'static str, need: &MissingFact) -> &mut SkippedRule {
        self.skipped.push_mut(SkippedRule {
            rule: rule.into(),
            needs: need.to_string(),
            fact_to_read: Some(need.clone()),
            could_refuse: true,
            is_reported: true,
        })
    }

    pub fn add_malformed_policy(&mut self, error: &Malformed) {
        let problem = format!("cannot be judged, because the policy's {error}.");
        let fix = "Ask an administrator to fix the policy.";
        let violation = self.add(Code::MalformedPolicy, FieldPath::of("metadata"), problem, fix);
        violation.replaces_all_rules = true;
    }

    /// Marks the violations that the workload's exceptions waive.
    pub(super) fn apply_exceptions(&mut self, context: &EvalContext<'_>) {
        for violation in &mut self.violations {
            if violation.exception.is_none()
                && let Some(exception) = violation.find_exception(context)
            {
                violation.waive(exception);
            }
        }
    }
}

/// The violations of the object before an update, which that update may keep.
#[derive(Default)]
pub struct Excuses {
    /// The highest amount, by code and then by value. The key None is for the code as a whole.
    amounts: HashMap<Code, HashMap<Option<String>, u128>>,
}

impl Excuses {
    pub fn of(old: RuleResults) -> Self {
        let mut excuses = Self::default();
        for violation in old.violations.into_iter().filter(|old| !old.is_warning_only) {
            let by_value = excuses.amounts.entry(violation.code).or_default();
            for value in violation.values.into_iter().map(Some).chain([None]) {
                let amount = by_value.entry(value).or_default();
                *amount = violation.amount.max(*amount);
            }
        }
        excuses
    }

    /// Returns whether the old object had the same code, with every one of the values and at least the amount.
    pub fn cover(&self, violation: &Violation) -> bool {
        let mut values = violation.values.iter().cloned().map(Some).chain([None]);
        !violation.raises_cpu_or_memory
            && self.amounts.get(&violation.code).is_some_and(|by_value| {
                values.all(|value| by_value.get(&value).is_some_and(|old| *old >= violation.amount))
            })
    }
}
