//! What one workload may ask for: GPUs, run time, GPU-hours and cost.

use super::{Report, Violation};
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::labels;
use crate::model::money::Money;
use crate::model::path::FieldPath;
use crate::model::prose::joined;
use crate::model::workload::Workload;
use crate::policy::case::Case;
use crate::policy::compile::Policy;
use crate::policy::finding::Code;
use crate::policy::route::Route;
use crate::policy::run_time::RunTime;
use crate::policy::snapshot::Source;

pub fn judge(case: &Case<'_>, policy: &Policy, report: &mut Report) {
    let workload = case.workload;
    let max_gpus = policy.spec.max_gpus_per_workload.map(Gpus::whole);
    let bounds_use = policy.max_gpu_time.is_some() || policy.max_cost.is_some();
    let is_limited =
        || max_gpus.is_some() || bounds_use || case.is_capped_by(policy) || case.is_budgeted();
    for unknown in &workload.unknowns {
        if let Some(need) =
            unknown.need.as_ref().filter(|_| case.snapshot.source != Source::ServedFiles)
        {
            // Whoever read the workload has asked for it already.
            report.lacks("the count of GPUs", need).need = None;
            continue;
        }
        // A ComputeDomain's template comes a moment after it. The check counts once it is there.
        let is_counted_later =
            unknown.is_awaited && case.route.is_gated(&case.snapshot.facts) == Ok(true);
        undecidable(case, unknown.field.clone(), &unknown.problem, &unknown.fix, report)
            .advice(is_counted_later || !is_limited());
    }

    let gpus = workload.gpus_per_group();
    if let Some(most) = max_gpus.filter(|most| gpus > *most) {
        let problem = format!("{}, and one workload may have {most}.", asks_for(workload));
        let fix = format!("Ask for {} or fewer.", most.counted());
        report
            .add(Code::OverWorkloadGpus, FieldPath::of("spec"), problem, fix)
            .amount(gpus.units());
    }

    let needs_run_time = policy.max_run_time.is_some() || (bounds_use && gpus > Gpus::ZERO);
    if workload.is_service || !(needs_run_time || policy.binds_run_time()) {
        return;
    }
    keep_bound(case, policy, report);
    match case.run_time() {
        Ok(Some(run_time)) => judge_run_time(case, policy, &run_time, report),
        Ok(None) if needs_run_time => {
            let problem = "gives no run time, so the policy's ceilings cannot be checked.";
            undecidable(case, workload.metadata.clone(), problem, &give_run_time(), report);
        }
        Ok(None) => {}
        Err(bad) => {
            undecidable(
                case,
                bad.field,
                &format!("{}.", bad.problem),
                "Correct the value.",
                report,
            );
        }
    }
}

/// What cannot be measured gets worse with every pod that an update adds.
fn undecidable<'a>(
    case: &Case<'_>,
    field: FieldPath,
    problem: &str,
    fix: &str,
    report: &'a mut Report,
) -> &'a mut Violation {
    let accelerated = case.workload.pod_sets.iter().filter(|set| set.is_accelerated());
    let size: u128 =
        accelerated.map(|set| u128::from(set.count) + u128::from(set.gpus.units())).sum();
    let amount = size.saturating_mul(case.workload.groups.into());
    report.add(Code::Undecidable, field, problem, fix).about([problem]).amount(amount)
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
fn keep_bound(case: &Case<'_>, policy: &Policy, report: &mut Report) {
    let is_bound =
        |workload: &Workload| labels::value(&workload.labels, keys::MAX_EXEC_TIME).is_some();
    if policy.binds_run_time() && case.old.is_some_and(is_bound) && !is_bound(case.workload) {
        let field = case.workload.label_path(keys::MAX_EXEC_TIME);
        report
            .add(
                Code::OverRunTime,
                field,
                "is gone, so the job would run without limit.",
                "Keep the label.",
            )
            .amount(u128::MAX);
    }
}

fn judge_run_time(case: &Case<'_>, policy: &Policy, run_time: &RunTime, report: &mut Report) {
    let (workload, seconds) = (case.workload, run_time.seconds);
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
        report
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
        report.add(Code::OverGpuHours, field.clone(), problem, &fix).amount(time.0);
    }
    let Some(most) = policy.max_cost.filter(|_| gpus > Gpus::ZERO) else { return };
    if let Some(cost) = least_cost(case, policy, seconds, report).filter(|cost| *cost > most) {
        let (gpus, currency) = (gpus.counted(), &case.snapshot.settings.currency);
        let problem = format!(
            "{gives}. On {gpus} that costs at least {cost} {currency}, and the most is {most}."
        );
        report.add(Code::OverBudget, field, problem, fix).amount(cost.0);
    }
}

/// The cost on the cheapest flavors that it may get: only what can never fit is refused.
fn least_cost(
    case: &Case<'_>,
    policy: &Policy,
    seconds: Seconds,
    report: &mut Report,
) -> Option<Money> {
    let mut unpriced = Vec::new();
    let cost = match &case.route {
        Route::Through { supplies, .. } | Route::Offered(supplies) => supplies
            .iter()
            .map(|supply| {
                let allowed = supply
                    .eligible
                    .iter()
                    .filter(|f| case.objection(policy, f, &supply.set.placement).is_none());
                let price = allowed.clone().filter_map(|flavor| case.price(flavor)).min();
                // That it has no flavor at all is for another rule, or Kueue, to say.
                let price = price.or_else(|| {
                    allowed
                        .clone()
                        .next()
                        .is_none()
                        .then(|| case.default_price().unwrap_or_default())
                });
                unpriced
                    .extend(allowed.filter(|_| price.is_none()).map(|flavor| flavor.name.as_str()));
                Some(price?.for_time(supply.gpus.over(seconds)))
            })
            .sum(),
        _ => case
            .default_price()
            .map(|price| price.for_time(case.workload.gpus_per_group().over(seconds))),
    };
    if let Route::Unknown(need) = &case.route {
        report.lacks("maxCostPerWorkload", need);
    } else if cost.is_none() {
        let of = if unpriced.is_empty() {
            "its GPUs".to_owned()
        } else {
            format!("flavor {}", joined(unpriced, "or"))
        };
        let problem = format!(
            "cannot be checked against the cost ceiling: there is no valid price for {of}."
        );
        let fix = format!(
            "Ask an administrator to set defaultGPUHourPrice, or {} on the flavor.",
            keys::GPU_HOUR_PRICE
        );
        undecidable(case, FieldPath::of("spec"), &problem, &fix, report);
    }
    cost
}
