//! Checks that work which is allowed can also start: that a flavor suits it, that it can afford the flavors
//! that it may get, and that its priority class exists.

use super::hardware::{self, fits_no_flavor, how_to_get, placement_field};
use super::queue::is_queue_required;
use super::results::RuleResults;
use super::wording::elsewhere;
use crate::model::keys;
use crate::model::labels;
use crate::model::prose::{joined, quoted};
use crate::policy::affordability::Unaffordable;
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::grouping::grouped;
use crate::policy::route::{ResourceSupply, Route};

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let Route::Through { supplies, .. } = &context.route else { return };
    let queue = format!("queue {}", quoted(context.queue.unwrap_or_default()));
    if !context.policies.iter().any(|policy| hardware::applies(policy)) {
        check_flavors(context, policy, &queue, supplies, results);
    }
    if context.is_first(policy) {
        check_class(context, results);
        for idle in &context.workload.queueing.idle_reservations {
            let field = idle.field.clone();
            results
                .add(Code::IdleReservation, field, &idle.problem, &idle.fix)
                .warning_only_if(true);
        }
        // A policy that does not enforce does not steer either, so it would warn of what Enforce avoids.
        if policy.enforces() {
            check_cost(context, supplies, results);
        }
    }
}

fn check_flavors(
    context: &EvalContext<'_>,
    policy: &Policy,
    queue: &str,
    supplies: &[ResourceSupply<'_>],
    results: &mut RuleResults,
) {
    let unserved = supplies.iter().filter(|supply| supply.eligible.is_empty());
    for (resource, supplies) in grouped(unserved.map(|supply| (supply.resource, supply))) {
        let Some(supply) = supplies.first() else { continue };
        // Kueue can be set to ignore a resource, so a queue without it may still start the job.
        let refuses = supply.fits_no_flavor() && is_queue_required(context, policy);
        if !refuses && !context.is_first(policy) {
            continue;
        }
        let (problem, fix) = if supply.fits_no_flavor() {
            let choices = joined(supply.offered.iter().map(|flavor| how_to_get(flavor)), "or");
            (fits_no_flavor(supply, queue), format!("Ask for {choices}, or use another queue."))
        } else {
            (
                format!("asks for {resource}, for which {queue} has no flavor."),
                "Use a queue that has it. In this one the job waits for ever, unless Kueue ignores that resource.".to_owned(),
            )
        };
        let problem = format!("{problem}{}", elsewhere(supplies.len()));
        results
            .add(Code::NoMatchingFlavor, placement_field(supply.set), problem, fix)
            .warning_only_if(!refuses)
            .with_values(supplies.iter().map(|supply| &supply.set.name));
    }
}

/// Warns of a flavor that the job cannot afford, and that steering has not ruled out.
fn check_cost(
    context: &EvalContext<'_>,
    supplies: &[ResourceSupply<'_>],
    results: &mut RuleResults,
) {
    let unaffordable = Unaffordable::of(context);
    let Some(limit) = &unaffordable.limit else { return };
    let found = supplies.iter().find_map(|supply| {
        let (dear, cheap): (Vec<_>, Vec<_>) = supply
            .assignable()
            .iter()
            .copied()
            .partition(|flavor| unaffordable.has(supply, flavor));
        (!dear.is_empty()).then_some((supply, dear, cheap))
    });
    let Some((supply, dear, mut cheap)) = found else { return };
    cheap.retain(|flavor| context.may_have(flavor, &supply.set.placement));
    let dear = joined(dear.iter().map(|flavor| &flavor.name), "or");
    let problem = format!("may get flavor {dear}, on which it would pass {limit} and be rejected.");
    let fix = format!("Ask for {}.", joined(cheap.into_iter().map(how_to_get), "or"));
    results.add(Code::OverBudget, placement_field(supply.set), problem, fix).warning_only_if(true);
}

/// Kueue makes no Workload for a job until its WorkloadPriorityClass exists.
fn check_class(context: &EvalContext<'_>, results: &mut RuleResults) {
    let (workload, classes) = (context.workload, &context.snapshot.facts.workload_priority_classes);
    if let Some(name) = labels::value(&workload.labels, keys::PRIORITY_CLASS)
        && !classes.is_forbidden
        && classes.get(name) == Ok(None)
    {
        let field = workload.label_path(keys::PRIORITY_CLASS);
        let problem = format!("is {}, and there is no such WorkloadPriorityClass.", quoted(name));
        let fix = "Correct the name. Kueue does not queue the job until the class exists.";
        results.add(Code::NotQueueable, field, problem, fix).warning_only_if(true);
    }
}
