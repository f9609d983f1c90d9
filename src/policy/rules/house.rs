//! Reports the house rules that a workload breaks, or that cannot be evaluated for it.

use super::ceilings::size_of;
use super::hardware::{how_to_get, placement_field, reachable_flavors};
use super::results::{RuleResults, SkippedRule, Violation};
use crate::model::path::FieldPath;
use crate::model::placement::Flavor;
use crate::model::prose::{joined, quoted};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::{Code, HOUSE_RULE_PREFIX, HouseRuleRef, NEEDS_USER};
use crate::policy::house_rules::HouseRule;
use crate::policy::house_rules::evaluation::{Failure, MissingInput};
use crate::policy::route::{ResourceSupply, Route};

const DEFAULT_FIX: &str = "Change the workload, or ask an administrator for an exception.";

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    if policy.house_rules.all.is_empty() {
        return;
    }
    for (rule, failure) in context.house_failures(policy) {
        let report = Report { context, rule, field: FieldPath::of("spec") };
        if let Failure::Broken(message) = &failure {
            let problem = format!("breaks rule {}: {message}", quoted(&rule.name));
            report.add(
                Code::FailedValidation,
                problem,
                rule.fix.as_deref().unwrap_or(DEFAULT_FIX),
                results,
            );
        } else {
            report.add_undecided(&failure, "", results);
        }
    }
    if context.workload.is_accelerated() && policy.house_rules.reads.flavor() {
        check_flavors(context, policy, results);
    }
}

/// One supply with the flavors that it could get.
struct Choices<'a> {
    supply: &'a ResourceSupply<'a>,
    flavors: Vec<&'a Flavor>,
    /// Whether no policy rules out one of them.
    has_usable: bool,
    /// Whether every house rule is known to hold on such a one.
    has_passing: bool,
}

fn check_flavors(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let is_usable = |supply: &ResourceSupply<'_>, flavor: &Flavor| {
        let placement = &supply.set.placement;
        context.policy_allows_flavor(policy, flavor, placement)
            && context.may_have(flavor, placement)
    };
    let mut all = Vec::new();
    for supply in context.route.supplies() {
        let (_, flavors) = reachable_flavors(context, policy, supply);
        let mut usable = flavors.iter().filter(|flavor| is_usable(supply, flavor)).peekable();
        let has_usable = usable.peek().is_some();
        let has_passing = usable.any(|flavor| {
            context.flavor_failures(policy, flavor).all(|(_, it)| matches!(it, Failure::Broken(_)))
        });
        all.push(Choices { supply, flavors, has_usable, has_passing });
    }

    for rule in policy.house_rules.all.iter().filter(|rule| rule.reads.flavor()) {
        match &context.route {
            Route::Unknown(need) => skip(rule, &MissingInput::Fact(need.clone()), results),
            Route::Through { .. } | Route::Offered(_) => {}
            _ if context.workload.queueing.is_queued_by_another => {}
            _ => skip(rule, &MissingInput::Queue, results),
        }
        let failures = all.iter().flat_map(|choices| {
            choices.flavors.iter().filter_map(move |flavor| {
                let (_, failure) =
                    context.flavor_failures(policy, flavor).find(|(it, _)| it.name == rule.name)?;
                Some((choices, *flavor, failure))
            })
        });
        let (broken, undecided): (Vec<_>, Vec<_>) =
            failures.partition(|(.., it)| matches!(it, Failure::Broken(_)));

        // Of several pod sets, the one that has no other flavor left is reported.
        if let Some((choices, _, Failure::Broken(message))) =
            broken.iter().min_by_key(|(it, ..)| it.has_usable)
        {
            let Choices { supply, has_usable, .. } = choices;
            let names = broken
                .iter()
                .filter(|(it, ..)| std::ptr::eq(*it, *choices))
                .map(|(_, it, _)| &it.name);
            let verb = if *has_usable { "may get" } else { "gets" };
            let problem = format!(
                "{verb} flavor {}, on which it breaks rule {}: {message}",
                joined(names, "or"),
                quoted(&rule.name)
            );
            let others: Vec<_> = supply
                .offered
                .iter()
                .filter(|it| is_usable(supply, it))
                .map(|it| how_to_get(it))
                .collect();
            let fix = match &rule.fix {
                Some(fix) => fix.clone(),
                None if others.is_empty() => DEFAULT_FIX.to_owned(),
                None => format!("Ask for {}.", joined(others, "or")),
            };
            let report = Report { context, rule, field: placement_field(supply.set) };
            report.add(Code::FailedValidation, problem, &fix, results).warning_only_if(*has_usable);
        }

        // A mistake in a rule is refused at apply, where someone sees it. Work that was accepted waits for the
        // flavor that Kueue assigns, and so does work under a mistyped price.
        let can_wait = |choices: &Choices<'_>, failure: &Failure| {
            choices.has_passing
                && (context.is_at_check() || matches!(failure, Failure::UnreadablePrice(_)))
        };
        if let Some((choices, flavor, failure)) =
            undecided.iter().min_by_key(|(it, _, failure)| can_wait(it, failure))
        {
            let report = Report { context, rule, field: placement_field(choices.supply.set) };
            if let Some(violation) =
                report.add_undecided(failure, &format!(" on flavor {}", flavor.name), results)
            {
                violation.warning_only_if(can_wait(choices, failure));
            }
        }
    }
}

/// Adds the violations of one rule.
struct Report<'a> {
    context: &'a EvalContext<'a>,
    rule: &'a HouseRule,
    field: FieldPath,
}

impl Report<'_> {
    /// A rule says only true or false, so an update makes it worse by asking for more: more pods or GPUs or,
    /// if the rule reads those, more CPU or memory.
    fn add<'r>(
        self,
        code: Code,
        problem: String,
        fix: &str,
        results: &'r mut RuleResults,
    ) -> &'r mut Violation {
        let (workload, reads) = (self.context.workload, &self.rule.reads);
        let violation = results.add(code, self.field, problem, fix);
        violation.rule =
            Some(HouseRuleRef { name: self.rule.name.clone(), reads_flavor: reads.flavor() });
        violation.raises_cpu_or_memory = reads.cpu_or_memory()
            && self.context.old.is_some_and(|old| workload.raises_requests(old));
        violation.with_values([&self.rule.name]).with_amount(size_of(workload))
    }

    /// Returns None for a rule that lacks an input, which is reported as skipped.
    fn add_undecided<'r>(
        self,
        failure: &Failure,
        place: &str,
        results: &'r mut RuleResults,
    ) -> Option<&'r mut Violation> {
        let (cause, fix) = match failure {
            Failure::Undecidable(cause) => {
                (cause.clone(), "Correct the workload, or ask an administrator to fix the rule.")
            }
            Failure::UnreadablePrice(price) => {
                (price.to_string(), "Ask an administrator to correct it.")
            }
            Failure::Lacks(input) => {
                skip(self.rule, input, results);
                return None;
            }
            Failure::Broken(_) => return None,
        };
        let problem =
            format!("cannot be judged by rule {}{place}: {cause}.", quoted(&self.rule.name));
        Some(self.add(Code::Undecidable, problem, fix, results))
    }
}

fn skip(rule: &HouseRule, input: &MissingInput, results: &mut RuleResults) {
    let (needs, fact_to_read) = match input {
        MissingInput::Fact(fact) => (fact.to_string(), Some(fact.clone())),
        MissingInput::User => (NEEDS_USER.to_owned(), None),
        MissingInput::Queue => ("a queue to give it a flavor".to_owned(), None),
        MissingInput::NotRecorded(what) => ((*what).to_owned(), None),
    };
    let rule = format!("{HOUSE_RULE_PREFIX}{}", rule.name).into();
    results.skipped.push(SkippedRule {
        rule,
        needs,
        fact_to_read,
        could_refuse: *input != MissingInput::Queue,
        is_reported: true,
    });
}
