//! Runs house rules: once for the workload, or once for each flavor that it could get.

use std::collections::BTreeMap;

use super::inputs::{self, FLAVOR};
use super::{HouseRule, MAX_MESSAGE_LENGTH, RuleReads};
use crate::expression::EvalError;
use crate::expression::value::Value;
use crate::model::facts::MissingFact;
use crate::model::placement::Flavor;
use crate::model::prose::{cut, printable};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::pricing::UnreadablePrice;
use crate::policy::snapshot::FactSource;

/// The steps that one evaluation of a rule may take, with its variables and its message.
const MAX_STEPS: u64 = 1_000_000;
/// The steps for all of a policy's rules on one workload. Its flavor rules get as many again.
const MAX_STEPS_PER_POLICY: u64 = 3 * MAX_STEPS;

/// Why a rule does not hold, or is not known to.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The rule is false. The text is its message.
    Broken(String),
    /// The rule cannot be evaluated. The text is a clause that says why.
    Undecidable(String),
    /// The rule reads a price that an administrator has mistyped.
    UnreadablePrice(UnreadablePrice),
    Lacks(MissingInput),
}

#[derive(Clone, Debug, PartialEq)]
pub enum MissingInput {
    Fact(MissingFact),
    /// There is no request, as in `check` without `--as`.
    User,
    /// The workload has no queue, and so no flavor. Whether that is allowed is up to `queue.required`.
    Queue,
    /// A journal entry does not have this.
    NotRecorded(&'static str),
}

/// The failures of the rules that read `flavor`, by the policy's name and then the flavor's. Each has the
/// rule's index in its policy.
#[derive(Default)]
pub struct FlavorFailures(BTreeMap<String, BTreeMap<String, Vec<(usize, Failure)>>>);

impl FlavorFailures {
    /// Tries each such rule on each flavor that the workload's queue offers.
    pub fn of(context: &EvalContext<'_>) -> Self {
        let mut failures = Self::default();
        let offered = context.route.supplies().iter().flat_map(|supply| &supply.offered);
        let flavors: BTreeMap<&str, &Flavor> = offered.map(|it| (it.name.as_str(), *it)).collect();
        for policy in context.policies.iter().filter(|it| it.house_rules.reads.flavor()) {
            let mut evaluator = Evaluator::new(context, policy, &policy.house_rules.flavor_reads);
            let by_flavor = failures.0.entry(policy.name.clone()).or_default();
            for flavor in flavors.values() {
                by_flavor.insert(flavor.name.clone(), evaluator.failures(Some(flavor)));
            }
        }
        failures
    }
}

impl EvalContext<'_> {
    /// Returns the policy's rules that do not read `flavor`, and do not hold.
    pub fn house_failures<'p>(&self, policy: &'p Policy) -> Vec<(&'p HouseRule, Failure)> {
        let failures =
            Evaluator::new(self, policy, &policy.house_rules.reads).failures(None).into_iter();
        failures.filter_map(|(index, it)| Some((policy.house_rules.all.get(index)?, it))).collect()
    }

    /// Returns the policy's rules that do not hold on this flavor of the workload's queue.
    pub fn flavor_failures<'p>(
        &self,
        policy: &'p Policy,
        flavor: &Flavor,
    ) -> impl Iterator<Item = (&'p HouseRule, &Failure)> {
        let all = policy
            .house_rules
            .reads
            .flavor()
            .then(|| self.flavor_failures.get_or_init(|| FlavorFailures::of(self)));
        let found = all.and_then(|all| all.0.get(&policy.name)?.get(&flavor.name));
        found
            .into_iter()
            .flatten()
            .filter_map(|(index, it)| Some((policy.house_rules.all.get(*index)?, it)))
    }

    /// Returns whether one of the policy's rules is false on the flavor, and no exception waives that.
    ///
    /// A rule that cannot be evaluated rules nothing out, because steering would outlast its correction.
    pub fn house_rules_forbid(&self, policy: &Policy, flavor: &Flavor) -> bool {
        self.flavor_failures(policy, flavor).any(|(rule, failure)| {
            let waiver = || self.exception_for(Code::FailedValidation, Some(&rule.name));
            matches!(failure, Failure::Broken(_)) && waiver().is_none()
        })
    }
}

struct Evaluator<'a> {
    context: &'a EvalContext<'a>,
    policy: &'a Policy,
    inputs: Vec<(&'static str, Value<'a>)>,
    steps_left: u64,
}

impl<'a> Evaluator<'a> {
    fn new(context: &'a EvalContext<'a>, policy: &'a Policy, reads: &RuleReads) -> Self {
        let inputs = inputs::values(context, reads);
        Self { context, policy, inputs, steps_left: MAX_STEPS_PER_POLICY }
    }

    /// Evaluates the rules that read `flavor` or, given None, the others.
    fn failures(&mut self, flavor: Option<&'a Flavor>) -> Vec<(usize, Failure)> {
        let (context, rules) = (self.context, &self.policy.house_rules);
        self.inputs.retain(|(name, _)| *name != FLAVOR);
        self.inputs.extend(flavor.map(|it| (FLAVOR, inputs::flavor(context, it, &rules.reads))));
        let mut failures = Vec::new();
        for (index, rule) in rules.all.iter().enumerate() {
            if rule.reads.flavor() == flavor.is_some() && !is_judged_elsewhere(context, &rule.reads)
            {
                let failure =
                    missing_input(context, &rule.reads, flavor).or_else(|| self.evaluate(rule));
                failures.extend(failure.map(|failure| (index, failure)));
            }
        }
        failures
    }

    fn evaluate(&mut self, rule: &HouseRule) -> Option<Failure> {
        let allowance = self.steps_left.min(MAX_STEPS);
        let mut steps = allowance;
        let failure = match rule.condition.test(&self.inputs, &mut steps) {
            Ok(true) => None,
            Ok(false) => {
                let computed = rule.message_expression.as_ref();
                let computed = computed.and_then(|it| it.text(&self.inputs, &mut steps).ok());
                let computed = computed.as_deref().map(str::trim).filter(|it| !it.is_empty());
                // Escaping makes text longer, so it is cut both before and after.
                let message = cut(computed.unwrap_or(&rule.message), MAX_MESSAGE_LENGTH);
                Some(Failure::Broken(cut(&printable(&message), MAX_MESSAGE_LENGTH)))
            }
            Err(EvalError::Failed(cause)) => Some(Failure::Undecidable(printable(&cause))),
            Err(EvalError::TooManySteps) if allowance == MAX_STEPS => Some(Failure::Undecidable(
                format!("it exceeds the cost limit of {MAX_STEPS} steps"),
            )),
            Err(EvalError::TooManySteps) => Some(Failure::Undecidable(format!(
                "the policy's rules together exceed the cost limit of {MAX_STEPS_PER_POLICY} steps"
            ))),
        };
        self.steps_left -= allowance - steps;
        failure
    }
}

/// Returns whether the rule was judged at apply and cannot be now, or will be at the check and cannot be yet.
fn is_judged_elsewhere(context: &EvalContext<'_>, reads: &RuleReads) -> bool {
    let (workload, is_only_at_apply) = (context.workload, reads.only_at_apply().is_some());
    if context.is_at_check()
        && (is_only_at_apply || (workload.awaits_partial_admission && reads.size()))
    {
        return true;
    }
    // The check counts the GPUs of a claim template once that exists.
    !workload.uncountable.is_empty()
        && workload.uncountable.iter().all(|it| it.is_awaited)
        && reads.pods()
        && !is_only_at_apply
        && context.route.asks_our_check(&context.snapshot.facts) == Ok(true)
}

/// Returns why the rule cannot be evaluated, if it reads something that is not known. It could otherwise
/// test for that with `has()`, and pass.
fn missing_input(
    context: &EvalContext<'_>,
    reads: &RuleReads,
    flavor: Option<&Flavor>,
) -> Option<Failure> {
    let (workload, is_at_check) = (context.workload, context.is_at_check());
    let lacks = |input| Some(Failure::Lacks(input));
    let is_from_files = context.snapshot.source == FactSource::Files;
    if (reads.request() && context.user_info.is_none())
        || (reads.submitter() && context.submitter.is_none() && is_from_files)
    {
        return lacks(MissingInput::User);
    }
    match &context.namespace {
        Err(need) if reads.namespace() => return lacks(MissingInput::Fact(need.clone())),
        Ok(Some(namespace)) if reads.namespace_annotations() && namespace.annotations.is_none() => {
            return lacks(MissingInput::NotRecorded("the Namespace's annotations"));
        }
        _ => {}
    }
    if let Some(uncountable) = workload.uncountable.first().filter(|_| reads.pods()) {
        return match workload.missing_facts().next() {
            Some(need) if context.snapshot.source != FactSource::ServedFiles => {
                lacks(MissingInput::Fact(need.clone()))
            }
            _ => Some(Failure::Undecidable(format!(
                "the GPUs of {} cannot be counted",
                uncountable.field
            ))),
        };
    }
    // An entry without requests is from release 0.1.0, which recorded no priority class either.
    if let Some(set) = workload.pod_sets.iter().find(|set| set.requests.is_none()) {
        if is_at_check && (reads.cpu_or_memory() || reads.priority_class()) {
            return lacks(MissingInput::NotRecorded("the pods' CPU, memory and priority class"));
        }
        if reads.cpu_or_memory() {
            return Some(Failure::Undecidable(format!(
                "a CPU or memory request in {} is not a valid quantity",
                set.spec_path()
            )));
        }
    }
    let flavor = flavor?;
    if reads.flavor_annotations() && flavor.other_annotations.is_none() {
        return lacks(MissingInput::NotRecorded("the flavor's annotations"));
    }
    UnreadablePrice::of_flavor(flavor).filter(|_| reads.price()).map(Failure::UnreadablePrice)
}
