//! What one workload may ask for: GPUs, run time, GPU-hours and cost.

use super::{RuleResults, Violation};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::labels;
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::joined;
use crate::model::workload::Workload;
use crate::policy::compile::Policy;
use crate::policy::context::EvalContext;
use crate::policy::finding::Code;
use crate::policy::pricing;
use crate::policy::route::Route;
use crate::policy::run_time::RunTime;
use crate::policy::snapshot::FactSource;

pub fn judge(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let workload = context.workload;
    let max_gpus = policy.spec.max_gpus_per_workload.map(Gpus::whole);
    let bounds_use = policy.max_gpu_time.is_some() || policy.max_cost.is_some();
    let is_limited = || {
        max_gpus.is_some() || bounds_use || context.is_capped_by(policy) || context.is_budgeted()
    };
    for unknown in &workload.uncountable {
        if let Some(need) =
            unknown.need.as_ref().filter(|_| context.snapshot.source != FactSource::ServedFiles)
        {
            // Whoever read the workload has asked for it already.
            results.skip("the count of GPUs", need).need = None;
            continue;
        }
        // A ComputeDomain's template comes a moment after it. The check counts once it is there.
        let is_counted_later =
            unknown.is_awaited && context.route.is_gated(&context.snapshot.facts) == Ok(true);
        undecidable(context, unknown.field.clone(), &unknown.problem, &unknown.fix, results)
            .warning_only(is_counted_later || !is_limited());
    }

    let gpus = workload.gpus_per_group();
    if let Some(most) = max_gpus.filter(|most| gpus > *most) {
        let problem = format!("{}, and one workload may have {most}.", asks_for(workload));
        let fix = format!("Ask for {} or fewer.", most.counted());
        results
            .add(Code::OverWorkloadGpus, FieldPath::of("spec"), problem, fix)
            .amount(gpus.units());
    }

    let needs_run_time = policy.max_run_time.is_some() || (bounds_use && gpus > Gpus::ZERO);
    if workload.is_service || !(needs_run_time || policy.enforces_run_time()) {
        return;
    }
    keep_bound(context, policy, results);
    match context.run_time() {
        Ok(Some(run_time)) => judge_run_time(context, policy, &run_time, results),
        Ok(None) if needs_run_time => {
            let problem = "gives no run time, so the policy's ceilings cannot be checked.";
            undecidable(context, workload.metadata.clone(), problem, &give_run_time(), results);
        }
        Ok(None) => {}
        Err(bad) => {
            undecidable(
                context,
                bad.field,
                &format!("{}.", bad.problem),
                "Correct the value.",
                results,
            );
        }
    }
}

/// What cannot be measured gets worse with every pod that an update adds.
fn undecidable<'a>(
    context: &EvalContext<'_>,
    field: FieldPath,
    problem: &str,
    fix: &str,
    results: &'a mut RuleResults,
) -> &'a mut Violation {
    let accelerated = context.workload.pod_sets.iter().filter(|set| set.is_accelerated());
    let size: u128 =
        accelerated.map(|set| u128::from(set.count) + u128::from(set.gpus.units())).sum();
    let amount = size.saturating_mul(context.workload.groups.into());
    results.add(Code::Undecidable, field, problem, fix).about([problem]).amount(amount)
}

/// "asks for 16 GPUs".
pub fn asks_for(workload: &Workload) -> String {
    let each = if workload.groups > 1 { " in each group" } else { "" };
    format!("asks for {}{each}", workload.gpus_per_group().counted())
}

fn give_run_time() -> String {
    let [annotation, _] = keys::ESTIMATED_HOURS;
    format!("Add the annotation {annotation}, such as \"4\".")
}

/// Without its label, a job would run unbounded while its estimate still looked fine.
fn keep_bound(context: &EvalContext<'_>, policy: &Policy, results: &mut RuleResults) {
    let is_bound =
        |workload: &Workload| labels::value(&workload.labels, keys::MAX_EXEC_TIME).is_some();
    if policy.enforces_run_time()
        && context.old.is_some_and(is_bound)
        && !is_bound(context.workload)
    {
        let field = context.workload.label_path(keys::MAX_EXEC_TIME);
        results
            .add(
                Code::OverRunTime,
                field,
                "is gone, so the job would run without limit.",
                "Keep the label.",
            )
            .amount(u128::MAX);
    }
}

fn judge_run_time(
    context: &EvalContext<'_>,
    policy: &Policy,
    run_time: &RunTime,
    results: &mut RuleResults,
) {
    let (workload, seconds) = (context.workload, run_time.seconds);
    let (field, gives, shorten) = match &run_time.field {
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
    if let Some(most) = policy.max_run_time.filter(|most| seconds > *most) {
        let problem = format!("{gives}, and the most is {most}.");
        results
            .add(Code::OverRunTime, field.clone(), problem, format!("{shorten}."))
            .amount(seconds.0);
    }
    let (gpus, fix) = (workload.gpus_per_group(), format!("{shorten}, or use fewer GPUs."));
    let time = gpus.over(seconds);
    if let Some(most) = policy.max_gpu_time.filter(|most| time > *most) {
        let problem = format!(
            "{gives}. On {} that is {time} GPU-hours, and the most is {most}.",
            gpus.counted()
        );
        results.add(Code::OverGpuHours, field.clone(), problem, &fix).amount(time.0);
    }
    let Some(most) = policy.max_cost.filter(|_| gpus > Gpus::ZERO) else { return };
    if let Some(cost) = least_cost(context, policy, seconds, results).filter(|cost| *cost > most) {
        let (gpus, currency) = (gpus.counted(), &context.snapshot.settings.currency);
        let problem = format!(
            "{gives}. On {gpus} that costs at least {cost} {currency}, and the most is {most}."
        );
        results.add(Code::OverBudget, field, problem, fix).amount(cost.0);
    }
}

/// Returns the cost on the cheapest flavors that the workload may get, so that only what can never
/// fit is refused. Returns None, with a finding, if there is no price.
fn least_cost(
    context: &EvalContext<'_>,
    policy: &Policy,
    seconds: Seconds,
    results: &mut RuleResults,
) -> Option<Money> {
    let estimate = pricing::estimate(context, Some(policy));
    // Pods that fit no flavor at all are for another rule, or for Kueue, to report.
    let is_unpriced = match estimate.has_flavors {
        true => !estimate.unpriced_flavors.is_empty(),
        false => estimate.allocations.iter().any(|allocation| allocation.price.is_none()),
    };
    if let Route::Unknown(need) = &context.route {
        results.skip("maxCostPerWorkload", need);
    } else if is_unpriced {
        let of = match estimate.unpriced_flavors.as_slice() {
            [] => "its GPUs".to_owned(),
            flavors => format!("flavor {}", joined(flavors, "or")),
        };
        let problem = format!(
            "cannot be checked against the cost ceiling: there is no valid price for {of}."
        );
        undecidable(
            context,
            FieldPath::of("spec"),
            &problem,
            &pricing::how_to_set_a_price(),
            results,
        );
    }
    if is_unpriced { None } else { Some(estimate.lowest_rate().times(seconds.0).money()) }
}
