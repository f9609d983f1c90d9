//! Checks the ceilings on one workload: GPUs, run time, GPU-hours and cost.

use super::results::RuleResults;
use super::wording::asks_for;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::joined;
use crate::model::workload::{Uncountable, Workload};
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::pricing;
use crate::policy::route::Route;
use crate::policy::run_time::RunTime;
use crate::policy::snapshot::FactSource;

pub fn check(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let workload = context.workload;
    let max_gpus = policy.spec.max_gpus_per_workload.map(Gpus::whole);
    let limits_usage = policy.max_gpu_time.is_some() || policy.max_cost.is_some();
    if !workload.uncountable.is_empty() {
        check_uncountable(context, policy, max_gpus.is_some() || limits_usage, results);
    }

    let gpus = workload.gpus_per_group();
    if let Some(limit) = max_gpus
        && gpus > limit
    {
        let problem = format!("{}, and one workload may have {limit}.", asks_for(workload));
        let fix = format!("Ask for {} or fewer.", limit.counted());
        results
            .add(Code::OverWorkloadGpus, FieldPath::of("spec"), problem, fix)
            .with_amount(gpus.units());
    }

    let needs_run_time = policy.max_run_time.is_some() || (limits_usage && gpus > Gpus::ZERO);
    if !policy.has_run_time_for(workload)
        || !(needs_run_time || policy.enforces_run_time_of(workload))
    {
        return;
    }
    match context.run_time() {
        Ok(Some(run_time)) => check_run_time(context, policy, &run_time, results),
        Ok(None) if needs_run_time => {
            let problem = "gives no run time, so the policy's ceilings cannot be checked.";
            add_undecidable(
                context,
                workload.metadata.clone(),
                problem,
                &how_to_give_a_run_time(),
                results,
            );
        }
        Ok(None) => {}
        Err(error) => {
            add_undecidable(
                context,
                error.field,
                &format!("{}.", error.problem),
                "Correct the value.",
                results,
            );
        }
    }
}

fn check_uncountable(
    context: &EvalContext<'_>,
    policy: &Policy,
    has_ceiling: bool,
    results: &mut RuleResults,
) {
    let is_limited = has_ceiling || context.is_capped_by(policy) || context.is_budgeted();
    let asks_our_check = context.route.asks_our_check(&context.snapshot.facts) == Ok(true);
    let size = size_of(context.workload);
    for Uncountable { field, problem, fix, need, is_awaited } in &context.workload.uncountable {
        if let Some(need) = need
            && context.snapshot.source != FactSource::ServedFiles
        {
            // The code that read the workload has already asked for this fact.
            results.skip("the count of GPUs", need).fact_to_read = None;
            continue;
        }
        // A ComputeDomain's claim template is created a moment after the ComputeDomain. The
        // AdmissionCheck counts the GPUs once the template exists.
        let is_counted_later = *is_awaited && asks_our_check;
        let violation = results.add(Code::Undecidable, field.clone(), problem, fix);
        violation
            .with_values([problem])
            .with_amount(size)
            .warning_only_if(is_counted_later || !is_limited);
    }
}

/// Adds a violation for something that cannot be measured.
fn add_undecidable(
    context: &EvalContext<'_>,
    field: FieldPath,
    problem: &str,
    fix: &str,
    results: &mut RuleResults,
) {
    let violation = results.add(Code::Undecidable, field, problem, fix);
    violation.with_values([problem]).with_amount(size_of(context.workload));
}

/// Returns the amount of such a violation, so that an update that adds pods or GPUs makes it worse.
pub(super) fn size_of(workload: &Workload) -> u128 {
    let accelerated = workload.pod_sets.iter().filter(|set| set.is_accelerated());
    let size: u128 =
        accelerated.map(|set| u128::from(set.count) + u128::from(set.gpus.units())).sum();
    size.saturating_mul(workload.groups.into())
}

fn how_to_give_a_run_time() -> String {
    let [annotation, _] = keys::ESTIMATED_HOURS;
    format!("Add the annotation {annotation}, such as \"4\".")
}

fn check_run_time(
    context: &EvalContext<'_>,
    policy: &Policy,
    run_time: &RunTime,
    results: &mut RuleResults,
) {
    let (workload, seconds) = (context.workload, run_time.seconds);
    let (field, statement, shorten) = match &run_time.field {
        Some(field) => (
            field.clone(),
            format!("gives a run time of {seconds}"),
            "Shorten the run time".to_owned(),
        ),
        None => (
            workload.metadata.clone(),
            format!("gives no run time, so it gets the default of {seconds}"),
            format!("Give a shorter one in the annotation {}", keys::ESTIMATED_HOURS[0]),
        ),
    };
    if let Some(limit) = policy.max_run_time
        && seconds > limit
    {
        let problem = format!("{statement}, and the limit is {limit}.");
        results
            .add(Code::OverRunTime, field.clone(), problem, format!("{shorten}."))
            .with_amount(seconds.0);
    }
    let (statement, shorten) = with_shutdown_delays(workload, statement, shorten);
    let seconds = Seconds(seconds.0.saturating_add(workload.shutdown_time().0));
    let (gpus, fix) = (workload.gpus_per_group(), format!("{shorten}, or use fewer GPUs."));
    let time = gpus.over(seconds);
    if let Some(limit) = policy.max_gpu_time
        && time > limit
    {
        let problem = format!(
            "{statement}. On {} that is {time} GPU-hours, and the limit is {limit}.",
            gpus.counted()
        );
        results.add(Code::OverGpuHours, field.clone(), problem, &fix).with_amount(time.0);
    }
    if let Some(limit) = policy.max_cost
        && gpus > Gpus::ZERO
        && let Some(cost) = lowest_cost(context, policy, seconds, results)
        && cost > limit
    {
        let (gpus, currency) = (gpus.counted(), &context.snapshot.settings.currency);
        let factor = pricing::estimate(context, Some(policy)).factor_note();
        let problem = format!(
            "{statement}. On {gpus} that costs at least {cost} {currency}{factor}, and the limit is {limit}."
        );
        let fix = format!("{shorten}, or use fewer or cheaper GPUs.");
        results.add(Code::OverBudget, field, problem, fix).with_amount(cost.0);
    }
}

/// Extends the statement of a run time, and the fix, with what keeps the GPUs after the job ends.
fn with_shutdown_delays(
    workload: &Workload,
    mut statement: String,
    mut shorten: String,
) -> (String, String) {
    for (field, delay) in workload.shutdown_delays() {
        statement = format!("{statement}, to which {field} adds {delay}");
        shorten = format!("{shorten}, lower {}", field.segments().next_back().unwrap_or_default());
    }
    (statement, shorten)
}

/// Returns the cost on the cheapest flavors that the workload may get, so that only what can never
/// fit is refused. Returns None, with a finding, if there is no price.
fn lowest_cost(
    context: &EvalContext<'_>,
    policy: &Policy,
    seconds: Seconds,
    results: &mut RuleResults,
) -> Option<Money> {
    let estimate = pricing::estimate(context, Some(policy));
    // Pods that fit no flavor at all do not count as unpriced. Another rule, or Kueue, reports
    // them.
    let is_unpriced = if estimate.has_flavors {
        !estimate.unpriced_flavors.is_empty()
    } else {
        estimate.allocations.iter().any(|allocation| allocation.price.is_none())
    };
    if let Route::Unknown(need) = &context.route {
        results.skip("maxCostPerWorkload", need);
    } else if is_unpriced {
        let unpriced = match estimate.unpriced_flavors.as_slice() {
            [] => "its GPUs".to_owned(),
            flavors => format!("flavor {}", joined(flavors, "or")),
        };
        let problem = format!(
            "cannot be checked against the cost ceiling: there is no valid price for {unpriced}."
        );
        add_undecidable(
            context,
            FieldPath::of("spec"),
            &problem,
            &pricing::how_to_set_a_price(&estimate),
            results,
        );
    }
    if is_unpriced { None } else { Some(estimate.lowest_rate().times(seconds.0).money()) }
}
